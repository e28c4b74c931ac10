"""The base classes of an algorithm's settings. Each algorithm adds its own in `agents/*/settings.py`."""

from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Self

from pydantic import AfterValidator, Field, field_validator

from whyrl.config.base import Requirement
from whyrl.config.env_settings import EnvSettings
from whyrl.config.log_columns import LogColumns
from whyrl.config.network_settings import NetworkSettings
from whyrl.config.player_names import normalize_baseline_name
from whyrl.config.run_settings import LiveChange, RunSettings
from whyrl.config.types import Float, Int, is_schedule, scheduled, split_commas
from whyrl.core.schedules import Schedule
from whyrl.core.spaces.env_spaces import Spaces


class Settings(NetworkSettings, EnvSettings, RunSettings):
    """The settings of the run, the environment and the network, and the hyperparameters of every algorithm.

    In an instance passed to `whyrl.train`, only the fields that were given override the preset.
    """

    LIVE: ClassVar[tuple[str, ...]] = ("learning_rate",)
    """The settings that `whyrl set` may change during a run. Every schedule is added to it."""

    ARCHITECTURE_SETTINGS: ClassVar[tuple[str, ...]] = (
        *("frame_stack", "image_layout", "max_items", "action_grid", "ordered_actions"),
        *("normalize_observations", "normalize_rewards", "hidden", "activation", "encoder", "encoder_args"),
        *("convolutions", "image_features", "layer_norm", "frame_differences"),
    )
    """The settings that determine the shape and meaning of a policy's weights."""

    FILES: ClassVar[tuple[str, ...]] = ("start_from",)
    """The settings whose value may be the path of a file that the run reads."""

    NAME_SUGGESTIONS: ClassVar[dict[str, str]] = {
        "lr": "learning_rate",
        "discount": "gamma",
        "n_envs": "num_envs",
        "n_steps": "rollout_steps",
        "net_arch": "hidden",
        "total_timesteps": "steps",
        "train_freq": "rollout_steps",
        # whyrl 0.1
        "copies": "num_envs",
        "give_up_below": "stop_below_return",
        "end_at_lost_life": "terminal_on_life_loss",
    }

    gamma: Float = Field(default=0.99, ge=0, le=1, description="Discount factor.")
    learning_rate: Annotated[Schedule, scheduled(0, 1)] = Field(
        default=((0, 1e-3), ("100%", 1e-4)), description="Learning rate of Adam."
    )
    batch_size: Int = Field(default=256, ge=1, le=2**20, description="Transitions per gradient step.")
    rollout_steps: Int = Field(
        default=64, ge=1, le=2**20, description="Steps of each parallel environment per rollout."
    )
    max_grad_norm: Annotated[Float, Field(gt=0)] | None = Field(
        default=0.5, description="Clip the gradient to this norm; none for no clipping."
    )
    normalize_rewards: bool = Field(
        default=True, description="Scale rewards by the running magnitude of the returns."
    )
    clip_rewards: bool = Field(default=False, description="Clip rewards to [-1, 1] for learning.")
    terminal_on_time_limit: bool = Field(
        default=False, description="Treat the time limit as the task's real end, and do not bootstrap there."
    )
    terminal_on_life_loss: bool = Field(
        default=False, description="In Atari, treat the loss of a life as terminal for learning."
    )

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        # Extending a run rewrites its schedules as live changes.
        schedules = (name for name, field in cls.model_fields.items() if is_schedule(field))
        cls.LIVE = tuple(dict.fromkeys((*cls.LIVE, *schedules)))

    @property
    def source_name(self) -> str:
        """What the run learns from, for a title."""
        return self.env

    @property
    def policy_columns(self) -> LogColumns | None:
        """The columns that the policy reads and sets, if it comes from a log."""
        return None

    @property
    def is_recurrent(self) -> bool:
        """Whether the policy has a recurrent state."""
        return False

    @property
    def has_memory(self) -> bool:
        """Whether the policy carries anything from one step to the next, apart from its stacked frames."""
        return self.is_recurrent

    @property
    def acts_during_updates(self) -> bool:
        """Whether the environment may take its next step while the gradient steps that are due run."""
        return False

    @property
    def evaluation_note(self) -> str:
        """A phrase on how the policy acts in the final evaluation, printed beside its score. May be empty."""
        return ""

    @property
    def rollout_size(self) -> int:
        """The number of transitions in one rollout, over all parallel environments."""
        return self.num_envs * self.rollout_steps

    def requirements(self, env_spaces: Spaces) -> Iterator[Requirement]:
        """Yield a requirement for each setting that does not apply to every run."""
        yield from super().requirements(env_spaces)
        yield Requirement(("terminal_on_life_loss",), self.is_atari, "an atari:GAME")

    def at_step(self, step: int) -> Self:
        """Return these settings with every live change up to `step` applied."""
        changed: dict[str, Any] = {}
        for change in sorted(self.changes, key=lambda change: change.step):
            if change.step <= step:
                changed |= change.settings
        return type(self)(**self.to_dict() | changed) if changed else self

    def next_rollout_end(self, step: int) -> int:
        """Return the first step after `step` at which a rollout ends."""
        return (step // self.rollout_size + 1) * self.rollout_size

    def with_change(self, change: dict[str, Any], *, after: int) -> Self:
        """Return these settings with a live change recorded at the first rollout end after step `after`.

        Waiting for the end of a rollout makes the change act the same way when the run is repeated.
        """
        added = LiveChange(step=self.next_rollout_end(after), settings=change)
        return self.model_copy(update={"changes": (*self.changes, added)})


class GameSettings(Settings):
    """The additional settings of algorithms that can play two-player games."""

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
        description="Opponents in the evaluation of a two-player game: random, first, mcts:N, minimax.",
    )

    _split_opponents = field_validator("opponents", mode="before")(split_commas)

    def requirements(self, env_spaces: Spaces) -> Iterator[Requirement]:
        """Yield the inherited requirements, and that of the settings for two players."""
        yield from super().requirements(env_spaces)
        has_two_players = env_spaces.num_players == 2
        yield Requirement(("random_opening", "opponents"), has_two_players, "two players", warn_only=True)

    def opening_moves(self, num_players: int) -> int:
        """Return the largest number of random moves with which a training episode may begin."""
        return self.random_opening if num_players == 2 else 0
