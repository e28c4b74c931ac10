"""Games against a person. Each call replays the moves of the page's address, so nothing else is needed."""

import functools

import numpy as np
from rich.text import Text

from whyrl.catalog.algorithms import find_algorithm
from whyrl.catalog.environments import find_environment
from whyrl.config import user_code
from whyrl.config.player_names import is_baseline_name
from whyrl.core.errors import InputError
from whyrl.core.protocols import Policy
from whyrl.core.seeding import derive_seed
from whyrl.envs.factory import EnvFactory
from whyrl.play.game_record import GameRecord
from whyrl.play.human import legal_move_names
from whyrl.play.throw_record import ThrowRecord
from whyrl.runs.players import BOT_PREFIX, LoadedPlayer, load_player, make_policy, shared_env_args
from whyrl.runs.trained_agent import TrainedAgent
from whyrl.studio.work.records import MatchSpec, PlayedMove, PolicyFile, Position, Reply, Rounds

_matches: dict[MatchSpec, ThrowRecord] = {}


def position(spec: MatchSpec, moves: tuple[int, ...], names: tuple[str, str]) -> Position:
    """Return a turn-based game after some moves, between players of these `names`."""
    record, (_, opponent) = _replay(spec, moves), _load(spec.game, spec.opponent)
    _prepare(spec)
    game, grid, last_cell = record.game, record.game.grid(record.position), None
    if grid and record.moves and (before := game.grid(record.moves[-1].position)):
        placed = np.argwhere((before.stones == 0) & (grid.stones != 0)).tolist()
        last_cell = (placed[0][0], placed[0][1]) if placed else None
    return Position(
        game.seat_names,
        [PlayedMove(move.seat, move.action, move.name, ", ".join(move.throws)) for move in record.moves],
        None if record.is_over else record.to_play,
        record.winner,
        record.verdict(names),
        {} if record.is_over else legal_move_names(game, record.position),
        grid,
        last_cell,
        Text.from_markup(record.show()).plain,
        isinstance(opponent, TrainedAgent) and find_algorithm(opponent.settings.algorithm).searches,
    )


def reply(spec: MatchSpec, moves: tuple[int, ...]) -> Reply:
    """Return the opponent's move after some moves."""
    record = _replay(spec, moves)
    choice = record.consult(_policy(spec, f"move {len(moves)}"))
    name = functools.partial(record.game.action_name, record.position)
    counts = [(name(move), count) for move, count in choice.visit_counts.items()]
    return Reply(choice.action, name(choice.action), choice.describe_value(), counts)


def rounds(spec: MatchSpec, throws: tuple[int, ...]) -> Rounds:
    """Return a match of a repeated matrix game after the person's throws."""
    env_factory, opponent = _load(spec.game, spec.opponent)
    length = env_factory.max_episode_steps or len(throws) + 1
    if len(throws) > length or not set(throws) <= set(range(len(env_factory.task.action_names))):
        raise InputError("The throws in this address do not belong to a match.")
    record = _matches.get(spec)
    if record is None or tuple(own for _, own in record.throws) != throws[: len(record.throws)]:
        ThrowRecord(_policy(spec, "warm-up")).play(0)  # so that the first throw is answered at once
        _matches.clear()
        record = _matches[spec] = ThrowRecord(_policy(spec, "seat 1"))  # as in `whyrl play` and `explain`
    for throw in throws[len(record.throws) :]:
        record.play(throw)
    outputs = record.outputs[-1] if throws else {}
    prediction, q_values = (
        outputs[key].tolist() if key in outputs else None for key in ("opponent_probabilities", "q_values")
    )
    can_explain = (
        isinstance(opponent, TrainedAgent) and find_algorithm(opponent.settings.algorithm).predicts_opponent
    )
    return Rounds(list(record.throws), length, prediction, q_values, can_explain)


@functools.lru_cache(maxsize=4)
def _load(game: str, opponent: PolicyFile | str) -> tuple[EnvFactory, LoadedPlayer]:
    """Return the game and its player. An address is not the user's word, so its code needs their consent."""
    if isinstance(opponent, PolicyFile):
        player = load_player(opponent.path)
    elif is_baseline_name(opponent) or opponent.lower().startswith(BOT_PREFIX):
        player = load_player(opponent)
    else:
        player = load_player(user_code.resolve(opponent))
    return find_environment(game, shared_env_args(game, {}, [player])).require_no_problems(), player


@functools.lru_cache(maxsize=4)
def _prepare(spec: MatchSpec) -> None:
    """Refuse an opponent that cannot play this game, and load an agent's kernels before its first move."""
    policy = _policy(spec, "warm-up")
    if isinstance(_load(spec.game, spec.opponent)[1], TrainedAgent):
        _replay(spec, ()).consult(policy)


def _policy(spec: MatchSpec, purpose: str) -> Policy:
    env_factory, player = _load(spec.game, spec.opponent)
    return make_policy(player, env_factory, [derive_seed(spec.seed, purpose)])


def _replay(spec: MatchSpec, moves: tuple[int, ...]) -> GameRecord:
    env_factory, _ = _load(spec.game, spec.opponent)
    if env_factory.game is None or env_factory.num_players != 2:
        raise InputError(f"{spec.game} is not a game for two players.")
    record = GameRecord(env_factory.game, spec.seed)
    for number, move in enumerate(moves, 1):
        if (
            record.is_over
            or move not in np.flatnonzero(record.game.observe(record.position).legal[0]).tolist()
        ):
            raise InputError(f"Move {number} in this address is not legal.")
        record.play(move)
    return record
