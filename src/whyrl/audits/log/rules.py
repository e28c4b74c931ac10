"""A player on a log as rules, and a Python file that follows them from row to row."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from whyrl.audits.rules.fitting import TreeFitter
from whyrl.audits.rules.labels import Labels
from whyrl.audits.rules.result import MIN_AGREEMENT
from whyrl.audits.rules.source import RulesWriter
from whyrl.audits.rules.tree import Tree, count_leaves, predict
from whyrl.core.json_format import OMITTED
from whyrl.data.logs.history import History
from whyrl.evaluation.offline.evaluator import OffPolicyEvaluator
from whyrl.evaluation.offline.players import WindowPlayer
from whyrl.evaluation.offline.result import Verdict
from whyrl.simulation.actions import MIN_DISTANCE
from whyrl.simulation.logged import LogVocabulary

_MAX_ENTRIES, _SAMPLE_EVERY = 60, 10
# It follows the tree's function, which it calls with the codes of a window. Only `ascii` fills it in.
_ROW_POLICY = '''

STATE = {state}  # the labels of each column that holds text
ACTION = {action}  # the values of each discrete column
HISTORY = {history}  # how many earlier values are remembered
TYPICAL = {typical}  # the actions before the first row


class Policy:
    """Follows the rules from row to row. Call reset() at the start of an episode and after a gap."""

    def __init__(self):
        self.reset()

    def reset(self):
        self.earlier = None

    def __call__(self, row):
        now = {{}}
        for name, labels in STATE.items():
            value = str(row[name]).strip().lower() if labels else float(row[name])
            if value not in labels if labels else not abs(value) < float("inf"):
                raise ValueError(f"The rules cannot act where {{name}} is {{row[name]!r}}.")
            now[name] = labels.index(value) if labels else value
        if self.earlier is None:
            self.earlier = {{name: [{{**now, **TYPICAL}}[name]] * count for name, count in HISTORY.items()}}
        window = dict(now)
        for name, values in self.earlier.items():
            window.update((f"{{name}}[t-{{lag}}]", value) for lag, value in enumerate(values, 1))
        action = {{}}
        for name, value in rules(window).items():
            action[name] = ACTION[name][value] if ACTION[name] else value
            now[name] = value if isinstance(action[name], str) else action[name]
        self.earlier = {{name: [now[name], *values[:-1]] for name, values in self.earlier.items()}}
        return action


policy = Policy()
'''


@dataclass(frozen=True, kw_only=True)
class LogRules:
    """A tree, and how the log judges it."""

    leaves: int
    agreement: float  # the fraction of other states in which the rules take the player's action
    mean_return: float | None  # an estimate, if one can be trusted
    verdict: Verdict
    is_faithful: bool
    sentences: list[str]
    file: str
    source: Annotated[str, OMITTED]


class _TreePlayer:
    has_memory = False

    def __init__(self, tree: Tree, vocabulary: LogVocabulary) -> None:
        self._tree, self._vocabulary = tree, vocabulary

    def reset(self) -> None:
        pass

    def act(self, windows: np.ndarray) -> np.ndarray:
        actions = self._vocabulary.actions
        values = predict(self._tree, self._vocabulary.values(windows)).clip(*actions.layout.bounds)
        return np.where([variable.kind == "real" for variable in actions.variables], values, values.round())


def distil_rules(
    evaluator: OffPolicyEvaluator, player: WindowPlayer, windows: np.ndarray, max_leaves: int, file: str
) -> LogRules | None:
    """Return the smallest tree that acts like the player, or None if the log lacks its actions."""
    history, rng = evaluator.trajectories.history, np.random.default_rng(0)
    vocabulary, actions = LogVocabulary(history), player.act(windows)
    if np.isnan(actions).any():
        return None
    state, is_test = vocabulary.values(windows), np.arange(len(windows)) % 4 == 0
    sample, donors = windows[::_SAMPLE_EVERY], rng.permutation(windows)[::_SAMPLE_EVERY]
    own = player.act(sample)
    swapped = (np.where(is_swapped, donors, sample) for is_swapped in np.eye(windows.shape[1], dtype=bool))
    entries = np.flatnonzero([not np.array_equal(player.act(each), own) for each in swapped])  # that it reads
    entries = np.sort(entries[np.argsort(history.lags[entries], kind="stable")][:_MAX_ENTRIES])
    fitter = TreeFitter(vocabulary, entries.tolist(), np.maximum(state.std(0), 1e-12), has_masks=False)
    labels = Labels(state, actions, np.zeros((len(state), 0))).select(~is_test)
    for size in sorted({min(2**power, max_leaves) for power in range(9)}):
        tree = fitter.fit(labels, size, rng)
        chosen = _TreePlayer(tree, vocabulary).act(windows[is_test])
        if (
            agreement := float((vocabulary.distance(chosen, actions[is_test]) < MIN_DISTANCE).mean())
        ) >= MIN_AGREEMENT:
            break
    evaluation = evaluator.evaluate(_TreePlayer(tree, vocabulary))
    writer = RulesWriter(vocabulary, has_masks=False)
    return LogRules(
        leaves=count_leaves(tree),
        agreement=agreement,
        mean_return=evaluation.estimate if evaluation.is_reliable else None,
        verdict=evaluation.verdict,
        is_faithful=agreement >= MIN_AGREEMENT,
        sentences=writer.sentences(tree),
        file=file,
        source=writer.source(tree, function="rules") + _row_policy(history),
    )


def _row_policy(history: History) -> str:
    columns = history.columns
    tables = {
        "state": {each.name: [label.lower() for label in each.labels] for each in columns.state},
        "action": {each.name: each.to_cells(np.arange(len(each.values))) for each in columns.action},
        "history": {each.name: each.history for each in columns.inputs if each.history},
        "typical": {
            each.name: each.typical if each.labels else float(each.decode(np.array(each.typical)))
            for each in columns.action
        },
    }
    return _ROW_POLICY.format(**{name: ascii(table) for name, table in tables.items()})
