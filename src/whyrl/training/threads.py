"""How many PyTorch threads a run takes when the user has not said."""

from itertools import pairwise

from whyrl.agents.dqn.settings import DQNSettings
from whyrl.config.settings import Settings
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.envs.factory import EnvFactory
from whyrl.system.cpu import usable_cores, usable_threads

_REUSE_AS_SLOW_AS_EMULATING = 4  # Up to here, the emulators need half the cores to keep up.
_WORK_FOR_TWO_THREADS = 3e7  # weights times batch size; below this a second thread only gets in the way


def default_threads(settings: Settings, env_factory: EnvFactory, env_spaces: Spaces) -> int:
    """Return the thread count for a run whose `threads` setting is unset."""
    if env_factory.batch and isinstance(settings, DQNSettings) and settings.overlap:
        reuse = settings.updates_per_rollout * settings.batch_size / settings.rollout_size
        if env_spaces.observations.images and reuse <= _REUSE_AS_SLOW_AS_EMULATING:
            return min(usable_threads(), max(1, usable_cores() // 2))
    widths = (env_spaces.observations.vector_size, *settings.hidden)
    work = settings.batch_size * sum(inputs * outputs for inputs, outputs in pairwise(widths))
    return usable_threads() if env_spaces.observations.images or work >= _WORK_FOR_TWO_THREADS else 1
