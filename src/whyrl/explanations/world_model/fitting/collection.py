"""Collects the transitions that a world model is fitted to, and replays them later to detect changes."""

import itertools
import math
import time
import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from whyrl.causal.transitions import COLLECTION_EPISODE_STEPS, Transitions
from whyrl.core.protocols import VecEnv
from whyrl.core.records import Experience, View
from whyrl.core.seeding import derive_seed
from whyrl.core.spaces.actions import ActionLayout
from whyrl.explanations.world_model.context import ModelContext
from whyrl.rollout.exploration import collect_transitions
from whyrl.viz.progress import ProgressDisplay

MAX_ENVS = 16
# The probability of a random action in each part of the data; with None, each episode samples its own. A
# why-not is one off-policy action followed by the policy, so most of the data should be nearly on-policy.
_EPSILONS = (0.03, 0.1, 0.25, None)
_LONG_EPISODE_EPSILONS = (0.0, 0.1)
_MIN_TERMINATIONS = 300
_REPLAY_SECONDS, _TIMED_STEPS = 10.0, 16


class RecordedRollout(NamedTuple):
    """What is needed to repeat one part of the collection, and to check that it gives the same results."""

    seed: int
    time_limit: int | None
    actions: np.ndarray  # [time, envs, action width]
    checksums: np.ndarray  # [time]: of everything that the environments returned

    @property
    def num_envs(self) -> int:
        """The number of environments that were stepped together."""
        return self.actions.shape[1]


class CollectedData(NamedTuple):
    """Steps in the real environment, as raw experience and as a table of variables."""

    experience: Experience
    transitions: Transitions
    transcripts: list[RecordedRollout]
    episode_steps_covered: int  # how far into an episode the data reaches
    observed_time_limit: int | None  # the longest episode that the environment truncated by itself


def collect_data(
    context: ModelContext, num_steps: int, display: ProgressDisplay, *, episode_steps: int = 0
) -> CollectedData:
    """Collect `num_steps` epsilon-greedy steps, and more to reach `episode_steps` into an episode."""
    policy = context.policy_with_progress(display, "collecting steps", num_steps)
    variables, parts, transcripts, truncated_lengths = context.variables, [], [], list[int]()

    def collect_part(
        env: VecEnv, steps: int, epsilon: float | None, time_limit: int | None, label: str
    ) -> None:
        # The label only selects a random stream. Rewording it would change every answer.
        seed = derive_seed(context.settings.model_seed, f"{label} {epsilon}")
        part = collect_transitions(
            env, context.env_spaces, steps=steps, seed=seed, policy=policy, epsilon=epsilon
        )
        parts.append(part)
        actions = part.action.reshape(-1, env.num_envs, part.action.shape[1])
        transcripts.append(RecordedRollout(seed, time_limit, actions, _checksums(part, env.num_envs)))
        truncated_lengths.extend(
            length for length in _truncated_lengths(part, env.num_envs) if length != time_limit
        )

    steps_per_part = math.ceil(num_steps / len(_EPSILONS))
    time_limit = context.time_limit or COLLECTION_EPISODE_STEPS
    # Each environment needs enough steps to finish an episode.
    num_envs = min(MAX_ENVS, max(1, steps_per_part // min(time_limit, COLLECTION_EPISODE_STEPS)))
    with context.open_vec_env(num_envs, time_limit) as env:
        for epsilon in _EPSILONS:
            collect_part(env, steps_per_part, epsilon, time_limit, "straying")
        # A good policy rarely fails even when it explores. Random actions show what ends an episode.
        num_terminations = sum(int(part.terminated.sum()) for part in parts)
        if variables.termination_rule.is_learned and num_terminations < _MIN_TERMINATIONS:
            collect_part(env, steps_per_part, 1.0, time_limit, "straying")
        transitions = variables.make_transitions(_concatenate(parts), num_envs=env.num_envs)
        covered = min(time_limit, steps_per_part // env.num_envs)
    if episode_steps > covered:
        with context.open_vec_env(1, context.time_limit) as env:
            for epsilon in _LONG_EPISODE_EPSILONS:
                collect_part(env, episode_steps + 1, epsilon, context.time_limit, "long episodes")
        long_episodes = _concatenate(parts[-len(_LONG_EPISODE_EPSILONS) :])
        transitions = transitions.concatenate(variables.make_transitions(long_episodes, num_envs=1))
        covered = episode_steps
    experience = _concatenate(parts)
    variables.check_declared_rules(experience)
    return CollectedData(experience, transitions, transcripts, covered, max(truncated_lengths, default=None))


def are_reproduced(context: ModelContext, transcripts: Sequence[RecordedRollout]) -> bool:
    """Return whether the same seeds and actions still give the same results.

    It replays for about ten seconds at most, so in a slow environment it checks only the first steps.
    """
    groups = itertools.groupby(transcripts, lambda transcript: (transcript.time_limit, transcript.num_envs))
    for (time_limit, num_envs), group in groups:
        with context.open_vec_env(num_envs, time_limit) as env:
            for transcript in group:
                start = time.perf_counter()
                if env.num_envs != num_envs or not _matches(context, env, transcript, _TIMED_STEPS):
                    return False
                seconds_per_step = (time.perf_counter() - start) / _TIMED_STEPS
                affordable_steps = int(_REPLAY_SECONDS / len(transcripts) / seconds_per_step)
                if affordable_steps > _TIMED_STEPS and not _matches(
                    context, env, transcript, affordable_steps
                ):
                    return False
    return True


class _IllegalRecordedAction(Exception):
    """An action of a transcript is not legal when it is replayed."""


class _TranscriptPolicy:
    """Repeats the actions of a transcript."""

    def __init__(self, transcript: RecordedRollout, layout: ActionLayout) -> None:
        self._actions, self._layout = iter(transcript.actions), layout

    def act(self, view: View) -> np.ndarray:
        action = next(self._actions)
        if not self._layout.is_legal(action, view.legal).all():
            raise _IllegalRecordedAction
        return action.copy()


def _matches(context: ModelContext, env: VecEnv, transcript: RecordedRollout, length: int) -> bool:
    """Return whether replaying the first `length` steps of a transcript gives its checksums."""
    expected, policy = transcript.checksums[:length], _TranscriptPolicy(transcript, context.actions.layout)
    steps = len(expected) * env.num_envs
    try:
        replayed = collect_transitions(
            env, context.env_spaces, steps=steps, seed=transcript.seed, policy=policy, epsilon=0
        )
    except _IllegalRecordedAction:
        return False
    return np.array_equal(_checksums(replayed, env.num_envs), expected)


def _concatenate(parts: Sequence[Experience]) -> Experience:
    return Experience(*map(np.concatenate, zip(*parts, strict=True)))


def _checksums(steps: Experience, num_envs: int) -> np.ndarray:
    """Return [time]: a checksum of what all the environments returned at each step."""
    observations = steps.obs, steps.final_obs, steps.legal
    columns = steps.first, *observations, steps.reward, steps.terminated, steps.outcomes
    table = np.column_stack(columns).reshape(len(steps.first) // num_envs, -1)
    return np.array([zlib.crc32(row.tobytes()) for row in table], np.int64)


def _truncated_lengths(steps: Experience, num_envs: int) -> list[int]:
    """Return the lengths of the episodes that ended by truncation."""
    lengths = []
    for env_index in range(num_envs):
        starts = np.flatnonzero(steps.first[env_index::num_envs])
        terminated = steps.terminated[env_index::num_envs][starts[1:] - 1]
        lengths += np.diff(starts)[~terminated].tolist()
    return lengths
