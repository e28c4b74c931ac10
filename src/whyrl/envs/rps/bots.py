"""The 43 bots of the International RoShamBo Programming Competition, as OpenSpiel ships them.

They all draw from the C library's one random stream. Each match here swaps in a state of its own for that
stream, so it follows its seed alone, whatever else is being played.
"""

import ctypes
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from whyrl.core.errors import InputError, did_you_mean, import_extra, short_repr
from whyrl.core.seeding import derive_seed
from whyrl.envs.rps.game import NO_THROW, THROWS_PER_MATCH

ALL = "all"
FIXED_SEQUENCE_BOTS = ("debruijn81", "pibot", "textbot")
OPENSPIEL_GAME = f"repeated_game(stage_game=matrix_rps(),num_repetitions={THROWS_PER_MATCH})"
_STREAM_WORDS = 32  # 128 bytes, which select the C library's usual generator


def bot_names() -> list[str]:
    pyspiel = import_extra("pyspiel", extra="games", purpose="Meeting the bots of rps")
    if not hasattr(pyspiel, "roshambo_bot_names"):
        raise InputError("This build of OpenSpiel lacks the RoShamBo bots. Its wheels for Linux have them.")
    return sorted(pyspiel.roshambo_bot_names())


def find_bot(name: str) -> str:
    known = {bot.lower(): bot for bot in bot_names()}
    if name.lower() not in known:
        hint = did_you_mean(name, known.values())
        raise InputError(
            f"There is no bot {short_repr(name)}.{hint} The bots are: {', '.join(known.values())}."
        )
    return known[name.lower()]


def parse_bot_pool(given: object) -> list[str]:
    """Names, `all`, and -NAME to leave one out. A bot that is named twice is drawn twice as often."""
    words = given.split(",") if isinstance(given, str) else given
    if not isinstance(words, list | tuple) or not all(isinstance(word, str) for word in words):
        raise InputError(
            f"bots should be names such as greenberg,pibot or all,-pibot, not {short_repr(given)}."
        )
    words = [word.strip() for word in words if word.strip()]
    left_out = {find_bot(word[1:]) for word in words if word.startswith("-")}
    named = [word for word in words if not word.startswith("-")] or ([ALL] if left_out else [])
    pool = [bot for word in named for bot in (bot_names() if word.lower() == ALL else [find_bot(word)])]
    if not (pool := [bot for bot in pool if bot not in left_out]):
        raise InputError(f"bots={short_repr(given)} leaves no bot to play against.")
    return pool


def require_length_for_bots(throws: int) -> None:
    if throws > THROWS_PER_MATCH:
        raise InputError(
            f"A match against the bots cannot last {throws:,} throws: their tables end at {THROWS_PER_MATCH:,}."
        )


class RoshamboBots:
    """A `Thrower`, with a bot for each match."""

    def __init__(self, names: Sequence[str], seeds: Sequence[int]) -> None:
        pyspiel, libc = import_extra("pyspiel", extra="games", purpose="A bot"), _libc()
        game, self._streams = (
            pyspiel.load_game(OPENSPIEL_GAME),
            np.zeros((len(names), _STREAM_WORDS), np.int32),
        )
        self._matches: list[tuple[int, Any, Any]] = []
        for name, seed, stream in zip(names, seeds, self._streams, strict=True):
            # Neighbouring seeds give this generator related numbers, so they are hashed first.
            usual = libc.initstate(derive_seed(int(seed), "bot"), stream.ctypes.data, stream.nbytes)
            try:
                # Told of a shorter match, some would write past the end of their arrays.
                bot = pyspiel.make_roshambo_bot(0, name, THROWS_PER_MATCH)
            finally:
                libc.setstate(usual)
            self._matches.append((stream.ctypes.data, bot, game.new_initial_state()))

    def __call__(self, last: np.ndarray) -> np.ndarray:
        swap, throws = _libc().setstate, []
        usual = swap(self._matches[0][0])
        try:
            for (stream, bot, state), pair in zip(self._matches, last.tolist(), strict=True):
                if pair[0] != NO_THROW:
                    state.apply_actions(pair)
                swap(stream)
                throws.append(bot.step(state))
        finally:
            swap(usual)
        return np.array(throws)


@cache
def _libc() -> ctypes.CDLL:
    libc = ctypes.CDLL(None)
    libc.initstate.argtypes = [ctypes.c_uint, ctypes.c_void_p, ctypes.c_size_t]
    libc.setstate.argtypes = [ctypes.c_void_p]
    libc.initstate.restype = libc.setstate.restype = ctypes.c_void_p
    return libc
