"""One HTML file that needs no other, and no network."""

import base64
from collections.abc import Iterable
from html import escape
from typing import NamedTuple

from whyrl.core.colours import GREY, INK

_STYLE = f"""
body {{ font: 16px/1.5 system-ui, sans-serif; color: {INK} }}
body {{ max-width: 68rem; margin: 2rem auto; padding: 0 1rem }}
h2 {{ margin-top: 2.5rem; border-top: 1px solid {GREY}; padding-top: 1rem }}
p {{ max-width: 48rem }}
img {{ max-width: 100% }}
"""


class Section(NamedTuple):
    heading: str
    text: str
    png: bytes


def document(title: str, body: Iterable[str], *, style: str = "") -> str:
    """`body` is HTML."""
    head = [
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{escape(title)}</title>\n<style>{_STYLE}{style}</style>\n<h1>{escape(title)}</h1>",
    ]
    return "\n".join([*head, *body, "</html>\n"])


def png_data_url(png: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"


def page(title: str, introduction: str, sections: Iterable[Section]) -> str:
    """All text is escaped here."""
    lines = [f"<p>{escape(introduction)}</p>"]
    for heading, text, png in sections:
        picture = f'<img alt="{escape(heading)}" src="{png_data_url(png)}">'
        lines.append(f"<h2>{escape(heading)}</h2>\n<p>{escape(text)}</p>\n{picture}")
    return document(title, lines)
