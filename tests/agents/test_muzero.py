import gc

import gymnasium
import numpy as np
import probes
import pytest
import sample_envs
import sample_games
import torch
from gymnasium import spaces
from helpers import (
    assert_same_state,
    cli,
    cli_json,
    ctrl_c_at,
    differing_state,
    game_of,
    metrics_of,
    open_env,
    position_after,
    train_tiny,
)
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import whyrl
from whyrl.agents.muzero.batch import make_unroll_batch
from whyrl.agents.muzero.losses import Unroller
from whyrl.agents.muzero.open_loop import OpenLoopPolicy
from whyrl.agents.muzero.policy import MuZeroPolicy, TorchLatentNetworks
from whyrl.agents.muzero.support import Support, inverse_value_transform, value_transform
from whyrl.agents.search_based.targets import SearchReplayBuffer, SearchTargets, make_search_targets
from whyrl.core.records import View
from whyrl.core.rules import PlanningState
from whyrl.nets.optimizer import Adam
from whyrl.rollout.collector import Collector
from whyrl.search.base import SearchAlgorithm, SearchResult
from whyrl.search.latent_model import LatentModel, support_to_scalar
from whyrl.search.mcts import search

SMALL_TOWER = {"blocks": 1, "channels": 4}


def test_the_transform_has_the_papers_values_and_is_undone():
    numbers = np.array([-300, -3, 0, 0.5, 3, 99])

    assert value_transform(numbers)[[1, 2, 4, 5]] == pytest.approx([-1.003, 0, 1.003, 9.099])
    assert inverse_value_transform(value_transform(numbers)) == pytest.approx(numbers, abs=1e-9)


@pytest.mark.parametrize("size", [1, 3, 20])
def test_bins_give_back_a_number_and_the_true_mean_of_several(size):
    support, numbers = Support(size), np.array([-1.5, -0.37, 0, 1e-3, 1, 1.5])

    def read(shares):
        return support_to_scalar(np.log(shares + np.float32(1e-30)), 0, support.bins)

    assert read(support.two_hot(numbers)) == pytest.approx(numbers, abs=1e-6)
    assert read(support.two_hot(numbers).mean(0, keepdims=True)) == pytest.approx(numbers.mean(), abs=1e-6)
    assert read(support.two_hot(np.array([-9.0, 9.0]))) == pytest.approx([-1.5, 1.5])
    assert np.count_nonzero(support.two_hot(numbers), axis=1).max() == 2


class Stairs(gymnasium.Env):
    """It observes how many steps it has taken, earns 1, 2 and 4, and ends."""

    observation_space, action_space = spaces.Box(0, 3, (1,)), spaces.Discrete(2)

    def __init__(self, cut_off=False):
        self.cut_off = cut_off

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return probes.at(0), {}

    def step(self, action):
        self.time += 1
        over = self.time == 3
        return probes.at(self.time), 2.0 ** (self.time - 1), over and not self.cut_off, over, {}


def lesson_of(env, moves, root, *, env_args=None, regret=0.0, capacity=100, **settings):
    """Of the second of two copies. Every search's value was 1000, and an observation x is worth 100 x."""
    common = {
        "gamma": 0.5,
        "regret_share": 1,
        "search_value_share": 0,
        "unroll_steps": 4,
        "random_opening": 0,
    } | settings
    opened, env_spaces = open_env(env, algorithm="muzero", env_args=env_args, num_envs=2, **common)
    settings = whyrl.MuZeroSettings(num_envs=2, rollout_steps=len(moves), buffer_size=capacity, **common)
    memory = SearchReplayBuffer(env_spaces, settings)
    with opened as batch:
        collector = Collector(batch, env_spaces, length=len(moves))
        collector.begin_episodes(batch.reset(0))
        for move in moves:
            memory.record(SearchTargets(np.eye(2)[[0, move]], np.full(2, 1000.0), np.array([0, regret])))
            stretch = collector.step(lambda _, move=move: np.array([[0], [move]]))
    memory.add(stretch)
    roots, rng = np.array([(2 * root + 1) % capacity]), np.random.default_rng(0)
    lesson = make_unroll_batch(memory, roots, settings, lambda obs: 100.0 * obs[:, 0], rng)
    return lesson._make(column[:, 0].squeeze().tolist() for column in lesson)


def test_a_reward_belongs_to_its_own_action_and_a_true_end_absorbs():
    lesson = lesson_of(Stairs, [0, 1, 0, 1, 1], root=1, n_step=1)

    assert (lesson.action[:2], lesson.reward) == ([1, 0], [2, 4, 0, 0])
    assert (lesson.value, lesson.has_value) == ([2 + 200 / 2, 4, 0, 0, 0], [True] * 5)
    assert (lesson.obs[:3], lesson.has_obs) == ([1, 2, 3], [True] * 3 + [False] * 2)
    assert lesson.policy == [[0, 1], [1, 0], [0, 0], [0, 0], [0, 0]]


