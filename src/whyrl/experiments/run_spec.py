"""`RunSpec`, the description of one of a job's runs, and how such a run is titled and named."""

import hashlib
import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from whyrl.core.spaces.variable_length import DEFAULT_MAX_ITEMS
from whyrl.experiments.executors.base import Resources
from whyrl.runs.redaction import withhold_secrets
from whyrl.training.run_setup import MACHINE_SETTINGS

_MAX_SLUG_LENGTH = 60
_SELF_EXPLANATORY_LABELS = ("algorithm", "env", "variant")


class EnvSpec(NamedTuple):
    """The settings that decide an environment's fingerprint."""

    name: str
    args: dict[str, Any]
    max_episode_steps: int | None = None
    max_items: int = DEFAULT_MAX_ITEMS


class RunSpec(NamedTuple):
    """One run of a job."""

    name: str  # of its folder
    labels: dict[str, Any]  # what distinguishes it from the job's other runs, apart from its seed
    settings: dict[str, Any]  # those that the job chose, without defaults or a preset's
    # The planner fills in the rest, which is never read from experiment.json.
    env: EnvSpec | None = None
    resources: Resources = Resources()
    files: tuple[str, ...] = ()  # the files that its settings name
    inherited_code: tuple[str, ...] = ()  # the settings in which `start_from`, not the user, names code

    @property
    def user_settings(self) -> dict[str, Any]:
        """The settings without inherited code, for `train`, which trusts any code that it is given."""
        return {key: value for key, value in self.settings.items() if key not in self.inherited_code}

    @property
    def title(self) -> str:
        """Its labels and seed, as in `ppo, gamma=0.9, seed 1`."""
        seed = f"seed {self.settings['seed']}"
        return f"{format_labels(public_labels(self.labels))}, {seed}" if self.labels else seed


def secret_placeholder(value: Any) -> str:
    """Return text with a few digits of a hash, so that runs with different secrets are still not pooled."""
    digest = hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
    return f"<withheld {digest[:4]}>"


def public_labels(labels: Mapping[str, Any]) -> dict[str, Any]:
    """Return labels without the secrets among a constructor's arguments. A number or a flag is no secret."""
    arguments = {
        key: value
        for key, value in labels.items()
        if key.startswith(("env_args", "encoder_args")) and not isinstance(value, int | float | None)
    }
    return {**labels, **withhold_secrets(arguments, secret_placeholder)}


def format_labels(labels: Mapping[str, Any]) -> str:
    """Return labels as text, as in `ppo, gamma=0.9`."""
    return ", ".join(
        format_value(value) if key in _SELF_EXPLANATORY_LABELS else f"{key}={format_value(value)}"
        for key, value in labels.items()
    )


def format_value(value: Any) -> str:
    """Return a setting's value as short text that loses no digits."""
    if type(value) is float and _round_float(value) == value:
        return f"{value:.4g}"
    return value if isinstance(value, str) else json.dumps(value)


def settings_hash(settings: Mapping[str, Any]) -> str:
    """Return the SHA-256 of the settings that decide a run's result, whatever machine it trains on."""
    relevant = {key: value for key, value in settings.items() if key not in MACHINE_SETTINGS}
    return hashlib.sha256(json.dumps(relevant, sort_keys=True).encode()).hexdigest()


def run_name(labels: Mapping[str, Any], settings: Mapping[str, Any]) -> str:
    """Return the name of a run's folder, as in `gamma-0.9-1f2e3d4c-seed1`."""
    title = format_labels({key: _round_float(value) for key, value in labels.items()})
    slug = re.sub(r"[^A-Za-z0-9._]+", "-", title)[-_MAX_SLUG_LENGTH:].strip("-.") or "run"
    without_seed = {key: value for key, value in settings.items() if key != "seed"}
    return f"{slug}-{settings_hash(without_seed)[:8]}-seed{settings['seed']}"


def _round_float(value: Any) -> Any:
    return float(f"{value:.4g}") if type(value) is float else value
