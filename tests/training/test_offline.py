"""Learning from a log: what is learned, in which units, with what memory, and in a simulator."""

import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from helpers import assert_same_state, cli, cli_json, ctrl_c_at, metrics_of, record_of
from sample_logs import QUICK, QUICK_MODEL, SHOP, TANK, Tank, controller, shop_log, tank_log, true_return

import whyrl
from whyrl.config.log_settings import LogSettings
from whyrl.data.logs.holdout import digest_rows, find_rows, training_rows
from whyrl.data.logs.log import read_log
from whyrl.training.loop import TrainingLoop


def train(algorithm, data, out="run", *, steps=300, env=None, roles=TANK, **settings):
    """Train with no rows kept back, which skips the seconds that judging takes."""
    settings = (QUICK_MODEL if algorithm == "causal-ppo" else QUICK) | roles | {"held_out": 0} | settings
    return whyrl.train(algorithm, env, data=data, steps=steps, settings=settings, out=out, progress=False)


@pytest.fixture(scope="module")
def log():
    return tank_log()


@pytest.fixture(scope="module")
def run(log, tmp_path_factory):
    return train("iql", log, tmp_path_factory.mktemp("iql") / "run", steps=1500)


def test_bc_copies_the_controller_without_its_noise(log):
    agent = whyrl.load(train("bc", log, steps=1000))

    for level in (292, 300, 308):
        agent.reset()
        assert agent.act({"level": level})["valve"] == pytest.approx(
            controller(0.3)({"level": level})["valve"], abs=2.5
        )


def test_iql_and_causal_ppo_close_most_of_the_gap_to_a_good_controller(log, run):
    logged, good = true_return(controller(0.3)), true_return(controller(3))

    for learned in (run, train("causal-ppo", log, steps=400)):
        assert true_return(whyrl.load(learned)) > logged + 0.5 * (good - logged)


def test_a_policy_remembers_its_delay_and_stays_in_the_range_of_the_log(log):
    narrow = log.assign(valve=log.valve / 2 + 10)
    agent = whyrl.load(train("iql", narrow))

    actions = [agent.act({"Level": level, "other": "ignored"})["valve"] for level in (-1e4, 1e4, 300, 300)]

    assert agent.settings.log_columns.action[0].history >= 2
    assert all(narrow.valve.min() <= action <= narrow.valve.max() for action in actions)
    assert actions[2] != actions[3]
    with pytest.raises(whyrl.InputError, match="The row has no level"):
        agent.act({"height": 1})
    with pytest.raises(whyrl.InputError, match="level is NaN"):
        agent.act({"level": float("nan")})


def test_iql_takes_text_and_few_valued_actions_and_so_does_its_graph():
    agent = whyrl.load(train("iql", shop_log(), roles=SHOP, gamma=0.1, steps=600))

    assert agent.act({"weather": "sun", "crowd": 0.3}) == {"order": 50, "offer": "no"}
    assert agent.act(pd.Series({"weather": "Rain", "crowd": 0.3})) == {"order": 10, "offer": "yes"}
    with pytest.raises(whyrl.InputError, match="weather should be Rain or Sun"):
        agent.act({"weather": "Snow", "crowd": 0})


def test_the_exported_graph_keeps_the_same_history(run):
    agent, files = whyrl.load(run), whyrl.export(run, "policy.onnx")["files"]
    session = onnxruntime.InferenceSession("policy.onnx")
    memory = np.zeros((1, files["policy.onnx"]["inputs"]["memory"]["shape"][1]), np.float32)

    for level in (291.0, 296.0, 305.0, 299.0, 300.0):
        valve, memory = session.run(
            ["action.valve", "next_memory"], {"observation.level": np.array([level]), "memory": memory}
        )
        assert valve[0] == pytest.approx(agent.act({"level": level})["valve"], abs=1e-3)


@pytest.mark.parametrize("algorithm", ["bc", "iql", "causal-ppo"])
def test_a_stopped_run_resumes_exactly_and_only_on_its_own_log(log, algorithm):
    log[:900].to_csv("log.csv", index=False)
    quick = {"model_updates_after_discovery": 10, "imagined_envs": 8} if algorithm == "causal-ppo" else {}
    train(algorithm, "log.csv", "straight", steps=100, **quick)
    with ctrl_c_at(TrainingLoop, "_update", call=37):
        train(algorithm, "log.csv", "stopped", steps=100, **quick)
    Path("log.csv").rename("moved.csv")

    with pytest.raises(whyrl.InputError, match="which is gone"):
        whyrl.resume("stopped", progress=False)
    with pytest.raises(whyrl.InputError, match="has changed"):
        whyrl.resume("stopped", data=log[:900].assign(error=log.error + 1), progress=False)
    assert whyrl.resume("stopped", data="moved.csv", progress=False).exact
    assert_same_state("straight", "stopped")