def test_a_time_limit_is_bootstrapped_through_and_nothing_is_taught_beyond_it():
    lesson = lesson_of(Stairs, [0, 1, 0, 1, 1], root=1, env_args={"cut_off": True}, n_step=5)

    assert lesson.value[:2] == [2 + 4 / 2 + 300 / 4, 4 + 300 / 2]
    assert lesson.has_value == [True, True, False, False, False]


def test_a_lesson_stops_at_the_newest_step_in_a_ring_that_has_wrapped():
    lesson = lesson_of(Stairs, [0, 1, 0, 1, 1], root=3, capacity=9, n_step=5)

    assert (lesson.reward, lesson.value[:2]) == ([1, 2, 0, 0], [1 + 2 / 2 + 200 / 4, 2 + 200 / 2])
    assert lesson.has_value == [True, True, False, False, False]


def test_regrets_are_added_back_to_values_for_whoever_had_them_and_never_to_rewards():
    plain, mended, ignored, mixed = (
        lesson_of(sample_games.TwoInARow, [1, 0, 1], root=0, **settings)
        for settings in (
            {},
            {"regret": 8},
            {"regret": 8, "regret_share": 0},
            {"search_value_share": 0.1},
        )
    )

    assert plain.value == ignored.value == [-1 + 4 / 2 - 1 / 4, 4 - 1 / 2, 1, 0, 0]
    assert mended.value == [7 + 12 / 2 - 9 / 4, 12 - 9 / 2, 9, 0, 0]
    assert mixed.value[2:] == pytest.approx([0.9 + 100, 0, 0])
    assert (mended.reward, mended.turn_passes[:2]) == ([-1, 4, 1, 0], [False, True])


def test_the_regret_of_an_untried_action_is_that_of_the_worst_tried():
    found = SearchResult(None, None, np.full(3, 0.5), None, np.array([[0.5, 0.25, np.nan]] * 3), None)

    assert make_search_targets(found, np.arange(3), 4.0).regret.tolist() == [0, 1, 1]


def scrambled_policy(env, **settings):
    opened, env_spaces = open_env(env, algorithm="muzero", num_envs=9, **settings)
    torch.manual_seed(0)
    policy = MuZeroPolicy(env_spaces, whyrl.MuZeroSettings(hidden=[16], latent_size=6, **settings))
    policy.network.flat.normal_(0, 0.5)
    policy.reward_scale, policy.return_scale = 2.0, 5.0
    with opened as batch:
        return policy, env_spaces, batch.reset(0)


@pytest.mark.parametrize("gumbel", [False, True])
@pytest.mark.parametrize(
    ("env", "settings"),
    [("acrobot", {"activation": "tanh"}), ("tictactoe", {"support_size": 0, "activation": "relu"})],
)
def test_the_compiled_search_finds_what_torch_does_one_simulation_at_a_time(env, settings, gumbel):
    policy, _, view = scrambled_policy(env, **settings)
    compiled, legal = policy.latent_networks, view.legal & (np.arange(view.legal.shape[1]) != 1)
    in_torch = TorchLatentNetworks(policy.network, compiled.reward_bins, compiled.value_bins)
    latent = policy.represent(view.obs)

    ours, theirs = (
        search(LatentModel(one, latent, legal), SearchAlgorithm(25, gumbel)) for one in (compiled, in_torch)
    )

    assert np.array_equal(ours.visit_counts, theirs.visit_counts)
    np.testing.assert_allclose(ours.q_values, theirs.q_values, rtol=1e-3, atol=1e-4)
    assert ours.visit_counts[~legal].sum() == 0


