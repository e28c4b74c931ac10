"""The settings of an environment, which are all that is needed to open one."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, JsonValue, field_validator

from whyrl.config.base import Requirement, SettingsModel
from whyrl.config.types import Count, Float, Int, split_commas, tuples_to_lists
from whyrl.core.conditions import Condition, CostLimit
from whyrl.core.spaces.actions import ActionLayout
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.spaces.observations import ObservationLayout
from whyrl.core.spaces.variable_length import DEFAULT_MAX_ITEMS
from whyrl.core.task import SINGLE_AGENT_TASK, TURN_BASED_TASK

DEFAULT_TIMEOUT = 60.0  # seconds for one call of an environment
NO_SUCCESS = "off"


class EnvSettings(SettingsModel):
    """Which environment to open, how to step it, and how its observations and actions are presented."""

    env: str = Field(default="", description="The environment.")
    env_args: Annotated[dict[str, JsonValue], BeforeValidator(tuples_to_lists)] = Field(
        default={}, description="Keyword arguments of the environment's constructor."
    )
    seed: Int = Field(default=0, ge=0, lt=2**63, description="The seed of every random number generator.")
    num_envs: Int = Field(default=16, ge=1, le=65_536, description="Number of parallel environments.")
    workers: Annotated[Int, Field(ge=0, le=256)] | None = Field(
        default=None,
        description="Subprocesses that step the environments; 0 for none. Unset: chosen by timing a step.",
    )
    actors: Annotated[Int, Field(ge=1, le=4096)] | None = Field(
        default=None, description="Processes on Ray that share the environments, and act. Unset: none."
    )
    env_timeout: Float = Field(
        default=DEFAULT_TIMEOUT, gt=0, le=1e6, description="Seconds that one environment step may take."
    )
    max_episode_steps: Count | None = Field(
        default=None, description="Truncate episodes after this many steps."
    )
    frame_stack: Int = Field(
        default=1, ge=1, le=256, description="Number of recent observations that are stacked."
    )
    image_layout: Literal["auto", "chw", "hwc", "flat"] = Field(
        default="auto", description="Channels first (chw) or last (hwc); flat treats images as vectors."
    )
    max_items: Int = Field(
        default=DEFAULT_MAX_ITEMS,
        ge=1,
        le=100_000,
        description="Pad a Sequence observation to this many items, and a Graph to this many nodes.",
    )
    action_grid: Annotated[Int, Field(ge=2, le=4096)] | None = Field(
        default=None, description="Discretize each Box action dimension into this many evenly spaced values."
    )
    ordered_actions: bool | tuple[str, ...] = Field(
        default=False,
        description="Learn whole-number actions as quantities: true, false or some keys. Left out: probed.",
    )
    success: str | None = Field(
        default=None,
        description='"NAME > VALUE" at the last step of an episode, or off. Unset: is_success in info.',
    )

    @field_validator("ordered_actions", mode="before")
    @classmethod
    def _read_keys(cls, value: Any) -> Any:
        """Return the keys as text, since those of a Tuple are numbers, which would be read as booleans."""
        if isinstance(value, bool):
            return value
        keys = split_commas(value)
        if not isinstance(keys, list | tuple):
            raise ValueError("should be true, false, or keys of the action space")
        return tuple(map(str, keys))

    @field_validator("success", mode="before")
    @classmethod
    def _check_success(cls, value: Any) -> Any:
        if isinstance(value, str):
            Condition.parse(value)
        return NO_SUCCESS if value is False else value  # YAML may read `off` as false.

    @property
    def is_atari(self) -> bool:
        """Whether the environment is an `atari:GAME`."""
        return self.env.startswith("atari:")

    @property
    def success_condition(self) -> Condition | None:
        """The condition that `success` gives, if it gives one."""
        return None if self.success is None or self.success == NO_SUCCESS else Condition.parse(self.success)

    @property
    def cost_limit(self) -> CostLimit | None:
        """The limit on a cost that the policy must keep, if there is one."""
        return None

    @property
    def effective_image_layout(self) -> str:
        """The layout that images are read in, which a subclass may choose when `image_layout` is auto."""
        return self.image_layout

    def opening_moves(self, num_players: int) -> int:
        """Return the largest number of random moves with which a training episode may begin."""
        return 0

    def make_spaces(
        self, observation_space: Any, action_space: Any, *, single_choice: bool = False, num_players: int = 1
    ) -> Spaces:
        """Return the layouts of two Gymnasium spaces. `single_choice` makes the action one discrete index."""
        observations = ObservationLayout(
            observation_space,
            frames=self.frame_stack,
            image_layout=self.effective_image_layout,
            max_items=self.max_items,
        )
        actions = ActionLayout(
            action_space, grid=self.action_grid, single_choice=single_choice, ordered=self.ordered_actions
        )
        task = TURN_BASED_TASK if num_players == 2 else SINGLE_AGENT_TASK
        return Spaces(observations, actions, task)

    def requirements(self, env_spaces: Spaces) -> Iterator[Requirement]:
        """Yield the requirements of the settings that apply only to some spaces."""
        yield from super().requirements(env_spaces)
        layout = env_spaces.observations
        has_matrices = any(len(leaf.space.shape) > 1 for leaf in layout.leaves)
        yield Requirement(("image_layout",), has_matrices, "observations of two or more axes")
        is_padded = any(part.leaf.convert and len(part.leaf.space.shape) > 1 for part in layout.parts)
        yield Requirement(("max_items",), is_padded, "a Sequence or a Graph to observe")
        yield Requirement(("action_grid",), env_spaces.actions.has_grid, "continuous actions", warn_only=True)
        yield Requirement(
            ("ordered_actions",),
            bool(env_spaces.actions.quantities),
            "whole-number actions and an algorithm that can learn numbers, as PPO and SAC can",
        )
