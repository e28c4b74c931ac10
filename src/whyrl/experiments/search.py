"""A search of ranges with Optuna's TPE, in waves of trials.

A wave is chosen from the waves before it alone, so the search is the same on any number of workers. Each
trial's point is stored before it is trained, and a resumed search takes its points from there.
"""

import statistics
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from whyrl.core.errors import InputError, import_extra
from whyrl.experiments.folder import EXPERIMENT_FILE
from whyrl.experiments.job import Job, Range
from whyrl.experiments.planner import Planner, RunSpec
from whyrl.experiments.run_status import FINISHED, read_status
from whyrl.runs.files import read_metrics, reading
from whyrl.runs.folder import RunFolder

_TRIALS_BEFORE_STOPPING = 4
_GRACE = 0.3  # of a run
_WINNER = {"variant": "winner, fresh seeds"}

StoredTrial = dict[str, Any]
"""`params` are Optuna's, in which a choice is an index. `stop_below_return` is the bar that its runs had."""


class _Trial(NamedTuple):
    point: dict[str, Any]
    score: float
    paths: list[Path]


def corner_cells(job: Job, planner: Planner) -> list[RunSpec]:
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


def stored_trials(planner: Planner, cells: Sequence[RunSpec], record: Mapping[str, Any]) -> list[StoredTrial]:
    """Return the trials that an experiment's record holds. In format 1 only its runs show them."""
    if "trials" in record:
        return [{**trial} for trial in record["trials"]]
    trials = []
    for cell in cells:
        if cell.labels.keys() == planner.axes.keys() and cell.settings["seed"] == cells[0].settings["seed"]:
            params = {
                key: cell.labels[key] if isinstance(values, Range) else values.index(cell.labels[key])
                for key, values in planner.axes.items()
            }
            trials.append({"params": params, "stop_below_return": cell.settings.get("stop_below_return", [])})
    return trials


def search(
    job: Job, planner: Planner, out: Path, run: Callable[[list[RunSpec]], bool], stored: list[StoredTrial]
) -> dict[str, Any] | None:
    """Return the best point and its scores, or None if no trial has one or `run` says that it was stopped.

    New trials are appended to `stored` before `run` is called for them.
    """
    optuna = import_extra("optuna", extra="search", purpose="A job with ranges")
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    options, states = job.search, optuna.trial.TrialState
    distributions = {key: _distribution(optuna, values) for key, values in planner.axes.items()}
    sampler = optuna.samplers.TPESampler(seed=options.seed, n_startup_trials=max(options.at_once, 8))
    study, complete, stopped = optuna.create_study(direction="maximize", sampler=sampler), list[_Trial](), 0
    for start in range(0, options.trials, options.at_once):
        # The sampler draws for stored trials too, so that it goes on from where it was.
        drawn = [study.ask(distributions) for _ in range(min(options.at_once, options.trials - start))]
        bar = _bar_to_clear(complete) if options.stop_early else []
        stored += [
            {"params": trial.params, "stop_below_return": bar} for trial in drawn[len(stored) - start :]
        ]
        for trial in drawn:
            study.tell(trial, state=states.FAIL)  # TPE ignores these. Each is added again with its result.
        trials = stored[start : start + len(drawn)]
        with reading(out / EXPERIMENT_FILE):
            points = [_point(planner, trial["params"]) for trial in trials]
            bars = [
                {"stop_below_return": bar} if (bar := trial["stop_below_return"]) else {} for trial in trials
            ]
        wave = [planner.cells(point, point, job.seeds, own) for point, own in zip(points, bars, strict=True)]
        if not run([cell for cells in wave for cell in cells]):
            return None
        for trial, point, cells in zip(trials, points, wave, strict=True):
            paths = [out / cell.name for cell in cells]
            if (scores := _scores(paths)) is None:
                result = {"state": states.PRUNED}  # With no score, TPE ranks it below every other trial.
            elif any(map(_gave_up, paths)):
                result = {"state": states.PRUNED, "intermediate_values": {0: statistics.fmean(scores)}}
                stopped += 1
            else:
                result = {"value": statistics.fmean(scores)}
                complete.append(_Trial(point, statistics.fmean(scores), paths))
            with reading(out / EXPERIMENT_FILE):
                params = trial["params"]
                study.add_trial(
                    optuna.trial.create_trial(params=params, distributions=distributions, **result)
                )
    if not complete:
        return None
    # The winner's score is the luckiest of many, so it is measured again.
    winner, fresh = max(complete, key=lambda trial: trial.score), max(job.seeds) + 1
    seeds = range(fresh, fresh + options.confirm_seeds)
    cells = planner.cells(winner.point, _WINNER | winner.point, seeds, {})
    if not run(cells):
        return None
    confirmed = _scores([out / cell.name for cell in cells])
    found = {"best": winner.point, "search_return": winner.score, "stopped_early": stopped}
    return found | {"returns": confirmed, "mean_return": confirmed and statistics.fmean(confirmed)}


def _distribution(optuna: Any, values: list[Any] | Range) -> Any:
    if not isinstance(values, Range):
        return optuna.distributions.CategoricalDistribution(range(len(values)))
    kind = (
        optuna.distributions.IntDistribution if _is_whole(values) else optuna.distributions.FloatDistribution
    )
    return kind(values.low, values.high, log=values.log)


def _point(planner: Planner, params: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings that Optuna's `params` stand for. No text comes from them, so no name of code."""
    point = {}
    for key, values in planner.axes.items():
        if isinstance(values, Range):
            number = int(params[key]) if _is_whole(values) else float(f"{params[key]:.4g}")
            point[key] = min(max(number, values.low), values.high)
        else:
            point[key] = values[params[key]]
    return point


def _is_whole(values: Range) -> bool:
    return type(values.low) is type(values.high) is int


def _scores(paths: Sequence[Path]) -> list[float] | None:
    outcomes = [read_status(path)[0] for path in paths]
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
