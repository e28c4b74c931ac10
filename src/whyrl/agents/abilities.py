"""Optional abilities of an algorithm's settings, agent and policy, as protocols to test with `isinstance`.

Abilities that hold for a whole algorithm are fields of `Algorithm`. This module does not import PyTorch.
"""

from typing import TYPE_CHECKING, Protocol, runtime_checkable

from whyrl.core.records import Demonstration

if TYPE_CHECKING:
    from whyrl.causal.graph import EdgeEvidence
    from whyrl.causal.transitions import Transitions
    from whyrl.causal.world_model.ensemble import WorldModel


@runtime_checkable
class ReplaysExperience(Protocol):
    """The settings of an algorithm that learns from a replay buffer."""

    @property
    def replay_ratio(self) -> float:
        """The number of transitions that are sampled for each one that is collected."""


@runtime_checkable
class WorldModelLearner(Protocol):
    """An agent that fits a causal world model, which its run saves beside the policy."""

    model: "WorldModel"
    evidence: "EdgeEvidence"  # for and against each edge of the causal graph
    discovered_at: int  # the number of real steps at the latest causal discovery; 0 before the first

    def real_transitions(self) -> tuple["Transitions", "Transitions"]:
        """Return the real transitions that the model is trained on, and those that are held out."""


@runtime_checkable
class DemonstrationLearner(Protocol):
    """An agent that can start from a demonstration. Its settings are `DemonstrationSettings`."""

    def observe_demonstration(self, demonstration: Demonstration) -> None:
        """Keep at most `demonstration_steps` steps in the saved state, and make the pretraining due."""


@runtime_checkable
class HasRecurrentState(Protocol):
    """A policy that may carry the hidden state of an RNN from step to step."""

    @property
    def rnn_hidden_size(self) -> int:
        """The width of the hidden state; 0 if there is none."""


@runtime_checkable
class SamplesActions(Protocol):
    """A policy that may sample its actions from a softmax of its scores, even when it is evaluated."""

    @property
    def play_temperature(self) -> float:
        """The temperature of the softmax; 0 if the policy is greedy."""
