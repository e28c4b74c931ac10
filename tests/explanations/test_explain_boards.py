"""A board agent's answers, in positions whose truth is plain."""

from pathlib import Path

import pytest
import sample_aec
from helpers import ROOT, cli, cli_json, train_tiny

import whyrl


def test_it_names_the_reply_that_refutes_a_move_which_does_not_block():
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
def test_a_game_in_python_gets_a_page_too(env):
    run = train_tiny("alphazero", env, steps=64)

    found = whyrl.explain(run, seed=1, html="game.html", progress=False)

    assert Path("game.html").read_text().count("<template") == found.data["steps"] >= 3


@pytest.mark.parametrize("algorithm", ["alphazero", "muzero"])
def test_any_searching_run_explains_a_legal_line(algorithm):
    run = train_tiny(algorithm, "tictactoe", steps=100)

    found = whyrl.explain(run, step=0, why_not="b2", horizon=9, picture="line.svg")

    moves = [node["value"] for node in found.chain]
    assert len(set(moves)) == len(moves) >= 5
    assert (found.data["line"]["ends"], found.data["why_not"]) == (True, "b2")
    assert found.interval[0] - 1e-9 <= found.return_gap <= found.interval[1] + 1e-9


def test_a_win_in_one_is_worth_two_more_than_letting_the_other_win():
    run = train_tiny("alphazero", "tictactoe", steps=100)

    found = whyrl.explain(run, moves="a1 a2 b1 b2", why_not="a3")

    assert (found.data["action_name"], found.data["refutation"]) == ("c1", "c2")
    assert (found.return_gap, found.verdict) == (2, "right")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--moves", "4,4,4,4,4,4", "--why-not", "4"], "not a legal move here. These are: 1, 2, 3, 5, 6, 7"),
        (["--moves", "1 2 1 2 1 2 1 2"], "over after 7 moves"),
        (["--step", 42], "Its steps are 0 to"),
        (["--fit-only"], "none to fit"),
    ],
)
def test_a_bad_question_gets_the_valid_answers(words, message):
    result = cli("explain", "zoo:connect-four", "--simulations", 2, *words)

    assert (result.exit_code, message in result.stderr) == (2, True)


def test_a_game_that_is_cut_off_is_not_verified_by_the_searchs_own_guess():
    run = train_tiny("alphazero", sample_aec.Hurried, steps=16)

    found = whyrl.explain(run.path, step=0, verify=True, moments=True)

    assert (found.data["steps"], found.data["verified"]["return_gap"]) == (3, None)
    assert "stopped before its end" in str(found)
