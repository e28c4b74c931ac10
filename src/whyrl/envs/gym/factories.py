"""Factories of environments that are not whyrl's own: registered ids, and the user's code and instances."""

import contextlib
import copy
import importlib.util
import inspect
import re
import sys
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium

from whyrl.config import user_code
from whyrl.config.constructor_args import coerce_arguments
from whyrl.core.errors import InputError, did_you_mean, short_repr
from whyrl.envs.atari.protocol import ALE_TRAITS, ale_module
from whyrl.envs.factory import EnvFactory, EnvTraits
from whyrl.envs.gym.adapters import EnvMixture, adapt, from_env_fns, innermost, is_vector_env
from whyrl.envs.gym.single_instance import SingleInstance
from whyrl.envs.vector.gym_vec_env import vectorize_gym_env

_NO_LIMIT = -1  # Gymnasium's max_episode_steps for no time limit
_single_instances: dict[str, SingleInstance] = {}  # keyed by name, arguments and code


def gymnasium_factory(
    name: str, args: dict[str, Any], max_episode_steps: int | None, *, other_names: Iterable[str] = ()
) -> EnvFactory:
    """Return the factory of a registered id. An id with no version means the latest one.

    `other_names` are suggested too if the id is unknown.
    """
    if name not in gymnasium.registry and (name.startswith("ALE/") or _is_old_atari_id(name)):
        ale_module()  # Importing it registers them.
    versions = [spec for spec in gymnasium.registry.values() if spec.id.rpartition("-v")[0] == name]
    spec = gymnasium.registry.get(name) or max(versions, key=lambda spec: spec.version or 0, default=None)
    if spec is None and (old_spec := _old_gym_spec(name)):
        constructor = partial(sys.modules["gym"].make, old_spec)
        args = coerce_arguments(None, args)
        env_factory = EnvFactory(name, constructor, args, max_episode_steps, vectorize=vectorize_gym_env)
        return _detect_single_instance(env_factory)
    if spec is None:
        hint = did_you_mean(name, [*gymnasium.registry, *other_names])
        raise InputError(
            f"There is no environment {short_repr(name)}.{hint} `whyrl list` shows the built-in ones; "
            "give your own as file.py:Class, and one that a package registers as module:Id-v0."
        )
    entry_point: Any = spec.entry_point
    is_stock = isinstance(entry_point, str) and entry_point.startswith(("gymnasium.envs.", "ale_py."))
    if args and isinstance(entry_point, str):
        with contextlib.suppress(Exception):  # Making the environment will report what is missing.
            entry_point = gymnasium.envs.registration.load_env_creator(entry_point)
    args = coerce_arguments(entry_point, args, defaults=spec.kwargs)
    limit = args.get("max_episode_steps") or max_episode_steps or spec.max_episode_steps
    if limit == _NO_LIMIT:
        args, limit = args | {"max_episode_steps": max_episode_steps or _NO_LIMIT}, max_episode_steps
    elif not (limit is None or (isinstance(limit, int) and limit > 0)):
        raise InputError(
            f"max_episode_steps should be a positive whole number or -1, not {short_repr(limit)}."
        )
    # The spec is sent to the workers, whose registry may not know an id that a script registered.
    constructor = partial(gymnasium.make, spec, disable_env_checker=True, max_episode_steps=max_episode_steps)
    traits = ALE_TRAITS if "ale_py" in str(spec.entry_point) else EnvTraits()
    env_factory = EnvFactory(
        name, constructor, args, limit, vectorize=vectorize_gym_env, traits=traits, takes_render_mode=True
    )
    return env_factory if is_stock and not spec.additional_wrappers else _detect_single_instance(env_factory)


def user_code_factory(name: str, args: dict[str, Any], max_episode_steps: int | None) -> EnvFactory:
    """Return the factory of the user's class, function or instance, or of an id that they register."""
    module, _, attribute = name.rpartition(":")
    if "-" in attribute or "/" in attribute:  # an id such as Maze-v0
        user_code.import_module_of(name)
        return replace(gymnasium_factory(attribute, args, max_episode_steps), source=name)
    code = user_code.resolve(name)
    if not isinstance(code, type) and (hasattr(code, "step") or not callable(code)):
        return _instance_factory(name, code, args, max_episode_steps)
    # A worker imports a file again by its name. What a script or notebook defined is pickled by value.
    is_in_file = module.endswith(".py") and getattr(code, "__module__", None) != "__main__"
    constructor = partial(_call_by_name, name) if is_in_file else code
    args, takes_render_mode = coerce_arguments(code, args), _takes_render_mode(code)
    env_factory = EnvFactory(name, constructor, args, max_episode_steps, vectorize=vectorize_gym_env)
    return _detect_single_instance(replace(env_factory, takes_render_mode=takes_render_mode, source=name))


