"""Sets up the acting half of training, so that it can be timed without updates, evaluation or files."""

from typing import Any

import torch

from whyrl.core.schedules import Progress
from whyrl.envs.vector.vectorization import make_vec_env
from whyrl.rollout.collector import Collector
from whyrl.training.run_setup import resolve_setup
from whyrl.training.user_settings import merge_user_settings


def make_agent_and_collector(**user_settings: Any) -> tuple[Any, Collector]:
    """Return an untrained agent, and a collector whose environments have been reset."""
    setup = resolve_setup(merge_user_settings([], user_settings))
    settings = setup.settings
    torch.set_num_threads(settings.threads)
    agent = setup.algorithm.make_agent(setup.env_spaces, settings, setup.env_factory.rules)
    agent.apply_schedules(settings, Progress(0, settings.steps))
    env = make_vec_env(setup.env_factory, setup.env_spaces, settings, num_envs=settings.num_envs)
    collector = Collector(env, setup.env_spaces, length=settings.rollout_steps)
    collector.begin_episodes(env.reset(settings.seed))
    return agent, collector
