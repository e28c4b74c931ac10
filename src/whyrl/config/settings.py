"""The settings that every algorithm has. Each algorithm adds its own in `agents/*/settings.py`."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, NamedTuple

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, JsonValue, field_validator

from whyrl.config import user_code
from whyrl.config.player_names import normalize_baseline_name
from whyrl.core.schedules import Schedule, parse_schedule
from whyrl.core.spaces.variable_length import DEFAULT_MAX_ITEMS

if TYPE_CHECKING:
    from whyrl.core.spaces.env_spaces import Spaces

DEFAULT_TIMEOUT = 60.0  # seconds for one call of an environment


def scheduled(low: float, high: float) -> BeforeValidator:
    return BeforeValidator(partial(parse_schedule, low=low, high=high))


def split_commas(value: Any) -> Any:
    """As a command line gives one: a,b or a lone number."""
    if isinstance(value, str):
        return [item.strip() for item in value.split(",")]
    return (value,) if isinstance(value, int) else value


def _number(kind: type) -> Callable[[Any], Any]:
    """Reads "1e6" as pydantic would not, and refuses `true`, which it would take for 1."""

    def convert(value: Any) -> Any:
        if isinstance(value, bool):
            raise ValueError("should be a number")
        if isinstance(value, str) and not value.isdecimal():
            try:
                return float(value)
            except ValueError:
                raise ValueError(f"should be a {'whole ' if kind is int else ''}number") from None
        return value

    return convert


Int = Annotated[int, BeforeValidator(_number(int))]
Float = Annotated[float, BeforeValidator(_number(float))]
Count = Annotated[Int, Field(ge=1, le=10**12)]
_Size = Annotated[Int, Field(ge=1, le=4096)]


class LiveChange(BaseModel):
    """Live settings that take new values once the run has taken `step` steps."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    step: Annotated[Int, Field(ge=0)]
    settings: dict[str, JsonValue]


class Requirement(NamedTuple):
    """What some settings need in order to have any effect."""

    keys: tuple[str, ...]
    is_met: bool
    description: str
    enabled_by: str | None = None  # the setting that provides it, if one does
    warn_only: bool = False  # One value commonly serves many environments, to some of which it applies.


