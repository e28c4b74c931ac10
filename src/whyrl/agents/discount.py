"""The discount factor that suits an environment's episodes."""

from whyrl.core.profile import Choice, EnvProfile

_MIN_HORIZON, _MAX_HORIZON = 20, 100  # in steps; the horizon is 1 / (1 - gamma)
_MIN_GOAL_HORIZON, _MAX_DENSE_GOAL_HORIZON = 10, 20


def choose_discount(profile: EnvProfile) -> Choice:
    """Return the gamma whose horizon is half the time limit, within the range that learns reliably."""
    if profile.time_limit is None:
        return Choice({"gamma": 1 - 1 / _MAX_HORIZON}, "episodes have no known time limit")
    horizon = min(max(profile.time_limit / 2, _MIN_HORIZON), _MAX_HORIZON)
    return Choice(
        {"gamma": round(1 - 1 / horizon, 3)}, f"an episode lasts at most {profile.time_limit:,} steps"
    )


def choose_goal_discount(profile: EnvProfile) -> Choice:
    """Return the gamma for relabelled goals. It is low, since only the discount prefers a shorter way."""
    longest = _MAX_HORIZON if profile.is_sparse else _MAX_DENSE_GOAL_HORIZON
    horizon = min(max((profile.time_limit or 2 * longest) / 2, _MIN_GOAL_HORIZON), longest)
    return Choice({"gamma": round(1 - 1 / horizon, 3)}, f"a goal is pursued over about {horizon:.0f} steps")
