"""The keys of a ModelConfig file, and what each may hold. Any may be missing."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from whyrl.core.errors import InputError, brief, nearest
from whyrl.core.settings import Real, Whole

_Lower = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
_Count = Annotated[Whole, Field(ge=1, le=10**9)] | None
_Natural = Annotated[Whole, Field(ge=0, le=10**9)] | None
_Amount = Annotated[Real, Field(ge=0)] | None
_Share = Annotated[Real, Field(ge=0, le=1)] | None
_Word = Annotated[str, _Lower] | None


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class TemperatureSchedule(_Table):
    method: Annotated[Literal["stepwise", "linear"], _Lower] = "stepwise"
    by_weight_update: bool = True
    schedule_points: list[tuple[Annotated[Whole, Field(ge=0)], Annotated[Real, Field(ge=0)]]] = Field(
        min_length=1
    )


class Args(_Table):
    num_selfplay_iterations: _Count = None
    num_episodes: _Count = None
    num_gradient_steps: _Count = None
    max_episode_moves: _Count = None
    max_trial_moves: _Count = None
    pitting: bool | None = None
    pitting_trials: _Count = None
    pit_acceptance_ratio: _Share = None
    dirichlet_alpha: _Amount = None
    exploration_fraction: _Share = None
    max_buffer_size: _Count = None
    num_MCTS_sims: _Count = None
    prioritize: bool | None = None
    prioritize_alpha: _Amount = None
    prioritize_beta: _Share = None
    latent_decoder: bool | None = None
    K: _Count = None
    n_steps: _Count = None
    c1: _Amount = None
    c2: _Amount = None
    gamma: _Share = None
    minimum_reward: Real | None = None
    maximum_reward: Real | None = None
    checkpoint: str | None = None
    load_model: bool | None = None
    load_folder_file: tuple[str, str] | None = None
    selfplay_buffer_window: _Count = None
    temperature_schedule: TemperatureSchedule | None = None


class Optimizer(_Table):
    method: _Word = None
    lr_init: _Share = None
    momentum: _Share = None


class NetArgs(_Table):
    optimizer: Optimizer = Optimizer()
    l2: _Amount = None
    dynamics_penalty: _Amount = None
    dropout: _Share = None
    batch_size: _Count = None
    cuda: bool | None = None
    latent_depth: _Count = None
    num_channels: _Count = None
    num_convs: _Natural = None
    num_towers: _Natural = None
    residual_left: _Natural = None
    residual_right: _Natural = None
    num_dense: Annotated[Whole, Field(ge=0, le=16)] | None = None
    size_dense: _Count = None
    activation: _Word = None
    support_size: _Natural = None
    observation_length: _Count = None


class ModelConfig(_Table):
    name: str | None = None
    algorithm: Annotated[Literal["muzero", "alphazero"], _Lower] = "muzero"
    architecture: Annotated[Literal["gym", "hex", "othello", "atari"], _Lower] | None = None
    args: Args = Args()
    net_args: NetArgs = NetArgs()


_TABLES: dict[str, type[_Table]] = {
    "args": Args,
    "net_args": NetArgs,
    "optimizer": Optimizer,
    "temperature_schedule": TemperatureSchedule,
}


def is_model_config(data: Mapping[str, Any]) -> bool:
    """None of these is a setting of ours."""
    return bool({str(key).lower() for key in data} & {"name", "architecture", "args", "net_args"})


def known_keys(
    data: Mapping[str, Any], unknown: list[str], table: type[_Table] = ModelConfig
) -> dict[str, Any]:
    """With each key in its usual letter case. The others go to `unknown`, each with a suggestion."""
    spellings, kept = {key.lower(): key for key in table.model_fields}, {}
    for written, value in data.items():
        key = spellings.get(str(written).lower())
        if key is None:
            unknown.append(
                f"{brief(written)}: there is no such key here.{nearest(str(written), table.model_fields)}"
            )
        elif key in _TABLES and isinstance(value, Mapping):
            kept[key] = known_keys(value, unknown, _TABLES[key])
        else:
            kept[key] = value
    return kept


def parse_model_config(data: Mapping[str, Any], source: str) -> ModelConfig:
    try:
        return ModelConfig.model_validate(data)
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(map(str, problem["loc"]))
        fault = problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
        if problem["type"] == "model_type":
            fault = "should be a table of keys"
        said = "is missing" if problem["type"] == "missing" else f"{fault}, not {brief(problem['input'])}"
        raise InputError(f"In {source}, {key} {said}.") from None
