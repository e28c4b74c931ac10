"""kaesve/muzero's files and commands."""

import json
import shutil
from pathlib import Path

import pytest
import typer
from helpers import ROOT, SAMPLES, cli, cli_json, metrics_of, record_of

from whyrl.catalog.environments import find_environment
from whyrl.cli.app import app
from whyrl.compat.arguments import SWITCHES
from whyrl.compat.command_line import rewrite
from whyrl.compat.kaesve.games import parse_game
from whyrl.compat.kaesve.model_config import Args, ModelConfig, NetArgs, Optimizer
from whyrl.compat.kaesve.translation import Translation
from whyrl.compat.tables import parse_table
from whyrl.core.schedules import Progress, parse_schedule, value_at
from whyrl.runs.tensor_files import read_arrays

EXAMPLES = ROOT / "examples/Configurations"
SHORT_RUN = [
    "--steps",
    300,
    *(f"--set={pair}" for pair in ("learning_starts=50", "batch_size=8", "eval_episodes=1", "threads=1")),
]
SMALL_BOARD = {
    "algorithm": "MUZERO",
    "architecture": "Hex",
    "args": {"num_MCTS_sims": 3, "num_episodes": 8, "num_gradient_steps": 1, "checkpoint": "./out/boards/"},
    "net_args": {"num_channels": 2, "num_towers": 1},
}


def save(name, content):
    Path(name).write_text(json.dumps(content))
    return name


def translate(env="CartPole-v1", algorithm="muzero", architecture=None, **keys):
    def keys_of(table):
        return {key: value for key, value in keys.items() if key in table.model_fields}

    net_args = {"optimizer": keys_of(Optimizer)} | keys_of(NetArgs)
    data = {"algorithm": algorithm, "architecture": architecture, "args": keys_of(Args), "net_args": net_args}
    return Translation(parse_table(ModelConfig, data, "a file"), find_environment(env, {}))


def test_the_command_in_kaesves_readme_runs_with_our_example_files(caplog):
    shutil.copytree(EXAMPLES, "Configurations")
    command = (
        "train -c Configurations/ModelConfigs/MuzeroCartpole.json --game gym_CartPole-v1 --gpu -1 --debug"
    )

    result = cli_json(*f"{command} --lograte 10 --run_name first".split(), *SHORT_RUN)

    settings = record_of(result["run"])["settings"]
    assert Path(result["run"]) == Path("out/MuZeroOut/first")
    assert (settings["algorithm"], settings["env"], settings["search"]) == ("muzero", "CartPole-v1", "puct")
    assert metrics_of(result["run"], "debug/value_loss/5")
    assert not caplog.text


@pytest.mark.parametrize("file", sorted(EXAMPLES.glob("ModelConfigs/*.json")), ids=lambda file: file.stem)
@pytest.mark.slow
def test_every_example_trains_and_has_no_ignored_key(file, caplog):
    board = ["hex", "-s", 3, "--set=opponents=random"]
    game = board if "Board" in file.name else ["gym_MountainCar-v0" if "MC" in file.name else "gym"]

    result = cli_json("train", "-c", file, "--game", *game, *SHORT_RUN, "--set=num_envs=8")

    assert record_of(result["run"])["settings"]["algorithm"] in file.name.lower()
    assert metrics_of(result["run"], "loss")
    assert not caplog.text


UNUSUAL = {
    "num_selfplay_iterations": 7, "num_episodes": 7, "num_gradient_steps": 7, "max_episode_moves": 7,
    "max_trial_moves": 9, "pitting": True, "pitting_trials": 7, "pit_acceptance_ratio": 0.7,
    "dirichlet_alpha": 0.7, "exploration_fraction": 0.7, "max_buffer_size": 14, "num_MCTS_sims": 7,
    "prioritize": True, "prioritize_alpha": 0.7, "prioritize_beta": 0.7, "latent_decoder": True, "K": 7,
    "n_steps": 7, "c1": 7, "c2": 7, "gamma": 0.7, "minimum_reward": -7, "maximum_reward": 7,
    "selfplay_buffer_window": 7, "temperature_schedule": {"schedule_points": [[0, 0.7]]}, "method": "sgd",
    "lr_init": 0.7, "momentum": 0.7, "l2": 0.7, "dynamics_penalty": 0.7, "dropout": 0.7, "batch_size": 7,
    "cuda": True, "latent_depth": 7, "num_channels": 7, "num_convs": 7, "num_towers": 7, "residual_left": 7,
    "residual_right": 7, "num_dense": 7, "size_dense": 7, "activation": "elu", "support_size": 7,
    "observation_length": 7,
}  # fmt: skip


