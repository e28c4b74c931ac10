"""Turns plain data into settings, or into a message that names the setting, the fault and the fix."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from whyrl.config.settings import Settings
from whyrl.core.errors import InputError, did_you_mean, notice, short_repr
from whyrl.core.spaces.env_spaces import Spaces

_Settings = TypeVar("_Settings", bound=Settings)
_Model = TypeVar("_Model", bound=BaseModel)

# What other libraries call our settings. Spelling distance would not find these.
_KNOWN_ELSEWHERE = {
    "lr": "learning_rate",
    "discount": "gamma",
    "n_envs": "num_envs",
    "copies": "num_envs",
    "n_steps": "rollout_steps",
    "n_epochs": "epochs",
    "net_arch": "hidden",
    "ent_coef": "entropy_weight",
    "entropy": "entropy_weight",
    "vf_coef": "value_weight",
    "target_kl": "kl_target",
    "total_timesteps": "steps",
    "train_freq": "rollout_steps",
    "gradient_steps": "updates_per_rollout",
    "target_update_interval": "target_update_every",
}


def validate(kind: type[_Settings], data: Mapping[str, Any]) -> _Settings:
    settings = _build(kind, data)
    for change in settings.changes:
        validate_change(settings, change.settings)
    return settings


def validate_change(settings: Settings, change: Mapping[str, Any]) -> dict[str, Any]:
    """The change as it is recorded, if a running job can take it."""
    changed = _build(type(settings), settings.to_dict() | dict(change)).to_dict()
    for key in change:
        if key not in settings.LIVE:
            raise InputError(f"{key} cannot change during a run. These can: {', '.join(settings.LIVE)}.")
    return {key: changed[key] for key in change}


def check_settings_apply(
    settings: Settings, env_spaces: Spaces, *, changed: Collection[str], given: Collection[str]
) -> None:
    """Refuse a `changed` setting that can have no effect.

    It is only named if its switch was `given` too, or if it is shared, since one config file or grid often
    serves both positions of a switch, or several environments.
    """
    for condition in settings.requirements(env_spaces):
        for key in () if condition.is_met else (key for key in condition.keys if key in changed):
            if not (condition.warn_only or condition.enabled_by in given):
                raise InputError(
                    f"{key} has no effect without {condition.description}. Leave it out, or provide that."
                )
            notice(f"{key} has no effect on this run, since it needs {condition.description}.")


def check_change_applies(settings: Settings, change: Mapping[str, Any], env_spaces: Spaces) -> None:
    """Refuse a live change that would have no effect."""
    latest = settings.at_step(max((each.step for each in settings.changes), default=0))
    after = _build(type(settings), latest.to_dict() | dict(change))
    check_settings_apply(after, env_spaces, changed=change, given=change)


def _build(kind: type[_Settings], data: Mapping[str, Any]) -> _Settings:
    return validate_fields(kind, data, owner=kind.model_fields["algorithm"].default)


def validate_fields(kind: type[_Model], data: Mapping[str, Any], *, owner: str) -> _Model:
    """`owner` is what `whyrl list` calls these settings."""
    try:
        return kind.model_validate(data)
    except ValidationError as error:
        by_setting = {problem["loc"][:1]: problem for problem in reversed(error.errors())}
        messages = [_describe(kind, owner, problem, data) for problem in reversed(by_setting.values())]
        raise InputError("\n".join(messages[:10])) from None


def _describe(kind: type[BaseModel], owner: str, problem: Mapping[str, Any], data: Mapping[str, Any]) -> str:
    fault = problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
    if not problem["loc"]:
        return fault
    key = problem["loc"][0]
    if key not in kind.model_fields:
        return _unknown(kind, owner, str(key))
    if problem["type"] == "invalid-json-value":
        fault = "should hold only numbers, text, lists and tables, which a run can save"
    elif problem["type"].startswith(("greater_than", "less_than")):
        bounds = kind.model_fields[key].metadata
        ends = [getattr(bound, name) for name in ("ge", "le") for bound in bounds if hasattr(bound, name)]
        if len(ends) == 2:
            fault = f"should be between {ends[0]} and {ends[1]}"
    return f"{key} {fault}, not {short_repr(data.get(key))}."


def _algorithms(kind: type[Settings]) -> Iterator[type[Settings]]:
    for subclass in kind.__subclasses__():
        yield from [subclass] if subclass.model_fields["algorithm"].default else _algorithms(subclass)


def _unknown(kind: type[BaseModel], name: str, key: str) -> str:
    owners = [
        other.model_fields["algorithm"].default
        for other in _algorithms(Settings)
        if key in other.model_fields
    ]
    if owners:
        listed = " and ".join(", ".join(sorted(owners)).rsplit(", ", 1))
        return f"{key} is a setting of {listed}, not of {name}."
    hint = did_you_mean(_KNOWN_ELSEWHERE.get(key, key), kind.model_fields)
    return f"{name} has no setting {short_repr(key)}.{hint} `whyrl list {name}` shows them all."
