"""Stores the world model of an explanation, and decides when it must be refitted."""

import contextlib
import hashlib
import json
import os
import weakref
import zlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pydantic import TypeAdapter

from whyrl.causal.graph import EdgeEvidence
from whyrl.causal.settings import CausalSettings
from whyrl.causal.world_model.action_masks import ActionMaskModel
from whyrl.config.log_settings import LogSettings
from whyrl.config.validation import validate_fields
from whyrl.core.errors import InputError, RunError, notice
from whyrl.core.state import capture, nest, part_of, restore
from whyrl.evaluation.setup import EvalSetup
from whyrl.evaluation.staleness import EnvChangeDetector
from whyrl.explanations.context import ExplainContext
from whyrl.explanations.settings import ExplainSettings, FitSettings
from whyrl.explanations.single_agent.episode import Episode
from whyrl.explanations.world_model.calibration import calibrate
from whyrl.explanations.world_model.conformal import Calibration
from whyrl.explanations.world_model.context import ModelContext
from whyrl.explanations.world_model.fitting.fitted_model import FittedModel
from whyrl.explanations.world_model.fitting.provenance import Provenance
from whyrl.explanations.world_model.fitting.training import PretrainedModel, episode_steps_needed, fit_model
from whyrl.explanations.world_model.forecaster.model import Forecaster
from whyrl.runs.causal_files import CausalFiles
from whyrl.runs.files import read_json, reading, require_writable
from whyrl.runs.migrations import rename_settings
from whyrl.runs.players import LoadedPlayer
from whyrl.runs.tensor_files import read_arrays, read_header
from whyrl.runs.trained_agent import TrainedAgent, run_folder_of, saved_policy_of
from whyrl.viz.progress import ProgressDisplay

# The fields of FittedModel that are saved in the file's header.
_HEADER_FIELDS = (
    "held_out_errors",
    "noise_scales",
    "has_learned",
    "is_stochastic",
    "observed_time_limit",
    "episode_steps_covered",
)
_ENV_SPECIFIC_SETTINGS = ("data", "graph")  # They describe the environment, and expire when it changes.
_CALIBRATION = "calibration_episodes"  # It changes nothing of the model itself.
_COLLECTION_SECONDS, _MIN_STEPS = 180.0, 2000

CacheKey = dict[str, Any]
"""What a cached model must match, as JSON. Runs get shared, so it holds no secret and no full path."""


class _Entry(NamedTuple):
    key: CacheKey
    fitted: FittedModel
    provenance: Provenance


# A function has no folder, so its model is cached for as long as the function exists.
_memory_cache: weakref.WeakKeyDictionary[Any, _Entry] = weakref.WeakKeyDictionary()


