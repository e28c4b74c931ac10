"""The result of judging a player from a log, and its sentences."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

from whyrl.viz.formatting import format_count, format_percent, format_signed, format_steps
from whyrl.viz.progress import format_return

Verdict = Literal["better", "worse", "cannot tell"]
_HEADLINES = {
    "better": "better than the logged policy",
    "worse": "worse than the logged policy",
    "cannot tell": "cannot tell whether it is better than the logged policy",
}


@dataclass(frozen=True)
class Estimator:
    """What one estimator found. A number is None if the estimator diverged.

    Attributes:
        name: "model rollouts" or "fitted Q evaluation".
        recovered: Its estimate of the logged policy's return, which is known.
        passes_check: Whether that is close enough for the estimator to count.
        gain: Its estimate for the player, less `recovered`.
        margin: Half the width of the gain's 90% interval, widened by any bias that the checks find.
    """

    name: str
    recovered: float | None
    passes_check: bool
    gain: float | None
    margin: float | None


@dataclass(frozen=True)
class LogEvaluation:
    """The result of `whyrl.evaluate` with `data`. Print it to read the answer in sentences.

    Attributes:
        log: The log's name.
        verdict: "better" or "worse" than the logged policy, or "cannot tell".
        estimate: The player's discounted return from the log's first states.
        interval: It spans both estimators' intervals. If neither can be trusted, it spans all that the
            logged rewards allow.
        is_reliable: Whether any estimator can be trusted. If not, `estimate` is only a guess.
        logged_return: The same return of the logged policy, as the log shows it.
        gamma: The discount factor.
        horizon: The number of steps that the returns cover.
        starts: The number of states that they start from.
        from_first_states: Whether those begin episodes. In a log with few episodes, they are spread over it.
        steps: The number of logged steps that the estimators learned from. The player's learner saw none.
        estimators: The findings of each estimator.
        unseen_actions: The share of the player's actions that the logged policy hardly ever took there.
        unfamiliar_states: The share of its steps of which the model is unsure.
        reading: Lines that say how the log was understood.
        reasons: Sentences on why the verdict is "cannot tell".
    """

    log: str
    verdict: Verdict
    estimate: float
    interval: tuple[float, float]
    is_reliable: bool
    logged_return: float
    gamma: float
    horizon: int
    starts: int
    from_first_states: bool
    steps: int
    estimators: tuple[Estimator, ...]
    unseen_actions: float
    unfamiliar_states: float
    reading: tuple[str, ...]
    reasons: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        """Return every field, as `whyrl eval --data --json` prints them."""
        data = asdict(self)
        return data | {key: list(data[key]) for key in ("interval", "estimators", "reading", "reasons")}

    @staticmethod
    def from_dict(data: dict[str, Any]) -> "LogEvaluation":
        """Return the result that `to_dict` wrote."""
        fields: dict[str, Any] = {key: tuple(data[key]) for key in ("interval", "reading", "reasons")}
        fields["estimators"] = tuple(Estimator(**each) for each in data["estimators"])
        return LogEvaluation(**data | fields)

    def __str__(self) -> str:
        low, high = map(format_return, self.interval)
        origin = (
            format_count(self.starts, "first state")
            if self.from_first_states
            else f"{self.starts:,} states spread over the log"
        )
        logged, estimate = format_return(self.logged_return), format_return(self.estimate)
        lines = [f"Verdict: {_HEADLINES[self.verdict]}.", *self.reasons]
        if self.is_reliable:
            lines.append(
                f"Estimated return: {estimate} (between {low} and {high}), where the log earned {logged}."
            )
        else:
            lines.append(
                "Its return cannot be estimated."
                + (f" The log earned {logged}." if self.logged_return else "")
            )
        lines.append(
            f"  Returns are discounted by {self.gamma:g} over {format_steps(self.horizon)}, from {origin}."
        )
        if self.is_reliable:
            lines += [f"  {_describe(estimator)}" for estimator in self.estimators]
            lines.append(
                f"  Both were fitted to {format_steps(self.steps)} of {self.log} "
                "that the policy was not trained on."
            )
        unseen, unfamiliar = format_percent(self.unseen_actions), format_percent(self.unfamiliar_states)
        lines.append(f"It strays from the log in {unseen} of its actions and {unfamiliar} of its states.")
        if self.verdict == "better":
            lines.append("This holds only if the logged actions depended on nothing that the log leaves out.")
        return "\n".join(lines)


def _describe(estimator: Estimator) -> str:
    name = estimator.name[0].upper() + estimator.name[1:]
    if estimator.recovered is None or estimator.gain is None or estimator.margin is None:
        return f"{name}: diverged."
    check = "" if estimator.passes_check else ", which fails the check"
    gain = f"{format_signed(estimator.gain)} +/- {format_return(estimator.margin)}"
    return f"{name}: a gain of {gain}; {format_return(estimator.recovered)} for the logged policy{check}."
