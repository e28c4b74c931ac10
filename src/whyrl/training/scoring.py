"""Greedy episodes of a policy, on copies of the environment that training never touches."""

from collections.abc import Callable
from dataclasses import replace

from whyrl.core.errors import notice
from whyrl.core.interface import Interface
from whyrl.core.protocols import Policy
from whyrl.core.settings import Settings
from whyrl.envs.batching import open_batch
from whyrl.envs.recipe import Recipe
from whyrl.rollout.episodes import Episodes, play_batched

ENDLESS_EPISODE_STEPS = 10_000
_MOST_COMPILED_COPIES = 1024


class Scorer:
    def __init__(
        self, recipe: Recipe, interface: Interface, settings: Settings, *, episodes: int, useful_workers: int
    ) -> None:
        self._recipe, self._episodes = recipe, episodes
        self._warned = False
        copies = min(episodes, _MOST_COMPILED_COPIES if recipe.physics else settings.copies)
        while episodes % copies and copies > 1 and not recipe.physics:  # Idle copies would cost steps too.
            copies -= 1
        self._env = open_batch(
            with_an_end(recipe), interface, settings, copies=copies, useful_workers=useful_workers
        )

    def play(
        self, policy: Policy, *, first_seed: int, stop: Callable[[], bool] = lambda: False
    ) -> Episodes | None:
        played = play_batched(
            self._env, policy.act, episodes=self._episodes, first_seed=first_seed, stop=stop
        )
        self._warned = self._warned or bool(played and warn_if_cut_off(self._recipe, played))
        return played

    def close(self) -> None:
        self._env.close()


def with_an_end(recipe: Recipe) -> Recipe:
    """A greedy policy can go round in circles for ever where the environment has no time limit."""
    return replace(recipe, max_episode_steps=recipe.max_episode_steps or ENDLESS_EPISODE_STEPS)


def warn_if_cut_off(recipe: Recipe, played: Episodes) -> bool:
    cut_off = recipe.max_episode_steps is None and ENDLESS_EPISODE_STEPS in played.lengths
    if cut_off:
        notice(
            f"An episode was still going after {ENDLESS_EPISODE_STEPS:,} steps, and is scored up to there. "
            "Choose the limit with max_episode_steps."
        )
    return cut_off
