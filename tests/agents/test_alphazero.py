"""AlphaZero: resuming, value targets, symmetries, learning, gating, and planning in Gymnasium."""

from types import SimpleNamespace

import gymnasium
import numpy as np
import pyspiel
import pytest
import sample_games
from helpers import (
    ROOT,
    assert_same_state,
    ctrl_c_at,
    differing_state,
    game_of,
    metrics_of,
    new_process,
    open_env,
    position_after,
    state_of,
    train_tiny,
)
from sample_envs import RewindableWalk

import whyrl
from whyrl.agents.search_based.symmetry import RandomSymmetry
from whyrl.data.replay.buffer import ReplayBuffer
from whyrl.evaluation.turn_based import MatchScorer
from whyrl.nets.optimizer import Adam
from whyrl.rollout.collector import Collector

RACE = f"{ROOT}/examples/race.py:Race"
SMALL_TOWER = {"env_args": {"boardsize": 4}, "network": "residual", "blocks": 1, "channels": 4}


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("tictactoe", {"search": "puct", "num_sampling_moves": 3, "prioritized": True}),
        ("hex", SMALL_TOWER | {"gate_every": 6, "gate_games": 4, "gate_threshold": 0.5}),
        ("cartpole", {"gate_every": 8, "gate_games": 2, "max_episode_steps": 30}),
    ],
    ids=["puct", "gated", "gated with one player"],
)
def test_stopping_and_resuming_changes_nothing(env, settings):
    uninterrupted = train_tiny("alphazero", env, "a", **settings)

    with ctrl_c_at(Collector, "step", call=37):
        train_tiny("alphazero", env, "b", **settings)
    with ctrl_c_at(Adam, "step", call=3):
        whyrl.resume("b", progress=False)
    if env != "cartpole":
        with ctrl_c_at(MatchScorer, "score", call=1):
            whyrl.resume("b", progress=False)
    resumed = whyrl.resume("b", progress=False)

    assert_same_state(uninterrupted, resumed)
    assert (resumed.exact, resumed.mean_return) == (True, uninterrupted.mean_return)


def test_a_board_run_extended_in_a_new_process_equals_one_that_never_stopped():
    uninterrupted = train_tiny("alphazero", "othello", "a", steps=256, **SMALL_TOWER)
    train_tiny("alphazero", "othello", "b", steps=156, **SMALL_TOWER)

    assert new_process("resume", "b", "--steps", 256).returncode == 0
    assert_same_state(uninterrupted, "b")


def test_returns_change_sign_when_the_mover_does_and_only_then():
    opened, env_spaces = open_env(sample_games.TwoInARow, algorithm="alphazero", random_opening=0)
    moves, replay = iter([1, 0, 1]), ReplayBuffer(env_spaces, capacity=3, num_envs=1, alpha=None)
    with opened as env:
        collector = Collector(env, env_spaces, length=3)
        collector.begin_episodes(env.reset(0))
        policy = SimpleNamespace(act=lambda _: np.array([[next(moves)]]))
        for _ in range(3):
            rollout = collector.step(policy)
        replay.add(rollout)

    def by_slot(n_step):
        batch = replay.sample(50, np.random.default_rng(0), n_step=n_step, gamma=0.5, beta=0)
        return sorted(set(zip(batch.slot, batch.reward, batch.discount, strict=True)))

    # The rewards are -1 and 4 for seat 0, then 1 for seat 1.
    assert by_slot(9) == [(0, -1 + 4 / 2 - 1 / 4, 0), (1, 4 - 1 / 2, 0), (2, 1, 0)]
    assert by_slot(1) == [(0, -1, 0.5), (1, 4, -0.5), (2, 1, 0)]
    assert collector.recent_means() == (2, 3)


