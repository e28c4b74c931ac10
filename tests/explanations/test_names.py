"""The user's names for variables, actions, units and endings."""

import json
import tomllib
from pathlib import Path

import onnx
import pytest
from helpers import cli, cli_json, train_tiny

import whyrl

LAKE = """
variables = ["square"]
actions = ["west", "south", "east", "north"]
success = "reaches the goal"

[units]
reward = "points"

[endings]
"reaches the goal" = "reward > 0"
"falls in a hole" = "terminated"
"""
ROUTE = {0: 1, 4: 1, 8: 2, 9: 1, 13: 2, 14: 2}


def walk(square):
    return ROUTE.get(square, 1)


def ask_lake(**question):
    return whyrl.explain(walk, "FrozenLake-v1", env_args={"is_slippery": False}, **question, progress=False)


def test_a_goal_and_a_hole_are_told_apart_with_or_without_names():
    Path("lake.toml").write_text(LAKE)

    unnamed, named = ask_lake(step=1, why_not=2), ask_lake(observation="4", why_not="east", names="lake.toml")

    assert unnamed.data["endings"] == [{"it ends with a final reward": 1}, {"the environment ends it": 1}]
    assert '"south" is the better choice: it earns 0.961 points more than "east".' in str(named)
    assert named.data["endings"] == [{"reaches the goal": 1}, {"falls in a hole": 1}]
    assert (named.data["state"], named.data["task"]["success_rate"]) == ({"square": "4"}, 1)


def test_names_are_given_once_and_reach_explanations_audits_and_onnx():
    run = train_tiny("ppo", "FrozenLake-v1", steps=64)
    Path("lake.toml").write_text(LAKE)

    shown = cli("names", run, "lake.toml").stdout
    audit, exported = cli_json("audit", run, "--minutes", 0.02), whyrl.export(run.path, "lake.onnx")

    saved = tomllib.loads(LAKE) | {"success": ["reaches the goal"]}
    metadata = {entry.key: entry.value for entry in onnx.load("lake.onnx").metadata_props}
    assert tomllib.loads(shown) == json.loads(metadata["names"]) == saved
    assert cli_json("explain", run, "--step", 0)["action_name"] in saved["actions"]
    assert set(audit["endings"]) <= {*saved["endings"], "time runs out"}
    assert metadata["fingerprint"] == exported["fingerprint"] == audit["fingerprint"]
    assert audit["fingerprint"] in Path(audit["page"]).read_text()


def test_a_list_renames_the_variables_and_keeps_the_other_saved_names():
    run = train_tiny("ppo", "cartpole", steps=64)
    whyrl.explain(run.path, step=0, names={"actions": {"push_left": "back"}})

    answer = cli_json("explain", run, "--step", 0, "--why-not", "back", "--names", "x,v,tilt,spin")

    assert (list(answer["state"]), answer["units"]["tilt"], answer["why_not"]) == (
        ["x", "v", "tilt", "spin"],
        "rad",
        "back",
    )
    assert answer["task"]["endings"] == {"the pole falls": 1}


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ({"variabels": ["a"]}, "Did you mean variables"),
        ({"variables": ["a", "b"]}, "There are 4 variables"),
        ({"variables": ["a", "a", "b", "c"]}, "Two variables are called 'a'"),
        ({"variables": {"angel": "tilt"}}, "Did you mean angle"),
        ({"variables": ["a", "b", "c", 4]}, "variables should be a list of names"),
        ({"actions": ["a", "b", "c"]}, "There are 2 actions"),
        ({"units": {"height": "m"}}, "units names 'height'"),
        ({"endings": {"falls": "angle >"}}, "should compare one name"),
        ({"endings": {"falls": "angel > 1"}}, "Did you mean angle"),
        ({"endings": {"falls": "terminated"}, "success": "stands"}, "success names 'stands'"),
        ("missing.toml", "Cannot read"),
    ],
)
def test_bad_names_are_refused_and_not_saved(names, message, cartpole_run):
    with pytest.raises(whyrl.InputError, match=message):
        whyrl.explain(cartpole_run, step=0, names=names)

    assert not (cartpole_run / "names.json").exists()


@pytest.fixture(scope="module")
def cartpole_run(tmp_path_factory):
    return train_tiny(
        "ppo", "cartpole", tmp_path_factory.mktemp("names") / "run", steps=64, baseline_steps=0
    ).path
