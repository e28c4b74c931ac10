"""The 43 bots of the International RoShamBo Programming Competition, as OpenSpiel ships them.

They all use the C library's global random generator. Each match here swaps in its own state for that
generator, so it depends only on its seed, whatever else is being played.
"""

import ctypes
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from whyrl.core.errors import InputError, did_you_mean, import_extra, short_repr
from whyrl.core.records import View
from whyrl.core.seeding import derive_seed
from whyrl.envs.rps.game import NO_THROW, THROWS_PER_MATCH, last_throws

ALL = "all"
FIXED_SEQUENCE_BOTS = ("debruijn81", "pibot", "textbot")
OPENSPIEL_GAME = f"repeated_game(stage_game=matrix_rps(),num_repetitions={THROWS_PER_MATCH})"
_RNG_STATE_WORDS = 32  # 128 bytes, which select the C library's usual generator


def bot_names() -> list[str]:
    """Return the names of all the bots, sorted. A bot's id is its index in this list."""
    pyspiel = import_extra("pyspiel", extra="games", purpose="Playing against the bots of rps")
    if not hasattr(pyspiel, "roshambo_bot_names"):
        raise InputError("This build of OpenSpiel lacks the RoShamBo bots. Its wheels for Linux have them.")
    return sorted(pyspiel.roshambo_bot_names())


def find_bot(name: str) -> str:
    """Return the exact name of a bot, given in any case, or raise InputError."""
    by_lowercase = {bot.lower(): bot for bot in bot_names()}
    if name.lower() not in by_lowercase:
        hint = did_you_mean(name, by_lowercase.values())
        raise InputError(
            f"There is no bot {short_repr(name)}.{hint} The bots are: {', '.join(by_lowercase.values())}."
        )
    return by_lowercase[name.lower()]


def parse_bot_pool(bots: object) -> list[str]:
    """Return the bots that a list or comma-separated string of names selects.

    `all` selects every bot, and `-NAME` leaves one out. A bot that is named twice is listed twice, and is
    therefore sampled twice as often.
    """
    words = bots.split(",") if isinstance(bots, str) else bots
    if not isinstance(words, list | tuple) or not all(isinstance(word, str) for word in words):
        raise InputError(
            f"bots should be names such as greenberg,pibot or all,-pibot, not {short_repr(bots)}."
        )
    words = [word.strip() for word in words if word.strip()]
    excluded = {find_bot(word[1:]) for word in words if word.startswith("-")}
    included = [word for word in words if not word.startswith("-")]
    if excluded and not included:
        included = [ALL]
    pool = []
    for word in included:
        names = bot_names() if word.lower() == ALL else [find_bot(word)]
        pool += [name for name in names if name not in excluded]
    if not pool:
        raise InputError(f"bots={short_repr(bots)} leaves no bot to play against.")
    return pool


def require_length_for_bots(throws: int) -> None:
    """Raise InputError if a match of this many throws is too long for the bots."""
    if throws > THROWS_PER_MATCH:
        raise InputError(
            f"A match against the bots cannot last {throws:,} throws: "
            f"their tables end at {THROWS_PER_MATCH:,}."
        )


class RoshamboBots:
    """A policy that plays one match with each of the named bots, from the first throw on."""

    def __init__(self, names: Sequence[str], seeds: Sequence[int]) -> None:
        pyspiel, libc = import_extra("pyspiel", extra="games", purpose="A bot"), _libc()
        game = pyspiel.load_game(OPENSPIEL_GAME)
        self._rng_states = np.zeros((len(names), _RNG_STATE_WORDS), np.int32)
        self._matches: list[tuple[int, Any, Any]] = []  # the generator's address, the bot, the game's state
        for name, seed, rng_state in zip(names, seeds, self._rng_states, strict=True):
            # Neighbouring seeds give this generator related numbers, so they are hashed first.
            previous = libc.initstate(derive_seed(int(seed), "bot"), rng_state.ctypes.data, rng_state.nbytes)
            try:
                # If they were told of a shorter match, some would write past the end of their arrays.
                bot = pyspiel.make_roshambo_bot(0, name, THROWS_PER_MATCH)
            finally:
                libc.setstate(previous)
            self._matches.append((rng_state.ctypes.data, bot, game.new_initial_state()))

    def act(self, view: View) -> np.ndarray:
        """Return each bot's next throw."""
        set_rng_state, throws = _libc().setstate, []
        previous = set_rng_state(self._matches[0][0])
        try:
            for (rng_address, bot, state), pair in zip(
                self._matches, last_throws(view.obs).tolist(), strict=True
            ):
                if pair[0] != NO_THROW:
                    state.apply_actions(pair)
                set_rng_state(rng_address)
                throws.append(bot.step(state))
        finally:
            set_rng_state(previous)
        return np.array(throws)[:, None]


@cache
def _libc() -> ctypes.CDLL:
    libc = ctypes.CDLL(None)
    libc.initstate.argtypes = [ctypes.c_uint, ctypes.c_void_p, ctypes.c_size_t]
    libc.setstate.argtypes = [ctypes.c_void_p]
    libc.initstate.restype = libc.setstate.restype = ctypes.c_void_p
    return libc