@pytest.mark.parametrize("search", ["gumbel", "puct"])
def test_it_learns_a_game_whose_turns_do_not_alternate(search):
    settings = {
        "search": search,
        "play_search": search,
        "num_envs": 16,
        "hidden": [32],
        "latent_size": 8,
        "gamma": 1,
    }
    settings |= {"batch_size": 32, "updates_per_rollout": 6, "learning_starts": 0}
    settings |= {
        "learning_rate": [[0, 0.01], ["100%", 0]],
        "epsilon": 0.3,
        "regret_share": 1,  # With less, the value keeps part of what exploring gave away.
        "unroll_steps": 3,
        "buffer_size": 500,
        "opponents": ["first"],
        "reanalyse": 1,
    }
    run = whyrl.train("muzero", sample_games.TwoInARow, steps=2400, settings=settings, progress=False)

    found = whyrl.load(run, simulations=200).inspect(np.zeros(3), [1, 1])

    assert found["action"] == 1
    assert found["network_value"] == pytest.approx(-1 + 4 - 1, abs=0.5)
    assert found["q_values"][0] < 0 < found["q_values"][1]


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("tictactoe", {"search": "puct", "num_sampling_moves": 3, "decoder": True}),
        ("hex", SMALL_TOWER | {"env_args": {"boardsize": 4}, "decoder": True, "threads": 2}),
    ],
    ids=["puct", "residual"],
)
def test_stopping_and_resuming_a_game_changes_nothing(env, settings):
    straight = train_tiny("muzero", env, "a", **settings)

    with ctrl_c_at(Collector, "step", call=37):
        train_tiny("muzero", env, "b", **settings)
    with ctrl_c_at(Adam, "step", call=3):
        whyrl.resume("b", progress=False)

    assert_same_state(straight, whyrl.resume("b", progress=False))


class LargePicture(probes.CueInAnImage):
    observation_space = spaces.Box(0, 255, (40, 50, 3), np.uint8)

    def see(self):
        return np.full((40, 50, 3), 255 * self.cue, np.uint8)


@pytest.mark.parametrize(("env", "is_noise"), [(LargePicture, False), (sample_envs.everything, True)])
def test_pixels_are_stacked_encoded_and_decoded_unless_they_are_noise(env, is_noise):
    settings = SMALL_TOWER | {"decoder": True, "frame_stack": 2, "action_grid": 2, "updates_per_rollout": 10}
    run = train_tiny("muzero", env, **settings)

    first, *_, last = metrics_of(run, "decoder_loss").values()
    assert last > 1 / 12 if is_noise else last < 0.8 * first  # That is the variance of uniform noise.


SWITCHES = {
    "search": "puct", "simulations": 9, "unroll_steps": 3, "consistency_weight": 0, "decoder_weight": 0.5,
    "policy_target_temperature": 3, "reanalyse": 1, "regret_share": 0, "target_update_every": 1000,
    "n_step": 1, "epsilon": 0.5, "value_weight": 0, "prioritized": True, "search_value_share": 0.2,
    "normalize_rewards": False,
}  # fmt: skip


def test_each_setting_changes_what_is_learned():
    def changes(env, key, value):
        switched = train_tiny("muzero", env, key, steps=200, **{key: value})
        return any("policy/network/module" in name for name in differing_state(env, switched))

    for env in ("pendulum", "tictactoe"):
        train_tiny("muzero", env, env, steps=200)

    assert [key for key, value in SWITCHES.items() if not changes("pendulum", key, value)] == []
    assert changes("tictactoe", "symmetries", False)


def test_a_decoder_of_weight_zero_learns_and_leaves_the_model_alone():
    def weights(decoder_weight, part):
        policy, env_spaces, view = scrambled_policy("acrobot", decoder=True)
        settings = whyrl.MuZeroSettings(decoder=True, decoder_weight=decoder_weight)
        states = policy.network.forward(view.obs)[0]
        Unroller(policy, env_spaces, settings).decoding_errors(states, view.obs).sum().backward()
        return next(policy.network.module[part].parameters()).grad

    assert not weights(0, "representation").any()
    assert weights(0, "decoder").any()
    torch.testing.assert_close(weights(0, "decoder"), weights(1, "decoder"))
    torch.testing.assert_close(weights(0.25, "representation"), weights(1, "representation") / 4)


def test_held_random_actions_find_mountaincars_goal_and_single_ones_do_not():
    def shortest(hold):
        quick = {
            "num_envs": 64,
            "simulations": 1,
            "learning_starts": 10**6,
            "eval_every": 10**6,
            "epsilon": 1,
        }
        run = train_tiny("muzero", "mountaincar", str(hold), steps=64 * 208, exploration_repeat=hold, **quick)
        return min(metrics_of(run, "episode_length").values())

    assert (
        shortest(whyrl.load(train_tiny("muzero", "mountaincar", steps=1)).settings.exploration_repeat) < 200
    )
    assert shortest(1) == 200


def test_debug_logs_each_head_at_each_step_and_predictions_beside_targets():
    run = train_tiny("muzero", "pendulum", debug=True, lograte=10)

    events = EventAccumulator(str(run.path / "tensorboard")).Reload()
    steps = {"value": "012", "policy": "012", "decoder": "012", "reward": "12", "consistency": "12"}
    losses = {tag for tag in events.Tags()["scalars"] if tag.startswith("debug/") and "_loss/" in tag}
    assert losses == {f"debug/{head}_loss/{step}" for head in steps for step in steps[head]}
    compared = {f"debug/{head}{kind}/2" for head in ("value", "reward") for kind in ("", "_target")}
    assert compared <= set(events.Tags()["histograms"])
    assert events.Histograms("debug/reward_target/1")[-1].histogram_value.max < 0


