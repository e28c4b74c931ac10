"""Records a real episode in terms of named variables, for the world-model explainer."""

from itertools import islice
from typing import NamedTuple

import numpy as np

from whyrl.causal.transitions import Transitions
from whyrl.core.records import Experience, View
from whyrl.envs.gym.checked_env import CheckedEnv
from whyrl.explanations.context import ExplainContext
from whyrl.explanations.simulator.intervention import play_real_episode
from whyrl.explanations.simulator.noise import NoiseSeeds
from whyrl.rollout.single_env import SingleEnv


class Episode(NamedTuple):
    """One episode in the real environment, with a row for each step."""

    seed: int  # that `reset` was given
    experience: Experience
    transitions: Transitions  # the same steps, as inputs and outputs of a world model
    views: list[View]  # what the policy acted on
    has_ended: bool  # False if it was stopped while the environment would have continued

    @property
    def length(self) -> int:
        """The number of steps."""
        return len(self.views)


def record_episode(
    context: ExplainContext,
    env: CheckedEnv,
    noise: NoiseSeeds,
    forced_actions: np.ndarray | tuple[()] = (),
    *,
    max_steps: int,
) -> Episode:
    """Play and return an episode of up to `max_steps`: first the `forced_actions`, and then the policy's."""
    spaces = context.env_spaces
    single_env = SingleEnv(
        env, spaces.actions, spaces.observations, rules=context.search_rules, outcomes=spaces.outcomes
    )
    episode = play_real_episode(single_env, context.env_factory, context.policy, noise, forced_actions)
    views, actions, steps = zip(*islice(episode, max_steps), strict=True)
    length = len(views)
    outcomes = np.concatenate([step.outcomes for step in steps]) if spaces.outcomes else np.zeros((length, 0))
    experience = Experience(
        first=np.arange(length) == 0,
        obs=np.concatenate([view.obs for view in views]),
        legal=np.concatenate([view.legal for view in views]),
        action=np.concatenate(actions),
        reward=np.concatenate([step.reward for step in steps]),
        terminated=np.concatenate([step.terminated for step in steps]),
        final_obs=np.concatenate([step.final_obs for step in steps]),
        final_legal=np.concatenate([step.final_legal for step in steps]),
        turn_passes=np.zeros(length, bool),
        outcomes=outcomes,
    )
    transitions = context.variables.make_transitions(experience, num_envs=1)
    return Episode(noise.reset_seed, experience, transitions, list(views), single_env.has_ended)
