"""Frames for the page's player."""

import base64
import io
import json
from collections.abc import Iterable, Sequence

import numpy as np
from PIL import Image

from whyrl.core.task import TaskKind
from whyrl.evaluation.setup import EvalSetup
from whyrl.evaluation.video import VideoRecorder
from whyrl.explanations.answers import StepOutline
from whyrl.runs.trained_agent import load
from whyrl.studio.work.records import MAX_FRAMES, Film, PolicyFile, Watched
from whyrl.viz.formatting import format_number

_MAX_FRAME_SIZE = (720, 480)


def watch(policy: PolicyFile, seed: int) -> Watched:
    """Play the first episode that `whyrl eval` would with this seed, and return its frames."""
    agent = load(policy.path)
    setup = EvalSetup(agent, None, {}, {"seed": seed})
    recorder = VideoRecorder(setup.env_factory, setup.env_spaces, encode=True)
    film = make_film(
        recorder.frames(setup.make_policy(), setup.first_seed, max_frames=MAX_FRAMES), recorder.fps
    )
    plays_itself = setup.env_factory.task.kind is TaskKind.TURN_BASED_GAME
    return Watched(film, agent.steps, None if plays_itself else recorder.episode_return)


def make_film(
    frames: Iterable[np.ndarray], fps: float, outlines: Sequence[StepOutline] = (), first_step: int = 0
) -> Film:
    """Return the frames, each with the rows of text that go beside it."""
    pictures = list(map(_data_url, frames))
    captions = [
        [
            *outline.readings.items(),
            ("action", outline.action.removeprefix("action=")),
            *([] if outline.reward is None else [("reward", format_number(outline.reward))]),
        ]
        for outline in outlines
    ]
    return Film(
        first_step, len(pictures), json.dumps({"fps": fps, "frames": pictures, "captions": captions}).encode()
    )


def _data_url(frame: np.ndarray) -> str:
    image, jpeg = Image.fromarray(frame), io.BytesIO()  # A PNG takes ten times as long.
    image.thumbnail(_MAX_FRAME_SIZE)
    image.save(jpeg, "jpeg", quality=88, subsampling=0)
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg.getvalue()).decode()}"
