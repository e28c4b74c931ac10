"""Real steps to fit a model to: at random, or a player's with random ones among them."""

import numpy as np

from whyrl.core.protocols import Act, VecEnv
from whyrl.core.records import Experience, View
from whyrl.core.seeding import derive_seed
from whyrl.core.spaces.actions import ActionLayout
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.spaces.sampling import random_actions
from whyrl.core.state import stateful
from whyrl.players.epsilon_greedy import EpsilonGreedy
from whyrl.rollout.collector import Collector
from whyrl.system.memory import require_memory


@stateful("exploration", "share")
class RandomExplorer:
    """Each episode draws its own share of random actions, so that some stray far and some stay on course."""

    def __init__(self, actions: ActionLayout, num_envs: int, *, max_repeat: int = 1) -> None:
        self.exploration = EpsilonGreedy(actions, num_envs=num_envs, max_repeat=max_repeat)
        self.share = np.zeros(num_envs)

    def act(
        self, chosen: np.ndarray, view: View, offered: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """A copy whose episode is beginning takes its `offered` share."""
        np.copyto(self.share, offered, where=view.elapsed == 0)
        return self.exploration.act(chosen, view.legal, self.share, rng)


def collect_transitions(
    env: VecEnv,
    env_spaces: Spaces,
    *,
    steps: int,
    seed: int,
    player: Act | None = None,
    epsilon: float | None = None,
) -> Experience:
    """At least `steps` rows, taking the copies in turn. With no `random_share`, each episode draws one."""
    length, rng = -(-steps // env.num_envs), np.random.default_rng(derive_seed(seed, "exploring"))
    require_memory(8 * steps * env_spaces.transition_bytes, what=f"{steps:,} steps", fix="Take fewer.")
    wanderer = RandomExplorer(env_spaces.actions, env.num_envs)

    def act(view: View) -> np.ndarray:
        if player is None:
            return random_actions(env_spaces.actions, view.legal, rng)
        offered = rng.random(env.num_envs) if epsilon is None else np.full(env.num_envs, epsilon)
        return wanderer.act(player(view), view, offered, rng)

    collector, stretch = Collector(env, env_spaces, length=length), None
    collector.begin_episodes(env.reset(derive_seed(seed, "explored episodes")))
    while stretch is None:
        stretch = collector.step(act)
    return stretch.flat()
