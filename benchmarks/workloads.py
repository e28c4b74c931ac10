"""The short runs that against_commit.py repeats on two commits. They use only what both commits have."""

import json
import sys
import tempfile
import time
from statistics import median
from typing import Any

import whyrl

_LITTLE_EVALUATION = {"eval_every": 10**8, "eval_episodes": 1}
_LITTLE_EVALUATION |= {"final_episodes": 1} if "final_episodes" in whyrl.PPOSettings.model_fields else {}
_TINY = _LITTLE_EVALUATION | {"rollout_steps": 4, "batch_size": 16, "hidden": [16], "threads": 1}
_PPO = _TINY | {"epochs": 2, "learning_rate": 1e-3}
_DQN = _TINY | {"learning_starts": 64, "buffer_size": 1000, "updates_per_rollout": 4}
_SEARCH = _DQN | {"simulations": 4, "play_simulations": 4}
_GAME = _SEARCH | {"opponents": ["random"]}
_WORLD_MODEL = {"learning_starts": 64, "ensemble_size": 2, "model_hidden": [8], "rounds": 2}
_WORLD_MODEL |= {"model_updates": 3, "model_updates_after_discovery": 4, "imagined_steps": 4}
# With no preset, probing would choose these, where the commit has it.
_NOT_PROBED = {"gamma": 0.99, "entropy_weight": 0.01}
_NOT_PROBED |= {"novelty": False} if "novelty" in whyrl.PPOSettings.model_fields else {}
_WIDE = {"hidden": [512, 512]}  # too wide for the compiled layers, so PyTorch trains it
WEIGHT_RUNS: dict[str, tuple[str, str, dict[str, Any]]] = {
    "ppo": ("ppo", "cartpole", _PPO),
    "ppo-continuous": ("ppo", "Pendulum-v1", _PPO),
    "ppo-one-hot": ("ppo", "FrozenLake-v1", _PPO | _NOT_PROBED),
    "ppo-wide": ("ppo", "cartpole", _PPO | _WIDE),
    "dqn": ("dqn", "cartpole", _DQN),
    "dqn-prioritized": ("dqn", "MountainCar-v0", _DQN | {"prioritized": True}),
    "dqn-wide": ("dqn", "cartpole", _DQN | _WIDE),
    "attention-dqn": ("attention-dqn", "rps", _DQN | {"frame_stack": 3, "width": 8, "heads": 2}),
    "causal-ppo": ("causal-ppo", "cartpole", _PPO | _WORLD_MODEL),
    "alphazero": ("alphazero", "tictactoe", _GAME),
    "muzero": ("muzero", "cartpole", _SEARCH),
    "muzero-game": ("muzero", "tictactoe", _GAME),
}
# The start of each long training run among the benchmarks, with its real settings.
PRESET_RUNS: dict[str, tuple[str, str, int, dict[str, Any]]] = {
    "rps": ("attention-dqn", "rps", 70_000, {}),
    "rps-classic": ("attention-dqn", "rps", 70_000, {"preset": "classic"}),
    "pig": ("alphazero", "openspiel:pig", 12_000, {}),
    "backgammon": ("alphazero", "openspiel:backgammon", 3000, {}),
    "2048": ("alphazero", "openspiel:2048", 20_000, {}),
}
_ATARI = {"learning_starts": 1000, "buffer_size": 30_000, "max_episode_steps": 300}


def train_for_weights(presets: list[str]) -> list[str]:
    """Train those of `PRESET_RUNS`, or else `WEIGHT_RUNS`, in folders of the names that it returns."""
    runs = {name: PRESET_RUNS[name] for name in presets} or {
        name: (algorithm, env, 640, settings) for name, (algorithm, env, settings) in WEIGHT_RUNS.items()
    }
    for name, (algorithm, env, steps, settings) in runs.items():
        settings = _LITTLE_EVALUATION | {"threads": 1} | settings
        whyrl.train(algorithm, env, steps=steps, seed=101, settings=settings, out=name, progress=False)
    return list(runs)


def train_seconds(algorithm: str, env: str, steps: int, seed: int, **settings: Any) -> float:
    """Return the seconds that a preset trains for, after a short run has compiled its kernels."""
    settings |= _LITTLE_EVALUATION
    for length in (steps // 10, steps):
        with tempfile.TemporaryDirectory() as out:
            run = whyrl.train(
                algorithm, env, steps=length, seed=seed, settings=settings, out=out, progress=False
            )
    return run.train_seconds


def search_seconds(seed: int) -> float:
    """Return the seconds that MuZero takes for 1,000 searches of 200 simulations."""
    with tempfile.TemporaryDirectory() as out:
        run = whyrl.train(
            "muzero", "cartpole", steps=200, seed=seed, settings=_LITTLE_EVALUATION, out=out, progress=False
        )
        agent = whyrl.load(run, simulations=200)
    agent.act([0, 0, 0, 0])
    start = time.perf_counter()
    for _ in range(1000):
        agent.act([0, 0, 0, 0])
    return time.perf_counter() - start


def time_workloads(seed: int) -> dict[str, float]:
    """Return the seconds of whyrl's side of the quick benchmarks, of search, and of Atari."""
    import acting_speed
    import ppo_throughput
    import start_up

    return {
        "ppo-cartpole": train_seconds("ppo", "cartpole", 200_000, seed),
        "dqn-cartpole": train_seconds("dqn", "cartpole", 40_000, seed),
        "acting_speed": acting_speed.STEPS / acting_speed.speed(seed),
        "ppo_throughput": ppo_throughput.STEPS / ppo_throughput.our_speed(seed),
        "help": median(start_up.help_seconds() for _ in range(5)),
        "first_step": start_up.train_seconds("ppo", until="first step"),
        "search": search_seconds(seed),
        "muzero-cartpole": train_seconds("muzero", "cartpole", 2000, seed),
        "alphazero-connect-four": train_seconds(
            "alphazero", "connect-four", 20_000, seed, opponents=["random"]
        ),
        "dqn-atari": train_seconds("dqn", "atari:breakout", 6000, seed, **_ATARI),
    }


if __name__ == "__main__":
    measure, *arguments = sys.argv[1:]
    figures = train_for_weights(arguments) if measure == "weights" else time_workloads(int(arguments[0]))
    print(json.dumps(figures))
