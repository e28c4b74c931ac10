"""Real steps to fit a model to: at random, or a player's with random ones among them."""

import numpy as np

from whyrl.core.actions import ActionLayout
from whyrl.core.interface import Interface
from whyrl.core.memory import require_memory
from whyrl.core.protocols import Act, Environment
from whyrl.core.records import Experience, View
from whyrl.core.sampling import random_actions
from whyrl.core.seeding import derive_seed
from whyrl.core.state import stateful
from whyrl.rollout.collector import Collector
from whyrl.rollout.epsilon_greedy import EpsilonGreedy


@stateful
class Wanderer:
    """Each episode draws its own share of random actions, so that some stray far and some stay on course."""

    def __init__(self, actions: ActionLayout, copies: int, *, longest_hold: int = 1) -> None:
        self.exploration = EpsilonGreedy(actions, copies=copies, longest_hold=longest_hold)
        self.share = np.zeros(copies)

    def act(
        self, chosen: np.ndarray, view: View, offered: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """A copy whose episode is beginning takes its `offered` share."""
        np.copyto(self.share, offered, where=view.elapsed == 0)
        return self.exploration.act(chosen, view.legal, self.share, rng)


def explore(
    env: Environment,
    interface: Interface,
    *,
    steps: int,
    seed: int,
    player: Act | None = None,
    random_share: float | None = None,
) -> Experience:
    """At least `steps` rows, taking the copies in turn. With no `random_share`, each episode draws one."""
    length, rng = -(-steps // env.copies), np.random.default_rng(derive_seed(seed, "exploring"))
    require_memory(8 * steps * interface.transition_bytes, what=f"{steps:,} steps", fix="Take fewer.")
    wanderer = Wanderer(interface.actions, env.copies)

    def act(view: View) -> np.ndarray:
        if player is None:
            return random_actions(interface.actions, view.legal, rng)
        offered = rng.random(env.copies) if random_share is None else np.full(env.copies, random_share)
        return wanderer.act(player(view), view, offered, rng)

    collector, stretch = Collector(env, interface, length=length), None
    collector.begin_episodes(env.reset(derive_seed(seed, "explored episodes")))
    while stretch is None:
        stretch = collector.step(act)
    return stretch.flat()
