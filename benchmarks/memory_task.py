"""Agents with and without a memory on examples/corridor.py, where remembering earns 1 and guessing 0.

python benchmarks/memory_task.py
"""

import tempfile
from pathlib import Path

from results_file import record
from tasks import report_seeds

import whyrl

CORRIDOR = f"{Path(__file__).parent.parent / 'examples' / 'corridor.py'}:Corridor"
STEPS = 40_000
AGENTS = {
    "attention-dqn": ("attention-dqn", {}),
    "dqn": ("dqn", {}),
    "ppo with a GRU": ("ppo", {"rnn_hidden_size": 64}),
    "ppo": ("ppo", {}),
}

if __name__ == "__main__":
    for name, (algorithm, settings) in AGENTS.items():
        figures = {}
        for seed in report_seeds(3):
            with tempfile.TemporaryDirectory() as folder:
                run = whyrl.train(
                    algorithm, CORRIDOR, settings=settings, steps=STEPS, seed=seed, out=folder, progress=False
                )
                score = whyrl.evaluate(run.path, episodes=1000, seed=seed).mean_return
            figures[seed] = {"score": score, "train_seconds": round(run.train_seconds, 1)}
        record("memory_task", name, figures)
