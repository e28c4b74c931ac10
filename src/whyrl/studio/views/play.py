"""A person's game against any player. The address holds every move."""

import secrets
from collections import Counter
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

import numpy as np
from fastapi import APIRouter, Query, Response

from whyrl import zoo
from whyrl.catalog.environments import ENVIRONMENTS, task_of
from whyrl.config import user_code
from whyrl.config.player_names import is_baseline_name
from whyrl.core.errors import InputError
from whyrl.core.task import TaskKind
from whyrl.studio.agents import code_stamp
from whyrl.studio.context import Page, ThisPage
from whyrl.studio.jobs import Job, Lane
from whyrl.studio.work.records import EpisodeSpec, MatchSpec, PolicyFile, Position

router = APIRouter()

_MAX_RUNS_OFFERED = 50
_BASELINES = {
    TaskKind.SINGLE_AGENT: (),
    TaskKind.TURN_BASED_GAME: ("mcts:1000", "mcts:100", "minimax:3", "random"),
    TaskKind.REPEATED_MATRIX_GAME: ("bot:greenberg", "bot:iocainebot", "random"),
}
_REPLY_SECONDS = 0.3  # Until then the page waits, so that a quick reply appears with the move.


class Match(NamedTuple):
    """What an address says about a game in progress."""

    spec: MatchSpec
    opponent: str  # as the address names it
    seat: int  # the person's, from 0
    moves: tuple[int, ...]
    why: int | None  # the index of the move to explain
    why_not: str

    @property
    def lane(self) -> Lane:
        """The lane of its moves."""
        return Lane(("play", self.spec.stamp))


@router.get("/play")
def choose(page: ThisPage, game: str = "connect-four") -> Response:
    """Show the games, and the opponents for one of them."""
    page.jobs.prepare()
    runs, _ = page.studio.summaries.under()
    games = {name: env.summary for name, env in ENVIRONMENTS.items() if _VIEWS[env.task.kind]}
    own = [run.name for run in sorted(runs, key=lambda run: -run.modified) if run.settings.get("env") == game]
    shipped = [zoo.PREFIX + game] if game in zoo.shipped_agents() else []
    opponents = [*shipped, *own[:_MAX_RUNS_OFFERED], *_BASELINES[task_of(game, 2).kind]]
    return page.render("play", games=games, game=game, opponents=opponents)


@router.get("/game")
def show_game(
    page: ThisPage,
    game: str,
    opponent: str,
    seat: Annotated[int, Query(ge=1, le=2)] = 1,
    moves: Annotated[str, Query(pattern=r"^(\d{1,9}(,\d{1,9})*)?$")] = "",
    seed: Annotated[int | None, Query(ge=0, lt=2**31)] = None,
    policy: str = "",
    why: Annotated[int | None, Query(ge=0)] = None,
    why_not: str = "",
) -> Response:
    """Show a game after its moves, and have the opponent move if it is its turn."""
    game = user_code.canonical(game) if user_code.is_code_name(game) else game
    if (view := _VIEWS[task_of(game, 2).kind]) is None:
        raise InputError(f"{game} is not a game for two players.")
    player, code_names = _find_player(page, opponent, policy)
    page.pin(seed=(seed := secrets.randbelow(10**6) if seed is None else seed))
    spec = MatchSpec(game, player, seed, code_stamp(game, *code_names))
    return view(
        page, Match(spec, opponent, seat - 1, tuple(map(int, filter(None, moves.split(",")))), why, why_not)
    )


def _find_player(page: Page, name: str, policy: str) -> tuple[PolicyFile | str, list[str]]:
    """Return a run's policy or else a player's name, with the names of the code that it needs."""
    try:
        agent = page.agent(name)
    except InputError:
        if user_code.is_code_name(name):
            return user_code.canonical(name), [user_code.canonical(name)]
        if is_baseline_name(name) or name.lower().startswith("bot:"):
            return name, []
        raise
    file = agent.policy(policy)
    page.pin(policy=None if file.path == agent.default_policy else file.path.stem)
    return file, agent.code_names


def _turn_based(page: Page, match: Match) -> Response:
    spec, moves = match.spec, match.moves
    names = ("you", match.opponent) if match.seat == 0 else (match.opponent, "you")
    job, thinking, last_reply = page.jobs.ask(match.lane, "games:position", spec, moves, names), None, None
    while job.is_done and job.result.to_play == 1 - match.seat:
        thinking = page.jobs.ask(match.lane, "games:reply", spec, moves, wait=_REPLY_SECONDS)
        if not thinking.is_done:
            break
        moves, thinking = (*moves, thinking.result.action), None
        job = page.jobs.ask(match.lane, "games:position", spec, moves, names, wait=1)
    position: Position | None = job.result
    seats = [move.seat for move in position.moves] if position else []
    own, others = (
        [index for index, seat in enumerate(seats) if (seat == match.seat) is is_own]
        for is_own in (True, False)
    )
    if others:
        last_reply = page.jobs.ask(match.lane, "games:reply", spec, moves[: others[-1]], wait=0)
    can_explain = position is not None and position.can_explain and match.why in others
    return _render(
        page,
        "board",
        match._replace(moves=moves),
        job,
        _explain(page, match, moves[: match.why]) if can_explain else None,
        thinking=thinking,
        last_reply=last_reply,
        last_index=others[-1] if others else None,
        undo=moves[: own[-1]] if own else None,
    )


def _matrix_game(page: Page, match: Match) -> Response:
    job, task = (
        page.jobs.ask(match.lane, "games:rounds", match.spec, match.moves, wait=0.5),
        task_of(match.spec.game),
    )
    outcomes = (
        [int(np.sign(task.payoffs[own][other])) for other, own in job.result.throws] if job.is_done else []
    )
    can_explain = (
        job.is_done and job.result.can_explain and match.why is not None and match.why < len(match.moves)
    )
    answer = _explain(page, match, match.moves[: (match.why or 0) + 1]) if can_explain else None
    return _render(
        page,
        "throws",
        match,
        job,
        answer,
        names=task.action_names,
        outcomes=outcomes,
        totals=Counter(outcomes),
    )


def _explain(page: Page, match: Match, moves: tuple[int, ...]) -> Job:
    """Ask why the opponent made the move `match.why`, in the game that begins with `moves`."""
    assert isinstance(match.spec.opponent, PolicyFile)
    spec = EpisodeSpec(match.spec.opponent, match.spec.seed, moves=moves)
    return page.jobs.ask(
        Lane(("explain", match.spec.stamp)), "explaining:answer", spec, match.why, match.why_not, wait=0.1
    )


def _render(
    page: Page, template: str, match: Match, job: Job, answer: Job | None, **context: Any
) -> Response:
    def after(moves: tuple[int, ...]) -> str:
        return page.here(moves=",".join(map(str, moves)), why=None, why_not=None)

    page.pin(moves=",".join(map(str, match.moves)))
    return page.render(template, match=match, job=job, answer=answer, after=after, **context)


_VIEWS: dict[TaskKind, Callable[[Page, Match], Response] | None] = {
    TaskKind.SINGLE_AGENT: None,
    TaskKind.TURN_BASED_GAME: _turn_based,
    TaskKind.REPEATED_MATRIX_GAME: _matrix_game,
}
