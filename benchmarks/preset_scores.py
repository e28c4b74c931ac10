"""The final score of each preset, on Gymnasium's own environment.

python benchmarks/preset_scores.py [ALGO-ENV...]
"""

import sys

from results_file import record
from tasks import TASKS, UNTIMED_TASKS
from whyrl_presets import final_scores

WITHOUT_PRESET = ("sac-hopper", "sac-slow-pendulum")

if __name__ == "__main__":
    every_task = TASKS | UNTIMED_TASKS
    for name in sys.argv[1:] or [name for name in every_task if name not in WITHOUT_PRESET]:
        record(
            "preset_scores", name, [final_scores(every_task[name], seed) for seed in every_task[name].seeds]
        )
