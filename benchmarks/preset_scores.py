"""The final score of each preset, on Gymnasium's own environment.

python benchmarks/preset_scores.py [ALGO-ENV...]
"""

import sys

from results_file import record
from tasks import TASKS, UNTIMED_TASKS
from whyrl_presets import final_scores

TOO_LONG = ("sac-hopper", "sac-slow-pendulum")  # to train to the end by default

if __name__ == "__main__":
    every_task = TASKS | UNTIMED_TASKS
    for name in sys.argv[1:] or [name for name in every_task if name not in TOO_LONG]:
        record(
            "preset_scores", name, [final_scores(every_task[name], seed) for seed in every_task[name].seeds]
        )
