"""How much of the model's noise to imagine with.

Part of it is chance, and part ignorance of something sharp, such as a bounce. Drawn anew at every step, that
part shakes an imagined world which in truth lies still. So real returns decide.
"""

import contextlib
from dataclasses import replace

import numpy as np

from whyrl.core.seeding import derive_seed
from whyrl.envs.checked import CheckedEnv
from whyrl.explanations.decisions.episode import Episode, play
from whyrl.explanations.decisions.futures import imagine
from whyrl.explanations.decisions.knowledge import Knowledge
from whyrl.explanations.decisions.subject import Subject

_CALM, _CLEARLY_BETTER = 0.2, 0.9
_EPISODES, _STARTS, _DRAWS = 6, 6, 2


def calibrated(subject: Subject, knowledge: Knowledge) -> Knowledge:
    if not (knowledge.has_chance and knowledge.has_learned):
        return knowledge
    is_choice = np.array([variable.classes > 0 for variable in subject.schema.outputs])
    calm = replace(
        knowledge, noise=np.multiply(knowledge.noise, np.where(is_choice, 1, _CALM)).tolist(), is_rough=True
    )
    with contextlib.closing(CheckedEnv(subject.recipe)) as env:
        first = derive_seed(subject.settings.model_seed, "calibrating")
        episodes = [play(subject, env, first // 2 + number) for number in range(_EPISODES)]
    usual, calmer = (
        sum(_error(subject, each, episode) for episode in episodes) for each in (knowledge, calm)
    )
    return calm if calmer < _CLEARLY_BETTER * usual else knowledge


def _error(subject: Subject, knowledge: Knowledge, episode: Episode) -> float:
    rewards, steps = episode.rows.reward, subject.look_ahead(1)
    at = np.unique(np.linspace(0, len(rewards) - 1, _STARTS).astype(int))
    real = [np.polyval(rewards[start : start + steps][::-1], subject.gamma) for start in at]
    first = episode.rows.action[at]
    futures = imagine(
        subject, knowledge, episode, at, first, horizon=1, steps=steps, draws=_DRAWS, traced=False
    )
    return float(np.abs(futures.returns.mean((0, 2)) - real).mean())
