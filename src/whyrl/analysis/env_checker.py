"""`whyrl check`: runs an environment with random actions, and reports its spaces, speed and faults."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from whyrl.agents.algorithm import Algorithm
from whyrl.catalog.adaptation import adapt_to_algorithm
from whyrl.catalog.algorithms import ONLINE_ALGORITHMS
from whyrl.catalog.environments import declare_environment, find_environment
from whyrl.catalog.variables import action_names, declared_variables, factorise, variable_names
from whyrl.causal.settings import CausalSettings
from whyrl.config.env_settings import EnvSettings
from whyrl.config.validation import validate_fields
from whyrl.core.errors import InputError, RunError
from whyrl.core.protocols import Steppable
from whyrl.core.records import Step, View
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.envs.factory import EnvFactory
from whyrl.envs.inspection.diagnosis import UNSEEDED_WARNING, diagnose_env
from whyrl.envs.inspection.probe import SLOW_STEP_SECONDS, EnvProbe, probe_env
from whyrl.envs.inspection.quantities import choose_ordered_actions
from whyrl.envs.vector.vectorization import make_vec_env
from whyrl.players.baselines import RandomPolicy
from whyrl.rollout.episodes import Transition, run_policy
from whyrl.rollout.exploration import collect_transitions
from whyrl.training.run_setup import ambiguous_layout_messages

_MAX_STEPS = 2000
_MAX_SECONDS = 2.0
_COMPILED_NUM_ENVS = 64


@dataclass
class EnvCheckReport:
    """What `whyrl check` found. A problem prevents training, and a warning does not.

    A field stays None if a problem ended the check before it was known.
    """

    env: str
    players: int = 1
    observation_space: str | None = None
    action_space: str | None = None
    observations: str | None = None  # how an agent's network receives them
    actions: str | None = None  # how an agent's network chooses them
    variables: list[str] | None = None
    action_names: list[str] | None = None
    action_masks: bool | None = None
    steps_per_second: float | None = None
    seeding_works: bool | None = None
    algorithms: list[str] = field(default_factory=list)  # those that can train here
    unfit_algorithms: dict[str, str] = field(default_factory=dict)  # the others, each with the reason
    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def check_env(env: object, env_args: dict[str, Any]) -> EnvCheckReport:
    """Check an environment, given as it would be to `whyrl.train`, and return the findings."""
    data = {"env": declare_environment(env), "env_args": env_args, "workers": 0}
    settings = validate_fields(EnvSettings, data, owner="check")
    env_factory = find_environment(settings.env, settings.env_args)
    report = EnvCheckReport(settings.env, env_factory.num_players)
    try:
        diagnosis = diagnose_env(env_factory)
        env_factory, findings = diagnosis.env_factory, diagnosis.findings
        report.problems += env_factory.problems
        report.warnings += findings.warnings
        if single_instance := env_factory.single_instance:
            report.warnings.append(f"Training will run one environment, because {single_instance.reason}.")

        env_probe = probe_env(env_factory, time_steps=False)
        if env_factory.image_layout:
            settings = settings.model_copy(update={"image_layout": env_factory.image_layout})
        if ordering := choose_ordered_actions(env_factory, env_probe, settings):
            settings = settings.model_copy(update=ordering.settings)
        env_spaces = _check_spaces(env_factory, env_probe, settings, report)
        declared = declared_variables(env_factory, env_probe)
        report.variables = variable_names(declared, env_spaces.observations)
        report.action_names = action_names(declared) or None
        for name, algorithm in ONLINE_ALGORITHMS.items():
            try:
                _require_trainable(algorithm, env_factory, env_probe, settings)
                report.algorithms.append(name)
            except InputError as error:
                report.unfit_algorithms[name] = str(error)

        steps = _check_random_play(env_factory, env_spaces, settings, report)
        report.seeding_works = report.seeding_works and findings.follows_seed
        # The fault may show only after many steps. A game that has it is given a problem of its own.
        if findings.follows_seed and not (report.seeding_works or report.problems):
            report.warnings.append(UNSEEDED_WARNING)
        if declared and (declared.state or declared.outcomes or declared.rewards or declared.ends):
            _check_declared_variables(env_factory, env_probe, env_spaces, settings, steps=steps)
    except (InputError, RunError) as error:
        report.problems.append(str(error))
    finally:
        env_factory.close()
    return report


def _check_spaces(
    env_factory: EnvFactory, env_probe: EnvProbe, settings: EnvSettings, report: EnvCheckReport
) -> Spaces:
    """Describe the environment's spaces in `report`, and return their layouts."""
    report.observation_space = str(env_probe.observation_space)
    report.action_space = str(env_probe.action_space)
    env_spaces = settings.make_spaces(
        env_probe.observation_space, env_probe.action_space, num_players=env_factory.num_players
    )
    report.observations = env_spaces.observations.describe()
    report.actions = env_spaces.actions.describe()
    if not env_factory.image_layout:
        report.problems += ambiguous_layout_messages(env_spaces.observations)
    return env_spaces


