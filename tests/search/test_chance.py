"""Games with dice: the search against exact expectimax, and the commands that show such a game."""

import numpy as np
import pytest
from helpers import cli, cli_json, game_of, train_tiny
from sample_games import CallTheCoin, TinyPig

import whyrl
from whyrl.play.entrants import make_entrants
from whyrl.play.tournament import run_tournament
from whyrl.play.tournament_games import TournamentConfig
from whyrl.search import chance_model
from whyrl.search.base import SearchAlgorithm
from whyrl.search.chance_model import ChanceModel
from whyrl.search.mcts import search
from whyrl.search.minimax import minimax

PIG = "sample_games:TinyPig"


def exact_q(game, position, edge):
    """Return the expectimax value of a move or an outcome, for the player whose turn it is."""
    after, reward = game.play(position, edge)
    if outcomes := game.chance_outcomes(after):
        return reward + sum(chance * exact_q(game, after, outcome) for outcome, chance in outcomes)
    value = max((exact_q(game, after, action) for action in game.legal_actions(after)), default=0)
    return reward + (value if game.to_play(after) == game.to_play(position) else -value)


def knows_nothing(positions, observed):
    return np.zeros(observed.legal.shape), np.zeros(len(positions))


def search_with_dice(game, positions, simulations, *, gumbel=False, evaluate=knows_nothing):
    model = ChanceModel(game, positions, evaluate, np.random.default_rng(0))
    return search(model, SearchAlgorithm(simulations, gumbel, min_value_range=1.0))


def positions_after_a_throw(game):
    positions, _ = game.play(game.start(range(30)), np.zeros(30, int))
    return positions[np.unique(game.position_keys(positions), return_index=True)[1]]


@pytest.mark.parametrize("gumbel", [False, True], ids=["puct", "gumbel"])
def test_search_converges_to_expectimax(gumbel):
    game = game_of(PIG)
    positions = positions_after_a_throw(game)
    exact = np.array([[exact_q(TinyPig(), each.position, action) for action in (0, 1)] for each in positions])

    result = search_with_dice(game, positions, 1500, gumbel=gumbel)

    assert len(positions) == 3
    assert result.action.tolist() == exact.argmax(1).tolist()
    assert result.value == pytest.approx(exact.max(1), abs=0.04)


def test_minimax_is_expectimax():
    game = game_of(PIG)

    for position in positions_after_a_throw(game)[:, None]:
        exact = [exact_q(TinyPig(), position[0].position, action) for action in (0, 1)]
        assert minimax(game, position, max_moves=10**5)[0] == pytest.approx(exact, abs=1e-4)


def test_search_cannot_see_the_real_throw():
    game = game_of("sample_games:CallTheCoin")
    positions = game.start(range(200))
    _, before = game.play(positions, np.ones(200, int))

    result = search_with_dice(game, positions, 40)

    assert result.action.all(), "it calls heads, also in the games whose coin will show tails"
    assert result.q_values[:, 1] == pytest.approx(0.2, abs=1e-3)
    assert game.play(positions, result.action)[1].tolist() == before.tolist(), "nor does it use up the dice"
    assert 0.5 < (before > 0).mean() < 0.7


def test_a_chance_node_keeps_the_models_value_until_its_outcomes_are_covered():
    game = game_of("sample_games:CallTheCoin")

    def evaluate(positions, observed):
        return np.zeros(observed.legal.shape), np.full(len(positions), 0.125)

    partial, whole = (
        search_with_dice(game, game.start([0]), count, gumbel=True, evaluate=evaluate) for count in (4, 6)
    )

    assert partial.q_values[0] == pytest.approx([0.125, 0.125])
    assert whole.q_values[0] == pytest.approx([-0.2, 0.2], abs=1e-3)


