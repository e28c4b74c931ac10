"""The experience source that draws batches from a log."""

import numpy as np

from whyrl.config.settings import Settings
from whyrl.core.protocols import Agent
from whyrl.core.schedules import Progress
from whyrl.core.seeding import derive_seed
from whyrl.core.state import State, stateful
from whyrl.training.experience import NoLocalEnvs, Rollout
from whyrl.training.offline.setup import OfflineSetup

_NO_POLICY = -1  # the version of the logged policy, which is none of the learner's


@stateful("rng", "steps")
class LogSource(NoLocalEnvs):
    """An `ExperienceSource` whose step is one batch. The log itself is not saved with the run."""

    def __init__(self, setup: OfflineSetup) -> None:
        self._setup = setup
        self.rng = np.random.default_rng(derive_seed(setup.settings.seed, "log batches"))
        self.steps = 0

    @property
    def episodes(self) -> int:
        """0, since no episode is played."""
        return 0

    @property
    def saw_masks(self) -> bool:
        """False, since a log holds no action masks."""
        return False

    def recent_means(self) -> None:
        """Return None, since no episode is played."""

    def collect(self, agent: Agent, policy_version: int) -> Rollout:
        """Return `rollout_steps` batches of random steps."""
        setup, settings = self._setup, self._setup.settings
        steps = self.rng.choice(setup.steps, (settings.rollout_steps, settings.batch_size))
        self.steps += settings.rollout_steps
        return Rollout(setup.trajectories.experience(steps), _NO_POLICY)

    def apply_schedules(self, settings: Settings, progress: Progress) -> None:
        """Do nothing, since nobody acts."""

    def restore(self, snapshot: State) -> None:
        """Return None: the resume is exact."""
