"""Frames kept as what sets them apart from a background, which in most games is little.

A frame is read as words of 8 bytes. Its code is, for each 64 words, a mask of those that differ from the
background's, and then those words. A code lies in a chain of pages, so that freed room fits any other code.
"""

import numpy as np
from numba import njit

from whyrl.core.errors import InputError
from whyrl.core.state import Filling, stateful

_NONE = -1
_GROUP = 64
_PAYLOAD = 31  # a page is the number of the next page, and then so many words


@njit(cache=True)
def _most_pages(words: int) -> int:
    return -(-(words + -(-words // _GROUP)) // _PAYLOAD)


@njit(cache=True)
def _encode(frame: np.ndarray, background: np.ndarray, code: np.ndarray) -> int:
    length = 0
    for start in range(0, len(frame), _GROUP):
        mask, mask_at = 0, length
        length += 1
        for word in range(start, min(start + _GROUP, len(frame))):
            if frame[word] != background[word]:
                mask |= 1 << (word - start)
                code[length] = frame[word]
                length += 1
        code[mask_at] = mask
    return length


@njit(cache=True)
def _decode(code: np.ndarray, background: np.ndarray, frame: np.ndarray) -> None:
    for word in range(len(frame)):
        frame[word] = background[word]
    length = 0
    for start in range(0, len(frame), _GROUP):
        mask = code[length]
        length += 1
        for word in range(start, min(start + _GROUP, len(frame))):
            if not mask >> (word - start):
                break
            if mask >> (word - start) & 1:
                frame[word] = code[length]
                length += 1


@njit(cache=True)
def _release(pages: np.ndarray, heads: np.ndarray, rows: np.ndarray, free: int, most: int) -> int:
    for row in rows:
        page, heads[row] = heads[row], _NONE
        for _ in range(most):
            if not 0 <= page < len(pages):
                break
            following = pages[page, 0]
            pages[page, 0], free, page = free, page, following
    return free


@njit(cache=True)
def _write(
    pages: np.ndarray,
    heads: np.ndarray,
    rows: np.ndarray,
    frames: np.ndarray,
    background: np.ndarray,
    free: int,
    filled: int,
) -> tuple[int, int]:
    code = np.zeros(_most_pages(len(background)) * _PAYLOAD, np.int64)
    for index, row in enumerate(rows):
        length = _encode(frames[index], background, code)
        code[length:] = 0
        for start in range((length - 1) // _PAYLOAD * _PAYLOAD, -1, -_PAYLOAD):
            if 0 <= free < len(pages):
                page, free = free, pages[free, 0]
            elif 0 <= filled < len(pages):
                page, filled = filled, filled + 1
            else:
                raise InputError("The saved replay is damaged.")
            pages[page, 0], heads[row] = heads[row], page
            for word in range(_PAYLOAD):
                pages[page, 1 + word] = code[start + word]
    return free, filled


@njit(cache=True)
def _read(pages: np.ndarray, heads: np.ndarray, background: np.ndarray, size: int) -> np.ndarray:
    frames = np.empty((len(heads), size), np.uint8)
    code, frame = np.zeros(_most_pages(len(background)) * _PAYLOAD, np.int64), np.empty_like(background)
    pixels = frame.view(np.uint8)
    for index, page in enumerate(heads):
        for start in range(0, len(code), _PAYLOAD):
            if not 0 <= page < len(pages):
                break
            for word in range(_PAYLOAD):
                code[start + word] = pages[page, 1 + word]
            page = pages[page, 0]
        _decode(code, background, frame)
        for pixel in range(size):
            frames[index, pixel] = pixels[pixel]
    return frames


@stateful("background", "pages", "heads", "free")
class PackedFrames:
    """Numbered rows of `size` bytes, without loss. The first frame that is written is the background."""

    def __init__(self, rows: int, size: int) -> None:
        self._size = size
        self.background = np.zeros(-(-size // 8), np.int64)
        self._most = _most_pages(len(self.background))
        self.pages = Filling(np.zeros((rows * self._most, 1 + _PAYLOAD), np.int64))
        self.heads = np.full(rows, _NONE, np.int64)
        self.free = _NONE  # the head of the chain of freed pages

    def __len__(self) -> int:
        return len(self.heads)

    def holds(self, rows: np.ndarray) -> np.ndarray:
        return np.asarray(self.heads[rows] != _NONE)

    def release(self, rows: np.ndarray) -> None:
        self.free = _release(self.pages.rows, self.heads, rows, self.free, self._most)

    def write(self, rows: np.ndarray, frames: np.ndarray) -> None:
        if not len(rows):
            return
        words = np.zeros((len(rows), len(self.background)), np.int64)
        words.view(np.uint8)[:, : self._size] = frames
        if not self.pages.filled:
            self.background[:] = words[0]
        self.release(rows)
        self.free, self.pages.filled = _write(
            self.pages.rows, self.heads, rows, words, self.background, self.free, self.pages.filled
        )

    def read(self, rows: np.ndarray) -> np.ndarray:
        frames = _read(self.pages.rows, self.heads[rows.ravel()], self.background, self._size)
        return frames.reshape(*rows.shape, self._size)
