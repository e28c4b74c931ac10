"""Plays scripted episodes in the real environment, several at once where the player takes batches."""

import contextlib
import copy
import itertools
import math
import time
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
from gymnasium import spaces

from whyrl.config.files import merge
from whyrl.core.errors import InputError, RunError, short_repr
from whyrl.core.seeding import SEED_LIMIT
from whyrl.envs.gym.checked_env import NO_LEGAL_ACTION, CheckedEnv
from whyrl.envs.gym.generators import own_generators
from whyrl.evaluation.setup import EvalSetup
from whyrl.simulation.actor import Actor, Observed
from whyrl.simulation.episodes import EnvCopy, Script, Trace

_Item = TypeVar("_Item")
_Episode = Generator[Observed, Any, Trace | None]  # It yields what the player sees, and is sent the action.
_MAX_ENVS, _MAX_KNOWN_MASKS = 16, 4096
# Only so many episodes run at once as take this long, so that a time limit is not overshot by much.
_BATCH_SECONDS = 0.3
_NO_OBS = np.empty(0)


class Simulator:
    """Some instances of one environment, and the player that acts in them. Close it after use.

    Attributes:
        step_keys: The keys of `info` to record at every step.
        final_keys: Those to record at the last step only.
        max_envs: The number of instances that may be used.
        steps: The number of steps taken so far.
    """

    def __init__(self, eval_setup: EvalSetup) -> None:
        self.eval_setup, self.actor = eval_setup, Actor(eval_setup)
        self._env_factory = env_factory = eval_setup.env_factory
        self._layout, self._actions = eval_setup.env_spaces.observations, eval_setup.env_spaces.actions
        self._all_legal = self._actions.encode_mask(None)
        space = self._actions.space
        is_one_choice = isinstance(space, spaces.Discrete) and not self._actions.num_continuous
        self._first_choice = int(space.start) if is_one_choice else None
        self._known_masks: dict[bytes | None, tuple[np.ndarray, bool]] = {}
        self.step_keys: list[str] = []
        self.final_keys: list[str] = []
        self.max_envs = 1 if self._layout.images else min(_MAX_ENVS, env_factory.max_envs or _MAX_ENVS)
        self._envs: list[CheckedEnv] = []
        self.steps, self._episodes, self._seconds, self._opening_seconds = 0, 0, 0.0, 0.0

    @property
    def step_seconds(self) -> float:
        """The mean time of a step so far, with the player's share."""
        return self._seconds / max(self.steps, 1)

    def play(
        self, scripts: Iterable[Script], *, actor: Actor | None = None, record: bool = True
    ) -> list[Trace]:
        """Return what `try_playing` does, without the scripts that were abandoned."""
        return [trace for trace in self.try_playing(scripts, actor=actor, record=record) if trace is not None]

    def try_playing(
        self,
        scripts: Iterable[Script],
        *,
        actor: Actor | None = None,
        record: bool = True,
        num_envs: int | None = None,
    ) -> list[Trace | None]:
        """Return the trace of each script in order, or None for one that did not show the `expected` frames.

        Every episode that begins is finished, so a time limit on `scripts` does not favour short ones.
        Without `record`, a trace has only its first and last observation. `num_envs` episodes run at
        once if the player takes batches. By default, that number depends on how long they take.
        """
        actor, traces, started = actor or self.actor, list[Trace | None](), time.perf_counter()
        pending, max_running = iter(scripts), (num_envs or self._batch_size()) if actor.is_batched else 1
        running: list[tuple[int, int, _Episode]] = []  # (trace index, instance index, episode)
        free, actions = list(reversed(range(max_running))), list[Any]()
        try:
            while True:
                while free and (script := next(pending, None)) is not None:
                    slot = free.pop()
                    running.append((len(traces), slot, self._run(slot, script, actor, record=record)))
                    actions.append(None)
                    traces.append(None)
                if not running:
                    return traces
                batch, continuing = [], []
                for entry, action in zip(running, actions, strict=True):
                    try:
                        batch.append(entry[2].send(action))
                        continuing.append(entry)
                    except StopIteration as finished:
                        traces[entry[0]] = finished.value
                        free.append(entry[1])
                running, actions = continuing, actor.choose(batch) if batch else []
        finally:
            for _, _, episode in running:
                episode.close()
            self._episodes += len(traces)
            self._seconds += time.perf_counter() - started

    def instance(self, slot: int = 0) -> CheckedEnv:
        """Return one of the instances, which is made on first use. They are all made with the same seed."""
        while len(self._envs) <= slot:
            started = time.perf_counter()
            self._envs.append(CheckedEnv(self._env_factory))
            self._opening_seconds = time.perf_counter() - started
            self._seconds -= self._opening_seconds
        return self._envs[slot]

    def close(self) -> None:
        """Close the instances."""
        while self._envs:
            self._envs.pop().close()

    def release_instances(self) -> None:
        """Close the instances if only few can exist, so that others can be made."""
        if self._env_factory.max_envs:
            self.close()

    def _batch_size(self) -> int:
        seconds = self._seconds / self._episodes + self._opening_seconds if self._episodes else math.inf
        return int(np.clip(_BATCH_SECONDS / max(seconds, 1e-9), 1, self.max_envs))

    def _run(self, slot: int, script: Script, actor: Actor, *, record: bool) -> _Episode:
        with contextlib.ExitStack() as stack:
            if script.env_copy:
                env = script.env_copy.env.copy()
                if env is None:
                    return None
            elif script.env_args:
                factory = replace(self._env_factory, args=merge(self._env_factory.args, script.env_args))
                env = stack.enter_context(contextlib.closing(CheckedEnv(factory)))
            else:
                env = self.instance(slot)
            return (yield from self._steps(env, script, actor, record=record))

    def _steps(self, env: CheckedEnv, script: Script, actor: Actor, *, record: bool) -> _Episode:
        """Play one episode. This is the inner loop of every explanation and audit, so it avoids calls."""
        forced, expected, start, step_seeds = script.actions, script.expected, script.start, script.step_seeds
        num_forced, num_expected = len(forced), 0 if expected is None else len(expected)
        last_step = min(start + script.max_steps, self._env_factory.max_episode_steps or math.inf)
        frame_size, needs_obs = self._layout.frame_size, record or not actor.takes_raw_observations
        needs_obs |= bool(script.sensor_noise or script.copied_steps or start)
        if script.env_copy:
            observation, obs = None, script.env_copy.obs
        else:
            observation = env.reset(script.seed % SEED_LIMIT)
            frame = self._encode(observation) if script.first_frame is None else script.first_frame
            obs = np.tile(frame, self._layout.frames)
        all_obs, all_legal, actions, rewards, infos, copies = [], [], [], [], [], {}
        generators, last_seed, seen, late_actions = None, None, None, deque[Any]()
        terminated = truncated = False
        while True:
            step, done = env.elapsed, terminated or truncated
            if (
                step < num_expected
                and expected is not None
                and obs[-frame_size:].tobytes() != expected[step].tobytes()
            ):
                return None
            legal = self._all_legal if env.mask is None else self._legal(env, done=done)
            action = forced[step] if step < num_forced else None
            is_blocked = env.mask is not None and action is not None and not self._is_legal(action, legal)
            if done or step >= last_step or is_blocked:
                break
            if step in script.copied_steps and (clone := env.copy()):
                copies[step] = EnvCopy(clone, obs)
            if action is None or actor.has_memory:
                if script.sensor_noise:
                    frame = script.sensor_noise(obs[-frame_size:])
                    seen = (
                        np.tile(frame, self._layout.frames)
                        if seen is None
                        else np.append(seen[frame_size:], frame)
                    )
                    observation = (
                        self._layout.decode(frame[None])[0] if actor.takes_raw_observations else None
                    )
                chosen = yield Observed(env, observation, obs if seen is None else seen, legal)
                if action is None:
                    action = chosen if type(chosen) is int else copy.deepcopy(chosen)
                    if env.mask is not None and not self._is_legal(action, legal):
                        raise InputError(
                            f"The policy chose {short_repr(action)}, which is not legal there. "
                            "Give the function a parameter action_mask, and choose an action that it allows."
                        )
            if script.action_delay:  # The first action is held until the second arrives.
                late_actions.append(action)
                late = late_actions.popleft() if len(late_actions) > script.action_delay else late_actions[0]
                action = late if self._is_legal(late, legal) else action
            if step in script.interventions:
                script.interventions[step](env)
            if step in step_seeds:
                generators, last_seed = generators or own_generators(env.env), step_seeds[step]
                env.reseed(last_seed, generators)
            # The environment may change an array in place.
            observation, reward, terminated, truncated = env.step(
                action.copy() if type(action) is np.ndarray else action
            )
            self.steps += 1
            if step >= start:
                if record or step == start:
                    all_obs.append(obs)
                    all_legal.append(legal)
                actions.append(action)
                rewards.append(reward)
                if self.step_keys:
                    infos.append([_read_info(env, key) for key in self.step_keys])
            if needs_obs or step + 1 < num_expected or terminated or truncated or step + 1 >= last_step:
                frame = self._encode(observation)
                obs = frame if len(obs) == frame_size else np.concatenate((obs[frame_size:], frame))
        if step < start or (step == start and (done or is_blocked)):
            return None

        # An environment that has been restored from a snapshot does not enforce its time limit.
        truncated |= step == self._env_factory.max_episode_steps
        info = {key: np.full(len(rewards), np.nan) for key in self.final_keys}
        for key, values in info.items():
            values[-1:] = env.optional_outcome(key)
        info |= zip(self.step_keys, np.reshape(infos, (len(rewards), len(self.step_keys))).T, strict=True)
        used_noise = script.watches_noise and last_seed is not None and _has_drawn(env, last_seed)
        trace = Trace(
            script,
            np.array([*all_obs, obs]),
            np.array([*all_legal, legal]),
            actions,
            np.array(rewards, float),
            info,
            terminated,
            truncated and not terminated,
            used_noise,
            copies,
        )
        return self._require_finite(trace)

    def _encode(self, observation: Any) -> np.ndarray:
        frame = np.empty(self._layout.frame_size, self._layout.dtype)
        self._layout.encode(observation, frame)
        return frame

    def _legal(self, env: CheckedEnv, *, done: bool) -> np.ndarray:
        # Encoding a mask takes longer than a quick step does, and most masks recur.
        is_flat = type(env.mask) is np.ndarray or (
            type(env.mask) is list and np.isscalar(next(iter(env.mask), None))
        )
        key = np.asarray(env.mask, float).tobytes() if is_flat and self._first_choice is not None else None
        if (known := self._known_masks.get(key)) is None:
            legal = self._actions.encode_mask(env.mask)
            known = legal, self._actions.has_legal_action(legal)
            if key is not None and len(self._known_masks) < _MAX_KNOWN_MASKS:
                self._known_masks[key] = known
        if not (done or known[1]):
            raise RunError(NO_LEGAL_ACTION)
        return known[0]

    def _is_legal(self, action: Any, legal: np.ndarray) -> bool:
        if type(action) is int and self._first_choice is not None:
            return bool(legal[action - self._first_choice])
        rows = self._actions.from_env_values(self._actions.flatten(action)[None])
        return bool(self._actions.is_legal(rows, legal[None])[0])

    def _require_finite(self, trace: Trace) -> Trace:
        non_finite = self._layout.find_non_finite(trace.obs[:, -self._layout.frame_size :])
        if non_finite or not np.isfinite(trace.rewards).all():
            name = non_finite[1] if non_finite else "the reward"
            raise RunError(
                f"In the episode that begins with reset(seed={trace.script.seed}), {name} is NaN or infinite."
            )
        return trace


def until(deadline: float, items: Iterable[_Item], *, minimum: int = 1) -> Iterator[_Item]:
    """Yield the first `minimum` items, and further ones until `time.monotonic()` passes the deadline."""
    count = itertools.count()
    return itertools.takewhile(lambda _: next(count) < minimum or time.monotonic() < deadline, items)


def _read_info(env: CheckedEnv, key: str) -> float:
    value = env.info.get(key)
    if type(value) is bool or (type(value) is float and math.isfinite(value)):  # the common cases, quickly
        return value
    return env.outcome(key) if key in env.info else math.nan


def _has_drawn(env: CheckedEnv, seed: int) -> bool:
    """Return whether any generator of the environment has been used since it was given `seed`."""
    next_draw = env.draw_seed()
    env.reseed(seed)
    return next_draw != env.draw_seed()
