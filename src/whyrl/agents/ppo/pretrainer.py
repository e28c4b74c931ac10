"""PPO's use of a demonstration: the actor clones the controller, and the critic first learns its value."""

import numpy as np
from torch import Tensor

from whyrl.agents.imitation import Imitation, ImitationBatch
from whyrl.agents.ppo.losses import imitation_loss, value_loss
from whyrl.agents.ppo.policy import PPOPolicy
from whyrl.agents.ppo.settings import PPOSettings
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.nets.distributions import evaluate_actions
from whyrl.nets.loss_minimizer import LossMinimizer
from whyrl.nets.optimizer import Adam

_VALUE_N_STEP = 20  # about as far as GAE looks ahead


class Pretrainer:
    """Makes and pretrains PPO's `imitation`. A demonstration is off-policy, so no policy gradient uses it."""

    def __init__(self, env_spaces: Spaces, settings: PPOSettings, policy: PPOPolicy, optimizer: Adam) -> None:
        self._settings, self._actions, self._policy = settings, env_spaces.actions, policy
        self._critic_minimizer = LossMinimizer(policy.network, optimizer, self._critic_loss, None)
        self.imitation = Imitation(
            env_spaces, settings, LossMinimizer(policy.network, optimizer, self._actor_loss, None)
        )

    def update(self, rng: np.random.Generator, learning_rate: float) -> None:
        """Take a gradient step of the actor and one of the critic."""
        settings, policy = self._settings, self._policy
        self.imitation.update(rng, learning_rate)
        batch = self.imitation.sample(settings.batch_size, rng, n_step=_VALUE_N_STEP)
        target = batch.reward / policy.return_scale + batch.discount * policy.value(batch.next_obs)
        self._critic_minimizer.step(
            batch.obs,
            target.astype(np.float32),
            learning_rate=learning_rate,
            max_norm=settings.max_grad_norm,
            report=False,
        )

    def _actor_loss(self, outputs: list[Tensor], batch: ImitationBatch) -> dict[str, Tensor]:
        actor_output, _, log_std = outputs
        tensor = self._policy.network.tensor
        # A perfect copy would shrink the std to nothing, and stop exploring.
        log_probability, entropy = evaluate_actions(
            self._actions, actor_output, tensor(batch.legal), log_std.detach(), tensor(batch.label)
        )
        return {"imitation_loss": batch.weight * imitation_loss(log_probability, entropy)}

    def _critic_loss(self, outputs: list[Tensor], target: np.ndarray) -> dict[str, Tensor]:
        return {"value_loss": value_loss(outputs[1][:, 0], self._policy.network.tensor(target))}
