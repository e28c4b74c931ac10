"""Where the model of an explanation is kept, and when it has to be fitted anew."""

import contextlib
import hashlib
import json
import os
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from whyrl.causal.graph import EdgeEvidence
from whyrl.causal.settings import CausalSettings
from whyrl.config.validation import validate_fields
from whyrl.core.errors import InputError, RunError, notice
from whyrl.core.state import capture, nest, part_of, restore
from whyrl.evaluation.setup import EvalSetup
from whyrl.explanations.context import ExplainContext
from whyrl.explanations.settings import ExplainSettings, FitSettings
from whyrl.explanations.simulator.episode import Episode
from whyrl.explanations.staleness import EnvCheck
from whyrl.explanations.world_model.fitting.fitted_model import FittedModel, Lent, episode_steps_needed, learn
from whyrl.explanations.world_model.fitting.provenance import (
    Provenance,
    is_same_env,
    is_same_policy,
    provenance_of,
    weights_checksum,
)
from whyrl.explanations.world_model.forecaster.model import Forecaster
from whyrl.rollout.imagined_env import ActionMaskModel
from whyrl.runs.causal_files import CausalFiles
from whyrl.runs.files import read_arrays, read_header, read_json, reading, require_writable
from whyrl.runs.trained_agent import TrainedAgent, run_folder_of, saved_policy_of
from whyrl.viz.progress import ProgressDisplay

_FIT_KEYS = set(FitSettings.model_fields)
_FACTS = ("errors", "noise", "has_learned", "has_chance", "time_limit", "episode_steps")
_MOST_LOG_BYTES = 2**27
_OF_ONE_ENV = ("data", "graph")  # settings that describe the environment as it was
_Kept = tuple[FittedModel, Provenance]
# A function has no folder, so its model lasts as long as it does.
_in_memory: weakref.WeakKeyDictionary[Any, tuple[dict[str, Any], _Kept]] = weakref.WeakKeyDictionary()


class ModelCache:
    """Making one is quick, so a bad question can be refused before any model is fitted."""

    def __init__(
        self, player: Any, eval_setup: EvalSetup, check: EnvCheck, given: Mapping[str, Any], *, refit: bool
    ) -> None:
        asked = validate_fields(ExplainSettings, given, owner="explain")
        self.files = files = _files(player, eval_setup, asked.model_folder)
        self._holder = getattr(player, "__self__", player)  # A bound method is made anew at every mention.
        self._check, self._given, self._is_folder_given = check, set(given), asked.model_folder is not None
        # Even a digest of an agent's own arguments would let a password be guessed.
        is_at_home = isinstance(player, TrainedAgent) and _is_at_home(player, eval_setup)
        self._env = _digest(_world(eval_setup)[: 1 if is_at_home else 2])
        self._remembered, kept = None, dict[str, Any]()
        if not refit and files and files.model.exists():
            kept = _kept_about(files)
        elif not refit and not files:
            with contextlib.suppress(TypeError, KeyError):
                kept, self._remembered = _in_memory[self._holder]
        inherited = eval_setup.settings.model_dump(mode="json", include=set(CausalSettings.model_fields))
        earlier = kept["fit"] if kept.get("env") == self._env else {}
        if "steps" in given:
            earlier = earlier | {"data": None}
        elif files and isinstance(earlier.get("data"), str):
            earlier = earlier | {"data": os.path.normpath(files.model.parent / earlier["data"])}
        settings = validate_fields(ExplainSettings, {**inherited, **earlier, **given}, owner="explain")
        self.subject, self._kept_about, self._has_earlier = (
            ExplainContext(player, eval_setup, settings),
            kept,
            bool(earlier),
        )
        self._log = settings.data and (_checksum(settings.data) if "data" in given else kept.get("log"))
        is_plain = self._about()["fit"] == FitSettings(**inherited).model_dump(mode="json")
        run = run_folder_of(player)
        self._own = run.causal if run and is_plain and not refit and is_at_home else None

    def knowledge(self, episode: Episode, display: ProgressDisplay) -> FittedModel:
        """Return the kept model if it still holds, or else the run's, or a new one."""
        subject, about, kept_about = self.subject, self._about(), self._kept_about
        is_changed = self._check.stale_values is not None
        if self._has_earlier and all(
            kept_about.get(key) == about[key] for key in ("variables", "actions", "limit")
        ):
            knowledge, provenance = self._remembered or _read(subject, self.files)
            is_changed = not is_same_env(subject, knowledge, provenance, self._check, display)
            is_current = kept_about == about and knowledge.episode_steps >= episode_steps_needed(
                subject, episode
            )
            if is_changed:
                display.print("The environment has changed since the kept model was fitted")
            elif is_current and is_same_policy(subject, knowledge, provenance):
                return knowledge
        if is_changed:
            outdated = {key: None for key in _OF_ONE_ENV if key not in self._given}
            subject.settings = subject.settings.model_copy(update=outdated)
        if self.files:
            _require_own(self.files)
            if self._is_folder_given:
                require_writable(self.files.model.parent, is_folder=True)
        own = None if is_changed or self._check.stale_values else self._lent()
        knowledge, evidence, real = learn(subject, episode, display, own)
        self._keep(knowledge, evidence, provenance_of(subject, real, self._check), display)
        return knowledge

    def _lent(self) -> Lent | None:
        if self._own is None or not self._own.model.exists():
            return None
        if (model := self._own.read_model()).schema != self.subject.schema:
            return None
        if not self._own.model_report.exists():
            return Lent(model, None)
        with reading(self._own.model_report):
            errors = read_json(self._own.model_report)["held_out"]
            return Lent(
                model, {name: {"error": float(errors[name]["error"])} for name in model.schema.output_names}
            )

    def _keep(
        self, knowledge: FittedModel, evidence: EdgeEvidence, provenance: Provenance, display: ProgressDisplay
    ) -> None:
        if self.files is None:
            with contextlib.suppress(TypeError):
                _in_memory[self._holder] = self._about(), (knowledge, provenance)
            return
        parts = {"masks": knowledge.masks, "forecaster": knowledge.forecaster}
        arrays, origin = provenance.as_saved()
        beside = nest(provenance=arrays, **{name: capture(part) for name, part in parts.items() if part})
        facts = {key: getattr(knowledge, key) for key in _FACTS}
        header = {"about": self._about(), "facts": facts, "provenance": origin}
        try:
            self.files.write_graph(
                self.subject.schema, evidence, evidence.possible, {"steps": knowledge.model.steps}
            )
            self.files.write_model(knowledge.model, extra_arrays=beside, metadata=header)
            display.print(f"Kept as {self.files.model}")
        except RunError as error:
            notice(f"{error} To keep the model, choose a place with --set model_folder=DIR.")

    def _about(self) -> dict[str, Any]:
        """Return all that a kept model has to agree with, as JSON. Runs are shared, so it holds no secret."""
        subject = self.subject
        fit = subject.settings.model_dump(mode="json", include=_FIT_KEYS)
        if self.files and fit["data"]:
            try:
                fit["data"] = os.path.relpath(fit["data"], self.files.model.parent)
            except ValueError:  # On Windows, no relative path leads to another drive.
                fit["data"] = Path(fit["data"]).name
        about = {
            "env": self._env,
            "limit": subject.limit,
            "weights": weights_checksum(subject),
            "variables": subject.schema.as_data(),
            "actions": [subject.actions.width, subject.actions.mask_size, subject.actions.dtype.name],
            "fit": fit,
            "log": fit["data"] and self._log,
        }
        return json.loads(json.dumps(about))


