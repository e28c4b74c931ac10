"""Which rows of a log a learner may see, and how to find those again in any file that holds them."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from whyrl.data.logs.log import Log

DIGEST_ROWS = 32
_NUM_BLOCKS, _MAX_BLOCK_ROWS = 80, 2000
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def blocks_of(log: Log) -> np.ndarray:
    """Return [rows]: the index of each row's block of time. A block ends with an episode if one is near."""
    num_rows = len(log.continues)
    length = int(np.clip(num_rows // _NUM_BLOCKS, DIGEST_ROWS, _MAX_BLOCK_ROWS))
    firsts, cuts = np.append(np.flatnonzero(log.begins), num_rows), [0]
    while cuts[-1] + length + DIGEST_ROWS <= num_rows:
        next_first = int(firsts[np.searchsorted(firsts, cuts[-1] + max(DIGEST_ROWS, length // 2))])
        is_near = next_first <= min(cuts[-1] + 2 * length, num_rows - DIGEST_ROWS)
        cuts.append(next_first if is_near else cuts[-1] + length)
    return np.searchsorted(cuts, np.arange(num_rows), side="right") - 1


def training_rows(log: Log, held_out: float) -> np.ndarray:
    """Return [rows] bool: all but an evenly spaced fraction of the blocks."""
    block = blocks_of(log)
    return np.floor((block + 1.5) * held_out) == np.floor((block + 0.5) * held_out)


def digest_rows(log: Log, names: Sequence[str], is_seen: np.ndarray) -> np.ndarray:
    """Return a digest of each run of `DIGEST_ROWS` rows, so many as to cover those that are seen."""
    edges = np.flatnonzero(np.diff(is_seen, prepend=False, append=False)).reshape(-1, 2)
    firsts = [np.minimum(np.arange(start, end, DIGEST_ROWS), end - DIGEST_ROWS) for start, end in edges]
    return _digests(log, names)[np.concatenate(firsts).clip(min=0)]


def find_rows(log: Log, names: Sequence[str], digests: np.ndarray) -> np.ndarray:
    """Return [rows] bool: the rows that `digest_rows` covered, wherever they are in this log."""
    is_first = np.isin(_digests(log, names), digests)
    return np.convolve(is_first, np.ones(DIGEST_ROWS))[: len(is_first)] > 0


def _digests(log: Log, names: Sequence[str]) -> np.ndarray:
    """Return [rows] int64: a hash of the `DIGEST_ROWS` rows from each one on, in single precision."""
    rows = np.zeros(len(log.continues), np.uint64)
    for name in names:
        column = log.table[name]
        cells = (
            pd.Series(column).str.lower().to_numpy(object)
            if column.dtype.kind == "O"
            else column.astype(np.float32) + 0
        )
        rows = (rows + pd.util.hash_array(cells)) * _MULTIPLIER
    digests, padded = np.zeros_like(rows), np.append(rows, np.zeros(DIGEST_ROWS, np.uint64))
    for offset in range(DIGEST_ROWS):
        digests = (digests ^ (digests >> np.uint64(29)) ^ padded[offset : offset + len(rows)]) * _MULTIPLIER
    return digests.view(np.int64)
