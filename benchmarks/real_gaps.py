"""The true return gap between two actions, from paired rollouts in the environment itself.

Apart from the policy, this shares no code with the explanations that it judges.
"""

from typing import Any, NamedTuple

import gymnasium
import numpy as np
from tabular_envs import Tabular

from whyrl.core.records import View
from whyrl.envs.buildmarine import simulator
from whyrl.envs.simulators import cartpole
from whyrl.envs.simulators.initial_states import sample_initial_state

SIMULATORS = {"cartpole": cartpole.PHYSICS, "buildmarine": simulator.PHYSICS}
PERTURBED_PAIRS, SCREENING_PAIRS, MEASURING_PAIRS = 32, 12, 200
CARTPOLE_PERTURBATION = 1e-3 * np.array([1, 0.5, 0.05, 0.5])  # a thousandth of each variable's usual size
MIN_GAP = 0.5  # half the reward of a CartPole step, or half a marine
_NEGLIGIBLE_DISCOUNT = 1e-4


class Case(NamedTuple):
    """A decision in an episode, and the action to compare it with."""

    policy: Any
    gamma: float
    seed: int
    actions: list[Any]  # the episode's actions, up to and including the chosen one
    alternative: Any


class Gap(NamedTuple):
    """The return of the chosen action minus that of the other one, and whether it exceeds the noise."""

    value: float
    is_beyond_noise: bool


def act(policy: Any, obs: np.ndarray, num_actions: int) -> np.ndarray:
    """Return the policy's actions [batch, 1] when all are legal."""
    return policy.act(View(obs, np.ones((len(obs), num_actions), bool)))


def advance(env: str, state: np.ndarray, action: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Step the simulator's states in place, and return the rewards and which episodes terminated."""
    physics, reward, terminated = SIMULATORS[env], np.empty(len(state)), np.empty(len(state), bool)
    physics.advance(state, action, physics.parameter_values({}), reward, terminated)
    return reward, terminated


def state_after(env: str, seed: int, actions: list[int]) -> np.ndarray:
    """Return the state [1, size] that `actions` lead to in the episode of `seed`."""
    state = np.zeros((1, len(SIMULATORS[env].start_low)))
    sample_initial_state(state[0], seed, SIMULATORS[env].start_bounds)
    for action in actions:
        advance(env, state, np.array([[action]]))
    return state


def simulated_gap(env: str, case: Case, rng: np.random.Generator) -> Gap:
    """Return the exact gap in a deterministic simulator.

    Its noise is its standard deviation over starts that are slightly perturbed or differ in hidden state.
    """
    physics = SIMULATORS[env]
    starts = state_after(env, case.seed, case.actions[:-1]).repeat(1 + PERTURBED_PAIRS, 0)
    if env == "cartpole":
        starts[1:] += CARTPOLE_PERTURBATION * rng.standard_normal((PERTURBED_PAIRS, 4))
    else:
        starts[1:, simulator.CARRIED] = rng.integers(500, size=PERTURBED_PAIRS)
    state, action = (
        np.vstack((starts, starts)),
        np.repeat([case.actions[-1], case.alternative], len(starts))[:, None],
    )
    returns, running = np.zeros(len(state)), np.ones(len(state), bool)
    for time in range(physics.time_limit - len(case.actions) + 1):
        reward, terminated = advance(env, state, action)
        returns += case.gamma**time * np.where(running, reward, 0)
        if not (running := running & ~terminated).any():
            break
        action = act(case.policy, physics.observe(state), physics.action_space.n)
    gaps = np.subtract(*np.split(returns, 2))
    return Gap(float(gaps[0]), bool(abs(gaps[0]) > max(MIN_GAP, 2 * gaps.std())))


class Lander:
    """Measures gaps in LunarLander by replaying the episode's actions, then reseeding the engine noise."""

    def __init__(self) -> None:
        self._envs = [gymnasium.make("LunarLander-v3").unwrapped for _ in range(2 * MEASURING_PAIRS)]

    def gap(self, case: Case, rng: np.random.Generator) -> Gap:
        """Return the gap. A few pairs test whether it is 3 standard errors from 0, and others measure it."""
        gaps = self._gaps(case, SCREENING_PAIRS, rng)
        if abs(gaps.mean()) <= max(MIN_GAP, 3 * gaps.std(ddof=1) / np.sqrt(len(gaps))):
            return Gap(float(gaps.mean()), False)
        return Gap(float(self._gaps(case, MEASURING_PAIRS, rng).mean()), True)

    def _gaps(self, case: Case, pairs: int, rng: np.random.Generator) -> np.ndarray:
        envs, noise_seeds = self._envs[: 2 * pairs], np.tile(rng.integers(2**31, size=pairs), 2)
        for env, seed in zip(envs, noise_seeds, strict=True):
            env.reset(seed=case.seed)
            for taken in case.actions[:-1]:
                env.step(taken)
            env.np_random = np.random.default_rng(seed)
        action, running = np.repeat([case.actions[-1], case.alternative], pairs), list(range(2 * pairs))
        returns, obs = np.zeros(2 * pairs), np.zeros((2 * pairs, 8), np.float32)
        for time in range(1001 - len(case.actions)):
            for index in list(running):
                obs[index], reward, terminated, *_ = envs[index].step(int(action[index]))
                returns[index] += case.gamma**time * reward
                if terminated:
                    running.remove(index)
            if not running or case.gamma**time < _NEGLIGIBLE_DISCOUNT:
                break
            action = act(case.policy, obs, 4)[:, 0]
        return np.subtract(*np.split(returns, 2))


def hopper_gap(case: Case, rng: np.random.Generator) -> Gap:
    """Return the exact gap in Hopper, which has no noise after its reset. `case.policy` is a loaded agent."""
    env, returns = gymnasium.make("Hopper-v5"), []
    for action in (case.actions[-1], case.alternative):
        env.reset(seed=case.seed)
        for taken in case.actions[:-1]:
            env.step(taken)
        total, discount, is_over = 0.0, 1.0, False
        while not is_over and discount >= _NEGLIGIBLE_DISCOUNT:
            observation, reward, terminated, truncated, _ = env.step(action)
            total, discount, is_over = (
                total + discount * reward,
                discount * case.gamma,
                terminated or truncated,
            )
            action = case.policy.act(observation)
        returns.append(total)
    return Gap(float(returns[0] - returns[1]), bool(abs(returns[0] - returns[1]) > MIN_GAP))


def tabular_gap(env: Tabular, case: Case, rng: np.random.Generator) -> Gap:
    """Return the exact expected gap. `case.policy` is a function of the state."""
    env.reset(seed=case.seed)
    for taken in case.actions[:-1]:
        env.step(taken)
    q = env.q_function(case.policy, case.gamma)
    gap = q(env.time, env.state, case.actions[-1]) - q(env.time, env.state, case.alternative)
    return Gap(gap, abs(gap) > MIN_GAP)
