"""From a job to its runs, each checked as far as can be without training it."""

import hashlib
import itertools
import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

from whyrl.catalog import find_algorithm, preset_name
from whyrl.config import user_code
from whyrl.config.files import merge, nest_dotted_key
from whyrl.config.train_flags import parse_train_flags
from whyrl.config.validation import validate, validate_fields
from whyrl.core.errors import InputError, short_repr
from whyrl.core.spaces.variable_length import DEFAULT_MAX_ITEMS
from whyrl.experiments.executors.local import Resources
from whyrl.experiments.job import MAX_RUNS, Job, Range, Variant
from whyrl.presets import find_preset
from whyrl.training.run_setup import MACHINE_SETTINGS, merge_user_settings, resolve_setup

Axes = dict[str, list[Any] | Range]
"""By a setting's name, with dots where it lies in a table."""
_DECIDE_THE_FIT = (
    "algorithm",
    "env",
    "env_args",
    "frame_stack",
    "action_grid",
    "image_layout",
    "network",
    "names",
)
_NAME_SOMETHING: tuple[str, ...] = ("algorithm", "env", "encoder", "start_from")
_LONGEST_SLUG = 60


class EnvSpec(NamedTuple):
    """All that decides an environment's fingerprint."""

    name: str
    args: dict[str, Any]
    max_episode_steps: int | None = None
    max_items: int = DEFAULT_MAX_ITEMS


class RunSpec(NamedTuple):
    """One run."""

    name: str  # of its folder
    labels: dict[str, Any]  # what sets it apart from the job's other runs, but for its seed
    settings: dict[str, Any]
    # The rest is known of a planned run, and is never read from an experiment's record.
    env: EnvSpec | None = None
    resources: Resources = Resources()
    inherited_code: tuple[str, ...] = ()  # the settings in which `start_from`, not the user, names code

    @property
    def own_settings(self) -> dict[str, Any]:
        """Return the settings for `train`, which would take any name of code in them for the user's own."""
        return {key: value for key, value in self.settings.items() if key not in self.inherited_code}

    @property
    def title(self) -> str:
        return ", ".join(filter(None, (format_labels(self.labels), f"seed {self.settings['seed']}")))


def format_labels(labels: Mapping[str, Any]) -> str:
    plain = ("algorithm", "env", "variant")
    return ", ".join(
        format_value(value) if key in plain else f"{key}={format_value(value)}"
        for key, value in labels.items()
    )


def format_value(value: Any) -> str:
    if type(value) is float and _rounded(value) == value:
        return f"{value:.4g}"
    return value if isinstance(value, str) else json.dumps(value)


def _rounded(value: Any) -> Any:
    return float(f"{value:.4g}") if type(value) is float else value


def settings_hash(settings: Mapping[str, Any]) -> str:
    """Of what decides a run's result."""
    deciding = {key: value for key, value in settings.items() if key not in MACHINE_SETTINGS}
    return hashlib.sha256(json.dumps(deciding, sort_keys=True).encode()).hexdigest()


def parse_axes(grid: Mapping[str, Any], prefix: str = "") -> Axes:
    axes: Axes = {}
    for key, values in grid.items():
        name = f"{prefix}{key}"
        if name in axes:
            raise InputError(f"In the grid, {name} is given twice.")
        if isinstance(values, dict) and {"low", "high"} & set(values):
            try:
                axes[name] = validate_fields(Range, values, owner="experiment")
            except InputError as error:
                raise InputError(f"The range of {name}: {error}") from None
        elif isinstance(values, dict):
            inner = parse_axes(values, f"{name}.")
            for twice in inner.keys() & axes.keys():
                raise InputError(f"In the grid, {twice} is given twice.")
            axes |= inner
        elif not isinstance(values, list) or not values:
            raise InputError(
                f"In the grid, {name} should be a list of values or a range, not {short_repr(values)}."
            )
        elif len({json.dumps(value, sort_keys=True) for value in values}) < len(values):
            raise InputError(f"In the grid, {name} has a value twice.")
        else:
            axes[name] = values
    return axes


