"""Wrappers that let an agent see the time, for episodes of a fixed length (Pardo et al. 2018).

Near the end of such an episode other actions pay than at its start, so without the time the task is not
Markov. The wrappers count the steps themselves, which leaves the environment and its observations as they
are. The count starts again after `length` steps, so a policy that nobody resets is still right.
"""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces

from whyrl.agents.wrapper import AgentWrapper
from whyrl.config.settings import Settings
from whyrl.core.protocols import inspect_policy
from whyrl.core.records import Demonstration, Experience, View
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.state import stateful

if TYPE_CHECKING:
    from torch import Tensor

    from whyrl.nets.network import ObservationTensors

TIMED = "timed"  # the saved name of the wrapped agent or policy


class TimeFeature:
    """Appends to each frame of an observation the elapsed fraction of an episode of `length` steps.

    Attributes:
        env_spaces: The spaces that the wrapped agent sees.
    """

    def __init__(self, env_spaces: Spaces, settings: Settings, length: int) -> None:
        self._length, self._frames = length, env_spaces.observations.frames
        space = spaces.Tuple((env_spaces.observations.space, spaces.Box(0, 1, (1,))))
        observations = settings.make_spaces(space, env_spaces.actions.space).observations
        self.env_spaces = replace(env_spaces, observations=observations)

    def append(self, obs: np.ndarray, elapsed: np.ndarray) -> np.ndarray:
        """Return `obs` [..., size] with the feature, given the steps `elapsed` [...] in each episode."""
        frames = obs.reshape(*obs.shape[:-1], self._frames, -1)
        timed = np.empty((*frames.shape[:-1], frames.shape[-1] + 1), obs.dtype)
        timed[..., :-1], timed[..., -1] = frames, (elapsed % self._length / self._length)[..., None]
        return timed.reshape(*obs.shape[:-1], -1)

    def append_to_view(self, view: View) -> View:
        """Return the view with the feature in its observations."""
        assert view.elapsed is not None
        return view._replace(obs=self.append(view.obs, view.elapsed))

    def append_to_rollout(self, rollout: Experience, elapsed: np.ndarray) -> Experience:
        """Return a rollout [time, num_envs] with the feature, and advance `elapsed` [num_envs] over it."""
        times = np.empty(rollout.first.shape, np.int64)
        for time, first in enumerate(rollout.first):
            elapsed[first] = 0
            times[time] = elapsed
            elapsed += 1
        return rollout._replace(
            obs=self.append(rollout.obs, times), final_obs=self.append(rollout.final_obs, times + 1)
        )

    def trace(self, vector: "Tensor", elapsed: "Tensor") -> "Tensor":
        """Return what `append` does for `elapsed` [batch, 1], using only operations that can be exported."""
        import torch

        fraction = (elapsed % self._length / self._length).to(vector.dtype)
        frames = vector.unflatten(1, (self._frames, -1))
        return torch.cat((frames, fraction[:, None].expand(-1, self._frames, 1)), 2).flatten(1)


@stateful(**{TIMED: "_policy"})
class TimeAwarePolicy:
    """A policy that sees the time. To an exported graph, the count of steps is a recurrent state."""

    rnn_hidden_size = 1

    def __init__(self, policy: Any, feature: TimeFeature) -> None:
        self._policy, self._feature = policy, feature
        self._next_elapsed = 0

    @property
    def network(self) -> Any:
        """The network of the wrapped policy."""
        return self._policy.network

    def fork(self, seed: int | None) -> "TimeAwarePolicy":
        """Return a policy that shares these weights, and is at the start of an episode."""
        return TimeAwarePolicy(self._policy, self._feature)

    def act(self, view: View) -> np.ndarray:
        """Return the wrapped policy's action for each environment."""
        assert view.elapsed is not None
        self._next_elapsed = int(view.elapsed[0]) + 1
        return self._policy.act(self._feature.append_to_view(view))

    def inspect(self, view: View) -> dict[str, Any]:
        """Return what the wrapped policy reports about a batch of one, without counting the step."""
        return inspect_policy(self._policy, self._feature.append_to_view(view))

    def action_scores(self, obs: np.ndarray) -> np.ndarray:
        """Return the action scores if each row of `obs` were the next observation of the one episode."""
        return self._policy.action_scores(self._feature.append(obs, np.full(len(obs), self._next_elapsed)))

    def trace(self, obs: "ObservationTensors", rnn_state: "Tensor") -> dict[str, "Tensor"]:
        """Return the wrapped policy's outputs and the next count, for an exported graph."""
        assert obs.vector is not None
        timed = obs._replace(vector=self._feature.trace(obs.vector, rnn_state))
        return self._policy.trace(timed, None) | {"next_memory": rnn_state + 1}


@stateful("elapsed", **{TIMED: "_agent"})
class TimeAwareAgent(AgentWrapper[TimeAwarePolicy]):
    """An agent that sees the time, both when it acts and in the experience that it learns from."""

    def __init__(self, agent: Any, feature: TimeFeature, num_envs: int) -> None:
        super().__init__(agent, TimeAwarePolicy(agent.policy, feature))
        self._feature = feature
        self.elapsed = np.zeros(num_envs, np.int64)  # at the start of the next rollout

    def act(self, view: View) -> np.ndarray:
        """Return the wrapped agent's action for each environment, with exploration."""
        return self._agent.act(self._feature.append_to_view(view))

    def observe(self, rollout: Experience) -> None:
        """Give the wrapped agent a rollout [time, num_envs]."""
        self._agent.observe(self._feature.append_to_rollout(rollout, self.elapsed))

    def observe_demonstration(self, demonstration: Demonstration) -> None:
        """Give the wrapped agent a demonstration."""
        experience = self._feature.append_to_rollout(demonstration.experience, np.zeros(1, np.int64))
        self._agent.observe_demonstration(demonstration._replace(experience=experience))
