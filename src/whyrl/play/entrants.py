"""Who enters a tournament, and who meets whom."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

import numpy as np

from whyrl.core.errors import InputError
from whyrl.core.player_names import is_fixed_player, split_blind
from whyrl.runs.folder import RunFolder
from whyrl.runs.players import OpenPlayer, open_player
from whyrl.runs.policy_file import read_policy_steps
from whyrl.runs.trained_agent import TrainedAgent

MOST_ENTRANTS = 500


@dataclass(frozen=True)
class Entrant:
    name: str  # different for each
    player: OpenPlayer
    run: str | None = None  # whose checkpoint it is

    @property
    def steps(self) -> int | None:
        return self.player.steps if isinstance(self.player, TrainedAgent) else None


def enter(
    names: Sequence[str], *, checkpoints: bool, simulations: int | None, allow_import: bool
) -> list[Entrant]:
    """With `checkpoints`, a run folder enters as each of its kept policies."""
    found: list[tuple[str, str | Path, int | None, str | None]] = []
    for name in names:
        agent, refresh = split_blind(name)
        if checkpoints and not is_fixed_player(agent) and Path(agent).is_dir():
            folder = RunFolder(Path(agent))
            folder.read()
            by_steps = {
                read_policy_steps(path): path for path in (*folder.kept_policies(), folder.latest_policy)
            }
            found += [(f"{name}@{steps}", path, refresh, name) for steps, path in sorted(by_steps.items())]
        else:
            found.append((name, name, None, None))
    if len(found) > MOST_ENTRANTS:
        raise InputError(f"A tournament takes at most {MOST_ENTRANTS} entrants, not {len(found):,}.")
    entrants, seen = [], Counter[str]()
    for name, player, refresh, run in found:
        seen[name] += 1
        opened = open_player(player, simulations=simulations, refresh=refresh, allow_import=allow_import)
        entrants.append(Entrant(name if seen[name] == 1 else f"{name} ({seen[name]})", opened, run))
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