@pytest.mark.parametrize("algorithm", ["muzero", "alphazero"])
@pytest.mark.parametrize(("env", "architecture"), [("CartPole-v1", "gym"), ("hex", "hex")])
def test_every_key_changes_a_setting_or_is_reported_as_ignored(algorithm, env, architecture):
    whole = translate(env, algorithm, architecture, **UNUSUAL)
    named = {key for keys in whole.tracker.without_effect.values() for key in keys}

    for key in UNUSUAL:
        without = translate(env, algorithm, architecture, **{k: v for k, v in UNUSUAL.items() if k != key})
        assert (without.settings != whole.settings) != (key in named), key
    all_keys = {*Args.model_fields, *NetArgs.model_fields, *Optimizer.model_fields}
    assert all_keys - set(UNUSUAL) == {"optimizer", "checkpoint", "load_model", "load_folder_file"}


def test_an_iteration_keeps_its_episodes_and_updates():
    iterations = {
        "num_selfplay_iterations": 80,
        "num_episodes": 20,
        "num_gradient_steps": 40,
        "pitting": True,
    }
    limits = {
        "max_episode_moves": 500,
        "max_trial_moves": 500,
        "selfplay_buffer_window": 5,
        "num_MCTS_sims": 11,
    }

    translation = translate("MountainCar-v0", **iterations, **limits)

    settings, iteration = translation.settings, 20 * 200
    assert (settings["steps"], settings["buffer_size"], settings["eval_every"]) == (
        80 * iteration,
        5 * iteration,
        iteration,
    )
    assert (
        settings["updates_per_rollout"] * iteration / settings["rollout_steps"] / settings["num_envs"] == 40
    )
    assert (settings["simulations"], "max_episode_steps" in settings, translation.tracker.without_effect) == (
        10,
        False,
        {},
    )


def test_temperature_schedules_keep_every_value_for_as_long_as_they_say():
    def temperature(points, **keys):
        return translate(temperature_schedule={"schedule_points": points, **keys}).settings

    def at_updates(settings, *updates):
        schedule = parse_schedule(settings["temperature"], low=0, high=1)
        return [value_at(schedule, Progress(100 * count, 10**9)) for count in updates]

    falling = [[50, 1], [70, 0.5], [100, 0.25]]
    assert at_updates(temperature(falling), 0, 49, 51, 69, 71, 999) == [1, 1, 0.5, 0.5, 0.25, 0.25]
    assert at_updates(temperature(falling, method="linear"), 0, 60, 999) == [1, 0.75, 0.25]
    by_move = temperature([[15, 1], [15, 0]], by_weight_update=False)
    assert (by_move["temperature"], by_move["num_sampling_moves"]) == (1, 16)


def test_the_penalty_goes_to_the_decoder_if_there_is_one():
    weights = [translate(dynamics_penalty=0.1, latent_decoder=decoder).settings for decoder in (False, True)]

    assert [(one["consistency_weight"], one["decoder_weight"]) for one in weights] == [(0.1, 0), (0, 0.1)]


def test_later_files_win_in_any_format_and_the_advice_on_a_small_latent_size_works(caplog):
    save("a.json", {"name": "a", "args": {"K": 2, "gamma": 0.5, "c1": 3}, "net_args": {"latent_depth": 2}})
    Path("b.JSON").write_bytes(
        b'\xef\xbb\xbf// mine\r\n{"Algorithm": "MuZero", "ARGS": {"k": 3, "gama": 1,},}\r\n'
    )
    Path("c.toml").write_text("gamma = 0.25")
    command = [
        "train",
        "-c",
        "a.json",
        "b.JSON",
        "-c",
        "c.toml",
        "--steps",
        1,
        "--set",
        "c1=4",
        "--set=eval_episodes=1",
    ]

    settings = record_of(cli_json(*command, "--out", "a")["run"])["settings"]

    assert [settings[key] for key in ("unroll_steps", "gamma", "c1", "latent_size")] == [3, 0.25, 4, 2]
    assert "'gama': there is no such key here. Did you mean gamma?" in caplog.text
    suggested_flags = caplog.text.partition("To fix it, add: ")[2].splitlines()[0].split()
    caplog.clear()
    assert (
        record_of(cli_json(*command, "--out", "b", *suggested_flags)["run"])["settings"]["latent_size"] == 32
    )
    assert "too small" not in caplog.text


