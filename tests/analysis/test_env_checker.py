import json

import pytest
from helpers import SAMPLES, WITHOUT_RULES, cli, cli_json


def test_a_sound_environment():
    found = cli_json("check", f"{SAMPLES}:MaskedWalk", "--env-arg", "wall=2")

    assert (found["ok"], found["seeding_works"], found["action_masks"]) == (True, True, True)
    assert (found["algorithms"], found["warnings"]) == (WITHOUT_RULES, [])
    assert found["action_space"] == "Discrete(3, start=-1)"
    assert found["steps_per_second"] > 0


def test_a_continuous_environment_says_how_dqn_could_fit():
    result = cli("check", "Pendulum")

    assert result.exit_code == 0
    for expected in ("cos_angle", "1 continuous", "steps/s", "action_grid", "Ready to train"):
        assert expected in result.stdout


@pytest.mark.parametrize(
    ("env", "says"),
    [
        ("WrongShape", "has shape (2,), but observation_space declares (3,)"),
        ("MissingKey", "missing the key 'speed'"),
        ("ShortMask", "should hold 3 values"),
        ("ListReward", "should be one number"),
        ("TextSpace", "should be text"),
        ("NoWayOut", "no legal action"),
    ],
)
def test_a_broken_environment_is_told_what_to_change(env, says):
    result = cli("check", f"{SAMPLES}:{env}", "--json")

    assert result.exit_code == 2
    assert says in json.loads(result.stdout)["problems"][0]
    assert says in result.stderr


@pytest.mark.parametrize(
    ("env", "says"),
    [
        ("IgnoresItsSeed", "self.np_random"),
        ("NarrowBounds", "Widen the bounds"),
        ("Endless", "max_episode_steps"),
    ],
)
def test_lesser_faults_are_warnings(env, says):
    found = cli_json("check", f"{SAMPLES}:{env}")

    assert [says in warning for warning in found["warnings"]] == [True]
    assert found["seeding_works"] == (env != "IgnoresItsSeed")
