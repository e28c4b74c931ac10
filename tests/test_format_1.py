"""Run folders of format 1, which every later release must open whole. They are never made anew."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import cli_json, record_of

import whyrl
from whyrl.catalog import ALGORITHMS

KEPT = Path(__file__).parent / "format_1"
ANSWERS = json.loads((KEPT / "answers.json").read_text())


def test_every_algorithm_has_one():
    assert {record_of(KEPT / name)["settings"]["algorithm"] for name in ANSWERS} == set(ALGORITHMS)


@pytest.mark.parametrize("name", ANSWERS)
def test_it_answers_as_it_did_and_trains_on_from_where_it_stopped(name):
    shutil.copytree(KEPT / name, "run")
    then = ANSWERS[name]

    agent = whyrl.load("run")
    found = agent.inspect(np.resize(then["observation"], agent.observation_space.shape))
    resumed = whyrl.resume("run", progress=False)

    assert found.get("network_value", found["value"]) == pytest.approx(then["value"], abs=1e-4)
    assert (resumed.status, resumed.steps, resumed.exact) == ("finished", 256, then.get("exact", True))
    assert [run["status"] for run in cli_json("report", "run")["runs"]] == ["finished"]
