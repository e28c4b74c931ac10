"""`whyrl play`, `whyrl tournament`, openings and Elo ratings."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, cli, cli_json, game_of, new_process, train_tiny
from PIL import Image

import whyrl
from whyrl import zoo
from whyrl.play.entrants import pairings
from whyrl.play.ratings import fit_elo
from whyrl.play.terminal import parse_move
from whyrl.rollout.openings import sample_openings


def play(env, first, second, typed="", *flags):
    result = cli("play", env, "--p1", first, "--p2", second, "--json", *flags, typed=typed)
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout), result.stderr


def standings(*arguments):
    return {row["player"]: row for row in cli_json("tournament", *arguments)["standings"]}


def test_a_person_wins_with_moves_in_any_spelling_and_is_asked_again_after_bad_ones():
    result, output = play("tictactoe", "human", "first", "\ufeffB2\r\n\nb2\nz9\n[red]\n c 1 \n3a\n")

    assert (result["moves"], result["winner"], result["returns"]) == (
        ["b2", "a1", "c1", "b1", "a3"],
        1,
        [1, -1],
    )
    assert output.count("is not a legal move") == 3
    assert "'[red]' is not" in output


def test_undo_takes_back_the_reply_too_and_the_end_of_input_is_no_error():
    result, output = play("connect-four", "first", "human", "undo\n4\n5\nundo\n7\n")

    assert (result["moves"], result["finished"], result["winner"]) == (["1", "4", "1", "7", "1"], False, None)
    assert "no move of yours to take back" in output


def test_a_hint_blocks_the_opponents_win():
    assert "Hint: 1 (win estimate" in play("connect-four", "first", "human", "4\n5\nhint\n")[1]


def test_a_real_pipe_that_is_empty_ends_the_game_cleanly():
    result = new_process("play", "hex", "--p2", "random", input="")

    assert (result.returncode, result.stderr) == (0, "")
    assert "left unfinished" in result.stdout


def test_a_person_with_no_move_passes_without_being_asked():
    games = (play("othello", "random", "random", "", "-s", 4, "--seed", seed)[0] for seed in range(50))
    result = next(game for game in games if "pass" in game["moves"])

    replayed, output = play(
        "othello", "human", "human", "\n".join(move for move in result["moves"] if move != "pass"), "-s", 4
    )

    assert (replayed["moves"], "has no move, and passes" in output) == (result["moves"], True)


def test_every_kind_of_player_can_move_first_or_second_and_an_agent_only_in_its_own_game():
    run = train_tiny("alphazero", "tictactoe")
    kinds = [
        "run",
        "run/policies/latest.safetensors",
        "random",
        "first",
        "mcts:20",
        "minimax:2",
        "bot:mcts:20",
    ]
    for player in [*kinds, "bot:uniform_random", "sample_games:last_legal"]:
        assert play("tictactoe", player, "minimax")[0]["winner"] in (None, 2)
        assert play("tictactoe", "minimax", player)[0]["winner"] in (None, 1)

    first_move = play("tictactoe", run.path, "first", "", "--simulations", 1)[1].partition("X plays")[2]
    assert first_move.splitlines()[0].endswith(": 1)")

    for game, size, message in [("hex", 3, "trained on tictactoe"), ("tictactoe", 4, "trained to observe")]:
        refused = cli("play", game, "-s", size, "--p1", "run")
        assert (refused.exit_code, message in refused.stderr) == (2, True), refused.stderr


def test_a_users_game_shows_its_text_as_text_and_a_game_that_never_ends_is_cut_off():
    result, output = play("sample_games:Shuffle", "random", "mcts:5")

    assert (len(result["moves"]), result["winner"], result["finished"]) == (12, None, False)
    assert "[red]not markup[/red] :smile:" in output
    assert play(f"{ROOT}/examples/race.py:Race", "human", "first", "3\n" * 5 + "1\n")[0]["winner"] == 1


def test_moves_are_read_as_people_write_them():
    names = {0: "x(0,1)", 1: "x(1,0)", 2: "Bc4", 3: "bc4", 4: "x(11,0)"}

    assert [parse_move(text, names) for text in ("0 1", "(1, 0)", "Bc4", "bc4", "BC4", "1,10")] == [
        0,
        1,
        2,
        3,
        None,
        None,
    ]


def test_a_single_agent_episode_is_printed_and_a_person_can_play_one():
    watched = cli("play", "cartpole", "--p1", "first")
    typed = cli("play", "pendulum", "--json", typed="9\nleft\n1.5\n")

    assert f"Return {whyrl.evaluate('first', 'cartpole', episodes=1).mean_return:g} in" in watched.stdout
    assert "push_left  reward 1" in watched.stdout
    assert (json.loads(typed.stdout)["steps"], typed.stderr.count("not a legal action")) == (1, 2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["play", "cartpole", "--p1", "random", "--p2", "random"], "has one player"),
        (["play", "hex", "--p1", "mcts:0"], "from 1 to 100,000"),
        (["play", "hex", "--p1", "zoo:chess"], "no shipped agent"),
        (["play", "hex", "--p1", "bot:nobody"], "bot:mcts:N"),
        (["play", "othello", "--p1", "bot:mcts:9"], "8x8"),
        (["play", "hex", "--p1", "first", "--p2", "sample_games:always_zero"], "not legal here"),
        (["tournament", "hex", "random"], "two entrants or more"),
        (["eval", "human", "--env", "hex"], "only in `whyrl play`"),
        (["tournament", "hex", "random", "first", "--plot", "a.png"], "needs --checkpoints"),
        (["eval", "random", "--env", "cartpole", "--opponent", "first"], "takes no opponent"),
    ],
    ids=str,
)
def test_a_player_that_does_not_fit_is_refused(arguments, message):
    result = cli(*arguments)

    assert (result.exit_code, message in result.stderr) == (2, True), result.stderr


def test_a_tournament_ranks_players_by_their_known_strength_and_repeats_from_its_seed():
    arguments = "tictactoe", "random", "minimax", "mcts:8", "--games", 39
    table = standings(*arguments)

    assert list(table) == ["minimax", "mcts:8", "random"]
    assert (table["minimax"]["losses"], table["minimax"]["games"]) == (0, 80)
    assert table["minimax"]["interval"][0] > table["random"]["interval"][1]
    assert sum(row["wins"] - row["losses"] for row in table.values()) == 0
    assert table == standings(*arguments) != standings(*arguments, "--seed", 1)


def test_deterministic_players_get_varied_openings_and_repeated_games_count_once():
    varied = cli_json("tournament", "connect-four", "first", "first")
    repeated = cli_json("tournament", "connect-four", "first", "first", "--opening-moves", 0)

    match = varied["matches"][0]
    assert (match["distinct_games"], match["wins"], match["opponent"]) == (40, match["losses"], "first (2)")
    assert repeated["matches"][0]["distinct_games"] == 2
    assert repeated["standings"][0]["interval"][1] > 3 * varied["standings"][0]["interval"][1]


@pytest.mark.parametrize(("env", "args"), [("hex", {"boardsize": 2}), ("openspiel:nim(pile_sizes=1;0)", {})])
def test_a_game_too_short_for_varied_openings_still_gets_some(env, args):
    game = game_of(env, **args)

    openings = sample_openings(game, 17, seed=0)

    assert len(openings.moves) == 9
    assert not game.observe(openings.positions).terminal.any()


def test_elo_is_exact_for_two_players_and_its_intervals_cover_the_truth():
    assert np.ptp(fit_elo(np.array([[0, 75_000.0], [25_000, 0]])).elo) == pytest.approx(
        400 * np.log10(3), abs=0.1
    )
    assert np.isfinite(fit_elo(np.array([[0, 40.0], [0, 0]]))).all()

    truth, rng = np.array([-200, -50, 50, 200]), np.random.default_rng(0)
    covered = []
    for _ in range(300):
        won = np.triu(rng.binomial(40, 1 / (1 + 10 ** ((truth[None] - truth[:, None]) / 400))), 1)
        elo, margin = fit_elo(won + np.triu(40 - won, 1).T.astype(float))
        covered += list(abs(elo - truth) < margin)
    assert np.mean(covered) == pytest.approx(0.95, abs=0.025)


@pytest.mark.parametrize("opponents", [1, 2, 3, 4])
def test_sampled_opponents_are_enough_and_connect_all_entrants(opponents):
    have_played = np.zeros((12, 12))
    for first, second in pairings(12, opponents=opponents, seed=0):
        have_played[first, second] = have_played[second, first] = 1

    assert opponents <= have_played.sum(1).min() <= have_played.sum(1).max() <= opponents + 1
    assert np.linalg.matrix_power(have_played + np.eye(12), 12).all()


def test_a_run_enters_as_its_checkpoints_on_its_own_size_of_board():
    train_tiny("alphazero", "hex", env_args={"boardsize": 3})

    table = standings("hex", "run", "random", "--checkpoints", "--games", 4, "--plot", "elo.png")

    assert {name: row["steps"] for name, row in table.items()} == {
        "run@256": 256,
        "run@400": 400,
        "random": None,
    }
    assert Image.open("elo.png").size == (840, 480)


def test_on_a_single_agent_task_every_entrant_plays_the_same_episodes():
    table = standings(
        "cartpole", "first", "first", "mcts:20", "--games", 3, "--env-arg", "max_episode_steps=40"
    )

    assert table["first"]["returns"] == table["first (2)"]["returns"]
    assert table["mcts:20"]["returns"] == [40] * 3


def test_eval_plays_a_game_against_an_opponent_and_records_a_video():
    result = cli_json(
        "eval", "minimax", "--env", "tictactoe", "--opponent", "first", "--episodes", 6, "--video", "a.gif"
    )

    assert (result["opponent"], min(result["returns"]) >= 0, result["mean_return"] > 0) == (
        "first",
        True,
        True,
    )
    assert Image.open("a.gif").n_frames == result["lengths"][0] + 1


@pytest.mark.parametrize("name", sorted(set(zoo.shipped_agents()) - {"rps", "breakout"}))
def test_a_shipped_agent_beats_a_plain_search_of_more_simulations(name):
    result = whyrl.evaluate(f"zoo:{name}", opponent="mcts:100", simulations=8, episodes=10)

    assert result.mean_return >= 0.6
    assert f"X: human, O: zoo:{name}" in cli("play", name).stdout


def test_the_shipped_agents_are_small():
    files = list(Path(zoo.__file__).parent.glob("*.safetensors"))

    assert {file.stem for file in files} == set(zoo.shipped_agents())
    assert sum(file.stat().st_size for file in files) < 10**7


def test_the_noise_that_two_players_share_cancels_in_the_gap_between_them():
    Path("dice.py").write_text(
        "import gymnasium\n"
        "class Dice(gymnasium.Env):\n"
        "    observation_space = action_space = gymnasium.spaces.Discrete(2)\n"
        "    def reset(self, *, seed=None, options=None):\n"
        "        super().reset(seed=seed)\n"
        "        return 0, {}\n"
        "    def step(self, action):\n"
        "        return 0, action + 100 * self.np_random.normal(), True, False, {}\n"
        "def always_one(observation):\n"
        "    return 1\n"
    )

    table = standings("dice.py:Dice", "first", "dice.py:always_one")

    assert table["first"]["behind_interval"] == pytest.approx([1, 1])
    assert np.ptp(table["first"]["interval"]) > 30


def test_a_person_can_enter_a_tournament():
    moves = "a1\nb1\nc1\na2\nb2\nc2\na3\nb3\nc3\n" * 20  # An illegal move is asked for again.

    result = cli("tournament", "tictactoe", "human", "minimax", "--games", 2, "--json", typed=moves)

    human = next(row for row in json.loads(result.stdout)["standings"] if row["player"] == "human")
    assert (human["games"], human["wins"]) == (2, 0)
