"""AlphaZero's settings, and the defaults it takes from an environment's spaces."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, model_validator

from whyrl.core.interface import Interface
from whyrl.core.observations import ObservationLayout
from whyrl.core.player_names import MOST_SIMULATIONS
from whyrl.core.schedules import Schedule
from whyrl.core.settings import Count, GameSettings, Real, Settings, Whole, scheduled

_LARGEST_BOARD = 26
_DEFAULT_REPLAY_BYTES = 3 * 10**8

Simulations = Annotated[Whole, Field(ge=1, le=MOST_SIMULATIONS)]


class AlphaZeroSettings(GameSettings):
    LIVE: ClassVar = ("learning_rate", "temperature", "simulations", "priority_beta")
    SHAPING: ClassVar = (*Settings.SHAPING, "network", "blocks", "channels")

    algorithm: Literal["alphazero"] = Field(default="alphazero", description="The algorithm.")
    network: Literal["auto", "residual", "mlp"] = Field(
        default="auto", description="auto is residual for a board of 4x4 or more, and else an MLP of hidden."
    )
    blocks: Whole = Field(default=3, ge=0, le=40, description="Residual blocks.")
    channels: Whole = Field(default=32, ge=1, le=512, description="Channels of the residual network.")

    search: Literal["gumbel", "puct"] = Field(default="gumbel", description="The search that trains it.")
    simulations: Simulations = Field(
        default=16, description="Of each search in training and its evaluations."
    )
    play_search: Literal["gumbel", "puct"] = Field(
        default="puct", description="The search that it plays with."
    )
    play_simulations: Simulations = Field(default=200, description="Of each search by the saved agent.")
    c1: Real = Field(default=1.25, ge=0, le=1e6, description="PUCT: the weight of the prior.")
    c2: Real = Field(default=19652.0, gt=0, description="PUCT: visits over which that weight grows.")
    dirichlet_alpha: Real = Field(default=0.3, gt=0, le=1e6, description="PUCT: evenness of the root noise.")
    dirichlet_fraction: Real = Field(default=0.25, ge=0, le=1, description="PUCT: its share of the prior.")
    gumbel_actions: Whole = Field(
        default=16, ge=1, le=10**6, description="Gumbel: actions tried at the root."
    )
    gumbel_sharpness: Real = Field(
        default=0.1, gt=0, le=1e3, description="Gumbel: the weight of values against the prior (c_scale)."
    )
    least_value_range: Real = Field(
        default=0.5, gt=0, le=1e6, description="Values are scaled by their range, or by this if it is less."
    )
    take_wins: bool = Field(default=True, description="On compiled boards, never pass up a win in one move.")
    temperature: Annotated[Schedule, scheduled(0, 1e3)] = Field(
        default=1.0, description="Randomness of training moves; 0 takes the best."
    )
    exploring_moves: Count | None = Field(
        default=None, description="The temperature is 0 after this many moves of a game; none is off."
    )

    buffer_size: Count = Field(default=50_000, description="Positions the replay holds.")
    learning_starts: Whole = Field(
        default=1000, ge=0, description="Steps to collect before the first update."
    )
    updates_per_rollout: Whole = Field(default=8, ge=1, le=10**6, description="Updates after each stretch.")
    n_step: Whole = Field(default=1000, ge=1, le=10**5, description="Rewards summed before bootstrapping.")
    search_value_share: Real = Field(
        default=0.5,
        ge=0,
        le=1,
        description="How much of a value target is the search's value, not the return.",
    )
    value_weight: Real = Field(default=1.0, ge=0, description="Weight of the value loss.")
    weight_decay: Real = Field(default=0.01, ge=0, le=100, description="Decoupled, as in AdamW.")
    symmetries: bool = Field(default=True, description="Learn from turned and mirrored positions.")
    prioritized: bool = Field(default=False, description="Sample positions by their last value error.")
    priority_alpha: Real = Field(
        default=0.5, ge=0, le=2, description="How much priorities count; 0 is uniform."
    )
    priority_beta: Annotated[Schedule, scheduled(0, 1)] = Field(
        default=1.0, description="How far importance weights undo the bias; 0 is off."
    )

    gate_every: Count | None = Field(
        default=None, description="Updates between matches of the new network against the old; none is off."
    )
    gate_games: Whole = Field(default=40, ge=2, le=10**5, description="Games in such a match.")
    gate_threshold: Real = Field(
        default=0.55, ge=0, le=1, description="The share of points that replaces the old."
    )

    @model_validator(mode="after")
    def _fits_together(self) -> "AlphaZeroSettings":
        if self.frame_stack > 1:
            raise ValueError("alphazero judges one position at a time, so frame_stack must be 1.")
        if self.encoder and self.network == "residual":
            raise ValueError("Choose between an encoder of your own and network=residual.")
        return self

    @property
    def picture_layout(self) -> str:
        chosen = {"auto": "auto", "mlp": "flat", "residual": "chw"}[self.network]
        return chosen if self.image_layout == "auto" else self.image_layout


def is_board(layout: ObservationLayout) -> bool:
    return (
        len(layout.images) == 1
        and not layout.vector_size
        and max(layout.images[0].shape[1:]) <= _LARGEST_BOARD
    )


def defaults_for(interface: Interface) -> dict[str, Any]:
    slot_bytes = interface.transition_bytes + 4 * interface.actions.mask_size
    chosen: dict[str, Any] = {
        "activation": "relu",
        "max_grad_norm": 5.0,
        "learning_rate": [[0, 3e-3], ["100%", 1e-4]],
        "buffer_size": max(1000, min(50_000, _DEFAULT_REPLAY_BYTES // slot_bytes)),
    }
    if interface.players == 2:
        return chosen | {
            "steps": 50_000,
            "copies": 128,
            "rollout_steps": 2,
            "updates_per_rollout": 4,
            "hidden": [128, 128],
            "eval_episodes": 20,
        }
    return chosen | {
        "steps": 15_000,
        "copies": 8,
        "rollout_steps": 4,
        "batch_size": 128,
        "learning_starts": 128,
        "n_step": 10,
        "updates_per_rollout": 12,
        # With no opponent to push it off its path, the agent must stray to learn what lies beside it.
        "temperature": 4.0,
        # One action changes a long return by little, and old targets hold those small differences back.
        "least_value_range": 0.002,
        "value_weight": 10.0,
        "search_value_share": 0.0,
        "buffer_size": min(5000, chosen["buffer_size"]),
        "play_simulations": 32,
    }
