"""A drying kiln that stands in for your process. Run this file to write its log, kiln.csv."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

Row = dict[str, float]
DELAY = 3  # minutes from a change of the gas valve to its effect


class Kiln:
    """Wet grain should leave with 14% of moisture. Gas costs money, and so does a miss."""

    def __init__(self, seed: int) -> None:
        self.rng = np.random.default_rng(seed)
        self.inlet, self.outlet, self.valves = 22.0, 14.0, [40.0] * DELAY

    def readings(self) -> Row:
        """Return what the sensors show."""
        return {"Inlet": self.inlet, "Outlet": self.outlet}

    def step(self, gas: float) -> float:
        """Advance by a minute, and return that minute's cost."""
        self.valves.append(gas)
        dried = self.inlet - 0.2 * self.valves.pop(0)
        self.outlet += 0.25 * (dried - self.outlet) + self.rng.normal(0, 0.05)
        self.inlet += 0.02 * (22 - self.inlet) + self.rng.normal(0, 0.3)
        return abs(self.outlet - 14) + 0.002 * gas


def operator(row: Row) -> Row:
    """Return the gas that today's controller sets. It ignores how wet the incoming grain is."""
    return {"Gas": 40 + 2 * (row["Outlet"] - 14)}


def write_log(minutes: int) -> None:
    """Write kiln.csv as a plant's historian might, with a spare sensor, bad readings and an outage."""
    kiln, rng, rows = Kiln(seed=0), np.random.default_rng(1), []
    for time in pd.date_range("2025-09-13", periods=minutes, freq="min"):
        row = kiln.readings()
        gas = float(np.clip(operator(row)["Gas"] + rng.normal(0, 6), 0, 100))
        spare = row["Outlet"] + rng.normal(0, 0.01)
        rows.append({"Time": time, **row, "Outlet B": spare, "Gas": gas, "Cost": kiln.step(gas)})
    log = pd.DataFrame(rows).drop(index=range(minutes // 2, minutes // 2 + 90))
    log.loc[rng.random(len(log)) < 0.002, "Inlet"] = None
    with Path("kiln.csv").open("w", newline="") as file:
        file.write("Kiln 2, export of the historian\n\n")
        options = {"sep": ";", "decimal": ",", "na_rep": "Bad", "float_format": "%.3f", "index": False}
        log[::-1].to_csv(file, date_format="%d.%m.%Y %H:%M", **options)


if __name__ == "__main__":
    write_log(int(sys.argv[1]) if len(sys.argv) > 1 else 20_000)
