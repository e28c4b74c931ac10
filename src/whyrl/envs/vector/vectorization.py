"""Makes a vectorized environment from an `EnvFactory` and the settings."""

from whyrl.config.env_settings import EnvSettings
from whyrl.core.protocols import VecEnv
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.envs.factory import EnvFactory, VecEnvOptions
from whyrl.envs.vector.frame_stack import VecFrameStack


def make_vec_env(
    env_factory: EnvFactory,
    env_spaces: Spaces,
    settings: EnvSettings,
    *,
    num_envs: int,
    recommended_workers: int = 0,
) -> VecEnv:
    """Return up to `num_envs` environments that step together, with frames stacked if the spaces say so.

    The trajectories do not depend on the number of worker processes or threads.
    """
    options = VecEnvOptions(
        num_envs=min(num_envs, max_num_envs(env_factory, settings) or num_envs),
        workers=settings.workers,
        num_processes=worker_count(env_factory, settings, recommended_workers),
        opening_moves=settings.opening_moves(env_factory.num_players),
    )
    env = env_factory.vectorize(env_factory, env_spaces, options)
    num_frames = env_spaces.observations.frames
    return VecFrameStack(env, num_frames) if num_frames > 1 else env


def max_num_envs(env_factory: EnvFactory, settings: EnvSettings) -> int | None:
    """Return how many environments can run at once if each process holds only one, and otherwise None."""
    # With snapshots, one instance plays any number of episodes at once.
    if not env_factory.single_instance or env_factory.rules:
        return None
    return max(1, worker_count(env_factory, settings))


def worker_count(env_factory: EnvFactory, settings: EnvSettings, recommended_workers: int = 0) -> int:
    """Return how many worker processes step the environments, before `num_envs` caps that number."""
    single_instance = env_factory.single_instance
    is_bound_to_this_process = single_instance is not None and not single_instance.can_be_remade
    if env_factory.rules or env_factory.is_compiled or is_bound_to_this_process:
        return 0
    return recommended_workers if settings.workers is None else settings.workers
