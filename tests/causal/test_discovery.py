"""Discovery, on systems whose graphs are known."""

import json
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from helpers import ROOT, cli, cli_json
from probes import CueInAnImage
from sample_envs import Faulty

import whyrl
from whyrl.analysis.discovery.settings import DiscoverySettings
from whyrl.causal.discovery.ci_tests.fcit import p_value
from whyrl.causal.discovery.ci_tests.residual import residual_test
from whyrl.causal.discovery.discoverer import Discoverer, data_cautions
from whyrl.causal.graph import EdgeEvidence, edges_to_graph
from whyrl.causal.transitions import Schema, Transitions, block_indices
from whyrl.core.variables import Variable
from whyrl.envs import aimtest


def make_data(inputs, outcomes):
    """Return a schema and transitions whose inputs are all actions, so that no output has a self-edge."""
    variables = [
        tuple(Variable(name, "boolean" if column.dtype == bool else "real") for name, column in part.items())
        for part in (inputs, outcomes)
    ]
    columns = [np.column_stack(list(part.values())).astype(float) for part in (inputs, outcomes)]
    return Schema((), *variables), Transitions(
        *columns, block_indices(np.arange(len(columns[0])), num_envs=1)
    )


def run_discovery(schema, data, **settings):
    return Discoverer(schema, DiscoverySettings(**settings)).discover(data, np.random.default_rng(0))


@pytest.mark.slow
def test_finds_aimtests_true_graph_and_action_influence_model():
    result = cli_json("discover", "aimtest", "--seed", 1, "--fit", "--out", "found")

    edges = json.loads(Path("found/causal-edges.json").read_text())["edges"]
    assert result["graph"] == json.loads(Path("found/causal-graph.json").read_text()) == aimtest.TRUE_GRAPH
    assert result["model"]["action_influence_model"] == aimtest.TRUE_INFLUENCES
    assert len(edges) == 30
    variables = json.loads(Path("found/causal-edges.json").read_text())["variables"]
    assert list(variables["state"][0]) == ["name", "kind", "categories", "first"]
    for edge in edges:
        assert (edge["stability"] > 0.9) == (edge["parent"] in aimtest.TRUE_GRAPH[edge["child"]])
    errors = {name: row["error"] for name, row in result["model"]["held_out"].items()}
    assert (errors["x1'"], errors["x4'"], errors["t'"]) == pytest.approx((1, 0.5, 0), abs=0.08)
    assert Path("found/causal-graph.png").read_bytes().startswith(b"\x89PNG")


def test_finds_the_eleven_edges_of_gymnasiums_cartpole():
    assert whyrl.discover("CartPole-v1", steps=10_000, seed=1, progress=False).graph == {
        "position'": ["position", "velocity"],
        "velocity'": ["action", "angle", "angle_velocity", "velocity"],
        "angle'": ["angle", "angle_velocity"],
        "angle_velocity'": ["action", "angle", "angle_velocity"],
    }


def test_finds_nonlinear_parents_and_rejects_correlated_non_parents():
    rng = np.random.default_rng(0)
    a, b, idle, *noise = rng.standard_normal((9, 6000))
    schema, data = make_data(
        {"a": a, "b": b, "echo": a + 0.3 * noise[0], "idle": idle},
        {
            "sum": a + noise[1],
            "product": a * b + 0.3 * noise[2],
            "variance": np.exp(b / 2) * noise[3],
            "parity": (a > 0) ^ (b > 0),
            "noise": noise[4],
        },
    )

    evidence = run_discovery(schema, data)

    assert edges_to_graph(schema, evidence.present) == {
        "sum": ["a"],
        "product": ["a", "b"],
        "variance": ["b"],
        "parity": ["a", "b"],
        "noise": [],
    }
    # The information that a adds to its noisy copy, the echo, is half the log of a variance ratio.
    assert evidence.strength[0, 0] > 0.5 * np.log(1 + 0.09 / 1.09) / 2


def test_a_strength_is_the_mutual_information():
    cause, noise = np.random.default_rng(0).standard_normal((2, 12_000))

    evidence = run_discovery(
        *make_data({"cause": cause}, {"strong": 2 * cause + noise, "weak": cause / 3 + noise})
    )

    assert evidence.strength[:, 0] == pytest.approx([np.log(5) / 2, np.log(10 / 9) / 2], rel=0.25)


def test_a_faint_parent_is_found_unless_the_threshold_is_above_it():
    a, faint, idle, *noise = np.random.default_rng(0).standard_normal((6, 20_000))
    schema, data = make_data(
        {"a": a, "faint": faint, "echo": a + 0.3 * noise[0], "idle": idle},
        {"added": np.tanh(2 * a) + 0.05 * faint + noise[1], "multiplied": a + 0.05 * a * faint + noise[2]},
    )

    fine, coarse = (run_discovery(schema, data, edge_threshold=threshold) for threshold in (0.00025, 0.004))

    assert edges_to_graph(schema, fine.present) == {"added": ["a", "faint"], "multiplied": ["a", "faint"]}
    assert fine.strength[:, 1] == pytest.approx(np.log(1 + 0.05**2) / 2, rel=0.6)
    assert edges_to_graph(schema, coarse.present) == {"added": ["a"], "multiplied": ["a"]}


