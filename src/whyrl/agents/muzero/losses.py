"""The model unrolled through a lesson, and the loss of each of its heads at each step."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from whyrl.agents.muzero.batch import UnrollBatch
from whyrl.agents.muzero.networks import clip_latent, decoded_shapes
from whyrl.agents.muzero.policy import MuZeroPolicy, as_tensor
from whyrl.agents.muzero.settings import MuZeroSettings
from whyrl.agents.muzero.support import Support
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.search.latent_model import support_to_scalar

_LEAST_VARIANCE = 0.1  # Dividing by less would hurry latent states that are alike into being the same.


class Term(NamedTuple):
    """One head's losses. Those of a head with nothing to say of the root begin at step 1."""

    losses: Tensor  # [steps * batch]
    known: np.ndarray  # [steps, batch] bool
    weight: float = 1.0


class Unrolled(NamedTuple):
    terms: dict[str, Term]
    value: np.ndarray  # [K + 1, batch], in the environment's rewards
    reward: np.ndarray  # [K, batch]


class Unroller:
    def __init__(self, policy: MuZeroPolicy, env_spaces: Spaces, settings: MuZeroSettings) -> None:
        self._policy, self._network, self._env_spaces, self._settings = (
            policy,
            policy.network,
            env_spaces,
            settings,
        )
        self._support = Support(settings.support_size)

    def unroll(self, lesson: UnrollBatch) -> Unrolled:
        policy, network, settings, support = self._policy, self._network, self._settings, self._support
        latents, outcomes, dynamics = (
            [clip_latent(network.forward(lesson.obs[0])[0])],
            [],
            network.module["dynamics"],
        )
        for action in network.tensor(lesson.action):
            latent, outcome = dynamics(latents[-1], action)
            latents.append(latent)
            outcomes.append(outcome)
        states, outcome, actions = torch.cat(latents), torch.cat(outcomes), lesson.policy.shape[-1]
        logits, value = network.module["prediction"](states).split_with_sizes([actions, support.num_bins], 1)
        has_reward, real = lesson.has_value[:-1], np.asarray(lesson.policy.any(-1))
        reward = outcome
        terms = {}
        if self._env_spaces.num_players == 2:
            reward, passing = outcome.split_with_sizes([support.num_bins, 1], 1)
            passes = network.tensor(lesson.turn_passes.reshape(-1, 1).astype(np.float32))
            losses = nn.functional.binary_cross_entropy_with_logits(passing, passes, reduction="none")
            terms["turn"] = Term(losses[:, 0], lesson.has_obs[1:])
        value_losses = support.losses(value, lesson.value.ravel() / policy.return_scale)
        terms |= {
            # Illegal actions stay in the softmax: below the root, only the prior keeps the search off them.
            "policy": Term(
                (logits.log_softmax(1) * network.tensor(self._policy_target(lesson))).sum(1).neg(), real
            ),
            "value": Term(value_losses, lesson.has_value, settings.value_weight),
            "reward": Term(support.losses(reward, lesson.reward.ravel() / policy.reward_scale), has_reward),
        }
        if settings.consistency_weight:
            losses = self._inconsistency(states[len(latents[0]) :], lesson)
            terms["consistency"] = Term(losses, lesson.has_obs[1:], settings.consistency_weight)
        if settings.decoder:
            terms["decoder"] = Term(self.decoding_errors(states, lesson.obs), lesson.has_obs)
        return Unrolled(
            terms,
            self._numbers(value).reshape(lesson.value.shape) * policy.return_scale,
            self._numbers(reward).reshape(lesson.reward.shape) * policy.reward_scale,
        )

    def _policy_target(self, lesson: UnrollBatch) -> np.ndarray:
        target = lesson.policy.reshape(-1, lesson.policy.shape[-1]) ** np.float32(
            1 / self._settings.policy_target_temperature
        )
        return target / np.maximum(target.sum(1, keepdims=True), 1e-30)

    def _inconsistency(self, unrolled: Tensor, lesson: UnrollBatch) -> Tensor:
        """As a share of the latent states' variance, so that shrinking them all gains nothing."""
        real = self._policy.represent(lesson.obs[1:].reshape(len(unrolled), -1))
        variance = max(float(real[: lesson.obs.shape[1]].var(0).mean()), _LEAST_VARIANCE)
        errors = nn.functional.mse_loss(unrolled, as_tensor(self._network, real), reduction="none")
        return errors.mean(tuple(range(1, errors.ndim))) / variance

    def decoding_errors(self, states: Tensor, obs: np.ndarray) -> Tensor:
        """The decoder gets its whole gradient, and the latent states `decoder_weight` of theirs."""
        if (weight := self._settings.decoder_weight) != 1:
            states = torch.lerp(states.detach(), states, weight)
        target = self._decoding_target(obs.reshape(len(states), -1))
        return nn.functional.mse_loss(self._network.module["decoder"](states), target, reduction="none").mean(
            1
        )

    def _decoding_target(self, obs: np.ndarray) -> Tensor:
        network, layout, parts = self._network, self._env_spaces.observations, []
        for image, (channels, *size) in zip(layout.images, decoded_shapes(self._env_spaces), strict=True):
            latest = network.scaled_pixels(obs, image)[:, -channels:]
            parts.append(nn.functional.adaptive_avg_pool2d(latest, size).flatten(1))  # type: ignore[arg-type]
        if layout.vector_size:
            parts.append(
                network.tensor(network.normalizer.apply(layout.vector(obs))[:, -len(layout.names) :])
            )
        return torch.cat(parts, 1)

    def _numbers(self, output: Tensor) -> np.ndarray:
        return support_to_scalar(output.detach().contiguous().cpu().numpy(), 0, self._support.bins)


def step_weights(term: Term, *, unroll_steps: int) -> np.ndarray:
    """[steps, batch]: the root counts as much as all the steps after it."""
    weights = term.known / np.float32(unroll_steps)
    if len(weights) > unroll_steps:
        weights[0] = term.known[0]
    return weights
