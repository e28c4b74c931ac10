"""Collecting one batch of experience: real transitions to fit a model to, or a rollout inside that model."""

import math

import numpy as np

from whyrl.core.protocols import Policy, Steppable
from whyrl.core.records import Experience
from whyrl.core.seeding import derive_seed
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.players.baselines import RandomPolicy
from whyrl.players.random_explorer import ExploringPolicy
from whyrl.rollout.collector import Collector
from whyrl.system.memory import require_memory


def collect_rollout(
    env: Steppable, env_spaces: Spaces, policy: Policy, *, length: int, first_seed: int
) -> Experience:
    """Reset `env` with `first_seed`, and return a rollout [length, num_envs] of the policy."""
    collector, rollout = Collector(env, env_spaces, length=length), None
    collector.begin_episodes(env.reset(first_seed))
    while rollout is None:
        rollout = collector.step(policy)
    return rollout


def collect_transitions(
    env: Steppable,
    env_spaces: Spaces,
    *,
    steps: int,
    seed: int,
    policy: Policy | None = None,
    epsilon: float | None = None,
) -> Experience:
    """Return at least `steps` transitions, ordered by time and then by environment.

    Without a `policy`, every action is random. With one, a fraction `epsilon` of them are. If `epsilon` is
    None, each episode samples its own.
    """
    require_memory(8 * steps * env_spaces.transition_bytes, what=f"{steps:,} steps", fix="Take fewer.")
    rng = np.random.default_rng(derive_seed(seed, "exploring"))
    if policy is None:
        policy = RandomPolicy(env_spaces.actions, rng)
    else:
        policy = ExploringPolicy(policy, env_spaces.actions, num_envs=env.num_envs, epsilon=epsilon, rng=rng)
    length, first_seed = math.ceil(steps / env.num_envs), derive_seed(seed, "explored episodes")
    return collect_rollout(env, env_spaces, policy, length=length, first_seed=first_seed).flat()
