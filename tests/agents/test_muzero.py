"""MuZero: its support, training targets, compiled search, training and open-loop play."""

import gc
from types import SimpleNamespace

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
from whyrl.agents.muzero.losses import reconstruction_loss
from whyrl.agents.muzero.open_loop import OpenLoopPolicy
from whyrl.agents.muzero.policy import MuZeroPolicy, TorchLatentNetworks
from whyrl.agents.muzero.support import Support, inverse_value_transform, value_transform
from whyrl.agents.search_based.targets import SearchReplayBuffer, SearchTargets, make_search_targets
from whyrl.core.records import View
from whyrl.core.rules import PlanningState
from whyrl.nets.optimizer import Adam
from whyrl.rollout.collector import Collector
from whyrl.runs.trained_agent import saved_policy_of
from whyrl.search.base import SearchAlgorithm, SearchResult
from whyrl.search.latent_model import LatentModel, support_to_scalar
from whyrl.search.mcts import search

SMALL_TOWER = {"blocks": 1, "channels": 4}


def test_value_transform_has_the_papers_values_and_an_exact_inverse():
    numbers = np.array([-300, -3, 0, 0.5, 3, 99])

    assert value_transform(numbers)[[1, 2, 4, 5]] == pytest.approx([-1.003, 0, 1.003, 9.099])
    assert inverse_value_transform(value_transform(numbers)) == pytest.approx(numbers, abs=1e-9)


@pytest.mark.parametrize("size", [1, 3, 20])
def test_two_hot_encoding_preserves_a_scalar_and_the_mean_of_a_mixture(size):
    support, numbers = Support(size), np.array([-1.5, -0.37, 0, 1e-3, 1, 1.5])

    def to_scalar(probabilities):
        return support_to_scalar(np.log(probabilities + np.float32(1e-30)), 0, support.bins)

    assert to_scalar(support.two_hot(numbers)) == pytest.approx(numbers, abs=1e-6)
    assert to_scalar(support.two_hot(numbers).mean(0, keepdims=True)) == pytest.approx(
        numbers.mean(), abs=1e-6
    )
    assert to_scalar(support.two_hot(np.array([-9.0, 9.0]))) == pytest.approx([-1.5, 1.5])
    assert np.count_nonzero(support.two_hot(numbers), axis=1).max() == 2


class Stairs(gymnasium.Env):
    """Observes its step count, gives the rewards 1, 2 and 4, and then terminates or truncates."""

    observation_space, action_space = spaces.Box(0, 3, (1,)), spaces.Discrete(2)

    def __init__(self, truncates=False):
        self.truncates = truncates

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return probes.at(0), {}

    def step(self, action):
        self.time += 1
        is_last = self.time == 3
        return probes.at(self.time), 2.0 ** (self.time - 1), is_last and not self.truncates, is_last, {}


def unroll_batch(env, moves, root, *, env_args=None, regret=0.0, capacity=100, **settings):
    """Return the unroll of the second of two envs from step `root`.

    Every search value is 1000, and the bootstrap value of an observation x is 100 x.
    """
    common = {
        "gamma": 0.5,
        "regret_share": 1,
        "search_value_share": 0,
        "unroll_steps": 4,
        "random_opening": 0,
    } | settings
    opened, env_spaces = open_env(env, algorithm="muzero", env_args=env_args, num_envs=2, **common)
    settings = whyrl.MuZeroSettings(num_envs=2, rollout_steps=len(moves), buffer_size=capacity, **common)
    buffer = SearchReplayBuffer(env_spaces, settings)
    with opened as vec_env:
        collector = Collector(vec_env, env_spaces, length=len(moves))
        collector.begin_episodes(vec_env.reset(0))
        for move in moves:
            buffer.record(SearchTargets(np.eye(2)[[0, move]], np.full(2, 1000.0), np.array([0, regret])))
            rollout = collector.step(SimpleNamespace(act=lambda _, move=move: np.array([[0], [move]])))
    buffer.add(rollout)
    start_slots, rng = np.array([(2 * root + 1) % capacity]), np.random.default_rng(0)
    batch = make_unroll_batch(buffer, start_slots, settings, lambda obs: 100.0 * obs[:, 0], rng)
    return batch._make(None if column is None else column[:, 0].squeeze().tolist() for column in batch)


