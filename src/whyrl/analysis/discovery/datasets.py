"""The transitions that discovery runs on, and how they are collected in an environment."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from whyrl.analysis.discovery.settings import DEFAULT_STEPS, DiscoverySettings
from whyrl.catalog.variables import factorise
from whyrl.causal.discovery.discoverer import check_enough_steps
from whyrl.causal.transitions import COLLECTION_EPISODE_STEPS, Schema, Transitions
from whyrl.core.errors import InputError, notice
from whyrl.evaluation.setup import EvalSetup
from whyrl.nets.threads import inference_threads
from whyrl.rollout.exploration import collect_transitions
from whyrl.runs.trained_agent import load

_MAX_ENVS = 8
_MIN_STEPS_PER_ENV = 500


class Dataset(NamedTuple):
    """Transitions, their variables, and the name of the environment or file that they came from."""

    source: str
    schema: Schema
    transitions: Transitions
    # The rest is for a log.
    has_next: np.ndarray | None = None  # [rows] bool: false where the next state is only a prediction
    unidentified: tuple[int, ...] = ()  # the inputs whose effects the data cannot show
    seldom_changed: tuple[int, ...] = ()  # inputs whose edges may be present, but cannot be absent
    summary: Sequence[str] = ()  # lines on how the log was understood
    cautions: Sequence[str] = ()


@inference_threads()
def collect_dataset(env: Any, settings: DiscoverySettings, *, allow_import: bool) -> Dataset:
    """Collect transitions in an environment, with random actions or with the agent that the settings name."""
    setup = make_eval_setup(env, settings, allow_import)
    variables, env_spaces = factorise(setup.env_factory, setup.env_probe, setup.env_spaces, settings)
    total_steps = settings.steps or DEFAULT_STEPS
    check_enough_steps(total_steps, variables.schema, settings, stages=settings.stages)

    def collect(steps: int, num_envs: int, time_limit: int | None) -> tuple[Transitions, np.ndarray]:
        """Return the transitions, and [time, num_envs] bool: the steps that begin an episode."""
        env_factory = replace(setup.env_factory, max_episode_steps=time_limit)
        seed = settings.seed + 1 if time_limit is None else settings.seed
        policy = setup.make_policy() if setup.plays_batches else None  # None takes random actions.
        with setup.open_vec_env(num_envs, env_factory=env_factory, env_spaces=env_spaces) as vec_env:
            experience = collect_transitions(
                vec_env, env_spaces, steps=steps, seed=seed, policy=policy, epsilon=settings.explore
            )
        variables.check_declared_rules(experience)
        transitions = variables.make_transitions(experience, num_envs=vec_env.num_envs).select(slice(steps))
        return transitions, experience.first.reshape(-1, vec_env.num_envs)

    own_limit = setup.env_factory.max_episode_steps
    steps_per_env = own_limit if own_limit and own_limit > COLLECTION_EPISODE_STEPS else _MIN_STEPS_PER_ENV
    num_envs = min(_MAX_ENVS, max(1, total_steps // steps_per_env))
    transitions, episode_starts = collect(total_steps, num_envs, own_limit or COLLECTION_EPISODE_STEPS)
    start_times = np.flatnonzero(episode_starts.any(1))
    if not own_limit and not (start_times % COLLECTION_EPISODE_STEPS).any():
        # No episode ended by itself, so spend half of the steps on one long episode, to see its late states.
        long_episode, episode_starts = collect(total_steps // 2, 1, None)
        transitions = transitions.select(slice(total_steps - total_steps // 2)).concatenate(long_episode)
    if not episode_starts[1:].any():
        notice(
            f"No episode ended within {len(episode_starts):,} steps, "
            "so the graph describes only that part of an episode."
        )
    return Dataset(Path(setup.settings.env).name, variables.schema, transitions)


def make_eval_setup(env: Any, settings: DiscoverySettings, allow_import: bool) -> EvalSetup:
    """Return the environment, with the agent that the settings name or else random play."""
    if env is None and settings.agent is None:
        raise InputError("Name an environment or give --data FILE, as in: whyrl discover cartpole.")
    player = load(settings.agent, allow_import=allow_import) if settings.agent else "random"
    overrides = {"seed": settings.seed}
    if settings.max_episode_steps:
        overrides["max_episode_steps"] = settings.max_episode_steps
    return EvalSetup(player, env, settings.env_args, overrides, allow_import=allow_import)