def _checksum(log: str) -> str | None:
    """Of a log that is named again, since it may have grown. Whoever reads it says what is wrong with it."""
    with contextlib.suppress(OSError), Path(log).open("rb") as file:
        return hashlib.sha256(file.read(_MOST_LOG_BYTES)).hexdigest()
    return None


def _world(eval_setup: EvalSetup) -> list[Any]:
    return [eval_setup.settings.env, eval_setup.settings.env_args]


def _digest(world: list[Any]) -> str:
    """Return a name for an environment that shows neither its path nor its arguments."""
    return hashlib.sha256(json.dumps(world, sort_keys=True).encode()).hexdigest()[:8]


def _require_own(files: CausalFiles) -> None:
    """Refuse to replace graph files that no earlier fit wrote. A fit writes the edges first."""
    with contextlib.suppress(InputError):
        if files.model.exists() or "variables" in read_json(files.edges):
            return
    for taken in filter(Path.exists, (files.edges, files.graph)):
        raise InputError(f"This would overwrite {taken}. Choose another place with --set model_folder=DIR.")


def _kept_about(files: CausalFiles) -> dict[str, Any]:
    try:
        header = read_header(files.model)
        with reading(files.model):
            about = {**header["about"], "fit": {**header["about"]["fit"]}}
            if "provenance" in header:
                return about
            # Nothing can check a model of format 1, so only its settings are used.
            return {"env": _digest(about["env"][:1]), "fit": about["fit"] | dict.fromkeys(_OF_ONE_ENV)}
    except InputError as error:
        raise InputError(f"{error} Or fit it anew, with --refit.") from None


def _read(subject: ExplainContext, files: CausalFiles | None) -> _Kept:
    assert files is not None
    model, (arrays, header) = files.read_model(), read_arrays(files.model)
    masks, forecaster, rng = None, None, np.random.default_rng(0)
    with reading(files.model):
        if saved := part_of(arrays, "masks"):
            restore(masks := ActionMaskModel(model, subject.actions, rng), saved)
        if saved := part_of(arrays, "forecaster"):
            limit = header["facts"]["time_limit"] or subject.limit
            restore(forecaster := Forecaster(subject, model.terminal_flags, rng, time_limit=limit), saved)
        knowledge = FittedModel(model, masks, forecaster=forecaster, **header["facts"])
        return knowledge, Provenance.from_saved(part_of(arrays, "provenance"), header["provenance"])


def _files(player: Any, eval_setup: EvalSetup, chosen: str | None) -> CausalFiles | None:
    """Each policy of a run, and each other environment, has files of its own."""
    path, run = (
        saved_policy_of(player).path if isinstance(player, TrainedAgent) else None,
        run_folder_of(player),
    )
    if chosen is not None:
        return CausalFiles(Path(chosen), "explain-")
    if path is None:
        return None
    names = ["explain"] if run and path == run.default_policy else ["explain", path.stem]
    if not _is_at_home(player, eval_setup):
        names.append(_digest(_world(eval_setup)))
    return CausalFiles(run.path if run else path.parent, "-".join(names) + "-")


def _is_at_home(agent: TrainedAgent, eval_setup: EvalSetup) -> bool:
    return [agent.settings.env, agent.settings.env_args] == _world(eval_setup)
