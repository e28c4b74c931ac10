"""Random generators that an environment draws from without following the seed that `reset` is given."""

import contextlib
import random
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from whyrl.core.seeding import derive_seed
from whyrl.envs.gym.attributes import reachable_values

_legacy: Any = np.random  # NumPy's stubs leave out the two functions that swap its bit generator.
OwnGenerator = np.random.Generator | np.random.RandomState | random.Random


class _Global(NamedTuple):
    get_state: Callable[[], Any]
    set_state: Callable[[Any], Any]
    seed: Callable[[int], Any]
    draw: Callable[[], Any]


def _global(name: str) -> _Global:
    if name == "numpy":  # Swapping the bit generator is far quicker than copying its state.
        return _Global(_legacy.get_bit_generator, _legacy.set_bit_generator, _seed_numpy, np.random.random)
    if name == "random":
        return _Global(random.getstate, random.setstate, random.seed, random.random)
    import torch

    return _Global(
        torch.get_rng_state,
        torch.set_rng_state,
        torch.default_generator.manual_seed,
        lambda: torch.rand(()).item(),
    )


def _seed_numpy(seed: int) -> None:
    _legacy.set_bit_generator(np.random.MT19937(seed))


class GlobalGenerators:
    """One copy's own states of the global generators ("numpy", "random", "torch"), in force inside a `with`.

    Copies, evaluation and the caller's program then cannot move one another's random streams.
    """

    def __init__(self, names: Iterable[str], seed: int) -> None:
        self._globals = {name: _global(name) for name in names}
        self._states = [generator.get_state() for generator in self._globals.values()]
        with self:
            self.seed(seed)

    def __enter__(self) -> None:
        self._swap()

    def __exit__(self, *_: object) -> None:
        self._swap()

    def seed(self, seed: int) -> None:
        """Seed the global generators. Call it inside the `with`."""
        for name, generator in self._globals.items():
            generator.seed(derive_seed(seed, name))

    def draw(self) -> list[float]:
        """Return a number from each. Call it inside the `with`."""
        return [generator.draw() for generator in self._globals.values()]

    def _swap(self) -> None:
        for index, generator in enumerate(self._globals.values()):
            outgoing = generator.get_state()
            generator.set_state(self._states[index])
            self._states[index] = outgoing


@contextlib.contextmanager
def track_global_generators() -> Iterator[list[str]]:
    """Yield a list that afterwards names the global generators that the block drew from or seeded."""
    names, used = ["numpy", "random", *(["torch"] if "torch" in sys.modules else [])], list[str]()
    with GlobalGenerators(names, seed=0):
        before = [_global_state(name) for name in names]
        yield used
        used += [name for name, state in zip(names, before, strict=True) if _global_state(name) != state]


def own_generators(env: Any) -> list[OwnGenerator]:
    """Return the generators among the attributes of an environment, its wrappers and its parts."""
    generators = []
    for value in reachable_values(env):
        if isinstance(value, gymnasium.Env | gymnasium.Space) and not isinstance(value, gymnasium.Wrapper):
            value.np_random  # noqa: B018, since Gymnasium makes it on first use
        elif isinstance(value, OwnGenerator) and not isinstance(value, random.SystemRandom):
            generators.append(value)
    return generators


def reseed(generators: Iterable[OwnGenerator], seed: int) -> None:
    """Give each generator, in place, a stream of its own that follows from `seed`."""
    for index, generator in enumerate(generators):
        own_seed = derive_seed(seed, f"generator {index}")
        if isinstance(generator, np.random.Generator):
            generator.bit_generator.state = type(generator.bit_generator)(own_seed).state
        else:
            generator.seed(own_seed)


def _global_state(name: str) -> Any:
    if name == "numpy":
        return str(np.random.get_state(legacy=False)["state"])
    state = _global(name).get_state()
    return state.tolist() if name == "torch" else state
