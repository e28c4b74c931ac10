"""AlphaZero's presets for the larger boards: trains one in runs/, then plays 100 games at 200 simulations.

python benchmarks/alphazero_boards.py [GAME...] [--threads N]
"""

import argparse
from pathlib import Path

from match import match
from peak_memory import train_and_weigh
from results_file import record
from tasks import FIRST_SEED

OPPONENTS = {
    "connect-four": ("bot:mcts:1000", "bot:mcts:20000"),
    "hex": ("bot:mcts:1000",),
    "othello": ("mcts:1000",),
}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("games", nargs="*", metavar="GAME", help=", ".join(OPPONENTS))
    parser.add_argument("--threads", type=int, default=2)
    arguments = parser.parse_args()
    for name in arguments.games or OPPONENTS:
        folder = Path("runs", f"benchmark-{name}")
        command = ["alphazero", name, "--seed", str(FIRST_SEED), "--set", f"threads={arguments.threads}"]
        figures = {"seed": FIRST_SEED, "threads": arguments.threads, **train_and_weigh(command, folder)}
        for player in OPPONENTS[name]:
            figures[player] = match(name, folder, player, simulations=200)
            record("alphazero_boards", name, figures, peers=("open-spiel",))
