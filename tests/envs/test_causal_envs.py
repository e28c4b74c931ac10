"""The environments that declare their variables, against oracles."""

import json
import os
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from helpers import WHYRL, cli, cli_json, variables_of

from whyrl.catalog.environments import find_environment
from whyrl.envs import aimtest

BEST_ORDER = [1, 1, 1, 2, 4, 1, 1, 1, 1, 1, 3, 3, 2, 4, 2, 4, 2, 4] + [2] * 12


@pytest.mark.parametrize(
    ("name", "gymnasium_id"),
    [("lunarlander", "LunarLander-v3"), ("lunarlander-continuous", "LunarLanderContinuous-v3")],
)
def test_the_landers_seven_terms_add_up_to_gymnasiums_reward(name, gymnasium_id):
    from gymnasium.envs.box2d.lunar_lander import heuristic

    env, oracle, variables = (
        find_environment(name, {}).make(),
        gymnasium.make(gymnasium_id),
        variables_of(name),
    )
    inputs, outputs, rewards, ends = [], [], [], []
    env.action_space.seed(0)
    for seed in range(6):
        (state, _), _, done = env.reset(seed=seed), oracle.reset(seed=seed), False
        while not done:
            action = heuristic(oracle, state) if seed % 2 else env.action_space.sample()
            after, _, _, _, info = env.step(action)
            _, reward, terminated, truncated, _ = oracle.step(action)
            inputs.append([*state, *np.ravel(action)])
            outputs.append([*after, info["crash"], info["rest"], info["fuel_cost"]])
            rewards.append(reward)
            ends.append(terminated)
            state, done = after, terminated or truncated
    inputs, outputs = np.array(inputs, float), np.array(outputs, float)

    assert variables.reward(inputs, outputs) == pytest.approx(rewards, abs=1e-3)
    assert variables.terminated(inputs, outputs).tolist() == ends
    assert [term(inputs, outputs).any() for term in variables.reward_terms] == [True] * 7


@pytest.mark.parametrize("action", range(4))
def test_aimtests_stated_influences_are_those_of_its_equations(action):
    def next_state(state):
        env = aimtest.AimTest()
        env.reset(seed=0)
        env.state = state
        return env.step(action)[0]

    names = ["x1", "x2", "x3", "x4", "t"]
    depends_on = np.array([next_state(unit_vector) != next_state(np.zeros(5)) for unit_vector in np.eye(5)]).T
    influences = {
        f"{name}'": np.array(names)[row].tolist() for name, row in zip(names, depends_on, strict=True)
    }

    assert influences == aimtest.TRUE_INFLUENCES[f"action={action}"]


def test_aimtests_accuracies_match_known_answers():
    states_alone = {child: sorted(set(parents) - {"action"}) for child, parents in aimtest.TRUE_GRAPH.items()}

    no_edges = {child: [] for child in aimtest.TRUE_GRAPH}

    assert aimtest.accuracies({"renamed'": []}, {}) == {}
    assert aimtest.accuracies(no_edges, {}) == pytest.approx(
        {"graph_accuracy": 0.6, "influence_accuracy": 0.74}
    )
    assert aimtest.accuracies(aimtest.TRUE_GRAPH, dict.fromkeys(aimtest.TRUE_INFLUENCES, states_alone)) == (
        pytest.approx({"graph_accuracy": 1, "influence_accuracy": 0.9})
    )


def simulated(actions):
    """Return [observation, reward, terminated] for the reset and each step of the Build Marines simulator."""
    env = find_environment("buildmarine", {}).make()
    steps = [[env.reset(seed=0)[0].tolist(), 0, False]]
    for action in actions:
        if not steps[-1][2]:
            observation, reward, terminated, _, _ = env.step(action)
            steps.append([observation.tolist(), reward, terminated])
    return steps


def test_the_simulator_keeps_the_games_prices_and_times():
    start, waited, failed, worker = (step[0] for step in simulated([0, 3, 1]))

    assert (start, waited) == ([12, 0, 0, 0, 50, 0], [12, 0, 0, 0, 175, 30])
    assert (failed[2], failed[5]) == (0, 61)  # A barracks needs a depot.
    assert (worker[0], worker[5]) == (13, 96)
    assert simulated([1] * 8)[-1][0][0] == 15  # the supply without a depot


@pytest.mark.slow
def test_the_starcraft_adapter_matches_the_simulator_in_a_stand_in_game():
    rng = np.random.default_rng(0)
    orders = [BEST_ORDER, *(rng.integers(5, size=40).tolist() for _ in range(4))]
    expected = [simulated(order) for order in orders]
    played = [order[: len(steps) - 1] for order, steps in zip(orders, expected, strict=True)]

    result = subprocess.run(
        [sys.executable, Path(__file__).parents[1] / "stand_in_game.py"],
        input=json.dumps(played),
        capture_output=True,
        text=True,
    )

    assert result.returncode == 0, result.stderr
    report = json.loads(result.stdout.splitlines()[-1])
    assert report["episodes"] == expected
    assert (sum(step[1] for step in expected[0]), expected[0][-1][2]) == (117, True)
    assert report["launches"] == [5, 6, None]  # for each seed, and then only after a lost patch
    # pysc2's own mock has 20 minerals, no units of ours, and ends after 10 ticks.
    assert report["in_pysc2s_mock"][-1] == [[0, 0, 0, 0, 20, 10], 0, True]


def test_the_real_backend_runs_one_game_at_a_time():
    assert find_environment("buildmarine", {"backend": "sc2"}).max_envs == 1


def test_the_real_backend_says_where_to_install_a_missing_game(tmp_path):
    command = [*WHYRL, "eval", "random", "--env", "buildmarine", "--env-arg", "backend=sc2"]

    result = subprocess.run(
        command, env=os.environ | {"SC2PATH": str(tmp_path)}, capture_output=True, text=True
    )

    assert result.returncode == 2
    assert "Maps/mini_games" in result.stderr
    assert "Traceback" not in result.stderr


def test_a_simulated_score_says_that_it_is_not_starcrafts():
    for command in (["eval", "random", "--env", "buildmarine"], ["tournament", "buildmarine", "random"]):
        assert "not StarCraft II" in cli(*command).stdout
    assert "not StarCraft II" in json.dumps(cli_json("eval", "random", "--env", "buildmarine"))
    assert "StarCraft" not in cli("eval", "random", "--env", "cartpole").stdout
