"""An algorithm in the user's own file, and a new built-in environment."""

import ast
import json
import shutil
import sys
from pathlib import Path

import pytest
from helpers import ROOT, assert_same_state, cli, cli_json, new_process, record_of

import whyrl
from whyrl.catalog.environments import ENVIRONMENTS, BuiltInEnv
from whyrl.config import user_code
from whyrl.runs.tensor_files import read_header

EXAMPLE = ROOT / "examples/reinforce.py"
MARKS_ITS_IMPORT = "\nimport pathlib\npathlib.Path(__file__).with_name('imported').touch()\n"
SMALL = {"num_envs": 4, "rollout_steps": 16, "eval_episodes": 2}


def train(algorithm, out="run", *, steps=128, **settings):
    return whyrl.train(algorithm, "cartpole", steps=steps, out=out, settings=SMALL | settings, progress=False)


def forget_modules_in(folder):
    for name, module in list(sys.modules.items()):
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(folder)):
            del sys.modules[name]


@pytest.fixture
def algorithm(tmp_path):
    """The name of a copy of the example, in a folder called "private"."""
    Path("private").mkdir()
    Path("private/my_algorithm.py").write_text(EXAMPLE.read_text() + MARKS_ITS_IMPORT)
    yield "private/my_algorithm.py:ALGORITHM"
    forget_modules_in(tmp_path)


@pytest.fixture
def become_a_stranger(tmp_path, monkeypatch):
    """A function after which this process has never named or imported the algorithm."""

    def forget():
        forget_modules_in(tmp_path)
        Path("private/imported").unlink()
        monkeypatch.setenv("WHYRL_HOME", str(tmp_path / "stranger"))
        monkeypatch.setattr(user_code, "_allowed", set())

    return forget


def was_imported():
    return Path("private/imported").exists()


def test_the_example_imports_only_the_public_module():
    imports = [node for node in ast.walk(ast.parse(EXAMPLE.read_text())) if isinstance(node, ast.ImportFrom)]

    assert {node.module for node in imports if node.module.startswith("whyrl")} == {"whyrl.algorithm_api"}


def test_the_example_learns_resumes_exactly_and_is_explained():
    name = f"{EXAMPLE}:ALGORITHM"
    quick_model = {"steps": 1000, "model_updates": 5, "world_model": "dense", "draws": 2}

    straight = cli_json("train", name, "cartpole", "--steps", 30_000, "--out", "a")
    whyrl.train(name, "cartpole", steps=5000, out="b", progress=False)
    resumed = new_process("resume", "b", "--steps", 30_000)

    assert resumed.returncode == 0, resumed.stderr
    assert_same_state("a", "b")
    assert straight["mean_return"] > 200
    assert whyrl.evaluate("a", episodes=20).mean_return > 200
    assert whyrl.load("a").act([0, 0, 0.1, 1]) == 1  # The pole falls to the right.
    assert "probabilities" in str(whyrl.explain("a", step=3, settings=quick_model, progress=False))
    assert "cannot be exported" in cli("export", "a", "a.onnx").stderr


def test_it_can_be_given_as_a_file_a_module_or_an_object(algorithm, monkeypatch):
    by_file = train(algorithm, "file", baseline=False)
    forget_modules_in(Path.cwd())
    Path("private/__init__.py").touch()
    by_module = train("private.my_algorithm:ALGORITHM", "module", baseline=False)
    module = sys.modules["private.my_algorithm"]
    settings = module.ReinforceSettings(baseline=False, **SMALL)
    by_object = whyrl.train(module.ALGORITHM, "cartpole", steps=128, settings=settings, progress=False)

    assert_same_state(by_file, by_module)
    assert_same_state(by_file, by_object)
    assert record_of(by_object)["settings"]["algorithm"] == "private.my_algorithm:ALGORITHM"
    assert by_object.path.name.startswith("private-cartpole-")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["private/my_algorithm.py", "cartpole"], "my_algorithm.py:ALGORITHM"),
        (["private/my_algorithm.py:ALGORITM", "cartpole"], "has no 'ALGORITM'"),
        (["private/my_algorithm.py:Reinforce", "cartpole"], "Algorithm"),
        (["private/my_algorithm.py:ALGORITHM", "cartpole", "--set=basline=false"], "Did you mean baseline?"),
        (["private/my_algorithm.py:ALGORITHM", "tictactoe"], "Use alphazero or muzero"),
    ],
)
@pytest.mark.usefixtures("algorithm")
def test_a_mistake_gets_a_clear_message(arguments, message):
    result = cli("train", *arguments)

    assert (result.exit_code, message in result.stderr) == (2, True), result.stderr


def test_a_policy_file_holds_no_path_and_still_loads_for_its_author(algorithm, tmp_path):
    run = train(algorithm)
    shutil.copy(run.path / "policies/best.safetensors", "alone.safetensors")

    assert record_of(run)["settings"]["algorithm"] == f"{tmp_path}/{algorithm}"
    assert read_header(Path("alone.safetensors"))["settings"]["algorithm"] == "my_algorithm.py:ALGORITHM"
    for file in (run.path / "policies").iterdir():
        assert b"private" not in file.read_bytes()
    assert whyrl.evaluate("alone.safetensors", episodes=3).returns == whyrl.evaluate(run, episodes=3).returns


