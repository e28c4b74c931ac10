"""The `whyrl` command: its output, exit statuses and live changes."""

import io
import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import (
    ROOT,
    SAMPLES,
    assert_same_state,
    background,
    cli,
    cli_json,
    has_metrics,
    metrics_of,
    new_process,
    record_of,
    tiny_flags,
    train_tiny,
    wait_until,
)

import whyrl
from whyrl.cli.output import format_table


def test_help_imports_nothing_heavy():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "whyrl", "-h"], capture_output=True, text=True
    )

    assert re.findall(r"^  (\w+)  ", result.stdout, re.MULTILINE) == [
        "train",
        "resume",
        "set",
        "eval",
        "record",
        "play",
        "tournament",
        "experiment",
        "report",
        "discover",
        "explain",
        "audit",
        "names",
        "latents",
        "export",
        "check",
        "studio",
        "list",
        "examples",
    ]
    assert not re.search(r"\| +(torch|numba|numpy|gymnasium|pydantic)$", result.stderr, re.MULTILINE)


def test_json_is_all_that_reaches_stdout_whatever_the_environment_prints():
    result = new_process(
        "train", "dqn", f"{SAMPLES}:Chatty", "--steps", "2e2", "--run-name", "x", "--json", *tiny_flags("dqn")
    )

    output = json.loads(result.stdout)
    assert (result.returncode, output["run"], output["steps"]) == (0, str(Path("runs/x")), 200)
    assert output["train_seconds"] > 0 > output["mean_return"]
    for expected in ("hello from Python", "hello from C", "steps/s"):
        assert expected in result.stderr


def test_a_file_that_the_environment_leaves_open_is_flushed_at_exit():
    Path("logged.py").write_text(
        "import gymnasium\n"
        "log = open('log.txt', 'w')\n"
        "log.write('kept')\n"
        "def make(): return gymnasium.make('CartPole-v1')\n"
    )

    assert new_process("train", "ppo", "logged.py:make", "--steps", 64, *tiny_flags("ppo")).returncode == 0
    assert Path("log.txt").read_text() == "kept"


def test_garbage_is_finalised_at_exit():
    code = (
        "from whyrl.cli.app import main\n"
        "cycle = [type('Emulator', (), {'__del__': lambda _: print('finalised')})()]\n"
        "cycle.append(cycle)\n"
        "import gc; gc.disable(); del cycle; main()\n"
    )

    assert "finalised" in subprocess.check_output([sys.executable, "-c", code, "--version"], text=True)


def test_piped_progress_is_plain_and_the_next_commands_work():
    result = cli("train", "cartpole", "--steps", 200, "--out", "my run; $x", *tiny_flags("ppo"))

    assert re.search(r"100%  200 steps  [\d,]+ steps/s  return [\d.]+  0:00:00 left\n", result.stdout)
    assert "\x1b" not in result.stdout
    assert Path(re.search("Curve: (.*)", result.stdout)[1]).exists()
    suggested = [
        shlex.split(line, comments=True) for line in result.stdout.partition("Next:\n")[2].splitlines()
    ]
    assert [cli(*words).exit_code for _, *words in suggested] == [0, 0, 0]
    assert record_of("my run; $x")["steps"] == 400


def test_a_terminal_gets_a_bar(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    terminal = type("Terminal", (io.StringIO,), {"isatty": lambda _: True})()

    whyrl.train("ppo", "cartpole", steps=2048, progress=terminal, out="[bold]run")

    assert "━" in terminal.getvalue()
    assert "2,048 steps" in terminal.getvalue()
    assert "[bold]run" in terminal.getvalue()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train"], "Name an environment"),
        (["train", "ppo"], "Name an environment"),
        (["train", "pop", "cartpole"], "Choose from: ppo, sac, dqn"),
        (["train", "ppo", "cartpole", "--set", "gamma"], "KEY=VALUE"),
        (["train", "ppo", "cartpole", "-c", "absent.toml"], "absent.toml"),
        (["train", "ppo", "cartpole", "--minutes", "0"], "minutes should be"),
        (["train", "ppo", "cartpole", "--gpu", "99"], "no GPU 99"),
        (["train", "ppo", "cartpole", "--run-name", "../x"], "plain name"),
        (["train", "ppo", "cartpole", "-s", "3"], "no argument 'boardsize'"),
        (["train", "ppo", "cartpole", "--steps", "1.5"], "steps should be"),
        (["resume", "absent", "--steps", "many"], "--steps should be a whole number"),
        (["resume", "absent"], "not a run folder"),
        (["set", "absent", "learning_rate=0"], "not a run folder"),
        (["check", "absent"], "no environment"),
        (["list", "absent"], "no algorithm"),
    ],
    ids=str,
)
def test_bad_input_exits_with_2_and_writes_nothing(arguments, message, tmp_path):
    result = cli(*arguments, "--json")

    assert result.exit_code == 2
    assert message in result.stderr
    assert message in json.loads(result.stdout)["error"]
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("env_arguments", [["cartpole"], ["--set", "env=cartpole"]])
def test_an_algorithm_in_the_users_file_trains(env_arguments):
    name = f"{ROOT / 'examples/reinforce.py'}:ALGORITHM"

    output = cli_json("train", name, *env_arguments, "--steps", 64, "--out", "run", "--set=eval_episodes=1")

    settings = record_of("run")["settings"]
    assert (output["steps"], settings["algorithm"], settings["env"]) == (64, name, "cartpole")
    assert "baseline" in cli_json("list", name)["settings"]


