"""Counts an agent's errors in Connect Four, with the perfect solver BitBully as the referee.

python benchmarks/connect_four.py [AGENT] [--simulations N] [--positions N] [--seed S]

A position is reached by random moves. It counts if a move can be wrong there, and none wins at once. An error
is a move that turns a win into a draw or a loss, or a draw into a loss.
"""

import argparse
import time
from collections.abc import Iterator
from itertools import islice

import bitbully
import numpy as np
from results_file import record
from tasks import FIRST_SEED

import whyrl
from whyrl.catalog.environments import find_environment
from whyrl.nets.threads import training_threads

STAGES = {"early": (2, 8), "middle": (8, 16), "late": (16, 30)}


def positions(low: int, high: int, seed: int) -> Iterator[tuple[np.ndarray, dict[int, int]]]:
    """Yield observations after `low` to `high` moves, each with the result of every move: 1, 0 or -1."""
    rng, solver, game = (
        np.random.default_rng([seed, low]),
        bitbully.BitBully(),
        find_environment("connect-four", {}).game,
    )
    while True:
        board, position = bitbully.Board(), game.start([0])
        for _ in range(rng.integers(low, high + 1)):
            move = int(rng.choice(board.legal_moves()))
            board.play(move)
            position, _ = game.play(position, np.array([move]))
            if board.is_game_over():
                break
        if not (board.is_game_over() or game.decisive_moves(position).max() > 0):
            results = {move: int(np.sign(score)) for move, score in solver.score_all_moves(board).items()}
            if len(set(results.values())) > 1:
                yield game.observe(position).observation[0], results


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("agent", nargs="?", default="zoo:connect-four")
    parser.add_argument("--simulations", type=int)
    parser.add_argument("--positions", type=int, default=300, help="of each stage")
    parser.add_argument("--seed", type=int, default=FIRST_SEED)
    arguments = parser.parse_args()
    agent, figures = whyrl.load(arguments.agent, simulations=arguments.simulations), {}
    for stage, (low, high) in STAGES.items():
        errors, seconds = [], []
        for observation, results in islice(positions(low, high, arguments.seed), arguments.positions):
            start = time.process_time()
            with training_threads(1):
                errors.append(results[int(agent.act(observation))] < max(results.values()))
            seconds.append(time.process_time() - start)
        figures[stage] = {
            "positions": len(errors),
            "errors": sum(errors),
            "seconds_per_move": round(float(np.median(seconds)), 3),
        }
    figures["simulations"] = agent.settings.play_simulations
    if arguments.agent == parser.get_default("agent") and arguments.seed == FIRST_SEED:
        record("connect_four", f"{figures['simulations']} simulations", figures, peers=("bitbully",))
    else:
        print(figures)
