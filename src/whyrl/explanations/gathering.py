"""The transitions that `whyrl discover` works on: collected in an environment, or read from a log."""

import contextlib
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from whyrl.catalog import factorise
from whyrl.causal.discovery import Discoverer
from whyrl.causal.logged import logged_transitions
from whyrl.causal.tables import read_table
from whyrl.causal.transitions import Schema, Transitions
from whyrl.core.errors import InputError, notice
from whyrl.envs.batching import open_batch
from whyrl.explanations.discovery_settings import USUAL_STEPS, DiscoverySettings
from whyrl.rollout.exploring import explore
from whyrl.runs.trained_agent import load
from whyrl.training.venue import Venue

_COPIES, _LEAST_STEPS_OF_A_COPY = 8, 500
_LONGEST_EPISODE = 1000  # where the environment sets no limit


class Gathered(NamedTuple):
    source: str
    schema: Schema
    transitions: Transitions


def collected(env: Any, settings: DiscoverySettings, *, allow_import: bool) -> Gathered:
    venue, steps = _venue(env, settings, allow_import), settings.steps or USUAL_STEPS
    variables, interface = factorise(venue.recipe, venue.found, venue.interface, settings)
    _require_enough(steps, variables.schema, settings)
    recipe = replace(venue.recipe, max_episode_steps=venue.recipe.max_episode_steps or _LONGEST_EPISODE)
    copies = min(_COPIES, max(1, steps // _LEAST_STEPS_OF_A_COPY))
    batch = open_batch(recipe, interface, venue.settings, copies=copies, useful_workers=venue.useful_workers)
    with contextlib.closing(batch):
        rows = explore(
            batch,
            interface,
            steps=steps,
            seed=settings.seed,
            player=venue.batched_player(),
            random_share=settings.explore,
        )
    variables.require_true_rules(rows)
    transitions = variables.transitions_of(rows, copies=copies).rows(slice(steps))
    return Gathered(Path(venue.settings.env).name, variables.schema, transitions)


def logged(path: Path, env: Any, settings: DiscoverySettings, *, allow_import: bool) -> Gathered:
    """An environment lends its names to the columns that have none."""
    if settings.agent:
        raise InputError("Give an agent to collect with, or logged data, not both.")
    table, names, actions = read_table(path), settings.names, settings.actions
    if env is not None:
        venue = _venue(env, settings, allow_import)
        known = factorise(venue.recipe, venue.found, venue.interface, settings)[0].schema
        actions = actions or tuple(variable.name for variable in known.action if variable.name in table)
        if logged_transitions(table, actions=actions)[0].state[0].name.startswith("observation"):
            names = tuple(variable.name for variable in known.state)
    schema, transitions = logged_transitions(table, actions=actions, names=names)
    if not schema.action:
        notice(f"No column of {path} is called action. If some are, name them with --actions.")
    transitions = transitions.rows(slice(settings.steps))
    _require_enough(len(transitions.block), schema, settings)
    return Gathered(path.name, schema, transitions)


def _venue(env: Any, settings: DiscoverySettings, allow_import: bool) -> Venue:
    if env is None and settings.agent is None:
        raise InputError("Name an environment or give --data FILE, as in: whyrl discover cartpole.")
    player = load(settings.agent, allow_import=allow_import) if settings.agent else "random"
    limit = {"max_episode_steps": settings.max_episode_steps} if settings.max_episode_steps else {}
    return Venue(player, env, settings.env_args, {"seed": settings.seed, **limit}, allow_import=allow_import)


def _require_enough(steps: int, schema: Schema, settings: DiscoverySettings) -> None:
    least = Discoverer(schema, settings).least_rows
    if steps < least * settings.stages:
        each = f" for each of {settings.stages} stages" * (settings.stages > 1)
        raise InputError(
            f"{steps:,} steps are too few to tell what causes what among {len(schema.inputs)} inputs. "
            f"It takes at least {least:,}{each}, and some thousands to be sure."
        )
