"""`whyrl check`."""

import json

import pytest
from helpers import SAMPLES, WITHOUT_RULES, cli, cli_json


def test_a_correct_environment_has_no_problems_or_warnings():
    report = cli_json("check", f"{SAMPLES}:MaskedWalk", "--env-arg", "wall=2")

    assert (report["ok"], report["seeding_works"], report["action_masks"]) == (True, True, True)
    assert (report["algorithms"], report["warnings"]) == (WITHOUT_RULES, [])
    assert report["action_space"] == "Discrete(3, start=-1)"
    assert report["steps_per_second"] > 0


def test_a_continuous_environment_says_how_dqn_could_fit():
    result = cli("check", "Pendulum")

    assert result.exit_code == 0
    for expected in ("cos_angle", "1 continuous", "steps/s", "action_grid", "Ready to train"):
        assert expected in result.stdout


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ("WrongShape", "has shape (2,), but observation_space declares (3,)"),
        ("MissingKey", "missing the key 'speed'"),
        ("ShortMask", "should hold 3 values"),
        ("ListReward", "should be one number"),
        ("TextSpace", "should be text"),
        ("NoWayOut", "no legal action"),
    ],
)
def test_a_broken_environment_is_reported_with_the_fix(env, message):
    result = cli("check", f"{SAMPLES}:{env}", "--json")

    assert result.exit_code == 2
    assert message in json.loads(result.stdout)["problems"][0]
    assert message in result.stderr


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ("IgnoresItsSeed", "self.np_random"),
        ("NarrowBounds", "Widen the bounds"),
        ("Endless", "max_episode_steps"),
    ],
)
def test_faults_that_allow_training_are_warnings(env, message):
    report = cli_json("check", f"{SAMPLES}:{env}")

    assert [message in warning for warning in report["warnings"]] == [True]
    assert report["seeding_works"] == (env != "IgnoresItsSeed")
