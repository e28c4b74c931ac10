"""Answers a why-not question by real rollouts alone, for an agent that has no world model."""

import contextlib
from itertools import islice
from typing import NamedTuple

import numpy as np

from whyrl.core.errors import RunError
from whyrl.envs.gym.checked_env import CheckedEnv
from whyrl.evaluation.setup import EvalSetup
from whyrl.explanations.simulator.intervention import play_real_episode
from whyrl.explanations.simulator.noise import NoiseSeeds
from whyrl.explanations.simulator.paired_rollouts import BranchResult, History, play_pairs

_NUM_PAIRS = 8


class RealGaps(NamedTuple):
    """The differences in discounted return between two actions, over pairs of real rollouts."""

    gaps: np.ndarray  # [pairs]
    all_ended: bool  # whether every rollout reached the end of its episode
    has_hindsight: bool  # whether they all share a random outcome that was hidden from the agent


def measure_gaps(
    eval_setup: EvalSetup,
    seed: int,
    past_actions: np.ndarray,
    frames: np.ndarray,
    branch_actions: tuple[np.ndarray, np.ndarray],
    *,
    gamma: float,
    max_steps: int,
    is_recurrent: bool,
) -> RealGaps:
    """Replay `past_actions` from `seed`, take each of the two `branch_actions`, and let the agent play on.

    `frames` [len(past_actions) + 1, frame size] are the encoded observations that the replay must reproduce.
    """
    env_factory, spaces, step = eval_setup.env_factory, eval_setup.env_spaces, len(past_actions)
    history = History(seed, [spaces.actions.decode(action[None])[0] for action in past_actions], frames)

    def play_branch(noise: NoiseSeeds, branch: int) -> BranchResult[tuple[float, bool]]:
        forced_actions = np.vstack((past_actions, branch_actions[branch]))
        policy, single_env = eval_setup.make_policy(), eval_setup.single_env(env)
        episode = play_real_episode(
            single_env, env_factory, policy, noise, forced_actions, is_recurrent=is_recurrent
        )
        transitions = islice(episode, step, step + max_steps)
        first = next(transitions, None)
        if first is None or not np.array_equal(first.view.obs[0, -frames.shape[1] :], frames[-1]):
            raise RunError(
                "The same seed and actions led to other observations, so no actions can be compared in this "
                "episode."
            )
        rewards = [first.step.reward.item(), *(transition.step.reward.item() for transition in transitions)]
        discounted_return = float(gamma ** np.arange(len(rewards)) @ rewards)
        return BranchResult((discounted_return, single_env.has_ended), rewards)

    traits = env_factory.traits
    num_pairs = 1 if traits.is_deterministic else _NUM_PAIRS
    with contextlib.closing(CheckedEnv(env_factory)) as env:
        pairs, has_hindsight = play_pairs(
            env,
            spaces,
            history,
            play_branch,
            num_pairs=num_pairs,
            try_other_seeds=not traits.start_is_observed,
        )
    gaps = np.array([chosen_return - other_return for (chosen_return, _), (other_return, _) in pairs])
    return RealGaps(gaps, all(has_ended for pair in pairs for _, has_ended in pair), has_hindsight)
