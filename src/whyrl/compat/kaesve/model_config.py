"""The schema of a ModelConfig file of kaesve/muzero. Any key may be missing."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field

from whyrl.compat.tables import Count, Fraction, Lower, LowercaseText, Natural, NonNegative, Table
from whyrl.config.types import Float, Int


class TemperatureSchedule(Table):
    """The temperature of move selection, by weight updates or by the move within an episode."""

    method: Annotated[Literal["stepwise", "linear"], Lower] = "stepwise"
    by_weight_update: bool = True
    schedule_points: list[tuple[Annotated[Int, Field(ge=0)], Annotated[Float, Field(ge=0)]]] = Field(
        min_length=1
    )


class Args(Table):
    """`args`: self-play, search, replay and checkpoints."""

    num_selfplay_iterations: Count = None
    num_episodes: Count = None
    num_gradient_steps: Count = None
    max_episode_moves: Count = None
    max_trial_moves: Count = None
    pitting: bool | None = None
    pitting_trials: Count = None
    pit_acceptance_ratio: Fraction = None
    dirichlet_alpha: NonNegative = None
    exploration_fraction: Fraction = None
    max_buffer_size: Count = None
    num_MCTS_sims: Count = None
    prioritize: bool | None = None
    prioritize_alpha: NonNegative = None
    prioritize_beta: Fraction = None
    latent_decoder: bool | None = None
    K: Count = None
    n_steps: Count = None
    c1: NonNegative = None
    c2: NonNegative = None
    gamma: Fraction = None
    minimum_reward: Float | None = None
    maximum_reward: Float | None = None
    checkpoint: str | None = None
    load_model: bool | None = None
    load_folder_file: tuple[str, str] | None = None
    selfplay_buffer_window: Count = None
    temperature_schedule: TemperatureSchedule | None = None


class Optimizer(Table):
    """`net_args.optimizer`."""

    method: LowercaseText = None
    lr_init: Fraction = None
    momentum: Fraction = None


class NetArgs(Table):
    """`net_args`: the network and its training."""

    optimizer: Optimizer = Optimizer()
    l2: NonNegative = None
    dynamics_penalty: NonNegative = None
    dropout: Fraction = None
    batch_size: Count = None
    cuda: bool | None = None
    latent_depth: Count = None
    num_channels: Count = None
    num_convs: Natural = None
    num_towers: Natural = None
    residual_left: Natural = None
    residual_right: Natural = None
    num_dense: Annotated[Int, Field(ge=0, le=16)] | None = None
    size_dense: Count = None
    activation: LowercaseText = None
    support_size: Natural = None
    observation_length: Count = None


class ModelConfig(Table):
    """The whole file."""

    name: str | None = None
    algorithm: Annotated[Literal["muzero", "alphazero"], Lower] = "muzero"
    architecture: Annotated[Literal["gym", "hex", "othello", "atari"], Lower] | None = None
    args: Args = Args()
    net_args: NetArgs = NetArgs()


def is_model_config(data: Mapping[str, Any]) -> bool:
    """Return whether a config file has a key that only a ModelConfig has. (A run.json has a `name` too.)"""
    has_own_key = any(str(key).lower() in ("name", "architecture", "args", "net_args") for key in data)
    return has_own_key and "format_version" not in data
