"""The transitions to discover from: collected in an environment, or read from a log."""

import contextlib
import os
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from whyrl.analysis.discovery.settings import DEFAULT_STEPS, DiscoverySettings
from whyrl.catalog import factorise
from whyrl.causal.discovery.discoverer import check_enough_steps
from whyrl.causal.log_transitions import read_log_for_schema, table_to_transitions  # noqa: F401
from whyrl.causal.transitions import COLLECTION_EPISODE_STEPS, Schema, Transitions
from whyrl.core.errors import InputError, notice
from whyrl.core.protocols import VecEnv
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.data.logs.tables import dataframe_to_table, read_table
from whyrl.envs.factory import EnvFactory
from whyrl.envs.vector.vectorization import make_vec_env
from whyrl.evaluation.setup import EvalSetup
from whyrl.nets.threads import inference_threads
from whyrl.rollout.exploration import collect_transitions
from whyrl.runs.trained_agent import load

_COPIES, _LEAST_STEPS_OF_A_COPY = 8, 500


class Dataset(NamedTuple):
    source: str
    schema: Schema
    transitions: Transitions


@inference_threads()
def collect_dataset(env: Any, settings: DiscoverySettings, *, allow_import: bool) -> Dataset:
    eval_setup, steps = _eval_setup(env, settings, allow_import), settings.steps or DEFAULT_STEPS
    variables, env_spaces = factorise(
        eval_setup.env_factory, eval_setup.env_probe, eval_setup.env_spaces, settings
    )
    check_enough_steps(steps, variables.schema, settings, stages=settings.stages)
    limit = eval_setup.env_factory.max_episode_steps

    def collect(count: int, num_envs: int, limit: int | None) -> tuple[Transitions, np.ndarray]:
        """Return transitions, and whether each copy begins an episode at each step."""
        with open_envs(
            eval_setup, replace(eval_setup.env_factory, max_episode_steps=limit), env_spaces, num_envs
        ) as batch:
            player, share = eval_setup.batched_player(), settings.explore
            rows = collect_transitions(
                batch,
                env_spaces,
                steps=count,
                seed=settings.seed + (limit is None),
                player=player,
                epsilon=share,
            )
        variables.check_declared_rules(rows)
        transitions = variables.make_transitions(rows, num_envs=batch.num_envs).select(slice(count))
        return transitions, rows.first.reshape(-1, batch.num_envs)

    per_copy = limit if limit and limit > COLLECTION_EPISODE_STEPS else _LEAST_STEPS_OF_A_COPY
    transitions, first = collect(
        steps, min(_COPIES, max(1, steps // per_copy)), limit or COLLECTION_EPISODE_STEPS
    )
    ends = np.flatnonzero(first.any(1))
    if (
        not limit and not (ends % COLLECTION_EPISODE_STEPS).any()
    ):  # None ended by itself, so half go to a long one.
        late, first = collect(steps // 2, 1, None)
        transitions = transitions.select(slice(steps - steps // 2)).concatenate(late)
    if not first[1:].any():
        notice(f"No episode ended within {len(first):,} steps, so the graph holds only that far into one.")
    return Dataset(Path(eval_setup.settings.env).name, variables.schema, transitions)


def open_envs(
    eval_setup: EvalSetup, env_factory: EnvFactory, env_spaces: Spaces, num_envs: int
) -> contextlib.closing[VecEnv]:
    """Open a batch of `num_envs` environments, to be closed by a `with`."""
    return contextlib.closing(
        make_vec_env(
            env_factory,
            env_spaces,
            eval_setup.settings,
            num_envs=num_envs,
            recommended_workers=eval_setup.recommended_workers,
        )
    )


def read_dataset(data: Any, env: Any, settings: DiscoverySettings, *, allow_import: bool) -> Dataset:
    """An environment lends its names to the columns that have none."""
    if settings.agent:
        raise InputError("Give an agent to collect with, or logged data, not both.")
    is_file = isinstance(data, str | os.PathLike)
    source, table = (
        (Path(data).name, read_table(Path(data))) if is_file else ("DataFrame", dataframe_to_table(data))
    )
    names, actions = settings.names, settings.actions
    if env is not None:
        eval_setup = _eval_setup(env, settings, allow_import)
        known = factorise(eval_setup.env_factory, eval_setup.env_probe, eval_setup.env_spaces, settings)[
            0
        ].schema
        actions = actions or tuple(variable.name for variable in known.action if variable.name in table)
        if table_to_transitions(table, actions=actions)[0].state[0].name.startswith("observation"):
            names = tuple(variable.name for variable in known.state)
    schema, transitions = table_to_transitions(table, actions=actions, names=names)
    if not schema.action:
        notice(f"No column of {source} is called action. If some are, name them with --actions.")
    transitions = transitions.select(slice(settings.steps))
    check_enough_steps(len(transitions.block), schema, settings, stages=settings.stages)
    return Dataset(source, schema, transitions)


def _eval_setup(env: Any, settings: DiscoverySettings, allow_import: bool) -> EvalSetup:
    if env is None and settings.agent is None:
        raise InputError("Name an environment or give --data FILE, as in: whyrl discover cartpole.")
    player = load(settings.agent, allow_import=allow_import) if settings.agent else "random"
    limit = {"max_episode_steps": settings.max_episode_steps} if settings.max_episode_steps else {}
    return EvalSetup(
        player, env, settings.env_args, {"seed": settings.seed, **limit}, allow_import=allow_import
    )
