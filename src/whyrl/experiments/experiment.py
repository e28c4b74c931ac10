"""`whyrl experiment`: a grid, a search or a tournament, from its job to its results."""

import contextlib
from collections.abc import Mapping
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, TextIO

from whyrl.config.train_flags import train_command
from whyrl.core.errors import InputError, notice
from whyrl.experiments import search, tournaments
from whyrl.experiments.executors.factory import make_executor
from whyrl.experiments.folder import EXPERIMENT_FILE, MAX_FILE_BYTES, TOURNAMENT_FILE, ExperimentFolder
from whyrl.experiments.job import Job, Tournament
from whyrl.experiments.planner import EnvSpec, Planner, RunSpec, settings_hash
from whyrl.experiments.run_status import read_status
from whyrl.experiments.runner import resources_of, train_runs, unfinished
from whyrl.experiments.staleness import StalenessCheck
from whyrl.runs.files import read_json, reading, require_writable
from whyrl.system.interrupts import InterruptFlag

Result = dict[str, Any]
"""As `--json` gives it."""


class Experiment:
    def __init__(
        self,
        job: Job,
        out: Path,
        *,
        ray: str | None,
        dry_run: bool,
        stream: TextIO,
        allow_import: bool = False,
        accept_edit: bool = False,
    ) -> None:
        self._job, self._out, self._folder = job, out, ExperimentFolder(out)
        self._ray, self._dry_run, self._stream = ray, dry_run, stream
        self._allow_import, self._accept_edit = allow_import, accept_edit

    def run(self, overrides: Mapping[str, Any]) -> Result:
        job = self._job
        require_writable(self._out, is_folder=True)
        if job.tournament is None:
            is_begun = any(self._out.glob("*/run.json"))
            planner = Planner(job, overrides, allow_import=self._allow_import, resuming=is_begun)
            return {"out": str(self._out)} | self._train(planner)
        if strays := [*job.settings, *job.grid, *job.variants, *overrides, *(["gpus"] if job.gpus else [])]:
            raise InputError(f"A tournament trains nothing, so {strays[0]} has no place beside it.")
        return {"out": str(self._out), "runs": []} | self._compete(job.tournament)

    def _train(self, planner: Planner) -> Result:
        job, folder, out = self._job, self._folder, self._out
        if planner.is_search:
            # More trials go on from the old ones.
            left_out: Any = {"name": True, "jobs": True, "gpus": True, "search": {"trials"}}
            planned = search.corner_cells(job, planner)
            corners = [settings_hash(cell.settings) for cell in planned]
            identity = settings_hash(
                {"job": job.model_dump(mode="json", exclude=left_out), "corners": corners}
            )
            folder.reconciled([], identity=identity)
        else:
            identity, planned = "", folder.reconciled(planner.grid(), identity="")
        if not self._dry_run:
            return self._train_planned(planner, planned, identity)
        if planner.is_search:
            return {"runs": [], "trials": job.search.trials}
        self._staleness().check_runs(planned)
        runs = []
        for cell in planned:
            allow_import = self._allow_import and bool(cell.inherited_code)
            command = train_command(cell.own_settings, out / cell.name, allow_import=allow_import)
            runs.append(self._row(cell) | {"command": command})
        return {"runs": runs}

    def _train_planned(self, planner: Planner, planned: list[RunSpec], identity: str) -> Result:
        job, folder, out = self._job, self._folder, self._out
        cells, found = dict[str, RunSpec](), None
        useful = job.search.at_once * len(job.seeds) if planner.is_search else len(unfinished(planned, out))
        names = {cell.settings.get(key) for cell in planned for key in ("env", "encoder", "start_from")}
        gpus = job.gpus if self._ray is None else (0,)  # Ray shows a task only the GPU that it has given it.
        with (
            folder.locked(),
            make_executor(
                ray=self._ray,
                jobs=job.jobs,
                most_useful=useful,
                threads=max(cell.resources.cores for cell in planned),
                out=out,
                names=names,
                resources_of=resources_of,
            ) as crew,
            InterruptFlag() as interrupts,
        ):
            (old, record), staleness = folder.read(), self._staleness()
            with reading(out / EXPERIMENT_FILE):
                trials = search.stored_trials(planner, old, record) if planner.is_search else []
            entries = {"identity": identity} | ({"trials": trials} if planner.is_search else {})

            def run(more: list[RunSpec]) -> bool:
                more = list({cell.name: cell for cell in more}.values())  # A search can try a point twice.
                staleness.check_runs(more)
                if old and not planner.is_search and len(more) > len(old):
                    notice(
                        f"The job has {len(more) - len(old):,} more runs than before. The old ones are kept."
                    )
                cells.update((cell.name, cell) for cell in more)
                every = list(({cell.name: cell for cell in old} | cells).values())
                folder.write(every, **entries, **staleness.entries)
                train_runs(crew, more, out, gpus=gpus, stream=self._stream, stop=lambda: interrupts.pending)
                return not interrupts.pending

            if not planner.is_search:
                run(planned)
            elif found := search.search(job, planner, out, run, trials):
                folder.write(list(cells.values()), **entries, **staleness.entries, search=found)
        result = {"runs": [self._row(cell) for cell in cells.values()], "interrupted": interrupts.pending}
        return result | ({"search": found} if planner.is_search else {})

    def _compete(self, job: Tournament) -> Result:
        terms, entrants = tournaments.prepare_tournament(job, allow_import=self._allow_import)
        identity = settings_hash(
            {"job": job.model_dump(mode="json"), "entrants": [e.signature for e in entrants]}
        )
        with contextlib.nullcontext() if self._dry_run else self._folder.locked():
            self._folder.reconciled([], identity=identity)
            if not self._folder.read()[1]:
                self._folder.require_no_tournament()
            is_played, staleness = (self._out / TOURNAMENT_FILE).exists(), self._staleness()
            staleness.check_env(EnvSpec(terms.env, terms.env_args), has_results=is_played)
            for name in filter(None, (entrant.code for entrant in entrants)):
                staleness.check_code(name, has_results=is_played)
            if self._dry_run:
                return {"entrants": [entrant.name for entrant in entrants]}
            if not is_played:
                say = partial(print, file=self._stream, flush=True)
                results = tournaments.play_tournament(
                    terms, entrants, ray=self._ray, jobs=self._job.jobs, say=say
                )
                if error := tournaments.save_results(self._out, results):
                    return {"tournament": asdict(results), "error": error}
            self._folder.write([], identity=identity, **staleness.entries)
        return {"tournament": read_json(self._out / TOURNAMENT_FILE, max_bytes=MAX_FILE_BYTES)}

    def _staleness(self) -> StalenessCheck:
        return StalenessCheck(self._out, self._folder.read()[1], accept_edit=self._accept_edit)

    def _row(self, cell: RunSpec) -> Result:
        path = self._out / cell.name
        about = {"run": str(path), "title": cell.title, "labels": cell.labels, "seed": cell.settings["seed"]}
        return about | read_status(path)[0]._asdict()
