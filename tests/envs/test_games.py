"""The compiled board games against OpenSpiel and known counts, and the games that are refused."""

import numpy as np
import pyspiel
import pytest
import sample_games
from helpers import FOR_DISCRETE, cli, cli_json, game_of, open_env, position_after

import whyrl
from whyrl.core.rules import Rules, sample_legal_actions

ALSO_IN_OPENSPIEL = [
    ("tictactoe", {}, 1000),
    ("tictactoe", {"boardsize": 4}, 500),
    ("connect-four", {}, 1000),
    ("connect-four", {"boardsize": 5}, 500),
    ("hex", {}, 1000),
    ("hex", {"boardsize": 2}, 50),
    ("hex", {"boardsize": 11}, 100),
    ("othello", {"boardsize": 8}, 1000),
]


def random_positions(game, count, seed=0):
    """Yield each ply of `count` random games: the positions, the actions taken, and the games' indices."""
    rng, positions, games = np.random.default_rng(seed), game.start(range(count)), np.arange(count)
    while len(games):
        action = sample_legal_actions(game.observe(positions).legal, rng)
        yield positions, action, games
        positions, _ = game.play(positions, action)
        ongoing = ~game.observe(positions).terminal
        positions, games = positions[ongoing], games[ongoing]


@pytest.mark.parametrize(("env", "args", "count"), ALSO_IN_OPENSPIEL)
def test_the_rules_agree_with_openspiel_move_for_move(env, args, count):
    game = game_of(env, **args)
    oracle = pyspiel.load_game(game.openspiel_name)
    states = [oracle.new_initial_state() for _ in range(count)]

    for positions, action, games in random_positions(game, count):
        observed, (next_positions, reward) = game.observe(positions), game.play(positions, action)
        terminal = game.observe(next_positions).terminal
        assert np.array_equal(game.from_openspiel(states[games[0]]), positions[:1])
        for row, state in enumerate(states[index] for index in games):
            assert state.legal_actions() == np.flatnonzero(observed.legal[row]).tolist()
            assert state.current_player() == observed.to_play[row]
            state.apply_action(action[row])
            assert (state.is_terminal(), state.player_return(observed.to_play[row])) == (
                terminal[row],
                reward[row],
            )

    assert all(state.is_terminal() for state in states)


@pytest.mark.parametrize(
    ("env", "args", "counts"),
    [
        ("tictactoe", {}, [9, 72, 504, 3024, 15120, 54720, 148176, 200448, 127872]),
        ("connect-four", {}, [7, 49, 343, 2401, 16807, 117649, 823536]),
        ("othello", {"boardsize": 8}, [4, 12, 56, 244, 1396, 8200, 55092, 390216]),
        ("othello", {"boardsize": 6}, [4, 12, 56, 244, 1364, 7604, 47740, 308716]),
        ("othello", {"boardsize": 4}, [4, 12, 44, 128, 424, 1256]),
    ],
)
def test_move_counts_at_each_depth_match_the_known_perft_numbers(env, args, counts):
    game = game_of(env, **args)
    positions = game.start([0])
    for count in counts:
        row, action = np.nonzero(game.observe(positions).legal)
        positions, _ = game.play(positions[row], action)

        assert len(positions) == count


@pytest.mark.parametrize(
    ("env", "symmetries"), [("tictactoe", 8), ("connect-four", 2), ("hex", 4), ("othello", 8)]
)
def test_a_symmetry_of_the_position_and_action_gives_the_same_symmetry_of_the_result(env, symmetries):
    game = game_of(env)
    assert len(np.unique(game.symmetries.action, axis=0)) == symmetries

    def transformed(position, order):
        """Transposing Hex also swaps the seats, which the third plane then shows."""
        observed = game.observe(position)
        planes = observed.observation.ravel()[order].reshape(3, -1)
        seat = next(seat for seat in (0, 1) if np.array_equal(planes[2], game._marks[seat]))
        return game._position((planes[0].astype(int) - planes[1]) * (1 - 2 * seat), seat)

    for positions, action, _ in random_positions(game, 3):
        for order, actions in zip(*game.symmetries, strict=True):
            position, (next_positions, reward) = (
                transformed(positions[:1], order),
                game.play(positions[:1], action[:1]),
            )
            transformed_next, same_reward = game.play(position, np.flatnonzero(actions == action[0]))

            assert np.array_equal(
                game.observe(position).legal[0], game.observe(positions[:1]).legal[0, actions]
            )
            assert np.array_equal(transformed_next[0, :-1], transformed(next_positions, order)[0, :-1])
            assert same_reward == reward


