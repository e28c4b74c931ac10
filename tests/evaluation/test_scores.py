"""Scores come from enough episodes, each played to its end."""

import statistics

import habits
import pytest
import sample_envs
from helpers import cli, cli_json, record_of, tiny_flags, train_tiny
from scipy.stats import binomtest

import whyrl
from whyrl.core.seeding import derive_seed
from whyrl.evaluation import episode_limit
from whyrl.training import evaluator


class Risky(habits.Cue):
    """A one-step episode that pays 0 one time in four and otherwise 1, whatever the action."""

    length = 1

    def reward(self, action):
        return float(self.cue > -0.5)


def test_the_final_score_has_a_hundred_episodes_and_their_interval():
    result = cli(
        "train",
        "ppo",
        f"{__file__}:Risky",
        "--steps",
        64,
        "--out",
        "run",
        *tiny_flags("ppo", final_episodes=None),
    )
    record = record_of("run")
    first_seed = derive_seed(0, "final score")
    wins = sum(int(Risky().reset(seed=first_seed + episode)[0][0] > -0.5) for episode in range(100))

    assert (record["episodes"], record["mean_return"]) == (100, wins / 100)
    assert record["interval"] == pytest.approx(binomtest(wins, 100).proportion_ci())
    assert "over 100 fresh episodes (95% interval 0." in result.stdout


def test_the_final_score_of_slow_episodes_has_fewer_of_them_and_no_interval(monkeypatch):
    monkeypatch.setattr(evaluator, "_FINAL_STEPS", 20)
    run = train_tiny("ppo", habits.Cue, steps=64, final_episodes=None)

    assert (run.episodes, run.interval) == (4, None)


def test_a_two_player_final_score_counts_its_games():
    assert train_tiny("alphazero", "tictactoe", steps=8, eval_episodes=20, final_episodes=40).episodes == 40


@pytest.mark.parametrize("player", ["first", "run"])
def test_an_episode_that_ends_is_scored_in_full_however_long(player, monkeypatch):
    monkeypatch.setattr(episode_limit, "ENDLESS_EPISODE_STEPS", 100)
    run = train_tiny("ppo", habits.Long, steps=64, env_args={"length": 150})

    result = whyrl.evaluate(player, habits.Long, env_args={"length": 150}, episodes=2)

    assert (run.mean_return, run.cut_episodes) == (150, 0)
    assert (result.returns, result.cut_episodes) == ([150, 150], 0)


def test_an_episode_that_never_ends_is_counted_as_cut_off(monkeypatch):
    monkeypatch.setattr(episode_limit, "ENDLESS_EPISODE_STEPS", 100)
    monkeypatch.setattr(episode_limit, "_MIN_TRIAL_SECONDS", 0)
    command = ["eval", "first", "--env", f"{sample_envs.__file__}:Endless", "--episodes", 2]

    assert "2 of 2 episodes were cut off" in cli(*command).stdout
    assert cli_json(*command, "--max-episode-steps", 100)["cut_episodes"] == 0


def test_identical_atari_games_count_as_one_independent_score():
    result = whyrl.evaluate("first", "atari:pong", episodes=8, env_args={"noop_max": 9, "patience": 62})
    distinct = len(set(zip(result.returns, result.lengths, strict=True)))

    assert 1 < result.independent == distinct <= 4  # Nine frames of no-ops are three steps at most.
    assert result.standard_error == statistics.stdev(result.returns) / distinct**0.5


def test_an_atari_game_that_is_cut_off_is_counted():
    assert whyrl.evaluate("first", "atari:pong", episodes=2, env_args={"patience": 5}).cut_episodes == 2
