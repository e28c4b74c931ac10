"""Whether a resumed run goes on as if it had never stopped, and what an edit has made stale."""

from collections.abc import Iterator
from typing import Any

from whyrl.core.errors import notice
from whyrl.envs.inspection.fingerprint import same_behaviour
from whyrl.runs.files import reading
from whyrl.runs.folder import RunFolder, versions
from whyrl.training.run_setup import RunSetup
from whyrl.training.state import TrainingState

_ARITHMETIC = ("torch", "numpy", "numba", "gymnasium", "processor")


def restore_and_check(job: TrainingState, setup: RunSetup, folder: RunFolder) -> dict[str, Any]:
    """Load the checkpoint, and check it against today's environment. Return the new entries of run.json."""
    old, record = folder.read()
    reasons = [reason] if (reason := job.load(folder)) else []
    with reading(folder.run_json):
        machine = list(_machine_changes(setup, old.threads, record.get("versions") or {}))
        changed_at = list(record.get("env_changed_at") or ())
    same = same_behaviour(record.get("fingerprint"), setup.fingerprint)
    if not setup.fingerprint.get("is_stock"):
        # The best policy reaches places that the fingerprint's random steps do not.
        score_moved = job.evaluator.rescore_best(job.current_policy())
        job.reclaim_shared_env()
        if score_moved and setup.findings.follows_seed and record.get("fingerprint") and not machine:
            same = False

    entries: dict[str, Any] = {"fingerprint": setup.fingerprint, "versions": versions()}
    if same is False:
        job.discard_experience()
        entries["env_changed_at"] = [*changed_at, job.collector.steps]
        reasons = [
            "the environment has changed. The policy is kept, its stored experience is dropped, and the best "
            "policy has been scored again"
        ]
    elif not setup.findings.follows_seed:
        reasons.append("a seed and the actions do not settle an episode of this environment")
    elif same is None:
        reasons.append("whyrl cannot tell whether the environment has changed")
    if setup.settings.steps is None:
        reasons.append("its schedules follow the clock")
    reasons += machine
    if reasons:
        notice(f"This resume is approximate: {reasons[0]}.")
    job.exact = job.exact and not reasons and record.get("exact", True) is True
    return entries | {"exact": job.exact}


def _machine_changes(setup: RunSetup, threads: int | None, recorded: dict[str, str]) -> Iterator[str]:
    if setup.settings.gpu >= 0:
        yield "a GPU does not repeat its arithmetic bit for bit"
    if setup.settings.threads != threads:
        yield f"it has {setup.settings.threads} threads, and had {threads}"
    for name, version in versions().items():
        if name in _ARITHMETIC and recorded.get(name, version) != version:
            yield f"its {name} is {version}, and was {recorded[name]}"
