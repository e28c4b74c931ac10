"""Checks explanations against interventions in the real environment, with the defaults and one thread.

python benchmarks/explain_truth.py [TASK...]
"""

import itertools
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from functools import cache, partial
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import real_gaps
import torch
from real_links import links_of, true_links
from results_file import record
from tabular_envs import Ledge, Stockroom, along_row, order_up_to

import whyrl
from whyrl.explanations.session import ExplainSession
from whyrl.explanations.simulator.state_setter import StateSetter
from whyrl.explanations.single_agent.explainer import SingleAgentExplainer

FIRST_SEED = 201  # Tuning uses seeds below 100, and those from 101 were seen during development.
QUESTIONS, LANDER_QUESTIONS, LAST_STEPS, QUESTIONS_PER_EPISODE = 100, 60, 30, 4
METHODS = ("simulator", "model")
# The steps and the seed of each training run: from policies that soon fail to ones that do the task.
# CartPole's have all failed, since no single action makes a difference to one that balances the pole.
TRAINED = {
    "cartpole": [(2000, 203), (1500, 202)],
    "buildmarine": [(steps, FIRST_SEED) for steps in (4000, 40_000)],
    "lunarlander": [(steps, FIRST_SEED) for steps in (20_000, 60_000, 400_000)],
    "Hopper-v5": [(steps, FIRST_SEED) for steps in (10_000, 40_000)],
}
TABULAR = {
    "ledge": (Ledge, [along_row(1), along_row(2)]),
    "stockroom": (Stockroom, [order_up_to(3), order_up_to(7)]),
}
FOLDER = tempfile.TemporaryDirectory()


@cache
def trained(env: Any, steps: int, seed: int = FIRST_SEED) -> Path:
    """Train PPO once for these arguments, or SAC on Hopper, and return the run folder."""
    out, algorithm = Path(tempfile.mkdtemp(dir=FOLDER.name)), "sac" if env == "Hopper-v5" else "ppo"
    settings = {"threads": 1, "workers": 0}
    return whyrl.train(
        algorithm, env, steps=steps, seed=seed, out=out, settings=settings, progress=False
    ).path


def players_of(env: str) -> list[tuple[Any, Any]]:
    """Return each player that is asked about, with the environment that it needs to be given."""
    if env in TABULAR:
        return [(policy, TABULAR[env][0]) for policy in TABULAR[env][1]]
    return [(trained(env, steps, seed), None) for steps, seed in TRAINED[env]]


def explainer_of(
    agent: Any, env: Any = None, method: str = "simulator", **settings: Any
) -> SingleAgentExplainer:
    """Return the explainer of an agent."""
    settings = ({"model_seed": FIRST_SEED} if method == "model" else {}) | settings
    return ExplainSession(agent, env, method=method, settings=settings, progress=False).explainer


def questions(explainer: SingleAgentExplainer, rng: np.random.Generator) -> Iterator[tuple[int, np.ndarray]]:
    """Yield distinct pairs of a step and an alternative action, with the explainer at their episode.

    Every second step is near the end of its episode.
    """
    asked, context = set(), explainer.context
    for seed in range(FIRST_SEED, FIRST_SEED + 500):
        explainer.reset(seed)
        for turn in range(QUESTIONS_PER_EPISODE):
            length = explainer.episode_length
            step = int(rng.integers(max(0, length - LAST_STEPS) * (turn % 2), length))
            alternative = rng.choice(context.alternatives(step))
            if (key := (step, context.trace.obs[step].tobytes(), alternative.tobytes())) not in asked:
                asked.add(key)
                yield step, alternative


def in_rotation(explainers: list[SingleAgentExplainer]) -> Iterator[tuple[int, int, np.ndarray]]:
    """Yield a question for each explainer in turn: its index, the step and the alternative."""
    streams = [questions(explainer, np.random.default_rng(FIRST_SEED)) for explainer in explainers]
    for asked in itertools.zip_longest(*streams):
        yield from ((index, *question) for index, question in enumerate(asked) if question)


