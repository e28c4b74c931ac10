"""Whether explanations are true, against real interventions. It uses the defaults and one thread.

python benchmarks/explain_truth.py [TASK...]
"""

import itertools
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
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
from whyrl.explanations.world_model.explainer import WorldModelExplainer

FIRST_SEED = 201  # Tuning uses seeds below 100, and those from 101 have been looked at.
STATES, NEAR_THE_END, STATES_OF_AN_EPISODE = 200, 30, 4
# ppo's steps and seed: from policies that soon fail to ones that have mastered the task. On CartPole one seed
# can leap from the first kind to the last, so it has several.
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
    return ExplainSession(
        agent, env, settings={"model_seed": FIRST_SEED} | settings, progress=False
    ).explainer


def questions(explainer: WorldModelExplainer, rng: np.random.Generator) -> Iterator[tuple[int, int]]:
    """Yield distinct pairs of a step and an alternative action, with the explainer at their episode.

    Every second step is near the end of its episode.
    """
    asked, choices = set(), explainer.context.actions.mask_size
    for seed in range(FIRST_SEED, FIRST_SEED + 500):
        explainer.begin(seed)
        rows, steps = explainer.episode.rows, explainer.steps
        for turn in range(STATES_OF_AN_EPISODE):
            step = int(rng.integers(max(0, steps - NEAR_THE_END) * (turn % 2), steps))
            other = int(rows.action[step, 0] + rng.integers(1, choices)) % choices
            if (key := (rows.obs[step].tobytes(), other)) not in asked:
                asked.add(key)
                yield step, other


def in_turn(env: str) -> Iterator[tuple[int, WorldModelExplainer, int, int]]:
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
    for steps, explainer, step, other in in_turn(env):
        episode, subject = explainer.episode, explainer.context
        actions = episode.rows.action[: step + 1, 0].tolist()
        real = real_gap(real_gaps.Case(subject.policy, subject.gamma, episode.seed, actions, other), rng)
        rows.append({"policy": steps, "counts": real.is_beyond_noise, "real": real.value})
        # The small ones too, where the real gap is exact, to show what leaving them out does.
        if real.is_beyond_noise or (env != "lunarlander" and abs(real.value) > real_gaps.LEAST_GAP):
            start = time.perf_counter()
            answer = explainer.answer(step, other)
            rows[-1] |= {key: answer[key] for key in ("verdict", "interval", "return_gap")}
            rows[-1]["seconds"] = time.perf_counter() - start
        if sum(row["counts"] for row in rows) == STATES:
            break

    def scores(asked: list[dict[str, Any]], counted: list[dict[str, Any]]) -> dict[str, Any]:
        return {
            "asked": len(asked),
            "states": len(counted),
            "agree": sum(row["verdict"] == ("right" if row["real"] > 0 else "wrong") for row in counted),
            "cannot_tell": sum(row["verdict"] == "cannot tell" for row in counted),
            "estimate_has_the_sign": sum(row["return_gap"] * row["real"] > 0 for row in counted),
            "held": sum(
                row["interval"][0] - 1e-6 <= row["real"] <= row["interval"][1] + 1e-6 for row in counted
            ),
        }

    answered = [row for row in rows if "verdict" in row]
    figures = scores(rows, [row for row in rows if row["counts"]]) | {
        "with_the_chaotic": scores(rows, answered)
    }
    for steps, seed in POLICIES[env]:
        own = [row for row in rows if row["policy"] == steps]
        score = round(whyrl.evaluate(trained(env, steps, seed), episodes=20).mean_return)
        figures[f"after_{steps}"] = {"score": score} | scores(own, [row for row in own if row["counts"]])
    seconds = [row["seconds"] for row in answered]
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
        asked = in_turn(env)
    counts = {"effects": np.zeros(3), "attention": np.zeros(3)}
    for _, explainer, step, other in itertools.islice(asked, STATES):
        true = true_links(env, explainer, step, other)
        answer = explainer.answer(step, other)
        for name, found in (("effects", links_of(answer)), ("attention", attended_links(explainer, step))):
            counts[name] += len(found & true), len(found), len(true)
    return {
        name: {"precision": round(both / found, 3), "recall": round(both / true, 3), "true_links": int(true)}
        for name, (both, found, true) in counts.items()
    }


class Cluttered(gymnasium.ObservationWrapper):
    """CartPole that declares nothing, with pure noise and a gauge that follows the angle."""

    def __init__(self) -> None:
        super().__init__(gymnasium.make("CartPole-v1"))
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (6,))

    def observation(self, observation: np.ndarray) -> np.ndarray:
        """Append the noise and the gauge."""
        noise, jitter = self.np_random.standard_normal(2)
        return np.float32([*observation, noise, observation[2] + 0.005 * jitter])


def bystanders() -> dict[str, Any]:
    """Count the causal chains that include the noise, the gauge and the true angle."""
    names, chains = "position,velocity,angle,spin,noise,gauge", []
    for steps in (4000, 40_000):
        explainer = explainer_of(trained(Cluttered, steps), names=names)
        for step, _ in itertools.islice(questions(explainer, np.random.default_rng(FIRST_SEED)), STATES):
            chains.append({node["variable"] for node in explainer.answer(step)["chain"]})
    return {"chains": len(chains)} | {
        name: sum(name in chain for chain in chains) for name in ("noise", "gauge", "angle")
    }


def untrained() -> dict[str, Any]:
    """Count how often an untrained world model answers "cannot tell"."""
    verdicts = []
    for env, seed in itertools.product(POLICIES, range(FIRST_SEED, FIRST_SEED + 3)):
        kept = {"model_folder": tempfile.mkdtemp(dir=FOLDER.name), "world_model": "dense"}
        explainer = explainer_of(
            trained(env, *POLICIES[env][0]), model_updates=0, model_seed=seed, steps=4000, **kept
        )
        for step, other in itertools.islice(questions(explainer, np.random.default_rng(seed)), 12):
            verdicts.append(explainer.answer(step, other)["verdict"])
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
        first, explainer, seconds = (
            time.perf_counter() - start,
            ExplainSession(out, progress=False).explainer,
            [],
        )
        for step in range(0, min(200, explainer.steps), 10):
            start = time.perf_counter()
            explainer.answer(step, 1 - int(explainer.episode.rows.action[step, 0]))
            seconds.append(time.perf_counter() - start)
        figures.append(
            {"seed": seed, "first_answer": round(first, 1), "why_not": round(statistics.median(seconds), 3)}
        )
    return figures


TASKS = {
    **{f"gaps-{env}": partial(gaps, env) for env in POLICIES},
    **{f"links-{env}": partial(links, env) for env in ("cartpole", "buildmarine", "aimtest")},
    "bystanders": bystanders,
    "untrained": untrained,
    "speed": speed,
}

if __name__ == "__main__":
    torch.set_num_threads(1)
    for task in sys.argv[1:] or TASKS:
        record("explain_truth", task, TASKS[task](), peers=())
