"""`whyrl.explain`: explains one decision of an agent, or of any function from observations to actions."""

import contextlib
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TextIO

from whyrl.config import user_code
from whyrl.config.names import NamesLike
from whyrl.core.errors import InputError
from whyrl.explanations.render.text import sections_to_text
from whyrl.explanations.session import ExplainSession
from whyrl.runs.players import PlayerLike, load_player, log_to_use
from whyrl.runs.policy_file import locate_policy, read_policy_settings
from whyrl.runs.trained_agent import TrainedAgent


@dataclass(frozen=True)
class Explanation:
    """The result of `whyrl.explain`. Print it to read the answer in sentences.

    Attributes:
        step: The step that is explained, counted from 0.
        action: The action that the agent chose there.
        chain: The nodes of the causal chain. Each has a `variable`, a `step` counted from the decision, a
            `kind`, its `value`, and under `otherwise` the value that the alternative action would give.
        links: The edges of the chain. `from` and `to` are indices into `chain`, and `effect` is signed.
        return_gap: The return of the chosen action minus that of the alternative, or None without one.
        interval: The 90% interval of `return_gap`, or None.
        verdict: "right", "wrong", "no difference" or "cannot tell"; or None without an alternative.
        method: Where the verdict comes from: "simulator" or "model", or in a game "search" or "attention".
        data: Everything that `whyrl explain --json` prints.
    """

    step: int
    action: Any
    chain: list[dict[str, Any]] = field(repr=False)
    links: list[dict[str, Any]] = field(repr=False)
    return_gap: float | None
    interval: list[float] | None
    verdict: str | None
    method: str
    data: dict[str, Any] = field(repr=False)

    def __str__(self) -> str:
        return sections_to_text(self.data["sentences"])


@user_code.temporary_import_paths()
def explain(
    agent: PlayerLike,
    env: str | Callable[..., Any] | None = None,
    *,
    step: int | None = None,
    why_not: Any = None,
    observation: Any = None,
    data: Any = None,
    row: int | None = None,
    method: str = "auto",
    names: NamesLike | None = None,
    horizon: int = 5,
    threshold: float = 0.1,
    rewards: Sequence[str] = (),
    minimal: bool = False,
    verify: bool = False,
    moments: bool = False,
    seed: int = 0,
    moves: str | None = None,
    html: str | os.PathLike[str] | None = None,
    picture: str | os.PathLike[str] | None = None,
    env_args: Mapping[str, Any] | None = None,
    settings: Mapping[str, Any] | None = None,
    refit: bool = False,
    allow_import: bool = False,
    progress: bool | TextIO = True,
) -> Explanation:
    """Play one episode, and explain why the agent acted as it did at one step.

    A single agent's actions are compared in the environment itself. Where that cannot be done, a world model
    is fitted, and cached beside the agent, or in memory for a function.

    Args:
        agent: A run folder, a policy file, a loaded agent, a function from an observation to an action, or
            a model of Stable-Baselines3.
        env: The environment. It defaults to the agent's own, and a function needs one.
        step: The step to explain, counted from 0. By default, the one at which the action matters most.
        why_not: An alternative action to compare with: a member of the action space, its name, or a dict
            of values for some of the action's variables.
        observation: A state to ask about in place of a step: a member of the observation space, or the
            values of its variables as a list or a dict.
        data: A log. With `row`, or for a policy that comes from one, the answer is from that log alone, and
            `settings` gives the roles of its columns. Otherwise it is a file to fit the world model to.
        row: The row of the log to explain, counted from 0 as it was saved.
        method: "simulator", "model", or "auto" for the simulator wherever it can answer.
        names: Your names for the variables, actions, units and endings: a file, or the dict that it would
            hold. They are saved with a run.
        horizon: The number of steps that the causal chain covers.
        threshold: The smallest fraction of the total effect on a variable that makes a link of the chain.
        rewards: The reward terms that the chain should lead to. By default, all of them.
        minimal: Whether to leave out the middle of the chain.
        verify: Whether to compare with the next best action if none is given, and to check a model's
            answer in the real environment.
        moments: Whether to list the most important steps of the episode.
        seed: Selects the episode, which is the first that `whyrl.evaluate` plays with this seed.
        moves: In a two-player game, the moves that open it, as in "4,1,4". In rps, the opponent's throws.
        html: A file in which to write every step of the episode, as one page that works offline.
        picture: A .png, .svg or .pdf file in which to draw the answer.
        env_args: Arguments for the environment's constructor.
        settings: Settings of the rollouts and of a world model. `whyrl list explain` shows them.
        refit: Whether to fit a new world model even if one is cached.
        allow_import: Whether to import code that only the agent's files name. Use it only if you trust them.
        progress: Whether to show progress, or a text stream to show it on.
    """
    arguments = dict(locals())
    del arguments["data"], arguments["row"]
    data = explain_from_log(agent, data, row, arguments) or _explain_in_env(data, arguments)
    return Explanation(
        step=data["step"],
        action=data["action"],
        chain=data["chain"],
        links=data["links"],
        return_gap=data.get("return_gap"),
        interval=data.get("interval"),
        verdict=data.get("verdict"),
        method=data["method"],
        data=data,
    )


def explain_from_log(
    agent: PlayerLike, data: object, row: Any, arguments: Mapping[str, Any]
) -> dict[str, Any] | None:
    """Return the JSON of the answer if the question is about a row of a log, and otherwise None."""
    if row is None and (
        arguments["env"] is not None or not _comes_from_log_alone(agent, arguments["allow_import"])
    ):
        return None
    from whyrl.explanations.log.api import explain_row  # pandas is slow to import

    player = load_player(agent, allow_import=arguments["allow_import"])
    if (data := log_to_use(player, None, data)) is None:
        raise InputError("Give the log that the row is in with --data, or a simulator with --env.")
    return explain_row(player, data, row, arguments)


def _comes_from_log_alone(agent: PlayerLike, allow_import: bool) -> bool:
    if isinstance(agent, TrainedAgent):
        return not agent.settings.env
    is_saved = isinstance(agent, str | os.PathLike) and os.path.exists(agent)  # noqa: PTH110 (pathlib's can raise)
    with contextlib.suppress(InputError):  # Loading it will say what is wrong.
        return is_saved and not read_policy_settings(locate_policy(agent), allow_import=allow_import)[0].env  # type: ignore[arg-type]
    return False


def _explain_in_env(data: object, arguments: dict[str, Any]) -> dict[str, Any]:
    if data is not None:
        if not isinstance(data, str | os.PathLike):
            raise InputError("Without row=, data is the path of a log to fit a world model to.")
        arguments["settings"] = {**(arguments["settings"] or {}), "data": os.fspath(data)}
    with contextlib.closing(ExplainSession(**arguments)) as session:
        return session.explain(session.question).to_json()
