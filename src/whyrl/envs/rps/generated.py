"""Rule-based opponents made up from a seed, so that an agent meets more kinds than any list of bots has.

Each has a few rules, and a rule is a table with a row for each context. A habit's table is fixed, and says
what to throw. Any other counts what a player threw there, and answers it. The opponent picks among its rules
in one of four ways, throws at random now and then, and may give up when it is behind.
"""

from collections.abc import Sequence

import numpy as np
from numba import njit

from whyrl.envs.rps.game import NO_THROW

_MOST_RULES, _ROWS = 6, 729
_OWN, _OTHER, _BOTH, _RESULTS, _CLOCK = range(
    5
)  # what a context is made of; for the clock, order is a period
_SUM, _DEEPEST, _BEST_SCORE, _IN_SPELLS = range(4)  # how rules are picked among
_LIKELIEST, _BEST_PAYOFF, _DRAWN = range(3)  # how a row becomes a throw
_RULE = np.dtype(
    [
        (name, np.int64)
        for name in ("context", "order", "target", "anchor", "rotation", "row", "origin", "wish")
    ]
    + [("is_habit", bool), ("decay", float), ("score", float)],
    align=True,
)
_CHARACTER = np.dtype(
    [(name, np.int64) for name in ("rules", "picking", "reading", "in_charge", "lead", "gives_up_at")]
    + [(name, float) for name in ("noise", "score_decay", "switching", "drift")],
    align=True,
)
_MOST_ORDER = {_OWN: 6, _OTHER: 6, _BOTH: 3, _RESULTS: 4}
_DEPTH = max(_MOST_ORDER.values())
_DRAWS = 5  # random numbers for one throw
_DRAWN_AHEAD = 250  # throws


class GeneratedOpponents:
    """A `Thrower`, with a new opponent for each match."""

    def __init__(self, seeds: Sequence[int]) -> None:
        count, self._throws = len(seeds), 0
        self._rngs = [np.random.default_rng([int(seed), 1]) for seed in seeds]
        self._characters, self._rules = np.zeros(count, _CHARACTER), np.zeros((count, _MOST_RULES), _RULE)
        self._tables = np.zeros((count, _MOST_RULES, _ROWS, 3), np.float32)
        self._recent = np.zeros((count, _DEPTH, 2), np.int64)  # newest first
        for index, rng in enumerate(self._rngs):
            _make_up(rng, self._characters[index], self._rules[index], self._tables[index])

    def __call__(self, last: np.ndarray) -> np.ndarray:
        time, self._throws = self._throws, self._throws + 1
        if time % _DRAWN_AHEAD == 0:
            self._luck = np.stack([rng.random((_DRAWN_AHEAD, _DRAWS)) for rng in self._rngs], axis=1)
        luck, last = self._luck[time % _DRAWN_AHEAD], np.ascontiguousarray(last)
        return _throw(self._characters, self._rules, self._tables, self._recent, last, time, luck)


def _make_up(rng: np.random.Generator, character: np.void, rules: np.ndarray, tables: np.ndarray) -> None:
    def one_of(*values: float) -> float:
        return values[rng.integers(len(values))]

    count = int(one_of(1, 1, 1, 2, 3, 3, 4, 6))
    habits, is_ladder = one_of(0, 0, 0, 0.4, 1, 1), rng.random() < 0.5
    character["rules"], character["picking"] = count, rng.integers(4)
    character["reading"] = _DRAWN if habits == 1 else one_of(_LIKELIEST, _LIKELIEST, _BEST_PAYOFF, _DRAWN)
    character["noise"] = one_of(0, 0, 0, rng.uniform(0, 0.3), rng.uniform(0.2, 0.8))
    character["score_decay"], character["switching"] = one_of(0.7, 0.9, 0.98, 1), 10 ** rng.uniform(-2.7, -1)
    character["drift"] = one_of(0, 0, 10 ** rng.uniform(-2, 0))
    character["gives_up_at"] = one_of(*[10**9] * 6, int(rng.integers(15, 80)))
    for number, (rule, table) in enumerate(zip(rules[:count], tables, strict=False)):
        is_habit = rng.random() < habits
        context = int(one_of(_OWN, _OTHER, _OTHER, _BOTH, _BOTH, _RESULTS, _CLOCK if is_habit else _OTHER))
        rule["context"], rule["is_habit"] = context, is_habit
        rule["order"] = rng.integers(1, 25) if context == _CLOCK else min(rng.geometric(0.4) - 1, 3)
        rule["target"] = _OWN if is_habit else one_of(_OTHER, _OTHER, _OTHER, _OTHER, _OWN)
        rule["anchor"] = one_of(-1, -1, -1, _OWN, _OTHER) if is_habit else one_of(*[-1] * 5, rule["target"])
        rule["rotation"] = 0 if is_habit else one_of(0, 0, 0, 1, 2) if count < 3 else rng.integers(3)
        rule["decay"] = one_of(1, 1, 1, 0.98, 0.9, 0.7, 0.01)
        if is_ladder and number and not is_habit and not rules[0]["is_habit"]:
            # The same rule again, with a longer context or second-guessed.
            rules[number] = rules[0]
            rule["order" if character["picking"] != _BEST_SCORE else "rotation"] += number
        if rule["context"] != _CLOCK:
            rule["order"] = min(rule["order"], _MOST_ORDER[int(rule["context"])])
        if is_habit:
            table[:] = rng.dirichlet([one_of(0.05, 0.3, 1, 4)] * 3, _ROWS)


