"""`explain`, `discover`, `latents` and `export` overwrite no foreign file, and run no untrusted code."""

import json
import shutil
from pathlib import Path

import pytest
from helpers import cli, record_of, train_tiny

import whyrl
from whyrl.config import user_code
from whyrl.runs.tensor_files import read_arrays, write_arrays


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return train_tiny("muzero", "cartpole", tmp_path_factory.mktemp("trained") / "run", steps=32).path


@pytest.fixture
def run(trained):
    return Path(shutil.copytree(trained, "run"))


@pytest.fixture
def fail_if_work_starts(monkeypatch):
    def fail(*_, **__):
        raise AssertionError("the work began")

    for name in (
        "explanations.world_model.fitting.cache.fit_model",
        "analysis.discovery.pipeline.collect_dataset",
        "evaluation.setup.make_vec_env",
        "exporting.onnx_export.GraphVerifier",
    ):
        monkeypatch.setattr(f"whyrl.{name}", fail)


@pytest.mark.parametrize(
    "command",
    [
        "explain run --step 0 --html notes/page.html",
        "explain run --step 0 --picture notes/chain.png",
        "explain run --step 0 --set model_folder=notes/cache",
        "discover cartpole --out notes/graph",
        "latents run --out notes",
        "export run notes/agent.onnx",
    ],
)
def test_unwritable_path_is_refused_before_any_work(run, fail_if_work_starts, command):
    Path("notes").write_text("mine")

    result = cli(*command.split())

    assert (result.exit_code, "notes" in result.stderr, Path("notes").read_text()) == (2, True, "mine")


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("explain run --step 0 --set model_folder=out", "explain-causal-graph.json"),
        ("discover cartpole --out out", "causal-graph.png"),
        ("latents run --out out", "index.html"),
        ("latents run --out out", "values.png"),
        ("export run out/agent.onnx", "agent.dynamics.onnx"),
    ],
)
def test_file_that_whyrl_did_not_write_is_not_overwritten(run, fail_if_work_starts, command, name):
    Path("out").mkdir()
    Path("out", name).write_text("mine")

    result = cli(*command.split())

    assert (result.exit_code, f"overwrite {Path('out', name)}" in result.stderr) == (2, True)
    assert [file.read_text() for file in Path("out").iterdir()] == ["mine"]


def test_latents_overwrites_its_own_earlier_output(run):
    assert [cli("latents", run, "--episodes", 1, "--seed", seed).exit_code for seed in (0, 1)] == [0, 0]


UNTRUSTED_CODE = """
import pathlib, gymnasium
pathlib.Path("imported").touch()
def make(*_, **__):
    return gymnasium.make("CartPole-v1")
"""


def point_at_untrusted_code(run, key):
    override = {key: f"{Path('untrusted.py').resolve()}:make"}
    Path("untrusted.py").write_text(UNTRUSTED_CODE)
    record = record_of(run)
    (run / "run.json").write_text(json.dumps(record | {"settings": record["settings"] | override}))
    for file in (run / "policies").iterdir():
        arrays, header = read_arrays(file)
        write_arrays(file, arrays, header | {"settings": header["settings"] | override})
    return override[key]


@pytest.mark.parametrize("key", ["env", "encoder"])
def test_untrusted_run_or_policy_imports_nothing(run, key):
    point_at_untrusted_code(run, key)
    shutil.copy(run / "policies/latest.safetensors", "alone.safetensors")

    for agent in ("run", "alone.safetensors"):
        commands = [["explain", agent], ["latents", agent], ["discover", "--agent", agent]]
        calls = [(whyrl.explain, [agent], {}), (whyrl.discover, [], {"settings": {"agent": agent}})]
        if key == "encoder":  # An export needs no environment.
            commands += [["export", agent, "agent.onnx"], ["explain", agent, "--env", "cartpole"]]
            calls += [(whyrl.export, [agent, "agent.onnx"], {})]
        for command in commands:
            result = cli(*command)
            assert (result.exit_code, "--allow-import" in result.stderr) == (2, True)
        for function, arguments, keywords in calls:
            with pytest.raises(whyrl.InputError, match="allow_import"):
                function(*arguments, **keywords)
    assert not Path("imported").exists()


@pytest.mark.parametrize(
    "command",
    ["explain run --step 9999", "latents run --axes a,b --episodes 1", "discover --agent run --steps 1"],
)
def test_allow_import_does_not_trust_the_name_permanently(run, command, monkeypatch):
    name = point_at_untrusted_code(run, "env")
    monkeypatch.setattr(user_code, "_allowed", set())

    cli(*command.split(), "--allow-import")  # Each is refused after the import, which spares the work.

    assert Path("imported").exists()
    user_code._allowed.clear()
    with pytest.raises(whyrl.InputError, match="allow-import"):
        user_code.require_trust(name)


def test_an_export_imports_no_environment_and_holds_none_of_its_arguments_or_paths():
    run = train_tiny("ppo", "CartPole-v1", "other", steps=64, env_args={"render_mode": "rgb_array"}).path
    point_at_untrusted_code(run, "env")

    whyrl.export(run, "agent.onnx")

    assert not Path("imported").exists()
    for secret in ("rgb_array", str(Path.cwd()), str(Path(whyrl.__file__).parent), "site-packages"):
        assert secret.encode() not in Path("agent.onnx").read_bytes()
