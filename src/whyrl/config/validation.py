"""Validation of settings, with error messages that name the setting, the fault and the fix."""

from collections.abc import Collection, Iterator, Mapping
from itertools import islice
from pathlib import PurePath
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from whyrl.config.base import SettingsModel
from whyrl.config.settings import Settings
from whyrl.core.errors import InputError, did_you_mean, notice, short_repr
from whyrl.core.spaces.env_spaces import Spaces

_Settings = TypeVar("_Settings", bound=Settings)
_Model = TypeVar("_Model", bound=BaseModel)

_MAX_MESSAGES = 10


class SettingsError(InputError):
    """Bad settings. `by_key` has the message of each, and under "" any that concerns several."""

    def __init__(self, message: str, by_key: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.by_key = dict(by_key or {})


def validate(settings_class: type[_Settings], data: Mapping[str, Any]) -> _Settings:
    """Return an algorithm's settings built from `data`, with their recorded live changes checked too."""
    settings = _build(settings_class, data)
    for change in settings.changes:
        validate_change(settings, change.settings)
    return settings


def validate_fields(model_class: type[_Model], data: Mapping[str, Any], *, owner: str) -> _Model:
    """Return any pydantic model built from `data`, or raise InputError with a line for each bad field.

    `owner` is the algorithm or command that the fields belong to, as `whyrl list` names it.
    """
    try:
        return model_class.model_validate(data)
    except ValidationError as error:
        first_errors: dict[str, Mapping[str, Any]] = {}
        for field_error in error.errors():
            first_errors.setdefault(str(field_error["loc"][0]) if field_error["loc"] else "", field_error)
        shown = islice(first_errors.items(), _MAX_MESSAGES)
        messages = {key: _describe_error(model_class, owner, each, data) for key, each in shown}
        raise SettingsError("\n".join(messages.values()), messages) from None


def validate_change(settings: Settings, change: Mapping[str, Any]) -> dict[str, Any]:
    """Return a live change as it is recorded, or raise InputError if a run in progress cannot take it."""
    changed = _build(type(settings), settings.to_dict() | dict(change)).to_dict()
    for key in change:
        if key not in settings.LIVE:
            raise InputError(f"{key} cannot change during a run. These can: {', '.join(settings.LIVE)}.")
    return {key: changed[key] for key in change}


def check_settings_apply(
    settings: Settings, env_spaces: Spaces, *, changed: Collection[str], given: Collection[str]
) -> None:
    """Raise InputError if a setting in `changed` can have no effect.

    There is only a warning if the requirement says so, or if the setting that enables it was `given` too,
    since one config file or grid often covers several environments, or both values of that setting.
    """
    for requirement in settings.requirements(env_spaces):
        if requirement.is_met:
            continue
        for key in requirement.keys:
            if key not in changed:
                continue
            if not (requirement.warn_only or requirement.enabled_by in given):
                raise InputError(
                    f"{key} has no effect without {requirement.description}. Leave it out, or provide that."
                )
            notice(f"{key} has no effect on this run, since it needs {requirement.description}.")


def check_change_applies(settings: Settings, change: Mapping[str, Any], env_spaces: Spaces) -> None:
    """Raise InputError if a live change would have no effect."""
    latest = settings.at_step(max((earlier.step for earlier in settings.changes), default=0))
    changed = _build(type(settings), latest.to_dict() | dict(change))
    check_settings_apply(changed, env_spaces, changed=change, given=change)


def _build(settings_class: type[_Settings], data: Mapping[str, Any]) -> _Settings:
    algorithm = str(data.get("algorithm") or _algorithm_name(settings_class))
    return validate_fields(settings_class, data, owner=PurePath(algorithm).name)


def _algorithm_name(settings_class: type[Settings]) -> str:
    return settings_class.model_fields["algorithm"].default


def _describe_error(
    model_class: type[BaseModel], owner: str, error: Mapping[str, Any], data: Mapping[str, Any]
) -> str:
    fault = error["msg"].removeprefix("Value error, ").removeprefix("Input ")
    if not error["loc"]:
        return fault
    key = error["loc"][0]
    if key not in model_class.model_fields:
        return _describe_unknown_key(model_class, owner, str(key))
    if error["type"] == "invalid-json-value":
        fault = "should hold only numbers, text, lists and tables, which a run can save"
    elif error["type"].startswith(("greater_than", "less_than")):
        constraints = model_class.model_fields[key].metadata
        lower = [constraint.ge for constraint in constraints if hasattr(constraint, "ge")]
        upper = [constraint.le for constraint in constraints if hasattr(constraint, "le")]
        if lower and upper:
            fault = f"should be between {lower[0]} and {upper[0]}"
    return f"{key} {fault}, not {short_repr(data.get(key))}."


def _describe_unknown_key(model_class: type[BaseModel], owner: str, key: str) -> str:
    algorithms = sorted(
        {_algorithm_name(other) for other in _algorithm_settings(Settings) if key in other.model_fields}
    )
    if algorithms:
        *others, last = algorithms
        names = f"{', '.join(others)} and {last}" if others else last
        return f"{key} is a setting of {names}, not of {owner}."
    suggestions_by_name = model_class.NAME_SUGGESTIONS if issubclass(model_class, SettingsModel) else {}
    hint = did_you_mean(suggestions_by_name.get(key, key), model_class.model_fields)
    return f"{owner} has no setting {short_repr(key)}.{hint} `whyrl list {owner}` shows them all."


def _algorithm_settings(base: type[Settings]) -> Iterator[type[Settings]]:
    """Yield the settings class of every algorithm that has been imported."""
    for subclass in base.__subclasses__():
        if _algorithm_name(subclass):
            yield subclass
        else:
            yield from _algorithm_settings(subclass)
