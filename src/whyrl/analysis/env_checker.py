"""`whyrl check`: tries an environment out, and says what to change in it."""

import contextlib
import time
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from whyrl.catalog import (
    ALGORITHMS,
    DEFAULT_ALGORITHM,
    action_names,
    adapt_to_algorithm,
    declare_environment,
    declared_variables,
    factorise,
    find_environment,
    variable_names,
)
from whyrl.causal.settings import CausalSettings
from whyrl.config.settings import Settings
from whyrl.config.validation import validate
from whyrl.core.errors import InputError, RunError
from whyrl.core.records import Step
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.spaces.sampling import random_actions
from whyrl.envs.factory import EnvFactory
from whyrl.envs.inspection.diagnosis import UNSEEDED_WARNING, diagnose_env
from whyrl.envs.vector.vectorization import SLOW_STEP_SECONDS, EnvProbe, make_vec_env, probe_env
from whyrl.rollout.exploration import collect_transitions
from whyrl.training.run_setup import ambiguous_layout_messages

_MOST_STEPS, _MOST_SECONDS = 2000, 2.0
_COMPILED_COPIES = 64


@dataclass
class EnvCheckReport:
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


def check_env(env: object, env_args: dict[str, Any]) -> EnvCheckReport:
    general = ALGORITHMS[DEFAULT_ALGORITHM]
    settings = validate(
        general.settings, {"env": declare_environment(env), "env_args": env_args, "workers": 0}
    )
    env_factory = find_environment(settings.env, settings.env_args)
    checkup = EnvCheckReport(settings.env, env_factory.num_players)
    try:
        probed = diagnose_env(env_factory)
        env_factory, findings = probed.env_factory, probed.findings
        checkup.problems += env_factory.problems
        checkup.warnings += findings.warnings
        if env_factory.single_instance:
            checkup.warnings.append(
                f"Training will run one copy, because {env_factory.single_instance.reason}."
            )
        found = probe_env(env_factory, time_steps=False)
        checkup.observation_space, checkup.action_space = (
            str(found.observation_space),
            str(found.action_space),
        )
        if env_factory.image_layout:
            settings = settings.model_copy(update={"image_layout": env_factory.image_layout})
        env_spaces = general.make_spaces(
            found.observation_space, found.action_space, settings, env_factory.num_players
        )
        checkup.observations, checkup.actions = (
            env_spaces.observations.describe(),
            env_spaces.actions.describe(),
        )
        if not env_factory.image_layout:
            checkup.problems += ambiguous_layout_messages(env_spaces.observations)
        declared = declared_variables(env_factory, found)
        checkup.variables = variable_names(declared, env_spaces.observations)
        checkup.action_names = action_names(declared) or None
        for name, algorithm in ALGORITHMS.items():
            try:
                usual = algorithm.settings()
                planned_in, fitted = adapt_to_algorithm(algorithm, env_factory, found, usual)
                if own_problems := planned_in.problems[len(env_factory.problems) :]:
                    raise InputError(own_problems[0])
                if isinstance(usual, CausalSettings):
                    factorise(env_factory, found, fitted, usual)
                checkup.algorithms.append(name)
            except InputError as error:
                checkup.unfit_algorithms[name] = str(error)
        steps = _try_out(env_factory, env_spaces, settings, checkup)
        checkup.seeding_works = checkup.seeding_works and findings.follows_seed
        if findings.follows_seed and not checkup.seeding_works:  # It shows only after many steps.
            checkup.warnings.append(UNSEEDED_WARNING)
        if declared and (declared.state or declared.outcomes or declared.rewards or declared.ends):
            _compare_with_declarations(env_factory, found, env_spaces, settings, steps=steps)
    except (InputError, RunError) as error:
        checkup.problems.append(str(error))
    finally:
        env_factory.close()
    return checkup


def _try_out(env_factory: EnvFactory, env_spaces: Spaces, settings: Settings, checkup: EnvCheckReport) -> int:
    """Plays at random just as training would, then again from the same seed on a new copy."""
    num_envs, rng = _COMPILED_COPIES if env_factory.physics else 1, np.random.default_rng(0)
    actions: list[np.ndarray] = []
    digests, seconds, ended = [], 0.0, False
    with contextlib.closing(make_vec_env(env_factory, env_spaces, settings, num_envs=num_envs)) as env:
        start = env.reset(0)
        legal, checkup.action_masks = start.legal, bool(env_factory.game) or not start.legal.all()
        while len(actions) < _MOST_STEPS and seconds < _MOST_SECONDS:
            actions.append(random_actions(env_spaces.actions, legal, rng))
            before = time.perf_counter()
            step = env.step(actions[-1])
            seconds += time.perf_counter() - before
            legal, ended = step.legal, ended or bool((step.terminated | step.truncated).any())
            digests.append(_digest(step))
            checkup.action_masks |= not legal.all()
    checkup.steps_per_second = num_envs * len(actions) / seconds
    with contextlib.closing(make_vec_env(env_factory, env_spaces, settings, num_envs=num_envs)) as env:
        checkup.seeding_works = np.array_equal(env.reset(0).obs, start.obs) and all(
            _digest(env.step(action)) == digest for action, digest in zip(actions, digests, strict=True)
        )
    if not ended and env_factory.max_episode_steps is None:
        checkup.warnings.append(
            f"No episode ended in {len(actions):,} random steps. If they never do, train with "
            "--set max_episode_steps=N."
        )
    if seconds / len(actions) >= SLOW_STEP_SECONDS and not env_factory.rules:
        checkup.warnings.append("Steps are slow, so training will spread the copies over worker processes.")
    return len(actions)


def _compare_with_declarations(
    env_factory: EnvFactory, found: EnvProbe, env_spaces: Spaces, settings: Settings, *, steps: int
) -> None:
    variables, env_spaces = factorise(env_factory, found, env_spaces, CausalSettings())
    with contextlib.closing(make_vec_env(env_factory, env_spaces, settings, num_envs=1)) as env:
        variables.check_declared_rules(collect_transitions(env, env_spaces, steps=steps, seed=0))


def _digest(step: Step) -> int:
    return hash(b"".join(array.tobytes() for array in step if array is not None))