def test_rewards_align_with_their_actions_and_a_terminal_state_is_absorbing():
    batch = unroll_batch(Stairs, [0, 1, 0, 1, 1], root=1, n_step=1)

    assert (batch.action[:2], batch.reward) == ([1, 0], [2, 4, 0, 0])
    assert (batch.value, batch.has_value) == ([2 + 200 / 2, 4, 0, 0, 0], [True] * 5)
    assert (batch.obs[:3], batch.has_obs) == ([1, 2, 3], [True] * 3 + [False] * 2)
    assert batch.policy == [[0, 1], [1, 0], [0, 0], [0, 0], [0, 0]]


def test_truncation_bootstraps_the_value_and_leaves_no_later_targets():
    batch = unroll_batch(Stairs, [0, 1, 0, 1, 1], root=1, env_args={"truncates": True}, n_step=5)

    assert batch.value[:2] == [2 + 4 / 2 + 300 / 4, 4 + 300 / 2]
    assert batch.has_value == [True, True, False, False, False]


def test_unroll_stops_at_the_newest_step_of_a_wrapped_buffer():
    batch = unroll_batch(Stairs, [0, 1, 0, 1, 1], root=3, capacity=9, n_step=5)

    assert (batch.reward, batch.value[:2]) == ([1, 2, 0, 0], [1 + 2 / 2 + 200 / 4, 2 + 200 / 2])
    assert batch.has_value == [True, True, False, False, False]


def test_regret_is_added_to_the_movers_value_target_and_not_to_rewards():
    plain, corrected, ignored, mixed = (
        unroll_batch(sample_games.TwoInARow, [1, 0, 1], root=0, **settings)
        for settings in (
            {},
            {"regret": 8},
            {"regret": 8, "regret_share": 0},
            {"search_value_share": 0.1},
        )
    )

    assert plain.value == ignored.value == [-1 + 4 / 2 - 1 / 4, 4 - 1 / 2, 1, 0, 0]
    assert corrected.value == [7 + 12 / 2 - 9 / 4, 12 - 9 / 2, 9, 0, 0]
    assert mixed.value[2:] == pytest.approx([0.9 + 100, 0, 0])
    assert (corrected.reward, corrected.turn_passes[:2]) == ([-1, 4, 1, 0], [False, True])


def test_unvisited_action_has_the_regret_of_the_worst_visited_one():
    result = SearchResult(None, None, np.full(3, 0.5), None, np.array([[0.5, 0.25, np.nan]] * 3), None)

    assert make_search_targets(result, np.arange(3), 4.0).regret.tolist() == [0, 1, 1]


def random_policy(env, **settings):
    opened, env_spaces = open_env(env, algorithm="muzero", num_envs=9, **settings)
    torch.manual_seed(0)
    policy = MuZeroPolicy(env_spaces, whyrl.MuZeroSettings(hidden=[16], latent_size=6, **settings))
    policy.network.flat.normal_(0, 0.5)
    policy.reward_scale, policy.return_scale = 2.0, 5.0
    with opened as vec_env:
        return policy, env_spaces, vec_env.reset(0)