class Settings(BaseModel):
    """Only the fields that were given count as chosen: a preset still fills in the others."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    LIVE: ClassVar[tuple[str, ...]]
    """What `whyrl set` may change. Every schedule is live."""

    ARCHITECTURE: ClassVar[tuple[str, ...]] = (
        *("frame_stack", "image_layout", "max_items", "action_grid"),
        *("normalize_observations", "normalize_rewards", "hidden", "activation", "encoder", "encoder_args"),
        *("convolutions", "image_features", "layer_norm", "frame_differences"),
    )
    """What decides the shape and meaning of a policy's weights."""

    algorithm: str = Field(default="", description="The algorithm.")
    env: str = Field(default="", description="The environment.")
    preset: str | None = Field(
        default=None,
        description="A named preset, in place of the environment's own. `whyrl list` shows them.",
    )
    env_args: dict[str, JsonValue] = Field(
        default={}, description="Arguments of the environment's constructor."
    )
    steps: Count | None = Field(
        default=200_000, description="Environment steps, rounded up to a multiple of copies."
    )
    minutes: Annotated[Float, Field(gt=0)] | None = Field(
        default=None, description="Time limit, with evaluation."
    )
    stop_at_return: Float | None = Field(
        default=None, description="End at the first evaluation that reaches this."
    )
    stop_below_return: tuple[tuple[Count, Float], ...] = Field(
        default=(),
        description="Points [step, return]: from each step on, end unless an evaluation has reached it.",
    )
    seed: Int = Field(default=0, ge=0, lt=2**63, description="Seeds every random stream of the run.")
    start_from: str | None = Field(
        default=None, description="A run or policy file whose weights begin this run."
    )

    num_envs: Int = Field(
        default=16, ge=1, le=65_536, description="Copies of the environment, stepped together."
    )
    workers: Annotated[Int, Field(ge=0, le=256)] | None = Field(
        default=None,
        description="Processes that step the copies; 0 is this one. Unset: chosen by timing a step.",
    )
    env_timeout: Float = Field(
        default=DEFAULT_TIMEOUT,
        gt=0,
        le=1e6,
        description="Seconds that the environment may take over one step.",
    )
    max_episode_steps: Count | None = Field(
        default=None, description="Cut episodes off after this many steps."
    )
    frame_stack: Int = Field(
        default=1, ge=1, le=256, description="How many recent observations the agent sees."
    )
    image_layout: Literal["auto", "chw", "hwc", "flat"] = Field(
        default="auto", description="Channels first (chw) or last (hwc); flat treats images as vectors."
    )
    max_items: Int = Field(
        default=DEFAULT_MAX_ITEMS,
        ge=1,
        le=100_000,
        description="Items of a Sequence, or nodes of a Graph, that an observation is padded to.",
    )
    action_grid: Annotated[Int, Field(ge=2, le=4096)] | None = Field(
        default=None, description="Cut each Box action dimension into this many evenly spaced values."
    )
    normalize_observations: bool = Field(default=True, description="Scale Box entries by running statistics.")
    normalize_rewards: bool = Field(
        default=True, description="Learn values in units of the running size of returns."
    )
    clip_rewards: bool = Field(default=False, description="Learn from rewards clipped to -1 to 1.")
    terminal_on_life_loss: bool = Field(
        default=False, description="In Atari, learn as if a lost life ended the game."
    )

    hidden: tuple[_Size, ...] = Field(
        default=(64, 64), max_length=16, description="Widths of the hidden layers."
    )
    activation: Literal["tanh", "relu"] = Field(default="tanh", description="Between the hidden layers.")
    convolutions: tuple[tuple[_Size, _Size, _Size], ...] | None = Field(
        default=None,
        min_length=1,
        max_length=16,
        description="Filters, kernel and stride of each. Unset: to fit the image.",
    )
    image_features: _Size = Field(default=256, description="Width of the layer after the convolutions.")
    layer_norm: bool = Field(default=False, description="Standardise that layer.")
    frame_differences: bool = Field(
        default=False, description="Show stacked images as their changes, and the last."
    )
    precision: Literal["auto", "float32", "bfloat16"] = Field(
        default="auto",
        description="Of convolutions in training. auto times both, and the run records its choice.",
    )
    encoder: str | type | None = Field(
        default=None, description="Your own torch.nn.Module, as file.py:Class."
    )
    encoder_args: dict[str, JsonValue] = Field(
        default={}, description="Arguments of the encoder's constructor."
    )

    gamma: Float = Field(default=0.99, ge=0, le=1, description="Discount.")
    learning_rate: Annotated[Schedule, scheduled(0, 1)] = Field(
        default=((0, 1e-3), ("100%", 1e-4)), description="Adam's step size."
    )
    batch_size: Int = Field(default=256, ge=1, le=2**20, description="Transitions in one update.")
    rollout_steps: Int = Field(default=64, ge=1, le=2**20, description="Steps of each copy between learning.")
    max_grad_norm: Annotated[Float, Field(gt=0)] | None = Field(
        default=0.5, description="Clip the gradient to this norm; none is off."
    )

    eval_every: Count | None = Field(
        default=None, description="Steps between evaluations. Unset: ten times or more over the run."
    )
    eval_episodes: Int = Field(default=10, ge=1, le=10**6, description="Episodes in one evaluation.")
    final_episodes: Annotated[Int, Field(ge=1, le=10**6)] | None = Field(
        default=None, description="Episodes in the closing score. Unset: 100 or more, unless they are slow."
    )
    kept_policies: Int = Field(
        default=10, ge=0, description="How many evaluated policies to keep, evenly spread."
    )
    checkpoint_seconds: Float = Field(default=60.0, gt=0, description="Time between saves of the full state.")
    checkpoint_steps: Count | None = Field(default=None, description="Also save it every so many steps.")
    log_steps: Count | None = Field(
        default=None, description="Steps between rows of metrics. Unset: a hundred rows or more over the run."
    )
    render: bool = Field(default=False, description="Show an episode after each evaluation.")
    debug: bool = Field(default=False, description="Also log each loss term, and histograms.")
    lograte: Count = Field(default=100, description="Updates between debug logs.")
    gpu: Int = Field(default=-1, ge=-1, description="CUDA device; -1 is the CPU.")
    threads: Annotated[Int, Field(ge=1, le=1024)] | None = Field(
        default=None, description="PyTorch threads. Unset: one for small networks, else every usable core."
    )
    changes: tuple[LiveChange, ...] = Field(
        default=(), description="Live changes, as `whyrl set` records them."
    )

    @field_validator("hidden", mode="before")
    @classmethod
    def _read_widths(cls, value: Any) -> Any:
        return split_commas(value)

    @field_validator("encoder", mode="before")
    @classmethod
    def _name_encoder(cls, value: Any) -> Any:
        if value is None or isinstance(value, str):
            return value
        if not callable(value) or hasattr(value, "state_dict") != isinstance(value, type):
            raise ValueError("should be a torch.nn.Module class (not an instance), or its name")
        return user_code.declare(value)

    @field_validator("env_args", "encoder_args", mode="before")
    @classmethod
    def _as_saved(cls, value: Any) -> Any:
        """Tuples become lists now, as they will in run.json, so that a resumed run sees the same."""
        if isinstance(value, dict):
            return {key: cls._as_saved(item) for key, item in value.items()}
        return [cls._as_saved(item) for item in value] if isinstance(value, list | tuple) else value

    @property
    def effective_image_layout(self) -> str:
        """The `image_layout` in force."""
        return self.image_layout

    @property
    def is_recurrent(self) -> bool:
        """Whether what the policy does depends on more than its observation and stacked frames."""
        return False

    @property
    def acts_during_updates(self) -> bool:
        """Whether the next action may be chosen before the updates that are due."""
        return False

    @property
    def rollout_size(self) -> int:
        return self.num_envs * self.rollout_steps

    def requirements(self, env_spaces: "Spaces") -> Iterator[Requirement]:
        """Yield the condition of each setting that does not always apply."""
        layout, actions = env_spaces.observations, env_spaces.actions
        has_cnn = bool(layout.images) and not self.encoder and not self.has_own_image_network(env_spaces)
        cnn = ("convolutions", "image_features", "layer_norm")
        # An algorithm with a trunk of its own shares a config for images with those that have none.
        yield Requirement(
            cnn, has_cnn, "images, seen by the built-in convolutional network", warn_only=bool(layout.images)
        )
        yield Requirement(("frame_differences",), bool(layout.images) and layout.frames > 1, "stacked images")
        has_planes = any(len(leaf.space.shape) > 1 for leaf in layout.leaves)
        yield Requirement(("image_layout",), has_planes, "observations of two or more axes")
        is_padded = any(part.leaf.convert and part.leaf.space.shape[1:] for part in layout.parts)
        yield Requirement(("max_items",), is_padded, "a Sequence or a Graph to observe")
        yield Requirement(
            ("normalize_observations",),
            bool(layout.is_continuous.any()),
            "Box entries to observe",
            warn_only=True,
        )
        yield Requirement(("action_grid",), actions.has_grid, "continuous actions", warn_only=True)
        yield Requirement(("encoder_args",), bool(self.encoder), "an encoder", "encoder")
        yield Requirement(("terminal_on_life_loss",), self.env.startswith("atari:"), "an atari:GAME")
        yield Requirement(("lograte",), self.debug, "--debug", warn_only=True)

    def has_own_image_network(self, env_spaces: "Spaces") -> bool:
        """Return whether the algorithm reads images with another network than the built-in one."""
        return False

    def opening_moves(self, players: int) -> int:
        """How many random moves may begin a training episode."""
        return 0

    def to_dict(self) -> dict[str, Any]:
        return self.model_dump(mode="json")

    def at_step(self, step: int) -> "Settings":
        """These settings with every change up to `step` applied."""
        changed: dict[str, Any] = {}
        for change in sorted(self.changes, key=lambda change: change.step):
            if change.step <= step:
                changed |= change.settings
        return type(self)(**self.to_dict() | changed) if changed else self

    def next_rollout_end(self, step: int) -> int:
        return (step // self.rollout_size + 1) * self.rollout_size

    def with_change(self, change: dict[str, Any], *, after: int) -> "Settings":
        """Changes wait for the end of a stretch, so that they act alike when the run is repeated."""
        added = LiveChange(step=self.next_rollout_end(after), settings=change)
        return self.model_copy(update={"changes": (*self.changes, added)})


class GameSettings(Settings):
    """What the algorithms that can play two-player games have in common."""

    random_opening: Int = Field(
        default=2,
        ge=0,
        le=1000,
        description="A two-player training game begins with up to this many random moves.",
    )
    opponents: tuple[Annotated[str, AfterValidator(normalize_baseline_name)], ...] = Field(
        default=("random", "mcts:100"),
        min_length=1,
        max_length=16,
        description="Whom a two-player evaluation is against: random, first, mcts:N, minimax.",
    )

    @field_validator("opponents", mode="before")
    @classmethod
    def _read_names(cls, value: Any) -> Any:
        return split_commas(value)

    def requirements(self, env_spaces: "Spaces") -> Iterator[Requirement]:
        yield from super().requirements(env_spaces)
        yield Requirement(
            ("random_opening", "opponents"), env_spaces.num_players == 2, "two players", warn_only=True
        )

    def opening_moves(self, players: int) -> int:
        return self.random_opening if players == 2 else 0
