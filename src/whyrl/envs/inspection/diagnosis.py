"""Short seeded trials of the user's environment, which find its faults and how to run it reproducibly."""

import contextlib
import hashlib
import itertools
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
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
from whyrl.envs.gym.checked_env import NO_LEGAL_ACTION, CheckedEnv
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
_HISTORY_WARNING = "An episode depends on the episodes before it, so a resumed run will be approximate."
UNSEEDED_WARNING = (
    "The same seed and actions gave different episodes, so runs will not repeat and resumes will be "
    "approximate. Call super().reset(seed=seed), and draw every random number from self.np_random."
)


@dataclass(frozen=True)
class Findings:
    """What the trials showed. A problem would make a run wrong, and a warning might."""

    step_digests: list[str] = field(default_factory=list)  # the `steps` of the fingerprint
    follows_seed: bool = True  # A seed and the actions determine an episode, whatever came before it.
    needs_reseeding: bool = False  # Some generator that it uses ignores the seed of reset().
    global_generators: tuple[str, ...] = ()  # those of "numpy", "random" and "torch" that it draws from
    shares_state: bool = False  # Stepping one instance changes another.
    deepcopy_is_faithful: bool = True  # A deep copy of the user's instance behaves as the instance does.
    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class EnvDiagnosis:
    """The findings about an environment, its fingerprint, and a factory that works around the findings."""

    env_factory: EnvFactory
    findings: Findings
    fingerprint: Fingerprint


class _Repeats(NamedTuple):
    """One or two open instances, the digests of a trial, and whether repeating it gave the same digests."""

    env: CheckedEnv
    second: CheckedEnv | None
    digests: list[str]
    repeats_on_same_env: bool
    repeats_on_new_env: bool


def diagnose_env(
    env_factory: EnvFactory, *, max_items: int = DEFAULT_MAX_ITEMS, in_worker: bool = False
) -> EnvDiagnosis:
    """Run short trials of the user's environment, and return the diagnosis. A stock one needs no trials.

    `in_worker` keeps the trials, which may crash, out of this process.
    """
    source = env_factory.source or (env_factory.name if user_code.is_code_name(env_factory.name) else None)
    if not (env_factory.is_custom or source):
        return EnvDiagnosis(env_factory, Findings(), STOCK_FINGERPRINT)
    try:
        must_stay_here = env_factory.user_instance or env_factory.single_instance or env_factory.game
        if in_worker and not must_stay_here:
            findings = call_in_worker(env_factory, partial(run_trials, max_items=max_items))
        else:
            findings = run_trials(env_factory, max_items)
    except EnvTimeoutError:
        raise
    except RunError as error:  # Training will report the step that fails, and keep what it has learned.
        warning = (
            f"The environment failed in a short trial, so it is unchecked. {str(error).splitlines()[-1]}"
        )
        findings = Findings(follows_seed=False, deepcopy_is_faithful=False, warnings=[warning])
    fingerprint = {"steps": findings.step_digests, "sources": source_digests(source) if source else {}}
    if env_factory.game:  # A game is validated when it is loaded, and is played by its rules alone.
        return EnvDiagnosis(env_factory, Findings(follows_seed=findings.follows_seed), fingerprint)
    return EnvDiagnosis(_apply_findings(env_factory, findings), findings, fingerprint)


def run_trials(env_factory: EnvFactory, max_items: int) -> Findings:
    """Play the same seeded random steps several times, on one instance and on two, and compare them."""
    trials = _Trials(max_items)
    with contextlib.ExitStack() as cleanup:

        def open_env(factory: EnvFactory) -> CheckedEnv:
            return cleanup.enter_context(contextlib.closing(CheckedEnv(factory)))

        def open_and_repeat(factory: EnvFactory) -> _Repeats:
            env = open_env(factory)
            digests = trials.play(env)
            repeats_on_same_env = trials.repeats_start(digests, env)
            if factory.max_envs == 1:
                return _Repeats(env, None, digests, repeats_on_same_env, repeats_on_same_env)
            second = open_env(factory)
            return _Repeats(env, second, digests, repeats_on_same_env, trials.play(second) == digests)

        with track_global_generators() as used_globals:
            repeats = open_and_repeat(env_factory)
        if used_globals or not (repeats.repeats_on_same_env and repeats.repeats_on_new_env):
            # Try again with whyrl seeding every generator that it can find.
            env_factory = replace(env_factory, needs_reseeding=True, global_generators=tuple(used_globals))
            cleanup.close()
            repeats = open_and_repeat(env_factory)
        env, second, digests, repeats_on_same_env, repeats_on_new_env = repeats

        problems = [problem for member in env.members() for problem in _normalisation_problems(member)]
        shares_state = False
        if second and repeats_on_same_env:
            shares_state = not trials.repeats_start(digests, env, interleaved_with=second)
        deepcopy_is_faithful = True
        if env_factory.user_instance is not None:
            original = SingleInstance(env_factory.user_instance, None, reason="")
            original_env = open_env(env_factory.with_single_instance(original))
            deepcopy_is_faithful = trials.play(original_env) == digests

    follows_seed = repeats_on_same_env and repeats_on_new_env
    warnings = trials.warnings()
    if not follows_seed and not problems:
        warnings.append(_HISTORY_WARNING if repeats_on_new_env else UNSEEDED_WARNING)
    return Findings(
        step_digests=digests if repeats_on_new_env else [],
        follows_seed=follows_seed,
        needs_reseeding=env_factory.needs_reseeding,
        global_generators=env_factory.global_generators,
        shares_state=shares_state,
        deepcopy_is_faithful=deepcopy_is_faithful,
        problems=list(dict.fromkeys(problems)),
        warnings=warnings,
    )