@pytest.mark.parametrize("gumbel", [False, True])
@pytest.mark.parametrize(
    ("env", "settings"),
    [("acrobot", {"activation": "tanh"}), ("tictactoe", {"support_size": 0, "activation": "relu"})],
)
def test_compiled_search_matches_the_search_with_torch_networks(env, settings, gumbel):
    policy, _, view = random_policy(env, **settings)
    compiled, legal = policy.latent_networks, view.legal & (np.arange(view.legal.shape[1]) != 1)
    in_torch = TorchLatentNetworks(policy.network, compiled.reward_bins, compiled.value_bins)
    latent = policy.represent(view.obs)

    compiled_result, torch_result = (
        search(LatentModel(networks, latent, legal), SearchAlgorithm(25, gumbel))
        for networks in (compiled, in_torch)
    )

    assert np.array_equal(compiled_result.visit_counts, torch_result.visit_counts)
    np.testing.assert_allclose(compiled_result.q_values, torch_result.q_values, rtol=1e-3, atol=1e-4)
    assert compiled_result.visit_counts[~legal].sum() == 0


@pytest.mark.parametrize("search", ["gumbel", "puct"])
def test_learns_a_game_whose_turns_do_not_alternate(search):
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
        "regret_share": 1,  # With less, the value includes part of the cost of exploration.
        "unroll_steps": 3,
        "buffer_size": 500,
        "opponents": ["first"],
        "reanalyse": 1,
    }
    run = whyrl.train("muzero", sample_games.TwoInARow, steps=2400, settings=settings, progress=False)

    result = whyrl.load(run, simulations=200).inspect(np.zeros(3), [1, 1])

    assert result["action"] == 1
    assert result["network_value"] == pytest.approx(-1 + 4 - 1, abs=0.5)
    assert result["q_values"][0] < 0 < result["q_values"][1]


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("tictactoe", {"search": "puct", "num_sampling_moves": 3, "decoder": True}),
        ("hex", SMALL_TOWER | {"env_args": {"boardsize": 4}, "decoder": True, "threads": 2}),
    ],
    ids=["puct", "residual"],
)
def test_stopping_and_resuming_a_game_changes_nothing(env, settings):
    uninterrupted = train_tiny("muzero", env, "a", steps=256, **settings)

    with ctrl_c_at(Collector, "step", call=37):
        train_tiny("muzero", env, "b", steps=256, **settings)
    with ctrl_c_at(Adam, "step", call=3):
        whyrl.resume("b", progress=False)

    assert_same_state(uninterrupted, whyrl.resume("b", progress=False))


class LargeImage(probes.CueInAnImage):
    observation_space = spaces.Box(0, 255, (40, 50, 3), np.uint8)

    def see(self):
        return np.full((40, 50, 3), 255 * self.cue, np.uint8)


@pytest.mark.parametrize(("env", "is_noise"), [(LargeImage, False), (sample_envs.everything, True)])
def test_pixels_are_stacked_encoded_and_decoded_unless_they_are_noise(env, is_noise):
    settings = SMALL_TOWER | {"decoder": True, "frame_stack": 2, "action_grid": 2, "updates_per_rollout": 10}
    run = train_tiny("muzero", env, **settings)

    first, *_, last = metrics_of(run, "decoder_loss").values()
    if is_noise:
        assert last > 1 / 12  # the variance of uniform noise
    else:
        assert last < 0.8 * first


CHANGED_SETTINGS = {
    "search": "puct", "simulations": 9, "unroll_steps": 3, "consistency_weight": 0, "decoder_weight": 0.5,
    "policy_target_temperature": 3, "reanalyse": 1, "regret_share": 0, "target_update_every": 1000,
    "n_step": 1, "epsilon": 0.5, "value_weight": 0, "prioritized": True, "search_value_share": 0.2,
    "normalize_rewards": False,
}  # fmt: skip


def test_each_setting_changes_what_is_learned():
    def changes_weights(env, key, value):
        changed = train_tiny("muzero", env, key, steps=128, **{key: value})
        return any("policy/network/module" in name for name in differing_state(env, changed))

    for env in ("pendulum", "tictactoe"):
        train_tiny("muzero", env, env, steps=128)

    assert [
        key for key, value in CHANGED_SETTINGS.items() if not changes_weights("pendulum", key, value)
    ] == []
    assert changes_weights("tictactoe", "symmetries", False)


