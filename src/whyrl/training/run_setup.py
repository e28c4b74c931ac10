"""Settings in layers: defaults, preset, the run to start from, config files, then the caller's own."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from whyrl.agents.algorithm import Algorithm
from whyrl.catalog import (
    DEFAULT_ALGORITHM,
    ENVIRONMENTS,
    GAME_ALGORITHM,
    adapt_to_algorithm,
    declare_environment,
    default_algorithm,
    factorise,
    find_algorithm,
    find_environment,
    preset_name,
)
from whyrl.causal.factorisation import Factorisation
from whyrl.causal.settings import CausalSettings
from whyrl.config import user_code
from whyrl.config.files import merge, read_config
from whyrl.config.settings import Settings
from whyrl.config.validation import check_settings_apply, validate
from whyrl.core.errors import InputError, notice
from whyrl.core.schedules import to_absolute_steps
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.spaces.observations import ObservationLayout
from whyrl.envs.factory import EnvFactory
from whyrl.envs.games import openspiel
from whyrl.envs.inspection.diagnosis import EnvDiagnosis, Findings, diagnose_env
from whyrl.envs.inspection.fingerprint import Fingerprint
from whyrl.envs.vector.vectorization import EnvProbe, max_num_envs, probe_env
from whyrl.presets import find_preset
from whyrl.runs.files import require_known_format
from whyrl.runs.folder import parse_saved_settings
from whyrl.runs.policy_file import locate_policy, read_policy_settings
from whyrl.training.threads import default_threads

MACHINE_SETTINGS = ("gpu", "threads", "workers", "precision", "checkpoint_seconds", "env_timeout")
"""Settings that say where and how a run goes, so that it is the same run whatever they are."""
_COMPILED_EVAL_EPISODES = 100
_MAX_ROLLOUT_STEPS = 2**20
_PIXELS_FOR_BFLOAT16 = 36 * 36


@dataclass(frozen=True)
class RunSetup:
    """Everything that is known about a run before its first step."""

    settings: Settings
    algorithm: Algorithm
    env_factory: EnvFactory
    env_spaces: Spaces
    recommended_workers: int
    variables: Factorisation | None  # for an agent with a causal model
    findings: Findings
    fingerprint: Fingerprint


def open_environment(settings: Settings, *, time_steps: bool) -> tuple[EnvDiagnosis, EnvProbe]:
    """Find the environment, probe it if it is the user's, and read its spaces."""
    env_factory = find_environment(settings.env, settings.env_args, settings.max_episode_steps)
    probed = diagnose_env(
        replace(env_factory, timeout=settings.env_timeout),
        max_items=settings.max_items,
        in_worker=bool(settings.workers),
    )
    return probed, probe_env(probed.env_factory, time_steps=time_steps and settings.workers is None)


def make_setup(settings: Settings) -> RunSetup:
    """Return the setup of a run whose settings are all resolved."""
    return _fitted(settings, *open_environment(settings, time_steps=True))


def _fitted(settings: Settings, probed: EnvDiagnosis, found: EnvProbe) -> RunSetup:
    algorithm = find_algorithm(settings.algorithm)
    env_factory, env_spaces = adapt_to_algorithm(algorithm, probed.env_factory, found, settings)
    variables = None
    if isinstance(settings, CausalSettings):
        variables, env_spaces = factorise(env_factory, found, env_spaces, settings)
    return RunSetup(
        settings,
        algorithm,
        env_factory,
        env_spaces,
        found.recommended_workers,
        variables,
        probed.findings,
        probed.fingerprint,
    )


def merge_user_settings(
    files: Sequence[Path], given: Mapping[str, Any], *, allow_import: bool = False
) -> dict[str, Any]:
    """Return all that the user has chosen, merged. Only their own names of code become trusted."""
    chosen: dict[str, Any] = {}
    for path in files:
        data = read_config(path)
        if "format_version" in data:
            require_known_format(data, path)
            data = parse_saved_settings(data, path).to_dict()
        elif not user_code.is_record(path, data):
            data = _named(data)
        chosen = merge(chosen, data)
    chosen = merge(chosen, _named(given))
    if isinstance(chosen.get("start_from"), str):
        chosen = _with_inherited(chosen)
    if not chosen.get("env") or not isinstance(chosen["env"], str):
        raise InputError("Name an environment, as in: whyrl train ppo cartpole. `whyrl list` shows some.")
    if allow_import:
        user_code.allow(chosen["env"], chosen.get("encoder"))
    return chosen if "algorithm" in chosen else {"algorithm": _default_algorithm(chosen)} | chosen


