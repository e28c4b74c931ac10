"""A tournament as a job: here or on a cluster, with its results in a folder."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from whyrl.core.errors import InputError, RunError
from whyrl.core.version import FORMAT_VERSION
from whyrl.experiments.executors.factory import make_executor
from whyrl.experiments.executors.local import WorkerLost, map_unordered
from whyrl.experiments.folder import TOURNAMENT_FILE
from whyrl.experiments.job import Tournament
from whyrl.play.entrants import Entrant, make_entrants
from whyrl.play.tournament import TournamentResults, run_tournament
from whyrl.play.tournament_games import TournamentConfig, require_entrants_fit
from whyrl.runs.files import write_json


def prepare_tournament(job: Tournament, *, allow_import: bool) -> tuple[TournamentConfig, list[Entrant]]:
    entrants = make_entrants(
        job.players,
        checkpoints=job.checkpoints,
        min_step_gap=job.checkpoint_steps,
        simulations=job.simulations,
        allow_import=allow_import,
    )
    options = job.model_dump(include={"games", "opponents", "opening_moves", "seed", "keep_games"})
    terms = TournamentConfig.for_entrants(entrants, job.env, job.env_args, **options)
    require_entrants_fit(terms, entrants)
    return terms, entrants


def play_tournament(
    terms: TournamentConfig,
    entrants: Sequence[Entrant],
    *,
    ray: str | None,
    jobs: int | None = None,
    say: Callable[[str], None],
) -> TournamentResults:
    if ray is None:
        return run_tournament(terms, entrants, log=say)
    if any(entrant.is_human for entrant in entrants):
        raise InputError("A human plays in this terminal, so not with --ray.")
    names = [terms.env, *(entrant.source for entrant in entrants)]
    with make_executor(
        ray=ray, jobs=jobs, most_useful=len(entrants) ** 2, threads=1, out=None, names=names
    ) as crew:

        def on_the_cluster(work: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[tuple[int, Any]]:
            for place, result in map_unordered(crew, work, items):
                if isinstance(result, WorkerLost):
                    raise RunError(f"A match could not be played. {result}")
                yield place, result

        return run_tournament(terms, entrants, log=say, map_unordered=on_the_cluster)


def save_results(folder: Path, results: TournamentResults) -> str:
    """Write the results, and return the error if that fails, so that hours of games can still be shown."""
    try:
        write_json(folder / TOURNAMENT_FILE, {"format_version": FORMAT_VERSION, **asdict(results)})
    except RunError as error:
        return str(error)
    return ""
