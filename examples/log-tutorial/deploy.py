"""Runs the exported policy on the kiln, without whyrl, beside the controller that wrote the log."""

import numpy as np
import onnxruntime
from kiln import Kiln, Row, operator

session = onnxruntime.InferenceSession("kiln.onnx")
memory_width = next(port.shape[1] for port in session.get_inputs() if port.name == "memory")
memory = np.zeros((1, memory_width), np.float32)  # Start from zeros, and again after any gap.


def policy(row: Row) -> Row:
    """Return the gas that the exported policy sets, and keep its memory for the next row."""
    global memory
    inputs = {f"observation.{name}": np.array([value]) for name, value in row.items()}
    gas, memory = session.run(["action.Gas", "next_memory"], inputs | {"memory": memory})
    return {"Gas": float(gas[0])}


costs = {}
for controller in (operator, policy):
    kiln = Kiln(seed=7)
    costs[controller.__name__] = np.mean([kiln.step(controller(kiln.readings())["Gas"]) for _ in range(2000)])
    print(f"{controller.__name__}: {costs[controller.__name__]:.2f} a minute")