@pytest.mark.parametrize("network", ["mlp", "residual"])
def test_symmetries_transform_masks_and_moves_with_the_board(network):
    opened, env_spaces = open_env(
        "othello", algorithm="alphazero", num_envs=64, network=network, random_opening=9
    )
    game, layout = game_of("othello"), env_spaces.observations
    with opened as env:
        view = env.reset(0)

    symmetry = RandomSymmetry(game.symmetries, 64, np.random.default_rng(0))
    obs, legal = symmetry.observations(view.obs), symmetry.per_action(view.legal)

    planes = obs if network == "mlp" else layout.pixels(obs, layout.images[0])
    positions = np.concatenate([game.position_from(board) for board in planes])
    assert np.array_equal(game.observe(positions).legal, legal)
    action = view.legal.argmax(1)
    reached = game.observe(game.play(env.planning_state(view.obs).positions, action)[0]).observation
    reached_by_symmetry = game.observe(game.play(positions, symmetry.actions(action))[0]).observation
    assert np.array_equal(
        symmetry.observations(layout.encode_batch(reached)), layout.encode_batch(reached_by_symmetry)
    )
    assert (obs != view.obs).any(1).mean() > 0.5


@pytest.mark.parametrize("search", ["gumbel", "puct"])
def test_network_learns_a_custom_game_well_enough_to_play_without_search(search):
    settings = {
        "search": search,
        "num_envs": 32,
        "updates_per_rollout": 8,
        "batch_size": 64,
        "random_opening": 4,
    }
    run = whyrl.train(
        "alphazero",
        RACE,
        env_args={"goal": 10},
        steps=4000,
        settings=settings | {"learning_starts": 0},
        progress=False,
    )

    agent, game = whyrl.load(run), game_of(RACE, goal=10)._game
    for count in range(10):  # Whoever leaves a multiple of four wins.
        result = agent.inspect(
            game.observe((count, 0)), [a in game.legal_actions((count, 0)) for a in range(3)]
        )
        assert (result["value"] > 0) == bool((10 - count) % 4)
        assert (10 - count) % 4 in (0, result["action"] + 1)
    assert "visit_counts" in agent.inspect(game.observe((1, 1)), position=(1, 1))


def test_a_residual_network_learns_the_winning_openings_of_hex():
    settings = {
        "network": "residual",
        "blocks": 1,
        "channels": 8,
        "num_envs": 32,
        "batch_size": 64,
        "threads": 1,
    }
    settings |= {"learning_starts": 0, "learning_rate": 5e-3, "updates_per_rollout": 4, "eval_episodes": 4}
    run = whyrl.train(
        "alphazero", "hex", env_args={"boardsize": 3}, steps=4000, seed=1, settings=settings, progress=False
    )

    game = game_of("hex", boardsize=3)
    result = whyrl.load(run).inspect(game.observe(game.start([0])).observation[0])

    assert result["probabilities"][2:7].sum() > 0.9
    assert result["network_value"] > 0.5
    assert list(metrics_of(run, "points/random").values())[-1] == 1


CHANGED_SETTINGS = {
    "search": "puct", "simulations": 9, "gumbel_actions": 2, "gumbel_c_scale": 1, "min_value_range": 9,
    "take_wins": False, "temperature": 0, "num_sampling_moves": 1, "n_step": 1, "search_value_share": 0,
    "value_weight": 0, "weight_decay": 1, "symmetries": False, "prioritized": True, "random_opening": 0,
}  # fmt: skip


def test_each_setting_changes_what_is_learned():
    def changes_weights(baseline, key, value, **common):
        changed = train_tiny(
            "alphazero", "tictactoe", f"{baseline.path}-{key}", steps=200, **common | {key: value}
        )
        return any("policy/network/module" in name for name in differing_state(baseline, changed))

    baseline, puct = (
        train_tiny("alphazero", "tictactoe", "a", steps=200),
        train_tiny("alphazero", "tictactoe", "b", steps=200, search="puct"),
    )

    assert [key for key, value in CHANGED_SETTINGS.items() if not changes_weights(baseline, key, value)] == []
    for key, value in {"c1": 9, "c2": 0.1, "dirichlet_alpha": 9, "dirichlet_fraction": 0}.items():
        assert changes_weights(puct, key, value, search="puct"), key


