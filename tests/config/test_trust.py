"""A stranger's run executes nothing, and a policy file gives nothing private away."""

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

GIFT = """
from pathlib import Path
from habits import Salary as Plant
from sample_networks import Lazy as Encoder
Path(__file__).with_name("imported").touch()
"""


@pytest.fixture
def gift(tmp_path, monkeypatch):
    """A run whose environment and encoder this user has never named, and a test of their import."""
    Path("gift").mkdir()
    Path("gift/code.py").write_text(GIFT)
    train_tiny("ppo", "gift/code.py:Plant", "gift/run", steps=64, encoder="gift/code.py:Encoder")
    Path("gift/imported").unlink()
    for name, module in list(sys.modules.items()):
        if getattr(module, "__dict__", {}).get("__file__") == str(tmp_path / "gift/code.py"):
            del sys.modules[name]
    monkeypatch.setenv("WHYRL_HOME", str(tmp_path / "stranger"))
    monkeypatch.setattr(user_code, "_allowed", set())
    return Path("gift/imported").exists


def test_no_command_or_function_imports_what_a_run_names(gift):
    settings = record_of("gift/run")["settings"]
    shutil.copy("gift/run/policies/best.safetensors", "gift/policy.safetensors")
    Path("renamed.json").write_text(json.dumps(settings))
    Path("gift/run/tuned.json").write_text(json.dumps({"algorithm": "ppo", "env": settings["env"]}))
    Path("run.json").write_text(json.dumps({"env": settings["env"]}))

    for command in [
        *(
            ["train", "-c", config]
            for config in ("gift/run/run.json", "gift/run/tuned.json", "run.json", "renamed.json")
        ),
        ["train", "--from", "gift/run"],
        ["train", "ppo", "cartpole", "-c", "gift/run/run.json"],
        ["resume", "gift/run", "--steps", 128],
        ["eval", "gift/run"],
        ["eval", "gift/run/policies/latest.safetensors"],
        ["eval", "random", "--env", "tictactoe", "--opponent", "gift/run"],
        ["explain", "gift/run"],
        ["export", "gift/run", "policy.onnx"],
    ]:
        result = cli(*command)
        assert (result.exit_code, "--allow-import" in result.stderr) == (2, True), command
    for call in (
        whyrl.load,
        whyrl.evaluate,
        whyrl.resume,
        whyrl.explain,
        lambda run: whyrl.train(start_from=run),
    ):
        with pytest.raises(whyrl.InputError, match="allow_import"):
            call("gift/run")
    assert cli("eval", "gift/policy.safetensors").exit_code == 2
    assert not gift()


def test_allow_import_does_not_trust_for_good(gift, monkeypatch):
    assert (
        cli("train", "--from", "gift/run", "--steps", 8, "--allow-import", *tiny_flags("ppo")).exit_code == 0
    )
    assert gift()

    monkeypatch.setattr(user_code, "_allowed", set())
    assert "--allow-import" in cli("eval", "gift/run").stderr


@pytest.mark.parametrize(
    "place", ["<python>/../gift/code.py", "<python>x/../gift/code.py", "<python>:/../gift/code.py"]
)
def test_a_name_that_only_begins_like_an_object_in_memory_is_not_trusted(gift, place):
    record = record_of("gift/run")
    record["settings"] |= {"env": f"{place}:Plant", "encoder": None}
    Path("gift/run/run.json").write_text(json.dumps(record))

    assert cli("resume", "gift/run", "--steps", 128).exit_code == 2
    assert not gift()


def test_a_config_file_of_the_users_own_may_name_code(gift):
    Path("mine.toml").write_text('env = "gift/code.py:Plant"\nsteps = 8\n')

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
    found = {path.name for path in (ROOT / "src").rglob("*.py") if importing.search(path.read_text())}

    assert found == {"user_code.py", "errors.py", "__init__.py"}  # The last two import fixed names.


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
