"""`whyrl train auto --data`: trains each algorithm that suits the log, and keeps the best.

The choice is made from the training rows, so those that were kept back still judge the result fairly.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from whyrl.catalog.algorithms import ALGORITHMS
from whyrl.causal.transitions import MAX_VARIABLES
from whyrl.evaluation.offline.api import with_behaviour_history
from whyrl.evaluation.offline.evaluator import OffPolicyEvaluator
from whyrl.evaluation.offline.players import LogPolicyPlayer
from whyrl.evaluation.offline.result import LogEvaluation
from whyrl.nets.threads import training_threads
from whyrl.runs.folder import RunFolder
from whyrl.training.offline.lifecycle import judge_run, trained_policy
from whyrl.training.offline.setup import OfflineSetup, TrainingLog, resolve_offline_setup
from whyrl.training.result import Run
from whyrl.viz.formatting import format_signed
from whyrl.viz.progress import ProgressDisplay

COPY, MODEL_FREE, MODEL_BASED = "bc", "iql", "causal-ppo"
_SHARES_OF_TIME = {COPY: 1, MODEL_FREE: 4, MODEL_BASED: 5}


def train_auto_offline(
    user_settings: Mapping[str, Any],
    log: TrainingLog,
    folder: RunFolder,
    start: Callable[[OfflineSetup], Run],
    display: ProgressDisplay,
) -> Run:
    """Train in `folder`, and return the chosen run, judged. The others are moved to `attempts/` inside it."""
    problem = log.problem
    if problem.closed_loops or "reward" not in problem.log.roles.outcomes:
        cause = problem.closed_loops[0] if problem.closed_loops else "The log has no reward."
        display.print(f"The logged policy can only be copied. {cause}")
        setup = _setups(user_settings, log, [COPY])[COPY]
        return judge_run(
            start(setup), setup, display, choices=_record(COPY, "the log cannot show what is better")
        )

    names = list(_SHARES_OF_TIME)
    settings = _setups(user_settings, log, names)[COPY].settings  # Bad ones are refused before any work.
    with training_threads(1):
        evaluator = OffPolicyEvaluator(
            with_behaviour_history(problem), log.is_training, gamma=settings.gamma, seed=settings.seed
        )
        schema = problem.trajectories().schema
        if len(schema.inputs) + len(schema.outcomes) > MAX_VARIABLES:
            display.print(
                f"{names.pop()} is not tried, since a causal model takes at most {MAX_VARIABLES} variables."
            )
        elif not evaluator.model_passes_check:
            display.print(
                f"{names.pop()} is not tried, since a model of this log does not recover its return."
            )

    attempts: dict[str, tuple[OfflineSetup, Run, LogEvaluation]] = {}
    for name, setup in _setups(user_settings, log, names).items():
        run = start(setup)
        with training_threads(1):
            evaluation = evaluator.evaluate(
                LogPolicyPlayer(trained_policy(run), evaluator.trajectories.history)
            )
        gain = f", by about {format_signed(evaluation.estimate - evaluation.logged_return)}"
        gain = "" if evaluation.verdict == "cannot tell" else gain
        display.print(f"      on the training rows: {evaluation.verdict}{gain}")
        attempts[name] = setup, replace(run, path=folder.set_aside()), evaluation

    chosen, reason = _choose({name: evaluation for name, (_, _, evaluation) in attempts.items()})
    display.print(f"Keeping {chosen}, because {reason}.")
    setup, run, _ = attempts[chosen]
    folder.bring_back(run.path)
    return judge_run(replace(run, path=folder.path), setup, display, choices=_record(chosen, reason))


def _setups(user_settings: Mapping[str, Any], log: TrainingLog, names: list[str]) -> dict[str, OfflineSetup]:
    """Return a setup for each algorithm, with the settings that it has and its share of any time limit."""
    setups, known = {}, set().union(*(ALGORITHMS[name].settings.model_fields for name in _SHARES_OF_TIME))
    for name in names:
        others = known - ALGORITHMS[name].settings.model_fields.keys()
        own = {key: value for key, value in user_settings.items() if key not in others} | {"algorithm": name}
        setup = resolve_offline_setup(own, log)
        if minutes := setup.settings.minutes:
            share = _SHARES_OF_TIME[name] / sum(_SHARES_OF_TIME[each] for each in names)
            setup = replace(setup, settings=setup.settings.model_copy(update={"minutes": minutes * share}))
        setups[name] = setup
    return setups


def _choose(evaluations: Mapping[str, LogEvaluation]) -> tuple[str, str]:
    """Return the algorithm to keep, and why."""
    if better := [name for name, each in evaluations.items() if each.verdict == "better"]:
        best = max(better, key=lambda name: evaluations[name].estimate)
        return best, "it has the highest estimate of those that are better than the log"
    if evaluations[MODEL_FREE].verdict == "worse":
        return COPY, f"nothing is known to be better than the log, and {MODEL_FREE} is worse"
    return MODEL_FREE, "nothing is known to be better than the log, and it stays close to the logged actions"


def _record(algorithm: str, reason: str) -> list[dict[str, Any]]:
    return [{"settings": {"algorithm": algorithm}, "reason": reason}]
