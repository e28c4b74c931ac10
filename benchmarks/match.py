"""100 games between a run and a fixed opponent."""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

from tasks import FIRST_SEED


def match(game: str, run: Path, opponent: str, *, simulations: int) -> dict[str, Any]:
    """Play 100 games between a run and an opponent, and return the run's results."""
    flags = ["--games", "100", "--simulations", str(simulations), "--seed", str(FIRST_SEED), "--json"]
    command = [sys.executable, "-m", "whyrl", "tournament", game, str(run), opponent, *flags]
    played = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)["matches"][0]
    return {key: played[key] for key in ("wins", "draws", "losses", "points", "distinct_games")}
