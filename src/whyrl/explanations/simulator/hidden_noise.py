"""Resamples what an environment drew before a decision, but had not yet shown.

A comparison has *hindsight* if all its rollouts share such an outcome, as with the order of a shuffled deck.
It then shows which action was lucky, and not which was better. An environment may draw ahead at `reset`, or
one step ahead. Both are resampled by rejection: other seeds are tried, and kept if they show the same
history.
"""

import itertools
import math
import time
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from whyrl.core.seeding import SEED_LIMIT
from whyrl.envs.gym.attributes import state_digest
from whyrl.simulation.actor import Actor
from whyrl.simulation.branches import Branches
from whyrl.simulation.episodes import Script
from whyrl.simulation.simulator import Simulator, until

# Whole-number observations repeat by chance, so it is worth more resets to see one again.
_RESETS, _RESETS_FOR_INTEGERS = 16, 2000
_COMPARED_STARTS, _ENOUGH_TRIALS = 8, 8
_MIN_ACCEPTED, _MAX_ATTEMPTS, _STEP_AHEAD_ATTEMPTS = 3, 48, 6


class Pasts(NamedTuple):
    """The ways to reach a decision with the same history of observations."""

    scripts: Iterator[Script]  # without end. Each stops at the decision.
    is_unique: bool = False  # whether they are all the same
    has_hindsight: bool = False


class HiddenNoise:
    """Finds out what one episode drew ahead. Each search for seeds may take `seconds`."""

    def __init__(self, simulator: Simulator, branches: Branches, *, seconds: float) -> None:
        self._simulator, self._branches, self._seconds = simulator, branches, seconds
        self._episode, self._actor = branches.episode, Actor.random(simulator.eval_setup)
        self._untried_seeds = itertools.count(self._episode.script.seed + 1)
        self._seeds: list[int] = []  # Their episodes begin with the same observation.
        self._times_nothing_was_kept = 0.0  # of the noise of a step, for a later one

    def pasts(self, step: int) -> Pasts:
        """Return samples of the noise before `step`, which all reproduce what the agent observed."""
        original = self._branches.script(step, [], max_steps=0)
        if not self._branches.can_replay:
            return Pasts(itertools.repeat(original), is_unique=True)
        replay = original._replace(env_copy=None)
        if self._starts_differ_inside:
            attempts = until(self._deadline(), itertools.islice(self._seeds_with_same_start(), _MAX_ATTEMPTS))
            accepted = self._accepted(replay._replace(seed=seed) for seed in attempts)
            if len(list(itertools.islice(accepted, _MIN_ACCEPTED))) == _MIN_ACCEPTED:
                return Pasts(
                    self._accepted(replay._replace(seed=seed) for seed in self._seeds_with_same_start())
                )
        if step and self._draws_a_step_ahead(replay):
            return Pasts(self._accepted(_reseeded_before(replay)), has_hindsight=self.has_hidden_start)
        return Pasts(itertools.repeat(original), is_unique=True, has_hindsight=self.has_hidden_start)

    @cached_property
    def has_hidden_start(self) -> bool:
        """Whether episodes that begin alike go on differently, given the same actions and later noise."""
        seeds = until(self._deadline(), self._first_seeds)
        if not self._first_seeds:
            return False
        actions, simulator = self._episode.actions, self._simulator
        script = Script(self._episode.script.seed, actions, {0: 0}, max_steps=len(actions))
        (original,) = simulator.play([script], actor=self._actor)
        return any(
            not original.equals(simulator.play([script._replace(seed=seed)], actor=self._actor)[0])
            for seed in seeds
        )

    @cached_property
    def _first_seeds(self) -> list[int]:
        """A few other seeds that give the same first observation, if that is not too rare."""
        first_frame = self._branches.frames[0]
        is_observed = self._simulator.eval_setup.env_factory.traits.start_is_observed
        if is_observed or self._episode.script.interventions or not self._branches.can_replay:
            return []
        count = _RESETS if (first_frame % 1).any() else _RESETS_FOR_INTEGERS
        for _ in until(self._deadline(), range(count)):
            self._try_next_seed()
            if len(self._seeds) == _COMPARED_STARTS:
                break
        return list(self._seeds)

    @cached_property
    def _starts_differ_inside(self) -> bool:
        """Whether episodes that begin with the same observation may hold different hidden states."""
        seeds = [self._episode.script.seed, *self._first_seeds]
        return len({self._digest(Script(seed, max_steps=0)) for seed in seeds}) > 1 or self.has_hidden_start

    def _seeds_with_same_start(self) -> Iterator[int]:
        for index in itertools.count():
            while index == len(self._seeds):
                self._try_next_seed()
            yield self._seeds[index]

    def _try_next_seed(self) -> None:
        seed = next(self._untried_seeds) % SEED_LIMIT
        layout = self._simulator.eval_setup.env_spaces.observations
        if np.array_equal(
            layout.encode_batch([self._simulator.instance().reset(seed)])[0], self._branches.frames[0]
        ):
            self._seeds.append(seed)

    def _draws_a_step_ahead(self, replay: Script) -> bool:
        """Return whether other noise in the last step can show the same, but leave another state behind."""
        original = None
        for script in until(
            self._deadline(), itertools.islice(_reseeded_before(replay), _STEP_AHEAD_ATTEMPTS)
        ):
            if self._times_nothing_was_kept >= _ENOUGH_TRIALS:
                break
            for trace in self._simulator.play([script._replace(watches_noise=True)], actor=self._actor):
                if not trace.used_noise:
                    return False
                digest = state_digest(self._simulator.instance().env)
                original = original or self._digest(replay)
                if digest != original:
                    self._times_nothing_was_kept = -math.inf
                    return True
                self._times_nothing_was_kept += 1
        return False

    def _accepted(self, scripts: Iterator[Script]) -> Iterator[Script]:
        return (script for script in scripts if self._simulator.play([script], actor=self._actor))

    def _digest(self, script: Script) -> int:
        self._simulator.play([script], actor=self._actor)
        return state_digest(self._simulator.instance().env)

    def _deadline(self) -> float:
        return time.monotonic() + self._seconds


def _reseeded_before(replay: Script) -> Iterator[Script]:
    """Yield the replay with one seed after another for its last step."""
    for seed in itertools.count(replay.seed):
        yield replay._replace(step_seeds={**replay.step_seeds, replay.start - 1: seed})
