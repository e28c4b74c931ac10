"""Logs whose best policy, and whose returns, are known."""

import gymnasium
import numpy as np
import pandas as pd
from gymnasium import spaces

import whyrl

DELAY, STEPS, GAMMA = 2, 30, 0.9
QUICK = {"hidden": [32], "batch_size": 64, "gamma": GAMMA, "lags": 4}
QUICK_MODEL = QUICK | {
    "batch_size": 256,
    "ensemble_size": 2,
    "model_updates_after_discovery": 300,
    "imagined_envs": 64,
    "imagined_steps": 16,
    "world_model": "dense",
}


class Tank(gymnasium.Env):
    """A valve from 0 to 100 moves a level two steps later. The level should be 300."""

    observation_space, action_space = spaces.Box(-np.inf, np.inf, (1,), np.float64), spaces.Box(0, 100, (1,))
    variables = whyrl.Variables(["level"], action=["valve"])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level, self.pipe, self.time = self.np_random.uniform(290, 310), [50.0] * DELAY, 0
        return np.array([self.level]), {}

    def step(self, action):
        self.pipe.append(float(action[0]))
        self.level += (
            0.1 * (self.pipe.pop(0) - 50) + 0.05 * (300 - self.level) + self.np_random.normal(0, 0.2)
        )
        self.time += 1
        return np.array([self.level]), -abs(self.level - 300), False, self.time == STEPS, {}


def controller(gain):
    """Return a proportional controller of the tank, for rows."""
    return lambda row: {"valve": float(np.clip(50 + gain * (300 - row["level"]), 0, 100))}


def tank_log(policy=None, *, episodes=200, noise=15.0, seed=0):
    """Return the log of a policy for rows, by default a timid controller."""
    policy, env, rng, rows = policy or controller(0.3), Tank(), np.random.default_rng(seed), []
    for episode in range(episodes):
        (level,), _ = env.reset(seed=seed * 10_000 + episode)
        getattr(policy, "reset", lambda: None)()
        for _ in range(STEPS):
            chosen = getattr(policy, "act", policy)({"level": level})["valve"]
            valve = float(np.clip(chosen + noise * rng.normal(), 0, 100))
            (following,), reward, *_ = env.step([valve])
            rows.append((episode, level, valve, -reward))
            level = following
    return pd.DataFrame(rows, columns=["episode", "level", "valve", "error"])


def discounted_return(log):
    """Return the mean discounted return of a tank's log."""
    return -(log.error.to_numpy().reshape(-1, STEPS) @ GAMMA ** np.arange(STEPS)).mean()


def true_return(policy):
    """Return the discounted return of a policy for rows, in the tank itself."""
    return discounted_return(tank_log(policy, episodes=100, noise=0, seed=1))


def shop_log(rows=2000, seed=0):
    """Return a log of text and few values. Each day stands alone, and pays most for the size that fits it."""
    rng = np.random.default_rng(seed)
    weather, order = rng.choice(["Rain", "Sun"], rows), rng.choice([0, 10, 50], rows, p=[0.5, 0.25, 0.25])
    offer = rng.choice(["no", "yes"], rows, p=[0.7, 0.3])
    profit = 1.0 * (order == np.where(weather == "Sun", 50, 10)) + ((offer == "yes") == (weather == "Rain"))
    return pd.DataFrame(
        {"weather": weather, "crowd": rng.normal(size=rows), "order": order, "offer": offer, "profit": profit}
    )


TANK, SHOP = {"actions": "valve", "cost": "error"}, {"actions": "order,offer", "reward": "profit"}
