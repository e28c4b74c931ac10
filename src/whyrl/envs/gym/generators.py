"""Controls the random generators that an environment uses without following the seed of `reset`."""

import contextlib
import random
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from whyrl.core.seeding import derive_seed
from whyrl.envs.gym.attributes import reachable_values

_np_random: Any = np.random  # NumPy's stubs leave out the two functions that swap its bit generator.
OwnGenerator = np.random.Generator | np.random.RandomState | random.Random


class _GlobalGenerator(NamedTuple):
    """The functions that control one library's global random generator."""

    get_state: Callable[[], Any]
    set_state: Callable[[Any], Any]
    seed: Callable[[int], Any]
    draw: Callable[[], Any]


def _global_generator(name: str) -> _GlobalGenerator:
    if name == "numpy":  # Swapping the bit generator is far quicker than copying its state.
        return _GlobalGenerator(
            _np_random.get_bit_generator, _np_random.set_bit_generator, _seed_numpy, np.random.random
        )
    if name == "random":
        return _GlobalGenerator(random.getstate, random.setstate, random.seed, random.random)
    import torch

    return _GlobalGenerator(
        torch.get_rng_state,
        torch.set_rng_state,
        torch.default_generator.manual_seed,
        lambda: torch.rand(()).item(),
    )


def _seed_numpy(seed: int) -> None:
    _np_random.set_bit_generator(np.random.MT19937(seed))


class GlobalGenerators:
    """One instance's own states of the global generators ("numpy", "random", "torch").

    The states are in force inside a `with` block. Training environments, evaluation and the caller's program
    therefore cannot advance one another's random streams.
    """

    def __init__(self, names: Iterable[str], seed: int) -> None:
        self._globals = {name: _global_generator(name) for name in names}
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
        """Return one random number from each generator. Call it inside the `with`."""
        return [generator.draw() for generator in self._globals.values()]

    def _swap(self) -> None:
        for index, generator in enumerate(self._globals.values()):
            outgoing = generator.get_state()
            generator.set_state(self._states[index])
            self._states[index] = outgoing


@contextlib.contextmanager
def track_global_generators() -> Iterator[list[str]]:
    """Yield a list that, after the block, names the global generators that the block drew from or seeded."""
    names = ["numpy", "random"]
    if "torch" in sys.modules:
        names.append("torch")
    used: list[str] = []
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
    """Seed each generator in place, with a separate stream derived from `seed`."""
    for index, generator in enumerate(generators):
        own_seed = derive_seed(seed, f"generator {index}")
        if isinstance(generator, np.random.Generator):
            generator.bit_generator.state = type(generator.bit_generator)(own_seed).state
        else:
            generator.seed(own_seed)


def _global_state(name: str) -> Any:
    """Return a global generator's state in a form that `==` can compare."""
    if name == "numpy":
        return str(np.random.get_state(legacy=False)["state"])
    state = _global_generator(name).get_state()
    return state.tolist() if name == "torch" else state
