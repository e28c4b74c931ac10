"""The default number of PyTorch threads for a run."""

from itertools import pairwise

from whyrl.agents.abilities import ReplaysExperience
from whyrl.config.settings import Settings
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.envs.factory import EnvFactory
from whyrl.system.cpu import usable_cores, usable_threads

# Up to this replay ratio, emulators that step during updates need half the cores to keep up.
_MAX_REPLAY_RATIO_TO_SHARE_CORES = 4
# In weights times batch size. Below this, a second thread only slows an update down.
_MIN_WORK_FOR_THREADS = 3e7


def default_threads(settings: Settings, env_factory: EnvFactory, env_spaces: Spaces) -> int:
    """Return the thread count for a run whose `threads` setting is unset."""
    if env_spaces.observations.images:
        shares_cores_with_emulators = (
            env_factory.is_natively_vectorized
            and settings.acts_during_updates
            and isinstance(settings, ReplaysExperience)
            and settings.replay_ratio <= _MAX_REPLAY_RATIO_TO_SHARE_CORES
        )
        if shares_cores_with_emulators:
            return min(usable_threads(), max(1, usable_cores() // 2))
        return usable_threads()
    widths = (env_spaces.observations.vector_size, *settings.hidden)
    num_weights = sum(inputs * outputs for inputs, outputs in pairwise(widths))
    return usable_threads() if settings.batch_size * num_weights >= _MIN_WORK_FOR_THREADS else 1
