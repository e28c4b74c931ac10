"""PPO's steps per second with Stable-Baselines3's default settings, both on Gymnasium's own CartPole."""

import tempfile
import time
from statistics import median

import torch
from results_file import record
from sb3_peer import best_thread_count
from stable_baselines3 import PPO
from tasks import report_seeds

import whyrl

STEPS = 20_480
SEEDS = report_seeds(3)
SB3_DEFAULTS = whyrl.PPOSettings(
    num_envs=1,
    rollout_steps=2048,
    batch_size=64,
    epochs=10,
    learning_rate=3e-4,
    gamma=0.99,
    gae_lambda=0.95,
    clip_range=0.2,
    entropy_weight=0,
    value_weight=0.5,
    max_grad_norm=0.5,
    hidden=(64, 64),
    activation="tanh",
    normalize_observations=False,
    normalize_rewards=False,
)


def make_peer(seed: int = 0) -> PPO:
    """Return Stable-Baselines3's PPO with its default settings."""
    return PPO("MlpPolicy", "CartPole-v1", seed=seed, device="cpu")


def peer_speed(seed: int) -> int:
    """Return Stable-Baselines3's training steps per second."""
    model = make_peer(seed)
    start = time.perf_counter()
    model.learn(STEPS)
    return round(model.num_timesteps / (time.perf_counter() - start))


def our_speed(seed: int) -> int:
    """Return whyrl's training steps per second."""
    with tempfile.TemporaryDirectory() as out:
        run = whyrl.train(
            "ppo", "CartPole-v1", steps=STEPS, seed=seed, settings=SB3_DEFAULTS, out=out, progress=False
        )
    return round(run.steps / run.train_seconds)


if __name__ == "__main__":
    torch.set_num_threads(best_thread_count(make_peer))
    peer, ours = zip(*((peer_speed(seed), our_speed(seed)) for seed in SEEDS), strict=True)
    figures = {"sb3": peer, "whyrl": ours, "ratio_of_medians": round(median(ours) / median(peer), 2)}
    figures["sb3_threads"] = torch.get_num_threads()
    record("ppo_throughput", "steps_per_second", figures, peers=("stable-baselines3",))
