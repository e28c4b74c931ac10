"""`whyrl check`: tries an environment out, and says what to change in it."""

import contextlib
import time
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gymnasium import spaces

from whyrl.catalog import (
    ALGORITHMS,
    DEFAULT_ALGORITHM,
    action_names,
    declared_variables,
    factorise,
    find_environment,
    fit,
    name_environment,
    variable_names,
)
from whyrl.causal.settings import CausalSettings
from whyrl.core.errors import InputError, RunError
from whyrl.core.interface import Interface
from whyrl.core.records import Step
from whyrl.core.sampling import random_actions
from whyrl.core.settings import Settings
from whyrl.core.spaces import leaves
from whyrl.core.validation import validate
from whyrl.envs.batching import SLOW_STEP_SECONDS, Survey, open_batch, survey
from whyrl.envs.checked import CheckedEnv
from whyrl.envs.recipe import Recipe
from whyrl.rollout.episodes import play_single
from whyrl.rollout.exploring import explore
from whyrl.rollout.players import FixedPlayer

_MOST_STEPS, _MOST_SECONDS = 2000, 2.0
_COMPILED_COPIES = 64


@dataclass
class Checkup:
    """A problem stops training; a warning does not. What could not be found out stays None."""

    env: str
    players: int = 1
    observation_space: str | None = None
    action_space: str | None = None
    observations: str | None = None
    actions: str | None = None
    variables: list[str] | None = None
    action_names: list[str] | None = None
    action_masks: bool | None = None
    steps_per_second: float | None = None
    seeding_works: bool | None = None
    algorithms: list[str] = field(default_factory=list)
    unfit_algorithms: dict[str, str] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def check(env: object, env_args: dict[str, Any]) -> Checkup:
    general = ALGORITHMS[DEFAULT_ALGORITHM]
    settings = validate(general.settings, {"env": name_environment(env), "env_args": env_args, "workers": 0})
    recipe = find_environment(settings.env, settings.env_args)
    checkup = Checkup(settings.env, recipe.players)
    try:
        found = survey(recipe, time_steps=False)
        checkup.observation_space, checkup.action_space = (
            str(found.observation_space),
            str(found.action_space),
        )
        interface = general.interface(found.observation_space, found.action_space, settings, recipe.players)
        checkup.observations, checkup.actions = (
            interface.observations.describe(),
            interface.actions.describe(),
        )
        declared = declared_variables(recipe, found)
        checkup.variables = variable_names(declared, interface.observations)
        checkup.action_names = action_names(declared) or None
        for name, algorithm in ALGORITHMS.items():
            try:
                usual = algorithm.settings()
                _, fitted = fit(algorithm, recipe, found, usual)
                if isinstance(usual, CausalSettings):
                    factorise(recipe, found, fitted, usual)
                checkup.algorithms.append(name)
            except InputError as error:
                checkup.unfit_algorithms[name] = str(error)
        steps = _try_out(recipe, interface, settings, checkup)
        _compare_with_spaces(recipe, interface, checkup, steps=steps)
        if declared:
            _compare_with_declarations(recipe, found, interface, settings, steps=steps)
    except (InputError, RunError) as error:
        checkup.problems.append(str(error))
    return checkup


def _try_out(recipe: Recipe, interface: Interface, settings: Settings, checkup: Checkup) -> int:
    """Plays at random just as training would, then again from the same seed on a new copy."""
    copies, rng = _COMPILED_COPIES if recipe.physics else 1, np.random.default_rng(0)
    actions: list[np.ndarray] = []
    digests, seconds, ended = [], 0.0, False
    with contextlib.closing(open_batch(recipe, interface, settings, copies=copies)) as env:
        start = env.reset(0)
        legal = start.legal
        while len(actions) < _MOST_STEPS and seconds < _MOST_SECONDS:
            actions.append(random_actions(interface.actions, legal, rng))
            before = time.perf_counter()
            step = env.step(actions[-1])
            seconds += time.perf_counter() - before
            legal, ended = step.legal, ended or bool((step.terminated | step.truncated).any())
            digests.append(_digest(step))
    checkup.steps_per_second = copies * len(actions) / seconds
    with contextlib.closing(open_batch(recipe, interface, settings, copies=copies)) as env:
        checkup.seeding_works = np.array_equal(env.reset(0).obs, start.obs) and all(
            _digest(env.step(action)) == digest for action, digest in zip(actions, digests, strict=True)
        )
    if not checkup.seeding_works:
        checkup.warnings.append(
            "The same seed and actions gave different episodes, so runs will not repeat and resumes will be "
            "approximate. Call super().reset(seed=seed), and draw every random number from self.np_random."
        )
    if not ended and recipe.max_episode_steps is None:
        checkup.warnings.append(
            f"No episode ended in {len(actions):,} random steps. If they never do, train with "
            "--set max_episode_steps=N."
        )
    if seconds / len(actions) >= SLOW_STEP_SECONDS and not recipe.rules:
        checkup.warnings.append("Steps are slow, so training will spread the copies over worker processes.")
    return len(actions)


def _compare_with_declarations(
    recipe: Recipe, found: Survey, interface: Interface, settings: Settings, *, steps: int
) -> None:
    variables, interface = factorise(recipe, found, interface, CausalSettings())
    with contextlib.closing(open_batch(recipe, interface, settings, copies=1)) as env:
        variables.require_true_rules(explore(env, interface, steps=steps, seed=0))


def _digest(step: Step) -> int:
    return hash(b"".join(array.tobytes() for array in step if array is not None))


def _compare_with_spaces(recipe: Recipe, interface: Interface, checkup: Checkup, *, steps: int) -> None:
    boxes = [leaf for leaf in leaves(interface.observations.space) if isinstance(leaf.space, spaces.Box)]
    outside, masked = {}, set()
    with contextlib.closing(CheckedEnv(recipe)) as copy:
        for observation, _ in play_single(copy, FixedPlayer("random", interface.actions, seed=0), seed=0):
            masked.add(copy.mask is not None)
            for leaf in boxes:
                value = leaf.pick(observation, "observation").astype(leaf.space.dtype)
                if (value < leaf.space.low).any() or (value > leaf.space.high).any():
                    outside[leaf.name("The observation")] = leaf.space
            if copy.elapsed >= steps // 4:
                break
    checkup.action_masks = True in masked
    if recipe.game:
        return
    checkup.warnings += [
        f"{name} left {space}. Widen the bounds, or clip it." for name, space in outside.items()
    ]
    if len(masked) == 2:
        checkup.warnings.append(
            "The action mask is sometimes missing, and every action then counts as legal. "
            "Put it in the info of both reset() and step()."
        )