class ModelCache:
    """The cached world model of one policy in one environment.

    Constructing it is cheap, so that a bad question can be refused before any model is fitted. It also
    resolves the settings: the user's override those of the cached model, which override the agent's.
    """

    def __init__(
        self,
        real: ExplainContext,
        detector: EnvChangeDetector,
        user_settings: Mapping[str, Any],
    ) -> None:
        eval_setup, player, refit = real.eval_setup, real.eval_setup.player, real.question.refit
        self._detector, self._user_settings = detector, user_settings
        model_folder = validate_fields(ExplainSettings, user_settings, owner="explain").model_folder
        self.files = _cache_files(player, eval_setup, model_folder)
        # A bound method is a new object at each access, so its instance is the key.
        self._memory_key = getattr(player, "__self__", player)
        self._is_training_env = _is_training_env(player, eval_setup)
        self._env_id = self._identify_env(eval_setup.settings.env, eval_setup.settings.env_args)
        self._stored_key = {} if refit else self._read_key()
        if self._stored_key.get("env") != self._env_id:
            self._stored_key = {}

        # An agent that learns a world model has settings for one. Other players give an empty dict.
        agent_settings = eval_setup.settings.model_dump(mode="json", include=set(CausalSettings.model_fields))
        merged = {**_settings_for_speed(real), **agent_settings, **self._stored_settings(), **user_settings}
        self.context = ModelContext(real, validate_fields(ExplainSettings, merged, owner="explain"))
        self._log_checksum = self._stored_key.get("log")
        if "data" in user_settings and self.context.settings.data:
            self._log_checksum = _file_checksum(self.context.settings.data)  # The log may have grown.

        # A run's own world model can be used only with the run's own settings and environment.
        defaults = _fit_fields(FitSettings(**_settings_for_speed(real), **agent_settings))
        has_default_settings = self._fit_settings() | {_CALIBRATION: 0} == defaults | {_CALIBRATION: 0}
        can_use_pretrained = has_default_settings and self._is_training_env and not refit
        run = run_folder_of(player)
        self._pretrained_files = run.causal if run and can_use_pretrained else None

    def load_or_fit(self, episode: Episode, display: ProgressDisplay) -> FittedModel:
        """Return the cached model if it is still valid, else the run's own model, else a newly fitted one."""
        context, key = self.context, self._current_key()
        is_agent_stale = self._detector.stale_values_warning is not None
        env_has_changed = is_agent_stale
        # A cached model can be checked against the environment only if it has the same variables and limit.
        if all(self._stored_key.get(name) == key[name] for name in ("variables", "actions", "time_limit")):
            _, fitted, provenance = self._read_entry()
            env_has_changed = not provenance.is_same_env(context, fitted, self._detector, display)
            if env_has_changed:
                display.print("The environment has changed since the cached model was fitted")
            elif (
                self._stored_key == key
                and fitted.episode_steps_covered >= episode_steps_needed(context, episode)
                and provenance.is_same_policy(context, fitted)
            ):
                if not self._is_calibrated(fitted):
                    fitted = replace(fitted, calibration=calibrate(context, fitted, display))
                    self._write(_Entry(key, fitted, provenance), None, display)
                return fitted
        if env_has_changed:
            expired = {name: None for name in _ENV_SPECIFIC_SETTINGS if name not in self._user_settings}
            context.settings = context.settings.model_copy(update=expired)
        if self.files:
            _require_no_foreign_files(self.files)
            if context.settings.model_folder is not None:
                require_writable(self.files.model.parent, is_folder=True)
        pretrained = None if env_has_changed or is_agent_stale else self._read_pretrained()
        fitted, evidence, collected = fit_model(context, episode, display, pretrained)
        fitted = replace(fitted, calibration=calibrate(context, fitted, display))
        provenance = Provenance.record(context, collected, self._detector)
        self._write(_Entry(self._current_key(), fitted, provenance), evidence, display)
        return fitted

    def _is_calibrated(self, fitted: FittedModel) -> bool:
        """Return whether the model's intervals were calibrated for this policy and these settings."""
        context, calibration, function = self.context, fitted.calibration, self.context.function_policy
        if calibration is None or (function and self.files and not function.is_deterministic):
            return False
        return calibration.gamma == context.gamma and calibration.draws <= context.settings.draws

    def _identify_env(self, name: str, env_args: Mapping[str, Any]) -> str:
        # A run's own arguments are left out, since even their digest would let a password be guessed.
        return _digest([name] if self._is_training_env else [name, env_args])

    def _current_key(self) -> CacheKey:
        context, layout = self.context, self.context.actions.layout
        key = {
            "env": self._env_id,
            "time_limit": context.time_limit,
            "weights": _weights_checksum(context),
            "variables": context.schema.to_dict(),
            "actions": [layout.width, layout.mask_size, layout.dtype.name],
            "fit": self._fit_settings(),
            "log": self._log_checksum if context.settings.data else None,
        }
        return json.loads(json.dumps(key))  # as it would be read back from a file

    def _fit_settings(self) -> dict[str, Any]:
        """Return the settings of the fit, with the path of a log relative to the cache's folder."""
        settings = _fit_fields(self.context.settings)
        if self.files and settings["data"]:
            try:
                settings["data"] = os.path.relpath(settings["data"], self.files.model.parent)
            except ValueError:  # On Windows, no relative path leads to another drive.
                settings["data"] = Path(settings["data"]).name
        return settings

    def _stored_settings(self) -> dict[str, Any]:
        """Return the settings of the cached model, which are the defaults for the next fit."""
        settings = dict(self._stored_key.get("fit", {}))
        if "steps" in self._user_settings:  # The user asks to collect steps, and not to read the earlier log.
            settings["data"] = None
        elif self.files and isinstance(settings.get("data"), str):
            settings["data"] = os.path.normpath(self.files.model.parent / settings["data"])
        return settings

    def _read_key(self) -> CacheKey:
        """Return the key of the cached model, or an empty one if there is none."""
        if self.files is None:
            with contextlib.suppress(TypeError, KeyError):  # Some callables allow no weak reference.
                return _memory_cache[self._memory_key].key
            return {}
        if not self.files.model.exists():
            return {}
        try:
            header = read_header(self.files.model)
            with reading(self.files.model):
                if header["format_version"] == 1:
                    return self._key_of_format_1(header)
                return {**header["cache_key"], "fit": dict(header["cache_key"]["fit"])}
        except InputError as error:
            raise InputError(f"{error} Or fit a new model, with --refit.") from None

    def _key_of_format_1(self, header: dict[str, Any]) -> CacheKey:
        """Return only the settings of a model of format 1, which has no provenance and is refitted."""
        name, env_args = header["about"]["env"]
        settings = rename_settings(header["about"]["fit"], 1) | dict.fromkeys(_ENV_SPECIFIC_SETTINGS)
        return {"env": self._identify_env(name, env_args), "fit": settings}

    def _read_entry(self) -> _Entry:
        if self.files is None:
            return _memory_cache[self._memory_key]
        model = self.files.read_model(extra_parts=("provenance", "known", "mask_model", "forecaster"))
        arrays, header = read_arrays(self.files.model)
        mask_model, forecaster, rng = None, None, np.random.default_rng(0)
        with reading(self.files.model):
            if state := part_of(arrays, "mask_model"):
                mask_model = ActionMaskModel(model, self.context.actions.layout, rng)
                restore(mask_model, state)
            if state := part_of(arrays, "forecaster"):
                time_limit = header["fitted"]["observed_time_limit"] or self.context.time_limit
                forecaster = Forecaster(self.context, model.terminal_flags, rng, time_limit=time_limit)
                restore(forecaster, state)
            fitted = FittedModel(
                model=model,
                mask_model=mask_model,
                forecaster=forecaster,
                known_inputs=arrays["known/inputs"].reshape(-1, len(model.schema.inputs) + 1),
                calibration=TypeAdapter(Calibration).validate_python(header["calibration"]),
                **header["fitted"],
            )
            provenance = Provenance.from_saved(part_of(arrays, "provenance"), header["provenance"])
        return _Entry(self._stored_key, fitted, provenance)

    def _read_pretrained(self) -> PretrainedModel | None:
        """Return the world model that the run learned in training, if it has one for the same variables."""
        files = self._pretrained_files
        if files is None or not files.model.exists():
            return None
        model = files.read_model()
        if model.schema != self.context.schema:
            return None
        if not files.model_report.exists():
            return PretrainedModel(model, None)
        with reading(files.model_report):
            held_out = read_json(files.model_report)["held_out"]
            errors = {name: float(held_out[name]["error"]) for name in model.schema.output_names}
        return PretrainedModel(model, errors)

    def _write(self, entry: _Entry, evidence: EdgeEvidence | None, display: ProgressDisplay) -> None:
        if self.files is None:
            with contextlib.suppress(TypeError):  # Some callables allow no weak reference.
                _memory_cache[self._memory_key] = entry
            return
        fitted = entry.fitted
        provenance_arrays, provenance_header = entry.provenance.to_saved()
        arrays = nest(
            provenance=provenance_arrays,
            known={"inputs": fitted.known_inputs},
            mask_model=capture(fitted.mask_model) if fitted.mask_model else {},
            forecaster=capture(fitted.forecaster) if fitted.forecaster else {},
        )
        header = {
            "cache_key": entry.key,
            "fitted": {name: getattr(fitted, name) for name in _HEADER_FIELDS},
            "provenance": provenance_header,
            "calibration": fitted.calibration,
        }
        try:
            if evidence is not None:
                self.files.write_graph(
                    self.context.schema, evidence, evidence.possible, {"steps": fitted.model.steps}
                )
            self.files.write_model(fitted.model, extra_arrays=arrays, metadata=header)
            display.print(f"Saved the model as {self.files.model}")
        except RunError as error:
            notice(f"{error} To cache the model, choose a folder with --set model_folder=DIR.")


