"""What a session of any kind of task starts from."""

from typing import Any, NamedTuple

from whyrl.core.protocols import Policy
from whyrl.core.seeding import derive_seed
from whyrl.envs.factory import EnvFactory
from whyrl.play.terminal import Terminal
from whyrl.runs.players import LoadedPlayer, make_policy

FALLBACK_PLAYER = "mcts:1000"  # It plays, and gives hints, when there is no trained agent to do so.


class SessionSetup(NamedTuple):
    """The environment and the players of one `whyrl play` command."""

    env: str
    env_args: dict[str, Any]
    env_factory: EnvFactory
    names: list[str]
    players: list[LoadedPlayer | None]  # None for a person
    seed: int | None  # None if the user gave none
    terminal: Terminal

    def make_policies(self, seed: int) -> list[Policy | None]:
        """Return the policy of each player of a two-player game, or None for a person."""
        return [
            None
            if player is None
            else make_policy(player, self.env_factory, [derive_seed(seed, f"seat {index}")])
            for index, player in enumerate(self.players)
        ]
