"""Validation of settings, their layers, and schedules."""

from typing import Annotated

import numpy as np
import pytest
from helpers import FOR_DISCRETE, assert_same_state, cli_json, metrics_of, record_of, tiny_flags, train_tiny
from sample_envs import Walk

import whyrl
from whyrl.algorithm_api import Schedule, Settings, scheduled
from whyrl.catalog.algorithms import ALGORITHMS
from whyrl.catalog.environments import ENVIRONMENTS
from whyrl.config.env_settings import EnvSettings
from whyrl.config.network_settings import NetworkSettings
from whyrl.config.run_settings import RunSettings
from whyrl.config.train_flags import parse_train_flags
from whyrl.config.types import parse_int
from whyrl.config.validation import validate
from whyrl.core.schedules import Progress, parse_schedule, to_absolute_steps, value_at
from whyrl.presets import named_presets_of, presets_of
from whyrl.training.run_setup import resolve_setup
from whyrl.training.user_settings import merge_user_settings


def resolved(**settings):
    return resolve_setup(merge_user_settings([], settings)).settings


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"learnig_rate": 1e-3}, "no setting 'learnig_rate'. Did you mean learning_rate?"),
        ({"copies": 4}, "Did you mean num_envs?"),
        ({"Gamma": 0.9}, "Did you mean gamma?"),
        ({"ent_coef": 0.1}, "Did you mean entropy_weight?"),
        (
            {"buffer_size": 10},
            "a setting of alphazero, attention-dqn, causal-ppo, dqn, muzero and sac, not of ppo",
        ),
        ({"gamma": 1.5}, "gamma should be between 0 and 1, not 1.5"),
        ({"gamma": float("nan")}, "gamma should be"),
        ({"gamma": True}, "gamma should be a number"),
        ({"steps": 0}, "steps should be"),
        ({"steps": 2.5}, "steps should be"),
        ({"steps": None}, "needs an end"),
        ({"hidden": [64, 0]}, "hidden should be"),
        ({"learning_rate": -1}, "learning_rate should be between 0 and 1"),
        ({"learning_rate": "fast"}, "learning_rate should be a number, or points"),
        ({"learning_rate": [[0, 1e-3], [0.5, 0]]}, 'like "50%"'),
        ({"learning_rate": [[0, 1e-3], [1, 0]]}, 'like "50%"'),
        ({"learning_rate": [[100, 1e-3], [10, 0]]}, "rising order"),
        ({"learning_rate": [[100, 1e-3], ["50%", 0]]}, "all as steps or all as percentages"),
        ({"activation": "gelu"}, "'tanh' or 'relu'"),
        ({"kl_target": 0.01}, "kl_penalty"),
        ({"env_args": {"g": {1, 2}}}, "env_args should hold only"),
        ({"algorithm": "dqm"}, "Did you mean dqn?"),
        ({"changes": [{"step": 1, "settings": {"gamma": 0.5}}]}, "gamma cannot change"),
    ],
    ids=str,
)
def test_a_bad_setting_is_refused_by_name(settings, message):
    with pytest.raises(whyrl.InputError) as refused:
        resolved(env="pendulum", **settings)

    assert message in str(refused.value)


def test_numbers_may_be_text_and_lists_may_be_comma_separated():
    settings = resolved(env="cartpole", learning_rate="3e-4", steps="1e6", seed=np.int64(3), hidden="32,16")

    assert (settings.learning_rate, settings.steps, settings.seed, settings.hidden) == (
        3e-4,
        10**6,
        3,
        (32, 16),
    )


@pytest.mark.parametrize("value", ["1e6", "1_000_000", "1000000", 1e6, np.int64(10**6)])
def test_a_count_may_be_written_in_several_ways(value):
    assert parse_int(value, name="steps") == 10**6


@pytest.mark.parametrize("value", ["1.5", "1e999", "nan", "many", "", 0, True, None, [1]])
def test_what_is_no_count_is_refused_by_name(value):
    with pytest.raises(whyrl.InputError, match="steps should be a whole number, 1 or more"):
        parse_int(value, name="steps")


def test_the_three_groups_of_settings_are_disjoint_and_are_saved_flat():
    names = [name for group in (EnvSettings, NetworkSettings, RunSettings) for name in group.model_fields]

    assert len(names) == len(set(names))
    assert set(names) < set(whyrl.PPOSettings().to_dict())


def test_a_jobs_flags_give_the_same_settings_as_the_command(tmp_path):
    (tmp_path / "a.toml").write_text("gamma = 0.5\nsteps = 9")
    flags = ["-c", "a.toml", "--steps", "6.4e1", "--set", "steps=1", "--env-arg", "g=5", "--minutes=2"]
    flags += ["--debug", "--lograte", "7", "--stop-at-return", "-1.5"]
    expected = {"gamma": 0.5, "steps": 64, "env_args": {"g": 5}, "minutes": 2}
    expected |= {"debug": True, "lograte": 7, "stop_at_return": -1.5}

    cli_json("train", "pendulum", *flags, "--out", "run", *tiny_flags("ppo"))

    assert parse_train_flags(flags) == expected
    assert {key: record_of("run")["settings"][key] for key in expected} == expected
    with pytest.raises(whyrl.InputError, match="gives each run its seed"):
        parse_train_flags("--seed 1")


def test_schedules_interpolate_and_are_constant_beyond_their_ends():
    by_step = parse_schedule([[100, 1.0], [200, 0.5], [200, 0.2], [400, 0.0]], low=0, high=1)
    by_percentage = parse_schedule([[0, 1.0], ["50%", 0.0]], low=0, high=1)

    assert [value_at(by_step, Progress(step, None)) for step in (0, 150, 200, 300, 999)] == [
        1,
        0.75,
        0.2,
        0.1,
        0,
    ]
    assert (
        value_at(by_percentage, Progress(100, 800))
        == value_at(to_absolute_steps(by_percentage, 800), Progress(100, 5))
        == 0.75
    )
    assert value_at(by_percentage, Progress(10**6, None, time_fraction=0.25)) == 0.5


