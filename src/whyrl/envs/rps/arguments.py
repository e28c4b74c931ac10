"""What `--env-arg` can say about rps."""

from dataclasses import dataclass, fields
from typing import Any

from whyrl.core.errors import InputError, did_you_mean, short_repr
from whyrl.envs.rps.bots import ALL, parse_bot_pool, require_length_for_bots
from whyrl.envs.rps.game import THROWS_PER_MATCH

_MOST_THROWS = 100_000


@dataclass(frozen=True)
class RPSArguments:
    bots: Any = ALL
    throws: int = THROWS_PER_MATCH
    generated: float = 0.0  # the share of opponents that are made up, not bots
    self_play: float = 0.0  # the share of a batch's copies that play each other

    @staticmethod
    def read(given: dict[str, Any], max_episode_steps: int | None = None) -> "RPSArguments":
        known = [field.name for field in fields(RPSArguments)]
        for key in given.keys() - known:
            raise InputError(
                f"rps has no argument {short_repr(key)}.{did_you_mean(key, known)} It takes: {', '.join(known)}."
            )
        arguments = RPSArguments(**given | ({"throws": max_episode_steps} if max_episode_steps else {}))
        if type(arguments.throws) is not int or not 1 <= arguments.throws <= _MOST_THROWS:
            raise InputError(
                f"throws should be a whole number from 1 to {_MOST_THROWS:,}, not {short_repr(arguments.throws)}."
            )
        for key in ("generated", "self_play"):
            if type(share := getattr(arguments, key)) not in (int, float) or not 0 <= share <= 1:
                raise InputError(f"{key} should be a share from 0 to 1, not {short_repr(share)}.")
        return arguments

    def pool(self) -> list[str]:
        require_length_for_bots(self.throws)
        return parse_bot_pool(self.bots)


def evaluation_args(trained_with: dict[str, Any]) -> dict[str, Any]:
    """Whoever it was trained against, an agent is judged against all the bots by default."""
    return {key: value for key, value in trained_with.items() if key == "throws"}
