"""An answer as a picture, and an episode as a page."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from whyrl.core.errors import InputError
from whyrl.explanations.explainer import Answer, Explainer
from whyrl.explanations.render import rps, saliency, text
from whyrl.explanations.saliency.perturbation import overlaid
from whyrl.runs import files
from whyrl.runs.files import atomic_write, write_bytes
from whyrl.viz.chain_scene import ChainEdge, ChainNode, chain_scene
from whyrl.viz.episode_page import StepView, episode_page
from whyrl.viz.futures_scene import futures_scene
from whyrl.viz.progress import ProgressDisplay
from whyrl.viz.scene import PICTURE_FORMATS, Picture, Scene, save_scene, stack_scenes

_MOST_STEPS_ON_A_PAGE = 500
_PICTURE_SIDE = 420
_KINDS = ("action", "move", "state", "outcome", "reward", "ending")


def require_writable(*, page: Path | None, picture: Path | None) -> None:
    for path, endings in ((page, (".html", ".htm")), (picture, PICTURE_FORMATS)):
        if path is not None and path.suffix.lower() not in endings:
            raise InputError(f"{path} should be a file whose name ends in {' or '.join(endings)}.")
        if path is not None:
            files.require_writable(path, is_folder=False)


def write_picture(path: Path, explainer: Explainer, answer: Answer) -> None:
    said = answer["sentences"]
    captions = [*said[text.DECISION], *said.get(text.WHY_NOT, [])[:1]]
    scenes = [scene for scene in _scenes(answer).values() if scene]
    if _has_overlay(answer):
        frame = _with_overlay(next(islice(explainer.frames()[0], answer["step"], None)), answer)
        scenes.insert(0, Scene(frame.shape[1], frame.shape[0], [Picture(0, 0, frame)]))
    with atomic_write(path) as temporary:
        save_scene(temporary, stack_scenes(captions, scenes))


def write_page(
    path: Path, explainer: Explainer, asked: Answer, why_not: Any, display: ProgressDisplay
) -> None:
    """It opens at the step that was `asked` about. Of a long episode, it holds the part around that."""
    start = max(0, min(asked["step"] - _MOST_STEPS_ON_A_PAGE // 2, explainer.steps - _MOST_STEPS_ON_A_PAGE))
    steps = range(start, min(start + _MOST_STEPS_ON_A_PAGE, explainer.steps))
    frames, per_second = explainer.frames()
    stakes = explainer.stakes()

    def moments() -> Iterator[StepView]:
        for answer, frame in zip(
            explainer.answers(steps, why_not), islice(frames, start, None), strict=False
        ):
            says_more = "verified" in asked or ("why_not" in asked and "why_not" not in answer)
            answer = asked if answer["step"] == asked["step"] and says_more else answer
            display.advance("explaining each step", (answer["step"] + 1 - start) / len(steps))
            said = {
                heading: lines for heading, lines in answer["sentences"].items() if heading != text.MOMENTS
            }
            state = {name: text.shown(value) for name, value in answer.get("state", {}).items()}
            headline, verdict = said.pop(text.DECISION)[0], answer.get("verdict")
            yield StepView(
                answer["step"],
                float(stakes[answer["step"]]),
                _with_overlay(frame, answer) if _has_overlay(answer) else frame,
                state,
                headline,
                verdict,
                said,
                _scenes(answer),
            )

    about = [f"The episode of seed {asked['seed']} has {explainer.steps:,} steps", explainer.remark]
    about += [
        said.removesuffix(".") for said in (*explainer.describe_moments()[1:], asked.get("stale_values", ""))
    ]
    about += [f"Steps {start:,} to {steps[-1]:,} are here"] * (len(steps) < explainer.steps)
    html = episode_page(
        explainer.title,
        " ".join(f"{sentence}." for sentence in about if sentence),
        moments(),
        initial_step=asked["step"],
        decisive_steps=[int(moment["step"]) for moment in explainer.moments() if moment["step"] in steps],
        fps=per_second,
    )
    write_bytes(path, html.encode(errors="replace"))


def _has_overlay(answer: Answer) -> bool:
    return isinstance(answer.get("saliency"), list)


def _with_overlay(frame: np.ndarray, answer: Answer) -> np.ndarray:
    zoom = max(1, _PICTURE_SIDE // max(frame.shape[:2]))
    return overlaid(frame.repeat(zoom, 0).repeat(zoom, 1), np.array(answer["saliency"]))


def _scenes(answer: Answer) -> dict[str, Scene | None]:
    """By the heading that each belongs under."""
    if "saliency" in answer:
        return saliency.scenes(answer)
    if "past_throws" in answer:
        return rps.scenes(answer)
    scenes = {text.WHY: _chain(answer) if answer["chain"] else None}
    if "futures" in answer and answer.get("trust", {}).get("has_learned", True):
        panels = answer["futures"] | ({"return so far": answer["earned"]} if "earned" in answer else {})
        names = f"{answer['action_name']} (chosen)", answer["why_not"]
        scenes[text.WHY_NOT] = futures_scene(panels, names, format_value=text.number)
    return scenes


def _chain(answer: Answer) -> Scene:
    nodes = answer["chain"]
    rows = list(
        dict.fromkeys(
            sorted(((n["kind"], n["variable"]) for n in nodes), key=lambda row: _KINDS.index(row[0]))
        )
    )
    pills = [
        ChainNode(rows.index((n["kind"], n["variable"])), n["step"], n["kind"], *_label(n)) for n in nodes
    ]
    into: dict[int, float] = {}
    for link in answer["links"]:
        into[link["to"]] = max(into.get(link["to"], 0), abs(link["effect"] or 0))
    arrows = []
    for link in answer["links"]:
        effect, parent, child = link["effect"] or 0.0, nodes[link["from"]], nodes[link["to"]]
        tip = f"{parent['variable']} to {child['variable']}"
        tip += "".join(
            f", {key} {text.number(link[key])}" for key in ("effect", "attention") if link[key] is not None
        )
        is_ground = parent["kind"] == "state" and not parent["step"]
        arrows.append(
            ChainEdge(link["from"], link["to"], 0 if is_ground else effect / (into[link["to"]] or 1), tip)
        )
    rival = answer.get("rather_than")
    legend = f"Differences from what {rival} would have led to. Blue raises, amber lowers; thicker is more."
    return chain_scene(
        [name for _, name in rows], pills, arrows, legend=legend if rival else "The expected line of play."
    )


def _label(node: Answer) -> tuple[str, str]:
    """What a node shows, and what it tells when pointed at."""
    value, otherwise = node["value"], node.get("otherwise", node["value"])
    tip = f"{node['variable']}: {text.shown(value)}" + f", otherwise {text.shown(otherwise)}" * (
        value != otherwise
    )
    if not node["step"] or isinstance(value, str | bool):
        return text.shown(value), tip
    change = value - otherwise
    if node["kind"] == "ending":
        return f"{change:+.0%}" if change else "yes" if value else "not yet", tip
    return "+" * (change > 0) + text.number(change), tip
