"""A forecaster from many real steps of the policy, with a stray action now and then."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from whyrl.analysis.discovery.datasets import open_envs
from whyrl.causal.encoding import changes_slowly, skip_connection, target_mean_and_std
from whyrl.causal.transitions import Transitions
from whyrl.core.records import View
from whyrl.core.seeding import derive_seed
from whyrl.explanations.context import ExplainContext
from whyrl.explanations.world_model.forecaster.history import Recollection
from whyrl.explanations.world_model.forecaster.model import MEMBERS, Forecaster
from whyrl.nets.flat_parameters import FlatModule
from whyrl.nets.optimizer import Adam, warmup_cosine_decay
from whyrl.rollout.exploration import collect_transitions
from whyrl.viz.progress import ProgressDisplay

_MOST_COPIES, _EPISODES_OF_A_COPY, _RANDOM_SHARE = 64, 10, 0.02
_UPDATES, _BATCH, _ROWS_AT_ONCE = 3000, 256, 1024
_AFTER_A_STRAY = 8 / np.arange(1, 7) ** 2  # how much more often those steps are drawn
_WHEN_STILL, _STEPS_NEAR_AN_ENDING = 3, 30
# Whole returns carry the values far at first. Shorter ones then take out their noise.
_LAMBDAS = (1, 0.97, 0.95, 0.9, 0.9, 0.9, 0.9, 0.9)
_WEIGHT_OF_THE_TERMS = 0.1  # beside their sum, on which the verdict rests
_UNFINISHED = 0.01  # the last share of the steps, whose returns are cut short


class _Log(NamedTuple):
    """Rows take the copies in turn."""

    steps: Transitions
    preferred: np.ndarray  # [rows, inputs]: with the action that the policy wanted
    first: np.ndarray  # [time, copies] bool


def fitted_forecaster(
    forecaster: Forecaster,
    subject: ExplainContext,
    steps: int,
    rng: np.random.Generator,
    display: ProgressDisplay,
) -> Forecaster:
    fit = _Fit(forecaster, subject, _collect(subject, steps, forecaster.limit, display), rng, display)
    updates = subject.settings.model_updates or _UPDATES
    fit.dynamics(updates)
    fit.dangers(2 * updates // 3)
    fit.values(max(1, updates // 5))
    return forecaster


def _collect(subject: ExplainContext, steps: int, limit: int, display: ProgressDisplay) -> _Log:
    variables, wanted = subject.variables, list[np.ndarray]()
    num_envs = min(_MOST_COPIES, max(1, steps // (_EPISODES_OF_A_COPY * limit)))

    def act(view: View) -> np.ndarray:
        wanted.append(subject.policy.act(view))
        display.advance("collecting steps to forecast from", min(len(wanted) * num_envs / steps, 1))
        return wanted[-1].copy()

    seed = derive_seed(subject.settings.model_seed, "forecasting")
    with open_envs(
        subject.eval_setup,
        replace(subject.env_factory, max_episode_steps=limit),
        subject.env_spaces,
        num_envs,
    ) as env:
        num_envs = env.num_envs
        rows = collect_transitions(
            env, subject.env_spaces, steps=steps, seed=seed, player=act, epsilon=_RANDOM_SHARE
        )
    preferred = variables.make_inputs(variables.obs_to_state(rows.obs), np.concatenate(wanted))
    return _Log(
        variables.make_transitions(rows, num_envs=num_envs), preferred, rows.first.reshape(-1, num_envs)
    )


class _Fit:
    def __init__(
        self,
        forecaster: Forecaster,
        subject: ExplainContext,
        log: _Log,
        rng: np.random.Generator,
        display: ProgressDisplay,
    ) -> None:
        self._forecaster, self._subject, self._log = forecaster, subject, log
        self._rng, self._display = rng, display
        inputs, outputs, _ = log.steps
        self._ended = outputs[:, forecaster.endings].sum(1) > 0
        going = log.steps.select(~self._ended | self._ended.all())
        forecaster.code.fit(inputs)
        forecaster.carries[:] = changes_slowly(subject.schema, going)
        forecaster.centre[:], forecaster.spread[:] = target_mean_and_std(
            subject.schema.outputs, going.outputs - skip_connection(going.inputs, forecaster.carries)
        )
        past, elapsed = self._pasts()
        plain = forecaster.features(inputs, past, elapsed)[:, :-1].numpy()
        forecaster.feature_centre[:] = plain.mean(0, dtype=float)
        forecaster.feature_spread[:] = plain.std(0, dtype=float).clip(0.1)
        self._features = forecaster.features(inputs, past, elapsed)
        self._strayed = strayed = (log.preferred != inputs).any(1)
        self._if_not_strayed = forecaster.features(
            log.preferred[strayed], past.rows(strayed), elapsed[strayed]
        )
        # A why-not is about what follows a stray action, and stillness takes the most precision.
        self._interest = 1 + _smeared(strayed.reshape(log.first.shape), _AFTER_A_STRAY).ravel()
        self._interest *= 1 + _WHEN_STILL * (past.still[:, -2] > 0)

    def dynamics(self, updates: int) -> None:
        forecaster, (inputs, outputs, _) = self._forecaster, self._log.steps
        scaled = outputs - skip_connection(inputs, forecaster.carries) - forecaster.centre
        scaled /= np.where(forecaster.spread, forecaster.spread, 1)
        quantities = torch.from_numpy(scaled[:, forecaster.quantities]).float()
        choices = torch.from_numpy(scaled[:, forecaster.choices]).long()

        def loss(rows: Tensor) -> Tensor:
            log_weights, mean, std, log_probabilities = forecaster.mixture(self._features[rows])
            log_std, index = std.log(), choices[rows].mT[:, None, :, None].expand(-1, std.shape[1], -1, 1, -1)
            misfit = log_std + 0.5 * ((quantities[rows].mT[:, None] - mean) / std).square()
            likelihoods = log_weights - misfit.sum(2) + log_probabilities.gather(3, index).sum((2, 3))
            # As in the causal model: plain likelihood would neglect the rows that are hard to predict.
            weight = (0.5 * (likelihoods.softmax(1) * log_std.mean(2).nan_to_num()).sum(1)).detach().exp()
            return -(likelihoods.logsumexp(1) * weight).mean() / weight.mean()

        odds = self._interest * (~self._ended | self._ended.all())
        self._descend("steps", forecaster.dynamics, lambda _: loss, odds, updates=updates, rate=6e-3)

    def dangers(self, updates: int) -> None:
        forecaster, usual = self._forecaster, max(self._ended.mean(), 1e-9)
        forecaster.usual_log_danger = float(np.log(usual))
        if not self._ended.any():
            return
        backwards = self._ended.reshape(self._log.first.shape)[::-1]
        near = _smeared(backwards, 1 / np.arange(1, _STEPS_NEAR_AN_ENDING + 1))[::-1].ravel()
        odds = (1 + near / near.mean()) / 2
        weight = torch.from_numpy(1 / odds / usual).float()
        truth = torch.from_numpy(self._log.steps.outputs[:, forecaster.endings]).float()

        def loss(rows: Tensor) -> Tensor:
            logits = forecaster.danger_logits(self._features[rows])
            return binary_cross_entropy_with_logits(logits, truth[rows], weight[rows][..., None])

        self._descend("endings", forecaster.dangers, lambda _: loss, odds, updates=updates, rate=1e-2)

    def values(self, updates: int) -> None:
        forecaster, member = self._forecaster, torch.arange(MEMBERS)[:, None]
        paid = self._subject.variables.term_rewards(*self._log.steps[:2]).astype(np.float32)

        def loss_of(sweep: int) -> Callable[[Tensor], Tensor]:
            returns = self._returns(paid, _LAMBDAS[sweep])
            if not sweep:
                forecaster.value_scale = float(returns.sum(2).std()) or 1.0

            def loss(rows: Tensor) -> Tensor:
                error = (
                    forecaster.worth(self._features[rows]) - returns[rows, member]
                ) / forecaster.value_scale
                return (error.sum(2).square() + _WEIGHT_OF_THE_TERMS * error.square().sum(2)).mean()

            return loss

        odds = self._interest * (np.arange(len(paid)) <= (1 - _UNFINISHED) * len(paid))
        self._descend(
            "returns", forecaster.values, loss_of, odds, updates=updates, rate=5e-3, sweeps=len(_LAMBDAS)
        )

    def _returns(self, paid: np.ndarray, lambda_: float) -> Tensor:
        """[rows, members, terms]. Unless they are whole, they stop at a stray action."""
        first, strayed = self._log.first, self._strayed
        taken = np.zeros((len(paid), MEMBERS, paid.shape[1]), np.float32)
        preferred, trace = taken, np.ones(len(paid), np.float32)
        if lambda_ < 1:
            taken, trace = self._worth(self._features), lambda_ * trace * ~strayed
            preferred = taken.copy()
            preferred[strayed] = self._worth(self._if_not_strayed)
        taken, preferred, trace, paid = (
            part.reshape(*first.shape, *part.shape[1:])
            for part in (taken, preferred, trace[:, None, None], paid[:, None])
        )
        returns, discount = taken.copy(), np.float32(self._subject.gamma) * ~first[..., None, None]
        for time in range(len(first) - 1, 0, -1):
            later = preferred[time] + trace[time] * (returns[time] - taken[time])
            returns[time - 1] = paid[time - 1] + discount[time] * later
        return torch.from_numpy(returns).flatten(0, 1)

    @torch.no_grad()
    def _worth(self, features: Tensor) -> np.ndarray:
        parts = (part.expand(MEMBERS, -1, -1) for part in features.split(_ROWS_AT_ONCE))
        return np.concatenate([self._forecaster.worth(part).swapaxes(0, 1).numpy() for part in parts])

    def _pasts(self) -> tuple[Recollection, np.ndarray]:
        """Before each row: what is recollected, and the steps into its episode."""
        first, forecaster = self._log.first, self._forecaster
        inputs, outputs = (part.reshape(*first.shape, -1) for part in self._log.steps[:2])
        past, pasts, elapsed = forecaster.blank(first.shape[1]), [], np.zeros(first.shape)
        for time, begins in enumerate(first):
            pasts.append(past.forgetting(begins))
            past = forecaster.recollect(pasts[-1], inputs[time], outputs[time])
            elapsed[time] = (elapsed[time - 1] + 1) * ~begins
        return Recollection(*map(np.concatenate, zip(*pasts, strict=True))), elapsed.ravel()

    def _descend(
        self,
        what: str,
        network: FlatModule,
        loss_of: Callable[[int], Callable[[Tensor], Tensor]],
        odds: np.ndarray,
        *,
        updates: int,
        rate: float,
        sweeps: int = 1,
    ) -> None:
        """Each sweep has a loss of its own, and `updates` batches of rows that are drawn by their `odds`."""
        optimizer, total = Adam(network, epsilon=1e-8, weight_decay=0.01), sweeps * updates
        for sweep in range(sweeps):
            loss = loss_of(sweep)
            batches = self._rng.choice(len(odds), (updates, MEMBERS, _BATCH), p=odds / odds.sum())
            for done, rows in enumerate(torch.from_numpy(batches), sweep * updates):
                optimizer.step(
                    loss(rows), learning_rate=rate * warmup_cosine_decay(done, total), max_norm=1.0
                )
                self._display.advance(f"learning to forecast {what}", (done + 1) / total)


def _smeared(events: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """[time, copies]: each event adds the `weights` to its own step and the following."""
    return np.column_stack([np.convolve(column, weights)[: len(events)] for column in events.T])
