"""Short seeded trials of the user's environment, which find out how it can be run safely."""

import contextlib
import hashlib
import itertools
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from whyrl.config import user_code
from whyrl.core.errors import RunError
from whyrl.core.spaces.actions import ActionLayout
from whyrl.core.spaces.observations import ObservationLayout
from whyrl.core.spaces.sampling import random_raw_action
from whyrl.core.spaces.variable_length import DEFAULT_MAX_ITEMS
from whyrl.envs.factory import EnvFactory
from whyrl.envs.gym.checked_env import CheckedEnv
from whyrl.envs.gym.generators import track_global_generators
from whyrl.envs.gym.single_instance import SingleInstance
from whyrl.envs.gym.watchdog import EnvTimeoutError
from whyrl.envs.gym.wrappers import wrapper_chain
from whyrl.envs.inspection.fingerprint import STOCK_FINGERPRINT, Fingerprint, source_digests
from whyrl.envs.vector.worker_pool import call_in_worker

_MIN_STEPS, _MAX_STEPS, _MAX_SECONDS = 4, 256, 0.2  # of one trial
_REPEATED_STEPS = 64
_MANTISSA_MASK = np.uint32(0xFFFFFF00)  # Another processor may round the last bits differently.
_OTHER_SEED = 1000
_REMEMBERS = "An episode depends on the episodes before it, so a resumed run will be approximate."
UNSEEDED_WARNING = (
    "The same seed and actions gave different episodes, so runs will not repeat and resumes will be "
    "approximate. Call super().reset(seed=seed), and draw every random number from self.np_random."
)


@dataclass(frozen=True)
class Findings:
    """What the trials showed. A problem would spoil a run, and a warning might."""

    step_digests: list[str] = field(default_factory=list)  # of the fingerprint
    follows_seed: bool = True  # A seed and the actions settle an episode, whatever came before it.
    needs_reseeding: bool = False
    global_generators: tuple[str, ...] = ()
    shares_state: bool = False  # One copy's steps change another's.
    deepcopy_is_faithful: bool = True  # A deep copy of the user's instance behaves as the instance does.
    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class EnvDiagnosis:
    """The findings, and a recipe that allows for them."""

    env_factory: EnvFactory
    findings: Findings
    fingerprint: Fingerprint


class _Repeats(NamedTuple):
    """Two open copies, the digests of a trial, and whether it came out the same again."""

    env: CheckedEnv
    second: CheckedEnv | None
    digests: list[str]
    on_same_copy: bool
    on_new_copy: bool


def diagnose_env(
    env_factory: EnvFactory, *, max_items: int = DEFAULT_MAX_ITEMS, in_worker: bool = False
) -> EnvDiagnosis:
    """Try the user's environment out. `in_worker` keeps its steps, which may crash, out of this process."""
    source = env_factory.source or (env_factory.name if user_code.is_code_name(env_factory.name) else None)
    if not (env_factory.is_custom or source):
        return EnvDiagnosis(env_factory, Findings(), STOCK_FINGERPRINT)
    try:
        if in_worker and not (env_factory.user_instance or env_factory.single_instance or env_factory.game):
            findings = call_in_worker(env_factory, run_trials, max_items)
        else:
            findings = run_trials(env_factory, max_items)
    except EnvTimeoutError:
        raise
    except RunError as error:  # Training says at which step it fails, and keeps what it has learned.
        warning = (
            f"The environment failed in a short trial, so it is unchecked. {str(error).splitlines()[-1]}"
        )
        findings = Findings(follows_seed=False, deepcopy_is_faithful=False, warnings=[warning])
    fingerprint = {"steps": findings.step_digests, "sources": source_digests(source) if source else {}}
    if (
        env_factory.game
    ):  # Its rules are checked as they are read, and are played without this recipe's factory.
        return EnvDiagnosis(env_factory, Findings(follows_seed=findings.follows_seed), fingerprint)
    return EnvDiagnosis(_allowing_for(env_factory, findings), findings, fingerprint)


def run_trials(env_factory: EnvFactory, max_items: int = DEFAULT_MAX_ITEMS) -> Findings:
    """Play the same seeded random steps several times over, on one copy and on two, and compare them."""
    trials = _Trials(max_items)
    with contextlib.ExitStack() as cleanup:

        def open_copy(env_factory: EnvFactory) -> CheckedEnv:
            return cleanup.enter_context(contextlib.closing(CheckedEnv(env_factory)))

        def open_and_repeat(env_factory: EnvFactory) -> _Repeats:
            env = open_copy(env_factory)
            first = trials.play(env)
            again = trials.begins_as(first, env)
            if env_factory.max_envs == 1:
                return _Repeats(env, None, first, again, again)
            second = open_copy(env_factory)
            return _Repeats(env, second, first, again, trials.play(second) == first)

        with track_global_generators() as used:
            found = open_and_repeat(env_factory)
        if used or not (found.on_same_copy and found.on_new_copy):
            env_factory = replace(env_factory, needs_reseeding=True, global_generators=tuple(used))
            cleanup.close()
            found = open_and_repeat(env_factory)
        env, second, first, on_same_copy, repeats = found
        follows_seed = on_same_copy and repeats
        problems = list(dict.fromkeys(itertools.chain(*map(_running_statistics, env.members()))))
        shares_state = bool(second and on_same_copy and not trials.begins_as(first, env, beside=second))
        copies_faithfully = True
        if env_factory.user_instance is not None:
            original = SingleInstance(env_factory.user_instance, None, reason="")
            copies_faithfully = trials.play(open_copy(env_factory.with_single_instance(original))) == first
    warnings = trials.warnings() + (
        [] if follows_seed or problems else [_REMEMBERS if repeats else UNSEEDED_WARNING]
    )
    return Findings(
        first if repeats else [],
        follows_seed,
        env_factory.needs_reseeding,
        env_factory.global_generators,
        shares_state,
        copies_faithfully,
        problems,
        warnings,
    )


