"""Long games are played to their end, and a game that a limit stops is reported as cut off."""

import numpy as np
from helpers import cli_json, game_of
from sample_games import LongWalk, Shuffle

import whyrl
from whyrl.players.games import FirstMovePolicy
from whyrl.rollout.matches import play_match
from whyrl.rollout.openings import Openings


def play_two_games(game_class, **limit):
    game, first = game_of(game_class), FirstMovePolicy()
    return play_match(game, first, first, Openings(game.start([0]), [[]], np.zeros(1)), **limit)


def test_a_long_game_is_played_to_its_end():
    assert whyrl.evaluate("random", LongWalk, opponent="first", episodes=2).returns == [1, -1]
    result = cli_json("play", "sample_games:LongWalk", "--p1", "first", "--p2", "first")
    assert (result["winner"], len(result["moves"]), result["cut_off"]) == (1, LongWalk.MOVES, False)


def test_a_match_counts_the_games_that_a_limit_stopped():
    assert play_two_games(LongWalk, move_limit=LongWalk.MOVES).cut_off == ()
    stopped = play_two_games(LongWalk, move_limit=50)

    assert stopped.cut_off == stopped.without_repeats().cut_off == (0, 1)
    assert stopped.finished().draws == 0
    assert play_two_games(Shuffle).cut_off == (0, 1)


def test_play_does_not_call_a_game_that_was_cut_off_a_draw():
    result = cli_json("play", "sample_games:Shuffle", "--p1", "first", "--p2", "random")

    assert (result["finished"], result["cut_off"]) == (False, True)
    assert result["verdict"] == "The game was cut off at its limit, after 12 moves, with no result."


def test_play_says_when_a_single_agent_episode_was_cut_off():
    stalled = cli_json(
        "play", "atari:breakout", "--p1", "first", "--env-arg=fire=false", "--env-arg=patience=3"
    )

    assert (stalled["cut_off"], stalled["verdict"]) == (True, "Return 0 in 3 steps, cut off by a time limit.")
    assert not cli_json("play", "cartpole", "--p1", "first")["cut_off"]
