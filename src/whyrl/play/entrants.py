"""The players of a tournament, and the pairs of them that play each other."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from whyrl.config import user_code
from whyrl.config.player_names import is_baseline_name, parse_blind_name
from whyrl.core.errors import InputError
from whyrl.runs.folder import RunFolder
from whyrl.runs.players import HUMAN, LoadedPlayer, load_player
from whyrl.runs.policy_file import read_policy_steps
from whyrl.runs.tensor_files import read_header
from whyrl.runs.trained_agent import TrainedAgent, saved_policy_of

MAX_ENTRANTS = 500


@dataclass(frozen=True)
class Entrant:
    """A player in a tournament. It is loaded on first use, so it can be sent to another process cheaply."""

    name: str  # unique in the tournament
    source: str  # what `load_player` takes
    run: str | None = None  # the run that it is a checkpoint of
    simulations: int | None = None
    refresh: int | None = None
    allow_import: bool = False

    def __getstate__(self) -> dict[str, Any]:
        return asdict(self)  # without the loaded player

    @cached_property
    def player(self) -> LoadedPlayer:
        """The loaded player."""
        if self.is_human:
            return HUMAN
        return load_player(
            self.source, simulations=self.simulations, refresh=self.refresh, allow_import=self.allow_import
        )

    @property
    def is_human(self) -> bool:
        """Whether a person plays."""
        return self.source.lower() == HUMAN

    @property
    def steps(self) -> int | None:
        """The steps that it was trained for, if it is an agent."""
        return self.player.steps if isinstance(self.player, TrainedAgent) else None

    @property
    def code(self) -> str | None:
        """The importable name of the user's function, if it is one."""
        return user_code.declare(self.source) if callable(self.player) else None

    @property
    def signature(self) -> object:
        """A value that changes when the player does: its policy file's checksum, or else its name."""
        path = saved_policy_of(self.player).path if isinstance(self.player, TrainedAgent) else None
        return read_header(path)["checksum"] if path else self.name


def make_entrants(
    names: Sequence[str],
    *,
    checkpoints: bool,
    min_step_gap: int = 1,
    simulations: int | None,
    allow_import: bool,
) -> list[Entrant]:
    """Return an entrant for each name. A repeated name gets a number.

    With `checkpoints`, a run folder gives several entrants: its latest policy, and earlier ones that are at
    least `min_step_gap` steps apart.
    """
    entrants = []
    for name in names:
        entrant = Entrant(name, name, simulations=simulations, allow_import=allow_import)
        agent, refresh = parse_blind_name(name)
        if checkpoints and not is_baseline_name(agent) and Path(agent).is_dir():
            entrants += [
                replace(entrant, name=f"{name}@{steps}", source=str(path), run=name, refresh=refresh)
                for steps, path in _checkpoints(RunFolder(Path(agent)), min_step_gap)
            ]
        else:
            entrants.append(entrant)
    if len(entrants) > MAX_ENTRANTS:
        raise InputError(f"A tournament takes at most {MAX_ENTRANTS} entrants, not {len(entrants):,}.")
    occurrences = Counter[str]()
    for index, entrant in enumerate(entrants):
        occurrences[entrant.name] += 1
        if occurrences[entrant.name] > 1:
            entrants[index] = replace(entrant, name=f"{entrant.name} ({occurrences[entrant.name]})")
    return entrants


def pairings(count: int, *, opponents: int | None, seed: int) -> list[tuple[int, int]]:
    """Return the pairs of entrants that play: all pairs, or enough that each has `opponents` opponents.

    In the second case the entrants form a random circle and play their nearest neighbours, which keeps all of
    them connected, as the ratings require.
    """
    if opponents is None or opponents >= count - 1:
        return list(combinations(range(count), 2))
    circle = np.random.default_rng(seed).permutation(count).tolist()
    pairs = set()
    for index, entrant in enumerate(circle):
        for distance in range(1, (opponents + 1) // 2 + 1):
            neighbour = circle[(index + distance) % count]
            pairs.add((min(entrant, neighbour), max(entrant, neighbour)))
    return sorted(pairs)


def _checkpoints(folder: RunFolder, min_step_gap: int) -> list[tuple[int, Path]]:
    """Return the steps and path of each selected policy of a run, oldest first."""
    folder.read_record()  # It raises a clear error if this is not a run.
    paths = {read_policy_steps(path): path for path in (*folder.kept_policies(), folder.latest_policy)}
    selected: list[int] = []
    for steps in sorted(paths, reverse=True):
        if not selected or selected[-1] - steps >= min_step_gap:
            selected.append(steps)
    return [(steps, paths[steps].absolute()) for steps in reversed(selected)]
