"""AlphaZero's settings, and the defaults it takes from an environment's spaces."""

from collections.abc import Iterator
from typing import Any, ClassVar, Literal

from pydantic import Field, model_validator

from whyrl.agents.algorithm import ALL_TASKS, Algorithm
from whyrl.agents.search_based.settings import SELF_PLAY_ROLE, SearchSettings, default_buffer_size
from whyrl.config.base import Requirement
from whyrl.config.types import Count, Float, Int
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.spaces.observations import ObservationLayout


class AlphaZeroSettings(SearchSettings):
    """The settings of AlphaZero."""

    ARCHITECTURE_SETTINGS: ClassVar = (
        *SearchSettings.ARCHITECTURE_SETTINGS,
        "afterstate_value",
        "tuple_length",
    )

    algorithm: Literal["alphazero"] = Field(default="alphazero", description="The algorithm.")
    network: Literal["auto", "residual", "mlp", "ntuple"] = Field(  # type: ignore[assignment]
        default="auto",
        description="auto is residual for a board of 4x4 or more, else mlp. ntuple embeds lines of cells.",
    )
    tuple_length: Int = Field(default=4, ge=2, le=8, description="Cells in a line, with network=ntuple.")
    take_wins: bool = Field(
        default=True, description="On built-in boards, always play a move that wins at once."
    )
    solver: bool = Field(default=False, description="On built-in boards, prove wins and losses in the tree.")
    afterstate_value: bool = Field(
        default=False,
        description="Learn the value of positions that wait for the dice. A game with chance needs it.",
    )
    gate_every: Count | None = Field(
        default=None,
        description="Updates between gating matches of the new network against the best; none is off.",
    )
    gate_games: Int = Field(default=40, ge=2, le=10**5, description="Games in a gating match.")
    gate_threshold: Float = Field(
        default=0.55,
        ge=0,
        le=1,
        description="The fraction of points that the new network needs to replace the best.",
    )

    def requirements(self, env_spaces: Spaces) -> Iterator[Requirement]:
        """Yield the inherited requirements, and those of gating and `take_wins`."""
        yield from super().requirements(env_spaces)
        yield Requirement(
            ("gate_games", "gate_threshold"), bool(self.gate_every), "gate_every", enabled_by="gate_every"
        )
        yield Requirement(
            ("take_wins", "solver"), env_spaces.num_players == 2, "a built-in board game", warn_only=True
        )
        yield Requirement(("tuple_length",), self.network == "ntuple", "network=ntuple", enabled_by="network")
        yield Requirement(("solver",), self.take_wins, "take_wins", enabled_by="take_wins")
        yield Requirement(
            ("afterstate_value",), env_spaces.has_chance_nodes, "a game with chance", warn_only=True
        )

    def is_residual(self, layout: ObservationLayout) -> bool:
        """Return whether these observations get the residual network. Raise if the network needs a board."""
        return super().is_residual(layout) and self.network != "ntuple"

    @model_validator(mode="before")
    @classmethod
    def _drop_unusable_ntuple(cls, data: Any) -> Any:
        """Leave only the MLP of an n-tuple network, such as a preset's, if the board is read another way."""
        is_ntuple = isinstance(data, dict) and data.get("network") == "ntuple"
        if is_ntuple and (data.get("encoder") or data.get("image_layout") == "flat"):
            return data | {"network": "mlp"}
        return data

    @model_validator(mode="after")
    def _check_no_frame_stack(self) -> "AlphaZeroSettings":
        if self.frame_stack > 1:
            raise ValueError("alphazero evaluates one position at a time, so frame_stack must be 1.")
        return self


def defaults_for(env_spaces: Spaces) -> dict[str, Any]:
    """Return the default settings for a game with chance, a two-player game, or one player."""
    common: dict[str, Any] = {
        "activation": "relu",
        "max_grad_norm": 5.0,
        "learning_rate": [[0, 3e-3], ["100%", 1e-4]],
        "buffer_size": default_buffer_size(env_spaces, 50_000),
    }
    if env_spaces.has_chance_nodes:
        # One simulation gives a move its afterstate value, and a few more would not change it.
        simulations = min(16, max(2, env_spaces.actions.mask_size))
        defaults = {
            "afterstate_value": True,
            "steps": 500_000,
            "num_envs": 128,
            "rollout_steps": 1,
            "updates_per_rollout": 1,
            "hidden": [128, 128],
            "normalize_observations": False,
            "simulations": simulations,
            "play_simulations": simulations,
            "play_search": "gumbel",
            # The dice make a return noisy, and what tells two moves apart is small beside that.
            "n_step": 5,
            "batch_size": 512,
            "buffer_size": default_buffer_size(env_spaces, 200_000),
            "learning_rate": [[0, 3e-3], ["100%", 1e-5]],
            "min_value_range": 0.02,
            "value_weight": 10.0,
            "eval_episodes": 20,
        }
        for_two = {"opponents": ["random"], "gamma": 1.0}
        return common | defaults | (for_two if env_spaces.num_players == 2 else {})
    if env_spaces.num_players == 2:
        return common | {
            "steps": 50_000,
            "num_envs": 128,
            "rollout_steps": 2,
            "updates_per_rollout": 4,
            "hidden": [128, 128],
            "eval_episodes": 20,
            "solver": True,
        }
    return common | {
        "steps": 15_000,
        "num_envs": 8,
        "rollout_steps": 4,
        "batch_size": 128,
        "learning_starts": 128,
        "n_step": 10,
        "updates_per_rollout": 12,
        # With no opponent to vary the games, the agent needs more exploration of its own.
        "temperature": 4.0,
        # One action changes a long return only slightly, and stale targets would hide the difference.
        "min_value_range": 0.002,
        "value_weight": 10.0,
        "search_value_share": 0.0,
        "buffer_size": default_buffer_size(env_spaces, 5000),
        "play_simulations": 32,
    }


ALGORITHM = Algorithm(
    "Tree search guided by a network, for games and for environments with snapshots",
    AlphaZeroSettings,
    defaults_for,
    "whyrl.agents.alphazero.agent:AlphaZero",
    "whyrl.agents.alphazero.policy:AlphaZeroPolicy",
    needs_discrete_action=True,
    tasks=ALL_TASKS,
    needs_rules=True,
    searches=True,
    actor_role=SELF_PLAY_ROLE,
)
