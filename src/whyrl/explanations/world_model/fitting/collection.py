"""The real steps that a model is fitted to, with a transcript to check later that they still happen so."""

import contextlib
import itertools
import time
import zlib
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from whyrl.analysis.discovery.datasets import COLLECTION_EPISODE_STEPS, open_envs
from whyrl.causal.transitions import Transitions
from whyrl.core.protocols import VecEnv
from whyrl.core.records import Experience, View
from whyrl.core.seeding import derive_seed
from whyrl.explanations.context import ExplainContext
from whyrl.rollout.exploration import collect_transitions
from whyrl.viz.progress import ProgressDisplay

MAX_COPIES = 16
# An alternative is one stray action and then the policy again, so most steps should be near its course.
_RANDOM_SHARES = (0.03, 0.1, 0.25, None)
_SHARES_IN_LONG_EPISODES = (0.0, 0.1)
_ENOUGH_ENDINGS = 300
_REPLAY_SECONDS, _TIMED_STEPS = 10.0, 16


class Transcript(NamedTuple):
    seed: int
    limit: int | None
    actions: np.ndarray  # [time, copies, width]
    checksums: np.ndarray  # [time], of all that the environment answered


class Rollouts(NamedTuple):
    rows: Experience
    transitions: Transitions
    transcripts: list[Transcript]
    episode_steps: int  # how far into an episode they reach
    time_limit: int | None  # the longest episode that the environment truncated by itself


class _Diverged(Exception):
    pass


def collect(
    subject: ExplainContext, steps: int, display: ProgressDisplay, *, episode_steps: int = 0
) -> Rollouts:
    """Collect `steps` with the policy and some random actions, and more to reach `episode_steps`."""
    each, limit = -(-steps // len(_RANDOM_SHARES)), subject.limit or COLLECTION_EPISODE_STEPS
    parts, transcripts, truncations = list[Experience](), list[Transcript](), list[int]()
    taken = 0

    def act(view: View) -> np.ndarray:
        nonlocal taken
        display.advance("collecting steps", min((taken := taken + len(view.obs)) / steps, 1))
        return subject.policy.act(view)

    def add(env: VecEnv, count: int, share: float | None, limit: int | None, stream: str) -> None:
        seed = derive_seed(subject.settings.model_seed, f"{stream} {share}")
        rows = collect_transitions(env, subject.env_spaces, steps=count, seed=seed, player=act, epsilon=share)
        actions = rows.action.reshape(-1, env.num_envs, rows.action.shape[1])
        parts.append(rows)
        transcripts.append(Transcript(seed, limit, actions, _checksums(rows, env.num_envs)))
        truncations.extend(length for length in _truncations(rows, env.num_envs) if length != limit)

    # Each copy needs the steps to see an episode out.
    num_envs = min(MAX_COPIES, max(1, each // min(limit, COLLECTION_EPISODE_STEPS)))
    with _open(subject, limit, num_envs) as env:
        for share in (*_RANDOM_SHARES, 1.0):
            # A good policy hardly ever fails, even when it strays. Random actions show what ends an episode.
            endings = sum(int(part.terminated.sum()) for part in parts)
            if share == 1 and (
                endings >= _ENOUGH_ENDINGS or not subject.variables.termination_rule.is_learned
            ):
                break
            add(env, each, share, limit, "straying")
        transitions = subject.variables.make_transitions(_joined(parts), num_envs=env.num_envs)
        reached = min(limit, each // env.num_envs)
    if episode_steps > reached:
        with _open(subject, subject.limit, 1) as env:
            for share in _SHARES_IN_LONG_EPISODES:
                add(env, episode_steps + 1, share, subject.limit, "long episodes")
        late = subject.variables.make_transitions(
            _joined(parts[-len(_SHARES_IN_LONG_EPISODES) :]), num_envs=1
        )
        transitions = transitions.concatenate(late)
    subject.variables.check_declared_rules(rows := _joined(parts))
    return Rollouts(
        rows, transitions, transcripts, max(reached, episode_steps), max(truncations, default=None)
    )


def happen_again(subject: ExplainContext, transcripts: Sequence[Transcript]) -> bool:
    """Return whether the same seeds and actions get the same answers. Of a slow environment, the first do."""
    for (limit, num_envs), alike in itertools.groupby(transcripts, lambda t: (t.limit, t.actions.shape[1])):
        with _open(subject, limit, num_envs) as env:
            for transcript in alike:
                start = time.perf_counter()
                if env.num_envs != num_envs or not _replays(subject, env, transcript, _TIMED_STEPS):
                    return False
                times = _REPLAY_SECONDS / len(transcripts) / (time.perf_counter() - start)
                if times > 1 and not _replays(subject, env, transcript, int(times * _TIMED_STEPS)):
                    return False
    return True


def _replays(subject: ExplainContext, env: VecEnv, transcript: Transcript, length: int) -> bool:
    expected, actions = transcript.checksums[:length], iter(transcript.actions)

    def act(view: View) -> np.ndarray:
        if not subject.actions.is_legal(action := next(actions), view.legal).all():
            raise _Diverged
        return action.copy()

    steps = len(expected) * env.num_envs
    try:
        rows = collect_transitions(
            env, subject.env_spaces, steps=steps, seed=transcript.seed, player=act, epsilon=0
        )
    except _Diverged:
        return False
    return np.array_equal(_checksums(rows, env.num_envs), expected)


def _open(subject: ExplainContext, limit: int | None, num_envs: int) -> contextlib.closing[VecEnv]:
    env_factory = replace(subject.env_factory, max_episode_steps=limit)
    return open_envs(subject.eval_setup, env_factory, subject.env_spaces, num_envs)


def _joined(parts: Sequence[Experience]) -> Experience:
    return Experience(*map(np.concatenate, zip(*parts, strict=True)))


def _checksums(rows: Experience, num_envs: int) -> np.ndarray:
    columns = rows.first, rows.obs, rows.final_obs, rows.legal, rows.reward, rows.terminated, rows.outcomes
    table = np.column_stack(columns).reshape(len(rows.first) // num_envs, -1)
    return np.array([zlib.crc32(row.tobytes()) for row in table], np.int64)


def _truncations(rows: Experience, num_envs: int) -> list[int]:
    """Return the lengths of the episodes that ended without terminating."""
    lengths = []
    for first, terminated in zip(
        rows.first.reshape(-1, num_envs).T, rows.terminated.reshape(-1, num_envs).T, strict=True
    ):
        starts = np.flatnonzero(first)
        lengths += np.diff(starts)[~terminated[starts[1:] - 1]].tolist()
    return lengths
