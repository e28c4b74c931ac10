"""Discovery from logs of small plants whose graphs are known."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers import cli, cli_json

import whyrl
from whyrl.causal.logs.closed_loop import closed_loops
from whyrl.causal.logs.delays import find_delays
from whyrl.causal.logs.steps import LoggedSteps
from whyrl.causal.logs.twins import find_twins
from whyrl.config.log_settings import LogSettings
from whyrl.data.logs.log import read_log

ROWS = 2000


def steps_of(**columns):
    return LoggedSteps(read_log(pd.DataFrame(columns), LogSettings()))


def oven(controller, *, effect=lambda actions: actions[-1], noise=0.2):
    """Return the log of one heated body. `controller` and `effect` see everything so far."""
    rng, heats, actions = np.random.default_rng(0), [0.0] * 20, [0.0] * 20
    for _ in range(ROWS):
        actions.append(controller(heats, actions, rng))
        heats.append(0.7 * heats[-1] + effect(actions) + noise * rng.normal())
    return {"heat": np.array(heats[19:-1]), "action": np.array(actions[20:])}


def at_random(heats, actions, rng):
    return rng.normal()


def drifting(heats, actions, rng):
    return 0.9 * actions[-1] - 0.05 * heats[-1] + 0.3 * rng.normal()


@pytest.mark.parametrize("controller", [at_random, drifting])
@pytest.mark.parametrize(
    ("effect", "lags"),
    [
        (lambda actions: np.tanh(actions[-1]), []),
        (lambda actions: actions[-13], [(1, 12)]),
        (lambda actions: np.cos(actions[-4]) - 0.7, [(1, 3)]),
        (lambda actions: actions[-2] - 0.5 * actions[-8], [(1, 1), (1, 7)]),
    ],
)
def test_exactly_the_true_delays_are_found(controller, effect, lags):
    delays = find_delays(steps_of(**oven(controller, effect=effect)), 20)

    assert (sorted(delays.lags), delays.max_lag) == (lags, 20)


def test_a_plant_with_no_noise_gets_no_delay_from_the_error_of_the_fit():
    steps = steps_of(**oven(drifting, effect=lambda actions: np.sin(2 * actions[-1]), noise=0))

    assert find_delays(steps, 20).lags == {}


@pytest.mark.parametrize(
    ("controller", "is_closed"),
    [
        (lambda heats, actions, rng: -0.5 * heats[-1] + 0.003 * rng.normal(), True),
        (lambda heats, actions, rng: np.clip(-heats[-1], -0.2, 0.2), True),
        (lambda heats, actions, rng: actions[-1] - 0.4 * heats[-1] + 0.3 * heats[-2], True),
        (lambda heats, actions, rng: float(heats[-1] < 1 or (heats[-1] < 2 and actions[-1])), True),
        (lambda heats, actions, rng: -0.5 * heats[-1] + 0.1 * rng.normal(), False),
        (lambda heats, actions, rng: float((heats[-1] < 1) != (rng.random() < 0.05)), False),
        (lambda heats, actions, rng: rng.normal() if rng.random() < 0.01 else actions[-1], False),
    ],
    ids=["P", "saturating", "PI", "thermostat", "P with noise", "thermostat with noise", "step test"],
)
def test_a_closed_loop_is_told_from_an_action_with_variation_of_its_own(controller, is_closed):
    assert (1 in closed_loops(steps_of(**oven(controller)))) == is_closed


def test_twins_are_told_from_variables_that_follow_or_drift_together():
    rng = np.random.default_rng(0)
    walk, noise = 0.1 * rng.normal(size=(3, ROWS)).cumsum(1), 0.02 * rng.normal(size=ROWS)
    celsius, ramp = walk[0] + np.arange(ROWS) / 50, np.arange(ROWS) / 5

    steps = steps_of(
        celsius=celsius,
        downstream=np.append(0, celsius[:-1]),
        fahrenheit=1.8 * (celsius + noise) + 32,
        worn=ramp + walk[1],
        fouled=ramp + walk[2],
    )

    assert find_twins(steps) == {0: [2]}


def test_a_messy_log_gives_the_true_graph_and_says_how_it_was_read():
    rng, log = np.random.default_rng(1), oven(at_random, effect=lambda actions: actions[-4])
    lamp = pd.Series(log["action"]).shift().fillna(0).ewm(alpha=0.3).mean() + 0.01 * rng.normal(size=ROWS)
    frame = pd.DataFrame(
        {"Stamp": pd.date_range("2024-03-01", periods=ROWS, freq="5min"), "heat": log["heat"]}
    )
    frame = frame.assign(spare=frame.heat + 0.01 * rng.normal(size=ROWS), lamp=lamp, burner=log["action"])
    frame.drop(index=range(700, 720))[::-1].to_csv("log.csv", sep=";", decimal=",", index=False)

    result = cli(
        "discover", "--data", "log.csv", "--actions", "burner", "--out", "out", "--lags", "5", "--json"
    )

    found = json.loads(result.stdout)
    assert found["graph"]["heat'"] == ["burner[t-3]", "heat"]
    assert "heat and spare measure the same thing" in found["cautions"][0]
    for line in ("rows: 1,980, in 2 segments", "time: Stamp, every 5 min", "delays: searched up to 5 rows"):
        assert line in result.stderr


def test_the_effect_of_an_action_under_pure_feedback_is_not_guessed():
    frame = pd.DataFrame(oven(lambda heats, actions, rng: -0.3 * heats[-1]))

    found = whyrl.discover(data=frame, progress=False)

    assert {edge["parent"]: edge["verdict"] for edge in found.edges} == {
        "heat": "present",
        "action": "undecided",
    }
    assert len(found.cautions) == 1
    assert "random changes are added to action" in found.cautions[0]
    with pytest.raises(whyrl.InputError, match="cannot tell what action does"):
        whyrl.discover(data=frame, settings={"fit": True}, progress=False)


def test_the_rows_that_end_episodes_show_why_they_end_and_a_model_takes_delays():
    rng, rows, level, pumped = np.random.default_rng(0), [], 0.0, [0.0]
    for action in rng.normal(size=ROWS):
        spills = level + action > 1.5
        rows.append((level, action, spills))
        level = rng.uniform(-1, 1) if spills else 0.5 * (level + pumped[-1]) + 0.1 * rng.normal()
        pumped.append(0.0 if spills else action)
    frame = pd.DataFrame(rows, columns=["level", "action", "done"])

    found = whyrl.discover(data=frame, settings={"fit": True, "model_updates": 20}, progress=False)

    assert found.graph == {"level'": ["action[t-1]", "level"], "terminated": ["action", "level"]}
    assert set(found.model["held_out"]) == set(found.graph)


def test_npz_and_csv_give_the_same_graph():
    rng = np.random.default_rng(0)
    state, action = rng.standard_normal((1500, 2)), rng.integers(2, size=1500)
    after = np.column_stack((state[:, 0] + action, state[:, 0])) + 0.1 * rng.standard_normal((1500, 2))
    np.savez("log.npz", observations=state, actions=action, next_observations=after)
    np.savetxt("log.csv", np.column_stack((state, action, after)), header="$x$ <y> action $x$' <y>'")

    from_npz = cli_json("discover", "--data", "log.npz", "--names", "$x$,<y>")
    from_csv = cli_json("discover", "--data", "log.csv")

    assert from_npz["graph"] == {"$x$'": ["$x$", "action"], "<y>'": ["$x$"]}
    assert from_csv["edges"] == from_npz["edges"]


def test_a_short_log_is_refused_with_what_was_left_out():
    pd.DataFrame({"x": [0.5, 1.5, 2.5, "Bad"], "action": 1}).to_csv("log.csv")

    result = cli("discover", "--data", "log.csv")

    assert result.exit_code == 2
    assert "2 steps are too few" in result.stderr
    assert "1 in x (such as 'Bad')" in result.stderr
