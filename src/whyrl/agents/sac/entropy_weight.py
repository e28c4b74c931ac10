"""SAC's entropy weight, which the paper calls the temperature, tuned to hold the entropy at a target."""

import math

from whyrl.core.state import stateful

_MIN_REWARD = 1e-3
_LEARNING_RATE = 3e-3
_AVERAGED_STEPS = 1000
_MIN_LOG_WEIGHT, _MAX_LOG_WEIGHT = -20.0, 5.0


@stateful("log_weight", "mean_square", "steps")
class EntropyWeight:
    """Descends log(alpha) * (entropy - target), which is equation 18 of Haarnoja et al. 2018, by RMSProp."""

    def __init__(self, initial: float, gamma: float) -> None:
        # Returns are normalised to about 1, so a step's reward is about 1 - gamma.
        self.log_weight = math.log(initial * max(1 - gamma, _MIN_REWARD))
        self.mean_square = 0.0
        self.steps = 0

    @property
    def value(self) -> float:
        """The current weight, alpha."""
        return math.exp(self.log_weight)

    def update(self, entropy: float, target_entropy: float) -> None:
        """Raise the weight if a batch's mean `entropy` is below the target, and otherwise lower it."""
        gradient = entropy - target_entropy
        self.steps += 1
        self.mean_square += (gradient**2 - self.mean_square) / min(self.steps, _AVERAGED_STEPS)
        step = _LEARNING_RATE * gradient / (math.sqrt(self.mean_square) + 1e-8)
        self.log_weight = min(max(self.log_weight - step, _MIN_LOG_WEIGHT), _MAX_LOG_WEIGHT)
