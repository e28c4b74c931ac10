"""The arguments of the environment rps, which `--env-arg` sets."""

from dataclasses import dataclass, fields
from typing import Any

from whyrl.core.errors import InputError, short_repr
from whyrl.envs.arguments import require_known_arguments, require_whole_number
from whyrl.envs.rps.bots import ALL, parse_bot_pool, require_length_for_bots
from whyrl.envs.rps.game import THROWS_PER_MATCH

_MAX_THROWS = 100_000


@dataclass(frozen=True)
class RPSArguments:
    """The length of a match, and the opponents that it is played against."""

    bots: Any = ALL  # what `parse_bot_pool` reads
    throws: int = THROWS_PER_MATCH
    generated: float = 0.0  # the fraction of opponents that are generated at random, and are not bots
    self_play: float = 0.0  # the fraction of a vectorized environment's players that play each other

    @staticmethod
    def read(env_args: dict[str, Any], max_episode_steps: int | None = None) -> "RPSArguments":
        """Return the checked arguments. `max_episode_steps` takes the place of `throws`."""
        require_known_arguments("rps", env_args, [field.name for field in fields(RPSArguments)])
        if max_episode_steps:
            env_args = env_args | {"throws": max_episode_steps}
        arguments = RPSArguments(**env_args)
        require_whole_number("throws", arguments.throws, 1, _MAX_THROWS)
        for key, fraction in (("generated", arguments.generated), ("self_play", arguments.self_play)):
            if type(fraction) not in (int, float) or not 0 <= fraction <= 1:
                raise InputError(f"{key} should be a fraction from 0 to 1, not {short_repr(fraction)}.")
        return arguments

    @property
    def has_bots(self) -> bool:
        """Whether some opponents are bots, and not all are generated."""
        return self.generated < 1

    def pool(self) -> list[str]:
        """Return the names of the bots that opponents are sampled from."""
        require_length_for_bots(self.throws)
        return parse_bot_pool(self.bots)


def evaluation_args(training_args: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments that carry over from training to evaluation, which is against all the bots."""
    return {key: value for key, value in training_args.items() if key == "throws"}
