"""Jobs import no stranger's code, mix no stale results, and lose no work."""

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
from test_experiments import THEIR_MODEL, job, planned, posix_only

from whyrl.config import user_code
from whyrl.core.errors import RunError
from whyrl.experiments.executors.local import LocalExecutor
from whyrl.play.ratings import ratings_are_bounded

pytestmark = pytest.mark.usefixtures("in_this_process", "forgetful")
REAL_SUBMIT = LocalExecutor.submit
GAMES = Path(__file__).parents[1] / "sample_games.py"
SMALL = TINY["ppo"] | {"algorithm": "ppo", "steps": 64}
CUP = {"tournament": {"env": "tictactoe", "players": ["random", "first"], "games": 2}}
PER_PROCESS = f"len(os.environ['LUCK']) + 100 * (os.getpid() == {os.getpid()})"
GIFT = """
import gymnasium, torch
open("imported", "w").close()

def make():
    return gymnasium.make("CartPole-v1")

class Encoder(torch.nn.Linear):
    def __init__(self, shape):
        super().__init__(shape[0], 8)
"""
LEVER = """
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


def new_session(folder):
    """Forgets what a new process would not know: the modules in `folder`, and the names allowed."""
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(folder)):
            del sys.modules[name]
    user_code._allowed.clear()


@pytest.fixture
def forgetful(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # Bytecode can hide an edit within one second.
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(user_code, "_allowed", set())
    yield
    new_session(tmp_path)


@pytest.fixture
def receive(tmp_path, monkeypatch):
    """From here on, the user is one who has never named the code in gift.py."""
    Path("gift.py").write_text(GIFT)

    def as_another_user():
        new_session(tmp_path)
        monkeypatch.setenv("WHYRL_HOME", str(tmp_path / "receiver"))
        Path("imported").unlink(missing_ok=True)

    return as_another_user


def assert_refused(result, says):
    assert (result.exit_code, says in result.stderr) == (2, True), result.stderr


def write_lever(pay):
    Path("lever.py").write_text(LEVER)
    Path("lever_prices.py").write_text(f"import os, random\ndef pay(action):\n    return {pay}\n")
    new_session(Path.cwd())
    return SMALL | {"env": "lever.py:Lever"}


@pytest.mark.parametrize("code", [{"env": "gift.py:make"}, {"env": "cartpole", "encoder": "gift.py:Encoder"}])
def test_code_that_start_from_names_needs_allow_import_every_time(code, receive):
    train_tiny("ppo", out="theirs", steps=64, **code)
    receive()
    arguments = job(SMALL | {"start_from": "theirs"})
    for flags in ([], ["--dry-run"], ["--commands"]):
        assert_refused(cli(*arguments, *flags), "--allow-import")
    assert not Path("imported").exists()

    command = shlex.split(cli(*arguments, "--commands", "--allow-import").stdout)[1:]
    assert cli_json(*arguments, "--allow-import")["runs"][0]["status"] == "finished"
    assert cli(*command).exit_code == 0
    receive()

    assert_refused(cli("eval", "theirs"), "--allow-import")
    assert_refused(cli(*(word for word in command if word != "--allow-import"), "--out=x"), "--allow-import")
    assert not Path("imported").exists()


@pytest.mark.parametrize("way", ["command", "checkpoints", "job"])
def test_an_entrants_encoder_needs_allow_import(way, receive):
    train_tiny("ppo", "cartpole", "theirs", steps=64, encoder="gift.py:Encoder")
    receive()
    arguments = {
        "command": ["tournament", "cartpole", "theirs", "--games=1"],
        "checkpoints": ["tournament", "cartpole", "theirs", "--games=1", "--checkpoints"],
        "job": job({"tournament": {"env": "cartpole", "players": ["theirs"], "games": 1}}),
    }[way]

    assert_refused(cli(*arguments), "--allow-import")
    assert not Path("imported").exists()
    assert cli(*arguments, "--allow-import").exit_code == 0
    receive()
    assert_refused(cli(*arguments), "--allow-import")


ABLATION = {"experiment": "TRAIN_GRID", "ablations": {"base": {"config": "model.json"}}}


@pytest.mark.parametrize("version", [{}, {"format_version": 1}], ids=["bare", "versioned"])
@pytest.mark.parametrize(
    ("line", "extra"),
    [
        ("experiment -c gift/run.json", {}),
        ("experiment -c gift/run.json", ABLATION | {"flags": "--set encoder=gift.py:Encoder"}),
        ("experiment -c flags.json", {}),
        ("train attention-dqn -c gift/run.json", {"recall": 2}),
        ("train -c model.json gift/run.json --steps=-1", {}),
    ],
    ids=["job", "JobConfig", "flags", "attention-dqn", "ModelConfig"],
)
def test_a_record_given_as_a_config_names_no_code_for_the_user(line, extra, version, receive):
    named = {"algorithm": "ppo", "env": "gift.py:make"}
    Path("gift").mkdir()
    Path("gift/run.json").write_text(json.dumps(version | named | extra | {"settings": named}))
    Path("flags.json").write_text('{"flags": "-c gift/run.json"}')
    Path("model.json").write_text(json.dumps(THEIR_MODEL))
    receive()

    assert cli(*line.split()).exit_code == 2
    assert not Path("imported").exists()
    assert not list(Path("receiver").glob("trusted/*"))


def test_the_rendered_environment_imports_no_module_that_its_arguments_name(receive):
    result = cli("check", "whyrl.compat.kaesve.rendered:Rendered", "--env-arg=env_name=gift:CartPole-v1")

    assert "with no module" in result.stdout + result.stderr
    assert not Path("imported").exists()


def test_a_worker_imports_nothing_from_the_current_folder():
    for name in ("multiprocessing", "signal", "threading", "pickle"):
        Path(f"{name}.py").write_text("open('imported', 'w').close()")
    sys.path[:] = [entry for entry in sys.path if entry]
    crew = LocalExecutor(1, cores_each=1)
    try:
        assert REAL_SUBMIT(crew, 0, os.getenv, "PYTHONSAFEPATH").result() is None
    finally:
        crew.close()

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
    first = cli_json(*job(data))
    write_lever("-action")

    assert_refused(cli(*job(data), "--accept-edit"), "the same seeded steps go differently")
    write_lever("action  # as it was")
    assert cli_json(*job(data)) == first


def test_an_edit_that_random_steps_miss_must_be_accepted_once():
    data = write_lever("action if action < 2 else 1")
    (first,) = cli_json(*job(data))["runs"]
    write_lever("action if action < 2 else 100")
    more = job(data | {"seeds": 2})

    assert_refused(cli(*more), "lever_prices.py changed")
    assert_refused(cli(*more, "--commands"), "cannot tell")
    assert cli_json(*more, "--accept-edit")["runs"][0] == first
    assert cli(*more).exit_code == 0
    write_lever("action if action < 2 else 7")
    assert_refused(cli(*more), "--accept-edit")


def test_runs_without_a_fingerprint_go_on_and_a_later_edit_is_noticed(caplog):
    data = write_lever("action")
    (run,) = cli_json(*job(data))["runs"]
    for file in (Path(run["run"], "run.json"), Path("out/experiment.json")):
        record = json.loads(file.read_text())
        file.write_text(json.dumps({key: record[key] for key in record if "fingerprint" not in key}))

    assert cli_json(*job(data))["runs"] == [run]
    assert "do not record whether" in caplog.text
    write_lever("-action")
    assert_refused(cli(*job(data)), "has changed")


@pytest.mark.parametrize("luck", ["random.random()", PER_PROCESS], ids=["step", "process"])
def test_an_unedited_environment_that_ignores_its_seed_goes_on(luck, monkeypatch):
    monkeypatch.setenv("LUCK", "first process")
    data = write_lever(luck)
    first = cli_json(*job(data))
    monkeypatch.setenv("LUCK", "second process")
    monkeypatch.setattr(LocalExecutor, "submit", REAL_SUBMIT)

    assert cli_json(*job(data)) == first
    write_lever(f"1 + {luck}")
    assert_refused(cli(*job(data)), "changed")


def test_a_change_outside_the_code_is_noticed_by_behaviour(monkeypatch):
    Path("price.txt").write_text("1")
    data = write_lever("action * float(os.path.getsize('price.txt'))")
    cli_json(*job(data))
    Path("price.txt").write_text("100")

    assert_refused(cli(*job(data)), "the same seeded steps go differently")


def test_a_mended_environment_trains_the_runs_that_failed_before_saving_a_step():
    data = write_lever("action / 0.0 if action > 1 else float('nan')")
    assert cli(*job(data)).exit_code != 0
    write_lever("action")

    assert cli_json(*job(data))["runs"][0]["status"] == "finished"


def test_a_job_that_starts_from_a_run_has_the_settings_that_format_1_recorded_for_it():
    parent = ROOT / "tests/format_1/ppo"
    recorded = record_of(parent)["settings"]

    (run,) = planned({"start_from": str(parent)})

    assert set(re.findall(r"--set=(\w+)=", run["command"])) <= set(recorded)


def test_an_edited_encoder_or_player_and_a_changed_parent_are_noticed(receive):
    Path("bot.py").write_text("def act(observation):\n    return 0\n")
    parent = train_tiny("ppo", "cartpole", "parent", steps=64)
    jobs = {
        "gift.py changed": SMALL | {"env": "cartpole", "encoder": "gift.py:Encoder"},
        "bot.py changed": {"tournament": {"env": "cartpole", "players": ["bot.py:act"], "games": 1}},
        "latest.safetensors has changed": SMALL | {"start_from": "parent/policies/latest.safetensors"},
    }
    for says, data in jobs.items():
        cli_json(*job(data), f"--out=before {says}")
    Path("gift.py").write_text(GIFT.replace("8", "9"))
    cli_json("resume", parent, "--steps=128")

    assert_refused(cli(*job(jobs["gift.py changed"]), "--out=before gift.py changed"), "gift.py changed")
    Path("gift.py").write_text(GIFT)
    Path("bot.py").write_text("def act(observation):\n    return 1\n")
    for says in list(jobs)[1:]:
        assert_refused(cli(*job(jobs[says]), f"--out=before {says}"), says)


def test_no_command_overwrites_a_tournament_json():
    Path("out").mkdir()
    Path("out/tournament.json").write_text("mine")

    for arguments in (job(CUP), ["tournament", "tictactoe", "random", "first", "--out=out"]):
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
def test_a_bad_out_is_refused_before_the_work(line):
    Path("taken").write_text("mine")
    job(CUP, "cup.json"), job(SMALL | {"env": "cartpole"}, "grid.json")

    result = cli(*line.split())

    assert_refused(result, "taken")
    assert ("against" in result.stderr, Path("taken").read_text()) == (False, "mine")


def test_standings_are_shown_though_they_cannot_be_saved(monkeypatch):
    def full_disk(path, content):
        raise RunError(f"Could not write {path}.")

    monkeypatch.setattr("whyrl.experiments.tournaments.write_json", full_disk)

    for arguments in (job(CUP), ["tournament", "tictactoe", "random", "first", "--games=2", "--out=cup"]):
        result = cli(*arguments)
        assert (result.exit_code, "Elo" in result.stdout, "Could not write" in result.stderr) == (
            1,
            True,
            True,
        )


@posix_only
def test_each_run_is_one_line_that_gives_its_text_back_whatever_it_holds():
    label = "\U0001f600\n$(touch ran)\u2028'"
    data = write_lever("print('touch ran') or 0") | {"name": "a\ntouch ran\n", "env_args": {"label": label}}
    Path("lever.py").write_text(LEVER + "print('touch ran')\n")
    job(data)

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
    arguments = job(SMALL | {"env": "cartpole", "steps": 10**8, "seeds": 2, "log_steps": 64})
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
    asked, slots = [], iter(range(3))
    monkeypatch.setattr("torch.cuda.device_count", lambda: 4)
    monkeypatch.setattr("whyrl.experiments.runner.worker_index", lambda: next(slots))
    monkeypatch.setattr(
        "whyrl.experiments.runner.train", lambda settings, **_: asked.append(settings.get("gpu"))
    )
    data = SMALL | {"env": "cartpole"}

    for change in ({}, {"gpu": 1}, {"gpus": [2, 3], "seeds": 3}):
        cli(*job(data | change))

    assert asked == [None, 1, 2, 3, 2]
    assert_refused(cli(*job(data | {"gpu": 0, "gpus": [1]})), "not both")


@pytest.mark.parametrize(
    ("change", "says"),
    [
        ({"gamma": 0.9, "settings": {"gamma": 0.5}}, "gamma is given twice"),
        ({"env": ["cartpole"], "grid": {"env": ["acrobot"]}}, "env is given twice"),
        ({"grid": {"env_args.a": [1], "env_args": {"a": [2]}}}, "env_args.a is given twice"),
        ({"grid": {"gamma": [0.9, float("nan")]}}, "grid.gamma holds NaN"),
        (ABLATION | {"n_jobs": 1, "N_JOBS": 2}, "n_jobs is given twice"),
    ],
    ids=str,
)
def test_a_job_that_says_a_thing_twice_or_holds_nan_is_refused_by_key(change, says):
    assert_refused(cli(*job({"env": "cartpole"} | change), "--dry-run"), says)


def test_a_grid_passes_words_through_and_tells_close_values_apart():
    write_lever("action")
    Path("job.yaml").write_text("env: lever.py:Lever\ngrid:\n  env_args.label: [off, no]\n")

    runs = cli_json("experiment", "-c", "job.yaml", "--dry-run")["runs"]
    close = planned({"env": "cartpole", "grid": {"gamma": [0.99999, 0.999999]}})

    assert [shlex.split(run["command"])[5] for run in runs] == [
        f'--set=env_args={{"label": "{word}"}}' for word in ("off", "no")
    ]
    assert [run["title"] for run in close] == ["gamma=0.99999, seed 0", "gamma=0.999999, seed 0"]


def test_games_that_a_limit_cuts_off_are_no_draws():
    arguments = ["tournament", f"{GAMES}:Shuffle", "random", "first", "--games=4"]

    result, text = cli_json(*arguments), cli(*arguments).stdout

    for row in (*result["standings"], *result["matches"]):
        assert [row[key] for key in ("games", "wins", "draws", "losses", "cut_off")] == [4, 0, 0, 0, 4]
    assert "4 of 4 games cut off at the move limit (12 moves)" in text
    assert "cut off" in text.splitlines()[0]


def test_a_perfect_score_is_said_to_leave_the_lead_open():
    assert not ratings_are_bounded(np.array([[0, 1, 4], [3, 0, 4], [0, 0, 0]]))
    assert ratings_are_bounded(np.array([[0, 1, 4], [3, 0, 3.5], [0, 0.5, 0]]))
    result = cli_json("tournament", "connect-four", "mcts:200", "random", "--games=2")
    assert (result["standings"][0]["wins"], "never dropped a point" in result["caveat"]) == (2, True)


def test_too_few_episodes_give_no_interval():
    arguments = ["tournament", "cartpole", "random", "first", "--games=5"]

    assert [(row["interval"], row["behind_interval"]) for row in cli_json(*arguments)["standings"]] == [
        (None, None)
    ] * 2
    assert "An interval takes 30 episodes" in cli(*arguments).stdout
