"""The settings of an agent that learns from a tree search."""

from collections.abc import Iterator
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field, model_validator

from whyrl.config.player_names import MAX_SIMULATIONS
from whyrl.config.settings import Count, Float, GameSettings, Int, Requirement, Settings, scheduled
from whyrl.core.errors import InputError
from whyrl.core.schedules import Schedule
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.spaces.observations import ObservationLayout
from whyrl.search.base import SearchAlgorithm

_LARGEST_BOARD = 26
_DEFAULT_REPLAY_BYTES = 3 * 10**8

Simulations = Annotated[Int, Field(ge=1, le=MAX_SIMULATIONS)]


class SearchSettings(GameSettings):
    LIVE: ClassVar[tuple[str, ...]] = ("learning_rate", "temperature", "simulations", "priority_beta")
    ARCHITECTURE: ClassVar[tuple[str, ...]] = (*Settings.ARCHITECTURE, "network", "blocks", "channels")

    network: Literal["auto", "residual", "mlp"] = Field(
        default="auto", description="auto is residual for a board of 4x4 or more, and else an MLP of hidden."
    )
    blocks: Int = Field(default=3, ge=0, le=40, description="Residual blocks.")
    channels: Int = Field(default=32, ge=1, le=512, description="Channels of the residual network.")

    search: Literal["gumbel", "puct"] = Field(default="gumbel", description="The search that trains it.")
    simulations: Simulations = Field(
        default=16, description="Of each search in training and its evaluations."
    )
    play_search: Literal["gumbel", "puct"] = Field(
        default="puct", description="The search that it plays with."
    )
    play_simulations: Simulations = Field(default=200, description="Of each search by the saved agent.")
    c1: Float = Field(default=1.25, ge=0, le=1e6, description="PUCT: the weight of the prior.")
    c2: Float = Field(default=19652.0, gt=0, description="PUCT: visits over which that weight grows.")
    dirichlet_alpha: Float = Field(default=0.3, gt=0, le=1e6, description="PUCT: evenness of the root noise.")
    dirichlet_fraction: Float = Field(default=0.25, ge=0, le=1, description="PUCT: its share of the prior.")
    gumbel_actions: Int = Field(default=16, ge=1, le=10**6, description="Gumbel: actions tried at the root.")
    gumbel_c_scale: Float = Field(
        default=0.1, gt=0, le=1e3, description="Gumbel: the weight of values against the prior (c_scale)."
    )
    min_value_range: Float = Field(
        default=0.5, gt=0, le=1e6, description="Values are scaled by their range, or by this if it is less."
    )
    temperature: Annotated[Schedule, scheduled(0, 1e3)] = Field(
        default=1.0, description="Randomness of training moves; 0 takes the best."
    )
    num_sampling_moves: Count | None = Field(
        default=None, description="The temperature is 0 after this many moves of a game; none is off."
    )

    buffer_size: Count = Field(default=50_000, description="Positions the replay holds.")
    learning_starts: Int = Field(default=1000, ge=0, description="Steps to collect before the first update.")
    updates_per_rollout: Int = Field(default=8, ge=1, le=10**6, description="Updates after each stretch.")
    n_step: Int = Field(default=1000, ge=1, le=10**5, description="Rewards summed before bootstrapping.")
    search_value_share: Float = Field(
        default=0.5,
        ge=0,
        le=1,
        description="How much of a value target is the search's value, not the return.",
    )
    value_weight: Float = Field(default=1.0, ge=0, description="Weight of the value loss.")
    weight_decay: Float = Field(default=0.01, ge=0, le=100, description="Decoupled, as in AdamW.")
    symmetries: bool = Field(default=True, description="Learn from turned and mirrored positions.")
    prioritized: bool = Field(default=False, description="Sample positions by their last value error.")
    priority_alpha: Float = Field(
        default=0.5, ge=0, le=2, description="How much priorities count; 0 is uniform."
    )
    priority_beta: Annotated[Schedule, scheduled(0, 1)] = Field(
        default=1.0, description="How far importance weights undo the bias; 0 is off."
    )

    @model_validator(mode="after")
    def _has_one_network(self) -> "SearchSettings":
        if self.encoder and self.network == "residual":
            raise ValueError("Choose between an encoder of your own and network=residual.")
        return self

    @property
    def effective_image_layout(self) -> str:
        chosen = {"auto": "auto", "mlp": "flat", "residual": "chw"}[self.network]
        return chosen if self.image_layout == "auto" else self.image_layout

    def requirements(self, env_spaces: Spaces) -> Iterator[Requirement]:
        yield from super().requirements(env_spaces)
        searches, is_residual = (self.search, self.play_search), self.has_own_image_network(env_spaces)
        yield Requirement(("blocks", "channels"), is_residual, "the residual network", warn_only=True)
        yield Requirement(("hidden", "activation"), not is_residual, "network=mlp", warn_only=True)
        yield Requirement(("c1", "c2"), "puct" in searches, "a puct search", "play_search")
        noise = ("dirichlet_alpha", "dirichlet_fraction")
        yield Requirement(noise, self.search == "puct", "search=puct", "search")
        yield Requirement(
            ("gumbel_actions", "gumbel_c_scale"), "gumbel" in searches, "a gumbel search", "search"
        )
        yield Requirement(
            ("priority_alpha", "priority_beta"), self.prioritized, "prioritized=true", "prioritized"
        )

    def has_own_image_network(self, env_spaces: Spaces) -> bool:
        return self.is_residual(env_spaces.observations)

    def search_algorithm(self, *, playing: bool) -> SearchAlgorithm:
        kind, simulations = (
            (self.play_search, self.play_simulations) if playing else (self.search, self.simulations)
        )
        return SearchAlgorithm(
            simulations,
            kind == "gumbel",
            **{name: getattr(self, name) for name in SearchAlgorithm._fields[2:]},
        )

    def temperatures(self, temperature: float, elapsed: np.ndarray | None) -> np.ndarray:
        assert elapsed is not None
        return temperature * (elapsed < (self.num_sampling_moves or np.inf))

    def is_residual(self, layout: ObservationLayout, *, largest: float = _LARGEST_BOARD) -> bool:
        planes_alone = len(layout.images) == 1 and not layout.vector_size
        fits = planes_alone and max(layout.images[0].shape[1:]) <= largest
        if self.network == "residual" and not fits:
            raise InputError(
                f"network=residual needs a board of planes to observe, not {layout.space}. Use network=auto."
            )
        return fits and not self.encoder


def default_buffer_size(env_spaces: Spaces, wanted: int) -> int:
    """Less than `wanted` where observations are large."""
    slot_bytes = env_spaces.replay_bytes + 4 * env_spaces.actions.mask_size
    return min(wanted, max(1000, _DEFAULT_REPLAY_BYTES // slot_bytes))
