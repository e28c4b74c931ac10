import numpy as np
import pytest
from helpers import assert_same_state, cli_json, metrics_of, record_of, tiny_flags, train_tiny
from sample_envs import Walk

import whyrl
from whyrl.catalog import ALGORITHMS, ENVIRONMENTS
from whyrl.config.validation import validate
from whyrl.core.schedules import Progress, parse_schedule, to_absolute_steps, value_at
from whyrl.presets import named_presets_of, presets_of
from whyrl.training.run_setup import merge_user_settings, resolve_setup


def resolved(**given):
    return resolve_setup(merge_user_settings([], given)).settings


@pytest.mark.parametrize(
    ("given", "says"),
    [
        ({"learnig_rate": 1e-3}, "no setting 'learnig_rate'. Did you mean learning_rate?"),
        ({"Gamma": 0.9}, "Did you mean gamma?"),
        ({"ent_coef": 0.1}, "Did you mean entropy_weight?"),
        (
            {"buffer_size": 10},
            "buffer_size is a setting of alphazero, attention-dqn, causal-ppo, dqn and muzero, not of ppo",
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
def test_a_bad_setting_is_refused_by_name(given, says):
    with pytest.raises(whyrl.InputError) as refused:
        resolved(env="pendulum", **given)

    assert says in str(refused.value)


def test_numbers_as_people_write_them():
    settings = resolved(env="cartpole", learning_rate="3e-4", steps="1e6", seed=np.int64(3), hidden="32,16")

    assert (settings.learning_rate, settings.steps, settings.seed, settings.hidden) == (
        3e-4,
        10**6,
        3,
        (32, 16),
    )


def test_schedules_join_their_points_and_hold_their_ends():
    by_step = parse_schedule([[100, 1.0], [200, 0.5], [200, 0.2], [400, 0.0]], low=0, high=1)
    by_share = parse_schedule([[0, 1.0], ["50%", 0.0]], low=0, high=1)

    assert [value_at(by_step, Progress(step, None)) for step in (0, 150, 200, 300, 999)] == [
        1,
        0.75,
        0.2,
        0.1,
        0,
    ]
    assert (
        value_at(by_share, Progress(100, 800))
        == value_at(to_absolute_steps(by_share, 800), Progress(100, 5))
        == 0.75
    )
    assert value_at(by_share, Progress(10**6, None, time_fraction=0.25)) == 0.5


def test_layers_in_order(tmp_path):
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


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_the_saved_settings_reproduce_the_run_and_another_seed_does_not(algorithm):
    cli_json(
        "train", algorithm, "cartpole", "--steps", 400, "--seed", 5, "--out", "a", *tiny_flags(algorithm)
    )

    assert_same_state("a", whyrl.train(config="a/run.json", out="b", progress=False))
    with pytest.raises(AssertionError):
        assert_same_state("a", whyrl.train(config="a/run.json", seed=6, out="c", progress=False))


def test_typed_settings_leave_the_preset_in_force_where_they_are_silent():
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
    kind = ALGORITHMS[algorithm].settings
    for env, preset in presets_of(algorithm).items():
        assert env in (*ENVIRONMENTS, "atari")
        validate(kind, preset)
    for preset in named_presets_of(algorithm).values():
        validate(kind, preset)
    assert {key for key, field in kind.model_fields.items() if "parse_schedule" in repr(field)} <= set(
        kind.LIVE
    )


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
    ("algorithm", "setting", "needs"),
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
def test_a_setting_that_can_have_no_effect_is_refused(algorithm, setting, needs):
    with pytest.raises(whyrl.InputError, match=f"{next(iter(setting))} has no effect without {needs}"):
        train_tiny(algorithm, "cartpole", **setting)


@pytest.mark.parametrize(
    "settings",
    [{"action_grid": 3}, {"unroll_steps": 4, "rnn_hidden_size": 0}],
)
def test_a_shared_or_switched_off_setting_is_named(settings, caplog):
    train_tiny("ppo", "cartpole", "plain", steps=4)
    assert "no effect" not in caplog.text

    train_tiny("ppo", "cartpole", steps=4, **settings)
    assert f"{next(iter(settings))} has no effect" in caplog.text


def test_a_live_change_that_would_do_nothing_is_refused():
    train_tiny("dqn", "cartpole", steps=64)

    with pytest.raises(whyrl.InputError, match="temperature has no effect"):
        whyrl.resume("run", steps=128, settings={"temperature": 1})
    changes = {"temperature": 1, "exploration": "boltzmann"}
    assert whyrl.resume("run", steps=128, settings=changes, progress=False).steps == 128