def test_a_blind_agent_looks_only_at_every_nth_observation_of_each_episode():
    policy, env_spaces, view = scrambled_policy("acrobot")
    rng = np.random.default_rng(0)
    obs = rng.normal(size=(8, *view.obs.shape)).astype(np.float32)
    elapsed = np.array([[0, 1, 2, 3, 4, 5, 6, 7]] * 8 + [[0, 1, 0, 1, 2, 3, 4, 5]]).T
    blind, latent = OpenLoopPolicy(policy, env_spaces.observations, 3), 0

    for seen, time in zip(obs, elapsed, strict=True):
        sees = (time % 3 == 0)[:, None]
        latent = np.where(sees, policy.represent(seen), latent)
        action = policy.search(latent, view.legal).action
        shown = View(np.where(sees, seen, np.nan), view.legal, None, time)

        assert blind.inspect(shown)["value"] == policy.inspect_latent(latent, view.legal)["value"]
        assert np.array_equal(blind.act(shown)[:, 0], action)
        latent = policy.latent_networks.advance(latent, action)[0]


def test_in_a_game_a_blind_agent_follows_both_players_moves():
    (policy, env_spaces, _), game = scrambled_policy("tictactoe"), game_of("tictactoe")
    now, layout = position_after(game, "a1 b2 c3 b1 b3"), env_spaces.observations
    latent = policy.represent(layout.encode_batch(game.observe(position_after(game, "a1 b2 c3")).observation))
    for move in (1, 7):
        latent = policy.latent_networks.advance(latent, np.array([move]))[0]
    view = View(None, game.observe(now).legal, PlanningState(game, now, [[0, 4, 8, 1, 7]]))

    np.testing.assert_equal(
        OpenLoopPolicy(policy, layout, 3).inspect(view), policy.inspect_latent(latent, view.legal)
    )


def test_blind_agents_are_scored_and_enter_tournaments():
    run = train_tiny("muzero", "pendulum", learning_rate=0.01, max_episode_steps=30)
    seeing, every_step, blind = (whyrl.evaluate(run, episodes=3, refresh=n).returns for n in (None, 1, 7))
    agent = whyrl.load(run, refresh=7)

    assert seeing == every_step != blind == cli_json("eval", run, "--refresh", 7, "--episodes", 3)["returns"]
    assert whyrl.evaluate(agent, episodes=3).returns == blind
    standings = cli_json("tournament", "pendulum", "blind:7:run", "run", "--games", 3)["standings"]
    assert {row["player"]: row["returns"] for row in standings} == {"blind:7:run": blind, "run": seeing}
    train_tiny("muzero", "tictactoe", "board")
    rated = cli_json("tournament", "tictactoe", "blind:4:board", "random", "--checkpoints", "--games", 4)
    assert {row["player"] for row in rated["standings"]} == {
        "blind:4:board@256",
        "blind:4:board@400",
        "random",
    }

    first, other = probes.at(1, 0, 0), probes.at(-1, 0, 5)
    agent.act(first)
    assert agent.inspect(first)["value"] == agent.inspect(other)["value"]
    agent.reset()
    assert agent.inspect(first)["value"] != agent.inspect(other)["value"]


def test_what_cannot_be_done_is_refused_with_the_reason():
    train_tiny("dqn", "cartpole", steps=4)
    for arguments, reason in [
        (["eval", "run", "--refresh", 5], "Only muzero has a model"),
        (["eval", "run", "--refresh", 0], "refresh should be a whole number"),
        (["eval", "random", "--env", "cartpole", "--refresh", 5], "Only a muzero run"),
        (["eval", "blind:run"], "blind:N:AGENT"),
        (["latents", "run"], "Only muzero has latent states"),
        (["train", "muzero", "hex", "--set", "frame_stack=2"], "frame_stack must be 1"),
        (["train", "muzero", "cartpole", "--set", "network=residual"], "needs a board of planes"),
    ]:
        result = cli(*arguments)

        assert (result.exit_code, reason in result.stderr) == (2, True), result.stderr


def test_a_searchs_states_are_freed_without_the_collector():
    gc.collect()
    gc.disable()
    try:
        train_tiny("muzero", "cartpole", steps=100)
        waiting = sum(type(thing) is LatentModel for thing in gc.get_objects())
    finally:
        gc.enable()

    assert waiting == 0
