"""Scenes in picture files and in pages, and the escaping of text in pages."""

from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

from whyrl.viz.episode_page import StepView, episode_page
from whyrl.viz.page import Section, page
from whyrl.viz.picture_file import save_scene
from whyrl.viz.scene import Curve, Picture, Scene, Text, box

MARKUP = "</svg><script>alert(1)</script> & $\\x$"
SCENE = Scene(
    200,
    100,
    [
        box(0, 0, 50, 30, "#ff0000", tooltip=MARKUP),
        Curve([(0, 90), (200, 90)], "#0000ff", 6),
        Text(100, 50, "WWWW", 14, "#000000", "right"),
        Picture(150, 0, np.full((30, 50, 3), (0, 255, 0), np.uint8)),
    ],
)


def test_a_picture_file_has_each_shape_in_its_place():
    save_scene(Path("scene.png"), SCENE)

    with Image.open("scene.png") as image:
        pixels = np.asarray(image.convert("RGB"))[::2, ::2]  # It has two pixels to the unit.
    assert [pixels[y, x].tolist() for x, y in ((25, 15), (175, 15), (100, 90))] == [
        [255, 0, 0],
        [0, 255, 0],
        [0, 0, 255],
    ]
    rows, columns = np.nonzero(pixels.max(-1) < 100)
    assert (rows.min() + rows.max()) / 2 == pytest.approx(50, abs=2)
    assert columns.max() == pytest.approx(100, abs=2)


@pytest.mark.parametrize(("name", "signature"), [("scene.pdf", b"%PDF"), ("scene.svg", b"<?xml")])
def test_a_picture_files_name_decides_its_format(name, signature):
    save_scene(Path(name), SCENE)

    assert Path(name).read_bytes().startswith(signature)


def test_a_page_draws_curves_and_keeps_text_and_tooltips_as_text():
    scene = SCENE._replace(shapes=[*SCENE.shapes[:2], Curve([(1.5, 2)], "red"), Text(9, 9, MARKUP)])
    step = StepView(0, 1.0, np.zeros((4, 4, 3), np.uint8), {}, "", "", None, {"why": []}, {"why": scene})

    html = episode_page("", "", [step], initial_step=0, important_steps=[], fps=1)

    svg = ElementTree.fromstring(html.partition("<figure>")[2].partition("</figure>")[0])
    assert [svg.findtext(f".//{tag}") for tag in ("title", "text")] == [MARKUP, MARKUP]
    outline, *lines = (path.attrib["d"].strip() for path in svg.iter("path"))
    assert outline.startswith("M7,0Q7,0 43,0 50,0 50,7")
    assert lines == ["M0,90L200,90", "M1.5,2L1.5,2"]


def test_a_page_escapes_all_text():
    html = page(MARKUP, MARKUP, [Section(f'"{MARKUP}', MARKUP, b"")])

    assert "<script>" not in html
    assert 'alt="&#34;&lt;/svg&gt;' in html
