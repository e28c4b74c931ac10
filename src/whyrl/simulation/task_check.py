"""Whether a policy does its task at all, which comes before any explanation or audit of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from whyrl.evaluation.api import baselines_of_run
from whyrl.evaluation.baselines import Baselines, Budget, measure_baselines
from whyrl.evaluation.remarks import reason_for_doubt
from whyrl.evaluation.setup import EvalSetup
from whyrl.simulation.episodes import Trace
from whyrl.simulation.judge import Judge
from whyrl.viz.formatting import format_count


@dataclass(frozen=True)
class TaskCheck:
    """How a policy fares in whole episodes."""

    episodes: int
    mean_return: float
    success_rate: float | None  # None if success is not defined
    endings: dict[str, float]  # the fraction of the episodes with each
    doubt: str | None  # a sentence, if it fails most episodes or is no better than a baseline


def check_task(judge: Judge, traces: Sequence[Trace], baselines: Callable[[], Baselines]) -> TaskCheck:
    """Return the check of some episodes. `baselines` is called only if success is not defined."""
    summary, endings = judge.sample(traces).summary, judge.endings(traces)
    if summary.success_rate is None:
        reason = reason_for_doubt(summary, baselines(), None)
        doubt = reason and f"This policy may not do the task. {reason.replace('The policy', 'It', 1)}"
    elif summary.success_rate < 0.5:
        successes = round(summary.success_rate * len(traces))
        share = f"only {successes}" if successes else "none"
        episodes = format_count(len(traces), "episode")
        doubt = f"This policy does not do the task: it succeeds in {share} of {episodes}."
    else:
        doubt = None
    return TaskCheck(len(traces), summary.mean_return, summary.success_rate, endings, doubt)


def find_baselines(eval_setup: EvalSetup, budget: Budget) -> Baselines:
    """Return the baselines that the player's run recorded, if they hold here, or else measure them."""
    recorded = baselines_of_run(eval_setup)
    if recorded.constant:
        return recorded
    # The measure of success may use names that only the vocabulary knows.
    settings = eval_setup.settings.model_copy(update={"success": "off", "workers": 0})
    return measure_baselines(eval_setup.env_factory, eval_setup.env_spaces, settings, budget)
