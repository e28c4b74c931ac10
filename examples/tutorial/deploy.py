"""Runs the exported policy against the plant. It needs onnxruntime, and neither whyrl nor PyTorch."""

import numpy as np
import onnxruntime
from plant import Held

session = onnxruntime.InferenceSession("vat.onnx")


def control(readings: dict, action_mask: list[bool]) -> int:
    """Return the policy's action for one set of readings and the action mask."""
    inputs = {
        f"observation.{part}.{name}": np.array([value])
        for part, values in readings.items()
        for name, value in values.items()
    }
    (action,) = session.run(["action"], inputs | {"action_mask": np.array([action_mask])})
    return int(action[0])


plant, total, truncated = Held(target=291), 0.0, False
readings, _ = plant.reset(seed=0)
while not truncated:
    readings, reward, _, truncated, _ = plant.step(control(readings, plant.unwrapped.action_masks()))
    total += reward
print(f"Return: {total:.3f}")
