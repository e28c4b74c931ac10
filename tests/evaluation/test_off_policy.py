"""Verdicts, explanations and audits from a log, against the returns in the simulator that wrote it."""

import json
import runpy

import numpy as np
import pandas as pd
import pytest
from helpers import cli_json
from sample_logs import DELAY, GAMMA, TANK, Tank, controller, discounted_return, tank_log, true_return

import whyrl
from whyrl.audits.log.findings import examine
from whyrl.causal.discovery.discoverer import Discoverer
from whyrl.causal.logs.problem import read_problem
from whyrl.config.log_settings import LogSettings
from whyrl.data.logs.holdout import blocks_of
from whyrl.data.logs.log import read_log
from whyrl.evaluation.offline import gain_margin
from whyrl.evaluation.offline.api import open_log_for
from whyrl.evaluation.offline.players import make_window_player
from whyrl.evaluation.offline.replay import FirstOrderGain, Replay
from whyrl.evaluation.offline.rollouts import ENSEMBLE_SIZE
from whyrl.evaluation.offline.starts import find_starts
from whyrl.explanations.log.explainer import LogExplainer

SETTINGS = TANK | {"gamma": GAMMA, "lags": 4}


@pytest.fixture(scope="module")
def log():
    return tank_log()


@pytest.fixture(scope="module")
def evaluator(log):
    return open_log_for("random", log, SETTINGS)[0]


@pytest.fixture
def no_discovery(monkeypatch):
    monkeypatch.setattr(Discoverer, "discover", lambda self, data, rng: self.prior_evidence())


def player(evaluator, function):
    return make_window_player(
        function,
        evaluator.trajectories.history,
        evaluator.trajectories.windows(evaluator.steps),
        lambda: None,
        0,
    )


class Integrator:
    """A controller with a state, which oscillates."""

    def reset(self):
        self.total = 0.0

    def __call__(self, row):
        self.total += 300 - row["level"]
        return {"valve": float(np.clip(50 + 0.3 * self.total, 20, 80))}


def test_verdicts_and_intervals_agree_with_the_simulator(log, evaluator):
    for gain, verdict in ((2, "better"), (-1, "worse")):
        result = evaluator.evaluate(player(evaluator, controller(gain)))

        assert result.verdict == verdict
        assert result.logged_return == pytest.approx(discounted_return(log), rel=0.01)
        assert result.interval[0] - 1.5 < true_return(controller(gain)) < result.interval[1] + 1.5
        assert all(
            each.recovered == pytest.approx(result.logged_return, rel=0.1) for each in result.estimators
        )


def test_a_policy_that_leaves_the_log_gets_no_verdict_and_no_narrow_interval(evaluator):
    result = evaluator.evaluate(player(evaluator, lambda row: 130 if row["level"] < 300 else -30))

    assert (result.verdict, result.unseen_actions > 0.9) == ("cannot tell", True)
    assert result.interval[1] - result.interval[0] > abs(result.logged_return)


def test_a_controller_with_a_state_is_played_one_episode_at_a_time(evaluator):
    stateful = player(evaluator, Integrator())

    imagined = evaluator.imagine(stateful)

    assert stateful.has_memory
    for level, levels in zip(
        evaluator.first_windows(stateful)[:, 0], imagined.state[::ENSEMBLE_SIZE, :, 0], strict=True
    ):
        tank, real = Tank(), Integrator()
        tank.reset(seed=0), real.reset()
        tank.level = level
        for _ in range(12):
            tank.step([real({"level": tank.level})["valve"]])
        assert levels[12] == pytest.approx(tank.level, abs=2.5)


def test_an_estimator_that_misses_the_known_return_rules_out_a_verdict(evaluator, monkeypatch):
    monkeypatch.setattr(
        evaluator, "starts", evaluator.starts._replace(logged_return=2 * evaluator.starts.logged_return)
    )

    result = evaluator.evaluate(player(evaluator, controller(2)))

    assert (result.verdict, "did not recover" in result.reasons[0]) == ("cannot tell", True)


@pytest.mark.usefixtures("no_discovery")
def test_a_closed_loop_gets_no_verdict():
    result = whyrl.evaluate(controller(2), data=tank_log(episodes=40, noise=0), settings=SETTINGS)

    assert (result.verdict, "follows from the state" in result.reasons[0]) == ("cannot tell", True)
    json.dumps(result.to_dict(), allow_nan=False)


def test_the_logged_return_counts_terminations_and_not_a_cut_off_episode():
    lengths = [3, 5] * 60 + [2]
    frame = pd.DataFrame({"episode": np.repeat(range(len(lengths)), lengths), "reward": 1.0})
    frame["x"], frame["action"] = np.random.default_rng(0).normal(size=(2, len(frame)))
    frame["terminated"] = frame.episode.diff(-1).fillna(0) != 0
    log = read_log(frame, LogSettings())

    starts = find_starts(log, read_problem(log, 0).trajectories(), blocks_of(log), 0.5)

    assert starts.logged_return == pytest.approx((1.75 + 1.9375) / 2, abs=0.003)


def test_an_explanation_finds_the_delay_and_the_better_action(log, evaluator):
    row = int(np.flatnonzero((log.level < 293) & (np.arange(len(log)) % 30 == 5))[0])
    explainer = LogExplainer(evaluator, player(evaluator, controller(2)))

    answer = explainer.answer(row, "valve=35", horizon=3, seed=0)

    level = next(node for node in answer.chain.nodes if node.variable == "level")
    assert (answer.state["level"], answer.logged_action) == (log.level[row], {"valve": log.valve[row]})
    assert (level.step, level.difference) == (
        DELAY + 1,
        pytest.approx(0.1 * (answer.action["valve"] - 35), rel=0.2),
    )
    assert answer.comparison.verdict == "right"
    assert {each.variable for each in answer.attributions if each.contribution} == {"level"}
    with pytest.raises(whyrl.InputError, match="The nearest that can is row"):
        explainer.answer(10**6, None, horizon=3, seed=0)


