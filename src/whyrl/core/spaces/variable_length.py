"""Text, Sequence and Graph observations as arrays of a fixed size."""

import re
import zlib
from collections.abc import Callable, Iterable
from functools import lru_cache, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space, iterate

from whyrl.core.errors import short_repr

DEFAULT_MAX_ITEMS = 64
EDGES_PER_NODE = 4
TEXT_FEATURES = 128


class FixedPart(NamedTuple):
    """A fixed-size space that stands for part of a variable-length value, and the function that fills it."""

    space: spaces.Space
    convert: Callable[[Any], np.ndarray]
    name: str = ""


def is_text(space: Any) -> bool:
    """Return whether a space holds strings. MiniGrid's MissionSpace does without being a Text."""
    return isinstance(space, spaces.Space) and space.dtype is not None and space.dtype.kind == "U"


def fixed_size_parts(space: Any, max_items: int) -> list[FixedPart]:
    """Return the parts that stand for a space of varying size, or [] for any other space."""
    if is_text(space):
        return [FixedPart(spaces.MultiBinary(TEXT_FEATURES), text_features)]
    if isinstance(space, spaces.Sequence) and space.feature_space.is_np_flattenable:
        return [_padded_part(partial(_items, space), max_items, spaces.flatdim(space.feature_space), "items")]
    if not isinstance(space, spaces.Graph):
        return []
    edge_size = 2 + (0 if space.edge_space is None else spaces.flatdim(space.edge_space))
    nodes = _padded_part(partial(_nodes, space), max_items, spaces.flatdim(space.node_space), "nodes")
    edges = _padded_part(partial(_edges, space), EDGES_PER_NODE * max_items, edge_size, "edges")
    return [nodes._replace(name="nodes"), edges._replace(name="edges")]


def text_features(text: Any) -> np.ndarray:
    """Return [TEXT_FEATURES] flags: a hashed bag of the text's words and pairs of adjacent words."""
    if not isinstance(text, str):
        raise TypeError(f"It should be text, not {short_repr(text)}.")
    return _hashed_words(text)


@lru_cache(maxsize=1024)
def _hashed_words(text: str) -> np.ndarray:
    words, flags = re.findall(r"\w+|\S", text), np.zeros(TEXT_FEATURES, np.int8)
    for token in (*words, *map(" ".join, pairwise(words))):
        flags[zlib.crc32(token.encode(errors="replace")) % TEXT_FEATURES] = 1
    return flags


def _padded_part(to_rows: Callable[[Any], list], limit: int, width: int, item_name: str) -> FixedPart:
    space = spaces.Box(-np.inf, np.inf, (limit, 1 + width))
    return FixedPart(space, partial(_pad, to_rows, space.shape, item_name))


def _pad(to_rows: Callable[[Any], list], shape: tuple[int, ...], item_name: str, value: Any) -> np.ndarray:
    """Return [limit, 1 + width]: a row for each item that begins with a 1, then rows of zeros."""
    rows, padded = to_rows(value), np.zeros(shape, np.float32)
    if len(rows) > len(padded):
        raise ValueError(
            f"It has {len(rows):,} {item_name}, and the limit is {len(padded):,}. Raise max_items."
        )
    if rows:
        padded[: len(rows), 0], padded[: len(rows), 1:] = 1, rows
    return padded


def _items(space: spaces.Sequence, value: Any) -> list[Any]:
    return _flattened(space.feature_space, _unstacked(space.feature_space, value) if space.stack else value)


def _nodes(space: spaces.Graph, graph: Any) -> list[Any]:
    return _flattened(space.node_space, _unstacked(space.node_space, graph.nodes))


def _edges(space: spaces.Graph, graph: Any) -> list[Any]:
    links = [] if graph.edge_links is None else list(graph.edge_links)
    if space.edge_space is None or not links:
        return links
    features = _flattened(space.edge_space, _unstacked(space.edge_space, graph.edges))
    return list(np.hstack([links, features]))


def _unstacked(item_space: spaces.Space, stack: Any) -> Iterable[Any]:
    return iterate(batch_space(item_space), stack) if isinstance(stack, dict | tuple) else stack


def _flattened(item_space: spaces.Space, items: Iterable[Any]) -> list[Any]:
    return [spaces.flatten(item_space, item) for item in items]
