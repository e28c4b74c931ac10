"""Everything that changes as a run trains, and the checkpoint that saves it."""

from typing import Protocol

from whyrl.agents.algorithm import Algorithm
from whyrl.config.settings import Settings
from whyrl.core.errors import join_truncated
from whyrl.core.protocols import Agent, GoalReward
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.state import buffers, capture, nest, part_of, restore, stateful
from whyrl.runs.files import reading
from whyrl.runs.folder import RunFolder
from whyrl.runs.migrations import migrate_checkpoint
from whyrl.runs.policy_file import SavedPolicy, write_policy
from whyrl.runs.tensor_files import read_arrays, write_arrays
from whyrl.training.clock import Clock
from whyrl.training.evaluator import Evaluator
from whyrl.training.experience import ExperienceSource
from whyrl.training.loggers.metrics_logger import MetricsLogger
from whyrl.training.loggers.world_model import save_world_model
from whyrl.training.torch_rng import TORCH_RNG_NAMES, capture_torch_rng, restore_torch_rng


class LearnerSetup(Protocol):
    """What the setup of a run in an environment shares with that of a run on a log."""

    @property
    def settings(self) -> Settings:
        """The resolved settings."""

    @property
    def algorithm(self) -> Algorithm:
        """The algorithm that they name."""

    @property
    def env_spaces(self) -> Spaces:
        """The spaces that the policy acts in."""

    def make_agent(self, goal_reward: GoalReward | None) -> Agent:
        """Return a new learner."""


@stateful(
    "agent",
    "source",
    "evaluator",
    "clock",
    "updates",
    "rollout_end_pending",
    "logged_step",
    "metrics_bytes",
    "exact",
)
class TrainingState:
    """The agent, its source of experience, the evaluator, and the counters of the training loop."""

    def __init__(
        self,
        setup: LearnerSetup,
        source: ExperienceSource,
        evaluator: Evaluator,
        goal_reward: GoalReward | None,
    ) -> None:
        self._setup, self._goal_reward = setup, goal_reward
        self._settings = setup.settings
        self.agent = self._setup.make_agent(self._goal_reward)
        self.source = source
        self.evaluator = evaluator
        self.clock = Clock()
        self.updates = 0  # This is also the version of the policy.
        self.rollout_end_pending = False  # The latest rollout has yet to be followed by its evaluation check.
        self.logged_step = 0  # of the latest row of training metrics
        self.metrics_bytes = 0  # the size of metrics.jsonl at the checkpoint
        # Many CUDA kernels are not deterministic, and the weights that an actor gets depend on timing.
        self.exact = setup.settings.gpu < 0 and not setup.settings.actors

    @property
    def settings(self) -> Settings:
        """The run's settings, with every live change that has been requested in their `changes`."""
        return self._settings

    @settings.setter
    def settings(self, settings: Settings) -> None:
        self._settings = settings

    @property
    def is_on_policy(self) -> bool:
        """Whether the agent may learn only from experience of its current policy."""
        return self._setup.algorithm.on_policy

    def current_policy(self) -> SavedPolicy:
        """Return the agent's policy, ready to be saved. It shares its weights with the agent."""
        source = self.source
        return SavedPolicy(
            self.agent.policy, self._setup.env_spaces, self._settings, source.steps, source.saw_masks
        )

    def save(self, folder: RunFolder, logger: MetricsLogger) -> None:
        """Write the checkpoint, the latest policy, and the world model if the agent has one."""
        self.metrics_bytes = logger.sync()
        arrays = nest(training=capture(self), env=self.source.snapshot())
        header = {
            "steps": self.source.steps,
            "seconds": self.clock.seconds,
            "reached_goal": self.evaluator.reached_goal,
        }
        write_arrays(folder.checkpoint, arrays | capture_torch_rng(self._settings.gpu), header)
        write_policy(folder.latest_policy, self.current_policy(), run_id=folder.run_id())
        save_world_model(self.agent, folder)

    def load(self, folder: RunFolder) -> str | None:
        """Restore the checkpoint. Return None if the environments were restored exactly, or else why not."""
        arrays, header = read_arrays(folder.checkpoint, into=nest(training=buffers(self)))
        with reading(folder.checkpoint):
            arrays = migrate_checkpoint(arrays, header["format_version"], self._setup.env_spaces)
            parts = {name.partition("/")[0] for name in arrays}
            if unread := parts - {"training", "env", *TORCH_RNG_NAMES}:
                raise ValueError(f"it has {join_truncated(sorted(unread))}, which nothing reads")
            restore(self, part_of(arrays, "training"))
            inexact_reason = self.source.restore(part_of(arrays, "env"))
            restore_torch_rng(self._settings.gpu, arrays)
        return inexact_reason

    def discard_experience(self) -> None:
        """Keep the policy and drop all else that the agent has stored, as the environment has changed."""
        weights = {name: array.copy() for name, array in capture(self.agent.policy).items()}
        del self.agent  # Two replay buffers may not fit in memory.
        self.agent = self._setup.make_agent(self._goal_reward)
        restore(self.agent.policy, weights)
        self.rollout_end_pending = False
        self.source.restart()
        self.evaluator.forget_last_evaluation()
