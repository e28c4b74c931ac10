"""Checks explanations against interventions in the real environment, with the defaults and one thread.

python benchmarks/explain_truth.py [TASK...]
"""

import itertools
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import asdict
from functools import cache, partial
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import real_gaps
import torch
from real_links import attended_links, links_of, true_links
from results_file import record

import whyrl
from whyrl.explanations.session import ExplainSession
from whyrl.explanations.single_agent.explainer import WorldModelExplainer

FIRST_SEED = 201  # Tuning uses seeds below 100, and those from 101 were seen during development.
QUESTIONS, LAST_STEPS, QUESTIONS_PER_EPISODE = 200, 30, 4
# ppo's steps and seed: from policies that soon fail to ones that have mastered the task. On CartPole one seed
# can go straight from the first kind to the last, so several seeds are used.
POLICIES = {
    "cartpole": [(2000, 203), (2500, 203), (1500, 202), (4000, 203), (50_000, 201)],
    "buildmarine": [(steps, FIRST_SEED) for steps in (4000, 8000, 16_000, 40_000)],
    "lunarlander": [(steps, FIRST_SEED) for steps in (8000, 20_000, 60_000, 400_000)],
}
FOLDER = tempfile.TemporaryDirectory()


@cache
def trained(env: Any, steps: int, seed: int = FIRST_SEED) -> Path:
    """Train PPO once for these arguments, and return the run folder."""
    out = Path(tempfile.mkdtemp(dir=FOLDER.name))
    return whyrl.train(
        "ppo", env, steps=steps, seed=seed, out=out, settings={"threads": 1}, progress=False
    ).path


def explainer_of(agent: Any, env: Any = None, **settings: Any) -> WorldModelExplainer:
    """Return the world-model explainer of an agent."""
    settings = {"model_seed": FIRST_SEED} | settings
    return ExplainSession(agent, env, settings=settings, progress=False).explainer


def questions(explainer: WorldModelExplainer, rng: np.random.Generator) -> Iterator[tuple[int, int]]:
    """Yield distinct pairs of a step and an alternative action, with the explainer at their episode.

    Every second step is near the end of its episode.
    """
    asked, num_actions = set(), explainer.context.actions.layout.mask_size
    for seed in range(FIRST_SEED, FIRST_SEED + 500):
        explainer.reset(seed)
        experience, length = explainer.episode.experience, explainer.episode_length
        for turn in range(QUESTIONS_PER_EPISODE):
            step = int(rng.integers(max(0, length - LAST_STEPS) * (turn % 2), length))
            alternative = int(experience.action[step, 0] + rng.integers(1, num_actions)) % num_actions
            if (key := (experience.obs[step].tobytes(), alternative)) not in asked:
                asked.add(key)
                yield step, alternative


def interleaved_questions(env: str) -> Iterator[tuple[int, WorldModelExplainer, int, int]]:
    """Yield questions for the policies of `env` in rotation: training steps, explainer, step and action."""
    explainers = {steps: explainer_of(trained(env, steps, seed)) for steps, seed in POLICIES[env]}
    streams = [questions(explainer, np.random.default_rng(FIRST_SEED)) for explainer in explainers.values()]
    for asked in itertools.zip_longest(*streams):
        yield from (
            (*pair, *question) for pair, question in zip(explainers.items(), asked, strict=True) if question
        )


def gaps(env: str) -> dict[str, Any]:
    """Return how often the verdicts and intervals of why-not answers agree with the true return gaps."""
    rng, rows = np.random.default_rng(FIRST_SEED), []
    real_gap = real_gaps.Lander().gap if env == "lunarlander" else partial(real_gaps.simulated_gap, env)
    for steps, explainer, step, alternative in interleaved_questions(env):
        episode, context = explainer.episode, explainer.context
        actions = episode.experience.action[: step + 1, 0].tolist()
        real = real_gap(
            real_gaps.Case(context.policy, context.gamma, episode.seed, actions, alternative), rng
        )
        rows.append({"policy": steps, "beyond_noise": real.is_beyond_noise, "real": real.value})
        # Where the real gap is exact, gaps within the noise are answered too, to show their effect.
        if real.is_beyond_noise or (env != "lunarlander" and abs(real.value) > real_gaps.MIN_GAP):
            start = time.perf_counter()
            comparison = explainer.answer(step, alternative).comparison
            rows[-1] |= asdict(comparison) | {"seconds": time.perf_counter() - start}
        if sum(row["beyond_noise"] for row in rows) == QUESTIONS:
            break

    def scores(asked: list[dict[str, Any]], flag: str = "beyond_noise") -> dict[str, Any]:
        counted = [row for row in asked if row.get(flag)]
        return {
            "asked": len(asked),
            "states": len(counted),
            "agree": sum(row["verdict"] == ("right" if row["real"] > 0 else "wrong") for row in counted),
            "cannot_tell": sum(row["verdict"] == "cannot tell" for row in counted),
            "estimate_has_the_sign": sum(row["return_gap"] * row["real"] > 0 for row in counted),
            "interval_covers": sum(
                row["interval"][0] - 1e-6 <= row["real"] <= row["interval"][1] + 1e-6 for row in counted
            ),
        }

    figures = scores(rows) | {"including_noisy_gaps": scores(rows, "verdict")}
    for steps, seed in POLICIES[env]:
        policy_rows = [row for row in rows if row["policy"] == steps]
        score = round(whyrl.evaluate(trained(env, steps, seed), episodes=20).mean_return)
        figures[f"after_{steps}"] = {"score": score} | scores(policy_rows)
    seconds = [row["seconds"] for row in rows if "seconds" in row]
    return figures | {
        "median_seconds": round(statistics.median(seconds), 3),
        "most_seconds": round(max(seconds), 3),
    }