def test_decoder_weight_scales_only_the_gradient_of_the_latent_state():
    def gradient(decoder_weight, part):
        policy, _, view = random_policy("acrobot", decoder=True)
        states = policy.network.forward(view.obs)[0]
        reconstruction_loss(policy, states, view.obs, decoder_weight).sum().backward()
        return next(policy.network.module[part].parameters()).grad

    assert not gradient(0, "representation").any()
    assert gradient(0, "decoder").any()
    torch.testing.assert_close(gradient(0, "decoder"), gradient(1, "decoder"))
    torch.testing.assert_close(gradient(0.25, "representation"), gradient(1, "representation") / 4)


def test_repeated_random_actions_reach_mountaincars_goal_and_single_ones_do_not():
    def shortest_episode(repeat):
        quick = {
            "num_envs": 64,
            "simulations": 1,
            "learning_starts": 10**6,
            "eval_every": 10**6,
            "epsilon": 1,
        }
        run = train_tiny(
            "muzero", "mountaincar", str(repeat), steps=64 * 208, exploration_repeat=repeat, **quick
        )
        return min(metrics_of(run, "episode_length").values())

    assert (
        shortest_episode(whyrl.load(train_tiny("muzero", "mountaincar", steps=1)).settings.exploration_repeat)
        < 200
    )
    assert shortest_episode(1) == 200


def test_debug_logs_each_head_at_each_step_and_predictions_beside_targets():
    run = train_tiny("muzero", "pendulum", debug=True, lograte=10)

    events = EventAccumulator(str(run.path / "tensorboard")).Reload()
    steps = {"value": "012", "policy": "012", "decoder": "012", "reward": "12", "consistency": "12"}
    losses = {tag for tag in events.Tags()["scalars"] if tag.startswith("debug/") and "_loss/" in tag}
    assert losses == {f"debug/{head}_loss/{step}" for head in steps for step in steps[head]}
    compared = {f"debug/{head}{kind}/2" for head in ("value", "reward") for kind in ("", "_target")}
    assert compared <= set(events.Tags()["histograms"])
    assert events.Histograms("debug/reward_target/1")[-1].histogram_value.max < 0


def test_open_loop_policy_uses_only_every_nth_observation_of_an_episode():
    policy, env_spaces, view = random_policy("acrobot")
    rng = np.random.default_rng(0)
    obs = rng.normal(size=(8, *view.obs.shape)).astype(np.float32)
    elapsed = np.array([[0, 1, 2, 3, 4, 5, 6, 7]] * 8 + [[0, 1, 0, 1, 2, 3, 4, 5]]).T
    open_loop, latent = OpenLoopPolicy(policy, env_spaces.observations, 3), 0

    for observation, time in zip(obs, elapsed, strict=True):
        observes = (time % 3 == 0)[:, None]
        latent = np.where(observes, policy.represent(observation), latent)
        action = policy.search(latent, view.legal).action
        masked_view = View(np.where(observes, observation, np.nan), view.legal, None, time)

        assert open_loop.inspect(masked_view)["value"] == policy.inspect_latent(latent, view.legal)["value"]
        assert np.array_equal(open_loop.act(masked_view)[:, 0], action)
        latent = policy.latent_networks.step(latent, action)[0]


def test_open_loop_policy_follows_both_players_moves_in_a_game():
    (policy, env_spaces, _), game = random_policy("tictactoe"), game_of("tictactoe")
    position, layout = position_after(game, "a1 b2 c3 b1 b3"), env_spaces.observations
    latent = policy.represent(layout.encode_batch(game.observe(position_after(game, "a1 b2 c3")).observation))
    for move in (1, 7):
        latent = policy.latent_networks.step(latent, np.array([move]))[0]
    view = View(None, game.observe(position).legal, PlanningState(game, position, [[0, 4, 8, 1, 7]]))

    np.testing.assert_equal(
        OpenLoopPolicy(policy, layout, 3).inspect(view), policy.inspect_latent(latent, view.legal)
    )


