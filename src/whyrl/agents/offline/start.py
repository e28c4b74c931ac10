"""A policy for a log, before its first update."""

import numpy as np
import torch

from whyrl.agents.ppo.policy import PPOPolicy
from whyrl.causal.logs.trajectories import Trajectories, even_sample
from whyrl.nets.network import Network


def fit_scales(policy: PPOPolicy, trajectories: Trajectories, steps: np.ndarray, gamma: float) -> float:
    """Set the normaliser and the scale of returns from some steps, and return a typical value in that scale.

    Values start there, since they would otherwise take many horizons of updates to climb to it.
    """
    sample = even_sample(steps)
    policy.network.update_normalizer(trajectories.history.one_hot.encode(trajectories.windows(sample)))
    # A run of steps that is cut off is taken to go on as the others do.
    reward, terminated = trajectories.reward[steps], trajectories.terminated[steps]
    typical = reward.mean() / max(1 - gamma * (1 - terminated.mean()), 1e-3)
    follows = np.append(trajectories.follows[steps[1:]] & (np.diff(steps) == 1), False)
    returns, following = np.empty(min(len(steps), len(sample))), typical
    for index in reversed(range(len(returns))):
        future = 0.0 if terminated[index] else following if follows[index] else typical
        following = returns[index] = reward[index] + gamma * future
    policy.return_scale = float(returns.std()) or abs(float(typical)) or 1.0
    value = float(returns.mean()) / policy.return_scale
    set_output_bias(policy.network, "critic", value)
    return value


@torch.no_grad()
def set_output_bias(network: Network, head: str, value: float) -> None:
    """Make a new head's outputs start near `value`."""
    *_, bias = network.module[head].parameters()
    bias.fill_(value)
