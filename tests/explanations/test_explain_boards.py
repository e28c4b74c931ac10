"""Explanations of board games, in positions where the right answer is obvious."""

from pathlib import Path

import pytest
import sample_aec
from helpers import ROOT, cli, cli_json, train_tiny

import whyrl


def test_names_the_reply_that_refutes_a_move_that_fails_to_block():
    answer = cli_json(
        "explain",
        "zoo:connect-four",
        "--moves",
        "4 1 4 1 4",
        "--why-not",
        "7",
        "--verify",
        "--simulations",
        16,
    )

    assert (answer["step"], answer["action_name"], answer["refutation"]) == (5, "4", "4")
    assert (answer["other_line"]["value"], answer["other_line"]["ends"]) == (-1, True)
    assert answer["verified"]["returns"][1] == -1
    assert [node["step"] for node in answer["chain"]] == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("env", ["openspiel:tic_tac_toe", f"{ROOT}/examples/race.py:Race"])
def test_openspiel_and_python_games_get_a_page(env):
    run = train_tiny("alphazero", env, steps=64)

    explanation = whyrl.explain(run, seed=1, html="game.html", progress=False)

    assert Path("game.html").read_text().count("<template") == explanation.data["steps"] >= 3


@pytest.mark.parametrize("algorithm", ["alphazero", "muzero"])
def test_expected_line_is_legal_and_ends_the_game(algorithm):
    run = train_tiny(algorithm, "tictactoe", steps=100)

    explanation = whyrl.explain(run, step=0, why_not="b2", horizon=9, picture="line.svg")

    moves = [node["value"] for node in explanation.chain]
    assert len(set(moves)) == len(moves) >= 5
    assert (explanation.data["line"]["ends"], explanation.data["why_not"]) == (True, "b2")
    assert explanation.interval[0] - 1e-9 <= explanation.return_gap <= explanation.interval[1] + 1e-9


def test_gap_between_a_win_and_a_loss_is_two():
    run = train_tiny("alphazero", "tictactoe", steps=100)

    explanation = whyrl.explain(run, moves="a1 a2 b1 b2", why_not="a3")

    assert (explanation.data["action_name"], explanation.data["refutation"]) == ("c1", "c2")
    assert (explanation.return_gap, explanation.verdict) == (2, "right")


def test_verify_says_whether_the_real_gap_is_in_the_predicted_interval():
    run = train_tiny("alphazero", "tictactoe", steps=100)

    forced = whyrl.explain(run, moves="a1 a2 b1 b2", why_not="a3", verify=True)
    guessed = whyrl.explain(run, step=0, horizon=2, verify=True)

    assert "Predicted gap 2, actual 2: inside the predicted interval." in str(forced)
    assert not guessed.interval[0] <= guessed.data["verified"]["return_gap"] <= guessed.interval[1]
    assert "outside the predicted interval." in str(guessed)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--moves", "4,4,4,4,4,4", "--why-not", "4"], "not a legal move here. These are: 1, 2, 3, 5, 6, 7"),
        (["--moves", "1 2 1 2 1 2 1 2"], "over after 7 moves"),
        (["--step", 42], "Its steps are 0 to"),
        (["--fit-only"], "none to fit"),
    ],
)
def test_bad_question_is_refused_with_the_valid_choices(arguments, message):
    result = cli("explain", "zoo:connect-four", "--simulations", 2, *arguments)

    assert (result.exit_code, message in result.stderr) == (2, True)


def test_truncated_game_gives_no_verified_gap():
    run = train_tiny("alphazero", sample_aec.Hurried, steps=16)

    explanation = whyrl.explain(run.path, step=0, verify=True, moments=True)

    assert (explanation.data["steps"], explanation.data["verified"]["return_gap"]) == (3, None)
    assert "stopped before its end" in str(explanation)
