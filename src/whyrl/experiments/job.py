"""The schema of a job file. Any key that is not the job's own is a setting of every run."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, JsonValue, field_validator, model_validator

from whyrl.config.types import Float, Int, parse_int, split_commas
from whyrl.config.validation import validate_fields
from whyrl.core.errors import InputError

MAX_RUNS = 100_000
_Seed = Annotated[Int, Field(ge=0, lt=2**62)]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


class Variant(_Table):
    """A family of runs: shared settings and a grid. A job is one itself, and each variant adds to that."""

    settings: dict[str, JsonValue] = Field(
        default={}, description="Settings of every run. They may also be given at the top level."
    )
    flags: str | list[str] = Field(default="", description="Flags of `whyrl train`, for every run.")
    grid: dict[str, JsonValue] = Field(
        default={}, description="For each setting, a list of values, or a range {low, high, log} to search."
    )
    labels: dict[str, JsonValue] | None = Field(
        default=None, description="What a variant is called in reports. Unset: its name."
    )

    @model_validator(mode="before")
    @classmethod
    def _collect_top_level_settings(cls, data: Any) -> Any:
        """Move the keys that are not fields into `settings`, or into `grid` if they are lists of names."""
        if not isinstance(data, Mapping):
            return data
        fields = {key: value for key, value in data.items() if key in cls.model_fields}
        top_level = {key: value for key, value in data.items() if key not in fields}
        grid, settings = fields.get("grid", {}), fields.get("settings", {})
        if not (isinstance(grid, Mapping) and isinstance(settings, Mapping)):
            return fields  # Validation then reports the wrong type.
        for key in top_level.keys() & settings.keys():
            if top_level[key] != settings[key]:
                raise InputError(f"{key} is given twice, at the top and under settings. Keep one.")
        axes = {}
        # These two are never lists as settings, so a list of them can only be meant for the grid.
        for key in ("algorithm", "env"):
            spellings = [
                spelling for spelling in (key, f"{key}s") if isinstance(top_level.get(spelling), list)
            ]
            if len(spellings) > 1 or (spellings and isinstance(grid.get(key), list)):
                raise InputError(f"The list of {key} is given twice. Keep one.")
            if spellings:
                axes[key] = top_level.pop(spellings[0])
        return fields | {"grid": axes | dict(grid), "settings": top_level | dict(settings)}


class Range(_Table):
    """The interval in which a search samples a setting. With two integer ends, it samples integers."""

    low: int | Float
    high: int | Float
    log: bool = False

    @property
    def is_integer(self) -> bool:
        """Whether both ends were written as integers."""
        return type(self.low) is int and type(self.high) is int

    @model_validator(mode="after")
    def _check_ends(self) -> "Range":
        if self.low >= self.high or (self.log and self.low <= 0):
            raise ValueError("A range needs low below high, and with log both above 0.")
        return self


class Search(_Table):
    """The `[search]` table of a job."""

    trials: Int = Field(default=20, ge=1, le=10_000)
    at_once: Int = Field(default=4, ge=1, le=1000)  # trials that are sampled together
    stop_early: bool = True
    confirm_seeds: Int = Field(default=5, ge=1, le=1000)  # fresh seeds for the best trial
    seed: Int = Field(default=0, ge=0, lt=2**32)


class Tournament(_Table):
    """The `[tournament]` table of a job, or the options of `whyrl tournament`."""

    env: str
    players: tuple[str, ...] = Field(min_length=1)
    env_args: dict[str, JsonValue] = {}
    games: Int = Field(default=40, ge=1, le=10_000)
    checkpoints: bool = False
    checkpoint_steps: Int = Field(default=1, ge=1)  # the smallest gap between two entrants of one run
    simulations: Int | None = None
    opponents: Annotated[Int, Field(ge=1)] | None = None
    opening_moves: Annotated[Int, Field(ge=0, le=100)] | None = None
    keep_games: bool = False
    seed: _Seed = 0

    _split_players = field_validator("players", mode="before")(split_commas)


class Job(Variant):
    """A whole job file: a grid, a search if the grid has a range, or a tournament."""

    name: str | None = Field(
        default=None, description="The results go to experiments/NAME. Unset: the name of the job's file."
    )
    seeds: tuple[_Seed, ...] = Field(
        default=(0,), min_length=1, description="A list of seeds, or a number N for the seeds 0 to N-1."
    )
    jobs: Annotated[Int, Field(ge=1, le=10**6)] | None = Field(
        default=None, description="How many runs train at a time. Unset: one per core."
    )
    gpus: tuple[Annotated[Int, Field(ge=0)], ...] = Field(
        default=(), description="CUDA devices, assigned to the workers in turn. Unset: each run's own gpu."
    )
    variants: dict[str, Variant] = Field(
        default={}, description="Named tables of settings, flags and a grid. Each is crossed with the grid."
    )
    search: Search = Field(
        default=Search(), description="A search's trials, at_once, stop_early, confirm_seeds and seed."
    )
    tournament: Tournament | None = Field(
        default=None, description="In place of runs: env, players, and the options of `whyrl tournament`."
    )

    @field_validator("seeds", mode="before")
    @classmethod
    def _expand_seed_count(cls, value: Any) -> Any:
        if isinstance(value, str | int | float) and "," not in str(value):
            try:
                return tuple(range(parse_int(value, name="seeds", maximum=MAX_RUNS)))
            except InputError:
                raise ValueError(f"should be a list, or a count from 1 to {MAX_RUNS:,}") from None
        return split_commas(value)

    _split_gpus = field_validator("gpus", mode="before")(split_commas)

    @field_validator("seeds")
    @classmethod
    def _require_distinct_seeds(cls, seeds: tuple[int, ...]) -> tuple[int, ...]:
        if len(set(seeds)) < len(seeds):
            raise ValueError("should all differ")
        return seeds


def parse_job(data: Mapping[str, Any]) -> Job:
    """Return the job that the contents of a job file describe, or raise InputError."""
    return validate_fields(Job, data, owner="experiment")
