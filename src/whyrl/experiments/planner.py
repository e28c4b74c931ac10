"""Expands a job into its runs, and checks each as far as is possible without training it."""

import itertools
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from whyrl.catalog.algorithms import find_algorithm
from whyrl.catalog.environments import preset_name
from whyrl.config import user_code
from whyrl.config.files import merge, nest_dotted_key
from whyrl.config.time_feature_settings import TimeFeatureSettings
from whyrl.config.train_flags import parse_train_flags
from whyrl.config.validation import validate, validate_fields
from whyrl.core.errors import InputError, short_repr
from whyrl.experiments.executors.base import Resources
from whyrl.experiments.job import MAX_RUNS, Job, Range, Variant
from whyrl.experiments.run_spec import EnvSpec, RunSpec, format_labels, public_labels, run_name
from whyrl.presets import find_preset
from whyrl.training.run_setup import resolve_setup
from whyrl.training.user_settings import merge_user_settings

Axes = dict[str, list[Any] | Range]
"""The values of each varied setting. A nested setting has a dotted name, as in `env_args.size`."""


def parse_axes(grid: Mapping[str, Any], prefix: str = "") -> Axes:
    """Return the axes of a job's `grid` table, with nested tables flattened."""
    axes: Axes = {}
    for key, values in grid.items():
        name = f"{prefix}{key}"
        is_nested = isinstance(values, dict) and "low" not in values and "high" not in values
        new_axes = parse_axes(values, f"{name}.") if is_nested else {name: _parse_axis(name, values)}
        for repeated in {name, *new_axes} & axes.keys():
            raise InputError(f"In the grid, {repeated} is given twice.")
        axes |= new_axes
    return axes


