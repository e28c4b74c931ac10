"""Runs a job that trains: a grid, or a hyperparameter search."""

import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from whyrl.config import user_code
from whyrl.config.train_flags import train_command
from whyrl.core.errors import notice
from whyrl.experiments.executors.base import JobExecutor
from whyrl.experiments.executors.factory import make_executor
from whyrl.experiments.folder import ExperimentFolder
from whyrl.experiments.job import Job
from whyrl.experiments.planner import Planner
from whyrl.experiments.run_spec import RunSpec, public_labels
from whyrl.experiments.run_status import read_status
from whyrl.experiments.runner import train_runs, unfinished_runs
from whyrl.experiments.search import HyperparameterSearch, boundary_runs, search_identities
from whyrl.experiments.staleness import StalenessCheck
from whyrl.system.interrupts import InterruptFlag
from whyrl.viz.progress import ProgressDisplay


class Sweep:
    """A grid or a search in the folder `out`. Constructing one validates the job, and writes nothing."""

    def __init__(
        self, job: Job, overrides: Mapping[str, Any], out: Path, *, allow_import: bool, accept_edit: bool
    ) -> None:
        self._job = job
        self._out = out
        self._folder = ExperimentFolder(out)
        self._allow_import = allow_import
        self._accept_edit = accept_edit
        self._planner = Planner(
            job, overrides, allow_import=allow_import, resuming=any(out.glob("*/run.json"))
        )
        if self._planner.is_search:
            self._planned = boundary_runs(job, self._planner)
            self._identity, format_1_identity = search_identities(job, self._planned)
            self._folder.require_identity(self._identity, format_1_identity)
        else:
            self._planned = self._planner.plan_grid()
            self._identity = ""
            self._folder.require_same_grid(self._planned)

    def dry_run(self) -> dict[str, Any]:
        """Return the runs of a grid, each with the command that trains it, or a search's number of trials."""
        if self._planner.is_search:
            return {"runs": [], "trials": self._job.search.trials}
        runs = self._folder.with_existing_names(self._planned)
        StalenessCheck(self._folder, accept_edit=self._accept_edit).check_runs(runs)
        rows = []
        for run in runs:
            allow_import = self._allow_import and bool(run.inherited_code)
            command = train_command(run.user_settings, self._out / run.name, allow_import=allow_import)
            rows.append(self._describe(run) | {"command": command})
        return {"runs": rows}

    def run(self, *, ray: str | None, display: ProgressDisplay) -> dict[str, Any]:
        """Train whatever has not finished. Return each run's status, and a search's best point."""
        folder, runs = self._folder, dict[str, RunSpec]()
        gpus = self._job.gpus if ray is None else (0,)  # Ray shows a task only the GPU that it was assigned.
        with (
            folder.locked(),
            self._make_executor(ray) as executor,
            InterruptFlag() as interrupts,
            contextlib.closing(display),
        ):
            staleness = StalenessCheck(folder, accept_edit=self._accept_edit)
            earlier_runs = {run.name: run for run in folder.read()[0]}
            fields: dict[str, Any] = {"identity": self._identity}

            def train(planned: list[RunSpec]) -> list[Path] | None:
                """List runs in experiment.json and train them. Return their folders, unless interrupted."""
                named = folder.with_existing_names(planned)
                batch = list({run.name: run for run in named}.values())  # A search can sample a point twice.
                staleness.check_runs(batch)
                runs.update((run.name, run) for run in batch)
                folder.write(list((earlier_runs | runs).values()), **fields, **staleness.record_fields)
                train_runs(executor, batch, self._out, gpus=gpus, display=display, interrupts=interrupts)
                return None if interrupts.pending else [self._out / run.name for run in named]

            search_result = {}
            if self._planner.is_search:
                search = HyperparameterSearch(self._job, self._planner, folder)
                fields["trials"] = search.trials  # The search adds to this list before each batch.
                search_result["search"] = best = search.run(train)
                if best:
                    folder.write(list(runs.values()), **fields, search=best, **staleness.record_fields)
            else:
                num_added = len(self._planned) - len(earlier_runs)
                if earlier_runs and num_added > 0:
                    notice(f"The job has {num_added:,} more runs than before. The old ones are kept.")
                train(self._planned)
        rows = [self._describe(run) for run in runs.values()]
        return {"runs": rows, "interrupted": interrupts.pending} | search_result

    def _make_executor(self, ray: str | None) -> contextlib.AbstractContextManager[JobExecutor]:
        if self._planner.is_search:
            num_tasks = self._job.search.at_once * len(self._job.seeds)
        else:
            num_tasks = len(unfinished_runs(self._folder.with_existing_names(self._planned), self._out))
        names: set[str | None] = set()
        for run in self._planned:
            names.update(run.files, map(run.settings.get, user_code.CODE_SETTINGS))
        return make_executor(
            ray=ray,
            jobs=self._job.jobs,
            num_tasks=num_tasks,
            cores_per_task=max(run.resources.cores for run in self._planned),
            out=self._out,
            names=names,
            resources_of=lambda task: task.run.resources,
        )

    def _describe(self, run: RunSpec) -> dict[str, Any]:
        path = self._out / run.name
        labels = public_labels(run.labels)
        row = {"run": str(path), "title": run.title, "labels": labels, "seed": run.settings["seed"]}
        return row | read_status(path)._asdict()
