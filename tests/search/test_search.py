"""The tree search, against a naive reference and against minimax."""

import functools

import numpy as np
import pytest
import sample_games
from helpers import game_of, position_after
from search_twin import NaiveSearch, RandomGameModel

from whyrl.core.rules import sample_legal_actions
from whyrl.search.base import SearchAlgorithm
from whyrl.search.mcts import search
from whyrl.search.minimax import minimax
from whyrl.search.rules_model import RulesModel

both_algorithms = pytest.mark.parametrize("gumbel", [False, True], ids=["puct", "gumbel"])


def uniform_prior(positions, observed):
    return np.zeros(observed.legal.shape), np.zeros(len(positions))


def search_rules(game, positions, simulations, gumbel, *, evaluate=uniform_prior, **options):
    return search(
        RulesModel(game, positions, evaluate, **options),
        SearchAlgorithm(simulations, gumbel, min_value_range=1.0),
    )


@both_algorithms
@pytest.mark.parametrize("noisy", [False, True])
@pytest.mark.parametrize(("actions", "simulations"), [(1, 5), (2, 30), (7, 1), (7, 50), (20, 37)])
def test_search_equals_the_naive_reference(gumbel, noisy, actions, simulations):
    algorithm, games = SearchAlgorithm(simulations, gumbel, gamma=0.9, c2=20.0, gumbel_actions=8), range(12)
    rng, shape = np.random.default_rng(1), (len(games), actions)
    noise = rng.gumbel(size=shape) if gumbel else rng.standard_gamma(algorithm.dirichlet_alpha, shape)

    result = search(
        RandomGameModel(games, actions), algorithm, rng=np.random.default_rng(1) if noisy else None
    )

    for game in games:
        reference = NaiveSearch(game, actions, algorithm)
        if gumbel:
            policy, chosen = reference.run_gumbel(noise[game] * noisy)
            assert result.action[game] == chosen
        else:
            policy = reference.run_puct(noise[game] if noisy else None)
        assert result.visit_counts[game].tolist() == [
            reference.root.visits(action) for action in range(actions)
        ]
        assert result.policy[game] == pytest.approx([policy.get(a, 0) for a in range(actions)], abs=1e-5)
        for action in reference.root.children:
            assert result.q_values[game, action] == pytest.approx(reference.q(reference.root, action))


@both_algorithms
def test_64_roots_together_equal_one_at_a_time(gumbel):
    algorithm = SearchAlgorithm(20, gumbel)

    together = search(RandomGameModel(range(64), 5), algorithm)

    for game in range(64):
        np.testing.assert_equal(
            [part[0] for part in search(RandomGameModel([game], 5), algorithm)[:-1]],
            [part[game] for part in together[:-1]],
        )


@both_algorithms
@pytest.mark.parametrize("take_wins", [False, True])
@pytest.mark.parametrize(
    ("env", "moves", "best", "wins"),
    [
        ("tictactoe", "a1 a2 b1 b2", "c1", True),
        ("tictactoe", "a1 a2 b1 b2 c3", "c2", True),
        ("tictactoe", "a1 b2 b1", "c1", False),
        ("tictactoe", "a1 b2 c3 b1", "b3", False),
        ("connect-four", "7 1 7 2 7 1", "7", True),
        ("connect-four", "1 7 2 7 1 7 2", "7", True),
        ("connect-four", "7 1 7 2 7", "7", False),
        ("connect-four", "1 7 2 7 1 7", "7", False),
    ],
)
def test_search_wins_in_one_and_blocks_as_either_player(gumbel, take_wins, env, moves, best, wins):
    game = game_of(env)
    position = position_after(game, moves)

    result = search_rules(game, position, 400, gumbel, take_wins=take_wins)

    assert game.action_name(position, result.action[0]) == best
    assert (result.value[0] == 1) == wins


@both_algorithms
def test_with_enough_simulations_it_agrees_with_minimax(gumbel):
    game, rng = game_of("tictactoe"), np.random.default_rng(0)
    positions = game.start(range(60))
    for _ in range(4):
        positions, _ = game.play(positions, sample_legal_actions(game.observe(positions).legal, rng))

    result = search_rules(game, positions, 1500, gumbel)

    for position, action in zip(positions, result.action, strict=True):
        q_values = minimax(game, position[None], max_moves=10**6).q_values.round()
        assert q_values[action] == np.nanmax(q_values)


