"""Helpers for training tiny runs, reading them, and running the command line."""

import contextlib
import inspect
import json
import signal
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import gymnasium
import numpy as np
import pytest
from typer.testing import CliRunner

import whyrl
from whyrl.catalog.adaptation import adapt_to_algorithm
from whyrl.catalog.algorithms import ALGORITHMS, find_algorithm
from whyrl.catalog.environments import declare_environment, find_environment
from whyrl.cli.app import app
from whyrl.envs.inspection.probe import probe_env
from whyrl.envs.vector.vectorization import make_vec_env
from whyrl.runs.tensor_files import read_arrays
from whyrl.training.run_setup import make_setup

ROOT = Path(__file__).parent.parent
SAMPLES = Path(__file__).parent / "sample_envs.py"
WHYRL = [sys.executable, "-m", "whyrl"]

ONLINE = [name for name, algorithm in ALGORITHMS.items() if algorithm.agent_class]
# SAC takes only continuous actions, so tests/agents/test_sac.py has its own versions of the shared tests.
FOR_DISCRETE = [name for name in ONLINE if not ALGORITHMS[name].needs_continuous_action]
WITHOUT_RULES = [name for name in FOR_DISCRETE if not ALGORITHMS[name].needs_rules]

needs_typed_discrete = pytest.mark.skipif(
    "dtype" not in inspect.signature(gymnasium.spaces.Discrete).parameters,
    reason="this Gymnasium has only int64",
)

_COMMON = {
    "num_envs": 4,
    "rollout_steps": 16,
    "batch_size": 16,
    "hidden": [16],
    "eval_episodes": 2,
    "final_episodes": 1,
    "workers": 0,
    "threads": 1,
}
TINY = {
    "ppo": _COMMON | {"epochs": 2},
    "dqn": _COMMON
    | {"learning_starts": 64, "buffer_size": 150, "target_update_every": 5, "updates_per_rollout": 4},
    "alphazero": _COMMON
    | {"learning_starts": 64, "buffer_size": 150, "updates_per_rollout": 4, "simulations": 4}
    | {"play_simulations": 4, "opponents": ["random"]},
}
TINY["causal-ppo"] = TINY["ppo"] | {
    "learning_starts": 64,
    "buffer_size": 250,  # too few to find a graph from, which takes seconds
    "ensemble_size": 2,
    "model_hidden": [8],
    "model_batch_size": 16,
    "model_updates": 3,
    "model_updates_after_discovery": 4,
    "rounds": 2,
    "imagined_envs": 5,
    "imagined_steps": 4,
}
TINY["sac"] = _COMMON | {
    "critic_hidden": [16],
    "learning_starts": 64,
    "buffer_size": 150,
    "updates_per_step": 0.07,
    "noise_timescale": 10,
}
TINY["attention-dqn"] = TINY["dqn"] | {"frame_stack": 3, "width": 8, "heads": 2}
TINY["muzero"] = TINY["alphazero"] | {"latent_size": 8, "unroll_steps": 2, "target_update_every": 5}


def train_tiny(algorithm, env, out="run", *, steps=400, env_args=None, seed=0, **settings):
    """Train for a moment with small networks and buffers, and return the run."""
    settings = TINY[algorithm] | {"eval_every": 200} | settings
    return whyrl.train(
        algorithm, env, steps=steps, out=out, env_args=env_args, seed=seed, settings=settings, progress=False
    )


def tiny_flags(algorithm, **settings):
    """Return the settings of `train_tiny` as command-line flags."""
    return [f"--set={key}={json.dumps(value)}" for key, value in (TINY[algorithm] | settings).items()]


def open_env(env, *, algorithm="ppo", env_args=None, num_envs=1, **settings):
    """Return a vectorized environment, which a `with` closes, and its spaces."""
    algorithm = find_algorithm(algorithm)
    settings = algorithm.settings(**{"workers": 0} | settings)
    env_factory = find_environment(declare_environment(env), env_args or {}, settings.max_episode_steps)
    env_probe = probe_env(env_factory, time_steps=False)
    env_factory, env_spaces = adapt_to_algorithm(algorithm, env_factory, env_probe, settings)
    return contextlib.closing(make_vec_env(env_factory, env_spaces, settings, num_envs=num_envs)), env_spaces


