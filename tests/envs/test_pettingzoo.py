"""PettingZoo's turn-based games: their rules against the built-in games, training, and refusals."""

import numpy as np
import pytest
import sample_aec
from helpers import assert_same_state, cli, cli_json, game_of, open_env, train_tiny
from pettingzoo.classic.connect_four import connect_four
from pettingzoo.classic.tictactoe import tictactoe

import whyrl
from whyrl.core.rules import sample_legal_actions
from whyrl.search.minimax import minimax

CLASSIC = "pettingzoo.classic"
TICTACTOE = f"{CLASSIC}.tictactoe.tictactoe:env"


@pytest.mark.parametrize(
    ("constructor", "built_in"), [(tictactoe.env, "tictactoe"), (connect_four.env, "connect-four")]
)
def test_every_branch_agrees_with_the_built_in_game(constructor, built_in, monkeypatch):
    monkeypatch.setattr("whyrl.envs.games.pettingzoo.aec_game._MAX_ENVS", 3)
    games, rng = (game_of(constructor), game_of(built_in)), np.random.default_rng(0)
    reached, wins = [[game.start([0]) for game in games]], 0
    while wins < 3:
        pair = reached[-1 if rng.random() < 0.9 else rng.integers(len(reached))]
        action = sample_legal_actions(games[1].observe(pair[1]).legal, rng)
        (pettingzoo_position, reward), (built_in_position, expected) = (
            game.play(position, action) for game, position in zip(games, pair, strict=True)
        )
        observed, expected_observed = (
            games[0].observe(pettingzoo_position),
            games[1].observe(built_in_position),
        )

        assert (reward[0], observed.legal.tolist()) == (expected[0], expected_observed.legal.tolist())
        assert np.array_equal(
            np.moveaxis(observed.observation[0], 2, 0), expected_observed.observation[0, :2]
        )
        wins += reward[0]
        if not expected_observed.terminal[0]:
            reached.append([pettingzoo_position, built_in_position])


@pytest.mark.parametrize("constructor", [sample_aec.Nim, sample_aec.the_only_one])
def test_a_search_finds_the_one_winning_move_of_a_users_game(constructor):
    game = game_of(constructor)
    solution = minimax(game, game.start([0]), max_moves=1000)

    assert (solution.q_values.round().tolist(), solution.exact) == ([1, -1], True)


def test_the_seat_is_observed_only_where_both_seats_see_the_same():
    nim = game_of(sample_aec.Nim)
    second = nim.observe(nim.position_from(None, position=[1])).observation[0]

    assert (second["observation"].tolist(), second["seat"]) == ([5], 1)
    assert (
        game_of(TICTACTOE).observation_space == tictactoe.env().observation_space("player_1")["observation"]
    )


@pytest.mark.parametrize(
    ("env", "reason"),
    [
        ("sample_aec:WithDice", "is stochastic"),
        ("sample_aec:WithACoinForThePrize", "is stochastic"),
        ("sample_aec:WithARandomPile", "is stochastic"),
        ("sample_aec:InTheDark", "has hidden information"),
        (f"{CLASSIC}.rps.rps:env", "has hidden information"),
        (f"{CLASSIC}.rps.rps:parallel_env", "is a parallel PettingZoo environment"),
        ("sample_aec:Cooperative", "is not zero-sum"),
        ("sample_aec:ForThree", "has 3 possible_agents"),
    ],
)
def test_an_unsupported_game_is_refused_with_the_reason(env, reason):
    result = cli("train", "muzero", env, "--out", "run")

    assert result.exit_code == 2
    assert reason in " ".join(result.stderr.split())


def test_a_truncation_ends_a_game_and_a_search_stops_there():
    opened, _ = open_env(sample_aec.Hurried, algorithm="alphazero", random_opening=0)
    with opened as env:
        env.reset(0)
        steps = [env.step(np.zeros((1, 1), np.int64)) for _ in range(3)]
    played = cli_json("play", "sample_aec:Hurried", "--p1", "mcts:20", "--p2", "minimax")

    assert [(step.terminated[0], step.truncated[0]) for step in steps] == [(0, 0), (0, 0), (0, 1)]
    assert (played["cut_off"], len(played["moves"])) == (True, 3)


def test_a_position_is_shown_as_a_board_or_in_the_games_own_text():
    board = cli("play", TICTACTOE, "--p1", "first", "--p2", "first").stdout

    assert " X  O  X   0-2\n O  X  O   3-5\n X  .  .   6-8\n" in board
    assert "Player 1 (first) wins." in board
    assert "|||||||\n" in cli("play", "sample_aec:Nim", "--p1", "first", "--p2", "first").stdout


def test_a_video_has_the_games_own_pictures():
    game, env = (
        game_of(tictactoe.env, screen_height=60),
        tictactoe.env(render_mode="rgb_array", screen_height=60),
    )
    picture = game.render(game.position_from(None, position=[4]))
    env.reset()
    env.step(4)

    assert np.array_equal(picture, env.render())


@pytest.mark.parametrize(
    ("algorithm", "env_argument"), [("alphazero", TICTACTOE), ("muzero", tictactoe.env())]
)
def test_an_agent_trains_and_plays_in_pettingzoos_own_loop(algorithm, env_argument):
    run = train_tiny(algorithm, env_argument, steps=128)
    agent, env, moves = whyrl.load(run.path, simulations=30), tictactoe.env(), [0, 3, 1, 4]
    env.reset()
    for move in moves:
        env.step(move)
    observation = env.last()[0]
    action = agent.act(observation, position=moves)

    assert action not in moves
    if algorithm == "alphazero":  # Its search in the true rules finds the winning move.
        assert action == 2
    assert set(whyrl.evaluate(run.path, opponent="random", episodes=4).returns) <= {-1, 0, 1}
    assert cli_json("explain", run.path, "--step", 1)["seat"] == "Player 2"


def test_a_resume_in_the_middle_of_games_is_exact():
    whole = train_tiny("alphazero", sample_aec.Nim, "whole", steps=96)
    resumed = whyrl.resume(
        train_tiny("alphazero", sample_aec.Nim, "half", steps=48), steps=96, progress=False
    )

    assert resumed.exact
    assert_same_state(whole, resumed)