def test_open_loop_agents_are_evaluated_and_enter_tournaments():
    run = train_tiny("muzero", "pendulum", learning_rate=0.01, max_episode_steps=30)
    closed_loop, every_step, open_loop = (
        whyrl.evaluate(run, episodes=3, refresh=n).returns for n in (None, 1, 7)
    )
    agent = whyrl.load(run, refresh=7)

    assert (
        closed_loop
        == every_step
        != open_loop
        == cli_json("eval", run, "--refresh", 7, "--episodes", 3)["returns"]
    )
    assert whyrl.evaluate(agent, episodes=3).returns == open_loop
    standings = cli_json("tournament", "pendulum", "blind:7:run", "run", "--games", 3)["standings"]
    assert {row["player"]: row["returns"] for row in standings} == {
        "blind:7:run": open_loop,
        "run": closed_loop,
    }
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


def test_unsupported_options_are_refused_with_the_reason():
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


def test_latent_states_of_a_search_are_freed_without_the_garbage_collector():
    gc.collect()
    gc.disable()
    try:
        train_tiny("muzero", "cartpole", steps=100)
        uncollected = sum(type(instance) is LatentModel for instance in gc.get_objects())
    finally:
        gc.enable()

    assert uncollected == 0


class Gamble(gymnasium.Env):
    """A bet leads to state -1 or 1, which both pay 1 a step later. Their mean, which is staying, pays 0."""

    observation_space, action_space = spaces.Box(-1, 1, (2,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = np.zeros(2, np.float32)
        return self.state, {}

    def step(self, action):
        if self.state[1]:
            return self.state, float(abs(self.state[0])), True, False, {}
        self.state = np.array([action * self.np_random.choice([-1, 1], p=[0.25, 0.75]), 1], np.float32)
        return self.state, 0.0, False, False, {}


QUICK = {"hidden": [32], "num_envs": 16, "rollout_steps": 1, "batch_size": 64, "updates_per_rollout": 2}
QUICK |= {"buffer_size": 2000, "eval_every": 10**6, "reanalyse": 0.0, "unroll_steps": 1, "support_size": 0}
QUICK["learning_rate"] = [[0, 1e-2], ["100%", 1e-3]]


def test_chance_codes_are_chosen_by_themselves_and_learn_the_outcomes_and_their_probabilities():
    agent = whyrl.load(train_tiny("muzero", Gamble, steps=4000, epsilon=1.0, **QUICK))
    policy = saved_policy_of(agent).policy
    networks, edges = policy.latent_networks, policy._edges

    afterstate = networks.step(
        policy.represent(np.zeros((1, 2), np.float32)), edges.encode_actions(np.ones(1, int))
    )[0]
    weights = np.exp(networks.predict(afterstate)[0][0, edges.policy_size :])
    outcomes = networks.step(afterstate.repeat(8, 0), edges.encode_codes(np.arange(8)))[0]
    states, probabilities = policy.decode_vector(outcomes)[:, 0], weights / weights.sum()

    assert probabilities @ (states > 0.7) == pytest.approx(0.75, abs=0.1)
    assert probabilities @ (states < -0.7) == pytest.approx(0.25, abs=0.1)
    assert agent.inspect(np.zeros(2, np.float32))["q_values"] == pytest.approx([0, 1], abs=0.15)
    assert whyrl.load(train_tiny("muzero", "CartPole-v1", "exact", steps=8)).settings.chance_codes == 0


class Aim(gymnasium.Env):
    """One step, whose best action is (3.3, -0.4), which no small grid has."""

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Box(np.float32([0, -1]), np.float32([4, 1]))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), -float(np.abs((action - (3.3, -0.4)) / (2, 1)).sum()), True, False, {}


def test_sampled_actions_find_the_best_action_with_no_grid():
    agent = whyrl.load(train_tiny("muzero", Aim, steps=6000, simulations=8, play_simulations=8, **QUICK))

    assert agent.settings.action_grid is None
    assert agent.act(np.zeros(1, np.float32)) == pytest.approx([3.3, -0.4], abs=0.2)