def test_residual_test_drops_a_proxy_and_keeps_a_weak_parent_of_the_variance():
    a, b, *noise = np.random.default_rng(0).standard_normal((5, 12_000))
    schema, data = make_data(
        {"a": a, "b": b, "echo": b + 0.5 * noise[0]},
        {"mean": a + 0.3 * b + noise[1], "variance": a + np.exp(b / 5) * noise[2]},
    )
    strength = np.array([[0.3, 0, 0.02], [0.3, 0.03, 0]])
    misled = EdgeEvidence(strength, np.sign(strength), strength > 0, strength > 0)

    evidence = residual_test(
        schema, data, misled, excluded=np.zeros((2, 3), bool), threshold=0.00025, rng=np.random.default_rng(0)
    )

    assert edges_to_graph(schema, evidence.present) == {"mean": ["a", "b"], "variance": ["a", "b"]}
    assert evidence.possible[0, 2]


def test_fcit_finds_a_cause_and_not_its_noisy_copy():
    cause, *noise = np.random.default_rng(0).standard_normal((3, 1500))
    schema, data = make_data(
        {"cause": cause, "echo": cause + noise[0]}, {"effect": cause**2 + 0.1 * noise[1]}
    )

    assert edges_to_graph(schema, run_discovery(schema, data, discovery_test="fcit").present) == {
        "effect": ["cause"]
    }
    assert p_value(np.ones(8)) == 1
    assert p_value(np.array([1.0, 2, 3])) == pytest.approx(0.1127, abs=1e-4)  # t = sqrt(3), with 2 degrees


def test_constants_collinear_inputs_and_rare_events_get_a_caution_and_no_edge():
    a, noise = np.random.default_rng(0).standard_normal((2, 600))
    schema, data = make_data(
        {"a": a, "double": 2 * a, "constant": 0 * a}, {"rare": a > 2.4, "flat": 0 * a, "y": noise}
    )

    evidence = run_discovery(schema, data)

    cautions = " ".join(data_cautions(schema, data, evidence))
    assert not evidence.present.any()
    assert evidence.possible[0].all()
    for expected in (
        "their effects: constant",
        "their causes: flat",
        "a and double always move",
        "undecided",
    ):
        assert expected in cautions


def test_edges_can_be_forced_and_forbidden():
    flags = ["--force", "t:x1", "--forbid", "ACTION->*", "--forbid", "x3:x4'"]

    graph = cli_json("discover", "aimtest", "--steps", 1000, *flags)["graph"]

    assert "t" in graph["x1'"]
    assert "x3" not in graph["x4'"]
    assert not any("action" in parents for parents in graph.values())


def test_without_declarations_the_spaces_give_the_variables():
    discovery = whyrl.discover(f"{ROOT}/examples/thermostat.py:Thermostat", steps=4000, progress=False)

    assert discovery.graph["heater'"] == ["action", "heater"]
    assert discovery.graph["outside'"] == ["outside"]
    assert discovery.graph["too_warm_by'"] == ["action", "heater", "outside", "too_warm_by"]
    assert "too_warm_by" in discovery.graph["reward"]
    assert discovery.graph["terminated"] == []


def test_same_seed_gives_the_same_edges_and_results_are_never_overwritten():
    command = ["discover", "pendulum", "--steps", 400, "--names", "across,up,spin"]

    first, again = (cli_json(*command, "--out", name)["edges"] for name in "ab")
    refused = cli(*command, "--out", "a")

    assert first == again
    assert {edge["parent"] for edge in first} >= {"across", "up", "spin"}
    assert (refused.exit_code, "overwrite" in refused.stderr) == (2, True)


class Wide(gymnasium.Env):
    observation_space, action_space = spaces.Box(0, 1, (500,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return np.zeros(500, np.float32), {}

    def step(self, action):
        return np.zeros(500, np.float32), 0.0, True, False, {}


@pytest.mark.parametrize(
    ("env", "arguments", "message"),
    [
        ("cartpole", {"steps": 50}, "50 steps are too few"),
        (CueInAnImage, {}, "needs variables"),
        (Wide, {}, "limit of a causal model is 100"),
        ("hex", {}, "two"),
        (None, {}, "Name an environment"),
        ("cartpole", {"settings": {"force": ["angel:angle"]}}, "Did you mean"),
        ("cartpole", {"settings": {"force": ["angle:angle"], "forbid": ["*:angle"]}}, "both forced and"),
        ("cartpole", {"settings": {"names": ["a", "b"]}}, "4 entries"),
        ("cartpole", {"settings": {"treshold": 1}}, "edge_threshold"),
    ],
)
def test_unsupported_environments_and_settings_are_refused(env, arguments, message):
    with pytest.raises(whyrl.InputError, match=message):
        whyrl.discover(env, progress=False, **arguments)
    assert not Path("runs").exists()


def test_a_nan_from_the_environment_is_named():
    with pytest.raises(whyrl.RunError, match="NaN"):
        whyrl.discover(Faulty, env_args={"fault": "observation"}, steps=8000, progress=False)
