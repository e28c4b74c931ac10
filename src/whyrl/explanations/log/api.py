"""Explains a player at a row of a log, as `whyrl.explain` and the command both do."""

from collections.abc import Mapping
from typing import Any

from whyrl.config.validation import validate_fields
from whyrl.core.errors import InputError
from whyrl.core.json_format import to_json
from whyrl.evaluation.offline.api import open_log_for
from whyrl.explanations.log.explainer import LogExplainer
from whyrl.explanations.render.log import describe
from whyrl.explanations.settings import Question
from whyrl.nets.threads import training_threads
from whyrl.runs.players import LoadedPlayer

_NEED_AN_ENVIRONMENT = (
    "step",
    "observation",
    "names",
    "rewards",
    "minimal",
    "verify",
    "moments",
    "moves",
    "html",
    "picture",
    "refit",
)


def explain_row(player: LoadedPlayer, data: object, row: Any, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return the JSON of the answer. `arguments` are the other ones of `whyrl.explain`, by name."""
    given = [
        name
        for name in _NEED_AN_ENVIRONMENT
        if arguments[name] is not None
        and arguments[name] is not False
        and (name != "rewards" or arguments[name])
    ]
    if arguments["method"] == "simulator":
        given.append("method")
    if arguments["threshold"] != Question.model_fields["threshold"].default:
        given.append("threshold")
    if given:
        raise InputError(
            f"{given[0]} is for an episode in an environment. In a log, choose a row with --row N."
        )
    question = validate_fields(
        Question, {name: arguments[name] for name in ("horizon", "seed", "method")}, owner="explain"
    )
    with training_threads(1):
        evaluator, window_player = open_log_for(
            player,
            data,
            arguments["settings"] or {},
            arguments["env"],
            arguments["env_args"],
            needs_verdict=False,
            allow_import=arguments["allow_import"],
        )
        answer = LogExplainer(evaluator, window_player).answer(
            row, arguments["why_not"], horizon=question.horizon, seed=question.seed
        )
    return to_json(answer) | {"sentences": describe(answer)}
