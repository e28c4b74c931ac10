"""Resuming, extending, and starting from another run's weights."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import sample_envs
from helpers import (
    FOR_DISCRETE,
    ONLINE,
    SAMPLES,
    assert_same_state,
    background,
    cli,
    differing_state,
    has_metrics,
    metrics_of,
    record_of,
    state_of,
    tiny_flags,
    train_tiny,
    wait_until,
)

import whyrl
from whyrl.runs.tensor_files import read_arrays, read_header

posix_only = pytest.mark.skipif(os.name != "posix", reason="signals and resource limits")
LINEAR_DECAY = [[0, 1e-2], ["100%", 0]]


def run_python(program, *arguments):
    command = [sys.executable, "-c", program, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=240)


RESUME_EACH = """
import sys, whyrl
for run in sys.argv[1:]:
    whyrl.resume(run, steps=10_000, progress=False)
"""


@pytest.mark.slow
def test_10k_steps_equal_5k_and_5k_more_in_a_new_process():
    """One process resumes every algorithm, since starting it takes longer than the training."""
    quick_search = {"simulations": 2, "updates_per_rollout": 1, "batch_size": 16}
    quick_model = {"rounds": 1, "imagined_envs": 16, "model_updates": 5, "model_updates_after_discovery": 5}
    quick = {
        "attention-dqn": {"frame_stack": 2, "updates_per_rollout": 1, "batch_size": 16},
        "sac": {"hidden": [16], "critic_hidden": [16], "batch_size": 16, "updates_per_step": 0.1},
        "alphazero": quick_search,
        "muzero": quick_search,
        # Its preset is shorter than these runs, so a schedule would follow their lengths.
        "causal-ppo": quick_model | {"rediscover_growth": 12, "learning_rate": 1e-3},
    }
    for algorithm in ONLINE:
        settings = {"eval_episodes": 2, "final_episodes": 1, "eval_every": 10**6} | quick.get(algorithm, {})
        for out, steps in ((f"straight/{algorithm}", 10_000), (algorithm, 5_000)):
            env = "CartPole-v1" if algorithm in FOR_DISCRETE else "Pendulum-v1"
            whyrl.train(algorithm, env, steps=steps, out=out, settings=settings, progress=False)

    result = run_python(RESUME_EACH, *ONLINE)

    assert result.returncode == 0, result.stderr
    differences = {algorithm: differing_state(f"straight/{algorithm}", algorithm) for algorithm in ONLINE}
    assert differences == {algorithm: [] for algorithm in ONLINE}


@pytest.mark.parametrize("algorithm", FOR_DISCRETE)
def test_evaluation_logging_and_saving_do_not_change_what_is_learned(algorithm):
    common = {"encoder": "sample_networks:Moody"}
    quiet = train_tiny(algorithm, sample_envs.RewindableWalk, "a", eval_every=10**6, **common)
    busy = {
        "eval_every": 1,
        "eval_episodes": 3,
        "debug": True,
        "lograte": 1,
        "checkpoint_seconds": 1e-6,
        "render": True,
    }

    assert_same_state(quiet, train_tiny(algorithm, sample_envs.RewindableWalk, "b", **busy, **common))
    assert list(Path("b/videos").glob("step-*.gif"))


def test_dqn_with_quantiles_and_an_averaged_policy_resumes_exactly():
    settings = {"quantiles": 3, "polyak_tau": 0.1, "weight_decay": 0.1, "buffer_size": 1000}
    straight = train_tiny("dqn", "cartpole", "a", steps=512, **settings)
    train_tiny("dqn", "cartpole", "b", steps=256, **settings)

    assert_same_state(straight, whyrl.resume("b", steps=512, progress=False))


@posix_only
def test_a_run_ended_by_sigterm_and_then_by_sigkill_resumes_to_the_same_state_and_logs():
    def saved_steps():
        return read_header(Path("b/checkpoint.safetensors"))["steps"] if has_metrics("b") else 0

    def stop_after_a_checkpoint(signal_number, *command):
        steps_before = saved_steps()
        with background(*command) as process:
            wait_until(lambda: saved_steps() > steps_before)
            process.send_signal(signal_number)
            _, stderr = process.communicate(timeout=60)
        assert process.returncode != 0
        return stderr

    settings = {"eval_every": 5000, "checkpoint_seconds": 0.1}
    flags = ["--steps", 30_000, "--out", "b", *tiny_flags("dqn", **settings)]
    assert "whyrl resume b" in stop_after_a_checkpoint(
        signal.SIGTERM, "train", "dqn", f"{SAMPLES}:Walk", *flags
    )
    assert "whyrl resume b" not in stop_after_a_checkpoint(signal.SIGKILL, "resume", "b")
    assert saved_steps() < 30_000

    resumed = whyrl.resume("b", progress=False)

    straight = train_tiny("dqn", sample_envs.Walk, "a", steps=30_000, **settings)
    assert_same_state(straight, resumed)
    assert [row["step"] for row in metrics_of(resumed)] == sorted(row["step"] for row in metrics_of(resumed))
    assert metrics_of(resumed, "eval_return") == metrics_of(straight, "eval_return")


def test_an_environment_that_ignores_its_seed_resumes_approximately_and_says_so(caplog):
    train_tiny("dqn", sample_envs.IgnoresItsSeed, steps=136, buffer_size=1000, env_args={"wall": 99})

    run = whyrl.resume("run", steps=256, progress=False)

    assert (run.steps, run.exact, record_of(run)["exact"]) == (256, False, False)
    assert "approximate" in caplog.text
    assert state_of(run)["training/agent/replay/table/first"][136:140].all()


def test_an_extended_run_stretches_its_schedules_and_its_record_still_reproduces_it():
    train_tiny("ppo", "cartpole", "a", steps=300, learning_rate=LINEAR_DECAY)

    run = whyrl.resume("a", steps=640, settings={"entropy_weight": 0.5}, progress=False)

    rates = metrics_of(run, "learning_rate")
    assert (rates[256], rates[320]) == pytest.approx((1e-2 * 44 / 300, 1e-2 / 2))
    assert metrics_of(run, "entropy_weight")[320] == 0.5
    assert_same_state(run, whyrl.train(config="a/run.json", out="b", progress=False))


def test_a_finished_run_is_unchanged_unless_it_is_extended(caplog):
    run = train_tiny("ppo", "cartpole")
    before = run.path.joinpath("policies/latest.safetensors").read_bytes()

    again = whyrl.resume(run, progress=False)

    assert (again.steps, again.mean_return) == (400, run.mean_return)
    assert run.path.joinpath("policies/latest.safetensors").read_bytes() == before
    assert "give --steps" in caplog.text
    assert "give --steps 500" in cli("resume", "run", "--steps", 100).stderr
    assert "gamma cannot change" in cli("resume", "run", "--set", "gamma=0.5").stderr
    assert whyrl.resume(run, minutes=0.01, progress=False).steps > 400


def test_stop_at_return_ends_at_the_first_evaluation_that_reaches_it_and_can_be_extended():
    run = whyrl.train("ppo", "cartpole", stop_at_return=300, settings={"eval_every": 1024}, progress=False)

    *earlier, (last_step, last) = metrics_of(run, "eval_return").items()
    assert last_step == run.steps
    assert last >= 300 > max(score for _, score in earlier)
    assert whyrl.resume(run, steps=run.steps + 2048, progress=False).steps == run.steps + 2048


@pytest.mark.parametrize("algorithm", FOR_DISCRETE)
def test_start_from_copies_the_weights_and_architecture_of_another_run(algorithm):
    frame_stack = 2 if algorithm in ("ppo", "dqn", "muzero") else 1
    parent = train_tiny(algorithm, "cartpole", "a", hidden=[7, 5], frame_stack=frame_stack)

    child = whyrl.train(
        start_from=parent, env="CartPole-v1", steps=1, out="b", settings={"eval_episodes": 1}, progress=False
    )

    parent_weights, child_weights = (
        read_arrays(run.path / "policies/best.safetensors")[0] for run in (parent, child)
    )
    np.testing.assert_equal(child_weights, parent_weights)
    with pytest.raises(whyrl.InputError, match="trained to observe"):
        whyrl.train(start_from=parent, env="acrobot", out="c")


RUN_COMMAND = "\nfrom whyrl.cli.app import main\nmain()"
KILL_DURING_SAVE = """
import os, signal, whyrl.runs.tensor_files as files
save = files.save_file
def save_half(arrays, path, header):
    save(arrays, path, header)
    if "checkpoint" in path.name:
        os.truncate(path, path.stat().st_size // 2)
        os.kill(os.getpid(), signal.SIGKILL)
files.save_file = save_half
"""
# Past the limit, the operating system refuses a write part of the way through, as on a full disk.
FULL_DISK = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))"


@posix_only
def test_a_kill_or_a_full_disk_during_a_save_leaves_the_earlier_checkpoint_intact():
    settings = {"buffer_size": 5000, "prioritized": False, "eval_every": 2000}
    straight = train_tiny("dqn", "cartpole", "a", steps=6000, **settings)
    train_tiny("dqn", "cartpole", "b", **settings)
    before = Path("b/checkpoint.safetensors").read_bytes()

    killed = run_python(KILL_DURING_SAVE + RUN_COMMAND, "resume", "b", "--steps", 6000)
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    assert Path("b/checkpoint.safetensors").read_bytes() == before
    assert list(Path("b").rglob("*partial*"))

    full_disk = run_python(FULL_DISK + RUN_COMMAND, "resume", "b")
    assert (full_disk.returncode, "Could not write b/checkpoint" in full_disk.stderr) == (1, True)
    assert "Traceback" not in killed.stderr + full_disk.stderr
    assert Path("b/checkpoint.safetensors").read_bytes() == before

    assert_same_state(straight, whyrl.resume("b", progress=False))
    assert not list(Path("b").rglob("*partial*"))
