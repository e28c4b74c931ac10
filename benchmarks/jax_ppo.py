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

NUM_ENVS, EPOCHS, GAMMA, GAE_LAMBDA, CLIP_RANGE = 16, 4, 0.99, 0.95, 0.2
TIME_LIMIT, GOAL, EPISODES = 500, 475, 10


class Config(NamedTuple):
    """The hyperparameters of one task."""

    hidden: tuple[int, ...]
    rollout_steps: int
    batch_size: int
    learning_rate: float
    steps: int
    steps_per_call: int  # between evaluations, or readings of the clock


CONFIGS = {
    "solve": Config((32,), 32, 512, 2e-2, 51_200, 2560),
    "steady": Config((64, 64), 128, 256, 1e-3, 1_228_800, 204_800),
}


def init_mlp(key: jax.Array, widths: list[int], last_gain: float) -> list[Any]:
    """Return the orthogonally initialised weights and biases of an MLP."""
    gains = [2**0.5] * (len(widths) - 2) + [last_gain]
    return [
        (jax.nn.initializers.orthogonal(gain)(subkey, (inputs, outputs)), jnp.zeros(outputs))
        for subkey, inputs, outputs, gain in zip(
            jax.random.split(key, len(gains)), widths, widths[1:], gains, strict=False
        )
    ]


def apply(layers: list[Any], obs: jax.Array) -> jax.Array:
    """Return the outputs of an MLP for observations [..., 4]."""
    features = obs / jnp.array([1.0, 1.0, 0.1, 1.0])  # in place of running statistics
    for weight, bias in layers[:-1]:
        features = jnp.tanh(features @ weight + bias)
    return features @ layers[-1][0] + layers[-1][1]


def initial_states(key: jax.Array, num_envs: int) -> jax.Array:
    """Return initial states [num_envs, 4]."""
    return jax.random.uniform(key, (num_envs, 4), minval=-0.05, maxval=0.05)


