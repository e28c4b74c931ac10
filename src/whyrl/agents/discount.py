"""The discount factor that suits an environment's episodes."""

from whyrl.core.profile import Choice, EnvProfile

_MIN_HORIZON, _MAX_HORIZON = 20, 100  # in steps; the horizon is 1 / (1 - gamma)
# A score is an undiscounted return, so a horizon as short as an episode would undervalue its later steps.
_EPISODES_PER_HORIZON = 3


def choose_discount(profile: EnvProfile) -> Choice:
    """Return the gamma whose horizon spans a few episodes, within the range that learns reliably."""
    if profile.time_limit is None:
        return Choice({"gamma": 1 - 1 / _MAX_HORIZON}, "episodes have no known time limit")
    horizon = min(max(_EPISODES_PER_HORIZON * profile.time_limit, _MIN_HORIZON), _MAX_HORIZON)
    return Choice(
        {"gamma": round(1 - 1 / horizon, 3)}, f"an episode lasts at most {profile.time_limit:,} steps"
    )
