"""The loop that runs a policy in an environment, and whole episodes played with it."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from whyrl.core.protocols import Policy, Steppable, SupportsPlanning, VecEnv
from whyrl.core.records import Step, View
from whyrl.rollout.measures import EpisodeMeasures
from whyrl.rollout.single_env import SingleEnv

_NO_MEASURES = EpisodeMeasures()


class Transition(NamedTuple):
    """One step of every environment: what the policy saw, what it did, and what followed."""

    view: View
    action: np.ndarray  # [num_envs, action width]
    step: Step


class EpisodeResults(NamedTuple):
    """The return and length of each episode, whether a time limit ended it, and its other measures."""

    returns: list[float]
    lengths: list[int]
    truncated: list[bool]
    successes: list[bool | None]  # None where the environment did not say
    costs: list[float]  # empty unless a cost is measured


def run_policy(env: Steppable, policy: Policy, view: View) -> Iterator[Transition]:
    """Yield transitions without end, starting from the `view` that `env.reset` returned.

    Nothing is computed until the next transition is asked for.
    """
    # `SingleEnv` comes first, since it starts here at every episode and checking a protocol is slow.
    planning_state_of = env.planning_state if isinstance(env, (SingleEnv, SupportsPlanning)) else None
    obs, legal, raw = view.obs, view.legal, view.raw
    elapsed = np.zeros(env.num_envs, np.int64)
    while True:
        view = View(obs, legal, planning_state_of(obs) if planning_state_of else None, elapsed, raw)
        action = policy.act(view)
        step = env.step(action)
        yield Transition(view, action, step)
        obs, legal, raw = step.obs, step.legal, step.raw
        elapsed = elapsed + 1
        if np.count_nonzero(step.terminated) or np.count_nonzero(step.truncated):  # quicker than any()
            elapsed[step.terminated | step.truncated] = 0


def play_episodes(
    env: VecEnv,
    policy: Policy,
    *,
    episodes: int,
    first_seed: int,
    stop: Callable[[], bool] = lambda: False,
    measures: EpisodeMeasures = _NO_MEASURES,
) -> EpisodeResults | None:
    """Play `episodes` episodes in parallel, and return their results, or None if `stop` became true.

    Episode `i` has the seed `first_seed + i`, whatever the number of environments. Taking the first episodes
    to finish instead would favour short ones. `env` must have been made with `measures.recorded_in(spaces)`.
    """
    num_envs = env.num_envs
    returns, lengths, truncated = np.zeros(episodes), np.zeros(episodes, np.int64), np.zeros(episodes, bool)
    costs, successes = np.zeros(episodes), list[bool | None]([None] * episodes)
    running_returns, running_costs = np.zeros((2, num_envs))
    episode_of_env, num_left = np.arange(num_envs), episodes
    transitions = run_policy(env, policy, env.reset(first_seed))
    while num_left:
        if stop():
            return None
        view, _, step = next(transitions)
        running_returns += step.reward
        if measures.cost_key:
            assert step.outcomes is not None
            running_costs += step.outcomes[:, 0]
        for index in (step.terminated | step.truncated).nonzero()[0].tolist():
            if (episode := episode_of_env[index]) < episodes:  # Otherwise it has played its share.
                assert view.elapsed is not None
                returns[episode], costs[episode] = running_returns[index], running_costs[index]
                lengths[episode], truncated[episode] = view.elapsed[index] + 1, not step.terminated[index]
                successes[episode] = measures.judge(step, index) if measures.success else None
                running_returns[index] = running_costs[index] = 0
                episode_of_env[index] += num_envs
                num_left -= 1
    return EpisodeResults(
        returns.tolist(),
        lengths.tolist(),
        truncated.tolist(),
        successes,
        costs.tolist() if measures.cost_key else [],
    )


def finish_episode(env: SingleEnv, policy: Policy, view: View) -> Iterator[Transition]:
    """Yield the transitions of the episode that `env.reset` started with `view`."""
    for transition in run_policy(env, policy, view):
        yield transition
        if env.has_ended:
            return


def play_episode(env: SingleEnv, policy: Policy, seed: int) -> Iterator[Transition]:
    """Reset one environment with `seed`, and yield the transitions of that episode."""
    return finish_episode(env, policy, env.reset(seed))


def play_episodes_in_turn(
    env: SingleEnv,
    policy: Policy,
    *,
    episodes: int,
    first_seed: int,
    stop: Callable[[], bool] = lambda: False,
    measures: EpisodeMeasures = _NO_MEASURES,
) -> EpisodeResults | None:
    """Play the episodes of `play_episodes` one after another, for a policy that cannot take a batch.

    No cost is measured, since only a trained agent has a limit on one.
    """
    results = EpisodeResults([], [], [], [], [])
    for episode in range(episodes):
        episode_return = 0.0
        for transition in play_episode(env, policy, first_seed + episode):
            if stop():
                return None
            episode_return += transition.step.reward.item()
        results.returns.append(episode_return)
        results.lengths.append(env.checked.elapsed)
        results.truncated.append(not env.checked.terminated)
        results.successes.append(measures.judge_single(transition.step, env.checked))
    return results