def gaps(env: str) -> dict[str, Any]:
    """Return how often each method's verdicts and intervals agree with the true gaps."""
    rng, players, rows = np.random.default_rng(FIRST_SEED), players_of(env), []
    explainers = {method: [explainer_of(*player, method) for player in players] for method in METHODS}
    real_gap = partial(real_gaps.simulated_gap, env)
    if env in TABULAR:
        real_gap = partial(real_gaps.tabular_gap, TABULAR[env][0]())
    elif env in ("lunarlander", "Hopper-v5"):
        real_gap = real_gaps.hopper_gap if env == "Hopper-v5" else real_gaps.Lander().gap
    for index, step, alternative in in_rotation(explainers["simulator"]):
        context, player = explainers["simulator"][index].context, players[index][0]
        policy = (
            player if env in TABULAR else whyrl.load(player) if env == "Hopper-v5" else context.actor.policy
        )
        trace, raw = context.trace, context.raw_action(alternative)
        real = real_gap(
            real_gaps.Case(policy, context.gamma, trace.script.seed, trace.actions[: step + 1], raw), rng
        )
        row: dict[str, Any] = {"player": index, "is_real": real.is_beyond_noise, "real": real.value}
        # Where the true gap is exact, the small ones are answered too, to test their intervals.
        for method in (
            METHODS if real.is_beyond_noise or (env != "lunarlander" and len(rows) < QUESTIONS) else ()
        ):
            explainer = explainers[method][index]
            if explainer.context.seed != context.seed:
                explainer.reset(context.seed)
            start = time.perf_counter()
            comparison = explainer.source.compare([(step, alternative)], 1.0)[0].comparison
            row[method] = asdict(comparison) | {"seconds": time.perf_counter() - start}
        rows.append(row)
        if sum(row["is_real"] for row in rows) == (LANDER_QUESTIONS if env == "lunarlander" else QUESTIONS):
            break
    scores = [round(whyrl.evaluate(*player, episodes=20).mean_return, 1) for player in players]
    return {"asked": len(rows), "scores": scores} | {
        method: score_answers(rows, method)
        | {
            "by_player": [
                score_answers([row for row in rows if row["player"] == index], method)
                for index in range(len(players))
            ]
        }
        for method in METHODS
    }


def score_answers(rows: list[dict[str, Any]], method: str) -> dict[str, Any]:
    """Count one method's verdicts on the real differences, and the intervals that hold the true gap."""

    def covers(row: dict[str, Any]) -> bool:
        low, high = row[method]["interval"]
        return bool(low - 1e-6 <= row["real"] <= high + 1e-6)

    real, small = (
        [row for row in rows if row["is_real"]],
        [row for row in rows if method in row and not row["is_real"]],
    )
    verdicts = Counter(
        row[method]["verdict"]
        if row["real"] > 0
        else {"right": "wrong", "wrong": "right"}.get(row[method]["verdict"], row[method]["verdict"])
        for row in real
    )
    return {
        "real_differences": len(real),
        "right_verdict": verdicts["right"],
        "wrong_verdict": verdicts["wrong"] + verdicts["no difference"],
        "cannot_tell": verdicts["cannot tell"],
        "covered": sum(map(covers, real)),
        "small_gaps": len(small),
        "small_gaps_covered": sum(map(covers, small)),
        "median_seconds": round(statistics.median([row[method]["seconds"] for row in real] or [0]), 3),
    }


def links(env: str) -> dict[str, Any]:
    """Return the precision and recall of the links in the simulator's causal chains, by each kind of test."""
    players = (
        [(lambda observation: int(observation[0] * 10) % 4, env)] if env == "aimtest" else players_of(env)
    )
    figures = {}
    for test in ("set", "randomized"):
        explainers, counts = [explainer_of(*player) for player in players], np.zeros(3)
        for explainer in (
            explainers if test == "randomized" else ()
        ):  # as in a simulator whose state is native
            explainer.context.state_setter = StateSetter(
                explainer.context.simulator, explainer.context.vocabulary, {}, set()
            )
        for index, step, alternative in itertools.islice(in_rotation(explainers), QUESTIONS):
            true = true_links(env, explainers[index], step, alternative)
            found = links_of(explainers[index].answer_why(step, alternative, 1.0)[0].chain)
            counts += len(found & true), len(found), len(true)
        both, found, true = counts
        figures[test] = {
            "precision": round(both / found, 3),
            "recall": round(both / true, 3),
            "true_links": int(true),
        }
    return figures


