"""A world model of a log, which moves windows on and says how far it is from its data."""

from typing import Any, NamedTuple

import numpy as np

from whyrl.causal.logs.trajectories import model_inputs
from whyrl.causal.transitions import Transitions
from whyrl.causal.world_model.ensemble import Prediction, WorldModel
from whyrl.core.state import stateful
from whyrl.data.logs.history import History

_FAMILIAR_QUANTILE = 0.98
_MARGIN = 0.25  # of a variable's range: how far beyond it an imagined value may go
_HARD_BOUND_SHARE = 0.001  # of the steps, which must lie exactly on it
_CALIBRATION_ROWS = 5000


class ImaginedStep(NamedTuple):
    """What a model expects of one step from each window."""

    window: np.ndarray  # [rows, entries]
    reward: np.ndarray  # [rows] its mean
    terminated: np.ndarray  # [rows] bool
    uncertainty: np.ndarray  # [rows]: under 1 for all but a few of the logged steps


@stateful("model", "typical_disagreement", "familiar", "bounds", "is_hard_bound", "residuals")
class LogDynamics:
    """A world model with the variables of `Trajectories.schema`. Call `calibrate` once it has been fitted."""

    def __init__(self, model: WorldModel, history: History) -> None:
        self.model, self._history = model, history
        num_outputs = len(model.schema.outputs)
        self._is_discrete = np.array([bool(variable.num_classes) for variable in model.schema.outputs])
        self._is_real = np.array([variable.kind == "real" for variable in model.schema.outputs])
        self._moved: tuple[bytes, np.ndarray] | None = None  # keyed by the graph
        self.typical_disagreement = np.ones(num_outputs)
        self.familiar = 1.0
        self.bounds = np.zeros((2, history.num_states + 1))  # of the states and the reward, in the log
        self.is_hard_bound = np.zeros(self.bounds.shape, bool)  # as 0 is for a stock
        self.residuals = np.zeros((_CALIBRATION_ROWS, num_outputs))

    def calibrate(self, data: Transitions) -> None:
        """Note the range of the logged steps, their residuals, and how much the members disagree on them."""
        outputs = data.outputs[:, : self.bounds.shape[1]]
        self.bounds[:] = outputs.min(0), outputs.max(0)
        self.is_hard_bound[:] = (outputs == self.bounds[:, None]).sum(1) >= max(
            3, _HARD_BOUND_SHARE * len(outputs)
        )
        sample = data.select(self.model.loss_mask(data.outputs)[:, 0]).subsample(_CALIBRATION_ROWS)
        prediction = self.model.predict(sample.inputs)
        residuals = (sample.outputs - prediction.mean.mean(0)) / np.maximum(prediction.std.mean(0), 1e-300)
        self.residuals[:] = np.resize(
            np.where(self._is_real, residuals - residuals.mean(0), 0), self.residuals.shape
        )
        disagreement = self._disagreement(prediction)
        self.typical_disagreement[:] = disagreement.mean(0) + 1e-12
        self.familiar = (
            float(np.quantile((disagreement / self.typical_disagreement).mean(1), _FAMILIAR_QUANTILE)) or 1.0
        )

    def sample_noise(self, rng: np.random.Generator, *shape: int) -> np.ndarray:
        """Return noise [*shape, outputs] for `step`.

        That of real outputs is a logged step's, since a set-point that jumps is far from Gaussian.
        """
        residuals = self.residuals[rng.integers(len(self.residuals), size=shape)]
        return np.where(self._is_real, residuals, rng.standard_normal(residuals.shape))

    def step(
        self, windows: np.ndarray, actions: np.ndarray, members: np.ndarray, noise: np.ndarray
    ) -> ImaginedStep:
        """Sample each row's step from one ensemble member, with `noise` [rows, outputs] in stds."""
        history, rows = self._history, np.arange(len(windows))
        prediction = self.model.predict(model_inputs(history, windows, actions))
        own = Prediction(*(part[members, rows][None] for part in prediction))
        outputs = self.model.sample(own, noise[None])[0]
        (low, high), num_states = self.bounds, history.num_states
        # What no action can move, such as a set-point, stays within its range as it did in the log.
        may_leave = (self._is_moved_by_action() & ~self._is_discrete)[: num_states + 1] & ~self.is_hard_bound
        below, above = _MARGIN * (high - low) * may_leave
        values = np.column_stack((outputs[:, :num_states], own.mean[0, :, num_states])).clip(
            low - below, high + above
        )
        # Members that extrapolate along one straight line agree, so leaving the range counts too.
        beyond = (np.maximum(low - values, values - high) / np.maximum(_MARGIN * (high - low), 1e-300))[
            :, :num_states
        ]
        uncertainty = (self._disagreement(prediction) / self.typical_disagreement).mean(1) / self.familiar
        uncertainty = np.maximum(uncertainty, np.where(beyond > 0, 1 + 4 * beyond, 0).max(1))
        terminated = outputs[:, num_states + 1 :].any(1)
        return ImaginedStep(
            history.advance(windows, actions, values[:, :-1]), values[:, -1], terminated, uncertainty
        )

    def _is_moved_by_action(self) -> np.ndarray:
        """Return [outputs] bool: those that the graph leads to from an action."""
        history, edges = self._history, self.model.edges
        if self._moved is None or self._moved[0] != edges.tobytes():
            actions = np.arange(history.num_states, len(history.columns.inputs))
            column_of_input = model_inputs(history, history.sources, actions)
            is_moved: Any = np.zeros(len(edges), bool)
            for _ in range(history.num_states + 1):
                is_moved = edges[
                    :, np.append(is_moved[: history.num_states], np.ones(len(actions), bool))[column_of_input]
                ].any(1)
            self._moved = edges.tobytes(), is_moved
        return self._moved[1]

    def _disagreement(self, prediction: Prediction) -> np.ndarray:
        """Return [rows, outputs]: the std across members of a mean, or of class probabilities."""
        disagreement = prediction.mean.std(0)
        disagreement[:, self._is_discrete] = prediction.probabilities.std(0).sum(-1)
        return disagreement
