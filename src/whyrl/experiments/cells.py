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
from whyrl.core.config_files import merge, nested
from whyrl.core.errors import InputError, brief
from whyrl.core.validation import validate, validate_fields
from whyrl.experiments.flags import settings_of
from whyrl.experiments.job import MOST_RUNS, Job, Range, Variant
from whyrl.presets import find_preset
from whyrl.training.configuration import BY_MACHINE, gather, set_up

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


class Cell(NamedTuple):
    """One run."""

    name: str  # of its folder
    labels: dict[str, Any]  # what sets it apart from the job's other runs, but for its seed
    settings: dict[str, Any]

    @property
    def title(self) -> str:
        return ", ".join(filter(None, (title_of(self.labels), f"seed {self.settings['seed']}")))


def title_of(labels: Mapping[str, Any]) -> str:
    plain = ("algorithm", "env", "variant")
    return ", ".join(
        text_of(value) if key in plain else f"{key}={text_of(value)}" for key, value in labels.items()
    )


def text_of(value: Any) -> str:
    return value if isinstance(value, str) else f"{value:.4g}" if type(value) is float else json.dumps(value)


def fingerprint(settings: Mapping[str, Any]) -> str:
    """Of what decides a run's result."""
    deciding = {key: value for key, value in settings.items() if key not in BY_MACHINE}
    return hashlib.sha256(json.dumps(deciding, sort_keys=True).encode()).hexdigest()


def axes_of(grid: Mapping[str, Any], prefix: str = "") -> Axes:
    axes: Axes = {}
    for key, values in grid.items():
        name = f"{prefix}{key}"
        if isinstance(values, dict) and {"low", "high"} & set(values):
            try:
                axes[name] = validate_fields(Range, values, owner="experiment")
            except InputError as error:
                raise InputError(f"The range of {name}: {error}") from None
        elif isinstance(values, dict):
            axes |= axes_of(values, f"{name}.")
        elif not isinstance(values, list) or not values:
            raise InputError(
                f"In the grid, {name} should be a list of values or a range, not {brief(values)}."
            )
        elif len({json.dumps(value, sort_keys=True) for value in values}) < len(values):
            raise InputError(f"In the grid, {name} has a value twice.")
        else:
            axes[name] = values
    return axes


class Planner:
    """`overrides` are settings that win over all that the job says."""

    def __init__(self, job: Job, overrides: Mapping[str, Any]) -> None:
        self._job, self._overrides = job, overrides
        self._shared, self.axes = merge(job.settings, settings_of(job.flags)), axes_of(job.grid)
        self._variants = {name: (variant, axes_of(variant.grid)) for name, variant in job.variants.items()}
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

    def grid(self) -> list[Cell]:
        """Seeds are the outer loop, so that a job cut short has tried everything equally often."""
        families = self._variants or {"": (Variant(labels={}), {})}
        sizes = [math.prod(map(len, (self.axes | axes).values())) for _, axes in families.values()]  # type: ignore[arg-type]
        if (count := sum(sizes) * len(self._job.seeds)) > MOST_RUNS:
            shown = f"{count:,}" if count < 10**18 else "over 10^18"
            raise InputError(
                f"This job has {shown} runs, and the limit is {MOST_RUNS:,}. Split it, or search."
            )
        groups = [
            group for name, (variant, axes) in families.items() for group in self._groups(name, variant, axes)
        ]
        return [cell for cells in zip(*groups, strict=True) for cell in cells]

    def cells(
        self, point: Mapping[str, Any], labels: dict[str, Any], seeds: Sequence[int], own: Mapping[str, Any]
    ) -> list[Cell]:
        """Of one `point` on the axes, beside a variant's `own` settings."""
        chosen = merge(
            reduce(merge, map(nested, point, point.values()), merge(self._shared, own)), self._overrides
        )
        try:
            chosen = self._checked(chosen)
        except InputError as error:
            raise InputError(f"{title_of(labels)}: {error}" if labels else str(error)) from None
        slug = re.sub(r"[^A-Za-z0-9._]+", "-", title_of(labels))[-_LONGEST_SLUG:].strip("-.") or "run"
        stem = f"{slug}-{fingerprint(chosen)[:8]}"
        return [Cell(f"{stem}-seed{seed}", labels, chosen | {"seed": seed}) for seed in seeds]

    def _groups(self, name: str, variant: Variant, own_axes: Axes) -> Iterator[list[Cell]]:
        axes, own = self.axes | own_axes, merge(variant.settings, settings_of(variant.flags))
        if "seed" in own:
            raise InputError(f"The variant {name} has a seed. All variants share the job's seeds.")
        axes = {key: values for key, values in axes.items() if key in own_axes or key not in own}
        for values in itertools.product(*axes.values()):
            point = dict(zip(axes, values, strict=True))
            labels = ({"variant": name} if variant.labels is None else variant.labels) | point
            yield self.cells(point, labels, self._job.seeds, own)

    def _checked(self, chosen: dict[str, Any]) -> dict[str, Any]:
        """Finding code and building an environment are slow, so each is done once for all that share it."""
        names = {key: chosen[key] for key in _NAME_SOMETHING if key in chosen}
        if (key := json.dumps(names)) not in self._named:
            self._named[key] = gather([], names)
        chosen = merge(self._named[key], chosen) | {name: self._named[key][name] for name in names}
        kind = find_algorithm(chosen["algorithm"]).settings
        preset = chosen.get("preset")
        preset = find_preset(
            chosen["algorithm"], preset_name(chosen["env"]), preset if isinstance(preset, str) else None
        )
        settings = validate(kind, merge(preset, chosen))
        if (fit := repr([getattr(settings, key, None) for key in _DECIDE_THE_FIT])) not in self._fitting:
            set_up(settings.model_copy(update={"workers": 0}))
            self._fitting.add(fit)
        return chosen
