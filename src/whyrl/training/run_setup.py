"""The settings of a run, resolved in layers, and its environment.

Later layers override earlier ones: the algorithm's defaults, the preset or what probing chose, and the
user's own settings.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from whyrl.agents.algorithm import Algorithm
from whyrl.catalog.adaptation import adapt_to_algorithm, open_environment
from whyrl.catalog.algorithms import find_algorithm
from whyrl.catalog.environments import preset_name
from whyrl.catalog.variables import declared_variables, factorise
from whyrl.causal.factorisation import Factorisation
from whyrl.causal.settings import CausalSettings
from whyrl.config.demonstration_settings import DemonstrationSettings
from whyrl.config.files import merge
from whyrl.config.settings import Settings
from whyrl.config.validation import check_settings_apply, validate
from whyrl.core.errors import InputError, notice
from whyrl.core.profile import Choice, EnvProfile
from whyrl.core.protocols import Agent, GoalReward
from whyrl.core.records import Demonstration
from whyrl.core.schedules import to_absolute_steps
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.spaces.observations import ObservationLayout
from whyrl.core.task import TaskKind
from whyrl.data.logs.matching import bind
from whyrl.envs.factory import EnvFactory
from whyrl.envs.inspection.diagnosis import EnvDiagnosis, Findings
from whyrl.envs.inspection.fingerprint import Fingerprint
from whyrl.envs.inspection.probe import EnvProbe
from whyrl.envs.inspection.quantities import choose_ordered_actions
from whyrl.envs.vector.vectorization import max_num_envs, worker_count
from whyrl.evaluation.baselines import Baselines
from whyrl.presets import find_preset
from whyrl.rollout.measures import require_measurable
from whyrl.system.cpu import usable_cores
from whyrl.training.auto.profiler import profile_env
from whyrl.training.cluster.actor_settings import with_envs_for_actors
from whyrl.training.threads import default_threads

MACHINE_SETTINGS = ("gpu", "threads", "workers", "actors", "precision", "checkpoint_seconds", "env_timeout")
"""The settings that depend on the machine. Two runs that differ only in these count as the same run."""

_FROM_LOG_DEFAULTS = {"learning_rate": [[0, 3e-4], ["100%", 3e-5]]}  # A large step would undo what it knows.
_COMPILED_EVAL_EPISODES = 100
_MAX_ROLLOUT_STEPS = 2**20
_MIN_SECONDS_TO_OVERLAP = 5e-5  # of a step; a cheaper one costs less than sending it to a worker
_MIN_PIXELS_FOR_BFLOAT16 = 36 * 36


@dataclass(frozen=True)
class RunSetup:
    """Everything that is known about a run before its first step."""

    settings: Settings
    algorithm: Algorithm
    env_factory: EnvFactory
    env_spaces: Spaces
    recommended_workers: int
    variables: Factorisation | None  # for an algorithm with a world model
    findings: Findings
    fingerprint: Fingerprint
    step_seconds: float  # 0 if it was not timed
    choices: tuple[Choice, ...] = ()  # the settings of a new run that were chosen by probing the environment
    command: str | None = None  # the command that repeats the run, if `auto` chose its algorithm
    profile: EnvProfile | None = None  # what probing found
    baselines: Baselines | None = None  # of a new run, if they have been measured before training
    demonstration: tuple[Demonstration, list[float]] | None = None  # from a log, with its returns
    # It is no setting, since a stranger's run must not choose the cluster that this process trusts.
    ray: str | None = None  # the address of the actors' cluster

    @property
    def training_workers(self) -> int:
        """The number of workers that would speed training up. One can step while the learner updates."""
        overlaps = self.settings.acts_during_updates and self.step_seconds >= _MIN_SECONDS_TO_OVERLAP
        return max(self.recommended_workers, int(overlaps and usable_cores() > 1))

    @property
    def num_workers(self) -> int:
        """The number of workers that step the training environments, given the settings and their limits."""
        workers = worker_count(self.env_factory, self.settings, self.training_workers)
        return min(self.settings.num_envs, workers)

    def make_agent(self, goal_reward: GoalReward | None) -> Agent:
        """Return a new learner."""
        rules = self.env_factory.planning_rules
        return self.algorithm.make_agent(self.env_spaces, self.settings, rules, self.variables, goal_reward)


def make_setup(settings: Settings) -> RunSetup:
    """Return the setup of a run whose settings are already resolved, such as a saved one."""
    return _build_setup(settings, *open_environment(settings, time_steps=True))


def resolve_setup(
    user_settings: Mapping[str, Any],
    *,
    resuming: bool = False,
    chosen: Mapping[str, Any] | None = None,
    profile: EnvProfile | None = None,
) -> RunSetup:
    """Return the setup of a run, with defaults and the preset filling in what the user left out.

    A run that is `resuming` was accepted before, so the checks that refuse a new run are skipped. `chosen`
    holds the settings that probing chose when it began, which stand whatever a new probe would find. With
    neither that nor a preset, the environment is probed, unless its `profile` is given.
    """
    algorithm = find_algorithm(user_settings["algorithm"])
    if algorithm.agent_class is None:
        raise InputError(f"{user_settings['algorithm']} learns from a log. Give one with --data.")
    settings_class = algorithm.settings
    validate(settings_class, user_settings)
    preset = find_preset(
        user_settings["algorithm"], preset_name(user_settings["env"]), user_settings.get("preset")
    )

    # The defaults depend on the spaces, so the environment is opened with provisional settings.
    provisional = validate(settings_class, merge(preset, user_settings))
    diagnosis, env_probe = open_environment(provisional, time_steps=True)
    if columns := provisional.policy_columns:  # Its architecture stands, whatever a probe would choose.
        env_spaces = _build_setup(provisional, diagnosis, env_probe).env_spaces
        columns = bind(
            columns, env_spaces, declared_variables(diagnosis.env_factory, env_probe), provisional.env
        )
        user_settings = {
            **user_settings,
            "log_columns": columns.model_copy(update={"keeps_range": False}).model_dump(),
        }
        preset, chosen = _FROM_LOG_DEFAULTS, {}
    ordering = None
    if "ordered_actions" not in merge(preset, user_settings) and not algorithm.needs_discrete_action:
        ordering = choose_ordered_actions(diagnosis.env_factory, env_probe, provisional)
    if ordering:
        user_settings = merge(user_settings, ordering.settings)
        provisional = validate(settings_class, merge(preset, user_settings))
    setup = _build_setup(provisional, diagnosis, env_probe)
    if not resuming:
        setup.env_factory.require_no_problems()
        require_measurable(setup.env_factory, setup.env_spaces, provisional)
    choices: tuple[Choice, ...] = ()
    if chosen is not None:
        known = settings_class.model_fields.keys() - user_settings.keys()
        choices = tuple(Choice({key: chosen[key]}, "the run began with it") for key in chosen if key in known)
    elif algorithm.choices_for and not preset and "changes" not in user_settings:
        if profile is None and setup.env_factory.task.kind is TaskKind.SINGLE_AGENT:
            profile = profile_env(setup.env_factory, setup.env_spaces, setup.settings)
        found = algorithm.choices_for(setup.env_spaces, profile) if profile else ()
        choices = tuple(choice for choice in found if not choice.gives_way_to(user_settings))
    choices = _with_demonstration_choice(choices, setup, user_settings)
    if choices:
        preset = preset | {key: value for choice in choices for key, value in choice.settings.items()}
        setup = _build_setup(validate(settings_class, merge(preset, user_settings)), diagnosis, env_probe)
    if "image_layout" not in merge(preset, user_settings) and (
        layout := _image_layout(setup, strict=not resuming)
    ):
        preset = preset | {"image_layout": layout}
        setup = _build_setup(validate(settings_class, merge(preset, user_settings)), diagnosis, env_probe)

    defaults = algorithm.defaults_for(setup.env_spaces)
    if setup.env_factory.is_compiled:
        defaults["eval_episodes"] = _COMPILED_EVAL_EPISODES
    base = validate(settings_class, merge(defaults, preset))
    settings = apply_user_settings(base, user_settings, setup.settings)
    if not resuming and "changes" not in user_settings:  # A run.json gives every setting, applicable or not.
        inherited = base.ARCHITECTURE_SETTINGS if settings.start_from else ()
        changed = [
            key
            for key in user_settings
            if key not in inherited and getattr(settings, key) != getattr(base, key)
        ]
        check_settings_apply(settings, setup.env_spaces, changed=changed, given=user_settings)
    settings = with_envs_for_actors(settings, algorithm, user_settings)
    settings = _limit_num_envs(settings, setup.env_factory, user_settings)
    machine_settings = {
        "threads": settings.threads or default_threads(settings, setup.env_factory, setup.env_spaces),
        "precision": _precision(settings, setup.env_spaces),
    }
    choices = (ordering, *choices) if ordering else choices
    return replace(
        setup, settings=settings.model_copy(update=machine_settings), choices=choices, profile=profile
    )


def ambiguous_layout_messages(layout: ObservationLayout) -> list[str]:
    """Return a message for each image whose shape does not tell where its channels are."""
    return [
        f"{image.leaf.name('The observation')} has the shape {image.leaf.space.shape}, whose channels "
        "could be first or last. Training needs --set image_layout=chw or --set image_layout=hwc."
        for image in layout.images
        if image.is_ambiguous
    ]


def _build_setup(settings: Settings, diagnosis: EnvDiagnosis, env_probe: EnvProbe) -> RunSetup:
    algorithm = find_algorithm(settings.algorithm)
    env_factory, env_spaces = adapt_to_algorithm(algorithm, diagnosis.env_factory, env_probe, settings)
    if limit := settings.cost_limit:
        env_spaces = replace(env_spaces, outcomes=(*env_spaces.outcomes, limit.key))
    variables = None
    if algorithm.has_world_model:
        assert isinstance(settings, CausalSettings)
        variables, env_spaces = factorise(env_factory, env_probe, env_spaces, settings)
    return RunSetup(
        settings,
        algorithm,
        env_factory,
        env_spaces,
        env_probe.recommended_workers,
        variables,
        diagnosis.findings,
        diagnosis.fingerprint,
        env_probe.step_seconds,
    )


def _with_demonstration_choice(
    choices: tuple[Choice, ...], setup: RunSetup, user_settings: Mapping[str, Any]
) -> tuple[Choice, ...]:
    """Return the choices with the defaults that a demonstration changes, in place of any that disagree."""
    settings = setup.settings
    if not isinstance(settings, DemonstrationSettings) or settings.demonstrations is None:
        return choices
    unmet = [
        requirement.keys for requirement in settings.requirements(setup.env_spaces) if not requirement.is_met
    ]
    left_out = set(user_settings).union(*unmet)
    defaults = {
        key: value
        for key, value in settings.defaults_with_demonstrations(setup.env_spaces).items()
        if key not in left_out
    }
    kept = tuple(choice for choice in choices if choice.settings.keys().isdisjoint(defaults))
    return (*kept, Choice(defaults, "the policy starts as a copy of the controller")) if defaults else kept


def apply_user_settings(base: Settings, user_settings: Mapping[str, Any], provisional: Settings) -> Settings:
    """Return `base`, which holds the defaults and the preset, overridden by the user's settings."""
    if "steps" in user_settings:
        steps = provisional.steps
    elif user_settings.get("minutes") is not None:
        steps = None
    else:
        steps = base.steps
    if steps is None and provisional.minutes is None:
        raise InputError("A run needs an end: give steps or minutes.")
    data = base.to_dict()
    if steps is not None and base.steps is not None and steps <= base.steps:
        # A shorter run keeps the full run's schedules, so extending it equals never having stopped.
        data |= {key: to_absolute_steps(getattr(base, key), base.steps) for key in base.LIVE}
    return validate(type(base), merge(data, user_settings) | {"steps": steps})


