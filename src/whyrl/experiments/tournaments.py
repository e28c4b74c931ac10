"""Runs a tournament, as a job or for `whyrl tournament`, on this machine or on a cluster."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from whyrl.config import user_code
from whyrl.config.validation import validate_fields
from whyrl.core.errors import InputError, RunError
from whyrl.core.version import FORMAT_VERSION
from whyrl.experiments.executors.base import WorkerLost, map_unordered
from whyrl.experiments.executors.factory import make_executor
from whyrl.experiments.folder import MAX_FILE_BYTES, TOURNAMENT_FILE, ExperimentFolder
from whyrl.experiments.job import Tournament
from whyrl.experiments.run_spec import EnvSpec, settings_hash
from whyrl.experiments.staleness import StalenessCheck
from whyrl.play import tournament
from whyrl.play.entrants import Entrant, make_entrants
from whyrl.play.tournament import TournamentResults
from whyrl.play.tournament_games import TournamentConfig, require_entrants_fit
from whyrl.runs.files import read_json, require_writable, write_json
from whyrl.viz.progress import ProgressDisplay


@user_code.temporary_import_paths()
def run_tournament(
    options: Mapping[str, Any],
    *,
    out: Path | None = None,
    ray: str | None = None,
    allow_import: bool = False,
) -> tuple[TournamentResults, str]:
    """Play the tournament that `options` (the fields of `Tournament`) describe, and save it in `out`.

    Return the results and the error in saving them, if any, so that hours of games can still be shown.
    """
    if out:
        require_writable(out, is_folder=True)
    config, entrants = _prepare(validate_fields(Tournament, options, owner="experiment"), allow_import)
    display = ProgressDisplay.on(True)
    if not out:
        return _play(config, entrants, ray=ray, jobs=None, display=display), ""
    folder = ExperimentFolder(out)
    with folder.locked():
        folder.require_no_tournament()
        results = _play(config, entrants, ray=ray, jobs=None, display=display)
        return results, _save_results(out, results)


def run_tournament_job(
    options: Tournament,
    out: Path,
    *,
    ray: str | None,
    jobs: int | None,
    dry_run: bool,
    accept_edit: bool,
    allow_import: bool,
    display: ProgressDisplay,
) -> dict[str, Any]:
    """Return a job's tournament as `--json` gives it. One that `out` already holds is not played again."""
    config, entrants = _prepare(options, allow_import)
    signatures = [entrant.signature for entrant in entrants]
    identity = settings_hash({"job": options.model_dump(mode="json"), "entrants": signatures})
    folder = ExperimentFolder(out)
    with contextlib.nullcontext() if dry_run else folder.locked():
        folder.require_identity(identity)
        if not folder.record_file.exists():
            folder.require_no_tournament()
        is_played = (out / TOURNAMENT_FILE).exists()
        staleness = StalenessCheck(folder, accept_edit=accept_edit)
        staleness.check_env(EnvSpec(config.env, config.env_args), has_results=is_played)
        for entrant in entrants:
            if entrant.code:
                staleness.check_code(entrant.code, has_results=is_played)
        if dry_run:
            return {"entrants": [entrant.name for entrant in entrants]}
        if not is_played:
            results = _play(config, entrants, ray=ray, jobs=jobs, display=display)
            if error := _save_results(out, results):
                return {"tournament": asdict(results), "error": error}
        folder.write([], identity=identity, **staleness.record_fields)
    return {"tournament": read_json(out / TOURNAMENT_FILE, max_bytes=MAX_FILE_BYTES)}


def _prepare(options: Tournament, allow_import: bool) -> tuple[TournamentConfig, list[Entrant]]:
    """Load the entrants, and check that each can play in the environment."""
    entrants = make_entrants(
        options.players,
        checkpoints=options.checkpoints,
        min_step_gap=options.checkpoint_steps,
        simulations=options.simulations,
        allow_import=allow_import,
    )
    match_options = options.model_dump(include={"games", "opponents", "opening_moves", "seed", "keep_games"})
    config = TournamentConfig.for_entrants(entrants, options.env, options.env_args, **match_options)
    require_entrants_fit(config, entrants)
    return config, entrants


def _play(
    config: TournamentConfig,
    entrants: Sequence[Entrant],
    *,
    ray: str | None,
    jobs: int | None,
    display: ProgressDisplay,
) -> TournamentResults:
    if ray is None:
        return tournament.run_tournament(config, entrants, log=display.print)
    if any(entrant.is_human for entrant in entrants):
        raise InputError("A human plays in this terminal, so not with --ray.")
    names = [config.env, *(entrant.source for entrant in entrants)]
    with make_executor(
        ray=ray, jobs=jobs, num_tasks=len(entrants) ** 2, cores_per_task=1, out=None, names=names
    ) as executor:

        def map_on_cluster(function: Callable[[Any], Any], tasks: Sequence[Any]) -> Iterator[tuple[int, Any]]:
            for index, result in map_unordered(executor, function, tasks):
                if isinstance(result, WorkerLost):
                    raise RunError(f"A match could not be played. {result}")
                yield index, result

        return tournament.run_tournament(config, entrants, log=display.print, map_unordered=map_on_cluster)


def _save_results(out: Path, results: TournamentResults) -> str:
    """Write tournament.json, and return the error if that fails, or else ""."""
    try:
        write_json(out / TOURNAMENT_FILE, {"format_version": FORMAT_VERSION, **asdict(results)})
    except RunError as error:
        return str(error)
    return ""