@njit(cache=True)
def _throw(
    characters: np.ndarray,
    rules: np.ndarray,
    tables: np.ndarray,
    recent: np.ndarray,
    last: np.ndarray,
    time: int,
    luck: np.ndarray,
) -> np.ndarray:
    throws = np.empty(len(last), np.int64)
    for match in range(len(last)):
        character, own_rules = characters[match], rules[match, : characters[match].rules]
        if last[match, _OWN] != NO_THROW:
            _learn(character, own_rules, tables[match], recent[match], last[match], luck[match])
        throws[match] = _decide(character, own_rules, tables[match], recent[match], time, luck[match])
    return throws


@njit(cache=True)
def _learn(
    character: np.recarray,
    rules: np.ndarray,
    tables: np.ndarray,
    recent: np.ndarray,
    last: np.ndarray,
    luck: np.ndarray,
) -> None:
    character.lead += (last[_OWN] - last[_OTHER] + 1) % 3 - 1
    for number in range(len(rules)):
        rule, row = rules[number], tables[number, rules[number].row]
        rule.score = character.score_decay * rule.score + (rule.wish - last[_OTHER] + 1) % 3 - 1
        if not rule.is_habit:
            row *= rule.decay
            row[(last[rule.target] - rule.origin) % 3] += 1
        elif character.drift:
            row[int(3 * luck[4])] += 0.2 * character.drift
            row /= row.sum()
    for age in range(len(recent) - 1, 0, -1):
        recent[age] = recent[age - 1]
    recent[0] = last


@njit(cache=True)
def _decide(
    character: np.recarray,
    rules: np.ndarray,
    tables: np.ndarray,
    recent: np.ndarray,
    time: int,
    luck: np.ndarray,
) -> int:
    wishes, total = np.empty(3), np.zeros(3)
    for number in range(len(rules)):
        rule = rules[number]
        rule.row = time % rule.order if rule.context == _CLOCK else _context_row(rule, recent)
        rule.origin = 0 if rule.anchor < 0 else recent[0, rule.anchor]
        row = tables[number, rule.row]
        # It beats what it expects of the other, or what would beat the throw expected of itself.
        shift = rule.origin + rule.rotation + (0 if rule.is_habit else 1 if rule.target == _OTHER else 2)
        for throw in range(3):
            wishes[(throw + shift) % 3] = row[throw] / (row.sum() + 1e-30)
        total += wishes
        rule.wish = _read(wishes, character.reading, luck[0])
        is_deepest = character.picking == _DEEPEST and (number == 0 or row.sum() > 0)
        if is_deepest or (character.picking == _BEST_SCORE and rule.score > rules[character.in_charge].score):
            character.in_charge = number
    if character.picking == _IN_SPELLS and luck[1] < character.switching:
        character.in_charge = (character.in_charge + 1) % len(rules)
    if luck[2] < character.noise or character.lead <= -character.gives_up_at:
        return int(3 * luck[3])
    if character.picking == _SUM:
        return _read(total, character.reading, luck[0])
    return rules[character.in_charge].wish


@njit(cache=True)
def _context_row(rule: np.recarray, recent: np.ndarray) -> int:
    row = 0
    for age in range(rule.order):
        own, other = recent[age, _OWN], recent[age, _OTHER]
        if rule.context == _BOTH:
            row = 9 * row + 3 * own + other
        else:
            row = 3 * row + ((own - other) % 3 if rule.context == _RESULTS else recent[age, rule.context])
    return row


@njit(cache=True)
def _read(wishes: np.ndarray, reading: int, luck: float) -> int:
    """`wishes` is, for each throw, the chance that it wins."""
    if reading == _DRAWN and wishes.sum() > 0:
        return min(int(np.searchsorted(np.cumsum(wishes), luck * wishes.sum(), side="right")), 2)
    best, most = 0, -np.inf
    for turn in range(3):
        throw = (int(3 * luck) + turn) % 3  # so that luck breaks ties
        merit = wishes[throw] - (wishes[(throw + 2) % 3] if reading == _BEST_PAYOFF else 0.0)
        if merit > most:
            best, most = throw, merit
    return best
