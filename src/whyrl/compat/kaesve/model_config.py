"""The keys of a ModelConfig file, and what each may hold. Any may be missing."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field

from whyrl.compat.tables import Amount, Count, Lower, Natural, Share, Table, Word
from whyrl.core.settings import Real, Whole


class TemperatureSchedule(Table):
    method: Annotated[Literal["stepwise", "linear"], Lower] = "stepwise"
    by_weight_update: bool = True
    schedule_points: list[tuple[Annotated[Whole, Field(ge=0)], Annotated[Real, Field(ge=0)]]] = Field(
        min_length=1
    )


class Args(Table):
    num_selfplay_iterations: Count = None
    num_episodes: Count = None
    num_gradient_steps: Count = None
    max_episode_moves: Count = None
    max_trial_moves: Count = None
    pitting: bool | None = None
    pitting_trials: Count = None
    pit_acceptance_ratio: Share = None
    dirichlet_alpha: Amount = None
    exploration_fraction: Share = None
    max_buffer_size: Count = None
    num_MCTS_sims: Count = None
    prioritize: bool | None = None
    prioritize_alpha: Amount = None
    prioritize_beta: Share = None
    latent_decoder: bool | None = None
    K: Count = None
    n_steps: Count = None
    c1: Amount = None
    c2: Amount = None
    gamma: Share = None
    minimum_reward: Real | None = None
    maximum_reward: Real | None = None
    checkpoint: str | None = None
    load_model: bool | None = None
    load_folder_file: tuple[str, str] | None = None
    selfplay_buffer_window: Count = None
    temperature_schedule: TemperatureSchedule | None = None


class Optimizer(Table):
    method: Word = None
    lr_init: Share = None
    momentum: Share = None


class NetArgs(Table):
    optimizer: Optimizer = Optimizer()
    l2: Amount = None
    dynamics_penalty: Amount = None
    dropout: Share = None
    batch_size: Count = None
    cuda: bool | None = None
    latent_depth: Count = None
    num_channels: Count = None
    num_convs: Natural = None
    num_towers: Natural = None
    residual_left: Natural = None
    residual_right: Natural = None
    num_dense: Annotated[Whole, Field(ge=0, le=16)] | None = None
    size_dense: Count = None
    activation: Word = None
    support_size: Natural = None
    observation_length: Count = None


class ModelConfig(Table):
    name: str | None = None
    algorithm: Annotated[Literal["muzero", "alphazero"], Lower] = "muzero"
    architecture: Annotated[Literal["gym", "hex", "othello", "atari"], Lower] | None = None
    args: Args = Args()
    net_args: NetArgs = NetArgs()


def is_model_config(data: Mapping[str, Any]) -> bool:
    """None of these is a setting of ours, though a run's record has a name too."""
    theirs = {str(key).lower() for key in data} & {"name", "architecture", "args", "net_args"}
    return bool(theirs) and "format_version" not in data