def test_load_model_and_play_find_the_run_that_the_file_made():
    flags = ["--game", "HEX", "-s", 3, "--set", "opponents=random", "--set", "eval_episodes=1"]
    first = cli_json(
        "train", "-c", save("board.json", SMALL_BOARD), *flags, *SHORT_RUN, "--run_name", "first"
    )["run"]
    loading = save(
        "load.json", {"args": {"load_model": True, "load_folder_file": ["out/boards", "latest.pth.tar"]}}
    )

    second = cli_json("train", "-c", "board.json", loading, *flags, "--steps", 1)["run"]
    cli_json("train", "alphazero", "-c", "board.json", *flags, "--steps", 1, "--run_name", "other")
    seats = ["--p1", "manual", "--p2", "muzero", "--p2_config", "board.json"]
    played = cli("play", "--game", "hex", *seats, "--json", typed="b2\nquit\n")

    before, after = (read_arrays(Path(run, "policies/latest.safetensors"))[0] for run in (first, second))
    assert all((before[name] == after[name]).all() for name in before if "module" in name)
    assert json.loads(played.stdout)["players"] == ["human", f"{second}/policies/latest.safetensors"]
    assert len(json.loads(played.stdout)["moves"]) == 2
    assert "no muzero run for hex, boardsize 4" in cli("play", "--game", "hex", "-s", 4, *seats).stderr


def test_boards_default_to_size_six_and_the_deterministic_player_takes_the_first_move():
    played = cli_json("play", "--game", "tictactoe", "--p1", "deterministic", "--p2", "deterministic")

    assert played["moves"][:7] == ["a1", "b1", "c1", "d1", "e1", "f1", "a2"]


def test_an_environment_may_import_its_neighbours_while_a_file_is_translated():
    Path("envs").mkdir()
    shutil.copy(SAMPLES, "envs/neighbour_in_translation.py")
    Path("envs/plant.py").write_text(
        "def make():\n    import neighbour_in_translation\n    return neighbour_in_translation.Walk()"
    )

    rewritten = rewrite(["train", "envs/plant.py:make", "-c", save("a.json", {"args": {"K": 3}})])

    assert "--set=unroll_steps=3" in rewritten


def test_game_names_map_to_environments_in_any_letter_case():
    names = ["gym", "CartPole", "gym_Cartpole-v1", "GYM_Acrobot-v1", "Othello"]

    assert [parse_game(name).env for name in names] == [*["CartPole-v1"] * 3, "Acrobot-v1", "othello"]
    assert "--set=action_grid=15" in rewrite(["train", "--game=pendulum"])


@pytest.mark.parametrize(
    ("content", "arguments", "message"),
    [
        ({"args": {"K": 0}}, [], "In a.json, args.K should be greater than or equal to 1, not 0."),
        ({"args": [1]}, [], "args should be a table"),
        ({"name": "x", "algorithm": "PPO"}, [], "should be 'muzero' or 'alphazero'"),
        ({"args": {"temperature_schedule": {}}}, [], "schedule_points is missing"),
        ({"args": {"load_model": True, "checkpoint": "."}}, [], "TensorFlow weights cannot be read"),
        ({"args": {}}, ["--game", "hexx"], "Did you mean hex?"),
        ({"args": {}}, ["--game", "hex", "cartpole"], "Give the environment once"),
        ({"args": {"checkpoint": "out"}}, ["--run_name", "../up"], "should be a plain name"),
    ],
    ids=str,
)
def test_a_faulty_file_or_command_is_refused_in_terms_of_its_own_keys(content, arguments, message):
    Path("r_latest.pth.tar.index").touch()

    result = cli("train", "-c", save("a.json", content), *arguments, "--json")

    assert result.exit_code == 2
    assert message in json.loads(result.stdout)["error"]


def test_the_rewriter_knows_every_flag_that_takes_no_value():
    commands = typer.main.get_command(app).commands
    flags = [parameter for name in ("train", "play", "experiment") for parameter in commands[name].params]

    assert {name for flag in flags if getattr(flag, "is_flag", False) for name in flag.opts} == set(SWITCHES)
