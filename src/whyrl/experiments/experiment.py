"""`whyrl experiment`: reads a job file, and runs its grid, search or tournament."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from whyrl.config import user_code
from whyrl.config.files import merge, read_user_config
from whyrl.core.errors import InputError
from whyrl.experiments.job import Job, parse_job
from whyrl.experiments.sweep import Sweep
from whyrl.experiments.tournaments import run_tournament_job
from whyrl.runs.files import require_writable
from whyrl.runs.folder import require_plain_name
from whyrl.viz.progress import ProgressDisplay


@user_code.temporary_import_paths()
def run_experiment(
    config_files: Sequence[Path],
    *,
    base: Mapping[str, Any] | None = None,
    overrides: Mapping[str, Any] | None = None,
    out: Path | None = None,
    jobs: int | None = None,
    ray: str | None = None,
    dry_run: bool = False,
    accept_edit: bool = False,
    allow_import: bool = False,
) -> dict[str, Any]:
    """Run or continue a job, and return its results as `whyrl experiment --json` prints them.

    The job is `base` with each of `config_files` merged over it. `overrides` holds keys of the job, or
    settings of every run, that override both. With `dry_run`, the job is validated and nothing is written.
    """
    if not (config_files or base):
        raise InputError("Name the job, as in: whyrl experiment -c job.toml")
    data = dict(base or {})
    for file in config_files:
        data = merge(data, read_user_config(file))
    if jobs:
        data["jobs"] = jobs
    setting_overrides = dict(overrides or {})
    job_overrides = {key: setting_overrides.pop(key) for key in Job.model_fields if key in setting_overrides}
    job = parse_job(merge(data, job_overrides))
    if out is None:
        default_name = config_files[0].stem if config_files else "job"
        out = Path("experiments", require_plain_name(job.name or default_name))
    require_writable(out, is_folder=True)
    display = ProgressDisplay.on(True)

    if job.tournament is None:
        sweep = Sweep(job, setting_overrides, out, allow_import=allow_import, accept_edit=accept_edit)
        return {"out": str(out)} | (sweep.dry_run() if dry_run else sweep.run(ray=ray, display=display))
    training_keys = [*job.settings, *job.grid, *job.variants, *setting_overrides]
    if job.gpus:
        training_keys.append("gpus")
    if training_keys:
        raise InputError(f"A tournament trains nothing, so {training_keys[0]} has no place beside it.")
    return {"out": str(out), "runs": []} | run_tournament_job(
        job.tournament,
        out,
        ray=ray,
        jobs=job.jobs,
        dry_run=dry_run,
        accept_edit=accept_edit,
        allow_import=allow_import,
        display=display,
    )
