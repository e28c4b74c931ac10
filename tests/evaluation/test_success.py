"""Success and costs are measured, and choose the best policy before the return does."""

import habits
import numpy as np
import pytest
from helpers import cli, cli_json, metrics_of, record_of, tiny_flags, train_tiny

import whyrl
from whyrl.core.conditions import CostLimit
from whyrl.core.seeding import derive_seed
from whyrl.evaluation.ranking import Rank, checked_rank
from whyrl.evaluation.sample import ReturnSample
from whyrl.evaluation.scorer import ScoreResult
from whyrl.evaluation.single_agent import EpisodeScorer
from whyrl.training import evaluator

COIN = f"{habits.__file__}:Coin"


@pytest.fixture(scope="module")
def coin_run(tmp_path_factory):
    out = tmp_path_factory.mktemp("coin") / "run"
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("WHYRL_HOME", str(out.parent))
        options = {"eval_episodes": 4, "final_episodes": 8, "frame_stack": 2, "baseline_steps": 600}
        return train_tiny("ppo", COIN, out, steps=64, limit_cost={"wear": 2}, **options)


def test_a_run_reports_how_its_episodes_ended_and_what_they_cost(coin_run):
    run, record = coin_run, record_of(coin_run)

    assert (run.success_rate, run.terminated_rate, run.mean_length) == (0.25, 0.25, 2.75)
    assert (run.mean_cost, run.keeps_limit) == (1.375, True)
    assert metrics_of(run, "eval_success_rate") == {64: 0.25}
    assert metrics_of(run, "eval_cost") == {64: 1.375}
    assert whyrl.Run.from_record(run.path, record) == run


@pytest.mark.parametrize("player", ["agent", "random"])
@pytest.mark.parametrize(
    ("success", "rate"),
    [(None, 0.25), ("off", None), ("prize >= 2", 0.5), ("clock > 2", 0.75), ("face != 3", 0.75)],
)
def test_success_is_judged_at_the_last_step(coin_run, player, success, rate):
    player = coin_run if player == "agent" else player

    assert whyrl.evaluate(player, COIN, episodes=4, success=success).success_rate == rate


def test_success_and_cost_come_back_from_a_worker():
    run = train_tiny(
        "ppo", COIN, steps=64, eval_episodes=4, workers=1, success="prize < 3", limit_cost="wear=1"
    )

    assert (run.success_rate, run.mean_cost, run.keeps_limit) == (0.75, 1.375, False)
    assert "the one that came nearest" in run.remarks[-1]


def test_eval_and_report_show_success_beside_the_baselines(coin_run):
    command = ["eval", coin_run, "--env", COIN, "--episodes", 4]
    report = cli("report", coin_run, "--out", "report").stdout

    assert "this policy 2.75 0.25 4 25% 1.38 25% 75% 3 random actions" in " ".join(
        cli(*command).stdout.split()
    )
    assert cli_json(*command)["baselines"] == coin_run.baselines
    assert cli_json(*command, "--success", "time > 2")["baselines"] is None
    assert "25% 1.38 100% 25% 2.75" in " ".join(report.split())


def test_a_compiled_simulator_is_judged_by_its_declared_variables():
    flags = ["--steps", 64, "--out", "run", "--success", "position < 0.7", *tiny_flags("ppo")]

    assert cli_json("train", "ppo", "mountaincar", *flags)["success_rate"] == 1
    assert whyrl.evaluate("run", episodes=2).success_rate == 1
    assert whyrl.evaluate("random", "cartpole", episodes=2).success_rate is None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            ["ppo", COIN, "--success", "prise > 1"],
            "mean prize? Variables: time, face, clock, side. Keys of info",
        ),
        (["ppo", COIN, "--success", "note"], "should be one number"),
        (["ppo", COIN, "--success", "prize = 1"], "one name with a number"),
        (["alphazero", "tictactoe", "--success", "x > 1"], "needs a single agent"),
        (["ppo", COIN, "--limit-cost", "ware=1"], "Its keys are: wear, note."),
        (["ppo", COIN, "--limit-cost", "wear=1", "--limit-cost", "prize=1"], "one cost"),
        (["ppo", "cartpole", "--limit-cost", "wear=1"], "gives no info"),
        (["dqn", COIN, "--limit-cost", "wear=1"], "a setting of ppo and sac"),
    ],
)
def test_what_cannot_be_measured_is_refused_before_training(arguments, message, tmp_path):
    result = cli("train", *arguments, "--out", "run")

    assert (result.exit_code, (tmp_path / "run").exists()) == (2, False)
    assert message in result.stderr


