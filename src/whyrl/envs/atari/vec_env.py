"""`AtariVecEnv`: an Atari game on ale-py's threaded vector environment.

Of ale-py's options, only the preprocessing of single frames is used. The others would pad a frame stack with
zeros, hide the raw score when clipping, restart or misreport a game at a lost life, and press FIRE before the
no-ops, which then could not vary the first serve.
"""

import numpy as np

from whyrl.core.records import Step, View
from whyrl.core.seeding import derive_seed
from whyrl.core.state import State
from whyrl.envs.atari.protocol import AtariProtocol, EpisodeTracker, ale_module

_NO_FRAME_LIMIT = 2**30  # The EpisodeTracker enforces the time limit.


class AtariVecEnv:
    """A `VecEnv` of one Atari game, which can step in the background while the agent learns.

    Only each emulator's first game is seeded, since seeding reloads the ROM. Later games continue its stream.
    """

    def __init__(
        self, game: str, protocol: AtariProtocol, *, limit: int, num_envs: int, threads: int
    ) -> None:
        self.num_envs, self._protocol, self._limit = num_envs, protocol, limit
        self._emulators = ale_module().vector_env.AtariVectorEnv(
            game,
            num_envs,
            num_threads=min(threads, num_envs),
            img_height=protocol.size,
            img_width=protocol.size,
            stack_num=1,
            frameskip=protocol.frame_skip,
            maxpool=protocol.max_pool,
            noop_max=protocol.noop_max,
            use_fire_reset=False,
            repeat_action_probability=protocol.sticky,
            full_action_space=protocol.full_action_space,
            max_num_frames_per_episode=_NO_FRAME_LIMIT,
            reward_clipping=False,
            autoreset_mode="SameStep",
        )
        self._legal = np.ones((num_envs, self._emulators.single_action_space.n), bool)
        self._first_seed = self._steps = 0
        self._is_stepping = False

    def reset(self, first_seed: int) -> View:
        """Seed every emulator from `first_seed`, and start new games."""
        self._finish_pending_step()
        self._first_seed, self._steps = first_seed, 0
        # Given one seed, ale-py counts up from there, so runs of adjacent seeds would share games.
        seeds = np.array([derive_seed(first_seed + env_index, "atari") for env_index in range(self.num_envs)])
        frames, info = self._emulators.reset(seed=seeds)
        action_set = self._emulators.ale.get_action_set()
        self._tracker = EpisodeTracker(self._protocol, action_set, limit=self._limit, lives=info["lives"])
        return View(frames.reshape(self.num_envs, -1), self._legal)

    def begin_step(self, action: np.ndarray) -> None:
        """Start a step in the background. The next `step`, with the same action, completes it."""
        self._emulators.send(self._tracker.override_with_fire(action[:, 0]).astype(np.int64))
        self._is_stepping = True

    def step(self, action: np.ndarray) -> Step:
        """Step every game, and start a new one where a game ends."""
        if not self._is_stepping:
            self.begin_step(action)
        frames, reward, terminated, timed_out, info = self._emulators.recv()
        self._is_stepping, self._steps, lives = False, self._steps + 1, info["lives"]
        obs = final_obs = frames.reshape(self.num_envs, -1)
        restarted = terminated | timed_out
        if restarted.any():
            final_obs = obs.copy()  # The other rows of info["final_obs"] are uninitialised memory.
            final_obs[restarted] = info["final_obs"].reshape(self.num_envs, -1)[restarted]
        lost_life, truncated_by_tracker = self._tracker.update(reward, lives, restarted)
        if truncated_by_tracker.any():
            frames, info = self._emulators.reset(options={"reset_mask": truncated_by_tracker})
            obs = np.where(truncated_by_tracker[:, None], frames.reshape(self.num_envs, -1), obs)
            lives = np.where(truncated_by_tracker, info["lives"], lives)
        self._tracker.reset(restarted | truncated_by_tracker, lives)
        legal, truncated = self._legal, truncated_by_tracker | timed_out
        return Step(
            obs, legal, final_obs, legal, reward.astype(float), terminated, truncated, lost_life=lost_life
        )

    def snapshot(self) -> State:
        """Return a seed for new games, since the threaded emulators cannot be saved."""
        return {"next_seed": np.array(derive_seed(self._first_seed, f"after {self._steps} steps"))}

    def restore(self, snapshot: State) -> View:
        """Start new games from a snapshot's seed, and return their view."""
        return self.reset(int(snapshot["next_seed"]))

    def close(self) -> None:
        """Wait for any step that is still running."""
        self._finish_pending_step()

    def _finish_pending_step(self) -> None:
        if self._is_stepping:
            self._is_stepping = False
            self._emulators.recv()
