"""Who enters a tournament, and who meets whom."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from whyrl.config import user_code
from whyrl.config.player_names import is_baseline_name, parse_blind_name
from whyrl.core.errors import InputError
from whyrl.runs.files import read_header
from whyrl.runs.folder import RunFolder
from whyrl.runs.players import HUMAN, LoadedPlayer, load_player
from whyrl.runs.policy_file import read_policy_steps
from whyrl.runs.trained_agent import TrainedAgent, saved_policy_of

MAX_ENTRANTS = 500


@dataclass(frozen=True)
class Entrant:
    """It is opened where it plays, so it can be sent to another process."""

    name: str  # different for each
    source: str
    run: str | None = None  # whose checkpoint it is
    simulations: int | None = None
    refresh: int | None = None
    allow_import: bool = False

    def __getstate__(self) -> dict[str, Any]:
        return asdict(self)

    @cached_property
    def player(self) -> LoadedPlayer:
        if self.is_human:
            return HUMAN
        options = {
            "simulations": self.simulations,
            "refresh": self.refresh,
            "allow_import": self.allow_import,
        }
        return load_player(self.source, **options)  # type: ignore[arg-type]

    @property
    def is_human(self) -> bool:
        return self.source.lower() == HUMAN

    @property
    def steps(self) -> int | None:
        return self.player.steps if isinstance(self.player, TrainedAgent) else None

    @property
    def code(self) -> str | None:
        """Return the lasting name of the user's function that plays, if one does."""
        return None if isinstance(self.player, str | TrainedAgent) else user_code.declare(self.source)

    @property
    def signature(self) -> object:
        """It changes when the agent behind a name does."""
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
    """With `checkpoints`, a run folder enters as its latest policy and kept ones `least_gap` steps apart."""
    found: list[tuple[str, str, int | None, str | None]] = []
    for name in names:
        agent, refresh = parse_blind_name(name)
        if checkpoints and not is_baseline_name(agent) and Path(agent).is_dir():
            folder = RunFolder(Path(agent))
            folder.read()
            by_steps = {
                read_policy_steps(path): path for path in (*folder.kept_policies(), folder.latest_policy)
            }
            kept: list[int] = []
            for steps in sorted(by_steps, reverse=True):
                kept += [steps] * (not kept or kept[-1] - steps >= min_step_gap)
            found += [
                (f"{name}@{steps}", str(by_steps[steps].absolute()), refresh, name) for steps in kept[::-1]
            ]
        else:
            found.append((name, name, None, None))
    if len(found) > MAX_ENTRANTS:
        raise InputError(f"A tournament takes at most {MAX_ENTRANTS} entrants, not {len(found):,}.")
    entrants, seen = [], Counter[str]()
    for name, source, refresh, run in found:
        seen[name] += 1
        own_name = name if seen[name] == 1 else f"{name} ({seen[name]})"
        entrants.append(Entrant(own_name, source, run, simulations, refresh, allow_import))
    return entrants


def pairings(count: int, *, opponents: int | None, seed: int) -> list[tuple[int, int]]:
    """Everyone meets everyone, or at least `opponents` others.

    Sampled entrants sit in a random circle and meet their nearest neighbours, so that all are linked.
    """
    if opponents is None or opponents >= count - 1:
        return list(combinations(range(count), 2))
    circle = np.random.default_rng(seed).permutation(count).tolist()
    reach = range(1, (opponents + 1) // 2 + 1)
    pairs = ((circle[place], circle[(place + step) % count]) for place in range(count) for step in reach)
    return sorted({(min(pair), max(pair)) for pair in pairs})