def sample_of(costs, mean_return=0.0, success=False):
    count = len(costs)
    returns, seeds = [mean_return] * count, dict.fromkeys(range(count), mean_return)
    return ReturnSample(returns, [1] * count, seeds, 0, [False] * count, [success] * count, list(costs))


@pytest.mark.parametrize(
    ("scores", "best"),
    [
        ([(1, 9, False), (1, 2, True), (1, 1, True)], 2),  # success before return
        ([(1, 1, False), (2.05, 5, False), (2.3, 9, True)], 2),  # the limit before either
        ([(5, 9, False), (3, 1, False), (4, 9, True)], 2),  # the nearest, if none keeps it
        ([(1, 1, False), ("lucky", 9, False), (3, 9, False)], 1),
    ],
)
def test_best_is_chosen_by_cost_then_success_then_return(scores, best, monkeypatch):
    periodic_seed, upcoming, current = derive_seed(0, "periodic evaluation"), iter(scores), []

    def score(self, policy, *, first_seed, stop, rounds=1):
        if first_seed == periodic_seed:
            current[:] = next(upcoming)
        cost, mean_return, success = current
        if cost == "lucky":
            cost = 1 if first_seed == periodic_seed else 4
        return ScoreResult({"eval_return": mean_return}, sample_of([cost] * 2 * rounds, mean_return, success))

    monkeypatch.setattr(EpisodeScorer, "score", score)
    run = train_tiny("ppo", COIN, steps=192, eval_every=64, limit_cost="wear=2", stop_at_return=9.5)

    assert whyrl.load(run).steps == 64 * best


@pytest.mark.parametrize(("true_cost", "least", "most"), [(1.15, 0, 2), (0.8, 80, 100)])
def test_a_noisy_cost_rarely_passes_by_luck(true_cost, least, most):
    rng, limit = np.random.default_rng(0), CostLimit("cost", 1.0)

    def play(episodes):
        return sample_of(rng.exponential(true_cost, episodes))

    ranks = [
        checked_rank(play(10), limit, to_beat=Rank(0, 0, 0), play_more=play, max_steps=400)
        for _ in range(100)
    ]

    assert least <= sum(rank.cost_margin == 0 for rank in ranks) <= most


def test_the_goal_of_a_run_is_not_reached_by_breaking_its_limit():
    options = {"steps": 128, "eval_every": 64, "stop_at_return": 1}

    assert train_tiny("ppo", COIN, "kept", limit_cost="wear=2", **options).steps == 64
    assert train_tiny("ppo", COIN, "broken", limit_cost="wear=1", **options).steps == 128


@pytest.mark.parametrize(("length", "has_extra"), [(2, True), (40, False)])
def test_long_episodes_are_evaluated_only_at_the_milestones(length, has_extra, monkeypatch):
    monkeypatch.setattr(evaluator, "_FIRST_INTERVAL_STEPS", 64)
    run = train_tiny("ppo", habits.Long, steps=1280, eval_every=None, env_args={"length": length}, epochs=1)

    steps = list(metrics_of(run, "eval_return"))
    assert set(steps) >= set(range(128, 1281, 128))
    assert (len(steps) > 11) == has_extra  # The first evaluation shows what one costs.
