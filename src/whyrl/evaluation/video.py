"""One episode of a player, as frames."""

import contextlib
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from whyrl.core.errors import InputError, RunError, describe_exception, install_hint, notice
from whyrl.core.spaces.observations import ObservationLayout
from whyrl.envs.factory import EnvFactory
from whyrl.envs.gym.checked_env import CheckedEnv
from whyrl.rollout.episodes import Player, play_single
from whyrl.runs.files import atomic_write
from whyrl.viz.observation_picture import ObservationPicture
from whyrl.viz.video import show_video, write_video

MAX_FRAMES = 2000


class VideoRecorder:
    """Films with the environment's own `render`, or draws the observations where that does not work."""

    def __init__(self, env_factory: EnvFactory, layout: ObservationLayout) -> None:
        self._env_factory, self._layout = env_factory, layout
        self.fps = 20.0
        try:
            with contextlib.closing(CheckedEnv(env_factory, render=True)) as copy:
                copy.reset(0)
                _render(copy.env)
                self.fps = float(getattr(copy.env, "metadata", {}).get("render_fps") or 20)
            self._renders = True
        except Exception as error:
            reason = (
                install_hint("video") if "pygame" in str(error).lower() else str(error).partition("\n")[0]
            )
            if env_factory.single_instance and env_factory.takes_render_mode:
                reason = "Its one copy was made without a render_mode. Give --env-arg render_mode=rgb_array."
            notice(f"The environment cannot render, so its observations are drawn instead. {reason}".strip())
            self._renders = False

    def record(
        self, path: Path, player: Player, *, seed: int, stop: Callable[[], bool] = lambda: False
    ) -> None:
        try:
            with atomic_write(path) as temporary:
                write_video(temporary, self.frames(player, seed, stop), fps=self.fps)
        except (InputError, RunError):
            raise
        except Exception as error:
            raise RunError(f"Could not record {path}. {describe_exception(error)}") from error

    def show(
        self, player: Player, *, seed: int, title: str, stop: Callable[[], bool] = lambda: False
    ) -> bool:
        """False if no window can be opened."""
        return show_video(self.frames(player, seed, stop), fps=self.fps, title=title)

    def frames(
        self,
        player: Player,
        seed: int,
        stop: Callable[[], bool] = lambda: False,
        *,
        max_frames: int = MAX_FRAMES,
    ) -> Iterator[np.ndarray]:
        picture = ObservationPicture(self._layout)
        with contextlib.closing(CheckedEnv(self._env_factory, render=self._renders)) as copy:
            for observation, _ in islice(play_single(copy, player, seed=seed), max_frames):
                yield _render(copy.env) if self._renders else picture.draw(observation)
                if stop():
                    return


def _render(env: Any) -> np.ndarray:
    frame = env.render()
    if not isinstance(frame, np.ndarray) or frame.ndim != 3 or frame.shape[2] < 3:
        raise RunError("Its render() should return an RGB array of shape (height, width, 3).")
    return frame[..., :3].astype(np.uint8)
