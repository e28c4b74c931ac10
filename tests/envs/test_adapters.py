"""Environments in other libraries' styles: each trains to the right result, or is refused with a reason."""

import sys
from functools import partial

import gymnasium
import habits
import numpy as np
import pytest
import sample_envs
from gymnasium import spaces
from helpers import (
    TINY,
    WITHOUT_RULES,
    cli,
    cli_json,
    needs_typed_discrete,
    open_env,
    record_of,
    state_of,
    train_tiny,
)

import whyrl
from whyrl.analysis.env_checker import check_env
from whyrl.catalog.environments import declare_environment, find_environment
from whyrl.core.spaces.observations import ObservationLayout
from whyrl.core.spaces.tree import space_from_json, space_to_json


@pytest.mark.parametrize(
    ("algorithm", "env"), [*((name, habits.Gates) for name in WITHOUT_RULES), ("ppo", habits.NestedGates)]
)
def test_a_mask_in_the_observation_holds_in_training_evaluation_and_acting(algorithm, env):
    run = train_tiny(algorithm, env, steps=200)  # The environment raises on an illegal action.
    agent, gates = whyrl.load(run), env()

    assert run.mean_return == whyrl.evaluate("random", env, episodes=5).mean_return == 5
    for seed in range(10):
        agent.reset()
        assert agent.act(gates.reset(seed=seed)[0]) == gates.open


def salaries(*pays):
    return [partial(habits.Salary, pay) for pay in pays]


@pytest.mark.parametrize("kind", [gymnasium.vector.SyncVectorEnv, habits.DummyVecEnv])
@pytest.mark.parametrize("as_instance", [False, True])
def test_every_member_of_a_vector_environment_is_trained_on_and_scored(kind, as_instance):
    env = kind(salaries(1, 2, 3)) if as_instance else lambda: kind(salaries(1, 2, 3))
    run = train_tiny("dqn", env, steps=128)

    assert set(state_of(run)["training/agent/replay/table/reward"]) == {1, 2, 3}
    assert sorted(whyrl.evaluate(run, episodes=6).returns) == [5, 5, 10, 10, 15, 15]


def edited_after_construction():
    env = habits.CopiedByArguments()
    env.pay = 3.0
    return env


@pytest.mark.parametrize(
    ("make", "num_envs"),
    [(partial(habits.Salary, 3), 4), (partial(habits.Locked, 3), 1), (edited_after_construction, 1)],
    ids=["copied", "cannot be copied", "copied wrongly"],
)
def test_an_instance_trains_as_it_was_given(make, num_envs):
    run = train_tiny("ppo", make(), steps=128)

    assert (run.mean_return, record_of(run)["settings"]["num_envs"]) == (15, num_envs)
    assert whyrl.evaluate(run, episodes=3).returns == [15] * 3


def constructor_of_one_object():
    env = habits.Salary()
    return lambda: gymnasium.wrappers.TimeLimit(env, 50)


@pytest.mark.parametrize(
    "env", [habits.Alone, habits.GlobalClock, constructor_of_one_object()], ids=["alone", "global", "same"]
)
def test_training_and_evaluation_take_turns_on_a_single_instance(env, caplog):
    run = train_tiny("dqn", env, steps=140, eval_every=64, buffer_size=200)
    table = {key: state_of(run)[f"training/agent/replay/table/{key}"] for key in ("first", "terminated")}

    assert "num_envs is 1, because" in caplog.text
    assert run.mean_return == 5
    assert table["first"].tolist() == [step % 5 == 0 for step in range(128)]
    assert table["terminated"].tolist() == [step % 5 == 4 for step in range(128)]
    assert whyrl.resume(run, steps=200, progress=False).mean_return == 5
    assert whyrl.evaluate(run, episodes=3).returns == [5] * 3
    assert not habits.Alone.is_open


def test_each_worker_holds_one_instance_if_a_process_can_have_only_one():
    run = train_tiny("ppo", habits.Alone, steps=64, workers=2)

    assert (run.mean_return, record_of(run)["settings"]["num_envs"]) == (5, 2)


def test_the_old_gym_api_is_seeded_and_tells_truncation_from_termination():
    with open_env(habits.OldStyle, num_envs=2)[0] as env:
        assert env.reset(3).obs[:, 1].tolist() == pytest.approx([0.3, 0.4])
        env.step(np.array([[0], [1]]))
        step = env.step(np.array([[0], [0]]))

    assert (step.truncated.tolist(), step.terminated.tolist()) == ([True, False], [False, True])


@pytest.mark.parametrize("name", ["OldStep", "OldReset", "ResetWithoutSeed"])
def test_an_old_style_reset_or_step_works_alone_and_follows_the_seed(name):
    report = cli_json("check", f"{sample_envs.__file__}:{name}")

    assert (report["ok"], report["seeding_works"]) == (True, True)