def _fit_fields(settings: FitSettings) -> dict[str, Any]:
    """Return the settings that a fit depends on. The roles of a log's columns count only with a log."""
    names = FitSettings.model_fields.keys() - (() if settings.data else LogSettings.model_fields)
    return settings.model_dump(mode="json", include=names)


def _settings_for_speed(real: ExplainContext) -> dict[str, Any]:
    """Return the defaults that keep the fit to a few minutes in a slow environment."""
    affordable = int(_COLLECTION_SECONDS / real.simulator.step_seconds) // 1000 * 1000
    if affordable >= FitSettings().steps:
        return {}
    return {"steps": max(affordable, _MIN_STEPS), "forecast_steps": 0}


def _cache_files(player: LoadedPlayer, eval_setup: EvalSetup, model_folder: str | None) -> CausalFiles | None:
    """Return the files of the cache, or None for a function. Each policy and environment has its own."""
    if model_folder is not None:
        return CausalFiles(Path(model_folder), "explain-")
    policy_path = saved_policy_of(player).path if isinstance(player, TrainedAgent) else None
    if policy_path is None:
        return None
    run, prefix = run_folder_of(player), "explain-"
    if run is None or policy_path != run.default_policy:
        prefix += f"{policy_path.stem}-"
    if not _is_training_env(player, eval_setup):
        prefix += f"{_digest([eval_setup.settings.env, eval_setup.settings.env_args])}-"
    return CausalFiles(run.path if run else policy_path.parent, prefix)


