"""Real rollouts of two actions, in the same form as imagined ones, to verify a world model's answer."""

import contextlib

import numpy as np

from whyrl.causal.transitions import Transitions
from whyrl.core.errors import InputError
from whyrl.envs.gym.checked_env import CheckedEnv
from whyrl.explanations.context import ExplainContext
from whyrl.explanations.rollouts import Rollouts
from whyrl.explanations.simulator.episode import Episode, record_episode
from whyrl.explanations.simulator.noise import NoiseSeeds
from whyrl.explanations.simulator.paired_rollouts import BranchResult, History, play_pairs


def real_rollouts(
    context: ExplainContext,
    episode: Episode,
    step: int,
    alternative: np.ndarray,
    *,
    horizon: int,
    max_steps: int,
    num_pairs: int,
) -> tuple[Rollouts, bool]:
    """Return real rollouts of the chosen action and the `alternative`, and whether they have hindsight.

    Hindsight means that they all share a random outcome that was hidden from the agent at `step`.
    """
    obs, actions = episode.experience.obs[: step + 1], episode.experience.action[: step + 1]
    frames = obs[:, -context.env_spaces.observations.frame_size :]
    history = History(episode.seed, context.actions.layout.decode(actions)[:step], frames)
    forced_actions = actions, np.vstack((actions[:step], alternative))

    def play_branch(noise: NoiseSeeds, branch: int) -> BranchResult[tuple[Transitions, bool]]:
        replay = record_episode(context, env, noise, forced_actions[branch], max_steps=step + max_steps)
        if not np.array_equal(replay.experience.obs[: step + 1], obs):
            raise InputError(
                "The same seed and actions led to other observations, so this step cannot be reached again "
                "to verify it. Draw the environment's random numbers from self.np_random."
            )
        result = replay.transitions.select(slice(step, None)), replay.experience.terminated[-1]
        return BranchResult(result, replay.experience.reward[step:].tolist())

    with contextlib.closing(CheckedEnv(context.env_factory)) as env:
        pairs, has_hindsight = play_pairs(env, context.env_spaces, history, play_branch, num_pairs=num_pairs)

    rollouts = Rollouts.zeros(context.variables, (1, 2, len(pairs)), horizon=horizon, max_steps=max_steps)
    for sample, pair in enumerate(pairs):
        for branch, (transitions, terminated) in enumerate(pair):
            index, length = (0, branch, sample), len(transitions.inputs)
            discounts = context.gamma ** np.arange(length)[:, None]
            rewards = discounts * context.variables.term_rewards(transitions.inputs, transitions.outputs)
            rollouts.within_horizon[index] = rewards[:horizon].sum(0)
            rollouts.beyond_horizon[index] = rewards[horizon:].sum(0)
            rollouts.lengths[index], rollouts.terminated[index] = length, terminated
            rollouts.mean_rewards[:length, branch] += rewards.sum(1) / len(pairs)
            rollouts.inputs[:length, 0, branch, sample] = transitions.inputs[: len(rollouts.inputs)]
    return rollouts, has_hindsight