def test_later_layers_override_earlier_ones(tmp_path):
    (tmp_path / "a.toml").write_text(
        'env = "pendulum"\ngamma = 0.5\nseed = 1\nepochs = 9\n[env_args]\ng = 5\n'
    )
    (tmp_path / "b.yaml").write_text("seed: 2\nepochs: 7\nenv_args: {max_episode_steps: 20}\n")

    cli_json("train", "-c", "a.toml", "-c", "b.yaml", "--set", "epochs=1", "--steps", "64", "--out", "run")

    settings = record_of("run")["settings"]
    assert (settings["gamma"], settings["seed"], settings["epochs"]) == (0.5, 2, 1)
    assert settings["env_args"] == {"g": 5, "max_episode_steps": 20}
    assert settings["rollout_steps"] == presets_of("ppo")["pendulum"]["rollout_steps"]
    assert settings["value_weight"] == whyrl.PPOSettings().value_weight


@pytest.mark.parametrize("algorithm", FOR_DISCRETE)
def test_the_saved_settings_reproduce_the_run_and_another_seed_does_not(algorithm):
    cli_json(
        "train", algorithm, "cartpole", "--steps", 400, "--seed", 5, "--out", "a", *tiny_flags(algorithm)
    )

    assert_same_state("a", whyrl.train(config="a/run.json", out="b", progress=False))
    with pytest.raises(AssertionError):
        assert_same_state("a", whyrl.train(config="a/run.json", seed=6, out="c", progress=False))


def test_a_settings_object_overrides_the_preset_only_where_it_sets_a_field():
    run = whyrl.train(
        env="CartPole-v1", settings=whyrl.DQNSettings(n_step=2, eval_episodes=1), steps=8, progress=False
    )

    settings = whyrl.load(run).settings
    assert (settings.n_step, settings.steps) == (2, 8)
    assert (
        settings.exploration_repeat
        == presets_of("dqn")["cartpole"]["exploration_repeat"]
        != whyrl.DQNSettings().exploration_repeat
    )
    with pytest.raises(whyrl.InputError, match="DQNSettings are for dqn"):
        whyrl.train("ppo", "cartpole", settings=whyrl.DQNSettings())


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_presets_are_valid_and_every_schedule_is_live(algorithm):
    settings_class = ALGORITHMS[algorithm].settings
    for env, preset in presets_of(algorithm).items():
        assert env in (*ENVIRONMENTS, "atari", "openspiel:2048")
        validate(settings_class, preset)
    for preset in named_presets_of(algorithm).values():
        validate(settings_class, preset)
    assert {
        key for key, field in settings_class.model_fields.items() if "parse_schedule" in repr(field)
    } <= set(settings_class.LIVE)


def test_a_schedule_that_a_users_settings_add_is_live():
    class Mine(Settings):
        epsilon: Annotated[Schedule, scheduled(0, 1)] = 0.1
        noise: Annotated[Schedule, scheduled(0, 1)] | None = None
        width: int = 3

    assert Mine.LIVE == ("learning_rate", "epsilon", "noise")


def test_schedules_follow_steps_or_else_the_clock():
    falling = [[0, 1e-3], ["100%", 0]]
    by_steps = metrics_of(train_tiny("ppo", Walk, "a", steps=640, learning_rate=falling), "learning_rate")
    timed = train_tiny("ppo", Walk, "b", steps=None, minutes=0.04, learning_rate=falling, eval_every=None)

    assert by_steps == {step: pytest.approx(1e-3 * (1 - step / 640)) for step in range(64, 641, 64)}
    assert record_of(timed)["settings"]["steps"] is None
    rates = list(metrics_of(timed, "learning_rate").values())
    assert rates == sorted(rates, reverse=True)
    assert rates[-1] < rates[0] / 2


@pytest.mark.parametrize(
    ("algorithm", "setting", "requirement"),
    [
        ("dqn", {"temperature": 5}, "exploration=boltzmann"),
        ("ppo", {"unroll_steps": 4}, "a GRU"),
        ("ppo", {"layer_norm": True}, "images"),
        ("ppo", {"initial_std": 2}, "continuous actions"),
        ("ppo", {"encoder_args": {"width": 3}}, "an encoder"),
        ("alphazero", {"gate_games": 4}, "gate_every"),
        ("muzero", {"dirichlet_alpha": 1}, "search=puct"),
    ],
)
def test_a_setting_that_can_have_no_effect_is_refused(algorithm, setting, requirement):
    with pytest.raises(whyrl.InputError, match=f"{next(iter(setting))} has no effect without {requirement}"):
        train_tiny(algorithm, "cartpole", **setting)


@pytest.mark.parametrize(
    "settings",
    [{"action_grid": 3}, {"unroll_steps": 4, "rnn_hidden_size": 0}],
)
def test_a_setting_that_other_runs_may_need_only_gets_a_warning(settings, caplog):
    resolved(env="cartpole")
    assert "no effect" not in caplog.text

    resolved(env="cartpole", **settings)
    assert f"{next(iter(settings))} has no effect" in caplog.text


def test_a_live_change_that_would_do_nothing_is_refused():
    train_tiny("dqn", "cartpole", steps=64)

    with pytest.raises(whyrl.InputError, match="temperature has no effect"):
        whyrl.resume("run", steps=128, settings={"temperature": 1})
    changes = {"temperature": 1, "exploration": "boltzmann"}
    assert whyrl.resume("run", steps=128, settings=changes, progress=False).steps == 128
