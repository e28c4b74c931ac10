"""PPO on CartPole, wholly in JAX: the simulator, the rollouts and the updates are one compiled program.

python benchmarks/jax_ppo.py solve|steady SEED     # beside_jax.py runs it
"""

import json
import sys
import time
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

COPIES, EPOCHS, GAMMA, LAMBDA, CLIP, LIMIT, GOAL, EPISODES = 16, 4, 0.99, 0.95, 0.2, 500, 475, 100


class Recipe(NamedTuple):
    """The hyperparameters of one task."""

    hidden: tuple[int, ...]
    rollout_steps: int
    batch_size: int
    learning_rate: float
    steps: int
    steps_at_a_time: int  # between evaluations, or readings of the clock


RECIPES = {
    "solve": Recipe((32,), 32, 512, 2e-2, 51_200, 2560),
    "steady": Recipe((64, 64), 128, 256, 1e-3, 1_228_800, 204_800),
}


def network(key: jax.Array, widths: list[int], last_gain: float) -> list[Any]:
    """Return the orthogonally initialised weights and biases of an MLP."""
    gains = [2**0.5] * (len(widths) - 2) + [last_gain]
    return [
        (jax.nn.initializers.orthogonal(gain)(own, (inputs, outputs)), jnp.zeros(outputs))
        for own, inputs, outputs, gain in zip(
            jax.random.split(key, len(gains)), widths, widths[1:], gains, strict=False
        )
    ]


def apply(layers: list[Any], obs: jax.Array) -> jax.Array:
    """Return the outputs of an MLP for observations [..., 4]."""
    features = obs / jnp.array([1.0, 1.0, 0.1, 1.0])  # in lieu of running statistics
    for weight, bias in layers[:-1]:
        features = jnp.tanh(features @ weight + bias)
    return features @ layers[-1][0] + layers[-1][1]


def start(key: jax.Array, copies: int) -> jax.Array:
    """Return initial states [num_envs, 4]."""
    return jax.random.uniform(key, (copies, 4), minval=-0.05, maxval=0.05)


def physics(state: jax.Array, action: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Return the next states [num_envs, 4], and whether each episode terminated."""
    _, speed, angle, spin = state.T
    push = (20.0 * action - 10 + 0.05 * spin**2 * jnp.sin(angle)) / 1.1
    turn = (9.8 * jnp.sin(angle) - jnp.cos(angle) * push) / (0.5 * (4 / 3 - 0.1 * jnp.cos(angle) ** 2 / 1.1))
    state = state + 0.02 * jnp.stack((speed, push - 0.05 * turn * jnp.cos(angle) / 1.1, spin, turn), 1)
    return state, (jnp.abs(state[:, 0]) > 2.4) | (jnp.abs(state[:, 2]) > jnp.pi / 15)


def loss(weights: Any, batch: Any) -> jax.Array:
    """Return the PPO loss of a minibatch."""
    obs, action, old, advantage, target = batch
    logs = jax.nn.log_softmax(apply(weights[0], obs))
    ratio = jnp.exp(jnp.where(action, logs[:, 1], logs[:, 0]) - old)
    gain = jnp.minimum(ratio * advantage, ratio.clip(1 - CLIP, 1 + CLIP) * advantage)
    error = apply(weights[1], obs)[:, 0] - target
    return (0.5 * error**2 - gain + 0.01 * (jnp.exp(logs) * logs).sum(1)).mean()


@jax.jit
def score(actor: Any, key: jax.Array) -> jax.Array:
    """Return the mean return of the greedy policy."""

    def step(carry: Any, _: None) -> Any:
        state, alive = carry
        state, fell = physics(state, apply(actor, state).argmax(1))
        return (state, alive & ~fell), alive.mean()

    return jax.lax.scan(step, (start(key, EPISODES), jnp.ones(EPISODES, bool)), length=LIMIT)[1].sum()


def programs(recipe: Recipe) -> tuple[Any, Any]:
    """Return two compiled functions: one makes the training state from a seed, and one advances it."""
    rows = COPIES * recipe.rollout_steps
    rate = optax.linear_schedule(recipe.learning_rate, 1e-4, EPOCHS * recipe.steps // recipe.batch_size)
    optimizer = optax.chain(optax.clip_by_global_norm(0.5), optax.adam(rate, eps=1e-5))

    def begin(seed: int) -> Any:
        keys = jax.random.split(jax.random.key(seed), 4)
        weights = (
            network(keys[0], [4, *recipe.hidden, 2], 0.01),
            network(keys[1], [4, *recipe.hidden, 1], 1.0),
        )
        return weights, optimizer.init(weights), (start(keys[2], COPIES), jnp.zeros(COPIES, int)), keys[3]

    def stretch(carry: Any, _: None) -> Any:
        weights, moments, world, key = carry
        key, acting, starting, ordering = jax.random.split(key, 4)

        def act(world: Any, luck: Any) -> Any:
            (obs, age), (uniform, fresh) = world, luck
            logs = jax.nn.log_softmax(apply(weights[0], obs))
            action = uniform < jnp.exp(logs[:, 1])
            final, fell = physics(obs, action)
            over = fell | (age + 1 == LIMIT)
            row = obs, action, jnp.where(action, logs[:, 1], logs[:, 0]), final, fell, over
            return (jnp.where(over[:, None], fresh, final), (age + 1) * ~over), row

        def look_back(later: jax.Array, step: Any) -> Any:
            advantage = step[0] + GAMMA * LAMBDA * later * ~step[1]
            return advantage, advantage

        def update(carry: Any, chosen: jax.Array) -> Any:
            gradient = jax.grad(loss)(carry[0], [column[chosen] for column in lessons])
            changes, moments = optimizer.update(gradient, carry[1])
            return (optax.apply_updates(carry[0], changes), moments), None

        shape = recipe.rollout_steps, COPIES
        luck = jax.random.uniform(acting, shape), start(starting, rows).reshape(*shape, 4)
        world, (obs, action, old, final, fell, over) = jax.lax.scan(act, world, luck)
        value, final_value = apply(weights[1], obs)[..., 0], apply(weights[1], final)[..., 0]
        surprise = 0.03 + GAMMA * final_value * ~fell - value  # The reward, in units of a usual return.
        advantage = jax.lax.scan(look_back, jnp.zeros(COPIES), (surprise, over), reverse=True)[1]
        standard = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
        lessons = [
            part.reshape(rows, *part.shape[2:]) for part in (obs, action, old, standard, value + advantage)
        ]
        order = jax.vmap(lambda own: jax.random.permutation(own, rows))(jax.random.split(ordering, EPOCHS))
        (weights, moments), _ = jax.lax.scan(update, (weights, moments), order.reshape(-1, recipe.batch_size))
        return (weights, moments, world, key), None

    return jax.jit(begin), jax.jit(
        lambda carry: jax.lax.scan(stretch, carry, length=recipe.steps_at_a_time // rows)[0]
    )


if __name__ == "__main__":
    task, recipe = sys.argv[1], RECIPES[sys.argv[1]]
    begin, train = programs(recipe)
    carry, times = begin(int(sys.argv[2])), []
    for _ in range(recipe.steps // recipe.steps_at_a_time):
        carry = jax.block_until_ready(train(carry))
        times.append(time.perf_counter())
        if task == "solve" and score(carry[0][0], carry[3]) >= GOAL:
            break
    found = {"steps": len(times) * recipe.steps_at_a_time, "score": float(score(carry[0][0], carry[3]))}
    if task == "steady":
        found["steps_per_second"] = (len(times) - 1) * recipe.steps_at_a_time / (times[-1] - times[0])
    print(json.dumps(found))
