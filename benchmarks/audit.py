"""Measures `whyrl audit`: its rules, its search for a rare failure, and the inputs that it names.

python benchmarks/audit.py [TASK...]
"""

import contextlib
import json
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from results_file import record_each_seed

import whyrl
from whyrl.audits.context import AuditContext
from whyrl.audits.failures.criteria import FailureCriteria
from whyrl.audits.failures.search import search_failures
from whyrl.audits.options import AuditOptions
from whyrl.audits.score import check_score
from whyrl.evaluation.setup import EvalSetup
from whyrl.simulation.simulator import Simulator
from whyrl.simulation.vocabulary import load_vocabulary

FAILURE_RATE, FRESH_EPISODES = 1 / 2000, 500
MATTERING = (7, 48, 101)


def rules(algorithm: str, env: str, gymnasium_id: str, max_leaves: int, seed: int) -> dict[str, Any]:
    """Time a whole audit of a new run, and score its file of rules in Gymnasium's own environment."""
    with tempfile.TemporaryDirectory() as folder:
        whyrl.train(algorithm, env, seed=seed, out=folder, progress=False)
        start = time.perf_counter()
        command = [
            sys.executable,
            "-m",
            "whyrl",
            "audit",
            folder,
            f"--max-leaves={max_leaves}",
            f"--seed={seed}",
            "--json",
        ]
        result = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
        seconds, found = time.perf_counter() - start, result["rules"]
        fresh = whyrl.evaluate(
            f"{found['file']}:policy", gymnasium_id, episodes=FRESH_EPISODES, seed=10**6 + seed
        )
    return {
        "policy": round(result["mean_return"], 1),
        "leaves": found["leaves"],
        "rules": round(fresh.mean_return, 1),
        "agreement": round(found["agreement"], 3),
        "is_faithful": found["is_faithful"],
        "seconds": round(seconds),
    }


class Planted(gymnasium.Env):
    """Starts anywhere in a cube of four variables, and lasts 100 steps. One start in 2,000 fails at the end.

    Those starts lie at an `edge` of one variable, in a `corner` of three, or in a ball inside the cube. Near
    the ball the return falls a little if it is a `basin`, and not at all if it is a `needle`. Rewards are
    noisy.
    """

    observation_space, action_space = spaces.Box(-1, 1, (4,), np.float64), spaces.Discrete(2)
    _RADIUS = (FAILURE_RATE * 16 / (np.pi**2 / 2)) ** 0.25  # of a ball with that share of the cube's volume

    def __init__(self, kind: str, seed: int) -> None:
        self.kind, rng = kind, np.random.default_rng(seed)
        self.centre, self.order, self.signs = (
            rng.uniform(-0.7, 0.7, 4),
            rng.permutation(4),
            rng.choice((-1, 1), 4),
        )

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        """Draw a start."""
        super().reset(seed=seed)
        self.start, self.time = self.np_random.uniform(-1, 1, 4), 0
        turned, distance = (self.signs * self.start)[self.order], np.linalg.norm(self.start - self.centre)
        if self.kind == "edge":
            self.fails = turned[0] > 1 - 2 * FAILURE_RATE
        elif self.kind == "corner":
            self.fails = (1 - turned[:3]).sum() < (6 * 8 * FAILURE_RATE) ** (1 / 3)
        else:
            self.fails = distance < self._RADIUS
        self.pay = 1 - 0.1 * np.exp(-2 * distance) * (self.kind == "basin")
        return self.start, {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        """Pay for the action 1, and report at the last step whether the episode was a success."""
        self.time += 1
        reward, is_last = action * self.pay + 0.05 * self.np_random.standard_normal(), self.time == 100
        return (
            self.start * 0.98**self.time,
            reward,
            False,
            is_last,
            {"is_success": not self.fails} if is_last else {},
        )


def planted(kind: str, seed: int) -> dict[str, Any]:
    """Return the steps to a failure, by the search and by random starts. A reset counts as one."""
    env_args = {"kind": kind, "seed": seed}
    eval_setup = EvalSetup(lambda _: 1, Planted, env_args, {})
    with contextlib.closing(Simulator(eval_setup)) as simulator:
        options = AuditOptions(limits=(), max_leaves=1, episodes=10, minutes=0.05, seed=seed)
        context = AuditContext(simulator, load_vocabulary(eval_setup), options)
        context.score()
        criteria = FailureCriteria(context, check_score(context))
        result = search_failures(context, criteria, [], first_index=10**6, deadline=time.monotonic() + 18)
    failed = [number for number, each in enumerate(result.played, 1) if criteria.kind(each.episode)]
    env, random_starts = Planted(kind, seed), 0
    while not random_starts or not env.fails:
        env.reset(seed=seed * 10**6 + (random_starts := random_starts + 1))
    episodes = failed[0] if failed else len(result.played)
    resets = result.played[episodes - 1].resets
    return {
        "found": bool(failed),
        "steps": 100 * episodes + resets,
        "of_which_resets": resets,
        "random_steps": 100 * random_starts,
    }


class Wide(gymnasium.Env):
    """Shows 120 random numbers. The action that pays is the sign of the sum of three of them."""

    observation_space, action_space = spaces.Box(-5, 5, (120,)), spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        """Start an episode of 10 steps."""
        super().reset(seed=seed)
        self.time = 0
        return self._show(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        """Pay 1 for the right action."""
        reward, self.time = float(action == (self.shown[list(MATTERING)].sum() > 0)), self.time + 1
        return self._show(), reward, False, self.time == 10, {}

    def _show(self) -> np.ndarray:
        self.shown = self.np_random.uniform(-1, 1, 120).astype(np.float32)
        return self.shown


def wide(seed: int) -> dict[str, Any]:
    """Return the inputs that an audit finds a trained agent to use, and those that explanations name."""
    with tempfile.TemporaryDirectory() as folder:
        settings = {"gamma": 0.1, "workers": 0}
        run = whyrl.train(
            "ppo", Wide, steps=60_000, seed=seed, out=Path(folder), settings=settings, progress=False
        )
        inputs = whyrl.audit(run.path, Wide, minutes=0.1, progress=False).data["inputs"]
        answers = [
            whyrl.explain(run.path, Wide, step=step, progress=False).data["attribution"] for step in range(10)
        ]
    named = [entry["variable"] for answer in answers for entry in answer if entry["matters"]]
    true = {f"observation[{index}]" for index in MATTERING}
    return {
        "score": run.mean_return,
        "audit_names_exactly_those": {entry["variable"] for entry in inputs if entry["use"] == "used"}
        == true,
        "named_in_explanations": len(named),
        "of_which_matter": sum(name in true for name in named),
    }


TASKS = {
    "rules-cartpole": (partial(rules, "ppo", "cartpole", "CartPole-v1", 4), 3),
    "rules-mountaincar": (partial(rules, "dqn", "mountaincar", "MountainCar-v0", 6), 3),
    "rules-lunarlander": (partial(rules, "ppo", "lunarlander", "LunarLander-v3", 32), 3),
    **{f"planted-{kind}": (partial(planted, kind), 11) for kind in ("edge", "corner", "basin", "needle")},
    "wide": (wide, 3),
}

if __name__ == "__main__":
    record_each_seed("audit", TASKS, peers=("box2d", "scikit-learn"))
