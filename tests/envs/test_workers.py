"""Environments in worker processes: the same results as in one process, and no process left behind."""

import os
import signal
import subprocess
import sys
import threading
import time

import cloudpickle
import psutil
import pytest
import sample_envs
from helpers import (
    SAMPLES,
    TINY,
    assert_same_state,
    background,
    has_metrics,
    open_env,
    tiny_flags,
    train_tiny,
    wait_until,
)

import whyrl
from whyrl.envs.vector import gym_vec_env


def living_pids(pid_folder):
    pids = [int(path.name) for path in pid_folder.iterdir()]
    assert len(pids) >= 2
    return [
        pid for pid in pids if psutil.pid_exists(pid) and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    ]


@pytest.fixture
def pid_folder(tmp_path):
    (tmp_path / "pids").mkdir()
    return tmp_path / "pids"


def test_a_run_is_the_same_on_any_number_of_workers_and_resumes_on_another():
    env, settings = f"{SAMPLES}:MaskedWalk", {"num_envs": 5, "frame_stack": 2}
    in_process = train_tiny("dqn", env, "a", **settings)
    train_tiny("dqn", env, "b", steps=250, workers=2, **settings)

    assert_same_state(in_process, whyrl.resume("b", steps=400, settings={"workers": 3}, progress=False))


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (
            "raise",
            r"(?s)Worker 0 \(environments 0 to 1\): Environment 0, at its step 20"
            r".*Traceback.*sample_envs.py.*is stuck",
        ),
        ("exit", r"Worker 0 \(environments 0 to 1\) exited with code 7"),
        pytest.param(
            "hang", r"Worker 0 \(environments 0 to 1\) timed out.*env_timeout", marks=pytest.mark.slow
        ),
    ],
)
def test_a_failing_worker_is_named_and_none_is_left_behind(fault, message, pid_folder):
    args = {"fault": fault, "pid_folder": str(pid_folder), "at": 450 if fault == "hang" else 20}
    with pytest.raises(whyrl.RunError, match=message):
        train_tiny("ppo", sample_envs.Faulty, steps=4000, env_args=args, workers=2, env_timeout=3)

    assert living_pids(pid_folder) == []


@pytest.mark.slow
def test_workers_stuck_in_the_environment_end_when_their_parent_is_killed(pid_folder):
    args = ["--env-arg", "fault=hang", "--env-arg", "at=450", "--env-arg", f"pid_folder={pid_folder}"]
    with background("train", "ppo", f"{SAMPLES}:Faulty", *args, *tiny_flags("ppo", workers=2)) as process:
        wait_until(lambda: len(list(pid_folder.iterdir())) == 2)
        time.sleep(0.5)
        process.kill()

        wait_until(lambda: not living_pids(pid_folder), seconds=20)


@pytest.mark.skipif(os.name != "posix", reason="process groups")
@pytest.mark.slow
def test_ctrl_c_reaches_the_workers_too_and_the_run_is_still_saved():
    flags = ["--steps", "1e5", "--out", "run", *tiny_flags("ppo", workers=2)]
    with background("train", "ppo", f"{SAMPLES}:Walk", *flags) as process:
        wait_until(lambda: has_metrics("run"))
        os.killpg(process.pid, signal.SIGINT)
        _, errors = process.communicate(timeout=60)

    assert "whyrl resume run" in errors
    assert "Traceback" not in errors


SCRIPT = """
import gymnasium, whyrl
from sample_envs import Walk

class Mine(Walk):
    pass

gymnasium.register("Mine-v0", Mine)
print("the script runs")
settings = {"num_envs": 4, "workers": 2, "rollout_steps": 8, "eval_episodes": 1}
settings |= {"final_episodes": 1, "baseline_steps": 0}
for number, env in enumerate([Mine, "Mine-v0"]):
    print(whyrl.train("ppo", env, steps=64, settings=settings, out=f"run{number}").steps)
"""


@pytest.mark.parametrize(
    "arguments", [["script.py"], ["-c", SCRIPT]], ids=["script without a main guard", "notebook"]
)
@pytest.mark.slow
def test_workers_start_from_a_script_or_a_notebook_without_running_it_again(arguments, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "sample_envs.py").write_text(SAMPLES.read_text())

    result = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, timeout=240)

    assert result.stdout.split("\n") == ["the script runs", "64", "64", ""], result.stderr


def test_workers_are_not_sent_the_compiled_simulator_that_a_search_uses(monkeypatch):
    sent = []
    monkeypatch.setattr(gym_vec_env, "WorkerPool", lambda env_factory, *_: sent.append(env_factory))

    open_env("CartPole-v1", algorithm="alphazero", workers=2)

    assert b"numba" not in cloudpickle.dumps(sent[0])


@pytest.mark.slow
def test_a_slow_environment_gets_workers_by_default_unless_it_cannot_be_pickled(capsys, caplog):
    settings = TINY["ppo"] | {"workers": None, "num_envs": 2, "eval_episodes": 1}
    lock = threading.Lock()

    whyrl.train("ppo", sample_envs.Slow, steps=32, settings=settings, out="a")
    assert "on 2 workers" in capsys.readouterr().err

    whyrl.train("ppo", lambda: lock and sample_envs.Slow(), steps=32, settings=settings, out="b")
    assert "stays in this process" in caplog.text