@pytest.mark.parametrize("env", ["tictactoe", "connect-four", "hex", "othello"])
def test_position_from_decisive_moves_and_random_rollout_match_their_naive_forms(env):
    game = game_of(env)
    for positions, _, _ in random_positions(game, 20):
        observed = game.observe(positions)
        row, action = np.nonzero(observed.legal)

        assert np.array_equal(game.position_from(observed.observation[0]), positions[:1])
        children, reward = game.play(positions[row], action)
        child, reply = np.nonzero(game.observe(children).legal)
        loses = np.isin(np.arange(len(row)), child[game.play(children[child], reply)[1] > 0])
        expected = (reward > 0).astype(int) - (loses & (env in ("tictactoe", "connect-four")))
        assert np.array_equal(game.decisive_moves(positions)[row, action], expected)
    starts, rng = game.start(range(3000)), np.random.default_rng(0)
    assert game.random_rollout(starts, rng).mean() == pytest.approx(
        Rules.random_rollout(game, starts, rng).mean(), abs=0.08
    )


def test_equal_discs_in_othello_are_a_draw():
    game, num_draws = game_of("othello", boardsize=4), 0
    for positions, action, _ in random_positions(game, 300):
        next_positions, reward = game.play(positions, action)
        is_draw = game.observe(next_positions).terminal & (next_positions[:, :16].sum(1) == 0)
        num_draws += is_draw.sum()

        assert not reward[is_draw].any()
    assert num_draws > 5


def test_self_play_names_the_mover_and_truncates_an_endless_game():
    opened, _ = open_env(sample_games.Shuffle, algorithm="alphazero", num_envs=2, random_opening=0)
    with opened as env:
        env.reset(0)
        steps = [env.step(np.ones((2, 1), np.int64)) for _ in range(13)]

    assert [step.mover[0] for step in steps] == [0, 1] * 6 + [0]
    assert [bool(step.truncated[0]) for step in steps] == [False] * 11 + [True, False]
    assert (steps[11].final_obs[0].tolist(), steps[11].obs[0].tolist()) == ([1, 0], [0, 0])
    assert not any(step.terminated.any() for step in steps)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["openspiel:kuhn_poker"], "hidden information"),
        (["openspiel:matrix_rps"], "simultaneous"),
        (["openspiel:chinese_checkers(players=3)"], "3 players"),
        (["openspiel:conect_four"], "Did you mean connect_four?"),
        (["openspiel:hex(size=3)"], "Unknown parameter 'size'"),
        (["othello", "-s", 5], "should be even"),
        (["hex", "-s", 400], "from 2 to 19"),
        (["hex", "--env-arg", "swap=true"], "It takes: boardsize"),
        (["sample_games:ChangesItsPosition"], "changed the position it was given"),
        (["sample_games:ForgetsTheReward"], "should return (next position, reward)"),
        (["sample_games:ListsAMask"], "should list whole numbers from 0 to 1"),
        (["sample_games:SeatsAreSigns"], "should return 0 or 1"),
        (["sample_games:ThreePlayers"], "players"),
        (["sample_games:NoObserve"], "has no observe"),
        (["LunarLander-v3"], "snapshot() and restore(snapshot)"),
        (["sample_envs:ForgetsItsDice"], "led somewhere else"),
        (["pendulum"], "action_grid"),
        (["cartpole", "--set", "frame_stack=2"], "frame_stack must be 1"),
        (["cartpole", "--set", "network=residual"], "needs a board"),
        (["hex", "--set", "opponents=mcts"], "mcts:N"),
    ],
    ids=str,
)
def test_what_cannot_be_searched_is_refused_with_the_reason(arguments, message, tmp_path):
    result = cli("train", "alphazero", *arguments, "--out", "run")

    assert (result.exit_code, message in result.stderr) == (2, True), result.stderr
    assert not (tmp_path / "run/run.json").exists()


def test_an_error_in_a_game_names_its_line():
    with pytest.raises(whyrl.RunError, match=r"KeyError: \d \(sample_games.py, line \d+\)"):
        game_of(sample_games.Raises)


def test_one_player_algorithms_refuse_two_player_games_and_take_one_player_ones():
    assert "Use alphazero" in cli("train", "ppo", "hex").stderr
    assert cli_json("check", "hex")["algorithms"] == ["alphazero", "muzero"]
    assert cli_json("check", "openspiel:cliff_walking")["algorithms"] == FOR_DISCRETE
    assert cli_json("eval", "minimax", "--env", "openspiel:cliff_walking", "--episodes", 1)["returns"] == [-9]


def test_boardsize_reaches_an_openspiel_game():
    assert game_of("openspiel:hex", boardsize=4).action_space.n == 16


def test_the_board_is_drawn_with_its_coordinates():
    game = game_of("hex", boardsize=3)
    text = cli("play", "hex", "-s", 3, "--p1", "first", "--p2", "first").stdout

    assert "    a   b   c\n   1  X   O   .  1\n     2  .   .   .  2\n" in text
    assert not np.array_equal(game.draw(position_after(game, "a1")), game.draw(position_after(game, "b1")))
