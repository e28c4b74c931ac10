"""Real episodes. A branch is an episode played again from its seed, since copying an environment can fail."""

from typing import Any, NamedTuple

import numpy as np

from whyrl.causal.transitions import Transitions
from whyrl.core.errors import RunError
from whyrl.core.records import Experience, View
from whyrl.envs.gym.checked_env import CheckedEnv
from whyrl.envs.vector.frame_stack import initial_stack, push_frame
from whyrl.explanations.context import ExplainContext
from whyrl.explanations.simulator.paired_rollouts import Draw
from whyrl.players.function_policy import FunctionPolicy


class Episode(NamedTuple):
    seed: int
    rows: Experience
    steps: Transitions
    views: list[View]
    has_ended: bool  # or else it was stopped while the environment would have gone on


def play(
    subject: ExplainContext, env: CheckedEnv, draw: Draw, given: np.ndarray | tuple[()] = (), *, most: int
) -> Episode:
    """Play up to `most` steps: the `given` actions, and then the policy's."""
    layout, actions = subject.env_spaces.observations, subject.actions

    def frame_of(observation: Any) -> np.ndarray:
        frame = layout.encode_batch([observation])
        if found := layout.find_non_finite(frame):
            raise RunError(f"At step {env.elapsed} of an episode, {found[1]} is NaN or infinite.")
        return frame

    observation, ended = env.reset(draw.seed), False
    obs, legal = initial_stack(frame_of(observation), layout.frames), actions.encode_mask(env.mask)[None]
    rows: list[tuple[Any, ...]] = []
    views: list[View] = []
    while not ended and len(rows) != most:
        if not actions.has_legal_action(legal[0]):
            raise RunError("The action mask leaves no legal action, but the episode is not over.")
        views.append(subject.real_view(obs, legal, observation, env))
        snapshot = env.snapshot() if subject.shares_env else None
        action = given[len(rows)][None] if len(rows) < len(given) else subject.policy.act(views[-1])
        if isinstance(subject.policy, FunctionPolicy) and len(rows) >= len(given):
            subject.policy.require_legal(action, legal)
        if subject.shares_env:
            env.restore(snapshot)
        draw.before_step(env)
        observation, reward, terminated, truncated = env.step(actions.decode(action)[0])
        if not np.isfinite(reward):
            raise RunError(f"At step {env.elapsed} of an episode, the reward is NaN or infinite.")
        after, allowed = push_frame(obs, frame_of(observation)), actions.encode_mask(env.mask)[None]
        outcomes = [env.outcome(name) for name in subject.env_spaces.outcomes]
        rows.append(
            (not rows, obs[0], legal[0], action[0], reward, terminated, after[0], allowed[0], False, outcomes)
        )
        obs, legal, ended = after, allowed, terminated or truncated or len(rows) == subject.limit
    table = Experience(*map(np.array, zip(*rows, strict=True)))
    return Episode(draw.seed, table, subject.variables.make_transitions(table, num_envs=1), views, ended)
