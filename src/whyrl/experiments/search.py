"""Hyperparameter search with Optuna's TPE sampler, in batches of trials.

A batch is sampled from the results of earlier batches alone, so the search is the same on any number of
workers. Each trial is stored before it is trained, and a resumed search takes its trials from that store.
"""

import statistics
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from whyrl.core.errors import InputError, import_extra
from whyrl.experiments.folder import ExperimentFolder
from whyrl.experiments.job import Job, Range
from whyrl.experiments.migrations import format_1_job, format_1_settings, trials_from_runs
from whyrl.experiments.planner import Planner
from whyrl.experiments.run_spec import RunSpec, settings_hash
from whyrl.experiments.run_status import read_status, read_status_and_record
from whyrl.runs.files import reading
from whyrl.runs.folder import RunFolder
from whyrl.runs.metrics import read_metrics

_MIN_RANDOM_TRIALS = 8  # before TPE takes over
_MIN_TRIALS_FOR_PRUNING = 4
_PRUNING_TENTHS = range(3, 9)  # A run is compared with earlier ones at 30%, 40%, ..., 80% of its steps.
_WINNER_LABELS = {"variant": "winner, fresh seeds"}

TrainRuns = Callable[[list[RunSpec]], list[Path] | None]
"""Trains runs and returns their folders, or None if it was interrupted."""


class _CompletedTrial(NamedTuple):
    point: dict[str, Any]
    score: float
    paths: list[Path]


def boundary_runs(job: Job, planner: Planner) -> list[RunSpec]:
    """Plan a run at each end of each range and at each listed value, which validates them before training."""
    if job.variants or "env" in planner.axes:
        raise InputError("A search compares scores, so it has one env and no variants.")
    extremes = {
        key: [values.low, values.high] if isinstance(values, Range) else values
        for key, values in planner.axes.items()
    }
    first = {key: values[0] for key, values in extremes.items()}
    points = [first]
    for key, values in extremes.items():
        points += [first | {key: value} for value in values[1:]]
    return [run for point in points for run in planner.plan_point(point, labels=point, seeds=job.seeds[:1])]


def search_identities(job: Job, boundary: Sequence[RunSpec]) -> tuple[str, str]:
    """Return the hash that identifies a search, and the one that format 1 gave it.

    The number of trials is left out, so that it can be raised to continue the search.
    """
    excluded: Any = {"name": True, "jobs": True, "gpus": True, "search": {"trials"}}
    fields = job.model_dump(mode="json", exclude=excluded)
    current = {"job": fields, "corners": [settings_hash(run.settings) for run in boundary]}
    format_1 = {
        "job": format_1_job(fields),
        "corners": [settings_hash(format_1_settings(run.settings)) for run in boundary],
    }
    return settings_hash(current), settings_hash(format_1)