def _instance_factory(
    name: str, instance: Any, args: dict[str, Any], max_episode_steps: int | None
) -> EnvFactory:
    """Return the factory of an environment that the user has made already. It makes deep copies."""
    if args:
        raise InputError("This environment has been made already, so it takes no env_args.")
    env_factory = EnvFactory(
        name,
        lambda: instance,
        {},
        max_episode_steps,
        vectorize=vectorize_gym_env,
        is_custom=True,
        source=name,
    )
    if _is_game(instance):
        return replace(env_factory, may_be_game=True)
    if is_vector_env(instance) and hasattr(instance, "env_fns"):
        return _detect_single_instance(
            replace(env_factory, constructor=partial(from_env_fns, list(instance.env_fns), name))
        )
    original = adapt(instance, name)
    try:
        template = copy.deepcopy(original)
    except Exception:  # It holds a connection, a lock or native memory.
        return env_factory.with_single_instance(
            SingleInstance(original, None, reason="the instance cannot be copied")
        )
    return replace(env_factory, constructor=partial(copy.deepcopy, template), user_instance=original)


def _detect_single_instance(env_factory: EnvFactory) -> EnvFactory:
    """Make the user's environment twice, and return a factory that shares one instance if that fails."""
    # The key holds the identity of the code, since a notebook may define a class again under the same name.
    constructor = env_factory.constructor
    parts = constructor.args if isinstance(constructor, partial) else [constructor]
    code = [part if isinstance(part, str) else id(part) for part in parts]
    key = repr([env_factory.name, env_factory.args, code])
    env_factory = replace(env_factory, is_custom=True)
    if key in _single_instances:
        return env_factory.with_single_instance(_single_instances[key])
    constructed = env_factory.construct()
    if _is_game(constructed):
        return replace(env_factory, may_be_game=True)
    first = env_factory.adapt(constructed)
    try:
        second = env_factory.make()
    except InputError as error:
        reason = f"a second one cannot be made beside it ({error.__cause__ or error})"
        _single_instances[key] = SingleInstance(first, env_factory.make, reason=reason)
        return env_factory.with_single_instance(_single_instances[key])
    if innermost(first) is innermost(second):
        return env_factory.with_single_instance(
            SingleInstance(first, None, reason="its constructor returns the same object each time")
        )
    for env in (second, first):
        with contextlib.suppress(Exception):
            env.close()
    return env_factory


def _is_game(instance: Any) -> bool:
    """Return whether this is a PettingZoo environment, or anything else that is no Gym-style one."""
    has_space_per_agent = callable(getattr(instance, "observation_space", None))
    if hasattr(instance, "agent_iter") or (hasattr(instance, "possible_agents") and has_space_per_agent):
        return True
    return not (hasattr(instance, "step") or isinstance(instance, EnvMixture))


def _is_old_atari_id(name: str) -> bool:
    """Return whether this may be an id such as Breakout-v4, which ale-py registers."""
    is_installed = "NoFrameskip" in name or importlib.util.find_spec("ale_py") is not None
    pattern = r"[A-Za-z0-9]+(-ram)?(NoFrameskip|-v[04]|NoFrameskip-v[04])"
    return is_installed and re.fullmatch(pattern, name) is not None


def _call_by_name(name: str, /, **args: Any) -> Any:
    return user_code.resolve(name)(**args)


def _old_gym_spec(name: str) -> Any:
    """Return the spec of an id that the user's program has registered with the old Gym, or None."""
    if "gym" not in sys.modules:
        return None
    try:
        return sys.modules["gym"].spec(name)
    except sys.modules["gym"].error.Error:
        return None


def _takes_render_mode(code: Callable[..., Any]) -> bool:
    try:
        return "render_mode" in inspect.signature(code).parameters
    except (TypeError, ValueError):
        return False
