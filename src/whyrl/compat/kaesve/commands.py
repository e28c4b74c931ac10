"""Replaces their flags, players and files with ours."""

import json
import re
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from whyrl.catalog import ALGORITHMS, declare_environment, find_environment
from whyrl.compat.arguments import Arguments
from whyrl.compat.kaesve.checkpoints import saved_policy
from whyrl.compat.kaesve.games import BOARD_SIZE, DEFAULT_GAME, Game, parse_game
from whyrl.compat.kaesve.model_config import ModelConfig, is_model_config
from whyrl.compat.kaesve.translation import Translation
from whyrl.compat.tables import known_keys, parse_table
from whyrl.config import user_code
from whyrl.config.files import merge, parse_assignments, read_config, read_user_config
from whyrl.core.errors import InputError, notice

_PLAYERS = {"manual": "human", "deterministic": "first"}
_LEAST_SOUND_LATENT = 4
_MENDING = "--set latent_size=32 --set hidden=64,64 --set learning_rate=0.003 --set consistency_weight=1"


def rewrite_train(arguments: Arguments, first: Sequence[tuple[str, dict[str, Any]]] = ()) -> None:
    """`first` are files that have been read already, each with its name."""
    files = [*first, *((name, read_config(Path(name))) for name in arguments.values("--config"))]
    records = [name for name, data in files if user_code.is_record(Path(name), data)]
    theirs = [(name, data) for name, data in files if is_model_config(data) and name not in records]
    named_algorithm = arguments.positionals[0].lower() if arguments.positionals else ""
    named_algorithm = named_algorithm if named_algorithm in ALGORITHMS else ""
    # Our own files stay as they are. What they say after the last of theirs wins over it, as --set does.
    ours: dict[str, Any] = {}
    overriding: dict[str, Any] = {}
    for name, data in files:
        if (name, data) in theirs:
            overriding = {}
        elif name not in records:  # A record's names may be a stranger's, so only `train` reads it.
            ours, overriding = merge(ours, data), merge(overriding, data)
    given = parse_assignments(arguments.values("--set"))
    ours, overriding = merge(ours, given), merge(overriding, given)

    env = next(iter(arguments.positionals[bool(named_algorithm) :]), None)
    game_name = arguments.pop("--game")
    if game_name is None and theirs and not (env or ours.get("env")):
        game_name = DEFAULT_GAME
    if game_name is not None:
        game = _seat_game(arguments, game_name, env)
        env = game.env
        if game.is_board:
            arguments.add_default("--env-arg", f"boardsize={BOARD_SIZE}")
        if game.action_grid and "action_grid" not in ours:
            arguments.add_default("--set", f"action_grid={game.action_grid}")
    if not theirs:
        return

    arguments.flags = [
        flag for flag in arguments.flags if flag not in [("--config", name) for name, _ in theirs]
    ]
    source, env = " and ".join(name for name, _ in theirs), declare_environment(env or ours["env"])
    config, unknown = merged(theirs, algorithm=named_algorithm or overriding.get("algorithm"))
    env_args = _env_args(arguments)
    if isinstance(ours.get("env_args"), dict):
        env_args = ours["env_args"] | env_args
    translation = Translation(config, find_environment(env, env_args))
    settings = {key: value for key, value in translation.settings.items() if key not in overriding}
    for key, value in settings.items():
        arguments.add_default("--set", f"{key}={json.dumps(value)}")
    if config.args.load_model and not arguments.values("--from"):
        arguments.add_default("--from", saved_policy(config, source, env, env_args))
    _place_run(arguments, config, game_name or env)

    translation.tracker.report(source, unknown)
    if settings.get("latent_size", _LEAST_SOUND_LATENT) < _LEAST_SOUND_LATENT:
        notice(
            f"A latent_depth of {settings['latent_size']} is too small to learn reliably, and in "
            f"kaesve/muzero's own data 2 never solved CartPole. To mend it, add: {_MENDING}"
        )


def rewrite_play(arguments: Arguments) -> None:
    game_name, env = arguments.pop("--game"), next(iter(arguments.positionals), None)
    game = None if env and game_name is None else _seat_game(arguments, game_name or DEFAULT_GAME, env)
    env, has_agent = declare_environment(game.env if game else env), False
    for seat in ("--p1", "--p2"):
        player, file = arguments.pop(seat), arguments.pop(f"{seat}_config")
        kind = "" if player is None or (file is None and Path(player).exists()) else player.lower()
        if file is not None:
            if kind not in ("", "muzero", "alphazero"):
                raise InputError(
                    f"{seat}_config goes with {seat} muzero or {seat} alphazero, not with {player}."
                )
            config, _ = merged([(file, read_user_config(Path(file)))], algorithm=kind)
            player, has_agent = str(saved_policy(config, file, env, _env_args(arguments))), True
        elif kind in ("muzero", "alphazero"):
            raise InputError(
                f"Say which {kind} plays: give a run folder as {seat}, or its file as {seat}_config."
            )
        elif player is None and game and game.is_board:
            player = "human"
        if player is not None:
            arguments.add_default(seat, _PLAYERS.get(kind, player))
    if game and game.is_board and not has_agent:  # An agent brings the size that it learned on.
        arguments.add_default("--env-arg", f"boardsize={BOARD_SIZE}")


def _seat_game(arguments: Arguments, name: str, env: str | None) -> Game:
    if env is not None:
        raise InputError(f"Give the environment once: as {env}, or with --game.")
    game = parse_game(name)
    arguments.positionals.append(game.env)
    if not game.is_board and arguments.pop("--boardsize"):
        notice(f"{name} has no board, so --boardsize has no effect.")
    return game


def _env_args(arguments: Arguments) -> dict[str, Any]:
    sizes = [f"boardsize={size}" for size in arguments.values("--boardsize")]
    return parse_assignments([*arguments.values("--env-arg"), *sizes])


def merged(
    files: Sequence[tuple[str, Mapping[str, Any]]], *, algorithm: object
) -> tuple[ModelConfig, list[str]]:
    """And a remark on each unknown key."""
    data: dict[str, Any] = {}
    unknown: list[str] = []
    for _, layer in files:
        data = merge(data, known_keys(ModelConfig, layer, unknown))
    data |= {"algorithm": algorithm} if algorithm else {}
    return parse_table(ModelConfig, data, " and ".join(name for name, _ in files)), unknown


def _place_run(arguments: Arguments, config: ModelConfig, game: str) -> None:
    if arguments.values("--out") and not arguments.values("--run-name"):
        return
    parts = [
        config.name,
        (config.architecture or "").title(),
        Path(game).name,
        time.strftime("%Y%m%d-%H%M%S"),
    ]
    name = arguments.last("--run-name") or re.sub(
        r"[^\w.-]+", "-", "_".join(part[:60] for part in parts if part)
    )
    arguments.add_default("--run-name", name)
    if config.args.checkpoint:
        arguments.add_default("--out", Path(config.args.checkpoint, name))
