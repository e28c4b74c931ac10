"""The environment rps, its opponents, and what the commands do with them."""

import ctypes
import json

import numpy as np
import pyspiel
import pytest
from helpers import cli, cli_json, open_env

import whyrl
from whyrl.envs.rps.bots import OPENSPIEL_GAME, RoshamboBots, bot_names, parse_bot_pool
from whyrl.envs.rps.game import (
    GENERATED_ID,
    NUM_BOTS,
    PAYOFF,
    SELF_PLAY_ID,
    last_throws,
    no_throws,
    throws_view,
)
from whyrl.envs.rps.generated import GeneratedOpponents
from whyrl.evaluation.population import summarize_population
from whyrl.players.games import FirstMovePolicy
from whyrl.rollout.matrix_games import match_returns, play_matrix_matches

SHORT = {"throws": 60}


def take_steps(env, actions):
    return [env.step(row[:, None]) for row in actions]


def always_rock(seeds):
    return FirstMovePolicy()


def random_throws(*shape):
    return np.random.default_rng(0).integers(3, size=shape)


@pytest.mark.parametrize("name", ["copybot", "freqbot2", "multibot", "pibot"])
def test_a_match_equals_openspiels_throw_for_throw(name):
    env_context, _ = open_env("rps", env_args={"bots": name})
    state, bot = (
        pyspiel.load_game(OPENSPIEL_GAME).new_initial_state(),
        pyspiel.make_roshambo_bot(1, name, 1000),
    )
    with env_context as env:
        env.reset(0)
        for action in random_throws(1000, 1, 1):
            bot_throw, step = bot.step(state), env.step(action)
            state.apply_actions([action.item(), bot_throw])

            assert last_throws(step.final_obs).tolist() == [[action.item(), bot_throw]]
            assert (step.reward[0], step.terminated[0]) == (state.rewards()[0], state.is_terminal())


def test_every_bot_depends_only_on_its_seed():
    names, own_throws = bot_names(), random_throws(80)

    def throws(names, seeds):
        bots, last, history = RoshamboBots(names, seeds), no_throws(len(names)), []
        for elapsed, throw in enumerate(own_throws):
            history.append(bots.act(throws_view(last, elapsed=elapsed))[:, 0])
            last = np.column_stack((history[-1], np.full(len(names), throw)))
        return np.array(history).T

    together = throws(names, range(NUM_BOTS))

    assert len(names) == NUM_BOTS
    assert np.array_equal(together, [throws([name], [seed])[0] for seed, name in enumerate(names)])
    assert (throws(["randbot"] * 2, [0, 1]).std(0) > 0).mean() > 0.4


def test_the_bots_leave_the_c_librarys_random_generator_unchanged():
    libc = ctypes.CDLL(None)
    libc.srandom(7)
    expected = libc.random()
    libc.srandom(7)

    RoshamboBots(["randbot"], [0]).act(throws_view(no_throws(1), elapsed=0))

    assert libc.random() == expected


def test_a_snapshot_in_the_middle_of_a_match_resumes_exactly():
    arguments, actions = SHORT | {"generated": 0.4, "self_play": 0.2}, random_throws(150, 12)
    with open_env("rps", env_args=arguments, num_envs=12)[0] as env:
        env.reset(5)
        take_steps(env, actions[:80])
        snapshot, uninterrupted = env.snapshot(), take_steps(env, actions[80:])
    with open_env("rps", env_args=arguments, num_envs=12)[0] as env:
        env.restore(snapshot)
        resumed = take_steps(env, actions[80:])

    assert np.array_equal([step.obs for step in uninterrupted], [step.obs for step in resumed])
    assert {GENERATED_ID, SELF_PLAY_ID} < set(uninterrupted[0].outcomes[:, 0])


def test_in_self_play_envs_play_in_pairs():
    with open_env("rps", env_args={"self_play": 1}, num_envs=4)[0] as env:
        env.reset(0)
        step = env.step(np.array([[0], [1], [2], [2]]))

    assert step.reward.tolist() == [-1, 1, 0, 0]
    assert last_throws(step.obs).tolist() == [[0, 1], [1, 0], [2, 2], [2, 2]]


