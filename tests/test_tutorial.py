"""Runs the tutorials' commands, with smaller budgets for training and for the world model."""

import re
import runpy
import shlex
import shutil
import sys

import pytest
from helpers import ROOT, cli

import whyrl
from whyrl.causal.discovery.discoverer import Discoverer

SHORTER = {
    "train": ["--steps=16000"],
    "audit": ["--minutes=0.05", "--episodes=10"],
}


def test_a_plant_goes_from_its_first_check_to_deployment(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples/tutorial", tmp_path, dirs_exist_ok=True)
    monkeypatch.syspath_prepend(tmp_path)
    outputs = {}

    for line in re.findall(r"^whyrl (.*)", (tmp_path / "README.md").read_text(), re.MULTILINE):
        words, fails = shlex.split(line, comments=True), line.endswith("# fails")
        result = cli(*words, *SHORTER.get(words[0], ()))
        # So short a run may break the audit's limit.
        assert result.exit_code == 2 * fails or "is broken in" in result.stdout, result.output
        outputs[words[0]] = outputs.get(words[0], "") + result.output
    monkeypatch.delitem(
        sys.modules, "plant", raising=False
    )  # Other tests import another module of this name.
    deployed = runpy.run_path("deploy.py")

    assert "vat.kelvin is NaN" in outputs["check"]
    assert re.search(r"behind the best.*\nruns/vat ", outputs["tournament"])
    assert "pairs of runs in the simulator" in outputs["explain"]
    agent, plant, total = whyrl.load("runs/vat"), deployed["plant"], 0.0
    readings, _ = plant.reset(seed=0)
    for _ in range(80):
        readings, reward, *_ = plant.step(agent.act(readings, plant.unwrapped.action_masks()))
        total += reward
    assert deployed["total"] == pytest.approx(total)


def test_a_messy_log_goes_to_an_exported_policy_that_is_better(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples/log-tutorial", tmp_path, dirs_exist_ok=True)
    monkeypatch.syspath_prepend(tmp_path)
    runpy.run_path("kiln.py")["write_log"](5000)
    monkeypatch.setattr(Discoverer, "discover", lambda self, data, rng: self.prior_evidence())
    quick = [
        "--steps=400",
        "--set=gamma=0.9",
        "--set=model_updates_after_discovery=400",
        "--set=imagined_envs=100",
    ]
    outputs = {}

    for line in re.findall(r"^whyrl (.*)", (tmp_path / "README.md").read_text(), re.MULTILINE):
        words = shlex.split(line)
        result = cli(*words, *(quick if words[0] == "train" else ()))
        assert result.exit_code == 0, result.output
        outputs[words[0]] = result.output
    costs = runpy.run_path("deploy.py")["costs"]
    monkeypatch.delitem(sys.modules, "kiln")

    assert re.search(r"delayed: .*Gas\[t-3\]", outputs["discover"])
    assert "Verdict: better" in outputs["train"]
    assert "At row 500 of kiln.csv" in outputs["explain"]
    assert costs["policy"] < 0.6 * costs["operator"]
