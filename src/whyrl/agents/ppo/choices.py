"""PPO's settings for an environment, chosen from how it behaves.

Schedules count steps and not percentages, so that they suit a run whose length is not known in advance.
"""

from collections.abc import Iterator

from whyrl.agents.code_grids import FLAT_LAYOUT, has_pictures
from whyrl.agents.discount import choose_discount
from whyrl.agents.novelty.settings import NOVELTY, needs_novelty
from whyrl.core.profile import Choice, EnvProfile
from whyrl.core.spaces.env_spaces import Spaces

_FOR_CHEAP_STEPS = {
    "epochs": 4,
    "learning_rate": [[0, 2e-3], [100_000, 1e-3], [300_000, 3e-4], [2_000_000, 1e-4]],
}
_FOR_SLOW_STEPS = {"rollout_steps": 32, "epochs": 10, "batch_size": 128}


def choices_for(env_spaces: Spaces, profile: EnvProfile) -> Iterator[Choice]:
    """Yield the exploration, the network, and how much each rollout is reused."""
    if needs_novelty(profile):
        yield NOVELTY
        reason = "the policy must not settle before it has found a reward"
        yield Choice({"entropy_weight": 0.02}, reason, NOVELTY.unless)
        yield choose_discount(profile)
    if has_pictures(env_spaces.observations, profile):  # A CNN's updates cost more than most steps do.
        return
    other_networks: tuple[str, ...] = ("rnn_hidden_size", "encoder")
    if env_spaces.observations.images:
        other_networks += FLAT_LAYOUT.unless
        yield FLAT_LAYOUT
        yield Choice({"hidden": [128, 128]}, "a grid has many entries", FLAT_LAYOUT.unless)
    speed = profile.describe_speed()
    if profile.is_slow:
        yield Choice(_FOR_SLOW_STEPS, f"{speed}, so each is worth more updates")
    elif not env_spaces.actions.num_continuous:
        yield Choice(_FOR_CHEAP_STEPS, f"{speed}, so new steps are cheaper than updates", other_networks)
