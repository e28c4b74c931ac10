"""Returns to a step of a real episode, by replaying it from its seed or from a copy of the environment."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, cast

import numpy as np

from whyrl.core.errors import InputError, RunError
from whyrl.simulation.episodes import EnvCopy, Script, Trace
from whyrl.simulation.simulator import Simulator

_COPY_INTERVAL = 25
_MIN_STEPS_FOR_COPY = 100  # A deep copy takes about as long as replaying so many quick steps.
_MAX_COPIES, _CHECKED_STEPS, _CHECKED_COPIES = 2000, 100, 3
CANNOT_BRANCH = (
    "The same seed and actions led to other observations, and so did a copy of the environment, so a step "
    "cannot be reached again. Draw the environment's random numbers from self.np_random."
)


class Branches:
    """Makes the scripts that reach a step of `episode` and continue in another way.

    Every replay is compared with the episode, frame by frame. A copy is used only after it has been seen to
    continue as the episode did. If only copies work, the episode is played again to make them.

    Attributes:
        can_replay: Whether the seed and the actions reproduce the episode.
    """

    def __init__(self, simulator: Simulator, episode: Trace) -> None:
        self._simulator, self._frame_size = simulator, simulator.eval_setup.env_spaces.observations.frame_size
        self.episode, self._copies = episode, dict[int, EnvCopy]()
        self._can_copy = not simulator.actor.has_memory
        self.can_replay = self._replays(min(2, simulator.max_envs) if simulator.actor.is_batched else 1)
        if not self.can_replay and simulator.max_envs > 1:
            # Instances may have their own parameters, or all may share a generator.
            simulator.max_envs = 1
            self.can_replay = self._replays(1)
        if not self.can_replay and self._can_copy:
            (copied,) = simulator.play([episode.script._replace(copied_steps=range(_MAX_COPIES))])
            steps = np.unique(np.linspace(0, len(copied.copies) - 1, _CHECKED_COPIES).astype(int)).tolist()
            if copied.copies and all(self._continues(copied, step, copied.copies[step]) for step in steps):
                self.episode, self._copies = copied, dict(copied.copies)
        self.frames = self.episode.obs[:, -self._frame_size :]

    @property
    def can_branch(self) -> bool:
        """Whether a step can be reached again by either means."""
        return self.can_replay or bool(self._copies)

    def script(
        self, step: int, actions: Sequence[Any], *, max_steps: int, step_seeds: Mapping[int, int] = {}
    ) -> Script:
        """Return the script that takes `actions` from `step` on, and then lets the player continue."""
        original = self.episode.script
        return original._replace(
            actions=[*self.episode.actions[:step], *actions],
            step_seeds={
                **{key: seed for key, seed in original.step_seeds.items() if key < step},
                **step_seeds,
            },
            start=step,
            max_steps=max_steps,
            expected=self.frames[: step + 1],
            env_copy=self._copy_before(step),
            copied_steps=(),
        )

    def play(
        self, scripts: Iterable[Script], *, record: bool = True, num_envs: int | None = None
    ) -> list[Trace]:
        """Return the traces of scripts, or raise RunError if one of them did not reach its step."""
        traces = self._simulator.try_playing(scripts, record=record, num_envs=num_envs)
        if any(trace is None for trace in traces):
            raise RunError(CANNOT_BRANCH)
        return cast(list[Trace], traces)

    def _replays(self, num_envs: int) -> bool:
        """Return whether the episode comes out the same, in so many instances that step side by side."""
        episode, frames = self.episode, self.episode.obs[:, -self._frame_size :]
        scripts = [episode.script._replace(actions=episode.actions, expected=frames)] * num_envs
        traces = self._simulator.try_playing(scripts, record=False, num_envs=num_envs)
        return all(trace is not None and np.array_equal(trace.rewards, episode.rewards) for trace in traces)

    def _copy_before(self, step: int) -> EnvCopy | None:
        """Return a checked copy from shortly before `step`, or None if a replay will do."""
        if not self.can_replay:
            return self._copies.get(min(step, _MAX_COPIES - 1))
        # A copy that has lost some state needs steps to show it, so none is made at the very end.
        copied_step = min(step, self.episode.length - _COPY_INTERVAL) // _COPY_INTERVAL * _COPY_INTERVAL
        if copied_step >= _MIN_STEPS_FOR_COPY and self._can_copy and copied_step not in self._copies:
            self._make_copy(copied_step)
        return self._copies.get(copied_step) if self._can_copy else None

    def _make_copy(self, step: int) -> None:
        script = self.episode.script._replace(
            actions=self.episode.actions, max_steps=step + 1, copied_steps=[step]
        )
        env_copy = self._simulator.play([script], record=False)[0].copies.get(step)
        self._can_copy = env_copy is not None and self._continues(self.episode, step, env_copy)
        if env_copy and self._can_copy:
            self._copies[step] = env_copy

    def _continues(self, episode: Trace, step: int, env_copy: EnvCopy) -> bool:
        """Return whether two copies of a copy both continue as the episode did."""
        script = episode.script._replace(
            actions=episode.actions,
            start=step,
            max_steps=min(_CHECKED_STEPS, episode.length - step),
            expected=episode.obs[:, -self._frame_size :],
            env_copy=env_copy,
            copied_steps=(),
        )
        try:
            traces = self._simulator.try_playing([script, script], record=False)
        except (InputError, RunError):  # The copy is a new environment that has not been reset.
            return False
        rewards = episode.rewards[step : step + script.max_steps]
        return all(trace is not None and np.array_equal(trace.rewards, rewards) for trace in traces)