def variables_of(env):
    """Return an environment's variables as a causal world model sees them."""
    return make_setup(whyrl.CausalPPOSettings(env=declare_environment(env), workers=0)).variables


def game_of(env, **args):
    """Return the rules of a game."""
    return find_environment(declare_environment(env), args).game


def position_after(game, moves):
    """Return the position that moves lead to, given as their names with spaces between."""
    position = game.start([0])
    for move in moves.split():
        names = [game.action_name(position, action) for action in range(game.action_space.n)]
        position, _ = game.play(position, np.array([names.index(move)]))
    return position


@contextlib.contextmanager
def ctrl_c_at(owner, method, *, call):
    """Send a real SIGINT during the given call of a method, and expect training to stop for it."""
    original, calls = getattr(owner, method), []

    def counted(*args, **kwargs):
        calls.append(None)
        if len(calls) == call:
            signal.raise_signal(signal.SIGINT)
        return original(*args, **kwargs)

    with mock.patch.object(owner, method, counted), pytest.raises(whyrl.Interrupted) as interrupted:
        yield interrupted


def state_of(run):
    """Return a checkpoint's arrays, except those that depend on time, logging or evaluation."""
    state, _ = read_arrays(Path(run) / "checkpoint.safetensors")
    ignored_prefixes = (
        "training/clock",
        "training/evaluator",
        "training/metrics_bytes",
        "training/logged_step",
    )
    return {
        name: array
        for name, array in state.items()
        if not name.startswith(ignored_prefixes) and not name.endswith("state_digests")
    }


def differing_state(first, second):
    """Return the names of the arrays in which the checkpoints of two runs differ."""
    first, second = state_of(first), state_of(second)
    assert first["training/updates"] > 0
    return [
        name
        for name in first | second
        if not np.array_equal(first.get(name), second.get(name), equal_nan=name.endswith("afterstate_reward"))
    ]


def assert_same_state(first, second):
    """Assert that two runs have learned something, and have equal checkpoints."""
    assert differing_state(first, second) == []


def record_of(run):
    """Return the contents of a run's run.json."""
    return json.loads((Path(run) / "run.json").read_text())


def metrics_of(run, key=None):
    """Return a run's rows of metrics, or one metric's values by step."""
    rows = [json.loads(line) for line in (Path(run) / "metrics.jsonl").read_text().splitlines()]
    return rows if key is None else {row["step"]: row[key] for row in rows if key in row}


def explain_by_model(*arguments, **options):
    """Return the explanation that a world model gives, where the simulator would answer by default."""
    return whyrl.explain(*arguments, method="model", **options)


def cli(*arguments, typed=None):
    """Run a command in this process, which is quick. `typed` is its standard input."""
    return CliRunner().invoke(
        app, [str(getattr(word, "path", word)) for word in arguments], input=typed, catch_exceptions=False
    )


def cli_json(*arguments):
    """Run a command with --json, assert that it succeeds, and return its output."""
    result = cli(*arguments, "--json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def new_process(*arguments, **options):
    """Run a command in a new process, and wait for it."""
    return subprocess.run(
        [*WHYRL, *map(str, arguments)], capture_output=True, text=True, timeout=240, **options
    )


@contextlib.contextmanager
def background(*arguments):
    """Yield a new process that runs a command, and kill it afterwards."""
    command = [*WHYRL, *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, start_new_session=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_until(condition, seconds=120):
    """Poll until `condition()` is true, or fail after `seconds`."""
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)


def has_metrics(run):
    """Return whether a run has logged anything yet."""
    path = Path(run) / "metrics.jsonl"
    return path.exists() and path.stat().st_size > 0
