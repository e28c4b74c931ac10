"""Recording one episode of a policy as a video."""

import contextlib
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from whyrl.core.errors import InputError, RunError, describe_exception, install_hint, notice
from whyrl.core.protocols import Policy
from whyrl.core.records import RawObservation
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.envs.factory import EnvFactory
from whyrl.envs.gym.checked_env import CheckedEnv
from whyrl.rollout.episodes import finish_episode
from whyrl.rollout.single_env import SingleEnv
from whyrl.runs.files import atomic_write
from whyrl.viz.observation_picture import ObservationPicture
from whyrl.viz.video import show_video, write_video

MAX_FRAMES = 2000
_DEFAULT_FPS = 20.0


class VideoRecorder:
    """Records episodes with the environment's `render`, or by drawing the observations if that fails.

    `encode` is for a policy that needs encoded observations or the rules: a network or a search. Other
    policies can be recorded whatever the observations hold, even NaN.
    """

    def __init__(self, env_factory: EnvFactory, env_spaces: Spaces, *, encode: bool = False) -> None:
        self._env_factory, self._env_spaces, self._encode = env_factory, env_spaces, encode
        self.fps = _DEFAULT_FPS
        self.episode_return = 0.0  # up to the latest frame
        try:
            with contextlib.closing(CheckedEnv(env_factory, render=True)) as checked:
                checked.reset(0)
                _render(checked.env)
                self.fps = float(getattr(checked.env, "metadata", {}).get("render_fps") or _DEFAULT_FPS)
            self._can_render = True
        except Exception as error:
            reason = _render_failure_reason(env_factory, error)
            notice(f"The environment cannot render, so its observations are drawn instead. {reason}".strip())
            self._can_render = False

    def record(
        self, path: Path, policy: Policy, *, seed: int, stop: Callable[[], bool] = lambda: False
    ) -> None:
        """Write one episode to a .gif or .mp4 file."""
        try:
            with atomic_write(path) as temporary:
                write_video(temporary, self.frames(policy, seed, stop), fps=self.fps)
        except (InputError, RunError):
            raise
        except Exception as error:
            raise RunError(f"Could not record {path}. {describe_exception(error)}") from error

    def show(
        self, policy: Policy, *, seed: int, title: str, stop: Callable[[], bool] = lambda: False
    ) -> bool:
        """Show one episode in a window. Return False if no window can be opened."""
        return show_video(self.frames(policy, seed, stop), fps=self.fps, title=title)

    def frames(
        self,
        policy: Policy,
        seed: int,
        stop: Callable[[], bool] = lambda: False,
        *,
        max_frames: int = MAX_FRAMES,
    ) -> Iterator[np.ndarray]:
        """Yield an RGB frame [height, width, 3] after the reset and after each step of one episode."""
        observations, actions = self._env_spaces.observations, self._env_spaces.actions
        picture = ObservationPicture(observations)
        with contextlib.closing(CheckedEnv(self._env_factory, render=self._can_render)) as checked:

            def frame_of(raw: RawObservation | None) -> np.ndarray:
                assert raw is not None
                return _render(checked.env) if self._can_render else picture.draw(raw.observation)

            if self._encode:
                env = SingleEnv(checked, actions, observations, rules=self._env_factory.planning_rules)
            else:
                env = SingleEnv(checked, actions)
            view, self.episode_return = env.reset(seed), 0.0
            yield frame_of(view.raw)
            for transition in islice(finish_episode(env, policy, view), max_frames - 1):
                if stop():
                    return
                self.episode_return += float(transition.step.reward[0])
                yield frame_of(transition.step.raw)


def _render(env: Any) -> np.ndarray:
    frame = env.render()
    if not isinstance(frame, np.ndarray) or frame.ndim != 3 or frame.shape[2] < 3:
        raise RunError("Its render() should return an RGB array of shape (height, width, 3).")
    return frame[..., :3].astype(np.uint8)


def _render_failure_reason(env_factory: EnvFactory, error: Exception) -> str:
    if env_factory.single_instance and env_factory.takes_render_mode:
        return "Its only instance was made without a render_mode. Give --env-arg render_mode=rgb_array."
    if "pygame" in str(error).lower():
        return install_hint("video")
    return str(error).partition("\n")[0]
