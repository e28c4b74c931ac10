"""Rule-based opponents generated from a seed, so that an agent meets more strategies than the bots have.

An opponent has a few rules. A rule is a table with a row for each context, such as the last two throws. The
table of a *habit* holds fixed probabilities of the opponent's own throws. Any other table counts what one of
the players threw in each context, and the rule answers that prediction. The opponent selects among its rules
in one of four ways, sometimes throws at random, and may go over to random play when it is far behind.
"""

from collections.abc import Sequence

import numpy as np
from numba import njit

from whyrl.core.records import View
from whyrl.envs.rps.game import NO_THROW, last_throws

_MAX_RULES, _TABLE_ROWS = 6, 729
# What a context consists of. `_OWN` and `_OTHER` are also the columns of a pair of throws.
_OWN, _OTHER, _BOTH, _RESULTS, _CLOCK = range(5)
# How the active rule is selected: all are summed, the last that has data, the best scoring, or in turns.
_SUM, _LONGEST_CONTEXT, _BEST_SCORE, _IN_TURNS = range(4)
# How each throw's probability of winning becomes a throw.
_MOST_PROBABLE, _BEST_PAYOFF, _SAMPLED = range(3)

_RULE = np.dtype(
    [
        ("context", np.int64),
        ("order", np.int64),  # the rounds in a context; for the clock, its period
        ("target", np.int64),  # whose throws the table counts
        ("anchor", np.int64),  # whose last throw the counted throws are relative to, or -1
        ("rotation", np.int64),  # added to the throw, to second-guess the other player
        ("row", np.int64),  # of the current context
        ("origin", np.int64),  # the anchor's last throw
        ("proposal", np.int64),  # the throw that the rule last proposed
        ("is_habit", bool),
        ("decay", float),  # of the counts
        ("score", float),  # the decayed sum of its proposals' payoffs
    ],
    align=True,
)
_STRATEGY = np.dtype(
    [
        ("num_rules", np.int64),
        ("selection", np.int64),
        ("response", np.int64),
        ("active_rule", np.int64),
        ("lead", np.int64),  # wins less losses so far
        ("max_deficit", np.int64),  # This far behind, it throws at random.
        ("epsilon", float),  # the probability of a random throw
        ("score_decay", float),
        ("switch_probability", float),  # of going on to the next rule, if they take turns
        ("drift", float),  # how fast the probabilities of a habit change
    ],
    align=True,
)
_MAX_ORDER = {_OWN: 6, _OTHER: 6, _BOTH: 3, _RESULTS: 4}
_HISTORY_LENGTH = max(_MAX_ORDER.values())
_NOISE_PER_THROW = 5  # uniform random numbers
_NOISE_BLOCK = 250  # the throws whose noise is sampled at once


class GeneratedOpponents:
    """A policy that plays one match for each seed, with the opponent that the seed generates."""

    def __init__(self, seeds: Sequence[int]) -> None:
        count, self._elapsed = len(seeds), 0
        self._rngs = [np.random.default_rng([int(seed), 1]) for seed in seeds]
        self._strategies, self._rules = np.zeros(count, _STRATEGY), np.zeros((count, _MAX_RULES), _RULE)
        self._tables = np.zeros((count, _MAX_RULES, _TABLE_ROWS, 3), np.float32)
        self._history = np.zeros((count, _HISTORY_LENGTH, 2), np.int64)  # newest first
        for index, rng in enumerate(self._rngs):
            _generate(rng, self._strategies[index], self._rules[index], self._tables[index])

    def act(self, view: View) -> np.ndarray:
        """Return each opponent's next throw."""
        time, self._elapsed = self._elapsed, self._elapsed + 1
        if time % _NOISE_BLOCK == 0:
            self._noise = np.stack([rng.random((_NOISE_BLOCK, _NOISE_PER_THROW)) for rng in self._rngs], 1)
        noise, last = self._noise[time % _NOISE_BLOCK], last_throws(view.obs)
        return _step(self._strategies, self._rules, self._tables, self._history, last, time, noise)


