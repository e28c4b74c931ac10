"""Writes frames to a GIF or an MP4, or plays them in a window."""

import contextlib
import math
import time
from collections.abc import Iterable
from itertools import chain, islice
from pathlib import Path

import numpy as np
from PIL import Image

from whyrl.core.errors import InputError, import_extra

_MAX_GIF_FPS = 25  # Browsers slow faster GIFs down.


def require_video_format(path: Path) -> None:
    """Raise InputError unless a video can be written in the format that the file's name ends in."""
    if path.suffix.lower() not in (".gif", ".mp4"):
        raise InputError(f"A video's name should end in .gif or .mp4, unlike {path}.")
    if path.suffix.lower() == ".mp4":
        import_extra("imageio_ffmpeg", extra="video", purpose="An MP4 video (unlike a GIF)")


def write_video(path: Path, frames: Iterable[np.ndarray], *, fps: float) -> None:
    """Write frames [height, width, 3] as a GIF or an MP4."""
    if path.suffix.lower() == ".gif":
        _write_gif(path, frames, fps)
    else:
        _write_mp4(path, frames, fps)


def show_video(frames: Iterable[np.ndarray], *, fps: float, title: str) -> bool:
    """Play frames in a window until they end or it is closed. Return False if no window can be opened."""
    try:
        import tkinter

        from PIL import ImageTk
    except ImportError:
        return False
    try:
        window = tkinter.Tk()
    except tkinter.TclError:
        return False
    window.title(title)
    label = tkinter.Label(window)
    label.pack()
    with contextlib.suppress(tkinter.TclError):  # The user has closed the window.
        try:
            for frame in frames:
                next_frame_time = time.monotonic() + 1 / fps
                picture = ImageTk.PhotoImage(Image.fromarray(frame), master=window)
                label.configure(image=picture)
                window.update()
                time.sleep(max(0.0, next_frame_time - time.monotonic()))
        finally:
            window.destroy()
    return True


def _write_gif(path: Path, frames: Iterable[np.ndarray], fps: float) -> None:
    stride = math.ceil(fps / _MAX_GIF_FPS)
    images = (
        Image.fromarray(frame).quantize(method=Image.Quantize.FASTOCTREE)
        for frame in islice(frames, 0, None, stride)
    )
    next(images).save(path, save_all=True, append_images=images, duration=1000 * stride / fps, loop=0)


def _write_mp4(path: Path, frames: Iterable[np.ndarray], fps: float) -> None:
    import imageio_ffmpeg

    frames = iter(frames)
    first = next(frames)
    height, width = first.shape[:2]
    writer = imageio_ffmpeg.write_frames(str(path.resolve()), (width, height), fps=fps, macro_block_size=2)
    with contextlib.closing(writer):
        writer.send(None)  # This starts the generator.
        for frame in chain([first], frames):
            writer.send(np.ascontiguousarray(frame))
