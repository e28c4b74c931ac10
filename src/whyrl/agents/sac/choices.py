"""SAC's settings for an environment, chosen from how it behaves."""

from collections.abc import Iterator

from whyrl.agents.discount import choose_discount
from whyrl.agents.goals import choose_for_goals
from whyrl.core.profile import Choice, EnvProfile
from whyrl.core.spaces.env_spaces import Spaces

_HIGH_ENTROPY_UPDATES = 25_000  # before a raised target entropy begins to fall


def choices_for(env_spaces: Spaces, profile: EnvProfile) -> Iterator[Choice]:
    """Yield the discount, the number of updates for each step, and the kind of exploration."""
    yield from choose_for_goals(profile) if env_spaces.has_goals else [choose_discount(profile)]
    speed = profile.describe_speed()
    updates_per_step = 1 if profile.is_slow else 0.25
    if profile.is_slow:
        yield Choice(
            {"num_envs": 4, "updates_per_step": updates_per_step, "batch_size": 256},
            f"{speed}, so each is worth an update",
        )
    else:
        yield Choice(
            {"num_envs": 16, "updates_per_step": updates_per_step},
            f"{speed}, so new steps are cheaper than updates",
        )
    if env_spaces.has_goals:
        return
    if profile.punishes_ending:
        steps = round(_HIGH_ENTROPY_UPDATES / updates_per_step)
        yield Choice(
            {"target_entropy": [[0, 0.0], [steps, 0.0], [3 * steps, -1.0]]},
            "failing is heavily punished, so a cautious policy would settle for never moving on",
            unless=("entropy_weight",),
        )
    if profile.is_sparse:
        yield Choice(
            {"noise_timescale": 200, "learning_starts": 10_000},
            "random actions rarely meet a reward, so exploration has to last",
        )
    elif env_spaces.actions.num_continuous > 1 and not (profile.is_slow or profile.has_short_episodes):
        reason = "several actions work together, and the first way that pays is seldom the best"
        yield Choice({"initial_entropy_weight": 10}, reason, unless=("entropy_weight",))
