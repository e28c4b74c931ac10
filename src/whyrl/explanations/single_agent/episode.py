"""A real episode as a table of named variables."""

from typing import NamedTuple

import numpy as np

from whyrl.causal.factorisation import Factorisation
from whyrl.causal.transitions import Transitions
from whyrl.core.errors import InputError
from whyrl.core.records import Experience
from whyrl.simulation.actions import NamedActions
from whyrl.simulation.episodes import Trace


class Episode(NamedTuple):
    """One episode, with a row for each step."""

    seed: int  # that `reset` was given
    experience: Experience
    transitions: Transitions  # the same steps, as inputs and outputs of a world model
    has_ended: bool  # False if it was stopped while the environment would have continued

    @staticmethod
    def of(trace: Trace, variables: Factorisation, actions: NamedActions) -> "Episode":
        """Return the episode that a trace records."""
        steps, keys = np.arange(trace.length), variables.outcome_keys
        for key in keys:
            if np.isnan(trace.info[key]).any():
                raise InputError(
                    f"The outcome {key} is needed at every step, so step() should put it in its info."
                )
        experience = Experience(
            first=steps == 0,
            obs=trace.obs[:-1],
            legal=trace.legal[:-1],
            action=actions.encode(trace.actions),
            reward=trace.rewards,
            terminated=(steps == trace.length - 1) & trace.terminated,
            final_obs=trace.obs[1:],
            final_legal=trace.legal[1:],
            turn_passes=np.zeros(trace.length, bool),
            outcomes=np.reshape([trace.info[key] for key in keys], (len(keys), trace.length)).T,
        )
        return Episode(
            trace.script.seed, experience, variables.make_transitions(experience, num_envs=1), trace.has_ended
        )

    @property
    def length(self) -> int:
        """The number of steps."""
        return len(self.experience.reward)


def transitions_of(trace: Trace, variables: Factorisation, actions: NamedActions) -> Transitions:
    """Return the steps of a trace as inputs and outputs."""
    return Episode.of(trace, variables, actions).transitions
