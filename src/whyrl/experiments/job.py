"""What a job file may say. Any key that is not the job's own is a setting of every run."""

import re
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, JsonValue, field_validator, model_validator

from whyrl.config.settings import Float, Int, split_commas
from whyrl.config.validation import validate_fields
from whyrl.core.errors import InputError

MAX_RUNS = 100_000
_Seed = Annotated[Int, Field(ge=0, lt=2**62)]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


class Variant(_Table):
    """A family of runs. A job is one itself, and each of its variants adds to that."""

    settings: dict[str, JsonValue] = Field(default={}, description="Of every run; or give them at the top.")
    flags: str | list[str] = Field(default="", description="Flags of `whyrl train`, for every run.")
    grid: dict[str, JsonValue] = Field(
        default={}, description="For each setting, a list of values, or a range {low, high, log} to search."
    )
    labels: dict[str, JsonValue] | None = Field(
        default=None, description="What a variant is called in reports. Unset: its name."
    )

    @model_validator(mode="before")
    @classmethod
    def _gather_settings(cls, data: Any) -> Any:
        if not isinstance(data, Mapping):
            return data
        own = {key: value for key, value in data.items() if key in cls.model_fields}
        loose = {key: value for key, value in data.items() if key not in own}
        grid, settings = own.get("grid", {}), own.get("settings", {})
        if not (isinstance(grid, Mapping) and isinstance(settings, Mapping)):
            return own
        for key in loose.keys() & settings.keys():
            if loose[key] != settings[key]:
                raise InputError(f"{key} is given twice, at the top and under settings. Keep one.")
        for key in ("algorithm", "env"):
            lists = (loose.get(key), loose.get(f"{key}s"), grid.get(key))
            if sum(isinstance(values, list) for values in lists) > 1:
                raise InputError(f"The list of {key} is given twice. Keep one.")
        # These two are never lists as settings, so a list of them can only be meant for the grid.
        axes = {
            key: loose.pop(written)
            for key in ("algorithm", "env")
            for written in (key, f"{key}s")
            if isinstance(loose.get(written), list)
        }
        return own | {"grid": axes | dict(grid), "settings": loose | dict(settings)}


class Range(_Table):
    low: int | Float
    high: int | Float
    log: bool = False

    @model_validator(mode="after")
    def _is_not_empty(self) -> "Range":
        if self.low >= self.high or (self.log and self.low <= 0):
            raise ValueError("A range needs low below high, and with log both above 0.")
        return self


class Search(_Table):
    trials: Int = Field(default=20, ge=1, le=10_000)
    at_once: Int = Field(default=4, ge=1, le=1000)
    stop_early: bool = True
    confirm_seeds: Int = Field(default=5, ge=1, le=1000)
    seed: Int = Field(default=0, ge=0, lt=2**32)


class Tournament(_Table):
    env: str
    players: tuple[str, ...] = Field(min_length=1)
    env_args: dict[str, JsonValue] = {}
    games: Int = Field(default=40, ge=1, le=10_000)
    checkpoints: bool = False
    checkpoint_steps: Int = Field(default=1, ge=1)
    simulations: Int | None = None
    opponents: Annotated[Int, Field(ge=1)] | None = None
    opening_moves: Annotated[Int, Field(ge=0, le=100)] | None = None
    keep_games: bool = False
    seed: _Seed = 0

    @field_validator("players", mode="before")
    @classmethod
    def _read_players(cls, value: Any) -> Any:
        return split_commas(value)


class Job(Variant):
    name: str | None = Field(
        default=None, description="The results go to experiments/NAME. Unset: the file's."
    )
    seeds: tuple[_Seed, ...] = Field(
        default=(0,), min_length=1, description="A list, or a number of them to count from 0."
    )
    jobs: Annotated[Int, Field(ge=1, le=10**6)] | None = Field(
        default=None, description="Runs at a time. Unset: one to a core."
    )
    gpus: tuple[Annotated[Int, Field(ge=0)], ...] = Field(
        default=(), description="CUDA devices, which the workers take in turn. Unset: each run's own gpu."
    )
    variants: dict[str, Variant] = Field(
        default={}, description="Named tables of settings, flags and a grid, each tried in turn."
    )
    search: Search = Field(
        default=Search(), description="trials, at_once, stop_early, confirm_seeds and seed."
    )
    tournament: Tournament | None = Field(
        default=None, description="In place of runs: env, players, and the options of `whyrl tournament`."
    )

    @field_validator("seeds", mode="before")
    @classmethod
    def _count_seeds(cls, value: Any) -> Any:
        if isinstance(value, str | float) and re.fullmatch(r"\s*\d{1,18}(\.0*)?\s*", str(value)):
            value = int(float(value))
        if type(value) is int:
            if not 1 <= value <= MAX_RUNS:
                raise ValueError(f"should be a list, or a count from 1 to {MAX_RUNS:,}")
            return tuple(range(value))
        return split_commas(value)

    @field_validator("gpus", mode="before")
    @classmethod
    def _read_gpus(cls, value: Any) -> Any:
        return split_commas(value)

    @field_validator("seeds")
    @classmethod
    def _differ(cls, seeds: tuple[int, ...]) -> tuple[int, ...]:
        if len(set(seeds)) < len(seeds):
            raise ValueError("should all differ")
        return seeds


def parse_job(data: Mapping[str, Any]) -> Job:
    return validate_fields(Job, data, owner="experiment")