def _apply_findings(env_factory: EnvFactory, findings: Findings) -> EnvFactory:
    """Return a factory that reseeds the environment, or shares one instance, as the findings require."""
    original = env_factory.user_instance
    env_factory = replace(
        env_factory,
        needs_reseeding=findings.needs_reseeding,
        global_generators=findings.global_generators,
        user_instance=None,
        problems=(*env_factory.problems, *findings.problems),
    )
    if original is not None and (findings.shares_state or not findings.deepcopy_is_faithful):
        reason = "a deep copy of the instance could not be shown to behave like the original"
        return env_factory.with_single_instance(SingleInstance(original, None, reason=reason))
    if findings.shares_state:
        reason = "its instances share the same state, such as a global or a class attribute"
        return env_factory.with_single_instance(SingleInstance(None, env_factory.make, reason=reason))
    return env_factory


def _normalisation_problems(env: Any) -> list[str]:
    """Return a problem for each normalising wrapper, whose statistics no policy file would hold."""
    problems = []
    for layer in wrapper_chain(env):
        attributes, name = getattr(layer, "__dict__", {}), type(layer).__name__
        if attributes.keys() & {"return_rms", "ret_rms"}:
            problems.append(
                f"The wrapper {name} would rescale every score by statistics that differ in each instance. "
                "Remove it: whyrl scales rewards for learning itself (normalize_rewards)."
            )
        elif attributes.keys() & {"obs_rms", "ob_rms"} and getattr(layer, "update_running_mean", True):
            problems.append(
                f"The wrapper {name} keeps statistics that differ in each instance and are lost after "
                "training. Remove it: whyrl normalises observations itself, and saves the statistics with "
                "the policy."
            )
    return problems


class _Trials:
    """Plays seeded random steps and hashes them. The first trial's time limit sets the length of all."""

    def __init__(self, max_items: int) -> None:
        self._max_items, self._length = max_items, 0
        self._out_of_bounds: dict[str, Any] = {}
        self._mask_presence: set[bool] = set()

    def play(
        self, env: CheckedEnv, *, max_steps: int = _MAX_STEPS, interleaved_with: CheckedEnv | None = None
    ) -> list[str]:
        """Return digests of the first 1, 2, 4, ... steps. `interleaved_with` plays other episodes in turn."""
        digests, digest, deadline = [], hashlib.sha256(), time.monotonic() + _MAX_SECONDS
        other_steps = (
            self._random_steps(interleaved_with, _OTHER_SEED) if interleaved_with else itertools.repeat(None)
        )
        steps = itertools.islice(self._random_steps(env, 0), min(self._length or max_steps, max_steps))
        for count, (step_bytes, _) in enumerate(zip(steps, other_steps, strict=False), start=1):
            digest.update(step_bytes)
            if count.bit_count() == 1:  # a power of two
                digests.append(digest.hexdigest()[:16])
                if not self._length and count >= _MIN_STEPS and time.monotonic() > deadline:
                    break
        self._length = self._length or count
        return digests

    def repeats_start(
        self, digests: list[str], env: CheckedEnv, *, interleaved_with: CheckedEnv | None = None
    ) -> bool:
        """Return whether a shorter trial gives the first of these digests."""
        repeated = self.play(env, max_steps=_REPEATED_STEPS, interleaved_with=interleaved_with)
        return repeated == digests[: len(repeated)]

    def warnings(self) -> list[str]:
        """Return a warning for each observation that left its space, and for a mask that came and went."""
        warnings = [
            f"{name} left {space}. Widen the bounds, or clip it."
            for name, space in self._out_of_bounds.items()
        ]
        if len(self._mask_presence) == 2:
            warnings.append(
                "The action mask is sometimes missing, and every action then counts as legal. "
                "Put it in the info of both reset() and step()."
            )
        return warnings

    def _random_steps(self, env: CheckedEnv, first_seed: int) -> Iterator[bytes]:
        """Yield the bytes of each random step, episode after episode. Stored fingerprints hash these."""
        layout = ObservationLayout(env.env.observation_space, max_items=self._max_items)
        actions, rng = ActionLayout(env.env.action_space), np.random.default_rng(first_seed)
        for seed in itertools.count(first_seed):
            obs, done = self._encode(env.reset(seed), layout), False
            while not done:
                legal = actions.encode_mask(env.mask)
                if not actions.has_legal_action(legal):
                    raise RunError(NO_LEGAL_ACTION)
                self._mask_presence.add(env.mask is not None)
                action = random_raw_action(actions, env.mask, rng)
                observation, reward, terminated, truncated = env.step(action)
                next_obs = self._encode(observation, layout)
                yield obs + next_obs + legal.tobytes() + _rounded(np.array([reward, terminated, truncated]))
                obs, done = next_obs, terminated or truncated

    def _encode(self, observation: Any, layout: ObservationLayout) -> bytes:
        """Return the bytes of an observation. During the first trial, also check its bounds."""
        row = layout.encode_batch([observation])
        if not self._length:
            self._check_bounds(observation, layout)
        return row.tobytes() if layout.images else _rounded(row)

    def _check_bounds(self, observation: Any, layout: ObservationLayout) -> None:
        for leaf in layout.leaves:
            if isinstance(leaf.space, spaces.Box):
                value = leaf.extract(observation, "observation").astype(leaf.space.dtype)
                if (value < leaf.space.low).any() or (value > leaf.space.high).any():
                    self._out_of_bounds[leaf.name("The observation")] = leaf.space


def _rounded(numbers: np.ndarray) -> bytes:
    """Return the bytes of the numbers as float32, without the last 8 bits of each."""
    with np.errstate(over="ignore"):
        return (numbers.astype(np.float32).view(np.uint32) & _MANTISSA_MASK).tobytes()
