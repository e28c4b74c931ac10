"""Real episodes. A branch is an episode played again from its seed, since copying an environment can fail."""

import contextlib
import random
from typing import Any, NamedTuple

import numpy as np

from whyrl.causal.transitions import Transitions
from whyrl.core.errors import RunError
from whyrl.core.records import Experience, View
from whyrl.core.wrappers import layers_of
from whyrl.envs.checked import CheckedEnv
from whyrl.envs.stacking import push_frame, start_stack
from whyrl.explanations.decisions.subject import Subject
from whyrl.rollout.function_policy import FunctionPolicy

_STEPS_TO_SHOW_CHANCE, _EPISODES_TO_SHOW_CHANCE = 300, 20


class Episode(NamedTuple):
    seed: int
    rows: Experience
    steps: Transitions
    views: list[View]


class Branch(NamedTuple):
    """Takes these `actions` first. From the last of them on, chance is seeded by any `luck`."""

    actions: np.ndarray
    luck: int | None = None


def play(
    subject: Subject, env: CheckedEnv, seed: int, branch: Branch | None = None, *, most: int | None = None
) -> Episode:
    layout, actions, given = subject.interface.observations, subject.actions, branch.actions if branch else ()

    def frame_of(observation: Any) -> np.ndarray:
        frame = layout.encode_batch([observation])
        if found := layout.first_not_finite(frame):
            raise RunError(f"At step {env.elapsed} of an episode, {found[1]} is NaN or infinite.")
        return frame

    observation, ended = env.reset(seed), False
    obs, legal = start_stack(frame_of(observation), layout.frames), actions.legal_row(env.mask)[None]
    rows: list[tuple[Any, ...]] = []
    views: list[View] = []
    while not ended and len(rows) != most:
        if not actions.can_act(legal[0]):
            raise RunError("The action mask leaves no legal action, but the episode is not over.")
        views.append(subject.real_view(obs, legal, observation, env))
        action = given[len(rows)][None] if len(rows) < len(given) else subject.policy.act(views[-1])
        if isinstance(subject.policy, FunctionPolicy) and len(rows) >= len(given):
            subject.policy.require_legal(action, legal)
        if branch and branch.luck is not None and len(rows) == len(given) - 1:
            reseed(env.env, branch.luck)
        observation, reward, terminated, truncated = env.step(actions.decode(action)[0])
        if not np.isfinite(reward):
            raise RunError(f"At step {env.elapsed} of an episode, the reward is NaN or infinite.")
        after, allowed = push_frame(obs, frame_of(observation)), actions.legal_row(env.mask)[None]
        outcomes = [env.outcome(name) for name in subject.interface.outcomes]
        rows.append(
            (not rows, obs[0], legal[0], action[0], reward, terminated, after[0], allowed[0], False, outcomes)
        )
        obs, legal, ended = after, allowed, terminated or truncated
    table = Experience(*map(np.array, zip(*rows, strict=True)))
    return Episode(seed, table, subject.variables.transitions_of(table, copies=1), views)


def has_chance(subject: Subject) -> bool:
    """Whether the same start can go on in another way."""
    left = _STEPS_TO_SHOW_CHANCE
    with contextlib.closing(CheckedEnv(subject.recipe)) as env:
        for seed in range(_EPISODES_TO_SHOW_CHANCE):
            first = play(subject, env, seed, most=left)
            again = play(subject, env, seed, Branch(first.rows.action[:1], luck=seed + 1), most=left)
            if not np.array_equal(first.steps.outputs, again.steps.outputs):
                return True
            if not (left := left - len(first.views)):
                break
    return False


def reseed(env: Any, seed: int) -> None:
    """Every generator that the environment or a wrapper holds."""
    held = [value for layer in layers_of(env) for value in getattr(layer, "__dict__", {}).values()]
    for place, source in enumerate(held):
        if isinstance(source, np.random.Generator):
            source.bit_generator.state = type(source.bit_generator)([seed, place, 1]).state
        elif isinstance(source, np.random.RandomState):
            source.seed([seed, place])
        elif isinstance(source, random.Random):
            source.seed(f"{seed}/{place}")