def test_an_environment_of_the_gym_package_plays_as_gymnasiums_does():
    pytest.importorskip("gym")
    old, new = (whyrl.evaluate("first", env, episodes=5) for env in ("gym:CartPole-v1", "CartPole-v1"))
    import gym

    assert old.returns == new.returns == whyrl.evaluate("first", gym.make("CartPole-v1"), episodes=5).returns


def test_stock_minigrid_trains_and_its_agent_takes_raw_observations():
    pytest.importorskip("minigrid")
    agent = whyrl.load(train_tiny("ppo", "minigrid:MiniGrid-Fetch-5x5-N2-v0", steps=64, max_episode_steps=9))
    observation = gymnasium.make("MiniGrid-Fetch-5x5-N2-v0").reset(seed=0)[0]
    other = observation | {"mission": "fetch a purple elephant"}

    assert agent.inspect(observation)["value"] != agent.inspect(other)["value"]


def encoded(space, value, **options):
    layout = ObservationLayout(space_from_json(space_to_json(space)), **options)
    return layout.encode_batch([value])[0].tolist()


def test_sequences_and_graphs_are_padded_with_a_presence_flag():
    item = spaces.Box(0, 9, (1,))
    graph = spaces.GraphInstance(np.float32([[7], [8]]), np.array([1]), np.array([[1, 0]]))

    assert encoded(spaces.Sequence(spaces.Discrete(2)), (1, 0), max_items=3) == [1, 0, 1, 1, 1, 0, 0, 0, 0]
    assert encoded(spaces.Sequence(item, stack=True), np.float32([[4]]), max_items=2) == [1, 4, 0, 0]
    assert encoded(spaces.Sequence(item), (), max_items=1) == [0, 0]
    assert encoded(spaces.Graph(item, spaces.Discrete(2)), graph, max_items=2) == (
        [1, 7, 1, 8] + [1, 1, 0, 0, 1] + [0] * 35
    )
    with pytest.raises(whyrl.InputError, match=r"2 nodes, and the limit is 1\. Raise max_items"):
        encoded(spaces.Graph(item, None), graph, max_items=1)


@pytest.mark.parametrize("algorithm", ["ppo", "attention-dqn", "muzero"])
def test_spaces_of_varying_size_train_and_load(algorithm):
    item = spaces.Box(0, 1, (2,))
    space = spaces.Dict(orders=spaces.Sequence(item), map=spaces.Graph(item, None), note=spaces.Text(8))
    env = partial(sample_envs.AnySpaces, space, spaces.Discrete(2))

    agent = whyrl.load(train_tiny(algorithm, env, steps=128, max_items=50))

    assert agent.act(env().reset(seed=0)[0]) in (0, 1)


@pytest.mark.parametrize("pixel", [0.9, 300, -1])
def test_pixels_that_a_space_of_bytes_cannot_hold_are_refused(pixel):
    layout = ObservationLayout(spaces.Box(0, 255, (8, 8, 1), np.uint8))

    assert layout.encode_batch([np.full((8, 8, 1), 7.0)]).tolist() == [[7] * 64]
    for batch in ([np.full((8, 8, 1), pixel)], np.full((1, 8, 8, 1), pixel)):
        with pytest.raises(whyrl.InputError, match=f"holds {pixel}, but its space declares uint8"):
            layout.encode_batch(batch)


@pytest.mark.parametrize(
    ("shape", "is_clear"),
    [
        *((shape, False) for shape in [(8, 6, 7), (14, 10, 9), (6, 7, 12), (6, 6, 7)]),
        *(
            (shape, True)
            for shape in [(2, 6, 7), (6, 7, 2), (10, 10, 6), (17, 9, 9), (4, 21, 16), (21, 16, 3)]
        ),
    ],
)
@pytest.mark.slow
def test_a_board_whose_channels_could_be_at_either_end_needs_a_layout(shape, is_clear):
    env = partial(sample_envs.AnySpaces, spaces.Box(0, 1, shape), spaces.Discrete(2))
    if not is_clear:
        with pytest.raises(whyrl.InputError, match="image_layout=chw or"):
            train_tiny("ppo", env, steps=4)
        assert "image_layout=chw or" in check_env(env, {}).problems[0]

    settings = {} if is_clear else {"image_layout": "chw"}
    assert train_tiny("ppo", env, steps=4, **settings).steps == 4


@pytest.mark.parametrize("wrapper", ["NormalizeObservation", "NormalizeReward"])
def test_a_normalising_wrapper_is_refused_by_train_eval_and_check(wrapper, tmp_path):
    make = f"lambda: gymnasium.wrappers.TimeLimit(gymnasium.wrappers.{wrapper}(Cue()), 9)"
    (tmp_path / f"{wrapper}.py").write_text(f"import gymnasium\nfrom habits import Cue\nmake = {make}\n")

    for command in (["train", "ppo"], ["eval", "random", "--env"], ["check"]):
        result = cli(*command, f"{wrapper}.py:make")
        assert result.exit_code == 2
        assert wrapper in result.stderr