class WithDistractors(gymnasium.ObservationWrapper):
    """CartPole with no declared variables and two distractors: noise, and a gauge that follows the angle."""

    def __init__(self) -> None:
        super().__init__(gymnasium.make("CartPole-v1"))
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (6,))

    def observation(self, observation: np.ndarray) -> np.ndarray:
        """Append the noise and the gauge."""
        noise, jitter = self.np_random.standard_normal(2)
        return np.float32([*observation, noise, observation[2] + 0.005 * jitter])


def distractors() -> dict[str, Any]:
    """Count the causal chains that include the noise, the gauge and the angle, at all and as a cause."""
    names, chains = "position,velocity,angle,spin,noise,gauge", []
    for steps in (4000, 40_000):
        explainer = explainer_of(trained(WithDistractors, steps), names=names)
        for step, _ in itertools.islice(questions(explainer, np.random.default_rng(FIRST_SEED)), QUESTIONS):
            chains.append(explainer.answer(step).chain)
    return {"chains": len(chains)} | {
        name: {
            "included": sum(any(node.variable == name for node in chain.nodes) for chain in chains),
            "as_cause": sum(
                any(chain.nodes[link.parent].variable == name for link in chain.links) for chain in chains
            ),
        }
        for name in ("noise", "gauge", "angle")
    }


def untrained() -> dict[str, Any]:
    """Count how often an untrained world model answers "cannot tell"."""
    verdicts = []
    for env, seed in itertools.product(
        ("cartpole", "buildmarine", "lunarlander"), range(FIRST_SEED, FIRST_SEED + 3)
    ):
        settings = {"model_folder": tempfile.mkdtemp(dir=FOLDER.name), "world_model": "dense", "steps": 4000}
        explainer = explainer_of(
            trained(env, *TRAINED[env][0]), None, "model", model_updates=0, model_seed=seed, **settings
        )
        for question in itertools.islice(questions(explainer, np.random.default_rng(seed)), 12):
            verdicts.append(explainer.source.compare([question], 1.0)[0].comparison.verdict)
    return {"answers": len(verdicts), "cannot_tell": verdicts.count("cannot tell")}


def speed(env: str) -> list[dict[str, Any]]:
    """Return the seconds of the whole command, for the first questions about a new run."""
    figures = []
    for seed in range(FIRST_SEED, FIRST_SEED + 3):
        out, figure = Path(tempfile.mkdtemp(dir=FOLDER.name)), {"seed": seed}
        whyrl.train("ppo", env, seed=seed, out=out, progress=False)
        # Nothing is cached between questions, so each is a first one.
        for name, flags in (
            ("why_not", ["--step=40", "--verify"]),
            ("most_important", []),
            ("both", ["--verify"]),
        ):
            start = time.perf_counter()
            subprocess.run(
                [sys.executable, "-m", "whyrl", "explain", out, *flags], check=True, capture_output=True
            )
            figure[name] = round(time.perf_counter() - start, 1)
        figures.append(figure)
    return figures


TASKS = {
    **{f"gaps-{env}": partial(gaps, env) for env in (*TRAINED, *TABULAR)},
    **{f"links-{env}": partial(links, env) for env in ("cartpole", "buildmarine", "aimtest")},
    "distractors": distractors,
    "untrained": untrained,
    **{f"speed-{env}": partial(speed, env) for env in ("cartpole", "lunarlander")},
}

if __name__ == "__main__":
    torch.set_num_threads(1)
    for task in sys.argv[1:] or TASKS:
        record("explain_truth", task, TASKS[task]())
