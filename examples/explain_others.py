"""Explains policies that whyrl did not train: a hand-written controller, and a Stable-Baselines3 model.

python examples/explain_others.py        # the second part needs: pip install stable-baselines3
"""

import importlib.util

import numpy as np

import whyrl


def lean_into_it(observation: np.ndarray) -> int:
    """Push the cart the way that the pole leans. This ignores the pole's speed, and so it overshoots."""
    return int(observation[2] > 0)


def explain_stable_baselines() -> None:
    """Train a Stable-Baselines3 model briefly, and explain one of its decisions."""
    from stable_baselines3 import PPO

    model = PPO("MlpPolicy", "CartPole-v1", seed=0).learn(4096)

    print(whyrl.explain(model, "CartPole-v1", why_not="push_left"))


if __name__ == "__main__":
    print(whyrl.explain(lean_into_it, "CartPole-v1", why_not="push_left", html="controller.html"))
    if importlib.util.find_spec("stable_baselines3"):
        explain_stable_baselines()
