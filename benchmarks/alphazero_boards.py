"""AlphaZero's presets for Hex and Othello: trains one in runs/, then plays 100 games at 200 simulations.

python benchmarks/alphazero_boards.py [GAME...] [--threads N]
"""

import argparse
from pathlib import Path

from results_file import record
from tasks import FIRST_SEED
from whyrl_runs import measure_training, play_match

OPPONENTS = {"hex": "bot:mcts:1000", "othello": "mcts:1000"}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("games", nargs="*", metavar="GAME", help=", ".join(OPPONENTS))
    parser.add_argument("--threads", type=int, default=2)
    arguments = parser.parse_args()
    for name in arguments.games or OPPONENTS:
        folder = Path("runs", f"benchmark-{name}")
        command = ["alphazero", name, "--seed", str(FIRST_SEED), "--set", f"threads={arguments.threads}"]
        figures = {"seed": FIRST_SEED, "threads": arguments.threads, **measure_training(command, folder)}
        figures[OPPONENTS[name]] = play_match(name, folder, OPPONENTS[name], simulations=200)
        record("alphazero_boards", name, figures, peers=("open-spiel",))
