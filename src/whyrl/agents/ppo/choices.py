"""PPO's settings for an environment, chosen from how it behaves.

Schedules count steps and not percentages, so that they suit a run whose length is not known in advance.
"""

from collections.abc import Iterator

from whyrl.agents.code_grids import choose_image_layout, needs_cnn
from whyrl.agents.discount import choose_discount
from whyrl.agents.novelty.settings import choose_novelty
from whyrl.core.profile import Choice, EnvProfile
from whyrl.core.spaces.env_spaces import Spaces

_FOR_CHEAP_STEPS = {
    "epochs": 4,
    "learning_rate": [[0, 2e-3], [100_000, 1e-3], [300_000, 3e-4], [2_000_000, 1e-4]],
}
_FOR_SLOW_STEPS = {"rollout_steps": 32, "epochs": 10, "batch_size": 128}


def choices_for(env_spaces: Spaces, profile: EnvProfile) -> Iterator[Choice]:
    """Yield the layout of images, the exploration, and how much each rollout is reused."""
    yield from choose_image_layout(env_spaces.observations, profile)
    for novelty in choose_novelty(profile):
        yield novelty
        yield choose_discount(profile)
        yield Choice(
            {"entropy_weight": 0.02},
            "the policy must not settle before it has found a reward",
            novelty.unless,
        )
    if needs_cnn(env_spaces.observations, profile):  # Its updates cost more than most steps do.
        return
    speed = profile.describe_speed()
    if profile.is_slow:
        yield Choice(_FOR_SLOW_STEPS, f"{speed}, so each is worth more updates")
    elif not env_spaces.actions.num_continuous:
        yield Choice(_FOR_CHEAP_STEPS, f"{speed}, so new steps are cheaper than updates")
