"""Frame stacking for any observation space. A new episode's stack is its first frame, repeated."""

import numpy as np

from whyrl.core.protocols import SupportsBackgroundStep, VecEnv
from whyrl.core.records import Step, View
from whyrl.core.state import State, nest, part_of


def initial_stack(frame: np.ndarray, num_frames: int) -> np.ndarray:
    """Return stacks [batch, num_frames * frame size] that repeat each row of `frame` [batch, frame size]."""
    return np.tile(frame, (1, num_frames))


def push_frame(stack: np.ndarray, frame: np.ndarray) -> np.ndarray:
    """Return new stacks without their oldest frame, and with `frame` [batch, frame size] as the newest."""
    return np.concatenate((stack[:, frame.shape[1] :], frame), axis=1)


class VecFrameStack:
    """Wraps a `VecEnv` so that each observation is its last `num_frames` frames, the oldest first."""

    def __init__(self, env: VecEnv, num_frames: int) -> None:
        self.num_envs = env.num_envs
        self._env, self._num_frames = env, num_frames
        self._stack = np.empty(0)
        if isinstance(env, SupportsBackgroundStep):  # Then this wrapper is one too.
            self.begin_step = env.begin_step

    def reset(self, first_seed: int) -> View:
        """Start new episodes, and fill each stack with its first frame."""
        return self._start_stacks(self._env.reset(first_seed))

    def step(self, action: np.ndarray) -> Step:
        """Step every environment, and return the step with stacked `obs` and `final_obs`."""
        step = self._env.step(action)
        self._stack = final_obs = push_frame(self._stack, step.final_obs)
        done = step.terminated | step.truncated
        if done.any():
            self._stack = final_obs.copy()
            self._stack[done] = initial_stack(step.obs[done], self._num_frames)
        return step._replace(obs=self._stack, final_obs=final_obs)

    def snapshot(self) -> State:
        """Return the stacks and the wrapped environment's snapshot."""
        return {"stack": self._stack} | nest(frames=self._env.snapshot())

    def restore(self, snapshot: State) -> View | None:
        """Restore a snapshot. Return None if that was exact, or else the view of new episodes."""
        self._stack = snapshot["stack"]
        new_episodes = self._env.restore(part_of(snapshot, "frames"))
        return None if new_episodes is None else self._start_stacks(new_episodes)

    def close(self) -> None:
        """Close the wrapped environment."""
        self._env.close()

    def _start_stacks(self, view: View) -> View:
        self._stack = initial_stack(view.obs, self._num_frames)
        return View(self._stack, view.legal)