class Planner:
    """`overrides` are settings that win over all that the job says. `resuming` is for a job already begun."""

    def __init__(
        self, job: Job, overrides: Mapping[str, Any], *, allow_import: bool = False, resuming: bool = False
    ) -> None:
        self._job, self._overrides, self._allow_import = job, overrides, allow_import
        self._resuming = resuming
        self._shared, self.axes = merge(job.settings, parse_train_flags(job.flags)), parse_axes(job.grid)
        self._variants = {name: (variant, parse_axes(variant.grid)) for name, variant in job.variants.items()}
        self._named: dict[str, dict[str, Any]] = {}
        self._fitting: set[str] = set()
        varied = [*self.axes, *(key for _, axes in self._variants.values() for key in axes)]
        for key in set(varied) & set(overrides):
            raise InputError(
                f"The job varies {key}, so it cannot be set for all runs. Change the grid instead."
            )
        if "seed" in (*varied, *self._shared, *overrides):
            raise InputError("Give a job's seeds as seeds = [1, 2, 3], or as a count.")

    @property
    def is_search(self) -> bool:
        every = (self.axes, *(axes for _, axes in self._variants.values()))
        return any(isinstance(values, Range) for axes in every for values in axes.values())

    def grid(self) -> list[RunSpec]:
        """Seeds are the outer loop, so that a job cut short has tried everything equally often."""
        families = self._variants or {"": (Variant(labels={}), {})}
        sizes = [math.prod(map(len, (self.axes | axes).values())) for _, axes in families.values()]  # type: ignore[arg-type]
        if (count := sum(sizes) * len(self._job.seeds)) > MAX_RUNS:
            shown = f"{count:,}" if count < 10**18 else "over 10^18"
            raise InputError(
                f"This job has {shown} runs, and the limit is {MAX_RUNS:,}. Split it, or search."
            )
        groups = [
            group for name, (variant, axes) in families.items() for group in self._groups(name, variant, axes)
        ]
        return [cell for cells in zip(*groups, strict=True) for cell in cells]

    def cells(
        self, point: Mapping[str, Any], labels: dict[str, Any], seeds: Sequence[int], own: Mapping[str, Any]
    ) -> list[RunSpec]:
        """Of one `point` on the axes, beside a variant's `own` settings."""
        chosen = merge(
            reduce(merge, map(nest_dotted_key, point, point.values()), merge(self._shared, own)),
            self._overrides,
        )
        if self._job.gpus:
            if "gpu" in chosen:
                raise InputError("Give the job gpus or its runs a gpu, but not both.")
            chosen["gpu"] = self._job.gpus[0]
        try:
            checked = self._checked(chosen)
        except InputError as error:
            raise InputError(f"{format_labels(labels)}: {error}" if labels else str(error)) from None
        title = format_labels({key: _rounded(value) for key, value in labels.items()})
        slug = re.sub(r"[^A-Za-z0-9._]+", "-", title)[-_LONGEST_SLUG:].strip("-.") or "run"
        stem = f"{slug}-{settings_hash(checked.settings)[:8]}"
        return [
            checked._replace(
                name=f"{stem}-seed{seed}", labels=labels, settings=checked.settings | {"seed": seed}
            )
            for seed in seeds
        ]

    def _groups(self, name: str, variant: Variant, own_axes: Axes) -> Iterator[list[RunSpec]]:
        axes, own = self.axes | own_axes, merge(variant.settings, parse_train_flags(variant.flags))
        if "seed" in own:
            raise InputError(f"The variant {name} has a seed. All variants share the job's seeds.")
        axes = {key: values for key, values in axes.items() if key in own_axes or key not in own}
        for values in itertools.product(*axes.values()):
            point = dict(zip(axes, values, strict=True))
            labels = ({"variant": name} if variant.labels is None else variant.labels) | point
            yield self.cells(point, labels, self._job.seeds, own)

    def _checked(self, chosen: dict[str, Any]) -> RunSpec:
        """Return the run that these settings make, as yet with no name, labels or seed.

        Finding code and building an environment are slow, so each is done once for all that share it.
        """
        names = {key: chosen[key] for key in _NAME_SOMETHING if key in chosen}
        if "algorithm" not in names and "env_args" in chosen:  # The default depends on what is built.
            names["env_args"] = chosen["env_args"]
        if (key := json.dumps(names)) not in self._named:
            self._named[key] = merge_user_settings([], names, allow_import=self._allow_import)
            if self._named[key].get("max_items") == DEFAULT_MAX_ITEMS:
                del self._named[key][
                    "max_items"
                ]  # Format 1 inherited none, and its runs must keep their names.
            for setting in _inherited_code(self._named[key], names):
                user_code.require_trust(self._named[key][setting])
        chosen = merge(self._named[key], chosen) | {name: self._named[key][name] for name in names}
        kind = find_algorithm(chosen["algorithm"]).settings
        preset = chosen.get("preset")
        preset = find_preset(
            chosen["algorithm"], preset_name(chosen["env"]), preset if isinstance(preset, str) else None
        )
        settings = validate(kind, merge(preset, chosen))
        if (
            fit := repr([*chosen, *(getattr(settings, key, None) for key in _DECIDE_THE_FIT)])
        ) not in self._fitting:
            resolve_setup(chosen, resuming=self._resuming).env_factory.close()
            self._fitting.add(fit)
        env = EnvSpec(settings.env, settings.env_args, settings.max_episode_steps, settings.max_items)
        resources = Resources(settings.threads or 1, settings.gpu >= 0)
        return RunSpec("", {}, chosen, env, resources, _inherited_code(chosen, names))


def _inherited_code(settings: Mapping[str, Any], given: Mapping[str, Any]) -> tuple[str, ...]:
    names = {"encoder": settings.get("encoder"), "env": user_code.is_code_name(settings["env"])}
    return tuple(key for key, is_code in names.items() if is_code and key not in given)
