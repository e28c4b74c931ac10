"""A search of ranges with Optuna's TPE, in waves of trials.

A wave is chosen from the waves before it alone. So the search is the same on any number of workers, and is
resumed by being gone through again: its finished runs give their old scores at once.
"""

import statistics
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from whyrl.core.errors import InputError, import_extra
from whyrl.experiments.cells import Cell, Planner
from whyrl.experiments.job import Job, Range
from whyrl.experiments.outcome import FINISHED, outcome_of
from whyrl.runs.files import read_metrics
from whyrl.runs.folder import RunFolder

_TRIALS_BEFORE_STOPPING = 4
_GRACE = 0.3  # of a run


class _Trial(NamedTuple):
    point: dict[str, Any]
    score: float
    paths: list[Path]


def corner_cells(job: Job, planner: Planner) -> list[Cell]:
    """Runs at each end of each range and at each listed value, which checks them before any is trained."""
    if job.variants or "env" in planner.axes:
        raise InputError("A search compares scores, so it has one env and no variants.")
    ends = {
        key: [values.low, values.high] if isinstance(values, Range) else values
        for key, values in planner.axes.items()
    }
    first = {key: values[0] for key, values in ends.items()}
    points = [first, *(first | {key: value} for key, values in ends.items() for value in values[1:])]
    return [cell for point in points for cell in planner.cells(point, point, job.seeds[:1], {})]


def search(job: Job, planner: Planner, out: Path, run: Callable[[list[Cell]], bool]) -> dict[str, Any] | None:
    """`run` says whether it was left to finish. None if it was not, or if no trial has a score."""
    optuna = import_extra("optuna", extra="search", purpose="A job with ranges")
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    options, states = job.search, optuna.trial.TrialState
    sampler = optuna.samplers.TPESampler(seed=options.seed, n_startup_trials=max(options.at_once, 8))
    study, complete, stopped = optuna.create_study(direction="maximize", sampler=sampler), list[_Trial](), 0
    for start in range(0, options.trials, options.at_once):
        trials = [study.ask() for _ in range(min(options.at_once, options.trials - start))]
        points = [
            {key: _suggest(trial, key, values) for key, values in planner.axes.items()} for trial in trials
        ]
        bar = _bar_to_clear(complete) if options.stop_early else []
        wave = [
            planner.cells(point, point, job.seeds, {"give_up_below": bar} if bar else {}) for point in points
        ]
        if not run([cell for cells in wave for cell in cells]):
            return None
        for trial, point, cells in zip(trials, points, wave, strict=True):
            paths = [out / cell.name for cell in cells]
            if (scores := _scores(paths)) is None:
                study.tell(trial, state=states.FAIL)
            elif any(map(_gave_up, paths)):
                trial.report(statistics.fmean(scores), 0)
                study.tell(trial, state=states.PRUNED)
                stopped += 1
            else:
                study.tell(trial, statistics.fmean(scores))
                complete.append(_Trial(point, statistics.fmean(scores), paths))
    if not complete:
        return None
    # The winner's score is the luckiest of many, so it is measured again.
    winner, fresh = max(complete, key=lambda trial: trial.score), max(job.seeds) + 1
    seeds = range(fresh, fresh + options.confirm_seeds)
    cells = planner.cells(winner.point, {"variant": "winner, fresh seeds"} | winner.point, seeds, {})
    if not run(cells):
        return None
    confirmed = _scores([out / cell.name for cell in cells])
    found = {"best": winner.point, "search_return": winner.score, "stopped_early": stopped}
    return found | {"returns": confirmed, "mean_return": confirmed and statistics.fmean(confirmed)}


def _suggest(trial: Any, key: str, values: list[Any] | Range) -> Any:
    if not isinstance(values, Range):
        return values[trial.suggest_categorical(key, range(len(values)))]
    if type(values.low) is type(values.high) is int:
        return trial.suggest_int(key, values.low, values.high, log=values.log)
    rounded = float(f"{trial.suggest_float(key, values.low, values.high, log=values.log):.4g}")
    return min(max(rounded, values.low), values.high)


def _scores(paths: Sequence[Path]) -> list[float] | None:
    outcomes = [outcome_of(path)[0] for path in paths]
    scores = [outcome.mean_return for outcome in outcomes if outcome.status == FINISHED]
    return [score for score in scores if score is not None] if len(scores) == len(paths) else None


def _gave_up(path: Path) -> bool:
    return bool(RunFolder(path).read()[1].get("gave_up"))


def _bar_to_clear(complete: Sequence[_Trial]) -> list[list[float]]:
    """At each of some steps, the median of the best evaluations that earlier runs had by then."""
    if len(complete) < _TRIALS_BEFORE_STOPPING:
        return []
    curves = [
        [
            (row["step"], row["eval_return"])
            for row in read_metrics(RunFolder(path).metrics)
            if "eval_return" in row
        ]
        for trial in complete
        for path in trial.paths
    ]
    length = statistics.median_low(curve[-1][0] for curve in curves)
    bar = []
    for step in (round(length * tenth / 10) for tenth in range(round(10 * _GRACE), 9)):
        bests = [max(seen) for curve in curves if (seen := [value for at, value in curve if at <= step])]
        bar += [[step, statistics.median(bests)]] if bests else []
    return bar
