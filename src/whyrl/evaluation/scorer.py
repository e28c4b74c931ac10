"""The protocol by which training scores a policy, and the records that scoring returns."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from whyrl.core.protocols import Policy
from whyrl.evaluation.sample import ReturnSample
from whyrl.runs.players import LoadedPlayer

Metrics = dict[str, float]
"""A row of metrics, with `eval_return` among them."""


class ScoreResult(NamedTuple):
    """The metrics of one evaluation during training, and the returns that they summarize."""

    metrics: Metrics
    sample: ReturnSample


class Scorer(Protocol):
    """Scores a policy again and again during a run, on episodes that training does not use."""

    selects_best_policy: bool = False
    """Whether its scores can choose a run's best policy.

    A few games against fixed opponents soon stop showing progress, so noise would make the choice.
    """

    def score(
        self, policy: Policy, *, first_seed: int, stop: Callable[[], bool], rounds: int = 1
    ) -> ScoreResult | None:
        """Return the score of `rounds` times `eval_episodes` episodes, or None if `stop` became true."""

    def begin_final_score(self) -> None:
        """Forget whatever was concluded from the earlier policies of the run."""
        return

    def close(self) -> None:
        """Close any environments that were kept open between evaluations."""
        return


class EvalRequest(NamedTuple):
    """What `whyrl.evaluate` has been asked to play."""

    episodes: int
    opponent: LoadedPlayer | None
    video: Path | None


class EvalResult(NamedTuple):
    """The returns of a player's episodes and, against the bots of a matrix game, their summary."""

    sample: ReturnSample
    population: dict[str, Any] | None = None