def _require_trainable(
    algorithm: Algorithm, env_factory: EnvFactory, env_probe: EnvProbe, settings: EnvSettings
) -> None:
    """Raise InputError if the algorithm, with its default settings, cannot train in the environment."""
    defaults = algorithm.settings(ordered_actions=settings.ordered_actions)
    adapted_factory, env_spaces = adapt_to_algorithm(algorithm, env_factory, env_probe, defaults)
    if new_problems := adapted_factory.problems[len(env_factory.problems) :]:
        raise InputError(new_problems[0])
    if algorithm.has_world_model:
        assert isinstance(defaults, CausalSettings)
        factorise(env_factory, env_probe, env_spaces, defaults)


def _check_random_play(
    env_factory: EnvFactory, env_spaces: Spaces, settings: EnvSettings, report: EnvCheckReport
) -> int:
    """Take random steps, then repeat them in a new instance to test seeding. Return the number of steps."""
    num_envs = _COMPILED_NUM_ENVS if env_factory.is_compiled else 1
    digests: list[int] = []
    any_episode_ended = False
    report.action_masks = bool(env_factory.game)
    with contextlib.closing(make_vec_env(env_factory, env_spaces, settings, num_envs=num_envs)) as env:
        timed_env = _TimedEnv(env)
        for transition in _play_randomly(timed_env, env_spaces):
            view, _, step = transition
            digests.append(_digest(transition))
            any_episode_ended |= bool((step.terminated | step.truncated).any())
            report.action_masks |= not (view.legal.all() and step.legal.all())
            if len(digests) >= _MAX_STEPS or timed_env.step_seconds >= _MAX_SECONDS:
                break
    steps = len(digests)
    report.steps_per_second = num_envs * steps / timed_env.step_seconds

    with contextlib.closing(make_vec_env(env_factory, env_spaces, settings, num_envs=num_envs)) as env:
        repeated = zip(digests, _play_randomly(env, env_spaces), strict=False)
        report.seeding_works = all(_digest(transition) == digest for digest, transition in repeated)
    if not any_episode_ended and env_factory.max_episode_steps is None:
        report.warnings.append(
            f"No episode ended in {steps:,} random steps. If they never do, train with "
            "--set max_episode_steps=N."
        )
    if timed_env.step_seconds / steps >= SLOW_STEP_SECONDS and not env_factory.rules:
        report.warnings.append("Steps are slow, so training will run the environments in worker processes.")
    return steps


def _check_declared_variables(
    env_factory: EnvFactory, env_probe: EnvProbe, env_spaces: Spaces, settings: EnvSettings, *, steps: int
) -> None:
    """Raise InputError if the declared reward terms or termination rule disagree with random steps."""
    variables, env_spaces = factorise(env_factory, env_probe, env_spaces, CausalSettings())
    with contextlib.closing(make_vec_env(env_factory, env_spaces, settings, num_envs=1)) as env:
        variables.check_declared_rules(collect_transitions(env, env_spaces, steps=steps, seed=0))


def _play_randomly(env: Steppable, env_spaces: Spaces) -> Iterator[Transition]:
    """Yield transitions under random actions, with the same seeds each time."""
    return run_policy(env, RandomPolicy(env_spaces.actions, np.random.default_rng(0)), env.reset(0))


def _digest(transition: Transition) -> int:
    arrays = [transition.view.obs, *(part for part in transition.step if isinstance(part, np.ndarray))]
    return hash(b"".join(array.tobytes() for array in arrays))


class _TimedEnv:
    """Adds up the time that an environment spends in `step`, which excludes choosing the actions."""

    def __init__(self, env: Steppable) -> None:
        self._env = env
        self.num_envs = env.num_envs
        self.step_seconds = 0.0

    def reset(self, first_seed: int) -> View:
        return self._env.reset(first_seed)

    def step(self, action: np.ndarray) -> Step:
        start = time.perf_counter()
        step = self._env.step(action)
        self.step_seconds += time.perf_counter() - start
        return step
