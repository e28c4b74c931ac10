"""Measures the reading of a large log, and the lagged graphs found in logs, beside Tigramite's PCMCI.

python benchmarks/logs.py [reading|graphs|graphs-pcmci]...
"""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv
from results_file import record_each_seed

import whyrl

STATES, ACTIONS, ROWS, MAX_DELAY, SEARCHED_DELAY = 6, 2, 5000, 12, 20
NAMES = [*(f"x{index}" for index in range(STATES)), *(f"action{index}" for index in range(ACTIONS))]
Edges = set[tuple[str, str, int]]  # the child, the parent and its delay

READER = """
import json, resource, sys, time
start = time.perf_counter()
from whyrl.data.logs.log import LogSettings, read_log
rows = len(read_log(sys.argv[1], LogSettings()).continues)
seconds, peak = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
print(json.dumps({"rows": rows, "seconds": round(seconds, 1), "gigabytes": round(peak * 1024 / 1e9, 2)}))
"""


def reading(seed: int) -> dict[str, Any]:
    """Return the time and the memory that a new process takes to read 5 million rows of 50 columns."""
    rng, block = np.random.default_rng(seed), 100_000
    values = {f"sensor{index}": rng.normal(100, 20, block).round(3).astype(str) for index in range(49)}
    values["sensor7"][::1000] = "Bad"
    cells = pa.table(values)
    with tempfile.TemporaryDirectory() as folder:
        path, options = Path(folder, "log.csv"), partial(csv.WriteOptions, quoting_style="none")
        with path.open("wb") as file:
            for first in range(0, 5_000_000, block):
                times = pa.array(np.datetime64("2024-01-01T00:00:00") + 10 * np.arange(first, first + block))
                csv.write_csv(cells.add_column(0, "time", times), file, options(include_header=not first))
        output = subprocess.run([sys.executable, "-c", READER, path], check=True, capture_output=True).stdout
        return json.loads(output) | {"file_gigabytes": round(path.stat().st_size / 1e9, 2)}


def plant(seed: int) -> tuple[pd.DataFrame, Edges]:
    """Return the log of a random plant in raw units, and its edges. Half of the effects saturate.

    Each state depends on itself and on two other variables. The actions drift, and react to a state.
    """
    rng = np.random.default_rng(seed)
    links = [
        (child, parent, int(rng.integers(MAX_DELAY + 1) * (rng.random() < 0.6)))
        for child in range(STATES)
        for parent in rng.choice(np.delete(np.arange(len(NAMES)), child), 2, replace=False).tolist()
    ]
    gains = rng.uniform(0.15, 0.5, len(links)) * rng.choice((-1, 1), len(links))
    # Only effects from a later variable are linear, so that every loop is bounded.
    saturates = [parent < child or rng.random() < 0.25 for child, parent, _ in links]
    decay, watched = rng.uniform(0.4, 0.9, STATES), rng.integers(STATES, size=ACTIONS)
    values = 0.3 * rng.standard_normal((ROWS + 200, len(NAMES)))
    for row in range(MAX_DELAY, len(values) - 1):
        values[row, STATES:] += 0.8 * values[row - 1, STATES:] - 0.2 * np.tanh(values[row, watched])
        values[row + 1, :STATES] += decay * values[row, :STATES]
        for (child, parent, delay), gain, is_bounded in zip(links, gains, saturates, strict=True):
            cause = values[row - delay, parent]
            values[row + 1, child] += gain * (np.tanh(cause) if is_bounded else cause)
    scales = 10 ** rng.uniform(-2, 3, len(NAMES))
    frame = pd.DataFrame((values[199:-1] + rng.uniform(-50, 50, len(NAMES))) * scales, columns=NAMES)
    edges = {(NAMES[child], NAMES[parent], delay) for child, parent, delay in links}
    return frame, edges | {(name, name, 0) for name in NAMES[:STATES]}


def by_whyrl(frame: pd.DataFrame) -> Edges:
    """Return the edges that `whyrl.discover` finds with its defaults."""
    with tempfile.TemporaryDirectory() as folder:
        graph = whyrl.discover(data=frame, out=folder, progress=False).graph
    parts = ((child[:-1], *parent.rstrip("]").partition("[t-")) for child in graph for parent in graph[child])
    return {(child, parent, int(delay or 0)) for child, parent, _, delay in parts}


def by_pcmci(frame: pd.DataFrame) -> Edges:
    """Return the edges into states by PCMCI with partial correlation, at a false discovery rate of 1%."""
    from tigramite.data_processing import DataFrame
    from tigramite.independence_tests.parcorr import ParCorr
    from tigramite.pcmci import PCMCI

    # The action of a row acts on the next row, which PCMCI calls a lag of 1.
    pcmci = PCMCI(DataFrame(frame.to_numpy()), ParCorr())
    result = pcmci.run_pcmci(
        tau_min=1, tau_max=SEARCHED_DELAY + 1, pc_alpha=0.05, alpha_level=0.01, fdr_method="fdr_bh"
    )
    found = np.argwhere(result["graph"] == "-->").tolist()
    return {(NAMES[child], NAMES[parent], lag - 1) for parent, child, lag in found if child < STATES}


def graphs(method: Callable[[pd.DataFrame], Edges], seed: int) -> dict[str, Any]:
    """Return a method's F1 on one plant, where an edge counts only with its exact delay."""
    frame, true = plant(seed)
    start = time.perf_counter()
    found = method(frame)
    return {
        "f1": round(2 * len(found & true) / (len(found) + len(true)), 3),
        "false": len(found - true),
        "missed": len(true - found),
        "seconds": round(time.perf_counter() - start, 1),
    }


TASKS = {
    "reading": (reading, 1),
    "graphs": (partial(graphs, by_whyrl), 10),
    "graphs-pcmci": (partial(graphs, by_pcmci), 10),
}

if __name__ == "__main__":
    record_each_seed("logs", TASKS, peers=("pyarrow", "tigramite"))
