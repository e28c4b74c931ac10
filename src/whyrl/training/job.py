"""All that changes as a run trains, and its checkpoint."""

import numpy as np
import torch

from whyrl.causal.settings import CausalSettings
from whyrl.core.errors import notice
from whyrl.core.protocols import Environment
from whyrl.core.seeding import derive_seed
from whyrl.core.settings import Settings
from whyrl.core.state import buffers, capture, nest, part_of, restore, stateful
from whyrl.rollout.collector import Collector
from whyrl.runs.files import read_arrays, reading, write_arrays
from whyrl.runs.folder import RunFolder
from whyrl.runs.logs import Logs
from whyrl.runs.policy_file import SavedPolicy, write_policy
from whyrl.training.clock import Clock
from whyrl.training.configuration import Setup
from whyrl.training.examiner import Examiner


@stateful
class Job:
    def __init__(self, setup: Setup, env: Environment, examiner: Examiner) -> None:
        self._settings, self._interface, self._env = setup.settings, setup.interface, env
        self.agent = setup.algorithm.make_agent(
            setup.interface, setup.settings, setup.recipe.planning_rules, setup.variables
        )
        self.collector = Collector(
            env,
            setup.interface,
            length=setup.settings.rollout_steps,
            clip_rewards=setup.settings.clip_rewards,
            end_at_lost_life=setup.settings.end_at_lost_life,
        )
        self.examiner = examiner
        self.clock = Clock()
        self.updates = 0
        self.review_due = False
        self.logged_step = 0
        self.metrics_bytes = 0
        self.exact = True

    @property
    def settings(self) -> Settings:
        return self._settings

    def use_settings(self, settings: Settings) -> None:
        self._settings = settings

    def current_policy(self) -> SavedPolicy:
        collector = self.collector
        return SavedPolicy(
            self.agent.policy, self._interface, self._settings, collector.steps, collector.saw_masks
        )

    def begin(self) -> None:
        self.collector.begin_episodes(self._env.reset(derive_seed(self._settings.seed, "training episodes")))

    def save(self, folder: RunFolder, logs: Logs) -> None:
        self.metrics_bytes = logs.sync()
        # The user's encoder may draw from torch's own generator, as dropout does.
        state = nest(job=capture(self), env=self._env.snapshot()) | {
            "torch_rng": torch.get_rng_state().numpy()
        }
        summary = {"steps": self.collector.steps, "seconds": self.clock.seconds}
        write_arrays(folder.checkpoint, state, summary | {"reached_goal": self.examiner.reached_goal})
        write_policy(folder.latest_policy, self.current_policy())
        if isinstance(self._settings, CausalSettings):
            from whyrl.training.causal_outputs import save_model

            save_model(self.agent, folder)

    def load(self, folder: RunFolder) -> None:
        state, _ = read_arrays(folder.checkpoint, into=nest(job=buffers(self)))
        with reading(folder.checkpoint):
            restore(self, part_of(state, "job"))
            new_episodes = self._env.restore(part_of(state, "env"))
            try:
                torch.set_rng_state(torch.from_numpy(np.array(state["torch_rng"])))
            except RuntimeError as error:
                raise ValueError(error) from None
        if new_episodes:
            self.exact = False
            self.collector.begin_episodes(new_episodes)
            notice(
                "This resume is approximate: the episodes in progress could not be brought back, so new ones "
                "begin. That is so for Atari, and where `whyrl check` finds that a seed is not followed."
            )
