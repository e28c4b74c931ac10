"""Reading a dataset that Minari has stored."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from whyrl.core.errors import describe_exception, import_extra
from whyrl.data.logs.formats.block import Block, array_columns

METADATA = Path("data", "metadata.json")


def read_minari(folder: Path) -> Iterator[Block]:
    """Yield each episode as a block."""
    minari = import_extra("minari", extra="minari", purpose="Reading a Minari dataset")
    if not {"observation_space", "action_space"} <= set(json.loads((folder / METADATA).read_bytes())):
        # Minari would make the environment to learn them, and so import whatever code the file names.
        raise ValueError(f"its {METADATA.name} does not give the observation space and the action space")
    try:
        for episode in minari.MinariDataset(folder / METADATA.parent).iterate_episodes():
            observations = dict(_leaves("observation", episode.observations))
            arrays = {
                **{name: array[:-1] for name, array in observations.items()},
                **{f"next_{name}": array[1:] for name, array in observations.items()},
                **dict(_leaves("action", episode.actions)),
                "reward": episode.rewards,
                "terminated": episode.terminations,
                "truncated": episode.truncations,
                "episode": np.full(len(episode.rewards), episode.id),
            }
            yield [column for name, array in arrays.items() for column in array_columns(name, array)]
    except (AssertionError, KeyError, TypeError, ImportError) as error:
        raise ValueError(f"Minari cannot open it. {describe_exception(error)}") from None


def _leaves(name: str, value: Any) -> Iterator[tuple[str, np.ndarray]]:
    if isinstance(value, dict | tuple):
        for key, part in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(f"{name}.{key}", part)
    else:
        yield name, np.asarray(value)
