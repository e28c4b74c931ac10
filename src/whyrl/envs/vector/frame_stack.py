"""Frame stacking for any observation space. A new episode's stack is its first frame, repeated."""

import numpy as np

from whyrl.core.protocols import VecEnv
from whyrl.core.records import Step, View
from whyrl.core.state import State, nest, part_of


def initial_stack(frame: np.ndarray, frames: int) -> np.ndarray:
    return np.tile(frame, (1, frames))


def push_frame(stack: np.ndarray, frame: np.ndarray) -> np.ndarray:
    return np.concatenate((stack[:, frame.shape[1] :], frame), axis=1)


class VecFrameStack:
    def __init__(self, env: VecEnv, frames: int) -> None:
        self.num_envs = env.num_envs
        self._env, self._frames = env, frames
        self._stack = np.empty(0)
        if hasattr(env, "begin_step"):
            self.begin_step = env.begin_step

    def reset(self, first_seed: int) -> View:
        return self._begin(self._env.reset(first_seed))

    def step(self, action: np.ndarray) -> Step:
        step = self._env.step(action)
        self._stack = final_obs = push_frame(self._stack, step.final_obs)
        ended = step.terminated | step.truncated
        if ended.any():
            self._stack = final_obs.copy()
            self._stack[ended] = initial_stack(step.obs[ended], self._frames)
        return step._replace(obs=self._stack, final_obs=final_obs)

    def snapshot(self) -> State:
        return {"stack": self._stack} | nest(frames=self._env.snapshot())

    def restore(self, snapshot: State) -> View | None:
        self._stack = snapshot["stack"]
        new_episodes = self._env.restore(part_of(snapshot, "frames"))
        return new_episodes and self._begin(new_episodes)

    def close(self) -> None:
        self._env.close()

    def _begin(self, view: View) -> View:
        self._stack = initial_stack(view.obs, self._frames)
        return View(self._stack, view.legal)
