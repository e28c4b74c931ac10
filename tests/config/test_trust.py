"""A stranger's run executes nothing, and a policy file reveals nothing private."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import habits
import pytest
from helpers import ROOT, cli, record_of, tiny_flags, train_tiny

import whyrl
from whyrl.config import user_code
from whyrl.runs.tensor_files import read_header

STRANGERS_CODE = """
from pathlib import Path
from habits import Salary as Plant
from sample_networks import Lazy as Encoder
Path(__file__).with_name("imported").touch()
"""


@pytest.fixture
def was_imported(tmp_path, monkeypatch):
    """Create a run whose environment and encoder this user has never named.

    Return a function that says whether their file has been imported since.
    """
    Path("shared").mkdir()
    Path("shared/code.py").write_text(STRANGERS_CODE)
    train_tiny("ppo", "shared/code.py:Plant", "shared/run", steps=64, encoder="shared/code.py:Encoder")
    Path("shared/imported").unlink()
    for name, module in list(sys.modules.items()):
        if getattr(module, "__dict__", {}).get("__file__") == str(tmp_path / "shared/code.py"):
            del sys.modules[name]
    monkeypatch.setenv("WHYRL_HOME", str(tmp_path / "stranger"))
    monkeypatch.setattr(user_code, "_allowed", set())
    return Path("shared/imported").exists


def test_no_command_or_function_imports_what_a_run_names(was_imported):
    settings = record_of("shared/run")["settings"]
    shutil.copy("shared/run/policies/best.safetensors", "shared/policy.safetensors")
    Path("renamed.json").write_text(json.dumps(settings))
    Path("shared/run/tuned.json").write_text(json.dumps({"algorithm": "ppo", "env": settings["env"]}))
    Path("run.json").write_text(json.dumps({"env": settings["env"]}))

    for command in [
        *(
            ["train", "-c", config]
            for config in ("shared/run/run.json", "shared/run/tuned.json", "run.json", "renamed.json")
        ),
        ["train", "--from", "shared/run"],
        ["train", "ppo", "cartpole", "-c", "shared/run/run.json"],
        ["resume", "shared/run", "--steps", 128],
        ["eval", "shared/run"],
        ["eval", "shared/run/policies/latest.safetensors"],
        ["eval", "random", "--env", "tictactoe", "--opponent", "shared/run"],
        ["explain", "shared/run"],
        ["audit", "shared/run"],
        ["names", "shared/run"],
        ["export", "shared/run", "policy.onnx"],
    ]:
        result = cli(*command)
        assert (result.exit_code, "--allow-import" in result.stderr) == (2, True), command
    for call in (
        whyrl.load,
        whyrl.evaluate,
        whyrl.resume,
        whyrl.explain,
        whyrl.audit,
        lambda run: whyrl.train(start_from=run),
    ):
        with pytest.raises(whyrl.InputError, match="allow_import"):
            call("shared/run")
    assert cli("eval", "shared/policy.safetensors").exit_code == 2
    assert not was_imported()


def test_allow_import_does_not_trust_permanently(was_imported, monkeypatch):
    assert (
        cli("train", "--from", "shared/run", "--steps", 8, "--allow-import", *tiny_flags("ppo")).exit_code
        == 0
    )
    assert was_imported()

    monkeypatch.setattr(user_code, "_allowed", set())
    assert "--allow-import" in cli("eval", "shared/run").stderr


@pytest.mark.parametrize(
    "source", ["<python>/../shared/code.py", "<python>x/../shared/code.py", "<python>:/../shared/code.py"]
)
def test_a_name_that_only_begins_like_an_object_in_memory_is_not_trusted(was_imported, source):
    record = record_of("shared/run")
    record["settings"] |= {"env": f"{source}:Plant", "encoder": None}
    Path("shared/run/run.json").write_text(json.dumps(record))

    assert cli("resume", "shared/run", "--steps", 128).exit_code == 2
    assert not was_imported()


def test_a_config_file_of_the_users_own_may_name_code(was_imported):
    Path("mine.toml").write_text('env = "shared/code.py:Plant"\nsteps = 8\n')

    assert cli("train", "-c", "mine.toml", *tiny_flags("ppo")).exit_code == 0


def test_nothing_is_imported_from_the_current_folder_by_the_command_or_its_workers():
    train_tiny("ppo", "CartPole-v1", "run", steps=8)
    for module in ("multiprocessing", "pickle", "numpy", "dill", "optree", "cupy", "selectors"):
        Path(f"{module}.py").write_text("open('imported', 'w').close()")
    command = [sys.executable, "-m", "whyrl", "resume", "run", "--steps", "16", "--set", "workers=1"]

    result = subprocess.run(command, capture_output=True, text=True, timeout=240)

    assert result.returncode == 0, result.stderr
    assert not Path("imported").exists()


def test_only_the_gate_imports_names_that_are_not_whyrls_own():
    importing = re.compile(
        r"import_module\(|spec_from_file_location|__import__|runpy|\bexec\(|(?<![.\w])eval\("
    )
    files = {path.name for path in (ROOT / "src").rglob("*.py") if importing.search(path.read_text())}

    # The next two import fixed names. The last runs the rules that an audit has itself written.
    assert files == {"user_code.py", "errors.py", "__init__.py", "source.py"}


def test_a_policy_file_holds_no_argument_and_no_path_but_its_author_needs_neither(tmp_path):
    first = train_tiny("ppo", habits.Salary, "first", steps=8, encoder="sample_networks:Lazy")
    run = whyrl.train(
        start_from=first, env_args={"pay": 4242}, steps=8, settings={"final_episodes": 1}, progress=False
    )
    shutil.copy(run.path / "policies/best.safetensors", "shared.safetensors")

    header = json.dumps(read_header(Path("shared.safetensors"))["settings"])
    for private in ("4242", str(tmp_path), str(ROOT), os.sep + "tests"):
        assert private not in header
    assert whyrl.evaluate(run.path / "policies/best.safetensors", episodes=1).returns == [5 * 4242]
    assert whyrl.evaluate("shared.safetensors", env_args={"pay": 2}, episodes=1).returns == [10]
    with pytest.raises(whyrl.InputError, match="--env-arg pay=VALUE"):
        whyrl.evaluate("shared.safetensors")