class Weather(habits.Cue):
    def __init__(self, wind: bool = False, rain=True, mode="on", extra=None, parts: dict[str, bool] = {}): ...  # noqa: B006


class ForwardsArguments(Weather):
    def __init__(self, **options):
        super().__init__(**options)


@pytest.mark.parametrize("env", [Weather, ForwardsArguments])
def test_yes_and_no_become_booleans_only_for_boolean_constructor_arguments(env):
    def parsed_args(**args):
        return find_environment(declare_environment(env), args).args

    assert parsed_args(wind="no", rain="Off", mode="off", extra="maybe", parts={"a": "yes"}) == (
        {"wind": False, "rain": False, "mode": "off", "extra": "maybe", "parts": {"a": True}}
    )
    with pytest.raises(whyrl.InputError, match="wind should be true or false"):
        parsed_args(wind="nope")
    with pytest.raises(whyrl.InputError, match="extra=no could be a switch or a word"):
        parsed_args(extra="no")
    assert parsed_args(extra="str:no") == {"extra": "no"}


def test_no_becomes_false_for_a_boolean_argument_of_a_gymnasium_id():
    assert find_environment("FrozenLake-v1", {"is_slippery": "no"}).args == {"is_slippery": False}


@needs_typed_discrete
def test_the_dtype_of_a_discrete_space_is_kept():
    space = spaces.Discrete(3, dtype=np.int32)
    run = train_tiny("ppo", partial(sample_envs.AnySpaces, space, space), steps=64)

    assert whyrl.load(run).action_space == space
    assert whyrl.evaluate(run, episodes=1).lengths == [7]


def test_max_episode_steps_of_minus_one_removes_the_time_limit():
    env_factory = find_environment("MountainCar-v0", {"max_episode_steps": -1})

    assert env_factory.max_episode_steps is None
    assert whyrl.evaluate(
        "first", "MountainCar-v0", env_args=env_factory.args, max_episode_steps=300, episodes=1
    ).lengths == [300]


@pytest.mark.parametrize("name", ["Breakout-v4", "Pong-v0"])
def test_old_atari_ids_are_found(name):
    assert whyrl.evaluate("first", name, max_episode_steps=3, episodes=1).lengths == [3]


def test_a_replay_keeps_discrete_observations_as_indices():
    settings = TINY["dqn"] | {"buffer_size": 2000, "novelty": False}
    run = whyrl.train("dqn", "Taxi", steps=2000, settings=settings, progress=False)

    assert (run.path / "checkpoint.safetensors").stat().st_size < 500_000  # One-hot, they alone are 8 MB.


def test_unpacking_restores_packed_one_hot_observations():
    space = spaces.Tuple(
        [spaces.Discrete(9, start=2), spaces.Box(-5, 5, (2,)), spaces.MultiDiscrete([3, 20])]
    )
    opened, env_spaces = open_env(
        partial(sample_envs.AnySpaces, space, spaces.Discrete(2)), frame_stack=2, num_envs=30
    )
    with opened as env:
        env.reset(0)
        obs = env.step(np.zeros((30, 1), int)).obs

    assert env_spaces.packing.pack(obs).shape == (30, 10)
    assert np.array_equal(env_spaces.packing.unpack(env_spaces.packing.pack(obs)), obs)


def test_a_class_that_is_defined_again_does_not_get_the_old_single_instance(monkeypatch):
    for pay in (1.0, 2.0):
        redefined = type(
            "Again", (habits.Alone,), {"reward": lambda _, action, pay=pay: pay, "__module__": "__main__"}
        )
        monkeypatch.setattr(sys.modules["__main__"], "Again", redefined, raising=False)
        monkeypatch.setattr(sys.modules["__main__"], "__file__", "", raising=False)

        assert whyrl.evaluate("first", redefined, episodes=1).returns == [5 * pay]


def test_a_normalising_wrapper_on_any_member_of_a_vector_environment_is_refused():
    members = [habits.Cue, lambda: gymnasium.wrappers.NormalizeReward(habits.Cue())]

    with pytest.raises(whyrl.InputError, match="NormalizeReward"):
        train_tiny("ppo", habits.DummyVecEnv(members))


def test_an_old_style_id_of_the_gym_package_keeps_its_time_limit():
    gym = pytest.importorskip("gym")

    class Old(gym.Env):
        observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2)

        def reset(self):
            return np.zeros(1, np.float32)

        def step(self, action):
            return np.zeros(1, np.float32), 1.0, False, {}

    gym.register("OldStyle-v0", entry_point=Old, max_episode_steps=3)

    assert whyrl.evaluate("first", "OldStyle-v0", episodes=2).returns == [3, 3]