def test_too_many_outcomes_are_sampled_by_their_probabilities(monkeypatch):
    class ManyCoins(CallTheCoin):
        def chance_outcomes(self, position):
            heads_or_tails = super().chance_outcomes(position)
            return [(side, chance / 50) for side, chance in heads_or_tails for _ in range(50)]

    monkeypatch.setattr(chance_model, "MAX_OUTCOMES", 10)
    game = game_of(whyrl.config.user_code.declare(ManyCoins))

    result = search_with_dice(game, game.start(range(200)), 22, gumbel=True)

    assert result.q_values.mean(0) == pytest.approx([-0.2, 0.2], abs=0.06)


@pytest.mark.parametrize("outcomes", [[(0, 0.5), (1, 0.6)], [(0, 1.5), (1, -0.5)], [0, 1]])
def test_outcomes_that_are_no_distribution_are_refused(outcomes):
    class Crooked(CallTheCoin):
        def chance_outcomes(self, position):
            return outcomes if len(position) == 1 else []

    with pytest.raises(whyrl.InputError, match="add up to 1"):
        train_tiny("alphazero", Crooked)


def test_a_game_that_cannot_name_its_outcomes_is_refused_before_it_is_played():
    class Nameless(CallTheCoin):
        def action_name(self, position, action):
            return {(): "call"}[position]

    with pytest.raises(whyrl.InputError, match="must also name each chance outcome"):
        train_tiny("alphazero", Nameless)


def test_alphazero_learns_the_afterstate_values_of_a_coin():
    run = train_tiny(
        "alphazero",
        CallTheCoin,
        steps=4000,
        rollout_steps=1,
        batch_size=128,
        buffer_size=4000,
        num_envs=64,
        simulations=2,
        play_simulations=2,
        play_search="gumbel",
    )

    details = whyrl.load(run.path).inspect(np.array([-1, -1], np.float32), position=())

    assert details["q_values"] == pytest.approx([-0.2, 0.2], abs=0.1)


def test_play_shows_each_throw_and_gives_a_person_new_dice():
    played = cli("play", PIG, "--p1=first", "--p2=first", "--seed=3")
    seeds = [cli_json("play", PIG, "--p1=human", "--p2=first")["seed"] for _ in range(3)]

    assert played.stdout.count("Chance: die ") == 4
    assert len(set(seeds)) > 1


def test_a_tournament_gives_both_seats_the_same_dice_and_counts_every_game():
    entrants = make_entrants(["minimax", "first"], checkpoints=False, simulations=None, allow_import=False)
    config = TournamentConfig.for_entrants(entrants, PIG, {}, games=40, keep_games=True)

    (match,), game = run_tournament(config, entrants).matches, game_of(PIG)

    assert match["distinct_games"] == 40
    assert match["seeds"][::2] == match["seeds"][1::2]
    for index, (seed, moves) in enumerate(zip(match["seeds"], match["moves"], strict=True)):
        position, total = game.start([seed]), 0.0
        for move in moves:
            sign = 1 if game.observe(position).to_play[0] == index % 2 else -1
            position, reward = game.play(position, np.array([move]))
            total += sign * reward[0]
        assert total == match["returns"][index]


def test_an_explanation_averages_over_dice_and_does_not_judge_by_luck():
    run = train_tiny("alphazero", PIG, play_simulations=40, play_search="gumbel")
    exact = [exact_q(TinyPig(), TinyPig().start(), action) for action in (0, 1)]

    first, second = (
        whyrl.explain(run.path, step=0, seed=seed, verify=True, horizon=2).data for seed in (1, 2)
    )

    assert first["line"] == second["line"]
    assert (
        first["sentences"]["decision"][1] == first["position"] == game_of(PIG).show(game_of(PIG).start([0]))
    )
    assert (
        "is what the agent chose"
        in cli("explain", run.path, "--step=0", "--why-not", first["action_name"]).stdout
    )
    assert first["line"]["ends_at_chance"]
    assert first["verified"] == second["verified"]
    assert first["verified"]["returns"] == pytest.approx(exact, abs=0.2)  # three standard errors
    assert first["interval"][0] < exact[0] - exact[1] < first["interval"][1]
