"""The IMAGEGYM environment of kaesve/muzero."""

from typing import Any

import gymnasium
import numpy as np
from PIL import Image

from whyrl.core.errors import InputError, short_repr

NAME = f"{__name__}:Rendered"
_IMAGE_SIZE = 96


class Rendered(gymnasium.ObservationWrapper):
    """A registered Gymnasium environment whose observation is its rendered frame."""

    def __init__(self, env_name: str) -> None:
        # Gymnasium would import the module in `module:ID`, and this argument may come from an untrusted run.
        if ":" in env_name:
            raise InputError(
                f"env_name should be a registered id, with no module, not {short_repr(env_name)}."
            )
        super().__init__(gymnasium.make(env_name, render_mode="rgb_array"))
        self.observation_space = gymnasium.spaces.Box(0, 255, (_IMAGE_SIZE, _IMAGE_SIZE, 3), np.uint8)

    def observation(self, observation: Any) -> np.ndarray:
        """Return the current frame, resized."""
        frame = Image.fromarray(np.asarray(self.render()))
        return np.asarray(frame.resize((_IMAGE_SIZE, _IMAGE_SIZE), Image.Resampling.BOX))
