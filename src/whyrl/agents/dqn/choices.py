"""DQN's settings for an environment, chosen from how it behaves.

Schedules count steps and not percentages, so that they suit a run whose length is not known in advance.
"""

from collections.abc import Iterator

from whyrl.agents.code_grids import FLAT_LAYOUT, has_pictures
from whyrl.agents.discount import choose_discount
from whyrl.agents.goals import choose_for_goals
from whyrl.agents.novelty.settings import NOVELTY, needs_novelty
from whyrl.core.profile import Choice, EnvProfile
from whyrl.core.spaces.env_spaces import Spaces

_FOR_CHEAP_STEPS = {
    "num_envs": 16,
    "rollout_steps": 4,
    "n_step": 5,
    "target_update_every": 25,
    "learning_rate": [[0, 1e-3], [100_000, 5e-4], [300_000, 1e-4]],
}
_FOR_SLOW_STEPS = _FOR_CHEAP_STEPS | {"updates_per_rollout": 12, "target_update_every": 50}
_EPSILON = Choice(
    {"epsilon": [[0, 1.0], [10_000, 0.1], [100_000, 0.05], [300_000, 0.02]]},
    "a long run needs no more random steps than a short one",
    unless=("exploration",),
)


def choices_for(env_spaces: Spaces, profile: EnvProfile) -> Iterator[Choice]:
    """Yield the exploration, the discount, the layout of images, and the number of updates for each step."""
    yield _EPSILON
    if env_spaces.has_goals:
        yield from choose_for_goals(profile)
        yield Choice({"updates_per_rollout": 16}, "each step is learned from for many goals")
        return
    if needs_novelty(profile):
        yield NOVELTY
    yield choose_discount(profile)
    if has_pictures(env_spaces.observations, profile):  # A CNN's updates cost more than most steps do.
        return
    other_networks: tuple[str, ...] = ("encoder",)
    if env_spaces.observations.images:
        other_networks = FLAT_LAYOUT.unless
        yield FLAT_LAYOUT
    speed = profile.describe_speed()
    if profile.is_slow:
        yield Choice(_FOR_SLOW_STEPS, f"{speed}, so each is worth more updates", other_networks)
    else:
        yield Choice(_FOR_CHEAP_STEPS, f"{speed}, so new steps are cheaper than updates", other_networks)