@both_algorithms
def test_search_handles_repeated_turns_and_intermediate_rewards(gumbel):
    game = game_of(sample_games.TwoInARow)

    result = search_rules(game, game.start([0]), 2000, gumbel)

    assert minimax(game, game.start([0]), max_moves=100).q_values == pytest.approx([-2, 2], abs=1e-4)
    assert (result.action[0], result.value[0]) == (1, pytest.approx(2, abs=0.1))


@both_algorithms
def test_illegal_actions_are_masked_below_the_root_whatever_the_prior(gumbel):
    def prefers_first_column(positions, observed):
        return np.tile([1e4, *[-1e4] * 6], (len(positions), 1)), np.zeros(len(positions))

    game = game_of("connect-four")
    positions = np.concatenate([position_after(game, "1 1 1 1"), position_after(game, "1 1 1 1 1 1")])

    # The rules raise on an illegal move.
    result = search_rules(game, positions, 50, gumbel, evaluate=prefers_first_column)

    assert result.prior[1] == pytest.approx([0, *[1 / 6] * 6])
    assert result.action[0] == 0 != result.action[1]


def test_a_game_that_repeats_is_searched_deeper_than_python_can_recurse():
    def prefers_first_action(positions, observed):
        return np.tile([0.0, -99.0], (len(positions), 1)), np.zeros(len(positions))

    game = game_of(sample_games.Shuffle)

    assert search_rules(
        game, game.start([0]), 3000, False, evaluate=prefers_first_action
    ).visit_counts.tolist() == [[3000, 0]]


@pytest.mark.parametrize("temperature", [0, 0.5, 1])
def test_puct_draws_actions_by_visits_and_temperature(temperature):
    algorithm = SearchAlgorithm(10, dirichlet_fraction=0.0, c1=9.0)

    result = search(
        RandomGameModel([3] * 600, 4), algorithm, rng=np.random.default_rng(0), temperature=temperature
    )

    visits = result.visit_counts[0]
    expected = (
        visits ** (1 / temperature)
        if temperature
        else np.arange(4) == search(RandomGameModel([3], 4), algorithm).action
    )
    assert np.count_nonzero(visits) > 1
    assert np.bincount(result.action, minlength=4) / 600 == pytest.approx(expected / expected.sum(), abs=0.06)


@pytest.mark.parametrize(
    ("env", "args", "moves", "value", "best"),
    [
        ("tictactoe", {}, "b2", 0, "a1 c1 a3 c3"),
        ("tictactoe", {}, "a1", 0, "b2"),
        ("tictactoe", {}, "b1", 0, "a1 c1 b2 b3"),
        ("hex", {"boardsize": 2}, "", 1, "b1 a2"),
        ("hex", {"boardsize": 3}, "", 1, "c1 a2 b2 c2 a3"),
        ("othello", {"boardsize": 4}, "", -1, "b1 a2 d3 c4"),
    ],
)
def test_minimax_gives_the_known_answers(env, args, moves, value, best):
    game = game_of(env, **args)
    position = position_after(game, moves)

    q_values, exact = minimax(game, position, max_moves=10**6)

    name = functools.partial(game.action_name, position)
    assert exact
    assert round(np.nanmax(q_values)) == value
    assert " ".join(map(name, np.flatnonzero(q_values.round() == value))) == best
    assert not minimax(game, position, max_moves=10**6, depth=2).exact


@both_algorithms
def test_the_solver_spends_no_simulation_on_a_move_that_loses_at_once(gumbel):
    game = game_of("connect-four")
    # O must block the first column. Then the same with two threats, where every move loses.
    positions = np.concatenate([position_after(game, moves) for moves in ("1 2 1 2 1", "3 3 4 4 5")])

    result = search(
        RulesModel(game, positions, uniform_prior, take_wins=True, solves=True),
        SearchAlgorithm(14, gumbel, solver=True),
    )

    assert result.visit_counts[0].tolist() == [14, 0, 0, 0, 0, 0, 0]
    assert result.value[1] == -1


@both_algorithms
def test_the_solver_gives_a_proven_move_its_exact_value(gumbel):
    game = game_of("tictactoe")
    position = position_after(game, "a1 a2 b2 c3")  # X wins by force, with a fork.
    exact = minimax(game, position, max_moves=10**5)[0]

    proven, averaged = (
        search(
            RulesModel(game, position, uniform_prior, take_wins=True, solves=solver),
            SearchAlgorithm(150, gumbel, min_value_range=1.0, solver=solver),
        )
        for solver in (True, False)
    )

    assert exact[proven.action[0]] > 0.99
    assert proven.value[0] == 1
    assert averaged.value[0] < 1
