"""Frames into a GIF, an MP4 or a window."""

import contextlib
import math
import time
from collections.abc import Iterable
from itertools import chain, islice
from pathlib import Path

import numpy as np
from PIL import Image

from whyrl.core.errors import InputError, import_extra

_FASTEST_GIF = 25  # frames a second; browsers slow faster ones down


def require_video_format(path: Path) -> None:
    if path.suffix.lower() not in (".gif", ".mp4"):
        raise InputError(f"A video's name should end in .gif or .mp4, unlike {path}.")
    if path.suffix.lower() == ".mp4":
        import_extra("imageio_ffmpeg", extra="video", purpose="An MP4 video (unlike a GIF)")


def write_video(path: Path, frames: Iterable[np.ndarray], *, fps: float) -> None:
    if path.suffix.lower() == ".gif":
        stride = math.ceil(fps / _FASTEST_GIF)
        kept = islice(frames, 0, None, stride)
        images = (Image.fromarray(frame).quantize(method=Image.Quantize.FASTOCTREE) for frame in kept)
        next(images).save(path, save_all=True, append_images=images, duration=1000 * stride / fps, loop=0)
        return
    import imageio_ffmpeg

    frames = iter(frames)
    first = next(frames)
    size = first.shape[1], first.shape[0]
    writer = imageio_ffmpeg.write_frames(str(path.resolve()), size, fps=fps, macro_block_size=2)
    with contextlib.closing(writer):
        writer.send(None)
        for frame in chain([first], frames):
            writer.send(np.ascontiguousarray(frame))


def show_video(frames: Iterable[np.ndarray], *, fps: float, title: str) -> bool:
    """Plays the frames in a window until they end or it is closed. False if no window can be opened."""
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
    with contextlib.suppress(tkinter.TclError):
        try:
            for frame in frames:
                next_frame_at = time.monotonic() + 1 / fps
                picture = ImageTk.PhotoImage(Image.fromarray(frame), master=window)
                label.configure(image=picture)
                window.update()
                time.sleep(max(0.0, next_frame_at - time.monotonic()))
        finally:
            window.destroy()
    return True
