"""Rewrites kaesve/muzero's flags, player names and ModelConfig files in `whyrl train` and `whyrl play`."""

import re
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from whyrl.catalog.algorithms import ALGORITHMS
from whyrl.catalog.environments import declare_environment, find_environment
from whyrl.compat.arguments import Arguments
from whyrl.compat.kaesve.checkpoints import find_policy
from whyrl.compat.kaesve.games import BOARD_SIZE, DEFAULT_GAME, Game, parse_game
from whyrl.compat.kaesve.model_config import ModelConfig, is_model_config
from whyrl.compat.kaesve.translation import Translation
from whyrl.compat.tables import known_keys, parse_table
from whyrl.config import user_code
from whyrl.config.files import merge, parse_assignments, read_config, read_user_config
from whyrl.core.errors import InputError, notice

BASELINE_PLAYERS = {"random": "random", "deterministic": "first", "manual": "human"}
_MIN_RELIABLE_LATENT_SIZE = 4
_SMALL_LATENT_FIX = (
    "--set latent_size=32 --set hidden=64,64 --set learning_rate=0.003 --set consistency_weight=1"
)

ConfigFile = tuple[str, dict[str, Any]]
"""A file's name and its contents."""


@user_code.temporary_import_paths()
def rewrite_train(arguments: Arguments, base_files: Sequence[ConfigFile] = ()) -> None:
    """Replace `--game` and each ModelConfig file by whyrl's flags. `base_files` come before `--config`'s."""
    files = [*base_files, *((name, read_config(Path(name))) for name in arguments.values("--config"))]
    model_configs, whyrl_settings, overrides = _sort_files(files)
    assigned = parse_assignments(arguments.values("--set"))
    whyrl_settings, overrides = merge(whyrl_settings, assigned), merge(overrides, assigned)

    positionals = list(arguments.positionals)
    algorithm = overrides.get("algorithm")
    if positionals and positionals[0].lower() in ALGORITHMS:
        algorithm = positionals.pop(0).lower()
    env = positionals[0] if positionals else None
    game_name = arguments.pop("--game")
    if game_name is None and model_configs and not (env or whyrl_settings.get("env")):
        game_name = DEFAULT_GAME
    if game_name is not None:
        game = _add_game(arguments, game_name, env)
        env = game.env
        if game.is_board:
            arguments.add_default("--env-arg", f"boardsize={BOARD_SIZE}")
        if game.action_grid and "action_grid" not in whyrl_settings:
            arguments.add_default("--set", f"action_grid={game.action_grid}")
    if not model_configs:
        return

    translated_flags = [("--config", name) for name, _ in model_configs]
    arguments.flags = [flag for flag in arguments.flags if flag not in translated_flags]
    source = " and ".join(name for name, _ in model_configs)
    env = declare_environment(env or whyrl_settings["env"])
    config, unknown = merge_model_configs(model_configs, algorithm=algorithm)
    env_args = _env_args(arguments)
    if isinstance(whyrl_settings.get("env_args"), dict):
        env_args = whyrl_settings["env_args"] | env_args
    translation = Translation(config, find_environment(env, env_args))
    settings = {key: value for key, value in translation.settings.items() if key not in overrides}
    arguments.add_default_assignments("--set", settings)
    if config.args.load_model and not arguments.values("--from"):
        arguments.add_default("--from", find_policy(config, source, env, env_args))
    _add_run_folder(arguments, config, game_name or env)

    translation.tracker.report(source, unknown)
    if settings.get("latent_size", _MIN_RELIABLE_LATENT_SIZE) < _MIN_RELIABLE_LATENT_SIZE:
        notice(
            f"A latent_depth of {settings['latent_size']} is too small to learn reliably, and in "
            f"kaesve/muzero's own data 2 never solved CartPole. To fix it, add: {_SMALL_LATENT_FIX}"
        )


def rewrite_play(arguments: Arguments) -> None:
    """Replace `--game`, `--p1_config`, `--p2_config` and kaesve/muzero's player names by whyrl's."""
    game_name = arguments.pop("--game")
    env = arguments.positionals[0] if arguments.positionals else None
    is_board = False
    if not env or game_name is not None:
        env, is_board, _ = _add_game(arguments, game_name or DEFAULT_GAME, env)
    env = declare_environment(env)
    has_trained_agent = False
    for seat in ("--p1", "--p2"):
        player, file = arguments.pop(seat), arguments.pop(f"{seat}_config")
        is_path = player is not None and file is None and Path(player).exists()
        kind = "" if player is None or is_path else player.lower()
        if file is not None:
            if kind not in ("", "muzero", "alphazero"):
                raise InputError(
                    f"{seat}_config goes with {seat} muzero or {seat} alphazero, not with {player}."
                )
            config, _ = merge_model_configs([(file, read_user_config(Path(file)))], algorithm=kind)
            player = str(find_policy(config, file, env, _env_args(arguments)))
            has_trained_agent = True
        elif kind in ("muzero", "alphazero"):
            raise InputError(
                f"Say which {kind} plays: give a run folder as {seat}, or its file as {seat}_config."
            )
        elif player is None and is_board:
            player = "human"
        if player is not None:
            arguments.add_default(seat, BASELINE_PLAYERS.get(kind, player))
    if is_board and not has_trained_agent:  # An agent brings the board size that it was trained on.
        arguments.add_default("--env-arg", f"boardsize={BOARD_SIZE}")


def merge_model_configs(
    files: Sequence[tuple[str, Mapping[str, Any]]], *, algorithm: object
) -> tuple[ModelConfig, list[str]]:
    """Return the files as one config, in which later ones win, and a message on each unknown key."""
    data: dict[str, Any] = {}
    unknown: list[str] = []
    for _, contents in files:
        data = merge(data, known_keys(ModelConfig, contents, unknown))
    if algorithm:
        data["algorithm"] = algorithm
    return parse_table(ModelConfig, data, " and ".join(name for name, _ in files)), unknown


def _sort_files(files: Sequence[ConfigFile]) -> tuple[list[ConfigFile], dict[str, Any], dict[str, Any]]:
    """Return the ModelConfigs, the settings of all whyrl's own files, and those that override the former.

    whyrl's files stay on the command line. Those after the last ModelConfig override it, as --set does.
    """
    model_configs = []
    whyrl_settings: dict[str, Any] = {}
    overrides: dict[str, Any] = {}
    for name, contents in files:
        if user_code.is_record(Path(name), contents):
            continue  # A run.json may name untrusted code, so only `train` reads it.
        if is_model_config(contents):
            model_configs.append((name, contents))
            overrides = {}
        else:
            whyrl_settings, overrides = merge(whyrl_settings, contents), merge(overrides, contents)
    return model_configs, whyrl_settings, overrides


def _add_game(arguments: Arguments, name: str, env: str | None) -> Game:
    """Add the environment of `--game NAME` to the arguments, which must not name one as `env` already."""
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


def _add_run_folder(arguments: Arguments, config: ModelConfig, game: str) -> None:
    """Name the run as kaesve/muzero does, and put it in the config's `checkpoint` folder."""
    if arguments.values("--out") and not arguments.values("--run-name"):
        return
    parts = [
        config.name,
        (config.architecture or "").title(),
        Path(game).name,
        time.strftime("%Y%m%d-%H%M%S"),
    ]
    default_name = re.sub(r"[^\w.-]+", "-", "_".join(part[:60] for part in parts if part))
    name = arguments.last("--run-name") or default_name
    arguments.add_default("--run-name", name)
    if config.args.checkpoint:
        arguments.add_default("--out", Path(config.args.checkpoint, name))
