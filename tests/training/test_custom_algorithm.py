"""One file and one line in the catalog are enough, as docs/architecture.md says."""

from pkgutil import resolve_name

from helpers import ROOT, assert_same_state, cli, cli_json

import whyrl
from whyrl.catalog import ALGORITHMS, ENVIRONMENTS, BuiltInEnv


def test_a_new_algorithm_learns_resumes_and_is_explained(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    monkeypatch.setitem(ALGORITHMS, "reinforce", resolve_name("reinforce:ALGORITHM"))
    quick_model = {"steps": 1000, "model_updates": 5, "world_model": "dense", "draws": 2}

    straight = whyrl.train("reinforce", "cartpole", steps=30_000, out="a", progress=False)
    whyrl.train("reinforce", "cartpole", steps=5000, out="b", progress=False)

    assert straight.mean_return > 200
    assert_same_state(straight, whyrl.resume("b", steps=30_000, progress=False))
    assert "Its probabilities" in str(whyrl.explain("a", step=3, settings=quick_model, progress=False))
    assert "cannot be exported" in cli("export", "a", "a.onnx").stderr


def test_a_new_environment_is_listed_and_trained_on(monkeypatch):
    monkeypatch.setitem(
        ENVIRONMENTS, "maze", BuiltInEnv("Find the way out", env_factory="whyrl.envs.aimtest:env_factory")
    )

    assert "Find the way out" in cli("list").stdout
    assert cli_json("train", "ppo", "maze", "--steps=64", "--set=eval_episodes=1")["status"] == "finished"
