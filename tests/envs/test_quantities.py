"""Whole-number actions that are learned as quantities: their layout, their detection, and every use."""

import json

import numpy as np
import pytest
from gymnasium import spaces
from helpers import cli_json, train_tiny

import whyrl
from whyrl import InputError
from whyrl.analysis.env_checker import check_env
from whyrl.core.spaces.actions import ActionLayout
from whyrl.envs.inspection.quantities import is_smooth
from whyrl.training.run_setup import resolve_setup
from whyrl.training.user_settings import merge_user_settings

SHOP = "sample_quantities:Shop"


def setup_of(algorithm="ppo", *, settings=None, **env_args):
    given = {"algorithm": algorithm, "env": SHOP, "env_args": env_args, "workers": 0, **(settings or {})}
    return resolve_setup(merge_user_settings([], given))


@pytest.mark.parametrize(
    "space",
    [
        spaces.Discrete(5, start=-1),
        spaces.MultiDiscrete([5], start=[-1]),
        spaces.Box(-1, 3, (1,), np.int16),
        spaces.Box(-1, 3, (), np.int64),
    ],
    ids=str,
)
def test_each_value_of_a_quantity_has_an_equal_share_of_the_range(space):
    layout = ActionLayout(space, ordered=True)
    rows = np.linspace(-1, 1, 100, dtype=np.float32)[:, None]

    values = layout.to_env_values(rows)

    assert values.ravel().tolist() == np.repeat([-1, 0, 1, 2, 3], 20).tolist()
    assert all(space.contains(action) for action in layout.decode(9 * rows))
    assert np.array_equal(layout.to_env_values(layout.from_env_values(values)), values)


def test_a_full_byte_does_not_overflow_and_an_infinite_bound_is_not_scaled():
    ends = np.float32([[-1], [1], [7]])
    byte, unbounded = spaces.Box(0, 255, (1,), np.uint8), spaces.Box(0, np.inf, (1,), np.int64)

    assert np.ravel(ActionLayout(byte, ordered=True).decode(ends)).tolist() == [0, 255, 255]
    assert np.ravel(ActionLayout(unbounded, ordered=True).decode(ends)).tolist() == [0, 1, 7]


@pytest.mark.parametrize(
    ("env_args", "expected"),
    [
        ({"space": "box"}, True),
        ({"space": "box", "masked": True}, False),
        ({}, True),
        ({"size": 16}, True),
        ({"size": 8}, False),
        ({"masked": True}, False),
        ({"space": "multi"}, True),
        ({"space": "dict"}, ("order",)),
        ({"size": 400, "order": "two digits"}, False),
        ({"order": "two groups"}, False),
        ({"order": "drifting"}, False),
        *(({"order": seed, "size": size}, False) for seed in range(4) for size in (16, 101)),
        ({"order": 0, "space": "multi"}, False),
    ],
    ids=str,
)
def test_actions_are_ordered_only_where_the_type_or_the_behaviour_says_so(env_args, expected):
    assert setup_of(**env_args).settings.ordered_actions == expected


def test_choices_that_are_listed_by_kind_are_not_smooth():
    value = np.arange(24.0)[None, :, None]
    kinds, flags = (value // 8).repeat(18, 2), value == [3, 11, 19]

    assert is_smooth(np.dstack((abs(value - 9), kinds)))
    assert not is_smooth(np.dstack((abs(value - 9), kinds, flags)))


def test_the_setting_overrides_the_probe_and_dqn_keeps_its_choices():
    def described(*arguments, **keywords):
        return setup_of(*arguments, **keywords).env_spaces.actions.describe()

    assert described("sac", space="box") == "1 quantity"
    assert described("sac", order=0, settings={"ordered_actions": True}) == "1 quantity"
    assert described(space="box", settings={"ordered_actions": False}) == "101 choices"
    assert described(space="dict", settings={"ordered_actions": "sign"}) == "101 choices, 1 quantity"
    assert described("dqn", space="box") == "101 choices"
    assert "sac" in check_env(SHOP, {}).algorithms


@pytest.mark.parametrize(
    ("algorithm", "env", "env_args", "ordered", "message"),
    [
        ("dqn", SHOP, {}, True, "ordered_actions has no effect"),
        ("ppo", "pendulum", {}, True, "ordered_actions has no effect"),
        ("ppo", SHOP, {"space": "dict"}, "ordre", "Did you mean .?order"),
        ("ppo", SHOP, {"masked": True}, True, "A quantity cannot be masked"),
        ("sac", SHOP, {}, False, "--set ordered_actions=true"),
    ],
)
def test_a_wrong_use_of_the_setting_is_refused(algorithm, env, env_args, ordered, message):
    with pytest.raises(InputError, match=message):
        whyrl.train(algorithm, env, env_args=env_args, settings={"ordered_actions": ordered}, progress=False)


def test_ppo_learns_a_quantity_which_stays_in_its_space_wherever_the_agent_acts():
    onnxruntime = pytest.importorskip("onnxruntime")
    run = train_tiny("ppo", SHOP, steps=4000, learning_rate=3e-3, gamma=0.0, epochs=4)
    agent, space = whyrl.load(run.path), spaces.Discrete(101)
    obs = np.float32([30, 0])

    order = agent.act(obs)
    whyrl.export(run.path, "shop.onnx")
    exported = onnxruntime.InferenceSession("shop.onnx").run(["action"], {"observation": obs[None]})[0][0]

    assert space.contains(order)
    assert space.contains(exported)
    assert exported == order == pytest.approx(30, abs=4)
    # The shop refuses any action outside its space.
    assert whyrl.evaluate(run.path, episodes=5).mean_return > -40
    assert cli_json("play", SHOP, "--p1", run.path)["finished"]
    small = {"steps": 400, "model_updates": 100, "world_model": "dense", "ensemble_size": 2, "draws": 2}
    explanation = whyrl.explain(run.path, step=1, why_not=100, verify=True, settings=small, progress=False)
    assert explanation.data["verified"]["return_gap"] > 30


def test_a_run_without_the_setting_keeps_its_choices_and_so_does_one_that_starts_from_it():
    run = train_tiny("ppo", SHOP, env_args={"space": "box"}, steps=64, ordered_actions=False)
    record = json.loads((run.path / "run.json").read_text())
    del record["settings"]["ordered_actions"]
    (run.path / "run.json").write_text(json.dumps(record))

    whyrl.resume(run.path, steps=128, progress=False)
    child = train_tiny("ppo", SHOP, "child", steps=64, start_from=str(run.path))

    for path in (run.path, child.path):
        assert len(whyrl.load(path).inspect(np.float32([30, 0]))["probabilities"]) == 101