class Planner:
    """Makes a job's `RunSpec`s, and raises InputError for any run that could not train.

    `overrides` are settings that override everything in the job. `resuming` means that the job has begun,
    so that its settings have been accepted before.
    """

    def __init__(
        self, job: Job, overrides: Mapping[str, Any], *, allow_import: bool = False, resuming: bool = False
    ) -> None:
        self._job = job
        self._overrides = overrides
        self._allow_import = allow_import
        self._resuming = resuming
        self._shared_settings = merge(job.settings, parse_train_flags(job.flags))
        self.axes = parse_axes(job.grid)
        self._variant_axes = {name: parse_axes(variant.grid) for name, variant in job.variants.items()}
        # Finding code and building an environment are slow, so each is done once for all runs that share it.
        self._resolved_names: dict[str, dict[str, Any]] = {}
        self._checked_setups: set[str] = set()

        varied = set(self.axes).union(*self._variant_axes.values())
        for key in varied & set(overrides):
            raise InputError(
                f"The job varies {key}, so it cannot be set for all runs. Change the grid instead."
            )
        if "seed" in (*varied, *self._shared_settings, *overrides):
            raise InputError("Give a job's seeds as seeds = [1, 2, 3], or as a count.")

    @property
    def is_search(self) -> bool:
        """Whether any axis is a range."""
        all_axes = (self.axes, *self._variant_axes.values())
        return any(isinstance(values, Range) for axes in all_axes for values in axes.values())

    def plan_grid(self) -> list[RunSpec]:
        """Return every run of a grid. Seeds vary slowest, so a job cut short has tried all points equally."""
        num_points = sum(
            math.prod(len(values) for values in (self.axes | axes).values() if isinstance(values, list))
            for axes in self._variant_axes.values() or [{}]
        )
        num_runs = num_points * len(self._job.seeds)
        if num_runs > MAX_RUNS:
            count = f"{num_runs:,}" if num_runs < 10**18 else "over 10^18"
            raise InputError(
                f"This job has {count} runs, and the limit is {MAX_RUNS:,}. Split it, or search."
            )
        runs_by_point: list[list[RunSpec]] = []
        for name, variant in (self._job.variants or {"": Variant(labels={})}).items():
            runs_by_point += self._plan_variant(name, variant)
        return [run for runs_of_seed in zip(*runs_by_point, strict=True) for run in runs_of_seed]

    def plan_point(
        self,
        point: Mapping[str, Any],
        *,
        labels: dict[str, Any],
        seeds: Sequence[int],
        extra_settings: Mapping[str, Any] | None = None,
    ) -> list[RunSpec]:
        """Return a run for each seed at `point`, which gives a value for each axis."""
        settings = merge(self._shared_settings, extra_settings or {})
        for key, value in point.items():
            settings = merge(settings, nest_dotted_key(key, value))
        settings = merge(settings, self._overrides)
        if self._job.gpus:
            if "gpu" in settings:
                raise InputError("Give the job gpus or its runs a gpu, but not both.")
            settings["gpu"] = self._job.gpus[0]
        try:
            template = self._check(settings)
        except InputError as error:
            raise InputError(f"{format_labels(labels)}: {error}" if labels else str(error)) from None
        runs, shown = [], public_labels(labels)
        for seed in seeds:
            seeded = template.settings | {"seed": seed}
            runs.append(template._replace(name=run_name(shown, seeded), labels=labels, settings=seeded))
        return runs

    def _plan_variant(self, name: str, variant: Variant) -> Iterator[list[RunSpec]]:
        """Yield the runs at each point of a variant's grid."""
        settings = merge(variant.settings, parse_train_flags(variant.flags))
        if "seed" in settings:
            raise InputError(f"The variant {name} has a seed. All variants share the job's seeds.")
        variant_axes = self._variant_axes.get(name, {})
        # A setting that the variant fixes is not varied by the job's grid.
        axes = {
            key: values
            for key, values in (self.axes | variant_axes).items()
            if key in variant_axes or key not in settings
        }
        labels = {"variant": name} if variant.labels is None else variant.labels
        for values in itertools.product(*axes.values()):
            point = dict(zip(axes, values, strict=True))
            yield self.plan_point(
                point, labels=labels | point, seeds=self._job.seeds, extra_settings=settings
            )

    def _check(self, job_settings: dict[str, Any]) -> RunSpec:
        """Validate settings, and return the run that they make, as yet with no name, labels or seed."""
        if job_settings.get("data") is not None:
            raise InputError(
                "A job cannot learn from a log. Train each run with `whyrl train --data LOG --out DIR/NAME`, "
                "and compare them with `whyrl report DIR`."
            )
        chosen = self._with_resolved_names(job_settings)
        settings_class = find_algorithm(chosen["algorithm"]).settings
        preset = chosen.get("preset")
        preset_settings = find_preset(
            chosen["algorithm"], preset_name(chosen["env"]), preset if isinstance(preset, str) else None
        )
        settings = validate(settings_class, merge(preset_settings, chosen))

        # Runs that differ only in the values of other numeric settings suit an environment equally.
        keys_and_text = {key: value if _is_text(value) else None for key, value in chosen.items()}
        setup_key = repr([keys_and_text, settings.env_args, settings.frame_stack, settings.action_grid])
        if setup_key not in self._checked_setups:
            resolve_setup(chosen, resuming=self._resuming).env_factory.close()
            self._checked_setups.add(setup_key)
        return RunSpec(
            name="",
            labels={},
            settings=chosen,
            env=EnvSpec(settings.env, settings.env_args, settings.max_episode_steps, settings.max_items),
            resources=Resources(cores=settings.threads or 1, gpu=settings.gpu >= 0),
            files=tuple(chosen[key] for key in settings_class.FILES if isinstance(chosen.get(key), str)),
            inherited_code=_inherited_code(chosen, job_settings),
        )

    def _with_resolved_names(self, settings: dict[str, Any]) -> dict[str, Any]:
        """Return settings with names of code as a run records them, and with what `start_from` passes on."""
        names = {key: settings[key] for key in (*user_code.CODE_SETTINGS, "start_from") if key in settings}
        if "algorithm" not in names and "env_args" in settings:  # The default depends on what is built.
            names["env_args"] = settings["env_args"]
        cache_key = json.dumps(names)
        if cache_key not in self._resolved_names:
            resolved = merge_user_settings([], names, allow_import=self._allow_import)
            # Format 1 did not inherit these, and its runs must keep their hashes.
            for key in resolved.keys() & {"max_items", "ordered_actions", "time_feature"}:
                if resolved[key] == TimeFeatureSettings.model_fields[key].default:
                    del resolved[key]
            for key in _inherited_code(resolved, names):
                user_code.require_trust(resolved[key])
            self._resolved_names[cache_key] = resolved
        resolved = self._resolved_names[cache_key]
        return merge(resolved, settings) | {key: resolved[key] for key in names}


def _parse_axis(name: str, values: Any) -> list[Any] | Range:
    if isinstance(values, dict):
        try:
            return validate_fields(Range, values, owner="experiment")
        except InputError as error:
            raise InputError(f"The range of {name}: {error}") from None
    if not isinstance(values, list) or not values:
        raise InputError(
            f"In the grid, {name} should be a list of values or a range, not {short_repr(values)}."
        )
    if len({json.dumps(value, sort_keys=True) for value in values}) < len(values):
        raise InputError(f"In the grid, {name} has a value twice.")
    return values


def _is_text(value: Any) -> bool:
    """Return whether a value is a string or a list of strings."""
    return isinstance(value, str) or (
        isinstance(value, list) and all(isinstance(item, str) for item in value)
    )


def _inherited_code(settings: Mapping[str, Any], job_settings: Mapping[str, Any]) -> tuple[str, ...]:
    """Return the keys of `settings` that name code and that the job itself did not give."""
    inherited = [key for key in user_code.CODE_SETTINGS if settings.get(key) and key not in job_settings]
    return tuple(key for key in inherited if key == "encoder" or user_code.is_code_name(settings[key]))
