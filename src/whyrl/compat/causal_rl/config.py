"""The schema of the original program's config file. Any key may be missing."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from whyrl.compat.tables import Count, Fraction, LowercaseText, Natural, NonNegative, Table
from whyrl.config.types import Int

# One length, or the first and the last of a schedule.
_RolloutLengths = Annotated[
    list[Annotated[Int, Field(ge=1)]],
    BeforeValidator(lambda value: value if isinstance(value, list) else [value]),
    Field(min_length=1, max_length=2),
]


class Dims(Table):
    """`dims`: the widths of the networks."""

    variable_encoding: Count = None
    variable_encoder_hidden: Count = None
    action_influce_embedding: Count = None  # The original spells it so.
    aggregator_hidden: Count = None
    inferrer_value: Count = None
    inferrer_key: Count = None
    distribution_embedding: Count = None
    decoder_hidden: Count = None
    mlp_model_hidden: Count = None
    actor_critic_hidden: Count = None


class Ablations(Table):
    """`ablations`: which variant of the world model to use."""

    recur: bool | None = None
    mlp: bool | None = None
    offline: bool | None = None
    dense: bool | None = None
    no_attn: bool | None = None


class Optim(Table):
    """`optim`: an optimiser."""

    lr: Fraction = None
    algorithm: LowercaseText = None
    alg_args: dict[str, Any] | None = None
    batchsize: Count = None
    use_grad_clip: bool | None = None
    max_grad_norm: NonNegative = None


class Model(Table):
    """`model`: causal discovery, and training of the world model."""

    buffer_size: Count = None
    optim: Optim = Optim()
    prior: Fraction = None
    pthres: Fraction = None
    n_jobs_fcit: Int | None = None


class Learning(Table):
    """`rl`: PPO."""

    discount: Fraction = None
    gae_lambda: Fraction = None
    kl_penalty: NonNegative = None
    entropy_penalty: NonNegative = None
    n_epoch_critic: Count = None
    n_epoch_actor: Count = None
    optim: Optim = Optim()
    use_adv_norm: bool | None = None
    max_episode_length: Count = None
    use_reward_scaling: bool | None = None
    n_sample: Count = None


class Planning(Table):
    """`mbrl`: data collection, and rollouts in the world model."""

    rollout_length: _RolloutLengths | None = None
    n_sample_rollout: Count = None
    n_sample_explore: Natural = None
    n_sample_exploit: Count = None
    n_sample_warmup: Natural = None
    dream_batch_size: Count = None
    explore_rate_max: Fraction = None
    causal_interval_min: NonNegative = None
    causal_interval_max: NonNegative = None
    causal_interval_increase: NonNegative = None
    n_round_planning: Count = None
    n_batch_fit: Count = None
    n_batch_fit_new_graph: Count = None
    ensemble_size: Count = None


class Baseline(Table):
    """`baseline`: the explainer that the paper compares with, which whyrl does not have."""

    sparse_factor: NonNegative = None
    optim: Optim = Optim()
    dim_q_hidden: Count = None
    n_sample_importance: Count = None


class Config(Table):
    """The whole file."""

    dims: Dims = Dims()
    ablations: Ablations = Ablations()
    model: Model = Model()
    rl: Learning = Learning()
    mbrl: Planning = Planning()
    baseline: Baseline = Baseline()
    device_id: LowercaseText = None


def dotted_keys(table: Table, prefix: str = "") -> dict[str, Any]:
    """Return the values that a config gives, under dotted names such as `rl.optim.lr`."""
    keys: dict[str, Any] = {}
    for key, value in table:
        if isinstance(value, Table):
            keys |= dotted_keys(value, f"{prefix}{key}.")
        elif value is not None:
            keys[prefix + key] = value
    return keys
