"""Copies of a game on ale-py's threaded vector environment, behind the batched contract.

Of its options, only the processing of single frames is used. It would pad a stack with zeros, hide the raw
score when clipping, restart or misreport a game at a lost life, and press FIRE before the no-ops, which
then could not vary the first serve.
"""

import numpy as np

from whyrl.core.records import Step, View
from whyrl.core.seeding import derive_seed
from whyrl.core.state import State
from whyrl.envs.atari.protocol import AtariProtocol, EpisodeTracker, ale_module

_NEVER = 2**30  # frames. The referee keeps the time.


class AtariVecEnv:
    """Only a copy's first game is seeded, since that means loading the cartridge again. The rest follow."""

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
            max_num_frames_per_episode=_NEVER,
            reward_clipping=False,
            autoreset_mode="SameStep",
        )
        self._legal = np.ones((num_envs, self._emulators.single_action_space.n), bool)
        self._first_seed = self._steps = 0
        self._is_stepping = False

    def reset(self, first_seed: int) -> View:
        self._settle()
        self._first_seed, self._steps = first_seed, 0
        # Given one seed, it counts up from there, so neighbouring runs would share most of their games.
        seeds = np.array([derive_seed(first_seed + copy, "atari") for copy in range(self.num_envs)])
        frames, info = self._emulators.reset(seed=seeds)
        action_set = self._emulators.ale.get_action_set()
        self._tracker = EpisodeTracker(self._protocol, action_set, limit=self._limit, lives=info["lives"])
        return View(frames.reshape(self.num_envs, -1), self._legal)

    def begin_step(self, action: np.ndarray) -> None:
        self._emulators.send(self._tracker.override_with_fire(action[:, 0]).astype(np.int64))
        self._is_stepping = True

    def step(self, action: np.ndarray) -> Step:
        if not self._is_stepping:
            self.begin_step(action)
        frames, reward, over, timed_out, info = self._emulators.recv()
        self._is_stepping, self._steps, lives = False, self._steps + 1, info["lives"]
        obs = final_obs = frames.reshape(self.num_envs, -1)
        if (restarted := over | timed_out).any():
            final_obs = obs.copy()  # Its other rows are memory that was never written.
            final_obs[restarted] = info["final_obs"].reshape(self.num_envs, -1)[restarted]
        lost_life, cut_off = self._tracker.update(reward, lives, restarted)
        if cut_off.any():
            frames, info = self._emulators.reset(options={"reset_mask": cut_off})
            obs = np.where(cut_off[:, None], frames.reshape(self.num_envs, -1), obs)
            lives = np.where(cut_off, info["lives"], lives)
        self._tracker.reset(restarted | cut_off, lives)
        legal, truncated = self._legal, cut_off | timed_out
        return Step(obs, legal, final_obs, legal, reward.astype(float), over, truncated, lost_life=lost_life)

    def snapshot(self) -> State:
        return {"next_seed": np.array(derive_seed(self._first_seed, f"after {self._steps} steps"))}

    def restore(self, snapshot: State) -> View:
        """The threaded emulators cannot be saved, so new games begin."""
        return self.reset(int(snapshot["next_seed"]))

    def close(self) -> None:
        self._settle()

    def _settle(self) -> None:
        if self._is_stepping:
            self._is_stepping = False
            self._emulators.recv()