def test_generated_opponents_differ_and_many_exploit_a_constant_player():
    history = play_matrix_matches(always_rock, GeneratedOpponents, matches=200, throws=200, first_seed=0)
    alone = play_matrix_matches(always_rock, GeneratedOpponents, matches=1, throws=200, first_seed=17)
    returns = match_returns(history)

    assert np.array_equal(alone[0], history[17])
    assert len(np.unique(history, axis=0)) > 120
    assert 0.2 < (returns < -100).mean() < 0.7
    assert (returns > 50).any()


def test_a_pool_is_read_from_names_in_any_case():
    assert parse_bot_pool("Greenberg, suncrazybot") == ["greenberg", "sunCrazybot"]
    assert parse_bot_pool("-pibot") == [name for name in bot_names() if name != "pibot"]
    assert parse_bot_pool(["all", "boom"]).count("boom") == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["bot:greenburg"], "Did you mean greenberg?"),
        (["random", "--env-arg", "bots=iocaine"], "Did you mean iocainebot?"),
        (["random", "--env-arg", "bots=pibot,-pibot"], "leaves no bot"),
        (["random", "--env-arg", "bots=7"], "bots should be names"),
        (["random", "--env-arg", "throws=1001"], "their tables end at 1,000"),
        (["random", "--max-episode-steps", "2000"], "their tables end at 1,000"),
        (["bot:boom", "--env-arg", "throws=1001", "--env-arg", "generated=1"], "their tables end at 1,000"),
        (["random", "--env-arg", "throws=0"], "throws should be a whole number"),
        (["random", "--env-arg", "generated=2"], "a fraction from 0 to 1"),
        (["random", "--env-arg", "selfplay=1"], "Did you mean self_play?"),
        (["mcts:10"], "nothing to search"),
        (["random", "--chart", "bots.txt"], "should end in .png"),
    ],
)
def test_bad_input_is_refused_by_name(arguments, message):
    result = cli("eval", *arguments, "--env", "rps", "--episodes", 1)

    assert (result.exit_code, message in result.stderr) == (2, True), result.stderr


def test_population_metrics_follow_the_published_definitions():
    returns = {"rockbot": [10, 30], "pibot": [100, 100], "boom": [-1, -9]}

    summary = summarize_population({name: np.array(scores, float) for name, scores in returns.items()})

    assert summary["population_return"]["value"] == pytest.approx(115 / 3)
    assert summary["exploitability"]["value"] == 5
    assert summary["aggregate"]["value"] == pytest.approx(115 / 3 - 5)
    assert summary["without_fixed_sequences"]["aggregate"]["value"] == 7.5 - 5
    assert summarize_population({"boom": np.array([4.0])})["exploitability"] == {
        "value": -4,
        "interval": None,
    }


def test_greenberg_earns_what_the_published_table_says(tmp_path):
    published = {"rockbot": 998, "pibot": 8, "debruijn81": 302, "rotatebot": 996}
    pool = f"--env-arg=bots={','.join(published)}"

    result = cli_json("eval", "bot:greenberg", "--env=rps", pool, "--episodes=4", "--chart=bots.svg")

    assert {name: bot["value"] for name, bot in result["bots"].items()} == pytest.approx(published, abs=35)
    assert (len(result["returns"]), result["mean_return"]) == (16, result["population_return"]["value"])
    assert (tmp_path / "bots.svg").stat().st_size > 1000


def test_a_function_plays_on_raw_observations():
    def beat_their_last(observation):
        return (observation[1] + 1) % 3

    result = whyrl.evaluate(beat_their_last, "rps", env_args=SHORT, opponent="bot:rockbot", episodes=2)

    assert result.returns == [60, 60]


def test_bots_enter_a_tournament():
    players = ["bot:rockbot", "bot:greenberg", "bot:freqbot2"]

    result = cli_json("tournament", "rps", *players, "--games=4", "--env-arg=throws=100")

    assert [row["player"] for row in result["standings"]] == [players[1], players[2], players[0]]
    assert result["matches"][0]["mean_return"] < -90


def test_a_person_types_throws_and_is_asked_again_after_a_typo():
    result = cli("play", "rps", "--p1=human", "--p2=bot:rockbot", "--json", typed="P\nx\npaper\n3 rr\nq\n")

    match = json.loads(result.stdout)
    assert [throw for throw, _ in match["moves"]] == ["paper", "paper", "scissors", "rock", "rock"]
    assert (match["returns"], match["finished"]) == ([1, -1], False)


def test_the_payoff_matrix_equals_openspiels():
    game = pyspiel.load_matrix_game("matrix_rps")

    assert np.array_equal(PAYOFF, game.row_utilities())