def cartpole_step(state: jax.Array, action: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Return the next states [num_envs, 4], and whether each episode terminated."""
    _, velocity, angle, angular_velocity = state.T
    sin, cos = jnp.sin(angle), jnp.cos(angle)
    push = (20.0 * action - 10 + 0.05 * angular_velocity**2 * sin) / 1.1
    angular_acceleration = (9.8 * sin - cos * push) / (0.5 * (4 / 3 - 0.1 * cos**2 / 1.1))
    acceleration = push - 0.05 * angular_acceleration * cos / 1.1
    state = state + 0.02 * jnp.stack((velocity, acceleration, angular_velocity, angular_acceleration), 1)
    return state, (jnp.abs(state[:, 0]) > 2.4) | (jnp.abs(state[:, 2]) > jnp.pi / 15)


def loss(weights: Any, batch: Any) -> jax.Array:
    """Return the PPO loss of a minibatch."""
    obs, action, old_log_prob, advantage, target = batch
    log_probs = jax.nn.log_softmax(apply(weights[0], obs))
    ratio = jnp.exp(jnp.where(action, log_probs[:, 1], log_probs[:, 0]) - old_log_prob)
    surrogate = jnp.minimum(ratio * advantage, ratio.clip(1 - CLIP_RANGE, 1 + CLIP_RANGE) * advantage)
    error = apply(weights[1], obs)[:, 0] - target
    return (0.5 * error**2 - surrogate + 0.01 * (jnp.exp(log_probs) * log_probs).sum(1)).mean()


@jax.jit
def score(actor: Any, key: jax.Array) -> jax.Array:
    """Return the mean return of the greedy policy."""

    def step(carry: Any, _: None) -> Any:
        state, alive = carry
        state, terminated = cartpole_step(state, apply(actor, state).argmax(1))
        return (state, alive & ~terminated), alive.mean()

    start = initial_states(key, EPISODES), jnp.ones(EPISODES, bool)
    return jax.lax.scan(step, start, length=TIME_LIMIT)[1].sum()


def programs(config: Config) -> tuple[Any, Any]:
    """Return two compiled functions: one makes the training state from a seed, and one advances it."""
    rollout_size = NUM_ENVS * config.rollout_steps
    schedule = optax.linear_schedule(config.learning_rate, 1e-4, EPOCHS * config.steps // config.batch_size)
    optimizer = optax.chain(optax.clip_by_global_norm(0.5), optax.adam(schedule, eps=1e-5))

    def init(seed: int) -> Any:
        keys = jax.random.split(jax.random.key(seed), 4)
        weights = (
            init_mlp(keys[0], [4, *config.hidden, 2], 0.01),
            init_mlp(keys[1], [4, *config.hidden, 1], 1.0),
        )
        env_state = initial_states(keys[2], NUM_ENVS), jnp.zeros(NUM_ENVS, int)
        return weights, optimizer.init(weights), env_state, keys[3]

    def iteration(carry: Any, _: None) -> Any:
        weights, optimizer_state, env_state, key = carry
        key, action_key, reset_key, shuffle_key = jax.random.split(key, 4)

        def act(env_state: Any, noise: Any) -> Any:
            (obs, elapsed), (uniform, reset_obs) = env_state, noise
            log_probs = jax.nn.log_softmax(apply(weights[0], obs))
            action = uniform < jnp.exp(log_probs[:, 1])
            final_obs, terminated = cartpole_step(obs, action)
            done = terminated | (elapsed + 1 == TIME_LIMIT)
            log_prob = jnp.where(action, log_probs[:, 1], log_probs[:, 0])
            row = obs, action, log_prob, final_obs, terminated, done
            return (jnp.where(done[:, None], reset_obs, final_obs), (elapsed + 1) * ~done), row

        def gae_step(next_advantage: jax.Array, step: Any) -> Any:
            advantage = step[0] + GAMMA * GAE_LAMBDA * next_advantage * ~step[1]
            return advantage, advantage

        def update(carry: Any, indices: jax.Array) -> Any:
            gradient = jax.grad(loss)(carry[0], [column[indices] for column in batch])
            updates, optimizer_state = optimizer.update(gradient, carry[1])
            return (optax.apply_updates(carry[0], updates), optimizer_state), None

        shape = config.rollout_steps, NUM_ENVS
        noise = (
            jax.random.uniform(action_key, shape),
            initial_states(reset_key, rollout_size).reshape(*shape, 4),
        )
        env_state, (obs, action, old_log_prob, final_obs, terminated, done) = jax.lax.scan(
            act, env_state, noise
        )
        value, next_value = apply(weights[1], obs)[..., 0], apply(weights[1], final_obs)[..., 0]
        # 0.03 is the reward of 1, divided by a typical return.
        td_error = 0.03 + GAMMA * next_value * ~terminated - value
        advantage = jax.lax.scan(gae_step, jnp.zeros(NUM_ENVS), (td_error, done), reverse=True)[1]
        normalized = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
        batch = [
            part.reshape(rollout_size, *part.shape[2:])
            for part in (obs, action, old_log_prob, normalized, value + advantage)
        ]
        epoch_keys = jax.random.split(shuffle_key, EPOCHS)
        order = jax.vmap(lambda subkey: jax.random.permutation(subkey, rollout_size))(epoch_keys)
        (weights, optimizer_state), _ = jax.lax.scan(
            update, (weights, optimizer_state), order.reshape(-1, config.batch_size)
        )
        return (weights, optimizer_state, env_state, key), None

    return jax.jit(init), jax.jit(
        lambda carry: jax.lax.scan(iteration, carry, length=config.steps_per_call // rollout_size)[0]
    )


if __name__ == "__main__":
    task, config = sys.argv[1], CONFIGS[sys.argv[1]]
    init, train = programs(config)
    carry, times = init(int(sys.argv[2])), []
    for _ in range(config.steps // config.steps_per_call):
        carry = jax.block_until_ready(train(carry))
        times.append(time.perf_counter())
        if task == "solve" and score(carry[0][0], carry[3]) >= GOAL:
            break
    result = {"steps": len(times) * config.steps_per_call, "score": float(score(carry[0][0], carry[3]))}
    if task == "steady":
        result["steps_per_second"] = (len(times) - 1) * config.steps_per_call / (times[-1] - times[0])
    print(json.dumps(result))