def _generate(rng: np.random.Generator, strategy: np.void, rules: np.ndarray, tables: np.ndarray) -> None:
    """Fill in one opponent's strategy, rules and tables at random."""

    def one_of(*values: float) -> float:
        return values[rng.integers(len(values))]

    count = int(one_of(1, 1, 1, 2, 3, 3, 4, 6))
    habit_probability = one_of(0, 0, 0, 0.4, 1, 1)
    varies_first_rule = rng.random() < 0.5
    strategy["num_rules"], strategy["selection"] = count, rng.integers(4)
    if habit_probability == 1:
        strategy["response"] = _SAMPLED
    else:
        strategy["response"] = one_of(_MOST_PROBABLE, _MOST_PROBABLE, _BEST_PAYOFF, _SAMPLED)
    strategy["epsilon"] = one_of(0, 0, 0, rng.uniform(0, 0.3), rng.uniform(0.2, 0.8))
    strategy["score_decay"] = one_of(0.7, 0.9, 0.98, 1)
    strategy["switch_probability"] = 10 ** rng.uniform(-2.7, -1)
    strategy["drift"] = one_of(0, 0, 10 ** rng.uniform(-2, 0))
    strategy["max_deficit"] = one_of(*[10**9] * 6, int(rng.integers(15, 80)))
    for index, (rule, table) in enumerate(zip(rules[:count], tables, strict=False)):
        is_habit = rng.random() < habit_probability
        context = int(one_of(_OWN, _OTHER, _OTHER, _BOTH, _BOTH, _RESULTS, _CLOCK if is_habit else _OTHER))
        rule["context"], rule["is_habit"] = context, is_habit
        rule["order"] = rng.integers(1, 25) if context == _CLOCK else min(rng.geometric(0.4) - 1, 3)
        if is_habit:
            rule["target"], rule["anchor"], rule["rotation"] = _OWN, one_of(-1, -1, -1, _OWN, _OTHER), 0
        else:
            rule["target"] = one_of(_OTHER, _OTHER, _OTHER, _OTHER, _OWN)
            rule["anchor"] = one_of(-1, -1, -1, -1, -1, rule["target"])
            rule["rotation"] = one_of(0, 0, 0, 1, 2) if count < 3 else rng.integers(3)
        rule["decay"] = one_of(1, 1, 1, 0.98, 0.9, 0.7, 0.01)
        if varies_first_rule and index and not is_habit and not rules[0]["is_habit"]:
            # The first rule again, with more second-guessing or a longer context.
            rules[index] = rules[0]
            rule["rotation" if strategy["selection"] == _BEST_SCORE else "order"] += index
        if rule["context"] != _CLOCK:
            rule["order"] = min(rule["order"], _MAX_ORDER[int(rule["context"])])
        if is_habit:
            table[:] = rng.dirichlet([one_of(0.05, 0.3, 1, 4)] * 3, _TABLE_ROWS)


@njit(cache=True)
def _step(
    strategies: np.ndarray,
    rules: np.ndarray,
    tables: np.ndarray,
    history: np.ndarray,
    last: np.ndarray,
    time: int,
    noise: np.ndarray,
) -> np.ndarray:
    """Update every opponent with the `last` throws [matches, 2], and return the next ones [matches, 1]."""
    throws = np.empty((len(last), 1), np.int64)
    for match in range(len(last)):
        strategy, own_rules = strategies[match], rules[match, : strategies[match].num_rules]
        if last[match, _OWN] != NO_THROW:
            _update(strategy, own_rules, tables[match], history[match], last[match], noise[match])
        throws[match, 0] = _choose(strategy, own_rules, tables[match], history[match], time, noise[match])
    return throws