def resolve_setup(chosen: Mapping[str, Any], *, resuming: bool = False) -> RunSetup:
    """Return the setup of a run. One that is `resuming` has been accepted before, and is not refused now."""
    algorithm = find_algorithm(chosen["algorithm"])
    kind = algorithm.settings
    validate(kind, chosen)
    preset = find_preset(chosen["algorithm"], preset_name(chosen["env"]), chosen.get("preset"))
    asked = validate(kind, merge(preset, chosen))
    probed, found = open_environment(asked, time_steps=True)
    setup = _fitted(asked, probed, found)
    if not resuming:
        setup.env_factory.require_no_problems()
    if "image_layout" not in chosen and (layout := _image_layout(setup, may_ask=not resuming)):
        preset = preset | {"image_layout": layout}
        setup = _fitted(validate(kind, merge(preset, chosen)), probed, found)

    defaults = algorithm.defaults_for(setup.env_spaces)
    if setup.env_factory.physics:
        defaults["eval_episodes"] = _COMPILED_EVAL_EPISODES
    base = validate(kind, merge(defaults, preset))
    only_minutes = chosen.get("minutes") is not None and "steps" not in chosen
    steps = None if only_minutes else setup.settings.steps if "steps" in chosen else base.steps
    if steps is None and setup.settings.minutes is None:
        raise InputError("A run needs an end: give steps or minutes.")
    data = base.to_dict()
    if steps is not None and base.steps is not None and steps <= base.steps:
        # A shorter run is the beginning of the full one, so extending it equals never having stopped.
        data |= {key: to_absolute_steps(getattr(base, key), base.steps) for key in kind.LIVE}
    settings = validate(kind, merge(data, chosen) | {"steps": steps})
    if not resuming and "changes" not in chosen:  # A run's record gives every setting, applicable or not.
        own = set(chosen) - set(kind.ARCHITECTURE if settings.start_from else ())
        changed = [key for key in own if getattr(settings, key) != getattr(base, key)]
        check_settings_apply(settings, setup.env_spaces, changed=changed, given=chosen)
    settings = _with_few_copies(settings, setup.env_factory, chosen)
    by_machine = {
        "threads": settings.threads or default_threads(settings, setup.env_factory, setup.env_spaces),
        "precision": _precision(settings, setup),
    }
    return replace(setup, settings=settings.model_copy(update=by_machine))


def _default_algorithm(chosen: Mapping[str, Any]) -> str:
    name, args = chosen["env"], chosen.get("env_args") or {}
    if not (name.startswith(openspiel.PREFIX) or user_code.is_code_name(name)) or not isinstance(args, dict):
        is_game = name in ENVIRONMENTS and ENVIRONMENTS[name].is_board_game
        return GAME_ALGORITHM if is_game else DEFAULT_ALGORITHM
    return default_algorithm(find_environment(name, args))


def _image_layout(setup: RunSetup, *, may_ask: bool) -> str | None:
    """Return the layout that the environment declares, if the guess from the shape is another."""
    known, in_force, images = (
        setup.env_factory.image_layout,
        setup.settings.effective_image_layout,
        setup.env_spaces.observations.images,
    )
    if in_force == "chw" and known == "hwc":
        return known
    if in_force != "auto":
        return None
    guessed = {"hwc" if image.channels_last else "chw" for image in images} or {"flat"}
    if known:
        return known if guessed != {known} else None
    if may_ask and (questions := ambiguous_layout_messages(setup.env_spaces.observations)):
        raise InputError(questions[0])
    return None


def ambiguous_layout_messages(layout: ObservationLayout) -> list[str]:
    """Return a message for each image whose shape does not tell where its channels are."""
    return [
        f"{image.leaf.name('The observation')} has the shape {image.leaf.space.shape}, whose channels "
        "could be first or last. Training needs --set image_layout=chw or --set image_layout=hwc."
        for image in layout.images
        if image.is_ambiguous
    ]


def _with_few_copies(settings: Settings, env_factory: EnvFactory, chosen: Mapping[str, Any]) -> Settings:
    """Return settings within the environment's limit on copies, with rollouts of as many steps as before."""
    most = max_num_envs(env_factory, settings)
    if most and env_factory.single_instance and settings.num_envs > most:
        more = " Each of --set workers=N holds one more." if env_factory.single_instance.can_be_remade else ""
        notice(f"copies is {most}, because {env_factory.single_instance.reason}.{more}")
    elif not env_factory.single_instance and "num_envs" not in chosen:
        most = env_factory.max_envs
    if most is None or settings.num_envs <= most:
        return settings
    rollout_steps = min(-(-settings.rollout_size // most), _MAX_ROLLOUT_STEPS)
    return settings.model_copy(update={"num_envs": most, "rollout_steps": rollout_steps})


def _named(layer: Mapping[str, Any]) -> dict[str, Any]:
    """Code in this layer is code that the user has named."""
    named = dict(layer)
    if isinstance(named.get("algorithm"), str):
        named["algorithm"] = named["algorithm"].lower()
    if named.get("env") is not None:
        named["env"] = declare_environment(named["env"])
    if isinstance(named.get("encoder"), str):
        named["encoder"] = user_code.declare(named["encoder"])
    return named


def _with_inherited(chosen: dict[str, Any]) -> dict[str, Any]:
    path = locate_policy(chosen["start_from"])
    parent, _ = read_policy_settings(path)
    if chosen.get("algorithm", parent.algorithm) != parent.algorithm:
        raise InputError(
            f"{path} holds a {parent.algorithm} policy, so it can start only a {parent.algorithm} run."
        )
    keys = ["algorithm", *parent.ARCHITECTURE]
    if chosen.get("env", parent.env) == parent.env:
        keys += ["env", "env_args", "max_episode_steps"]
    data = parent.to_dict()
    return merge({key: data[key] for key in keys}, chosen) | {"start_from": str(path.resolve())}


def _precision(settings: Settings, setup: RunSetup) -> str:
    if settings.precision != "auto":
        return settings.precision
    pixels = sum(math.prod(image.shape[1:]) for image in setup.env_spaces.observations.images)
    if pixels < _PIXELS_FOR_BFLOAT16 or settings.encoder:
        return "float32"
    from whyrl.nets.precision import faster_precision

    return faster_precision(settings.gpu)
