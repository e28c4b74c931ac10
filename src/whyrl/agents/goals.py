"""The settings that suit an environment with goals."""

from collections.abc import Iterator

from whyrl.core.profile import Choice, EnvProfile

# In steps; the horizon is 1 / (1 - gamma). Only the discount prefers a shorter way, so it must not be long.
_MIN_HORIZON, _MAX_DENSE_HORIZON, _MAX_SPARSE_HORIZON = 10, 25, 100
_STALL_STEPS = 2 * _MAX_DENSE_HORIZON  # A longer detour would not be learned anyway.


def choose_for_goals(profile: EnvProfile) -> Iterator[Choice]:
    """Yield hindsight relabelling, its discount, and an end to episodes that are getting nowhere."""
    yield Choice(
        {"hindsight_fraction": 0.8},
        "the environment has goals, so a failed episode still shows how to reach some goal",
    )
    longest = _MAX_SPARSE_HORIZON if profile.is_sparse else _MAX_DENSE_HORIZON
    horizon = min(max((profile.time_limit or 2 * longest) / 2, _MIN_HORIZON), longest)
    yield Choice({"gamma": round(1 - 1 / horizon, 3)}, f"a goal is pursued over about {horizon:.0f} steps")
    is_long = profile.time_limit is None or profile.time_limit > 2 * _STALL_STEPS
    if is_long and profile.signal_rate > 0.5:  # The reward measures progress at most steps.
        yield Choice(
            {"stall_steps": _STALL_STEPS}, "a new episode teaches more than a long one that gets no closer"
        )
