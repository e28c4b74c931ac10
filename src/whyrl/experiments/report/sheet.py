"""A report's page as it grows, with each table also as CSV and each figure also as a file."""

import csv
import io
import warnings
from collections.abc import Mapping, Sequence
from html import escape
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from whyrl.core.colours import GROUND, MUTED, PALE_GROUND
from whyrl.pages.page import document, png_source
from whyrl.runs.files import write_bytes

Table = list[tuple[str, ...]]
"""Its first row is the headings."""

_STYLE = f"""
div {{ overflow-x: auto }} table {{ border-collapse: collapse; font-size: .9rem; margin: 1rem 0 }}
th, td {{ padding: .25rem .8rem; text-align: left; vertical-align: top; white-space: pre-wrap }}
th {{ border-bottom: 1px solid {GROUND} }} tr:nth-child(odd) td {{ background: {PALE_GROUND} }}
td {{ font-variant-numeric: tabular-nums }} p, summary {{ color: {MUTED} }}
"""
_FOLDED_PAST = 30  # rows


class Sheet:
    """All text is escaped here."""

    def __init__(self, folder: Path, *, pdf: bool) -> None:
        self._folder, self._pdf, self._body, self.files = folder, pdf, list[str](), list[str]()

    def section(self, heading: str, text: str) -> None:
        self._body.append(f"<h2>{escape(heading)}</h2>\n<p>{escape(text)}</p>")

    def table(self, rows: Table) -> None:
        def line(row: Sequence[str], tag: str) -> str:
            return "<tr>" + "".join(f"<{tag}>{escape(cell)}" for cell in row)

        html = "\n".join(
            ["<div><table>", line(rows[0], "th"), *(line(row, "td") for row in rows[1:]), "</table></div>"]
        )
        folded = f"<details><summary>{len(rows) - 1:,} rows</summary>{html}</details>"
        self._body.append(folded if len(rows) > _FOLDED_PAST else html)

    def figure(self, name: str, figure: Figure, *, about: str) -> None:
        png = io.BytesIO()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph")  # A name in a script that the font lacks.
            figure.savefig(png, format="png", dpi=130)
            self._write(f"{name}.png", png.getvalue())
            if self._pdf:
                figure.savefig(pdf := io.BytesIO(), format="pdf")
                self._write(f"{name}.pdf", pdf.getvalue())
        self._body.append(f'<img alt="{escape(about)}" src="{png_source(png.getvalue())}">')

    def csv(self, name: str, rows: Sequence[Mapping[str, Any]]) -> None:
        columns, text = [key for key in rows[0] if key != "labels"], io.StringIO()
        csv.writer(text).writerows([columns, *([_inert(row[key]) for key in columns] for row in rows)])
        self._write(f"{name}.csv", text.getvalue().encode(errors="replace"))

    def finish(self, title: str) -> Path:
        return self._write("report.html", document(title, self._body, style=_STYLE).encode(errors="replace"))

    def _write(self, name: str, content: bytes) -> Path:
        self.files.append(str(self._folder / name))
        return write_bytes(self._folder / name, content)


def _inert(value: Any) -> Any:
    """A spreadsheet would run text that begins like a formula."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(tuple("=+-@")) else value
