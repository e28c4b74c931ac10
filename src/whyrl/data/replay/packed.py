"""Lossless compression of frames as their differences from a background, which in most games are few.

A frame is read as words of 8 bytes. For each 64 words, its code holds a bit mask of those that differ from
the background's, followed by those words. A code is stored in a linked list of fixed-size pages, so the space
that one frame frees can be used by any other.
"""

import numpy as np
from numba import njit

from whyrl.core.errors import InputError
from whyrl.core.state import Filling, stateful

_NONE = -1
_GROUP = 64  # words that share a bit mask
_PAYLOAD = 31  # A page holds the index of the next page, and then this many words.


@njit(cache=True)
def _max_pages(words: int) -> int:
    """Return the number of pages for a frame that differs from the background in every word."""
    return -(-(words + -(-words // _GROUP)) // _PAYLOAD)


@njit(cache=True)
def _encode(frame: np.ndarray, background: np.ndarray, code: np.ndarray) -> int:
    """Write a frame's code, and return its length in words."""
    length = 0
    for start in range(0, len(frame), _GROUP):
        mask, mask_position = 0, length
        length += 1
        for word in range(start, min(start + _GROUP, len(frame))):
            if frame[word] != background[word]:
                mask |= 1 << (word - start)
                code[length] = frame[word]
                length += 1
        code[mask_position] = mask
    return length


@njit(cache=True)
def _decode(code: np.ndarray, background: np.ndarray, frame: np.ndarray) -> None:
    """Write the frame that a code describes."""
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
def _release(pages: np.ndarray, heads: np.ndarray, rows: np.ndarray, free: int, max_pages: int) -> int:
    """Move the pages of `rows` to the free list, and return that list's new first page."""
    for row in rows:
        page, heads[row] = heads[row], _NONE
        for _ in range(max_pages):
            if not 0 <= page < len(pages):
                break
            next_page = pages[page, 0]
            pages[page, 0], free, page = free, page, next_page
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
    """Encode frames into pages. Return the free list's first page and the number of pages ever used."""
    code = np.zeros(_max_pages(len(background)) * _PAYLOAD, np.int64)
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
    """Return the frames [len(heads), size] whose codes start at the pages `heads`."""
    frames = np.empty((len(heads), size), np.uint8)
    code, frame = np.zeros(_max_pages(len(background)) * _PAYLOAD, np.int64), np.empty_like(background)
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
    """A compressed array of `rows` frames of `size` bytes. The first frame written is the background."""

    def __init__(self, rows: int, size: int) -> None:
        self._size = size
        self.background = np.zeros(-(-size // 8), np.int64)
        self._max_pages = _max_pages(len(self.background))
        self.pages = Filling(np.zeros((rows * self._max_pages, 1 + _PAYLOAD), np.int64))
        self.heads = np.full(rows, _NONE, np.int64)  # each row's first page
        self.free = _NONE  # the first page of the linked list of free pages

    def __len__(self) -> int:
        return len(self.heads)

    def holds(self, rows: np.ndarray) -> np.ndarray:
        """Return whether each of `rows` holds a frame."""
        return np.asarray(self.heads[rows] != _NONE)

    def release(self, rows: np.ndarray) -> None:
        """Free the space of `rows`."""
        self.free = _release(self.pages.rows, self.heads, rows, self.free, self._max_pages)

    def write(self, rows: np.ndarray, frames: np.ndarray) -> None:
        """Store `frames` [len(rows), size] in `rows`, replacing what they held."""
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
        """Return the frames [*rows.shape, size] in `rows`."""
        frames = _read(self.pages.rows, self.heads[rows.ravel()], self.background, self._size)
        return frames.reshape(*rows.shape, self._size)
