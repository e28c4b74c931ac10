"""Where the model of an explanation is kept, and when it has to be fitted anew."""

import contextlib
import hashlib
import json
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from whyrl.causal.settings import CausalSettings
from whyrl.core.errors import InputError, RunError, notice
from whyrl.core.state import capture, nest, part_of, restore
from whyrl.core.validation import validate_fields
from whyrl.explanations.decisions.forecaster import Forecaster
from whyrl.explanations.decisions.knowledge import Knowledge, learn
from whyrl.explanations.decisions.settings import ExplainSettings, FitSettings
from whyrl.explanations.decisions.subject import Subject
from whyrl.rollout.imagination import MaskModel
from whyrl.runs.causal_files import CausalFiles
from whyrl.runs.files import read_arrays, read_header, reading
from whyrl.runs.folder import RunFolder
from whyrl.runs.trained_agent import TrainedAgent, saved_policy_of
from whyrl.training.display import Display
from whyrl.training.venue import Venue

_FIT_KEYS = set(FitSettings.model_fields)
_MOST_LOG_BYTES = 2**27
# A function has no folder, so its model lasts as long as it does.
_in_memory: weakref.WeakKeyDictionary[Any, tuple[dict[str, Any], Knowledge]] = weakref.WeakKeyDictionary()


class Keeper:
    """Making one is quick, so a bad question can be refused before any model is fitted."""

    def __init__(self, player: Any, venue: Venue, given: Mapping[str, Any], *, refit: bool) -> None:
        asked = validate_fields(ExplainSettings, given, owner="explain")
        self.files = files = _files(player, venue, asked.model_folder)
        self._holder = getattr(player, "__self__", player)  # A bound method is made anew at every mention.
        self._remembered, kept = None, dict[str, Any]()
        if not refit and files and files.model.exists():
            kept = _kept_about(files)
        elif not refit and not files:
            with contextlib.suppress(TypeError, KeyError):
                kept, self._remembered = _in_memory[self._holder]
        inherited = venue.settings.model_dump(mode="json", include=set(CausalSettings.model_fields))
        is_same_world = kept.get("env") == _world(venue)
        earlier = kept["fit"] if is_same_world else {}
        if "steps" in given:
            earlier = earlier | {"data": None}
        settings = validate_fields(ExplainSettings, {**inherited, **earlier, **given}, owner="explain")
        self.subject = Subject(player, venue, settings)
        log = settings.data and (_checksum(settings.data) if "data" in given else kept.get("log"))
        self._about = _about(self.subject) | {"log": log}
        self._is_current = kept == self._about
        is_plain = self._about["fit"] == FitSettings(**inherited).model_dump(mode="json")
        run = _own_run(player)
        self._own = run.causal if run and is_plain and not refit and _is_at_home(player, venue) else None

    def knowledge(self, display: Display) -> Knowledge:
        """What is kept, if it is of this policy, environment and settings. Else the run's, or a new one."""
        subject = self.subject
        if self._is_current:
            return self._remembered or _read(subject, self.files)
        own = self._own.read_model() if self._own and self._own.model.exists() else None
        knowledge, evidence = learn(subject, display, own if own and own.schema == subject.schema else None)
        if self.files is None:
            with contextlib.suppress(TypeError):
                _in_memory[self._holder] = self._about, knowledge
            return knowledge
        facts = {key: getattr(knowledge, key) for key in ("errors", "noise", "has_learned", "has_chance")}
        parts = {"masks": knowledge.masks, "forecaster": knowledge.forecaster}
        beside = nest(**{name: capture(part) for name, part in parts.items() if part})
        try:
            self.files.write_graph(
                subject.schema, evidence, evidence.possible, {"steps": knowledge.model.steps}
            )
            self.files.write_model(
                knowledge.model, beside=beside, about={"about": self._about, "facts": facts}
            )
            display.say(f"Kept as {self.files.model}")
        except RunError as error:
            notice(f"{error} To keep the model, choose a place with --set model_folder=DIR.")
        return knowledge


def _checksum(log: str) -> str | None:
    """Of a log that is named again, since it may have grown. Whoever reads it says what is wrong with it."""
    with contextlib.suppress(OSError), Path(log).open("rb") as file:
        return hashlib.sha256(file.read(_MOST_LOG_BYTES)).hexdigest()
    return None


def _world(venue: Venue) -> list[Any]:
    return [venue.settings.env, venue.settings.env_args]


def _about(subject: Subject) -> dict[str, Any]:
    """All that a kept model has to agree with, as JSON gives it back."""
    about = {
        "env": _world(subject.venue),
        "trained_steps": subject.saved and subject.saved.steps,
        "variables": subject.schema.as_data(),
        "fit": subject.settings.model_dump(mode="json", include=_FIT_KEYS),
    }
    return json.loads(json.dumps(about))


def _kept_about(files: CausalFiles) -> dict[str, Any]:
    try:
        header = read_header(files.model)
        with reading(files.model):
            return {**header["about"], "fit": {**header["about"]["fit"]}}
    except InputError as error:
        raise InputError(f"{error} Or fit it anew, with --refit.") from None


def _read(subject: Subject, files: CausalFiles | None) -> Knowledge:
    assert files is not None
    model, (arrays, header) = files.read_model(), read_arrays(files.model)
    masks, forecaster, rng = None, None, np.random.default_rng(0)
    with reading(files.model):
        if saved := part_of(arrays, "masks"):
            restore(masks := MaskModel(model, subject.actions, rng), saved)
        if saved := part_of(arrays, "forecaster"):
            restore(forecaster := Forecaster(subject, model.final, rng), saved)
        return Knowledge(model, masks, forecaster=forecaster, **header["facts"])


def _files(player: Any, venue: Venue, chosen: str | None) -> CausalFiles | None:
    """Each policy of a run, and each other environment, has files of its own."""
    path, run = saved_policy_of(player).path if isinstance(player, TrainedAgent) else None, _own_run(player)
    if chosen is not None:
        return CausalFiles(Path(chosen), "explain-")
    if path is None:
        return None
    names = ["explain"] if run and path == run.chosen_policy else ["explain", path.stem]
    if not _is_at_home(player, venue):
        env = json.dumps(_world(venue), sort_keys=True)
        names.append(hashlib.sha256(env.encode()).hexdigest()[:8])
    return CausalFiles(run.path if run else path.parent, "-".join(names) + "-")


def _own_run(player: Any) -> RunFolder | None:
    path = saved_policy_of(player).path if isinstance(player, TrainedAgent) else None
    run = path and RunFolder(path.parent.parent)
    return run if path and run and path.parent == run.policies and run.record.exists() else None


def _is_at_home(agent: TrainedAgent, venue: Venue) -> bool:
    return [agent.settings.env, agent.settings.env_args] == _world(venue)
