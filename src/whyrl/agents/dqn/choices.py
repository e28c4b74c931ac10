"""DQN's settings for an environment, chosen from how it behaves.

Schedules count steps and not percentages, so that they suit a run whose length is not known in advance.
"""

from collections.abc import Iterator

from whyrl.agents.code_grids import choose_image_layout, needs_cnn
from whyrl.agents.discount import choose_discount, choose_goal_discount
from whyrl.agents.novelty.settings import choose_novelty
from whyrl.config.hindsight_settings import HINDSIGHT
from whyrl.core.profile import Choice, EnvProfile
from whyrl.core.spaces.env_spaces import Spaces

_FOR_CHEAP_STEPS = {
    "num_envs": 16,
    "rollout_steps": 4,
    "n_step": 5,
    "target_update_every": 25,
    "learning_rate": [[0, 1e-3], [100_000, 5e-4], [300_000, 1e-4]],
}
_FOR_SLOW_STEPS = {
    "num_envs": 8,
    "rollout_steps": 2,
    "updates_per_rollout": 8,
    "n_step": 5,
    "learning_rate": [[0, 1e-3], [25_000, 5e-4], [75_000, 1e-4]],
}


def choices_for(env_spaces: Spaces, profile: EnvProfile) -> Iterator[Choice]:
    """Yield the discount, the layout of images, the exploration, and the number of updates for each step."""
    yield from choose_image_layout(env_spaces.observations, profile)
    steps = 3000 if profile.is_slow else 10_000
    yield Choice(
        {"epsilon": [[0, 1.0], [steps, 0.1], [10 * steps, 0.05], [30 * steps, 0.02]]},
        "a long run needs no more random steps than a short one",
        unless=("exploration",),
    )
    if env_spaces.has_goals:
        yield HINDSIGHT
        yield choose_goal_discount(profile)
        yield Choice({"updates_per_rollout": 16}, "each step is learned from for many goals")
        return
    yield choose_discount(profile)
    yield from choose_novelty(profile)
    if needs_cnn(env_spaces.observations, profile):  # Its updates cost more than most steps do.
        return
    speed = profile.describe_speed()
    if profile.is_slow:
        yield Choice(_FOR_SLOW_STEPS, f"{speed}, so each is worth more updates")
    else:
        yield Choice(_FOR_CHEAP_STEPS, f"{speed}, so new steps are cheaper than updates")
