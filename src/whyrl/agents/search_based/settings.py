"""The settings that AlphaZero and MuZero share."""

from collections.abc import Iterator
from typing import Annotated, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from whyrl.agents.algorithm import ActorRole
from whyrl.config.base import Requirement
from whyrl.config.player_names import MAX_SIMULATIONS
from whyrl.config.settings import GameSettings, Settings
from whyrl.config.types import Count, Float, Int, scheduled
from whyrl.core.errors import InputError
from whyrl.core.schedules import Schedule
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.spaces.observations import ObservationLayout
from whyrl.search.base import SearchAlgorithm

_DEFAULT_REPLAY_BYTES = 3 * 10**8

Simulations = Annotated[Int, Field(ge=1, le=MAX_SIMULATIONS)]

SELF_PLAY_ROLE = ActorRole(records=("buffer/pending",))


class SearchSettings(GameSettings):
    """The network, search and replay settings of an agent that learns from a tree search."""

    LIVE: ClassVar[tuple[str, ...]] = ("learning_rate", "temperature", "simulations", "priority_beta")
    ARCHITECTURE_SETTINGS: ClassVar[tuple[str, ...]] = (
        *Settings.ARCHITECTURE_SETTINGS,
        "network",
        "blocks",
        "channels",
    )
    NAME_SUGGESTIONS: ClassVar[dict[str, str]] = Settings.NAME_SUGGESTIONS | {
        "gradient_steps": "updates_per_rollout",
        "num_simulations": "simulations",
        "max_num_considered_actions": "gumbel_actions",
        "pb_c_init": "c1",
        "pb_c_base": "c2",
        "td_steps": "n_step",
        # whyrl 0.1
        "gumbel_sharpness": "gumbel_c_scale",
        "least_value_range": "min_value_range",
        "exploring_moves": "num_sampling_moves",
    }
    MAX_RESIDUAL_SIDE: ClassVar[float] = 26
    """The largest height or width of an observation that the residual network takes."""

    network: Literal["auto", "residual", "mlp"] = Field(
        default="auto", description="auto is residual for a board of 4x4 or more, and otherwise mlp."
    )
    blocks: Int = Field(default=3, ge=0, le=40, description="Blocks of the residual network.")
    channels: Int = Field(default=32, ge=1, le=512, description="Channels of the network for boards.")

    search: Literal["gumbel", "puct"] = Field(
        default="gumbel", description="The tree search used in training."
    )
    simulations: Simulations = Field(
        default=16, description="Simulations per move in training, and in evaluations during it."
    )
    play_search: Literal["gumbel", "puct"] = Field(
        default="puct", description="The tree search used in evaluation and play."
    )
    play_simulations: Simulations = Field(default=200, description="Simulations per move of the saved agent.")
    c1: Float = Field(default=1.25, ge=0, le=1e6, description="PUCT: weight of the prior (pb_c_init).")
    c2: Float = Field(
        default=19652.0, gt=0, description="PUCT: visits over which that weight grows (pb_c_base)."
    )
    dirichlet_alpha: Float = Field(
        default=0.3, gt=0, le=1e6, description="PUCT: concentration of the root's Dirichlet noise."
    )
    dirichlet_fraction: Float = Field(
        default=0.25, ge=0, le=1, description="PUCT: weight of that noise in the root's prior."
    )
    gumbel_actions: Int = Field(
        default=16, ge=1, le=10**6, description="Gumbel: actions considered at the root (m)."
    )
    gumbel_c_scale: Float = Field(
        default=0.1, gt=0, le=1e3, description="Gumbel: weight of the Q-values against the logits."
    )
    min_value_range: Float = Field(
        default=0.5,
        gt=0,
        le=1e6,
        description="Lower bound on the range by which a search normalises Q-values.",
    )
    temperature: Annotated[Schedule, scheduled(0, 1e3)] = Field(
        default=1.0, description="Temperature of action selection in training; 0 is greedy."
    )
    num_sampling_moves: Count | None = Field(
        default=None, description="Play greedily after this many moves of a game; none for never."
    )

    buffer_size: Count = Field(default=50_000, description="Capacity of the replay buffer, in transitions.")
    learning_starts: Int = Field(default=1000, ge=0, description="Steps to collect before the first update.")
    updates_per_rollout: Int = Field(
        default=8, ge=1, le=10**6, description="Gradient steps after each rollout."
    )
    n_step: Int = Field(default=1000, ge=1, le=10**5, description="Rewards summed before bootstrapping.")
    search_value_share: Float = Field(
        default=0.5,
        ge=0,
        le=1,
        description="Weight of the search's root value in a value target; the rest is the n-step return.",
    )
    value_weight: Float = Field(default=1.0, ge=0, description="Weight of the value loss.")
    weight_decay: Float = Field(
        default=0.01, ge=0, le=100, description="Decoupled weight decay, as in AdamW."
    )
    symmetries: bool = Field(default=True, description="Augment batches with rotated and mirrored boards.")
    prioritized: bool = Field(
        default=False, description="Prioritized replay, by each position's last value error."
    )
    priority_alpha: Float = Field(
        default=0.5, ge=0, le=2, description="Exponent of the priorities; 0 is uniform sampling."
    )
    priority_beta: Annotated[Schedule, scheduled(0, 1)] = Field(
        default=1.0, description="Exponent of the importance weights; 0 is no correction."
    )

    @model_validator(mode="after")
    def _check_one_network(self) -> "SearchSettings":
        if self.encoder and self._requires_board:
            raise ValueError(f"Choose between an encoder of your own and network={self.network}.")
        return self

    @property
    def _requires_board(self) -> bool:
        return self.network not in ("auto", "mlp")

    @property
    def effective_image_layout(self) -> str:
        """The `image_layout` in force. If it is auto, it follows from `network`."""
        if self.image_layout != "auto":
            return self.image_layout
        return {"auto": "auto", "mlp": "flat"}.get(self.network, "chw")

    @property
    def evaluation_note(self) -> str:
        """The search budget of the final evaluation, which may exceed that of evaluations during training."""
        return f"with {self.play_simulations} simulations a move"

    def requirements(self, env_spaces: Spaces) -> Iterator[Requirement]:
        """Yield a requirement for each setting that applies to only one network, search or replay buffer."""
        yield from super().requirements(env_spaces)
        is_residual = self.is_residual(env_spaces.observations)
        yield Requirement(("blocks",), is_residual, "the residual network", warn_only=True)
        reads_board = self.has_own_image_network(env_spaces)
        yield Requirement(("channels",), reads_board, "the residual network", warn_only=True)
        yield Requirement(("hidden", "activation"), not is_residual, "network=mlp", warn_only=True)
        searches = (self.search, self.play_search)
        yield Requirement(("c1", "c2"), "puct" in searches, "a puct search", enabled_by="play_search")
        dirichlet = ("dirichlet_alpha", "dirichlet_fraction")
        yield Requirement(dirichlet, self.search == "puct", "search=puct", enabled_by="search")
        gumbel = ("gumbel_actions", "gumbel_c_scale")
        yield Requirement(gumbel, "gumbel" in searches, "a gumbel search", enabled_by="search")
        priorities = ("priority_alpha", "priority_beta")
        yield Requirement(priorities, self.prioritized, "prioritized=true", enabled_by="prioritized")

    def has_own_image_network(self, env_spaces: Spaces) -> bool:
        """Return whether a network for boards reads the observation, in place of the default CNN."""
        return self.is_residual(env_spaces.observations) or self._requires_board

    def is_residual(self, layout: ObservationLayout) -> bool:
        """Return whether these observations get the residual network. Raise if they must but cannot."""
        is_one_image = len(layout.images) == 1 and not layout.vector_size
        fits = is_one_image and max(layout.images[0].shape[1:]) <= self.MAX_RESIDUAL_SIDE
        if self._requires_board and not fits:
            raise InputError(
                f"network={self.network} needs a board of planes to observe, not {layout.space}. "
                "Use network=auto."
            )
        return fits and not self.encoder

    def search_algorithm(self, *, playing: bool) -> SearchAlgorithm:
        """Return the search for evaluation and play, or else the one for training."""
        return SearchAlgorithm(
            simulations=self.play_simulations if playing else self.simulations,
            gumbel=(self.play_search if playing else self.search) == "gumbel",
            gamma=self.gamma,
            min_value_range=self.min_value_range,
            c1=self.c1,
            c2=self.c2,
            dirichlet_alpha=self.dirichlet_alpha,
            dirichlet_fraction=self.dirichlet_fraction,
            gumbel_actions=self.gumbel_actions,
            gumbel_c_scale=self.gumbel_c_scale,
        )

    def with_training_simulations(self) -> Self:
        """Return the settings of the policy in training, which is evaluated with only `simulations`."""
        return self.model_copy(update={"play_simulations": self.simulations})

    def temperatures(self, temperature: float, elapsed: np.ndarray | None) -> np.ndarray:
        """Return [num_envs]: `temperature`, or 0 once `elapsed` steps have reached `num_sampling_moves`."""
        assert elapsed is not None
        return np.where(elapsed < (self.num_sampling_moves or np.inf), temperature, 0.0)


def default_buffer_size(env_spaces: Spaces, preferred: int) -> int:
    """Return the `preferred` buffer size, or a smaller one if the observations are large."""
    transition_bytes = env_spaces.replay_bytes + 4 * env_spaces.actions.mask_size
    return min(preferred, max(1000, _DEFAULT_REPLAY_BYTES // transition_bytes))
