"""How DQN gets from its replay to something to learn: the part that depends on the network."""

from typing import NamedTuple, Protocol

import numpy as np

from whyrl.agents.dqn.policy import Backward, QPolicy
from whyrl.agents.dqn.settings import BaseDQNSettings
from whyrl.core.records import Experience, View
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.state import stateful
from whyrl.data.replay.buffer import ReplayBuffer


class Lesson(NamedTuple):
    """A row for each slot, time first."""

    slots: np.ndarray  # [time, batch]
    q: np.ndarray  # [rows] of the actions taken
    backward: Backward  # from the slope of a loss by `q`. It takes the other losses along.
    target: np.ndarray  # [rows]
    weight: np.ndarray  # [rows] undoes the bias of prioritised sampling; zero for a row that only pads
    other_losses: dict[str, tuple[float, float]]  # each with its weight


class Study(Protocol):
    replay: ReplayBuffer

    def values_to_act_on(self, view: View) -> np.ndarray:
        """[copies, actions]. It is called once for each step."""

    def observe(self, stretch: Experience) -> None: ...

    def lesson(self, rng: np.random.Generator, *, beta: float) -> Lesson: ...


def td_target(
    *,
    reward: np.ndarray,
    discount: np.ndarray,
    picking_q: np.ndarray,
    valuing_q: np.ndarray,
    legal: np.ndarray,
) -> np.ndarray:
    """One network picks the next action and one values it; double Q uses two (van Hasselt et al. 2016).

    `discount` [batch] is zero only after termination: a time limit still bootstraps.
    """
    best = np.where(legal, picking_q, -np.inf).argmax(1)
    return reward + discount * valuing_q[np.arange(len(best)), best]


@stateful("replay")
class TransitionStudy:
    """For a network that needs nothing but the observation."""

    def __init__(
        self, env_spaces: Spaces, settings: BaseDQNSettings, policy: QPolicy, target: QPolicy | None
    ) -> None:
        self._settings, self._policy, self._target = settings, policy, target
        self.replay = replay_for(env_spaces, settings)

    def values_to_act_on(self, view: View) -> np.ndarray:
        return self._policy.q_values(view.obs)

    def observe(self, stretch: Experience) -> None:
        self._policy.network.update_normalizer(stretch.flat().obs)
        self.replay.add(stretch)

    def lesson(self, rng: np.random.Generator, *, beta: float) -> Lesson:
        settings, policy = self._settings, self._policy
        batch = self.replay.sample(
            settings.batch_size, rng, n_step=settings.n_step, gamma=settings.gamma, beta=beta
        )
        valuing_q = (self._target or policy).q_values(batch.next_obs)
        target = td_target(
            reward=batch.reward / policy.return_scale,
            discount=batch.discount,
            picking_q=policy.q_values(batch.next_obs) if self._target and settings.double_q else valuing_q,
            valuing_q=valuing_q,
            legal=batch.next_legal,
        )
        q, backward = policy.trainable_q(batch.obs, batch.action[:, 0])
        return Lesson(batch.slot[None], q, backward, target, batch.weight, {})


def replay_for(env_spaces: Spaces, settings: BaseDQNSettings, *, extra_bytes: int = 0) -> ReplayBuffer:
    return ReplayBuffer(
        env_spaces,
        capacity=settings.buffer_size,
        num_envs=settings.num_envs,
        alpha=settings.priority_alpha if settings.prioritized else None,
        priority_epsilon=settings.priority_epsilon,
        extra_bytes=extra_bytes,
    )
