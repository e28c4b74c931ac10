"""Checks on resuming: whether the run continues exactly, and whether the user's code has been edited."""

from collections.abc import Iterator
from typing import Any

from whyrl.config.settings import Settings
from whyrl.core.errors import notice
from whyrl.envs.inspection.fingerprint import same_behaviour
from whyrl.runs.files import reading
from whyrl.runs.folder import TRAINING_PACKAGES, RunFolder, versions
from whyrl.training.launch.code_digests import code_entries, edited_code
from whyrl.training.run_setup import RunSetup
from whyrl.training.state import TrainingState


def restore_and_check(state: TrainingState, setup: RunSetup, folder: RunFolder) -> dict[str, Any]:
    """Load the checkpoint and compare the environment, the code and the machine with those that wrote it.

    If the environment has changed, stored experience is dropped. If the resume is not exact, the user is told
    why. Return the entries of run.json to update.
    """
    record = folder.read_record()
    inexact_reasons = []
    if reason := state.load(folder):
        inexact_reasons.append(reason)
    with reading(folder.run_json):
        changes = list(machine_changes(setup.settings, record))
        edits = [f"the source of its {key} has been edited" for key in edited_code(record, setup.settings)]
        env_changed_at = list(record.get("env_changed_at") or ())
    follows_seed = setup.findings.follows_seed
    is_same_env = same_behaviour(record.get("fingerprint"), setup.fingerprint)  # None if it cannot be told
    if not setup.fingerprint.get("is_stock"):
        # The best policy reaches states that the fingerprint's random steps do not.
        score_changed = state.evaluator.rescore_best(state.current_policy())
        state.source.after_evaluation()
        if score_changed and follows_seed and record.get("fingerprint") and not (changes or edits):
            is_same_env = False

    entries = code_entries(setup) | {"versions": versions()}
    if not is_same_env:
        entries["baselines"] = None
    if is_same_env is False:
        state.discard_experience()
        entries["env_changed_at"] = [*env_changed_at, state.source.steps]
        inexact_reasons = [
            "the environment has changed. The policy is kept, its stored experience is dropped, and the best "
            "policy has been scored again"
        ]
    elif not follows_seed:
        inexact_reasons.append("this environment is not deterministic given its seed and the actions")
    elif is_same_env is None:
        inexact_reasons.append("whyrl cannot tell whether the environment has changed")
    if setup.settings.steps is None:
        inexact_reasons.append("its schedules depend on elapsed time")
    inexact_reasons += edits + changes
    if inexact_reasons:
        notice(f"This resume is approximate: {inexact_reasons[0]}.")
    state.exact = state.exact and not inexact_reasons and record.get("exact", True) is True
    return entries | {"exact": state.exact}


def machine_changes(settings: Settings, record: dict[str, Any]) -> Iterator[str]:
    """Yield each reason why arithmetic may round differently than where run.json's `record` was written."""
    old_threads, old_versions = record["settings"].get("threads"), record.get("versions") or {}
    if settings.gpu >= 0:
        yield "a GPU does not repeat its arithmetic bit for bit"
    if settings.threads != old_threads:
        yield f"it has {settings.threads} threads, and had {old_threads}"
    for name, version in versions().items():
        if name in ("whyrl", *TRAINING_PACKAGES, "processor") and old_versions.get(name, version) != version:
            yield f"its {name} is {version}, and was {old_versions[name]}"
