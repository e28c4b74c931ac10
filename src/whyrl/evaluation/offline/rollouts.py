"""The first estimator: rollouts in a bootstrapped ensemble of dynamics models."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from whyrl.causal.logs.dynamics import LogDynamics
from whyrl.causal.logs.trajectories import Trajectories
from whyrl.core.intervals import t_critical_value
from whyrl.evaluation.offline.behaviour import BehaviourModel
from whyrl.evaluation.offline.ensembles import fit_dynamics
from whyrl.evaluation.offline.players import WindowPlayer

ENSEMBLE_SIZE = 5
_UPDATES = (500, 3000)  # the fewest and the most
_CHECK_ACTIONS_EVERY = 5  # steps


def margin_of(model_error: float, sampling_error: float) -> float:
    """Return half the width of a 90% interval, from the errors that `Imagined.mean_and_errors` gives."""
    return math.hypot(t_critical_value(0.9, ENSEMBLE_SIZE - 1) * model_error, 1.7 * sampling_error)


class Imagined(NamedTuple):
    """Rollouts in the model. Each start has `ENSEMBLE_SIZE` of them in a row, one in each member."""

    state: np.ndarray  # [rollouts, steps + 1, state columns] codes
    action: np.ndarray  # [rollouts, steps, action columns] codes
    reward: np.ndarray  # [rollouts, steps], 0 after a termination
    is_alive: np.ndarray  # [rollouts, steps] bool
    is_unfamiliar: np.ndarray  # [rollouts, steps] bool: the model is unsure of the step
    is_unseen: np.ndarray  # [rollouts, steps] bool: the logged policy hardly took that action there

    def member_means(self, values: np.ndarray) -> np.ndarray:
        """Return [members, ...]: the mean of `values` [rollouts, ...] over each member's rollouts."""
        return values.reshape(-1, ENSEMBLE_SIZE, *values.shape[1:]).mean(0)

    def mean_and_errors(self, values: np.ndarray) -> tuple[float, float, float]:
        """Return the mean of `values` [rollouts], its std across members, and its Monte Carlo error."""
        table = values.reshape(-1, ENSEMBLE_SIZE)
        return (
            float(table.mean()),
            float(table.mean(0).std(ddof=1)),
            float(table.mean(1).std(ddof=1) / len(table) ** 0.5),
        )

    def share(self, flags: np.ndarray, discounts: np.ndarray) -> float:
        """Return the discounted share of the steps that have a flag."""
        return float(((flags & self.is_alive) @ discounts).sum() / (self.is_alive @ discounts).sum())


class ModelRollouts:
    """Fits the dynamics and the logged policy to some steps, and plays players in that model."""

    def __init__(
        self, trajectories: Trajectories, steps: np.ndarray, blocks: np.ndarray, rng: np.random.Generator
    ) -> None:
        self._history, updates = trajectories.history, int(np.clip(len(steps) // 5, *_UPDATES))
        data = trajectories.transitions(steps)
        model = fit_dynamics(trajectories.schema, data, blocks, rng, size=ENSEMBLE_SIZE, updates=updates)
        self.dynamics = LogDynamics(model, self._history)
        self.dynamics.calibrate(data)
        self.behaviour = BehaviourModel(trajectories, steps, rng, updates=updates // 2)

    def play(
        self,
        player: WindowPlayer | None,
        windows: np.ndarray,
        horizon: int,
        seed: int,
        *,
        first_action: np.ndarray | None = None,
    ) -> Imagined:
        """Play from each window in every member, with the same noise. None is the logged policy."""
        rng = np.random.default_rng(seed)
        noise = self.dynamics.sample_noise(rng, len(windows), horizon).swapaxes(0, 1).repeat(ENSEMBLE_SIZE, 1)
        windows = windows.repeat(ENSEMBLE_SIZE, 0)
        members = np.arange(len(windows)) % ENSEMBLE_SIZE
        if player is None:
            return self._play(
                lambda each: self.behaviour.sample(each, rng, repeats=ENSEMBLE_SIZE),
                windows,
                members,
                noise,
                first_action,
            )
        parts = []
        for rows in np.split(np.arange(len(windows)), len(windows) if player.has_memory else 1):
            player.reset()
            parts.append(self._play(player.act, windows[rows], members[rows], noise[:, rows], first_action))
        return Imagined(*map(np.concatenate, zip(*parts, strict=True)))

    def _play(
        self,
        act: Callable[[np.ndarray], np.ndarray],
        windows: np.ndarray,
        members: np.ndarray,
        noise: np.ndarray,
        first_action: np.ndarray | None,
    ) -> Imagined:
        history, shape = self._history, (len(windows), len(noise))
        result = Imagined(
            np.zeros((shape[0], shape[1] + 1, history.num_states)),
            np.zeros((*shape, len(history.columns.action))),
            np.zeros(shape),
            *np.zeros((3, *shape), bool),
        )
        typical = np.array([column.typical for column in history.columns.action])
        is_alive, result.state[:, 0] = np.ones(len(windows), bool), windows[:, : history.num_states]
        for time, step_noise in enumerate(noise):
            chosen = act(windows)
            if time == 0 and first_action is not None:
                chosen = np.broadcast_to(first_action, chosen.shape)
            actions = np.where(np.isnan(chosen), typical, chosen)
            if time % _CHECK_ACTIONS_EVERY == 0:
                is_unseen = self.behaviour.is_unseen(windows, actions)
            step = self.dynamics.step(windows, actions, members, step_noise)
            result.is_alive[:, time], result.is_unfamiliar[:, time] = is_alive, step.uncertainty > 1
            result.is_unseen[:, time] = is_unseen | np.isnan(chosen).any(1)
            result.action[:, time], result.reward[:, time] = actions, step.reward * is_alive
            windows = np.where(is_alive[:, None], step.window, windows)
            result.state[:, time + 1] = windows[:, : history.num_states]
            is_alive = is_alive & ~step.terminated
            if not is_alive.any():
                result.state[:, time + 2 :] = result.state[:, time + 1, None]
                break
        return result