def test_gating_promotes_a_better_network_and_rejects_a_worse_one():
    common = {
        "gate_every": 40,
        "gate_games": 60,
        "simulations": 1,
        "take_wins": False,
        "updates_per_rollout": 40,
    }
    parent = train_tiny(
        "alphazero", "tictactoe", "a", **common | {"simulations": 16}, steps=1280, learning_rate=0.01
    )
    diverged = train_tiny("alphazero", "tictactoe", "b", **common, steps=128, learning_rate=1, start_from="a")

    weights = "training/agent/policy/network/module/prediction.layers.0.weight"
    assert state_of(parent)["training/agent/promotions"] > 0
    assert state_of(diverged)["training/agent/gate_points"] < 0.5
    assert np.array_equal(state_of(diverged)[weights], state_of(parent)[weights])
    assert not np.array_equal(
        state_of(diverged)[weights.replace("policy", "challenger")], state_of(parent)[weights]
    )


def test_a_loaded_agent_searches_from_an_observation_within_the_mask():
    run, game = train_tiny("alphazero", "tictactoe"), game_of("tictactoe")
    observation = game.observe(position_after(game, "a1 b2 b1")).observation[0]

    result = whyrl.load(run, simulations=300).inspect(observation)

    assert result["action"] == 2
    assert result["visit_counts"].sum() == 300
    assert not result["visit_counts"][[0, 1, 4]].any()
    assert whyrl.load(run).act(observation, action_mask=np.arange(9) == 7) == 7
    with pytest.raises(whyrl.InputError, match="simulations should be between"):
        whyrl.load(run, simulations=0)


@pytest.mark.parametrize("env", ["tictactoe", "openspiel:tic_tac_toe"])
def test_openspiel_bot_plays_from_any_position(env):
    agent, game = whyrl.load(train_tiny("alphazero", env), simulations=300), pyspiel.load_game("tic_tac_toe")
    for seat, moves, best in [(1, [0, 4, 1], 2), (0, [0, 4, 8, 1], 7), (0, [0, 3, 1, 4], 2)]:
        state = game.new_initial_state()
        for move in moves:
            state.apply_action(move)

        assert agent.as_bot(seat).step(state) == best
        assert state.history() == moves

    bots = [agent.as_bot(0), pyspiel.make_uniform_random_bot(1, 0)]
    assert isinstance(bots[0], pyspiel.Bot)
    assert pyspiel.evaluate_bots(game.new_initial_state(), bots, 0)[0] >= 0
    with pytest.raises(whyrl.InputError, match="This agent plays tic_tac_toe"):
        bots[0].step(pyspiel.load_game("hex(board_size=3)").new_initial_state())


def test_agent_of_a_game_that_openspiel_lacks_cannot_be_a_bot():
    with pytest.raises(whyrl.InputError, match="its Othello is 8x8"):
        whyrl.load(train_tiny("alphazero", "othello", "a", steps=4, **SMALL_TOWER)).as_bot(0)
    with pytest.raises(whyrl.InputError, match="Only an agent for a game"):
        whyrl.load(train_tiny("ppo", "cartpole", "b", steps=4)).as_bot(0)


@pytest.mark.parametrize("env", ["CartPole-v1", "MountainCar-v0", "Pendulum-v1", "Acrobot-v1"])
def test_planning_rules_predict_gymnasiums_next_step(env):
    opened, _ = open_env(env, algorithm="alphazero", num_envs=3, action_grid=5)
    with opened as vec_env:
        obs = vec_env.reset(0).obs
        for time in range(8):
            (rules, positions, _), action = vec_env.planning_state(obs), np.full(3, time % 2)
            (reached, reward), step = rules.play(positions, action), vec_env.step(action[:, None])
            obs = step.obs

            assert rules.observe(reached).observation == pytest.approx(step.final_obs, abs=1e-4)
            assert reward == pytest.approx(step.reward, abs=1e-4)


def test_planning_simulator_ignores_render_mode_and_refuses_unknown_arguments():
    assert train_tiny("alphazero", "CartPole-v1", env_args={"render_mode": "rgb_array"}, steps=4).steps == 4
    with pytest.raises(whyrl.InputError, match="compiled simulator of it, and cartpole has no argument"):
        train_tiny("alphazero", "CartPole-v1", "b", env_args={"disable_env_checker": True})


def test_a_wrappers_time_limit_counts_real_steps_and_not_searched_ones():
    run = train_tiny("alphazero", lambda: gymnasium.wrappers.TimeLimit(RewindableWalk(wall=99), 5))

    assert set(metrics_of(run, "episode_length").values()) == {5}
    assert whyrl.evaluate(run, episodes=3).lengths == [5] * 3
