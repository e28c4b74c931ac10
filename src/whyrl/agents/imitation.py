"""Learning from a demonstration: an imitation loss that decays, and its transitions in every batch."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from whyrl.config.demonstration_settings import DemonstrationSettings
from whyrl.core.records import Demonstration
from whyrl.core.schedules import Progress
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.state import stateful
from whyrl.data.replay.buffer import ReplayBatch, ReplayBuffer
from whyrl.data.replay.hindsight import Hindsight
from whyrl.nets.loss_minimizer import LossMinimizer

_LAST_HALF_LIFE = 10  # By then the imitation loss is too small to be worth its time.
_MIN_SHARE = 0.05  # of a batch, since a demonstration may hold the only examples of a rare reward


class ImitationBatch(NamedTuple):
    """What an imitation loss takes beside the network's outputs."""

    label: np.ndarray  # [batch, action width] the controller's actions
    legal: np.ndarray  # [batch, mask size] bool
    weight: float


@stateful("replay", "label", "hindsight", "updates")
class Imitation:
    """Holds a demonstration for good, and trains on it. It is false while it holds none.

    Args:
        env_spaces: The layouts of the observations and actions.
        settings: The run's settings.
        minimizer: Takes steps on a loss of an `ImitationBatch`. It shares the agent's own optimiser, so that
            the weight of that loss is relative to the agent's.
        hindsight: The agent's own relabelling, if it has any. The demonstration then gets the same.
    """

    def __init__(
        self,
        env_spaces: Spaces,
        settings: DemonstrationSettings,
        minimizer: LossMinimizer,
        hindsight: Hindsight | None = None,
    ) -> None:
        self._settings, self._minimizer = settings, minimizer
        self.replay = ReplayBuffer(env_spaces, capacity=settings.demonstration_steps, num_envs=1, alpha=None)
        self.label = np.zeros_like(self.replay.table.action)
        self.hindsight = hindsight and hindsight.for_buffer(self.replay)
        self.updates = 0

    def __bool__(self) -> bool:
        return self.replay.added > 0

    @property
    def pretraining_updates(self) -> int:
        """The number of updates that the agent makes before its own first step."""
        return self._settings.pretraining_updates

    def add(self, demonstration: Demonstration) -> None:
        """Store a demonstration."""
        slots = self.replay.add(demonstration.experience)
        self.label[slots] = demonstration.label
        if self.hindsight:
            self.hindsight.add(demonstration.experience, slots)

    def apply_schedules(self, progress: Progress) -> dict[str, float]:
        """Set the weight of the imitation loss for this point of the run, and return it for logging."""
        half_lives = progress.step / self._settings.imitation_half_life
        self._weight = (
            self._settings.imitation_weight / 2**half_lives if half_lives < _LAST_HALF_LIFE else 0.0
        )
        return {"imitation_weight": self._weight}

    def update(self, rng: np.random.Generator, learning_rate: float) -> None:
        """Take a gradient step on the imitation loss, unless that has decayed away."""
        self.updates += 1
        if not self._weight:
            return
        slots, _ = self.replay.sample_slots(self._settings.batch_size, rng, beta=0.0)
        self._minimizer.step(
            self.replay.obs(slots),
            ImitationBatch(self.label[slots], self.replay.table.legal[slots], self._weight),
            learning_rate=learning_rate,
            max_norm=self._settings.max_grad_norm,
            report=False,
        )

    def sample(self, size: int, rng: np.random.Generator, *, n_step: int) -> ReplayBatch:
        """Return a batch of the demonstration's transitions."""
        if self.hindsight:
            return self.hindsight.sample(size, rng, beta=0.0)
        return self.replay.sample(size, rng, n_step=n_step, gamma=self._settings.gamma, beta=0.0)

    def mix(
        self, sample_own: Callable[[int], ReplayBatch], num_own: int, rng: np.random.Generator, *, n_step: int
    ) -> ReplayBatch:
        """Return a batch from the demonstration and the agent's `num_own` transitions, in proportion.

        The agent's rows come first, and `slot` holds only theirs.
        """
        size, num_stored = self._settings.batch_size, self.replay.rows_in_use
        count = max(1, round(size * max(num_stored / (num_stored + num_own), _MIN_SHARE)))
        demonstrated = self.sample(count, rng, n_step=n_step)
        demonstrated = demonstrated._replace(slot=demonstrated.slot[:0])
        if count == size:
            return demonstrated
        return ReplayBatch(*map(np.concatenate, zip(sample_own(size - count), demonstrated, strict=True)))