def test_a_failure_exits_with_1():
    result = cli("train", f"{SAMPLES}:Faulty", "--env-arg", "fault=raise", *tiny_flags("ppo"))

    assert result.exit_code == 1
    assert "the valve is stuck" in result.stderr


def test_a_table_aligns_wide_characters_and_neither_wraps_nor_reads_markup(monkeypatch):
    monkeypatch.setenv("TERM", "dumb")  # rich takes such a terminal to be 80 columns wide.
    monkeypatch.setenv("FORCE_COLOR", "1")
    long = "x " * 200 + "x"

    assert format_table([("[bold]a", long), ("猫", "b")]) == f"  [bold]a  {long}\n  猫       b"


def test_list_shows_presets_environments_and_settings():
    assert "cartpole" in cli_json("list")["presets"]["dqn"]
    assert "MountainCar-v0" in cli("list").stdout
    assert cli_json("list", "dqn")["settings"]["epsilon"]["live"]
    assert "gae_lambda" in cli("list", "PPO").stdout


def test_set_changes_a_running_job_refuses_bad_values_and_is_recorded():
    flags = ["--steps", "1e7", "--out", "run", *tiny_flags("dqn", eval_every=10**9)]
    with background("train", "dqn", "cartpole", *flags) as process:
        wait_until(lambda: Path("run/checkpoint.safetensors").exists())
        for bad in ("learning_rate=-1", "gamma=0.5", "clip_range=0.1", "learnig_rate=1"):
            assert cli("set", "run", bad).exit_code == 2
        Path("run/requests").mkdir()
        Path("run/requests/1.json").write_text('{"epsilon": 7}')
        step = cli_json("set", "run", "learning_rate=1e-4", "epsilon=0.5")["step"]
        wait_until(lambda: has_metrics("run") and metrics_of("run", "changed"))
        process.terminate()
        _, errors = process.communicate(timeout=60)

    change = {"learning_rate": 1e-4, "epsilon": 0.5}
    assert "A change was refused" in errors
    assert metrics_of("run", "changed") == {step: change}
    assert record_of("run")["settings"]["changes"] == [{"step": step, "settings": change}]
    assert "not training now" in cli("set", "run", "epsilon=0").stderr

    steps = record_of("run")["steps"] + 640
    whyrl.resume("run", steps=steps, progress=False)
    assert list(metrics_of("run", "epsilon").values())[-1] == 0.5
    assert_same_state("run", whyrl.train(config="run/run.json", out="again", progress=False))


def test_a_learning_rate_set_to_zero_freezes_the_weights_from_its_step():
    changes = [{"step": 256, "settings": {"learning_rate": 0}}]
    common = {"normalize_observations": False, "normalize_rewards": False, "eval_every": 10**6}
    runs = (
        train_tiny("ppo", "cartpole", "a", steps=192, **common),
        train_tiny("ppo", "cartpole", "b", changes=changes, **common),
    )

    early, frozen = (whyrl.load(run).inspect([0, 1, 0, 1])["value"] for run in runs)

    assert early == frozen


def test_the_examples_are_copied_into_a_new_folder_only():
    assert cli_json("examples") == {"path": "examples"}
    assert cli("experiment", "-c", "examples/jobs/ppo_or_dqn.toml", "--dry-run").exit_code == 0
    Path("examples/race.py").write_text("edited")

    result = cli("examples")

    assert (result.exit_code, "exists already" in result.output) == (2, True)
    assert Path("examples/race.py").read_text() == "edited"


def test_the_job_in_the_help_is_valid():
    lines = [line.strip() for line in cli("experiment", "--help").output.splitlines()]
    Path("job.toml").write_text("\n".join(line for line in lines if re.match(r"\w+ = |\[grid]", line)))

    assert len(cli_json("experiment", "-c", "job.toml", "--dry-run")["runs"]) == 20