def _allowing_for(env_factory: EnvFactory, findings: Findings) -> EnvFactory:
    original = env_factory.user_instance
    env_factory = replace(
        env_factory,
        needs_reseeding=findings.needs_reseeding,
        global_generators=findings.global_generators,
        user_instance=None,
        problems=(*env_factory.problems, *findings.problems),
    )
    if original is not None and (findings.shares_state or not findings.deepcopy_is_faithful):
        reason = "a copy of the instance cannot be shown to behave as it does"
        return env_factory.with_single_instance(SingleInstance(original, None, reason=reason))
    if findings.shares_state:
        reason = "its copies share the same state, such as a global or a class attribute"
        return env_factory.with_single_instance(SingleInstance(None, env_factory.make, reason=reason))
    return env_factory


def _running_statistics(env: Any) -> list[str]:
    """Return a problem for each normalising wrapper, whose statistics no policy file would hold."""
    problems = []
    for layer in wrapper_chain(env):
        own, name = getattr(layer, "__dict__", {}), type(layer).__name__
        if own.keys() & {"return_rms", "ret_rms"}:
            problems.append(
                f"The wrapper {name} would rescale every score by statistics that differ in each copy. "
                "Remove it: whyrl scales rewards for learning itself (normalize_rewards)."
            )
        elif own.keys() & {"obs_rms", "ob_rms"} and getattr(layer, "update_running_mean", True):
            problems.append(
                f"The wrapper {name} keeps statistics that differ in each copy and are lost after training. "
                "Remove it: whyrl normalises observations itself, and saves the statistics with the policy."
            )
    return problems


class _Trials:
    """The first trial's time limit sets the length of all."""

    def __init__(self, max_items: int) -> None:
        self._max_items, self._length = max_items, 0
        self._outside: dict[str, Any] = {}
        self._masked: set[bool] = set()

    def play(self, env: CheckedEnv, *, most: int = _MAX_STEPS, beside: CheckedEnv | None = None) -> list[str]:
        """Return a digest of the first 1, 2, 4, ... steps. `beside` plays other episodes meanwhile."""
        digests, digest, deadline = [], hashlib.sha256(), time.monotonic() + _MAX_SECONDS
        others = self._random_steps(beside, _OTHER_SEED) if beside else itertools.repeat(None)
        steps = itertools.islice(self._random_steps(env, 0), min(self._length or most, most))
        for count, (numbers, _) in enumerate(zip(steps, others, strict=False), start=1):
            digest.update(numbers)
            if count.bit_count() == 1:
                digests.append(digest.hexdigest()[:16])
                if not self._length and count >= _MIN_STEPS and time.monotonic() > deadline:
                    break
        self._length = self._length or count
        return digests

    def begins_as(self, digests: list[str], env: CheckedEnv, *, beside: CheckedEnv | None = None) -> bool:
        """Return whether a shorter trial gives the first of these digests."""
        again = self.play(env, most=_REPEATED_STEPS, beside=beside)
        return again == digests[: len(again)]

    def warnings(self) -> list[str]:
        found = [
            f"{name} left {space}. Widen the bounds, or clip it." for name, space in self._outside.items()
        ]
        if len(self._masked) == 2:
            found.append(
                "The action mask is sometimes missing, and every action then counts as legal. "
                "Put it in the info of both reset() and step()."
            )
        return found

    def _random_steps(self, env: CheckedEnv, first_seed: int) -> Iterator[bytes]:
        layout = ObservationLayout(env.env.observation_space, max_items=self._max_items)
        actions, rng = ActionLayout(env.env.action_space), np.random.default_rng(first_seed)
        for seed in itertools.count(first_seed):
            seen, ended = self._look(env.reset(seed), layout), False
            while not ended:
                legal = actions.encode_mask(env.mask)
                if not actions.has_legal_action(legal):
                    raise RunError("The action mask leaves no legal action, but the episode is not over.")
                self._masked.add(env.mask is not None)
                observation, *result = env.step(random_raw_action(actions, env.mask, rng))
                ended, before, seen = any(result[1:]), seen, self._look(observation, layout)
                yield before + seen + legal.tobytes() + _rounded(np.array(result))

    def _look(self, observation: Any, layout: ObservationLayout) -> bytes:
        row = layout.encode_batch([observation])
        for leaf in () if self._length else layout.leaves:
            if isinstance(leaf.space, spaces.Box):
                value = leaf.extract(observation, "observation").astype(leaf.space.dtype)
                if (value < leaf.space.low).any() or (value > leaf.space.high).any():
                    self._outside[leaf.name("The observation")] = leaf.space
        return row.tobytes() if layout.images else _rounded(row)


def _rounded(numbers: np.ndarray) -> bytes:
    with np.errstate(over="ignore"):
        return (numbers.astype(np.float32).view(np.uint32) & _MANTISSA_MASK).tobytes()
