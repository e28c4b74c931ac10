"""Their IMAGEGYM: a Gymnasium environment, observed as its rendered frame."""

from typing import Any

import gymnasium
import numpy as np
from PIL import Image

from whyrl.core.errors import InputError, short_repr

NAME = f"{__name__}:Rendered"
_SIDE = 96


class Rendered(gymnasium.ObservationWrapper):
    def __init__(self, env_name: str) -> None:
        if ":" in env_name:  # Gymnasium would import that module, and a stranger's run sets this argument.
            raise InputError(
                f"env_name should be a registered id, with no module, not {short_repr(env_name)}."
            )
        super().__init__(gymnasium.make(env_name, render_mode="rgb_array"))
        self.observation_space = gymnasium.spaces.Box(0, 255, (_SIDE, _SIDE, 3), np.uint8)

    def observation(self, observation: Any) -> np.ndarray:
        frame = Image.fromarray(np.asarray(self.render()))
        return np.asarray(frame.resize((_SIDE, _SIDE), Image.Resampling.BOX))
