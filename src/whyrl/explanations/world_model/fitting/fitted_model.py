"""The record of everything that is learned about an environment in order to explain a policy in it."""

from dataclasses import dataclass

import numpy as np

from whyrl.causal.world_model.action_masks import ActionMaskModel
from whyrl.causal.world_model.diagnostics import OutputError
from whyrl.causal.world_model.ensemble import WorldModel
from whyrl.explanations.single_agent.answer import ModelQuality
from whyrl.explanations.world_model.conformal import Calibration
from whyrl.explanations.world_model.forecaster.model import Forecaster


@dataclass(frozen=True, kw_only=True)
class FittedModel:
    """A causal world model, its optional helper models, and what was measured while fitting it."""

    model: WorldModel
    mask_model: ActionMaskModel | None  # predicts the legal actions, if the observation does not show them
    forecaster: Forecaster | None  # If there is one, it imagines the rollouts in place of `model`.
    held_out_errors: dict[str, OutputError]
    noise_scales: list[float]  # [outputs]: factors that calibrate the std that the model predicts
    has_learned: bool  # whether the model predicts well enough to be believed
    is_stochastic: bool  # whether the environment is
    observed_time_limit: int | None  # where the environment was seen to truncate an episode by itself
    episode_steps_covered: int  # how far into an episode the collected data reaches
    known_inputs: np.ndarray  # [rows, inputs + 1]: states and actions that it was fitted to, and their blocks
    calibration: Calibration | None = None  # It is measured after the fit.

    @property
    def quality(self) -> ModelQuality:
        """The facts about the fit that an answer reports."""
        return ModelQuality(self.model.steps, self.held_out_errors, self.has_learned, self.is_stochastic)