def links(env: str) -> dict[str, Any]:
    """Return the precision and recall of the links in causal chains, and of those that attention gives."""
    if env == "aimtest":
        explainer = explainer_of(lambda observation: int(observation[0] * 10) % 4, env)
        asked = (
            (0, explainer, *question) for question in questions(explainer, np.random.default_rng(FIRST_SEED))
        )
    else:
        asked = interleaved_questions(env)
    counts = {"effects": np.zeros(3), "attention": np.zeros(3)}
    for _, explainer, step, alternative in itertools.islice(asked, QUESTIONS):
        true = true_links(env, explainer, step, alternative)
        answer = explainer.answer(step, alternative)
        for name, found in (
            ("effects", links_of(answer.chain)),
            ("attention", attended_links(explainer, step)),
        ):
            counts[name] += len(found & true), len(found), len(true)
    return {
        name: {"precision": round(both / found, 3), "recall": round(both / true, 3), "true_links": int(true)}
        for name, (both, found, true) in counts.items()
    }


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
    """Count the causal chains that include the noise, the gauge and the true angle."""
    names, chains = "position,velocity,angle,spin,noise,gauge", []
    for steps in (4000, 40_000):
        explainer = explainer_of(trained(WithDistractors, steps), names=names)
        for step, _ in itertools.islice(questions(explainer, np.random.default_rng(FIRST_SEED)), QUESTIONS):
            chains.append({node.variable for node in explainer.answer(step).chain.nodes})
    return {"chains": len(chains)} | {
        name: sum(name in chain for chain in chains) for name in ("noise", "gauge", "angle")
    }


def untrained() -> dict[str, Any]:
    """Count how often an untrained world model answers "cannot tell"."""
    verdicts = []
    for env, seed in itertools.product(POLICIES, range(FIRST_SEED, FIRST_SEED + 3)):
        settings = {"model_folder": tempfile.mkdtemp(dir=FOLDER.name), "world_model": "dense"}
        explainer = explainer_of(
            trained(env, *POLICIES[env][0]), model_updates=0, model_seed=seed, steps=4000, **settings
        )
        for step, alternative in itertools.islice(questions(explainer, np.random.default_rng(seed)), 12):
            verdicts.append(explainer.answer(step, alternative).comparison.verdict)
    return {"answers": len(verdicts), "cannot_tell": verdicts.count("cannot tell")}


def speed() -> list[dict[str, Any]]:
    """Return the seconds of the first `whyrl explain`, and of an answer once the model is loaded."""
    figures = []
    for seed in range(FIRST_SEED, FIRST_SEED + 3):
        out = Path(tempfile.mkdtemp(dir=FOLDER.name))
        whyrl.train("ppo", "cartpole", seed=seed, out=out, progress=False)
        start = time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", "whyrl", "explain", out, "--why-not=0"], check=True, capture_output=True
        )
        first = time.perf_counter() - start
        explainer, seconds = ExplainSession(out, progress=False).explainer, []
        for step in range(0, min(200, explainer.episode_length), 10):
            start = time.perf_counter()
            explainer.answer(step, 1 - int(explainer.episode.experience.action[step, 0]))
            seconds.append(time.perf_counter() - start)
        figures.append(
            {"seed": seed, "first_answer": round(first, 1), "why_not": round(statistics.median(seconds), 3)}
        )
    return figures


TASKS = {
    **{f"gaps-{env}": partial(gaps, env) for env in POLICIES},
    **{f"links-{env}": partial(links, env) for env in ("cartpole", "buildmarine", "aimtest")},
    "distractors": distractors,
    "untrained": untrained,
    "speed": speed,
}

if __name__ == "__main__":
    torch.set_num_threads(1)
    for task in sys.argv[1:] or TASKS:
        record("explain_truth", task, TASKS[task]())
