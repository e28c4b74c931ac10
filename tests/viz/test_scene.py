"""The renderer of scenes, and the escaping of text in pages."""

from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

from whyrl.viz.page import Section, page
from whyrl.viz.renderer import scene_to_svg
from whyrl.viz.scene import Box, Line, Picture, Scene, Text, save_scene

MARKUP = "</svg><script>alert(1)</script> & $\\x$"
SCENE = Scene(
    200,
    100,
    [
        Box(0, 0, 50, 30, "#ff0000", tooltip=MARKUP),
        Line([(0, 90), (200, 90)], "#0000ff", 6),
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


def test_the_svg_for_a_page_keeps_text_and_tooltips_as_text():
    svg = ElementTree.fromstring(scene_to_svg(SCENE._replace(shapes=[SCENE.shapes[0], Text(9, 9, MARKUP)])))

    assert [svg.findtext(f".//{{*}}{tag}") for tag in ("title", "text")] == [MARKUP, MARKUP]


def test_a_page_escapes_all_text():
    html = page(MARKUP, MARKUP, [Section(f'"{MARKUP}', MARKUP, b"")])

    assert "<script>" not in html
    assert 'alt="&#34;&lt;/svg&gt;' in html
