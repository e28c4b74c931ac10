"""The numbers in an observation, by name."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from whyrl.core.spaces.observations import ObservationLayout


class ObservedVariable(NamedTuple):
    """Where one number lies in the vector of a flat observation."""

    layout: ObservationLayout
    start: int
    one_hot_size: int = 0  # 0 unless it is discrete
    lowest: int = 0  # the value that the first entry of its one-hot group stands for

    def read(self, obs: np.ndarray) -> np.ndarray:
        """Return its values [batch] in the latest frame of `obs` [batch, frames * frame size]."""
        vector = self.layout.vector(obs[:, -self.layout.frame_size :])
        if not self.one_hot_size:
            return vector[:, self.start]
        return vector[:, self.start : self.start + self.one_hot_size].argmax(1) + self.lowest


def observed_variables(
    layout: ObservationLayout, declared: Sequence[str] = ()
) -> dict[str, ObservedVariable]:
    """Return each number outside the images, under its space's name for it and under any `declared` one."""
    variables = {}
    for part in layout.parts:
        for index, name in enumerate(part.leaf.entry_names("observation")):
            if part.one_hot is None:
                variables[name] = ObservedVariable(layout, part.entries.start + index)
            else:
                lowest, size, start = (int(column[index]) for column in part.one_hot)
                variables[name] = ObservedVariable(layout, start, size, lowest)
    if len(declared) != len(variables):
        return variables
    return dict(zip(declared, variables.values(), strict=True)) | variables