def _is_training_env(player: LoadedPlayer, eval_setup: EvalSetup) -> bool:
    """Return whether the player is an agent that was trained in this environment, with these arguments."""
    if not isinstance(player, TrainedAgent):
        return False
    trained, current = player.settings, eval_setup.settings
    return (trained.env, trained.env_args) == (current.env, current.env_args)


def _digest(env_description: list[Any]) -> str:
    """Return a short identifier that shows neither the environment's path nor its arguments."""
    return hashlib.sha256(json.dumps(env_description, sort_keys=True).encode()).hexdigest()[:8]


def _weights_checksum(context: ModelContext) -> int | None:
    """Return a checksum of an agent's weights. Its file may have been replaced by one of as many steps."""
    if context.function_policy:
        return None
    return zlib.crc32(b"".join(array.tobytes() for array in capture(context.policy).values()))


def _file_checksum(path: str) -> str | None:
    """Return a checksum of a log, or None if it is unreadable, which the reader of the log reports."""
    digest = hashlib.sha256()
    with contextlib.suppress(OSError):
        for entry in filter(Path.is_file, [Path(path), *sorted(Path(path).rglob("*"))]):
            with entry.open("rb") as file:
                hashlib.file_digest(file, lambda: digest)
        return digest.hexdigest()
    return None


def _require_no_foreign_files(files: CausalFiles) -> None:
    """Raise InputError if a fit would overwrite graph files that no earlier fit wrote."""
    with contextlib.suppress(InputError):
        # A fit writes the edges first, so they identify one that was interrupted.
        if files.model.exists() or "variables" in read_json(files.edges):
            return
    for path in (files.edges, files.graph):
        if path.exists():
            raise InputError(
                f"This would overwrite {path}. Choose another folder with --set model_folder=DIR."
            )