@pytest.mark.parametrize(
    ("old", "new", "is_edit"),
    [("loss = -(", "loss = -2 * (", True), ("# With values", "# Given values", False)],
)
def test_a_resume_after_an_edit_of_the_algorithm_is_approximate(old, new, is_edit, algorithm, caplog):
    train(algorithm)
    file = Path("private/my_algorithm.py")
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))
    forget_modules_in(Path.cwd())

    whyrl.train(algorithm, "cartpole", steps=128, out="run", settings=SMALL, resume=True, progress=False)
    assert ("has been edited since run was trained" in caplog.text) == is_edit
    assert whyrl.resume("run", steps=192, progress=False).exact != is_edit
    assert ("approximate: the source of its algorithm has been edited" in caplog.text) == is_edit


def test_a_moved_file_is_named_again_on_resume(algorithm):
    straight = train(algorithm, "straight", steps=256)
    train(algorithm)
    Path("private").rename("moved")
    forget_modules_in(Path.cwd())

    assert "--set algorithm=" in cli("resume", "run", "--steps=256").stderr
    assert "cannot change" in cli("resume", "run", "--steps=256", "--set=algorithm=ppo").stderr
    assert cli_json("resume", "run", "--steps=256", "--set=algorithm=moved/my_algorithm.py:ALGORITHM")[
        "exact"
    ]
    assert_same_state(straight, "run")
    assert whyrl.load("run").steps > 0


@pytest.mark.parametrize(
    "command",
    [
        ["eval", "run", "--episodes=1"],
        ["eval", "run/policies/latest.safetensors", "--episodes=1"],
        ["resume", "run", "--steps=192"],
        ["set", "run", "learning_rate=0.1"],
        ["train", "--from", "run", "--steps=64"],
        ["train", "-c", "run/run.json"],
        ["explain", "run", "--step=1000000"],
        ["export", "run", "agent.onnx"],
        ["latents", "run"],
        ["discover", "cartpole", "--agent", "run", "--steps=200"],
        ["play", "cartpole", "--p1", "run"],
        ["tournament", "cartpole", "run", "random", "--games=2"],
        ["experiment", "-c", "job.json"],
    ],
    ids=" ".join,
)
@pytest.mark.usefixtures("in_this_process")
def test_a_strangers_algorithm_is_imported_only_when_allowed(command, algorithm, become_a_stranger):
    train(algorithm)
    Path("job.json").write_text(json.dumps({"start_from": "run", "steps": 64, "seeds": [0]}))
    become_a_stranger()

    refused = cli(*command)
    assert (refused.exit_code, "--allow-import" in refused.stderr, was_imported()) == (2, True, False)

    assert "--allow-import" not in cli(*command, "--allow-import").stderr
    assert was_imported()
    become_a_stranger()
    assert "--allow-import" in cli("eval", "run").stderr  # Allowing it once does not trust it for good.


def test_a_strangers_run_from_another_machine_finds_the_file_in_the_current_folder(
    algorithm, become_a_stranger, monkeypatch
):
    expected = whyrl.evaluate(train(algorithm), episodes=3).returns
    become_a_stranger()
    Path("private").rename("here")
    monkeypatch.chdir("here")

    with pytest.raises(whyrl.InputError, match="allow_import"):
        whyrl.load("../run")
    assert not Path("imported").exists()
    assert whyrl.evaluate("../run", episodes=3, allow_import=True).returns == expected


@pytest.mark.usefixtures("in_this_process")
def test_it_runs_in_an_experiment_whose_records_import_nothing(algorithm, become_a_stranger):
    job = SMALL | {"algorithm": algorithm, "env": "cartpole", "steps": 128, "seeds": [0]}
    Path("job.json").write_text(json.dumps(job | {"grid": {"baseline": [True, False]}}))
    alone = train(algorithm, baseline=False)

    cli_json("experiment", "-c", "job.json", "--out", "grid")

    runs = {
        record_of(file.parent)["settings"]["baseline"]: file.parent for file in Path("grid").rglob("run.json")
    }
    assert set(runs) == {True, False}
    assert_same_state(alone, runs[False])
    become_a_stranger()
    assert cli("report", "grid").exit_code == 0
    assert cli("experiment", "-c", "grid/experiment.json", "--out", "again").exit_code == 2
    assert cli("experiment", "-c", runs[True] / "run.json", "--out", "again").exit_code == 2
    assert not was_imported()


@pytest.mark.usefixtures("in_this_process")
def test_an_experiment_does_not_mix_results_from_before_and_after_an_edit(algorithm):
    job = SMALL | {"algorithm": algorithm, "env": "cartpole", "steps": 64, "seeds": [0]}
    Path("job.json").write_text(json.dumps(job))
    cli_json("experiment", "-c", "job.json", "--out", "grid")
    file = Path("private/my_algorithm.py")
    file.write_text(file.read_text().replace("loss = -(", "loss = -2 * ("))

    result = cli("experiment", "-c", "job.json", "--out", "grid")

    assert (result.exit_code, "--accept-edit" in result.stderr) == (2, True)


def test_a_new_built_in_environment_is_listed_and_trained_on(monkeypatch):
    maze = BuiltInEnv("Find the way out", env_factory="whyrl.envs.aimtest:env_factory")
    monkeypatch.setitem(ENVIRONMENTS, "maze", maze)

    assert "Find the way out" in cli("list").stdout
    assert cli_json("train", "ppo", "maze", "--steps=64", "--set=eval_episodes=1")["status"] == "finished"
