"""Probes an environment with random actions, to find the `EnvProfile` that default settings are chosen by.

The probe has its own seed, and ends after a number of steps and not after a time. So every run in an
environment gets the same profile, and a seed always gives the same run.
"""

import contextlib
import hashlib
import json
import time
from functools import partial
from statistics import fmean, median

import numpy as np

from whyrl.config.env_settings import EnvSettings
from whyrl.core.errors import InputError, RunError
from whyrl.core.profile import SLOW_STEP_SECONDS, EnvProfile
from whyrl.core.records import View
from whyrl.core.spaces.actions import ActionLayout
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.envs.factory import EnvFactory
from whyrl.envs.inspection.randomness import has_random_steps
from whyrl.envs.vector.vectorization import make_vec_env
from whyrl.players.epsilon_greedy import EpsilonGreedy
from whyrl.rollout.episodes import Transition, run_policy
from whyrl.system.home import data_dir

_TIMED_STEPS, _MAX_TIMED_SECONDS = 15, 2.0
# The most steps to take, for an environment whose step takes less than so many seconds.
_STEP_BUDGETS = ((SLOW_STEP_SECONDS, 2000), (5e-3, 500), (5e-2, 120))
_ENOUGH_SIGNALS, _ENOUGH_EPISODES = 20, 3
_MAX_REPEAT = 16
_MAX_RANDOMNESS_STEPS = 600
_HEAVY_PENALTY = 10  # times the size of a typical reward
_MAX_KEPT_OBS_BYTES = 2**24
_RETIME_FACTOR = 3  # A remembered step time stands until a new one differs by this factor.


class _RepeatedRandomActions:
    """A policy that holds each random action for several steps."""

    def __init__(self, actions: ActionLayout) -> None:
        self._explorer = EpsilonGreedy(actions, num_envs=1, max_repeat=_MAX_REPEAT)
        self._rng = np.random.default_rng(0)

    def act(self, view: View) -> np.ndarray:
        return self._explorer.act(self._explorer.repeated_action, view.legal, 1.0, self._rng)


class _Tally:
    """The statistics of the steps that have been taken so far."""

    def __init__(self) -> None:
        self.rewards: list[float] = []
        self.terminal_rewards: list[float] = []
        self.obs: list[np.ndarray] = []
        self.lengths: list[int] = []
        self.time_limit: int | None = None
        self.signals, self.has_masks = 0, False
        self._previous_action = np.empty(0)

    @property
    def fixed_length(self) -> int | None:
        return self.lengths[0] if len(self.lengths) > 1 and len(set(self.lengths)) == 1 else None

    @property
    def punishes_ending(self) -> bool:
        return min(self.terminal_rewards, default=0.0) < -_HEAVY_PENALTY * median(map(abs, self.rewards))

    def add(self, transition: Transition) -> None:
        view, action, step = transition
        assert view.elapsed is not None
        reward, terminated, elapsed = step.reward.item(), step.terminated.item(), int(view.elapsed[0])
        # A cost of the action alone says nothing about the state, so only a repeated action is compared.
        is_repeat = elapsed > 0 and np.array_equal(action, self._previous_action)
        self.signals += (is_repeat and reward != self.rewards[-1]) or (terminated and reward != 0)
        self.rewards.append(reward)
        self._previous_action = action
        if len(self.obs) * view.obs.nbytes < _MAX_KEPT_OBS_BYTES:
            self.obs.append(view.obs[0])
        self.has_masks |= not view.legal.all()
        if terminated:
            self.terminal_rewards.append(reward)
        if terminated or step.truncated.item():
            self.lengths.append(elapsed + 1)
            if not terminated:
                self.time_limit = max(self.time_limit or 0, elapsed + 1)


def profile_env(env_factory: EnvFactory, env_spaces: Spaces, settings: EnvSettings) -> EnvProfile | None:
    """Return the profile of a single-agent environment, or None if it fails. Training then says how."""
    tally, seconds = _Tally(), list[float]()
    try:
        with contextlib.closing(make_vec_env(env_factory, env_spaces, settings, num_envs=1)) as env:
            transitions = run_policy(env, _RepeatedRandomActions(env_spaces.actions), env.reset(0))
            while len(seconds) < _TIMED_STEPS and sum(seconds) < _MAX_TIMED_SECONDS:
                start = time.perf_counter()
                transition = next(transitions)
                seconds.append(time.perf_counter() - start)
                tally.add(transition)
            step_seconds = _remembered(median(seconds), settings)
            budget = next((steps for limit, steps in _STEP_BUDGETS if step_seconds < limit), 0)
            while len(tally.rewards) < budget and not _has_seen_enough(tally):
                tally.add(next(transitions))
    except (InputError, RunError):
        return None
    return EnvProfile(
        step_seconds=step_seconds,
        steps=len(tally.rewards),
        time_limit=env_factory.max_episode_steps or tally.time_limit,
        episode_length=fmean(tally.lengths) if tally.lengths else None,
        fixed_length=tally.fixed_length,
        terminates=bool(tally.terminal_rewards),
        punishes_ending=tally.punishes_ending,
        signal_rate=tally.signals / len(tally.rewards),
        reward_range=(min(tally.rewards), max(tally.rewards)),
        has_masks=tally.has_masks,
        obs=np.array(tally.obs),
        test_randomness=partial(
            has_random_steps, env_factory, env_spaces, min(budget, _MAX_RANDOMNESS_STEPS)
        ),
    )


def _has_seen_enough(tally: _Tally) -> bool:
    return tally.signals >= _ENOUGH_SIGNALS and len(tally.lengths) >= _ENOUGH_EPISODES


def _remembered(step_seconds: float, settings: EnvSettings) -> float:
    """Return the step time that was measured for this environment before, unless it has clearly changed.

    Timings vary, and one near a threshold would otherwise give the same command different settings.
    """
    key = json.dumps([settings.env, settings.env_args], sort_keys=True)
    file = data_dir() / "step-seconds" / hashlib.sha256(key.encode()).hexdigest()
    with contextlib.suppress(OSError, ValueError):
        earlier = float(file.read_text())
        if earlier / _RETIME_FACTOR < step_seconds < earlier * _RETIME_FACTOR:
            return earlier
    with contextlib.suppress(OSError):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(repr(step_seconds))
    return step_seconds