@njit(cache=True)
def _update(
    strategy: np.recarray,
    rules: np.ndarray,
    tables: np.ndarray,
    history: np.ndarray,
    last: np.ndarray,
    noise: np.ndarray,
) -> None:
    """Update one opponent's scores, tables and history. The payoff of `a` against `b` is (a-b+1) % 3 - 1."""
    strategy.lead += (last[_OWN] - last[_OTHER] + 1) % 3 - 1
    for index in range(len(rules)):
        rule, row = rules[index], tables[index, rules[index].row]
        rule.score = strategy.score_decay * rule.score + (rule.proposal - last[_OTHER] + 1) % 3 - 1
        if not rule.is_habit:
            row *= rule.decay
            row[(last[rule.target] - rule.origin) % 3] += 1
        elif strategy.drift:
            row[int(3 * noise[4])] += 0.2 * strategy.drift
            row /= row.sum()
    for age in range(len(history) - 1, 0, -1):
        history[age] = history[age - 1]
    history[0] = last


@njit(cache=True)
def _choose(
    strategy: np.recarray,
    rules: np.ndarray,
    tables: np.ndarray,
    history: np.ndarray,
    time: int,
    noise: np.ndarray,
) -> int:
    """Return one opponent's next throw."""
    win_probabilities, total = np.empty(3), np.zeros(3)
    for index in range(len(rules)):
        rule = rules[index]
        rule.row = time % rule.order if rule.context == _CLOCK else _context_row(rule, history)
        rule.origin = 0 if rule.anchor < 0 else history[0, rule.anchor]
        row = tables[index, rule.row]
        shift = rule.origin + rule.rotation
        if not rule.is_habit:
            # Beat the other player's predicted throw, or the throw that would beat our own predicted one.
            shift += 1 if rule.target == _OTHER else 2
        for throw in range(3):
            win_probabilities[(throw + shift) % 3] = row[throw] / (row.sum() + 1e-30)
        total += win_probabilities
        rule.proposal = _respond(win_probabilities, strategy.response, noise[0])
        has_data = index == 0 or row.sum() > 0
        scores_best = rule.score > rules[strategy.active_rule].score
        if (strategy.selection == _LONGEST_CONTEXT and has_data) or (
            strategy.selection == _BEST_SCORE and scores_best
        ):
            strategy.active_rule = index
    if strategy.selection == _IN_TURNS and noise[1] < strategy.switch_probability:
        strategy.active_rule = (strategy.active_rule + 1) % len(rules)
    if noise[2] < strategy.epsilon or strategy.lead <= -strategy.max_deficit:
        return int(3 * noise[3])
    if strategy.selection == _SUM:
        return _respond(total, strategy.response, noise[0])
    return rules[strategy.active_rule].proposal


@njit(cache=True)
def _context_row(rule: np.recarray, history: np.ndarray) -> int:
    """Return the table's row for the last `rule.order` rounds, read as the digits of a number."""
    row = 0
    for age in range(rule.order):
        own, other = history[age, _OWN], history[age, _OTHER]
        if rule.context == _BOTH:
            row = 9 * row + 3 * own + other
        elif rule.context == _RESULTS:
            row = 3 * row + (own - other) % 3
        else:
            row = 3 * row + history[age, rule.context]
    return row


@njit(cache=True)
def _respond(win_probabilities: np.ndarray, response: int, uniform: float) -> int:
    """Return a throw, given each throw's probability of winning and a uniform random number."""
    if response == _SAMPLED and win_probabilities.sum() > 0:
        threshold = uniform * win_probabilities.sum()
        return min(int(np.searchsorted(np.cumsum(win_probabilities), threshold, side="right")), 2)
    best_throw, best_value = 0, -np.inf
    for offset in range(3):
        throw = (int(3 * uniform) + offset) % 3  # Starting at a random throw breaks ties.
        value = win_probabilities[throw]
        if response == _BEST_PAYOFF:
            value -= win_probabilities[(throw + 2) % 3]
        if value > best_value:
            best_throw, best_value = throw, value
    return best_throw
