"""Jobs import no untrusted code, mix no stale results, and lose no work."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, TINY, cli, cli_json, has_metrics, record_of, train_tiny, wait_until
from sample_jobs import KAESVE_MODEL_CONFIG, planned_runs, posix_only, write_job

from whyrl.config import user_code
from whyrl.core.errors import RunError
from whyrl.experiments.executors.local import LocalExecutor
from whyrl.play.ratings import ratings_are_bounded
from whyrl.runs.migrations import rename_settings

pytestmark = pytest.mark.usefixtures("in_this_process", "isolated_imports")
REAL_SUBMIT = LocalExecutor.submit
GAMES = Path(__file__).parents[1] / "sample_games.py"
SMALL_JOB = TINY["ppo"] | {"algorithm": "ppo", "steps": 64}
TOURNAMENT_JOB = {"tournament": {"env": "tictactoe", "players": ["random", "first"], "games": 2}}
REWARD_THAT_DIFFERS_BY_PROCESS = f"len(os.environ['NOISE']) + 100 * (os.getpid() == {os.getpid()})"
UNTRUSTED_CODE = """
import gymnasium, torch
open("imported", "w").close()

def make():
    return gymnasium.make("CartPole-v1")

class Encoder(torch.nn.Linear):
    def __init__(self, shape):
        super().__init__(shape[0], 8)
"""
LEVER_ENV = """
import gymnasium, numpy as np
import lever_prices

