"""The replay buffer that DQN's settings describe."""

from whyrl.agents.dqn.settings import BaseDQNSettings
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.data.replay.buffer import ReplayBuffer


def make_replay_buffer(
    env_spaces: Spaces, settings: BaseDQNSettings, *, extra_bytes: int = 0
) -> ReplayBuffer:
    """Return an empty replay buffer. `extra_bytes` is what the caller stores beside each transition."""
    return ReplayBuffer(
        env_spaces,
        capacity=settings.buffer_size,
        num_envs=settings.num_envs,
        alpha=settings.priority_alpha if settings.prioritized else None,
        priority_epsilon=settings.priority_epsilon,
        extra_bytes=extra_bytes,
    )
