"""OpenSpiel's games: their observations and rewards, stochastic games, and the games that are refused."""

import gc

import numpy as np
import pyspiel
import pytest
from helpers import cli, cli_json, game_of, open_env, train_tiny

import whyrl
from whyrl.catalog.environments import find_environment
from whyrl.core.rules import sample_legal_actions
from whyrl.core.spaces.sampling import random_actions
from whyrl.search.minimax import minimax
from whyrl.training.run_setup import resolve_setup


def random_positions(game, games):
    rng = np.random.default_rng(0)
    for _ in range(games):
        position = game.start([0])
        while not (observed := game.observe(position)).terminal[0]:
            yield position, observed
            position, _ = game.play(position, sample_legal_actions(observed.legal, rng))


def solved(state):
    """Return the value for the first player by plain recursion, with no positions merged."""
    if state.is_terminal():
        return state.player_return(0)
    return (min if state.current_player() else max)(solved(state.child(a)) for a in state.legal_actions())


def test_minimax_does_not_merge_go_positions_that_only_look_alike():
    text = "go(board_size=2,komi=0.0)"
    game, start = game_of(f"openspiel:{text}"), pyspiel.load_game(text).new_initial_state()
    solution = minimax(game, game.start([0]), max_moves=100_000)

    assert solution.exact
    assert solution.q_values.round().tolist() == [solved(start.child(a)) for a in start.legal_actions()]


@pytest.mark.parametrize("text", ["nine_mens_morris", "quoridor(board_size=3)"])
def test_equal_observations_have_equal_legal_moves(text):
    def count_clashes(**args):
        legal_by_observation, clashes = {}, 0
        for _, observed in random_positions(game_of(f"openspiel:{text}", **args), games=20):
            legal = observed.legal.tobytes()
            clashes += legal_by_observation.setdefault(observed.observation.tobytes(), legal) != legal
        return clashes

    assert count_clashes(observe_legal_moves=False) > 0
    assert count_clashes() == 0


def test_morpion_solitaire_outlives_its_first_position():
    game, scores = game_of("openspiel:morpion_solitaire"), []
    for _ in range(3):
        position, _ = game.play(game.start([0]), game.observe(game.start([0])).legal.argmax(1))
        gc.collect()
        scores.append(1 + game.random_rollout(position, np.random.default_rng(0))[0])

    assert len(set(scores)) == 1
    assert 10 < scores[0] <= 35  # the proven best of this variant


def test_catch_pays_the_player_who_follows_the_ball():
    env, columns = find_environment("openspiel:catch", {}).make(), set()
    for seed in range(30):
        (board, _), total, done = env.reset(seed=seed), 0, False
        columns.add(ball := board[0].argmax())
        while not done:
            board, reward, done, _, _ = env.step(1 + np.sign(ball - board[-1].argmax()))
            total += reward

        assert total == 1
    assert columns == set(range(5))


def test_a_symmetry_of_2048_gives_the_same_symmetry_of_each_move():
    game, rng = find_environment("openspiel:2048", {"observe_exponents": True}).game, np.random.default_rng(0)
    position = game.start([0])
    for _ in range(40):
        position, _ = game.play(position, sample_legal_actions(game.observe(position).legal, rng))
    observed = game.observe(position)

    def slide(planes, action):
        tiles = np.rot90(planes.reshape(-1, 4, 4).argmax(0), action + 1)  # Its move is now to the left.
        slid = np.zeros_like(tiles)
        for row, line in zip(slid, tiles, strict=True):
            waiting, merged = [tile for tile in line if tile], []
            while waiting:
                tile = waiting.pop(0)
                merged.append(waiting.pop(0) + 1 if waiting[:1] == [tile] else tile)
            row[: len(merged)] = merged
        return np.equal.outer(np.arange(16), np.rot90(slid, -action - 1)).ravel()

    assert len(np.unique(game.symmetries.observation, axis=0)) == 8
    for order, actions in zip(*game.symmetries, strict=True):
        for action in np.flatnonzero(observed.legal[0, actions]):
            after = game.observe(game.chance.branch(position, actions[[action]])[0]).observation.ravel()
            assert np.array_equal(slide(observed.observation.ravel()[order], action), after[order])


