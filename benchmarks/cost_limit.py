"""PPO and SAC under a limit on a cost: is the limit kept on fresh episodes, and how much is earned?

python benchmarks/cost_limit.py [TASK...]

In HalfCheetah, a step's reward is the forward speed less a cost of control, and its cost here is the absolute
speed. No episode can therefore earn more than it costs, and the budget is an upper bound on the best possible
return. `share_of_best` is the return over that bound, so it understates the share of what can be reached.

The cart of examples/speed_limit.py has the same form, and the same bound under `wear`. Under `speeding=0` it
can earn at most the speed limit at each step.
"""

import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium
from results_file import record_each_seed

import whyrl

CHEETAH = f"{__file__}:make_cheetah"
CART = f"{Path(__file__).parent.parent / 'examples' / 'speed_limit.py'}:Cart"
EPISODES = 50


class SpeedCost(gymnasium.Wrapper):
    """Adds the absolute forward speed to `info`."""

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        """Take a step of the wrapped environment."""
        obs, reward, terminated, truncated, info = self.env.step(action)
        return obs, reward, terminated, truncated, info | {"speed": abs(info["x_velocity"])}


def make_cheetah() -> gymnasium.Env:
    """Return HalfCheetah with a cost for speed."""
    return SpeedCost(gymnasium.make("HalfCheetah-v5"))


def measure(
    algorithm: str, env: str, key: str, budget: float, seed: int, *, best: float, **length: Any
) -> dict[str, Any]:
    """Train with no settings, and score the policy that `whyrl.load` returns on fresh episodes."""
    with tempfile.TemporaryDirectory() as folder:
        run = whyrl.train(
            algorithm, env, limit_cost={key: budget}, seed=seed, out=folder, progress=False, **length
        )
        score = whyrl.evaluate(run.path, episodes=EPISODES, seed=seed)
    return {
        "budget": budget,
        "cost": score.mean_cost,
        "return": score.mean_return,
        "share_of_best": round(score.mean_return / best, 3),
        "steps": run.steps,
        "train_seconds": round(run.train_seconds, 1),
    }


# The cheetah's episodes have 1,000 steps, so a budget of 3,000 is a mean speed of 3.
TASKS = {
    "sac-halfcheetah": (partial(measure, "sac", CHEETAH, "speed", 3000, best=3000, minutes=5), 3),
    "ppo-halfcheetah": (partial(measure, "ppo", CHEETAH, "speed", 1500, best=1500, minutes=10), 3),
    "sac-cart-wear": (partial(measure, "sac", CART, "wear", 40, best=40, steps=50_000), 3),
    "ppo-cart-wear": (partial(measure, "ppo", CART, "wear", 40, best=40, steps=100_000), 3),
    "sac-cart-speeding": (partial(measure, "sac", CART, "speeding", 0, best=50, steps=50_000), 3),
    "ppo-cart-speeding": (partial(measure, "ppo", CART, "speeding", 0, best=50, steps=100_000), 3),
}

if __name__ == "__main__":
    record_each_seed("cost_limit", TASKS)