def _image_layout(setup: RunSetup, *, strict: bool) -> str | None:
    """Return the layout that the environment declares, if it differs from the one that would be used.

    With `strict`, raise InputError if it declares none and the shape of an image is ambiguous.
    """
    declared, effective = setup.env_factory.image_layout, setup.settings.effective_image_layout
    observations = setup.env_spaces.observations
    if effective == "chw" and declared == "hwc":
        return declared
    if effective != "auto":
        return None
    if declared:
        guessed = {"hwc" if image.channels_last else "chw" for image in observations.images} or {"flat"}
        return declared if guessed != {declared} else None
    if strict and (messages := ambiguous_layout_messages(observations)):
        raise InputError(messages[0])
    return None


def _limit_num_envs(
    settings: Settings, env_factory: EnvFactory, user_settings: Mapping[str, Any]
) -> Settings:
    """Return settings within the environment's limit on `num_envs`, keeping the size of a rollout."""
    limit = max_num_envs(env_factory, settings)
    limit = limit and limit * (settings.actors or 1)
    single_instance = env_factory.single_instance
    if limit and single_instance and settings.num_envs > limit:
        hint = " Each of --set workers=N holds one more." if single_instance.can_be_remade else ""
        notice(f"num_envs is {limit}, because {single_instance.reason}.{hint}")
    elif not single_instance and "num_envs" not in user_settings:
        limit = env_factory.max_envs and env_factory.max_envs * (settings.actors or 1)
    if limit is None or settings.num_envs <= limit:
        return settings
    rollout_steps = min(math.ceil(settings.rollout_size / limit), _MAX_ROLLOUT_STEPS)
    return settings.model_copy(update={"num_envs": limit, "rollout_steps": rollout_steps})


def _precision(settings: Settings, env_spaces: Spaces) -> str:
    if settings.precision != "auto":
        return settings.precision
    pixels = sum(math.prod(image.shape[1:]) for image in env_spaces.observations.images)
    if pixels < _MIN_PIXELS_FOR_BFLOAT16 or settings.encoder:
        return "float32"
    from whyrl.nets.precision import faster_precision

    return faster_precision(settings.gpu)
