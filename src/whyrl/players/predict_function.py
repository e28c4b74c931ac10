"""A model with Stable-Baselines3's method `predict`, as a function from an observation to an action."""

from typing import Any

import numpy as np

from whyrl.core.errors import InputError


class PredictFunction:
    """Calls `model.predict` without exploration, after any normalisation that the model was trained with."""

    def __init__(self, model: Any) -> None:
        if hasattr(getattr(model, "policy", None), "lstm_actor"):
            raise InputError(
                "This model is recurrent. Give a function that passes its state from one call to the next."
            )
        self.model, self.__name__ = model, type(model).__name__
        self.normalizer = getattr(model, "get_vec_normalize_env", lambda: None)()

    def weights(self) -> dict[str, np.ndarray]:
        """Return the arrays of the model's policy, if it is a PyTorch module."""
        state: dict[str, Any] = getattr(getattr(self.model, "policy", None), "state_dict", dict)()
        return {name: tensor.cpu().numpy() for name, tensor in state.items()}

    def __call__(self, observation: Any) -> Any:
        """Return the action for one observation, or the actions for a batch."""
        if self.normalizer is not None:
            observation = self.normalizer.normalize_obs(observation)
        action = self.model.predict(observation, deterministic=True)[0]
        return action.item() if getattr(action, "shape", None) == () else action