def test_the_rewards_of_2048_add_up_to_the_score_of_its_tiles():
    env, rng = find_environment("openspiel:2048", {}).make(), np.random.default_rng(0)
    (board, info), total, done = env.reset(seed=0), 0, False
    fours = (board == 4).sum()
    while not done:
        before = board.sum()
        board, reward, done, _, info = env.step(rng.choice(np.flatnonzero(info["action_mask"])))
        total, fours = total + reward, fours + (board.sum() - before == 4)
    tiles = board[board > 0]

    assert total == (tiles * (np.log2(tiles) - 1)).sum() - 4 * fours


@pytest.mark.parametrize("game", ["2048", "blackjack", "stones_and_gems"])
def test_a_stochastic_game_follows_its_seed_and_is_restored_exactly(game):
    def play(env, legal, steps):
        rng, observations = np.random.default_rng(0), []
        for _ in range(steps):
            step = env.step(random_actions(env_spaces.actions, legal, rng))
            legal = step.legal
            observations.append(step.obs.tobytes())
        return observations, legal

    (first, env_spaces), (second, _) = (open_env(f"openspiel:{game}", num_envs=2) for _ in range(2))
    with first as env, second as other:
        _, legal = play(env, env.reset(5).legal, 30)

        assert other.restore(env.snapshot()) is None
        assert play(env, legal, 30)[0] == play(other, legal, 30)[0]


def test_a_stochastic_game_trains_with_masks_and_is_searched_unless_it_hides_cards():
    assert train_tiny("dqn", "openspiel:2048", steps=200, max_episode_steps=40).steps == 200
    assert "alphazero" in cli_json("check", "openspiel:catch")["algorithms"]
    assert "coming dice" in cli("eval", "mcts:5", "--env", "openspiel:blackjack").stderr


@pytest.mark.parametrize(
    ("game", "reason"),
    [("chess(chess960=true)", "is stochastic"), ("crossword", "has no observation tensor")],
)
def test_an_unsupported_game_is_refused_with_the_reason(game, reason):
    result = cli("train", "muzero", f"openspiel:{game}", "--out", "run")

    assert (result.exit_code, f"openspiel:{game} {reason}" in result.stderr) == (2, True), result.stderr


def test_agents_that_observe_a_game_differently_can_play_each_other():
    env, quick = "openspiel:quoridor(board_size=3)", {"steps": 64, "max_episode_steps": 10}
    plain = train_tiny("alphazero", env, "plain", env_args={"observe_legal_moves": False}, **quick)
    usual = train_tiny("alphazero", env, "usual", **quick)

    def moves(first, second, *flags):
        return cli_json("play", env, "--p1", first, "--p2", second, "--simulations", 2, *flags)["actions"]

    assert whyrl.load(plain.path).observation_space != whyrl.load(usual.path).observation_space
    assert moves(plain.path, usual.path) == moves(
        plain.path, usual.path, "--env-arg", "observe_legal_moves=true"
    )


@pytest.mark.parametrize(
    ("env", "args", "image"),
    [
        ("openspiel:twixt", {"observe_legal_moves": False}, (13, 8, 6)),
        ("openspiel:hex(num_rows=9,num_cols=5)", {}, (10, 5, 9)),
        ("openspiel:stones_and_gems", {}, (31, 12, 20)),
        ("connect-four", {"boardsize": 7, "rows": 4}, (3, 4, 7)),
    ],
)
def test_a_board_that_is_not_square_has_its_planes_first(env, args, image):
    setup = resolve_setup({"algorithm": "muzero", "env": env, "env_args": args})

    assert [part.shape for part in setup.env_spaces.observations.images] == [image]
