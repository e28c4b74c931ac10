"""`whyrl experiment`: a grid, a search or a tournament, from its job to its results."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, TextIO

from whyrl.core.errors import InputError, notice
from whyrl.experiments import search, tournaments
from whyrl.experiments.cells import Cell, Planner, fingerprint
from whyrl.experiments.flags import command_for
from whyrl.experiments.folder import LARGEST_FILE, TOURNAMENT, ExperimentFolder
from whyrl.experiments.hiring import hired
from whyrl.experiments.job import Job, Tournament
from whyrl.experiments.outcome import outcome_of
from whyrl.experiments.running import run_cells, unfinished
from whyrl.runs.files import read_json
from whyrl.training.interrupts import Interrupts

Result = dict[str, Any]
"""As `--json` gives it."""


class Experiment:
    def __init__(self, job: Job, out: Path, *, ray: str | None, dry_run: bool, stream: TextIO) -> None:
        self._job, self._out, self._folder = job, out, ExperimentFolder(out)
        self._ray, self._dry_run, self._stream = ray, dry_run, stream

    def carry_out(self, overrides: Mapping[str, Any], *, allow_import: bool) -> Result:
        job = self._job
        if job.tournament is None:
            return {"out": str(self._out)} | self._train(Planner(job, overrides))
        if strays := [*job.settings, *job.grid, *job.variants, *overrides]:
            raise InputError(f"A tournament trains nothing, so {strays[0]} has no place beside it.")
        return {"out": str(self._out), "runs": []} | self._compete(job.tournament, allow_import)

    def _train(self, planner: Planner) -> Result:
        job, folder, out = self._job, self._folder, self._out
        if planner.is_search:
            # More trials go on from the old ones.
            asked = job.model_dump(mode="json", exclude={"name": True, "jobs": True, "search": {"trials"}})
            planned = search.corner_cells(job, planner)
            identity = fingerprint(
                {"job": asked, "corners": [fingerprint(cell.settings) for cell in planned]}
            )
            folder.reconciled([], identity=identity)
        else:
            identity, planned = "", folder.reconciled(planner.grid(), identity="")
        if self._dry_run:
            listed = [] if planner.is_search else planned
            runs = [
                self._row(cell) | {"command": command_for(cell.settings, out / cell.name)} for cell in listed
            ]
            return {"runs": runs} | ({"trials": job.search.trials} if planner.is_search else {})

        cells, found = dict[str, Cell](), None
        threads = max(cell.settings.get("threads") or 1 for cell in planned)
        useful = job.search.at_once * len(job.seeds) if planner.is_search else len(unfinished(planned, out))
        names = {cell.settings.get(key) for cell in planned for key in ("env", "encoder", "start_from")}
        with (
            folder.locked(),
            hired(
                ray=self._ray, jobs=job.jobs, most_useful=useful, threads=threads, out=out, names=names
            ) as crew,
            Interrupts() as interrupts,
        ):
            old, _ = folder.read()
            if old and not planner.is_search and len(planned) > len(old):
                notice(
                    f"The job has {len(planned) - len(old):,} more runs than before. The old ones are kept."
                )

            def run(more: list[Cell]) -> bool:
                more = list({cell.name: cell for cell in more}.values())  # A search can try a point twice.
                cells.update((cell.name, cell) for cell in more)
                folder.write(list(({cell.name: cell for cell in old} | cells).values()), identity=identity)
                run_cells(crew, more, out, stream=self._stream, stop=lambda: interrupts.pending)
                return not interrupts.pending

            if not planner.is_search:
                run(planned)
            elif found := search.search(job, planner, out, run):
                folder.write(list(cells.values()), identity=identity, search=found)
        result = {"runs": [self._row(cell) for cell in cells.values()], "interrupted": interrupts.pending}
        return result | ({"search": found} if planner.is_search else {})

    def _compete(self, job: Tournament, allow_import: bool) -> Result:
        terms, entrants = tournaments.entrants_of(job, allow_import=allow_import)
        identity = fingerprint(
            {"job": job.model_dump(mode="json"), "entrants": [e.signature for e in entrants]}
        )
        self._folder.reconciled([], identity=identity)
        if self._dry_run:
            return {"entrants": [entrant.name for entrant in entrants]}
        with self._folder.locked():
            if not (self._out / TOURNAMENT).exists() or not self._folder.read()[1]:
                say = partial(print, file=self._stream, flush=True)
                results = tournaments.play_out(terms, entrants, ray=self._ray, jobs=self._job.jobs, say=say)
                tournaments.save_results(self._out, results)
                self._folder.write([], identity=identity)
        return {"tournament": read_json(self._out / TOURNAMENT, most_bytes=LARGEST_FILE)}

    def _row(self, cell: Cell) -> Result:
        path = self._out / cell.name
        about = {"run": str(path), "title": cell.title, "labels": cell.labels, "seed": cell.settings["seed"]}
        return about | outcome_of(path)[0]._asdict()
