"""MuZero's loss (Schrittwieser et al. 2020, equation 1), with a consistency and a reconstruction term.

The model is unrolled for K steps, and each head is compared with its target at every step. The steps are
stacked along the batch axis, so `rows` is (K + 1) * batch for what a state predicts, and K * batch for what a
step predicts. The paper's L2 term is the optimizer's weight decay.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from whyrl.agents.muzero.batch import UnrollBatch
from whyrl.agents.muzero.policy import MuZeroPolicy, Unroll
from whyrl.agents.muzero.settings import MuZeroSettings
from whyrl.agents.muzero.support import Support
from whyrl.search.latent_edges import MIN_STD

# Targets lie in about [-1, 1], so squared errors are small beside cross-entropies.
_SQUARED_ERROR_WEIGHT = 10.0
_MIN_LATENT_VARIANCE = 0.1  # Dividing by less would push similar latent states to collapse into one.


class LossTerm(NamedTuple):
    """One head's loss at each unroll step. A term with K steps has no target at the root."""

    loss: Tensor  # [steps * batch], where steps is K + 1 or K
    mask: np.ndarray  # [steps, batch] bool: where there is a target
    weight: float = 1.0


def cross_entropy(logits: Tensor, target: Tensor) -> Tensor:
    """Return [rows]: the cross-entropy from the distributions `target` to `logits`, both [rows, classes]."""
    return -(logits.log_softmax(1) * target).sum(1)


def sampled_policy_loss(output: Tensor, actions: Tensor, target: Tensor) -> Tensor:
    """Return [rows]: a Gaussian policy's negative log-likelihood of `actions` [rows, samples, width].

    Each sample is weighted by its share `target` [rows, samples] of the search's policy.
    """
    mean, std = output.tanh()[:, None].chunk(2, 2)
    std = MIN_STD + (1 - MIN_STD) * (1 + std) / 2
    return (target * (((actions - mean) / std).square() / 2 + std.log()).sum(2)).sum(1)


def scalar_loss(output: Tensor, target: np.ndarray, support: Support) -> Tensor:
    """Return [rows]: the loss of a value or reward head's `output` [rows, bins] for `target` [rows]."""
    if support.num_bins == 1:
        return (output[:, 0] - output.new_tensor(target)).square() * _SQUARED_ERROR_WEIGHT
    return cross_entropy(output, torch.from_numpy(support.two_hot(target)).to(output.device))


def consistency_loss(latent: Tensor, target_latent: Tensor, variance: float) -> Tensor:
    """Return [rows]: the mean squared distance from unrolled latent states to those of the real observations.

    EfficientZero (Ye et al. 2021) uses a cosine similarity. Here the distance is divided by the `variance` of
    the targets, so that the model gains nothing by shrinking all its latent states.
    """
    squared_error = F.mse_loss(latent, target_latent, reduction="none")
    latent_axes = tuple(range(1, latent.ndim))
    return squared_error.mean(latent_axes) / max(variance, _MIN_LATENT_VARIANCE)


def reconstruction_loss(
    policy: MuZeroPolicy, latent: Tensor, obs: np.ndarray, gradient_scale: float
) -> Tensor:
    """Return [rows]: the mean squared error of the observations that the decoder reconstructs from `latent`.

    The decoder gets its whole gradient, while that of the latent states is multiplied by `gradient_scale`.
    """
    if gradient_scale != 1:
        latent = torch.lerp(latent.detach(), latent, gradient_scale)
    return F.mse_loss(policy.decode(latent), policy.decoder_target(obs), reduction="none").mean(1)


def loss_terms(
    policy: MuZeroPolicy, unroll: Unroll, batch: UnrollBatch, settings: MuZeroSettings
) -> dict[str, LossTerm]:
    """Return each term of the loss, by name, for the model's `unroll` along `batch`."""
    tensor, support = policy.network.tensor, policy.support

    # Illegal actions stay in the softmax: below the root, only the prior keeps a search away from them.
    target_policy = tensor(_apply_temperature(batch.policy, settings.policy_target_temperature))
    if batch.sampled_actions is None:
        policy_loss = cross_entropy(unroll.policy_logits, target_policy)
    else:
        policy_loss = sampled_policy_loss(
            unroll.policy_logits, tensor(batch.sampled_actions).flatten(0, 1), target_policy
        )
    value_loss = scalar_loss(unroll.value, batch.value.ravel() / policy.return_scale, support)
    reward_loss = scalar_loss(unroll.reward, batch.reward.ravel() / policy.reward_scale, support)
    terms = {
        "policy": LossTerm(policy_loss, np.asarray(batch.policy.any(-1))),
        "value": LossTerm(value_loss, batch.has_value, settings.value_weight),
        "reward": LossTerm(reward_loss, batch.has_value[:-1]),
    }

    if chance := unroll.chance:  # These two are Stochastic MuZero's.
        code_loss = F.cross_entropy(chance.code_logits, chance.code, reduction="none")
        afterstate_loss = scalar_loss(chance.value, batch.action_value.ravel() / policy.return_scale, support)
        terms["chance"] = LossTerm(code_loss, batch.has_value[:-1])
        terms["afterstate"] = LossTerm(afterstate_loss, batch.has_value[:-1], settings.value_weight)

    # The remaining terms are not in the paper.
    batch_size = batch.action.shape[1]
    obs = batch.obs.reshape(len(unroll.latent), -1)  # [(K + 1) * batch, observation size]
    if unroll.turn_logit is not None:  # Players need not alternate, so the model predicts who moves next.
        turn_passes = tensor(batch.turn_passes.reshape(-1, 1).astype(np.float32))
        turn_loss = F.binary_cross_entropy_with_logits(unroll.turn_logit, turn_passes, reduction="none")
        terms["turn"] = LossTerm(turn_loss[:, 0], batch.has_obs[1:])

    if settings.consistency_weight:
        target_latent = policy.represent(obs[batch_size:])  # an array, so no gradient flows into it
        variance = float(target_latent[:batch_size].var(0).mean())
        loss = consistency_loss(unroll.latent[batch_size:], policy.latent_tensor(target_latent), variance)
        terms["consistency"] = LossTerm(loss, batch.has_obs[1:], settings.consistency_weight)

    if settings.decoder:
        loss = reconstruction_loss(policy, unroll.latent, obs, settings.decoder_weight)
        terms["decoder"] = LossTerm(loss, batch.has_obs)
    return terms


def total_loss(terms: dict[str, LossTerm], importance_weight: np.ndarray, *, unroll_steps: int) -> Tensor:
    """Return the scalar loss: the sum of the terms, averaged over the batch with `importance_weight` [batch].

    As in the paper, the root has a weight of 1, and each of the K unrolled steps a weight of 1 / K.
    """
    sample_weight = (importance_weight / len(importance_weight)).astype(np.float32)
    weights = []
    for term in terms.values():
        step_weight = term.mask / np.float32(unroll_steps)  # [steps, batch]
        if len(step_weight) == unroll_steps + 1:
            step_weight[0] = term.mask[0]
        weights.append(step_weight * sample_weight * term.weight)
    losses = torch.cat([term.loss for term in terms.values()])
    return losses @ torch.from_numpy(np.concatenate(weights).ravel()).to(losses.device)


def _apply_temperature(policy: np.ndarray, temperature: float) -> np.ndarray:
    """Return [rows, actions]: `policy` to the power 1 / `temperature`, renormalised. Zero rows stay zero."""
    weights = policy.reshape(-1, policy.shape[-1]) ** np.float32(1 / temperature)
    return weights / np.maximum(weights.sum(1, keepdims=True), 1e-30)
