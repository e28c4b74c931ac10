"""Simulations per second beside mctx: the same kind of search, on the same two MLPs with the same weights.

Both sides draw their own root noise and return their action to Python. Compiling is left out.
"""

import time
from collections.abc import Callable
from itertools import pairwise
from statistics import median
from typing import Any

import jax
import jax.numpy as jnp
import mctx
import numpy as np
from results_file import record
from tasks import report_seeds

from whyrl.search.base import SearchAlgorithm
from whyrl.search.latent_model import LATENT_LIMIT, CompiledLatentNetworks, LatentModel
from whyrl.search.mcts import search

LATENT, HIDDEN, GAMMA = 32, 64, 0.99
SHAPES = [(2, 16, 16), (2, 64, 32), (9, 64, 32), (37, 128, 64), (37, 1, 200)]  # actions, roots, simulations
Layers = list[tuple[np.ndarray, np.ndarray]]


def random_mlp(widths: list[int], rng: np.random.Generator) -> Layers:
    """Return random weights and zero biases for an MLP."""
    return [
        (rng.normal(0, inputs**-0.5, (inputs, outputs)).astype(np.float32), np.zeros(outputs, np.float32))
        for inputs, outputs in pairwise(widths)
    ]


def whyrl_search(
    dynamics: Layers, prediction: Layers, latent: np.ndarray, simulations: int, gumbel: bool
) -> Callable[[], Any]:
    """Return a function that runs one batched search in whyrl, and returns its actions."""
    layers = dynamics + prediction
    starts = np.cumsum([0] + [part.size for layer in layers for part in layer])
    table = np.array(
        [(*matrix.shape, *starts[2 * index : 2 * index + 2]) for index, (matrix, _) in enumerate(layers)]
    )
    weights = np.concatenate([part.ravel() for layer in layers for part in layer])
    single_bin = np.ones(1, np.float32)
    networks = CompiledLatentNetworks(
        weights, table[: len(dynamics)], table[len(dynamics) :], False, single_bin, single_bin
    )
    legal, rng = np.ones((len(latent), len(prediction[-1][1]) - 1), bool), np.random.default_rng(0)
    return lambda: (
        search(
            LatentModel(networks, latent, legal), SearchAlgorithm(simulations, gumbel, GAMMA), rng=rng
        ).action
    )


def mctx_search(
    dynamics: Layers, prediction: Layers, latent: np.ndarray, simulations: int, gumbel: bool
) -> Callable[[], Any]:
    """Return a function that runs one batched search in mctx, and returns its actions."""

    def forward(layers: Layers, inputs: Any) -> Any:
        (first, first_bias), (last, last_bias) = layers
        return jax.nn.relu(inputs @ first + first_bias) @ last + last_bias

    def expand(weights: tuple[Layers, Layers], _: Any, action: Any, state: Any) -> Any:
        one_hot = jax.nn.one_hot(action, len(prediction[-1][1]) - 1)
        dynamics_output = forward(weights[0], jnp.concatenate((state, one_hot), 1))
        next_state = jnp.clip(state + dynamics_output[:, :-1], -LATENT_LIMIT, LATENT_LIMIT)
        prediction_output = forward(weights[1], next_state)
        discount = jnp.full(len(state), GAMMA)
        return mctx.RecurrentFnOutput(
            reward=dynamics_output[:, -1],
            discount=discount,
            prior_logits=prediction_output[:, :-1],
            value=prediction_output[:, -1],
        ), next_state

    @jax.jit
    def act(weights: tuple[Layers, Layers], seed: int, state: Any) -> Any:
        prediction_output = forward(weights[1], state)
        root = mctx.RootFnOutput(
            prior_logits=prediction_output[:, :-1], value=prediction_output[:, -1], embedding=state
        )
        policy = mctx.gumbel_muzero_policy if gumbel else mctx.muzero_policy
        return policy(weights, jax.random.key(seed), root, expand, simulations).action

    weights, state, seeds = jax.device_put((dynamics, prediction)), jax.device_put(latent), iter(range(10**9))
    return lambda: np.asarray(act(weights, next(seeds), state))


def searches_per_second(run: Callable[[], Any]) -> float:
    """Return how many times per second `run` can be called."""
    start, count = time.perf_counter(), 0
    while (seconds := time.perf_counter() - start) < 0.3:
        run()
        count += 1
    return count / seconds


if __name__ == "__main__":
    for actions, roots, simulations in SHAPES:
        for kind in ("puct", "gumbel"):
            speeds: dict[str, list[int]] = {"mctx": [], "whyrl": []}
            for seed in report_seeds(3):
                rng = np.random.default_rng(seed)
                model = (
                    random_mlp([LATENT + actions, HIDDEN, LATENT + 1], rng),
                    random_mlp([LATENT, HIDDEN, actions + 1], rng),
                )
                latent = rng.normal(size=(roots, LATENT)).astype(np.float32)
                for name, side in (("mctx", mctx_search), ("whyrl", whyrl_search)):
                    run = side(*model, latent, simulations, kind == "gumbel")
                    run()
                    speeds[name].append(
                        round(roots * simulations * median(searches_per_second(run) for _ in range(3)))
                    )
            ratio = round(median(speeds["whyrl"]) / median(speeds["mctx"]), 2)
            record(
                "search_speed",
                f"{kind}/{actions},{roots},{simulations}",
                speeds | {"ratio": ratio},
                peers=("mctx", "jax"),
            )
