"""How long `auto` trains when the user gives no budget."""

from whyrl.agents.algorithm import Algorithm
from whyrl.core.profile import Choice, EnvProfile

MAX_MINUTES = 30
_MIN_STEPS, _MAX_STEPS = 100, 10_000_000
_PARALLEL_STEPS = 4  # A step limit that allows for this many steps at once seldom ends a slow run.
_ON_POLICY_PATIENCE, _OFF_POLICY_PATIENCE = 300_000, 100_000
_SPARSE_FACTOR, _SLOW_DIVISOR = 3, 5


def patience(algorithm: Algorithm, profile: EnvProfile) -> int:
    """Return the steps without improvement after which an algorithm is unlikely to improve."""
    steps = _ON_POLICY_PATIENCE if algorithm.on_policy else _OFF_POLICY_PATIENCE
    if profile.is_sparse:
        steps *= _SPARSE_FACTOR
    return steps // _SLOW_DIVISOR if profile.is_slow else steps


def open_ended_budget(algorithm: Algorithm, profile: EnvProfile, minutes: float) -> list[Choice]:
    """Return the choices that train until the score stops rising, or else for `minutes`."""
    # The step limit spaces the evaluations, so it must not be far beyond what the time allows.
    reachable = _PARALLEL_STEPS * 60 * minutes / max(profile.step_seconds, 1e-9)
    steps = int(float(f"{min(_MAX_STEPS, max(reachable, _MIN_STEPS)):.1g}"))
    return [
        Choice(
            {"patience": patience(algorithm, profile)},
            "with no budget given, it trains until the score stops rising",
        ),
        Choice({"steps": steps, "minutes": minutes}, "it has to end even if the score goes on rising"),
    ]