class HyperparameterSearch:
    """One search, which continues from the trials that its folder has stored.

    `trials` is that store. Each has Optuna's `params`, in which a choice is an index, and the
    `stop_below_return` thresholds with which its runs were pruned.
    """

    def __init__(self, job: Job, planner: Planner, folder: ExperimentFolder) -> None:
        self._optuna = import_extra("optuna", extra="search", purpose="A job with ranges")
        self._optuna.logging.set_verbosity(self._optuna.logging.ERROR)
        self._options = job.search
        self._seeds = job.seeds
        self._planner = planner
        self._record_file = folder.record_file
        self._distributions = {key: self._distribution(values) for key, values in planner.axes.items()}
        sampler = self._optuna.samplers.TPESampler(
            seed=job.search.seed, n_startup_trials=max(job.search.at_once, _MIN_RANDOM_TRIALS)
        )
        self._study = self._optuna.create_study(direction="maximize", sampler=sampler)
        self._completed: list[_CompletedTrial] = []
        self._num_pruned = 0

        runs, record = folder.read()
        self._store_lacks_repeats = "trials" not in record
        with reading(self._record_file):
            stored = trials_from_runs(runs, planner.axes) if self._store_lacks_repeats else record["trials"]
            self.trials: list[dict[str, Any]] = [{**trial} for trial in stored]

    def run(self, train: TrainRuns) -> dict[str, Any] | None:
        """Return the best point and its scores, or None if no trial has a score or `train` is interrupted."""
        num_seeds = len(self._seeds)
        for start in range(0, self._options.trials, self._options.at_once):
            batch = self._sample_batch(start, min(start + self._options.at_once, self._options.trials))
            paths = train([run for trial in batch for run in self._plan_trial(trial)])
            if paths is None:
                return None
            for index, trial in enumerate(batch):
                self._record_result(trial, paths[index * num_seeds : (index + 1) * num_seeds])
        return self._confirm_best(train) if self._completed else None

    def _sample_batch(self, start: int, end: int) -> list[dict[str, Any]]:
        """Return the trials from `start` to `end`, and store those that are new."""
        # The sampler draws for stored trials too, so that its random stream continues from where it was.
        sampled = [self._study.ask(self._distributions) for _ in range(start, end)]
        thresholds = _median_thresholds(self._completed) if self._options.stop_early else []
        for index, optuna_trial in enumerate(sampled, start):
            # TPE ignores a failed trial. Each is added again, with its stored parameters and its result.
            self._study.tell(optuna_trial, state=self._optuna.trial.TrialState.FAIL)
            trial = {"params": optuna_trial.params, "stop_below_return": thresholds}
            if index >= len(self.trials) or self._is_unstored_repeat(trial, index):
                self.trials.insert(index, trial)
        return self.trials[start:end]

    def _is_unstored_repeat(self, trial: Mapping[str, Any], index: int) -> bool:
        """Return whether a trial repeats one before `index`, so that format 1 left no trace of it."""
        if not self._store_lacks_repeats or len(self.trials) >= self._options.trials:
            return False
        return any(
            self._point(earlier) == self._point(trial)
            and earlier["stop_below_return"] == trial["stop_below_return"]
            for earlier in self.trials[:index]
        )

    def _plan_trial(self, trial: Mapping[str, Any]) -> list[RunSpec]:
        with reading(self._record_file):
            point, thresholds = self._point(trial), trial["stop_below_return"]
        pruning = {"stop_below_return": thresholds} if thresholds else {}
        return self._planner.plan_point(point, labels=point, seeds=self._seeds, extra_settings=pruning)

    def _record_result(self, trial: Mapping[str, Any], paths: list[Path]) -> None:
        """Tell Optuna the mean score of a trial's runs."""
        pruned = self._optuna.trial.TrialState.PRUNED
        scores = _read_scores(paths)
        if scores is None:
            result = {"state": pruned}  # With no score, TPE ranks it below every other trial.
        elif any(map(_was_pruned, paths)):
            result = {"state": pruned, "intermediate_values": {0: statistics.fmean(scores)}}
            self._num_pruned += 1
        else:
            result = {"value": statistics.fmean(scores)}
            self._completed.append(_CompletedTrial(self._point(trial), statistics.fmean(scores), paths))
        with reading(self._record_file):
            self._study.add_trial(
                self._optuna.trial.create_trial(
                    params=trial["params"], distributions=self._distributions, **result
                )
            )

    def _confirm_best(self, train: TrainRuns) -> dict[str, Any] | None:
        """Train the best point on fresh seeds, since the highest of many noisy scores is biased upward."""
        best = max(self._completed, key=lambda trial: trial.score)
        first_seed = max(self._seeds) + 1
        seeds = range(first_seed, first_seed + self._options.confirm_seeds)
        paths = train(self._planner.plan_point(best.point, labels=_WINNER_LABELS | best.point, seeds=seeds))
        if paths is None:
            return None
        returns = _read_scores(paths)
        return {
            "best": best.point,
            "search_return": best.score,
            "stopped_early": self._num_pruned,
            "returns": returns,
            "mean_return": statistics.fmean(returns) if returns else None,
        }

    def _distribution(self, values: list[Any] | Range) -> Any:
        distributions = self._optuna.distributions
        if not isinstance(values, Range):
            return distributions.CategoricalDistribution(range(len(values)))
        if values.is_integer:
            return distributions.IntDistribution(values.low, values.high, log=values.log)
        return distributions.FloatDistribution(values.low, values.high, log=values.log)

    def _point(self, trial: Mapping[str, Any]) -> dict[str, Any]:
        """Return a trial's value on each axis. Its `params` give only numbers, so they cannot name code."""
        point = {}
        for key, values in self._planner.axes.items():
            param = trial["params"][key]
            if isinstance(values, Range):
                number = int(param) if values.is_integer else float(f"{param:.4g}")
                point[key] = min(max(number, values.low), values.high)
            else:
                point[key] = values[param]
        return point


def _read_scores(paths: Sequence[Path]) -> list[float] | None:
    """Return the final score of each run, or None unless all have finished."""
    scores = [score for path in paths if (score := read_status(path).mean_return) is not None]
    return scores if len(scores) == len(paths) else None


def _was_pruned(path: Path) -> bool:
    _, record = read_status_and_record(path)
    return bool(record.get("gave_up"))


def _median_thresholds(completed: Sequence[_CompletedTrial]) -> list[list[float]]:
    """Return [step, return] points for median pruning: the median of earlier runs' best evaluation so far."""
    if len(completed) < _MIN_TRIALS_FOR_PRUNING:
        return []
    curves = []
    for trial in completed:
        for path in trial.paths:
            rows = read_metrics(RunFolder(path).metrics, having="eval_return")
            curves.append([(row["step"], row["eval_return"]) for row in rows])
    num_steps = statistics.median_low(curve[-1][0] for curve in curves)
    thresholds = []
    for tenth in _PRUNING_TENTHS:
        step = round(num_steps * tenth / 10)
        returns_so_far = [[value for eval_step, value in curve if eval_step <= step] for curve in curves]
        if best_returns := [max(returns) for returns in returns_so_far if returns]:
            thresholds.append([step, statistics.median(best_returns)])
    return thresholds
