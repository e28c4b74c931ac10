"""Writes one answer as a picture, or a whole episode as an HTML page."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from whyrl.core.errors import InputError
from whyrl.explanations.explainer import Explainer
from whyrl.explanations.render import text
from whyrl.explanations.render.report import Report
from whyrl.explanations.render.saliency import heat_map_of, overlay_heat_map
from whyrl.explanations.settings import Question
from whyrl.runs.files import atomic_write, require_writable, write_bytes
from whyrl.viz.episode_page import StepView, episode_page
from whyrl.viz.formatting import format_reading
from whyrl.viz.picture_file import save_scene
from whyrl.viz.progress import ProgressDisplay
from whyrl.viz.scene import PICTURE_FORMATS, Picture, Scene, stack_scenes

_MAX_PAGE_STEPS = 500


def check_output_paths(*, page: Path | None, picture: Path | None) -> None:
    """Raise InputError if a path has the wrong suffix or cannot be written."""
    for path, suffixes in ((page, (".html", ".htm")), (picture, PICTURE_FORMATS)):
        if path is None:
            continue
        if path.suffix.lower() not in suffixes:
            raise InputError(f"{path} should be a file whose name ends in {' or '.join(suffixes)}.")
        require_writable(path, is_folder=False)


def write_picture(path: Path, explainer: Explainer, report: Report) -> None:
    """Write the figures of one answer, captioned with its decision and its verdict."""
    captions = [*report.sentences[text.DECISION], *report.sentences.get(text.WHY_NOT, [])[:1]]
    scenes = list(report.figures().values())
    if (heat_map := heat_map_of(report.answer)) is not None:
        frames, _ = explainer.frames()
        frame = overlay_heat_map(next(islice(frames, report.answer.decision.step, None)), heat_map)
        scenes.insert(0, Scene(frame.shape[1], frame.shape[0], [Picture(0, 0, frame)]))
    with atomic_write(path) as temporary:
        save_scene(temporary, stack_scenes(captions, scenes))


def write_page(
    path: Path, explainer: Explainer, report: Report, question: Question, display: ProgressDisplay
) -> None:
    """Write a page that explains every step and opens at the step of `report`.

    Of a long episode, the page holds only the steps around that one.
    """
    initial_step, length = report.answer.decision.step, explainer.episode_length
    start = max(0, min(initial_step - _MAX_PAGE_STEPS // 2, length - _MAX_PAGE_STEPS))
    steps = range(start, min(start + _MAX_PAGE_STEPS, length))
    frames, fps = explainer.frames()
    importance = explainer.importance()

    def step_views() -> Iterator[StepView]:
        answers = explainer.answers(steps, question.why_not)
        for step, answer, frame in zip(steps, answers, islice(frames, start, None), strict=False):
            display.advance("explaining each step", (step + 1 - start) / len(steps))
            # The answers for a page are quicker than the one to the user's own question.
            step_report = (
                report
                if step == initial_step and report.answer.comparison
                else Report.from_answer(answer, explainer)
            )
            yield _step_view(step_report, frame, float(importance.by_step[step]))

    html = episode_page(
        explainer.title,
        _introduction(explainer, report, steps),
        step_views(),
        initial_step=initial_step,
        important_steps=[entry.step for entry in importance.top_steps() if entry.step in steps],
        fps=fps,
    )
    write_bytes(path, html.encode(errors="replace"))


def _introduction(explainer: Explainer, report: Report, steps: range) -> str:
    sentences = [
        f"The episode of seed {report.answer.decision.seed} has {explainer.episode_length:,} steps.",
        explainer.page_note,
        *explainer.importance().notes,
        report.stale_values_warning,
    ]
    if len(steps) < explainer.episode_length:
        sentences.append(f"This page shows steps {steps[0]:,} to {steps[-1]:,}.")
    return " ".join(sentence for sentence in sentences if sentence)


def _step_view(report: Report, frame: np.ndarray, importance: float) -> StepView:
    decision, comparison = report.answer.decision, report.answer.comparison
    heat_map = heat_map_of(report.answer)
    return StepView(
        step=decision.step,
        importance=importance,
        frame=frame if heat_map is None else overlay_heat_map(frame, heat_map),
        state={
            name: format_reading(value, decision.unit(name)) for name, value in (decision.state or {}).items()
        },
        headline=report.sentences[text.DECISION][-1],
        warning=" ".join(report.sentences[text.DECISION][:-1]),
        verdict=comparison.verdict.value if comparison else None,
        sections={
            heading: sentences
            for heading, sentences in report.sentences.items()
            if sentences and heading not in (text.DECISION, text.MOMENTS)
        },
        scenes=report.figures(),
    )