@pytest.mark.parametrize("option", [{"threshold": 0.5}, {"step": 0}, {"method": "simulator"}], ids=str)
def test_an_option_that_means_nothing_at_a_row_is_refused(log, option):
    with pytest.raises(whyrl.InputError, match=f"{next(iter(option))} is for an episode"):
        whyrl.explain(controller(2), data=log, row=5, settings=SETTINGS, **option)


def test_an_audit_finds_the_rule_and_the_limits(evaluator, tmp_path):
    findings = examine(
        evaluator, player(evaluator, controller(2)), ["level < 305", "valve < 100"], 8, "rules.py"
    )
    (tmp_path / "rules.py").write_text(findings.rules.source)

    assert [limit.is_broken for limit in findings.limits] == [True, False]
    assert {each.variable: each.use for each in findings.inputs} == {
        "level": "used",
        "earlier valve": "ignored",
    }
    assert (findings.rules.leaves, findings.rules.verdict) == (1, "better")
    assert runpy.run_path("rules.py")["policy"]({"level": 295})["valve"] == pytest.approx(60, abs=1)
    with pytest.raises(ValueError, match="level is nan"):
        runpy.run_path("rules.py")["policy"]({"level": float("nan")})


@pytest.mark.usefixtures("no_discovery")
def test_a_learner_is_judged_only_on_rows_that_it_has_not_seen(log):
    quick = SETTINGS | {"hidden": [8]}
    run = whyrl.train("bc", data=log[:1800], steps=50, settings=quick, out="run", progress=False)

    longer, _ = open_log_for(whyrl.load(run), log[:2400], {})

    assert [row["verdict"] for row in cli_json("report", "run")["log_runs"]] == [run.estimate["verdict"]]
    assert 350 < run.estimate["steps"] <= 450
    assert len(longer.steps) == pytest.approx(run.estimate["steps"] + 580, abs=20)
    with pytest.raises(whyrl.InputError, match="are new to this player"):
        whyrl.evaluate(run, data=log[:500])


def test_a_rare_action_far_outside_the_log_rules_out_a_verdict(evaluator):
    reckless = player(evaluator, lambda row: 200 if row["level"] < 290.5 else controller(2)(row))

    (doubt,) = evaluator.doubts(evaluator.imagine(reckless))

    assert "far outside the log's range" in doubt


@pytest.mark.parametrize("how", ["sensor", "gap", "at random"])
def test_readings_that_go_missing_at_the_extremes_are_a_blind_spot(how):
    rng = np.random.default_rng(0)
    action, x = rng.uniform(-1, 1, 3000), np.zeros(3000)
    for row in range(2999):
        x[row + 1] = 0.8 * x[row] + 0.4 * action[row] + rng.normal(0, 0.2)
    frame = pd.DataFrame({"time": range(3000), "x": x, "action": action, "reward": -(x**2)})
    is_lost = rng.random(3000) < 0.01 if how == "at random" else x > 1.1
    frame = frame[~is_lost] if how == "gap" else frame.assign(x=frame.x.mask(is_lost))

    assert (read_problem(read_log(frame, LogSettings()), 0).blind_spot is None) == (how == "at random")


def test_a_policy_that_more_gain_would_make_oscillate_is_not_called_better(evaluator, monkeypatch):
    # This tank oscillates from a gain of about 6.5, which is far beyond the gains that its log can judge.
    monkeypatch.setattr(gain_margin, "GAIN_MARGIN", 5.0)
    assert true_return(controller(2 * 6)) < true_return(controller(0.3)) < true_return(controller(2))

    result = evaluator.evaluate(player(evaluator, controller(2)))

    assert result.verdict == "cannot tell"
    assert "may oscillate" in result.reasons[0]


def test_a_replay_measures_how_much_the_model_overrates_an_action(evaluator, monkeypatch):
    trajectories, steps, dynamics = evaluator.trajectories, evaluator.steps, evaluator.model.dynamics
    opened = 10 + 50 + 0.3 * (300 - trajectories.next_windows(steps)[:, :1])
    step = dynamics.step

    def measure():
        blocks, rng = np.arange(len(steps)) // 90, np.random.default_rng(0)
        return Replay(evaluator.model, trajectories, steps, blocks, evaluator.starts.discounts, rng).gain(
            opened
        )

    def flattering(windows, actions, *rest):
        result = step(windows, actions, *rest)
        return result._replace(reward=result.reward + 0.1 * (actions[:, 0] - 50))

    fair = measure()
    monkeypatch.setattr(dynamics, "step", flattering)
    flattered = measure()

    assert abs(fair.bias) < 0.25
    assert flattered.bias == pytest.approx(0.1 * 10, abs=0.35)
    assert flattered.bias > 3 * flattered.bias_error


def test_a_gain_that_the_replay_does_not_bear_out_is_not_called_better(evaluator, monkeypatch):
    monkeypatch.setattr(Replay, "gain", lambda self, actions: FirstOrderGain(10.0, 10.0, 0.1))

    result = evaluator.evaluate(player(evaluator, controller(2)))

    assert result.verdict == "cannot tell"
    assert result.interval[0] < result.logged_return < result.estimate
