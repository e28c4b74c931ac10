"""All that changes as a run trains, and its checkpoint."""

import numpy as np

from whyrl.causal.settings import CausalSettings
from whyrl.config.settings import Settings
from whyrl.core.protocols import Agent, VecEnv
from whyrl.core.seeding import derive_seed
from whyrl.core.state import buffers, capture, nest, part_of, restore, stateful
from whyrl.envs.vector.gym_vec_env import STATE_DIGESTS
from whyrl.envs.vector.vectorization import worker_count
from whyrl.rollout.collector import Collector
from whyrl.runs.files import reading
from whyrl.runs.folder import RunFolder
from whyrl.runs.migrations import migrate_checkpoint
from whyrl.runs.policy_file import SavedPolicy, write_policy
from whyrl.runs.tensor_files import read_arrays, write_arrays
from whyrl.training.clock import Clock
from whyrl.training.evaluator import Evaluator
from whyrl.training.loggers.metrics_logger import MetricsLogger
from whyrl.training.run_setup import RunSetup
from whyrl.training.torch_rng import capture_torch_rng, restore_torch_rng


@stateful(
    "agent",
    "collector",
    "evaluator",
    "clock",
    "updates",
    "rollout_end_pending",
    "logged_step",
    "metrics_bytes",
    "exact",
)
class TrainingState:
    def __init__(self, setup: RunSetup, env: VecEnv, evaluator: Evaluator) -> None:
        self._settings, self._env_spaces, self._env = setup.settings, setup.env_spaces, env
        self._setup = setup
        self.agent = self._new_agent()
        self.collector = Collector(
            env,
            setup.env_spaces,
            length=setup.settings.rollout_steps,
            clip_rewards=setup.settings.clip_rewards,
            terminal_on_life_loss=setup.settings.terminal_on_life_loss,
        )
        self.evaluator = evaluator
        self.clock = Clock()
        self.updates = 0
        self.rollout_end_pending = False
        self.logged_step = 0
        self.metrics_bytes = 0
        self.exact = setup.settings.gpu < 0  # Many CUDA kernels do not repeat bit for bit.

    @property
    def settings(self) -> Settings:
        return self._settings

    def use_settings(self, settings: Settings) -> None:
        self._settings = settings

    def current_policy(self) -> SavedPolicy:
        collector = self.collector
        return SavedPolicy(
            self.agent.policy, self._env_spaces, self._settings, collector.steps, collector.saw_masks
        )

    def begin(self) -> None:
        self.collector.begin_episodes(self._env.reset(derive_seed(self._settings.seed, "training episodes")))

    def save(self, folder: RunFolder, logs: MetricsLogger) -> None:
        self.metrics_bytes = logs.sync()
        state = nest(job=capture(self), env=self._env.snapshot()) | capture_torch_rng(self._settings.gpu)
        summary = {"steps": self.collector.steps, "seconds": self.clock.seconds}
        write_arrays(folder.checkpoint, state, summary | {"reached_goal": self.evaluator.reached_goal})
        write_policy(folder.latest_policy, self.current_policy(), run_id=folder.run_id())
        if isinstance(self._settings, CausalSettings):
            from whyrl.training.causal_outputs import save_model

            save_model(self.agent, folder)

    def load(self, folder: RunFolder) -> str | None:
        """Restore the checkpoint. Return why the environments are not as they were, unless they are."""
        state, header = read_arrays(folder.checkpoint, into=nest(job=buffers(self)))
        with reading(folder.checkpoint):
            state = migrate_checkpoint(state, header["format_version"], self._env_spaces)
            restore(self, part_of(state, "job"))
            saved = part_of(state, "env")
            new_episodes = self._env.restore(saved)
            restore_torch_rng(self._settings.gpu, state)
        if new_episodes:
            self.collector.begin_episodes(new_episodes)
            return (
                "the episodes in progress could not be brought back, so new ones begin. That is so for "
                "Atari, and where `whyrl check` finds that a seed is not followed"
            )
        for name, digests in self._env.snapshot().items():
            if name.endswith(STATE_DIGESTS) and not np.array_equal(saved.get(name, ()), digests):
                return "the environment may keep something from earlier episodes, which cannot be restored"
        return None

    def reclaim_shared_env(self) -> None:
        """Return to the training episode, if evaluation has had its turn on the same single instance."""
        env_factory = self._setup.env_factory
        if not env_factory.single_instance or env_factory.rules or worker_count(env_factory, self._settings):
            return
        if not self._setup.findings.follows_seed:
            self._begin_new_episodes()
        elif new_episodes := self._env.restore(self._env.snapshot()):
            self.collector.begin_episodes(new_episodes)

    def discard_experience(self) -> None:
        """Keep the policy, and drop all that the agent has stored of an environment that has changed."""
        weights = {name: array.copy() for name, array in capture(self.agent.policy).items()}
        del self.agent  # Two replays may not fit.
        self.agent = self._new_agent()
        restore(self.agent.policy, weights)
        self.collector.rollout.filled, self.rollout_end_pending = 0, False
        self._begin_new_episodes()
        self.evaluator.forget_last_evaluation()

    def _begin_new_episodes(self) -> None:
        seed = derive_seed(self._settings.seed, f"training episodes from step {self.collector.steps}")
        self.collector.begin_episodes(self._env.reset(seed))

    def _new_agent(self) -> Agent:
        setup = self._setup
        return setup.algorithm.make_agent(
            setup.env_spaces, setup.settings, setup.env_factory.planning_rules, setup.variables
        )