class Lever(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(0, 1, (1,)), gymnasium.spaces.Discrete(2)

    def __init__(self, label=""):
        self.label = label

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.clock = 0
        return np.float32([0]), {}

    def step(self, action):
        self.clock += 1
        return np.float32([0]), float(len(self.label) or lever_prices.pay(action)), self.clock == 5, False, {}
"""


def forget_imports(folder):
    """Forget what a new process would not know: the modules in `folder`, and the names that were allowed."""
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(folder)):
            del sys.modules[name]
    user_code._allowed.clear()


@pytest.fixture
def isolated_imports(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # Bytecode can hide an edit within one second.
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(user_code, "_allowed", set())
    yield
    forget_imports(tmp_path)


@pytest.fixture
def become_another_user(tmp_path, monkeypatch):
    """A function that switches to a user who has never named the code in untrusted.py."""
    Path("untrusted.py").write_text(UNTRUSTED_CODE)

    def switch_user():
        forget_imports(tmp_path)
        monkeypatch.setenv("WHYRL_HOME", str(tmp_path / "other_home"))
        Path("imported").unlink(missing_ok=True)

    return switch_user


def assert_refused(result, message):
    assert result.exit_code == 2, result.stderr
    assert message in result.stderr


def write_lever(reward):
    """Write an environment whose reward is the given expression of `action`, and return a job for it."""
    Path("lever.py").write_text(LEVER_ENV)
    Path("lever_prices.py").write_text(f"import os, random\ndef pay(action):\n    return {reward}\n")
    forget_imports(Path.cwd())
    return SMALL_JOB | {"env": "lever.py:Lever"}


@pytest.mark.parametrize(
    "code", [{"env": "untrusted.py:make"}, {"env": "cartpole", "encoder": "untrusted.py:Encoder"}]
)
def test_code_that_start_from_names_needs_allow_import_every_time(code, become_another_user):
    train_tiny("ppo", out="shared_run", steps=64, **code)
    become_another_user()
    arguments = write_job(SMALL_JOB | {"start_from": "shared_run"})
    for flags in ([], ["--dry-run"], ["--commands"]):
        assert_refused(cli(*arguments, *flags), "--allow-import")
    assert not Path("imported").exists()

    command = shlex.split(cli(*arguments, "--commands", "--allow-import").stdout)[1:]
    assert cli_json(*arguments, "--allow-import")["runs"][0]["status"] == "finished"
    assert cli(*command).exit_code == 0
    become_another_user()

    assert_refused(cli("eval", "shared_run"), "--allow-import")
    assert_refused(cli(*(word for word in command if word != "--allow-import"), "--out=x"), "--allow-import")
    assert not Path("imported").exists()


@pytest.mark.parametrize("entry_point", ["command", "checkpoints", "job"])
def test_an_entrants_encoder_needs_allow_import(entry_point, become_another_user):
    train_tiny("ppo", "cartpole", "shared_run", steps=64, encoder="untrusted.py:Encoder")
    become_another_user()
    arguments = {
        "command": ["tournament", "cartpole", "shared_run", "--games=1"],
        "checkpoints": ["tournament", "cartpole", "shared_run", "--games=1", "--checkpoints"],
        "job": write_job({"tournament": {"env": "cartpole", "players": ["shared_run"], "games": 1}}),
    }[entry_point]

    assert_refused(cli(*arguments), "--allow-import")
    assert not Path("imported").exists()
    assert cli(*arguments, "--allow-import").exit_code == 0
    become_another_user()
    assert_refused(cli(*arguments), "--allow-import")


KAESVE_GRID = {"experiment": "TRAIN_GRID", "ablations": {"base": {"config": "model.json"}}}


@pytest.mark.parametrize("version", [{}, {"format_version": 1}], ids=["bare", "versioned"])
@pytest.mark.parametrize(
    ("line", "extra"),
    [
        ("experiment -c untrusted/run.json", {}),
        ("experiment -c untrusted/run.json", KAESVE_GRID | {"flags": "--set encoder=untrusted.py:Encoder"}),
        ("experiment -c flags.json", {}),
        ("train attention-dqn -c untrusted/run.json", {"recall": 2}),
        ("train -c model.json untrusted/run.json --steps=-1", {}),
    ],
    ids=["job", "JobConfig", "flags", "attention-dqn", "ModelConfig"],
)
def test_a_record_given_as_a_config_does_not_make_its_code_trusted(line, extra, version, become_another_user):
    named = {"algorithm": "ppo", "env": "untrusted.py:make"}
    Path("untrusted").mkdir()
    Path("untrusted/run.json").write_text(json.dumps(version | named | extra | {"settings": named}))
    Path("flags.json").write_text('{"flags": "-c untrusted/run.json"}')
    Path("model.json").write_text(json.dumps(KAESVE_MODEL_CONFIG))
    become_another_user()

    assert cli(*line.split()).exit_code == 2
    assert not Path("imported").exists()
    assert not list(Path("other_home").glob("trusted/*"))


def test_the_rendered_environment_imports_no_module_that_its_arguments_name(become_another_user):
    result = cli("check", "whyrl.compat.kaesve.rendered:Rendered", "--env-arg=env_name=untrusted:CartPole-v1")

    assert "with no module" in result.stdout + result.stderr
    assert not Path("imported").exists()


def test_a_worker_imports_nothing_from_the_current_folder():
    for name in ("multiprocessing", "signal", "threading", "pickle"):
        Path(f"{name}.py").write_text("open('imported', 'w').close()")
    sys.path[:] = [entry for entry in sys.path if entry]
    executor = LocalExecutor(1, cores_per_worker=1)
    try:
        assert REAL_SUBMIT(executor, 0, os.getenv, "PYTHONSAFEPATH").result() is None
    finally:
        executor.close()

    assert not Path("imported").exists()


@pytest.mark.parametrize("kind", ["grid", "search", "tournament"])
def test_results_are_not_mixed_after_an_imported_file_changes_the_environment(kind):
    data = write_lever("action")
    data = {
        "grid": data,
        "search": data
        | {"grid": {"gamma": {"low": 0.5, "high": 0.9}}, "search": {"trials": 1, "confirm_seeds": 1}},
        "tournament": {"tournament": {"env": data["env"], "players": ["random"], "games": 2}},
    }[kind]
    first = cli_json(*write_job(data))
    write_lever("-action")

    assert_refused(cli(*write_job(data), "--accept-edit"), "give different steps")
    write_lever("action  # as it was")
    assert cli_json(*write_job(data)) == first


def test_an_edit_that_random_steps_miss_must_be_accepted_once():
    data = write_lever("action if action < 2 else 1")
    (first,) = cli_json(*write_job(data))["runs"]
    write_lever("action if action < 2 else 100")
    with_more_seeds = write_job(data | {"seeds": 2})

    assert_refused(cli(*with_more_seeds), "lever_prices.py changed")
    assert_refused(cli(*with_more_seeds, "--commands"), "cannot tell")
    assert cli_json(*with_more_seeds, "--accept-edit")["runs"][0] == first
    assert cli(*with_more_seeds).exit_code == 0
    write_lever("action if action < 2 else 7")
    assert_refused(cli(*with_more_seeds), "--accept-edit")


def test_runs_without_a_fingerprint_continue_and_a_later_edit_is_noticed(caplog):
    data = write_lever("action")
    (run,) = cli_json(*write_job(data))["runs"]
    for file in (Path(run["run"], "run.json"), Path("out/experiment.json")):
        record = json.loads(file.read_text())
        file.write_text(json.dumps({key: record[key] for key in record if "fingerprint" not in key}))

    assert cli_json(*write_job(data))["runs"] == [run]
    assert "do not record whether" in caplog.text
    write_lever("-action")
    assert_refused(cli(*write_job(data)), "has changed")


@pytest.mark.parametrize(
    "reward", ["random.random()", REWARD_THAT_DIFFERS_BY_PROCESS], ids=["step", "process"]
)
def test_an_unedited_environment_that_ignores_its_seed_continues(reward, monkeypatch):
    monkeypatch.setenv("NOISE", "first process")
    data = write_lever(reward)
    first = cli_json(*write_job(data))
    monkeypatch.setenv("NOISE", "second process")
    monkeypatch.setattr(LocalExecutor, "submit", REAL_SUBMIT)

    assert cli_json(*write_job(data)) == first
    write_lever(f"1 + {reward}")
    assert_refused(cli(*write_job(data)), "changed")


def test_a_change_outside_the_code_is_noticed_by_behaviour(monkeypatch):
    Path("price.txt").write_text("1")
    data = write_lever("action * float(os.path.getsize('price.txt'))")
    cli_json(*write_job(data))
    Path("price.txt").write_text("100")

    assert_refused(cli(*write_job(data)), "give different steps")


def test_a_fixed_environment_trains_the_runs_that_failed_before_saving_a_step():
    data = write_lever("action / 0.0 if action > 1 else float('nan')")
    assert cli(*write_job(data)).exit_code != 0
    write_lever("action")

    assert cli_json(*write_job(data))["runs"][0]["status"] == "finished"


def test_a_job_that_starts_from_a_run_has_the_settings_that_format_1_recorded_for_it():
    parent = ROOT / "tests/format_1/ppo"
    recorded = rename_settings(record_of(parent)["settings"], version=1)

    (run,) = planned_runs({"start_from": str(parent)})

    assert set(re.findall(r"--set=(\w+)=", run["command"])) <= set(recorded)


def test_an_edited_encoder_or_player_and_a_changed_parent_are_noticed(become_another_user):
    Path("bot.py").write_text("def act(observation):\n    return 0\n")
    parent = train_tiny("ppo", "cartpole", "parent", steps=64)
    jobs = {
        "untrusted.py changed": SMALL_JOB | {"env": "cartpole", "encoder": "untrusted.py:Encoder"},
        "bot.py changed": {"tournament": {"env": "cartpole", "players": ["bot.py:act"], "games": 1}},
        "latest.safetensors has changed": SMALL_JOB | {"start_from": "parent/policies/latest.safetensors"},
    }
    for message, data in jobs.items():
        cli_json(*write_job(data), f"--out=before {message}")
    Path("untrusted.py").write_text(UNTRUSTED_CODE.replace("8", "9"))
    cli_json("resume", parent, "--steps=128")

    assert_refused(
        cli(*write_job(jobs["untrusted.py changed"]), "--out=before untrusted.py changed"),
        "untrusted.py changed",
    )
    Path("untrusted.py").write_text(UNTRUSTED_CODE)
    Path("bot.py").write_text("def act(observation):\n    return 1\n")
    for message in list(jobs)[1:]:
        assert_refused(cli(*write_job(jobs[message]), f"--out=before {message}"), message)


def test_a_users_algorithm_is_checked_for_edits_and_needs_allow_import_when_inherited(become_another_user):
    source = (ROOT / "examples/reinforce.py").read_text(encoding="utf-8")
    Path("mine.py").write_text(source, encoding="utf-8")
    data = {
        "algorithm": "mine.py:ALGORITHM",
        "env": "cartpole",
        "steps": 64,
        "num_envs": 2,
        "eval_episodes": 1,
    }
    (run,) = cli_json(*write_job(data))["runs"]
    Path("mine.py").write_text(f"{source}\nEDITED = True\n", encoding="utf-8")

    assert_refused(cli(*write_job(data)), "mine.py changed")
    become_another_user()
    child = [*write_job({"start_from": run["run"], "steps": 64}), "--out=child", "--commands"]
    assert_refused(cli(*child), "--allow-import")
    command = shlex.split(cli(*child, "--allow-import").stdout)[1:]
    become_another_user()
    assert_refused(cli(*(word for word in command if word != "--allow-import")), "--allow-import")


def test_a_changed_graph_file_is_noticed():
    Path("graph.json").write_text('{"angle": ["angle", "velocity"]}')
    data = TINY["causal-ppo"] | {
        "algorithm": "causal-ppo",
        "env": "cartpole",
        "steps": 64,
        "graph": "graph.json",
    }
    cli_json(*write_job(data))
    Path("graph.json").write_text('{"angle": ["angle"]}')

    assert_refused(cli(*write_job(data)), "graph.json has changed")


def test_no_command_overwrites_a_tournament_json():
    Path("out").mkdir()
    Path("out/tournament.json").write_text("mine")

    for arguments in (write_job(TOURNAMENT_JOB), ["tournament", "tictactoe", "random", "first", "--out=out"]):
        assert_refused(cli(*arguments), "never overwritten")
    assert Path("out/tournament.json").read_text() == "mine"


@pytest.mark.parametrize(
    "line",
    [
        "tournament tictactoe random first --out=taken",
        "tournament tictactoe random first --out=taken/below",
        "tournament tictactoe random first --checkpoints --plot=taken/elo.png",
        "experiment -c cup.json --out=taken",
        "experiment -c grid.json --out=taken/below --commands",
        "model-free cartpole --n-step=1 --out=taken/below",
        "fitting aimtest --out=taken/below",
    ],
)
def test_an_unusable_output_path_is_refused_before_the_work(line):
    Path("taken").write_text("mine")
    write_job(TOURNAMENT_JOB, "cup.json")
    write_job(SMALL_JOB | {"env": "cartpole"}, "grid.json")

    result = cli(*line.split())

    assert_refused(result, "taken")
    assert ("against" in result.stderr, Path("taken").read_text()) == (False, "mine")


def test_standings_are_shown_even_if_they_cannot_be_saved(monkeypatch):
    def full_disk(path, content):
        raise RunError(f"Could not write {path}.")

    monkeypatch.setattr("whyrl.experiments.tournaments.write_json", full_disk)

    for arguments in (
        write_job(TOURNAMENT_JOB),
        ["tournament", "tictactoe", "random", "first", "--games=2", "--out=cup"],
    ):
        result = cli(*arguments)
        assert result.exit_code == 1
        assert "Elo" in result.stdout
        assert "Could not write" in result.stderr


@posix_only
def test_each_printed_command_is_one_line_that_quotes_any_text_safely():
    label = "\U0001f600\n$(touch ran)\u2028'"
    data = write_lever("print('touch ran') or 0") | {"name": "a\ntouch ran\n", "env_args": {"label": label}}
    Path("lever.py").write_text(LEVER_ENV + "print('touch ran')\n")
    write_job(data)

    (line,) = cli("experiment", "-c", "job.json", "--commands").stdout.splitlines()

    script = f"whyrl() {{ printf '%s\\0' \"$@\"; }}; {line}"
    words = subprocess.run(["sh", "-c", script], capture_output=True, check=True).stdout.decode().split("\0")
    for _ in range(2):
        run = cli_json(*words[:-1])
        assert (run["mean_return"], Path(run["run"]).parent.name) == (5 * len(label), data["name"])
    assert not Path("ran").exists()


@posix_only
def test_the_documented_slurm_recipe_lets_a_run_save_when_its_script_is_terminated():
    (wrapped,) = re.findall(r"--wrap '(.*)'", (ROOT / "docs/experiments.md").read_text(encoding="utf-8"))
    arguments = write_job(SMALL_JOB | {"env": "cartpole", "steps": 10**8, "seeds": 2, "log_steps": 64})
    Path("runs.txt").write_text(cli(*arguments, "--commands").stdout)
    run = cli_json(*arguments, "--dry-run")["runs"][1]["run"]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    variables = os.environ | {"SLURM_ARRAY_TASK_ID": "2", "PATH": path}

    with subprocess.Popen(["sh", "-c", wrapped], env=variables, start_new_session=True) as script:
        try:
            wait_until(lambda: has_metrics(run) or script.poll() is not None)
            script.terminate()
            script.wait(60)
            assert record_of(run)["status"] == "interrupted"
        finally:
            with pytest.raises(ProcessLookupError):
                os.killpg(script.pid, signal.SIGKILL)


def test_a_run_takes_a_gpu_only_if_the_job_asks(monkeypatch):
    gpus, worker_indices = [], iter(range(3))
    monkeypatch.setattr("torch.cuda.device_count", lambda: 4)
    monkeypatch.setattr("whyrl.experiments.runner.worker_index", lambda: next(worker_indices))
    monkeypatch.setattr(
        "whyrl.experiments.runner.train", lambda settings, **_: gpus.append(settings.get("gpu"))
    )
    data = SMALL_JOB | {"env": "cartpole"}

    for change in ({}, {"gpu": 1}, {"gpus": [2, 3], "seeds": 3}):
        cli(*write_job(data | change))

    assert gpus == [None, 1, 2, 3, 2]
    assert_refused(cli(*write_job(data | {"gpu": 0, "gpus": [1]})), "not both")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"gamma": 0.9, "settings": {"gamma": 0.5}}, "gamma is given twice"),
        ({"env": ["cartpole"], "grid": {"env": ["acrobot"]}}, "env is given twice"),
        ({"grid": {"env_args.a": [1], "env_args": {"a": [2]}}}, "env_args.a is given twice"),
        ({"grid": {"gamma": [0.9, float("nan")]}}, "grid.gamma holds NaN"),
        (KAESVE_GRID | {"n_jobs": 1, "N_JOBS": 2}, "n_jobs is given twice"),
    ],
    ids=str,
)
def test_a_job_that_repeats_a_key_or_holds_nan_is_refused_with_that_key(change, message):
    assert_refused(cli(*write_job({"env": "cartpole"} | change), "--dry-run"), message)


def test_a_grid_keeps_yaml_words_as_text_and_titles_close_values_differently():
    write_lever("action")
    Path("job.yaml").write_text("env: lever.py:Lever\ngrid:\n  env_args.label: [off, no]\n")

    runs = cli_json("experiment", "-c", "job.yaml", "--dry-run")["runs"]
    close = planned_runs({"env": "cartpole", "grid": {"gamma": [0.99999, 0.999999]}})

    assert [shlex.split(run["command"])[5] for run in runs] == [
        f'--set=env_args={{"label":"{word}"}}' for word in ("off", "no")
    ]
    assert [run["title"] for run in close] == ["gamma=0.99999, seed 0", "gamma=0.999999, seed 0"]


def test_truncated_games_do_not_count_as_draws():
    arguments = ["tournament", f"{GAMES}:Shuffle", "random", "first", "--games=4"]

    result, text = cli_json(*arguments), cli(*arguments).stdout

    for row in (*result["standings"], *result["matches"]):
        assert [row[key] for key in ("games", "wins", "draws", "losses", "cut_off")] == [4, 0, 0, 0, 4]
    assert "4 of 4 games cut off at the move limit (12 moves)" in text
    assert "cut off" in text.splitlines()[0]


def test_a_perfect_score_gets_a_caveat_that_its_elo_is_unbounded():
    assert not ratings_are_bounded(np.array([[0, 1, 4], [3, 0, 4], [0, 0, 0]]))
    assert ratings_are_bounded(np.array([[0, 1, 4], [3, 0, 3.5], [0, 0.5, 0]]))
    result = cli_json("tournament", "connect-four", "mcts:200", "random", "--games=2")
    assert (result["standings"][0]["wins"], "never dropped a point" in result["caveat"]) == (2, True)


def test_too_few_episodes_give_no_interval():
    arguments = ["tournament", "cartpole", "random", "first", "--games=5"]

    assert [(row["interval"], row["behind_interval"]) for row in cli_json(*arguments)["standings"]] == [
        (None, None)
    ] * 2
    assert "An interval takes 30" in cli(*arguments).stdout