def test_a_controller_with_no_variation_of_its_own_can_only_be_copied():
    closed = tank_log(controller(2), episodes=60, noise=0)

    for algorithm in ("iql", "causal-ppo"):
        with pytest.raises(whyrl.InputError, match=r"cannot tell what valve does.*random changes"):
            train(algorithm, closed)
    assert whyrl.load(train("auto", closed, steps=50)).settings.algorithm == "bc"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("iql --data log.csv --actions valve", "needs a reward"),
        ("iql --data log.csv --cost error", "Name the action's columns with --actions"),
        ("sac --data log.csv", "--demonstrations LOG"),
        ("iql cartpole", "learns from a log"),
        ("iql --data log.csv --actions valve --cost error --env cartpole", "Give them the same names"),
        ("iql --data log.csv --actions valve --cost error --set num_envs=4", "training in an environment"),
        ("ppo cartpole --actions valve", "a log, given as --demonstrations"),
        ("causal-ppo cartpole --cost error", "--data"),
    ],
)
def test_what_cannot_work_is_refused_before_a_run_is_made(log, arguments, message):
    log[:600].to_csv("log.csv", index=False)

    result = cli("train", *arguments.split(), "--out", "run")

    assert (result.exit_code, message in result.output, Path("run").exists()) == (2, True, False)


def test_a_policy_file_names_neither_the_log_nor_its_folder(log, tmp_path):
    log[:600].to_csv("secret.csv", index=False)
    shutil.copy(
        train("bc", "secret.csv", steps=50).path / "policies/latest.safetensors", "shared.safetensors"
    )

    assert b"secret" not in Path("shared.safetensors").read_bytes()
    assert "valve" in whyrl.load("shared.safetensors").act({"level": 300})


def test_the_rows_that_a_learner_saw_are_found_in_a_later_and_longer_export(log):
    first = read_log(log[300:3000], LogSettings(**TANK))
    is_training = training_rows(first, 0.25)
    log.to_csv("longer.csv", index=False)

    found = find_rows(
        read_log("longer.csv", LogSettings(**TANK)),
        ["level", "valve"],
        digest_rows(first, ["level", "valve"], is_training),
    )

    assert is_training.mean() == pytest.approx(0.75, abs=0.03)
    assert found.tolist() == [False] * 300 + is_training.tolist() + [False] * 3000


def test_in_a_simulator_a_policy_from_a_log_acts_as_it_does_on_rows(run):
    on_rows = whyrl.load(run)

    class Adapter:
        reset = on_rows.reset

        def __call__(self, observation):
            return [on_rows.act({"level": observation[0]})["valve"]]

    assert whyrl.evaluate(run, Tank, episodes=4).returns == pytest.approx(
        whyrl.evaluate(Adapter(), Tank, episodes=4).returns, abs=1e-3
    )


def test_it_goes_on_learning_in_a_simulator_from_where_it_was(run):
    quick = {
        "num_envs": 4,
        "rollout_steps": 32,
        "eval_every": 512,
        "eval_episodes": 20,
        "workers": 0,
        "epochs": 2,
    }

    def go_on(out):
        return whyrl.train("iql", Tank, start_from=run, steps=512, settings=quick, out=out, progress=False)

    online = go_on("online")
    with ctrl_c_at(TrainingLoop, "_update", call=3):
        go_on("stopped")

    agent = whyrl.load(online)
    assert metrics_of(online, "eval_return")[0] == pytest.approx(
        whyrl.evaluate(run, Tank).mean_return, rel=0.25
    )
    assert agent.settings.algorithm == "ppo"
    assert Tank.action_space.contains(agent.act(np.array([295.0])))
    assert_same_state(online, whyrl.resume("stopped", progress=False))


def balance(observation):
    return int(observation[2] + 0.5 * observation[3] > 0)


def test_a_recorded_log_replays_in_its_environment_and_needs_no_flags():
    result = cli_json(
        "record",
        f"{__file__}:balance",
        "--env",
        "cartpole",
        "--steps",
        "1500",
        "--noise",
        "0.4",
        "--out",
        "log.csv",
    )
    frame = pd.read_csv("log.csv")
    chosen = [balance(row) for row in frame.iloc[:, 1:5].to_numpy()]

    assert (len(frame), frame.terminated.sum() + frame.truncated.sum()) == (1500, result["episodes"] + 1)
    assert (frame.action != chosen).mean() == pytest.approx(0.2, abs=0.04)
    assert frame.next_position.to_numpy() == pytest.approx(frame.position + 0.02 * frame.velocity, abs=1e-6)
    assert (
        "would overwrite"
        in cli("record", "random", "--env", "cartpole", "--steps", "5", "--out", "log.csv").output
    )

    scored = train("bc", "log.csv", env="cartpole", roles={}, steps=500, eval_episodes=4)
    assert scored.mean_return > 150
    assert whyrl.load(scored).act(np.array([0, 0, 0.1, 1], np.float32)) == 1
    assert not (scored.path / "policies/best.safetensors").exists()  # The simulator chooses nothing.


@pytest.mark.parametrize(("algorithm", "settings"), [("dqn", {"frame_stack": 2}), ("ppo", {})])
def test_a_log_is_a_demonstration(algorithm, settings):
    log = whyrl.record(balance, "cartpole", steps=1200, noise=0.2, out="log.parquet")
    shuffled = pd.read_parquet(log).iloc[:, ::-1].rename(columns={"action": "Push"})

    quick = {"actions": "push", "pretraining_updates": 400, "learning_rate": 0.01} | settings
    run = whyrl.train(
        algorithm,
        "cartpole",
        demonstrations=shuffled,
        steps=64,
        out="run",
        progress=False,
        settings=quick | {"eval_episodes": 4, "hidden": [16]},
    )

    assert (record_of(run)["demonstration_steps"], metrics_of(run, "eval_return")[0] > 100) == (1200, True)
