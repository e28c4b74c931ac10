"""A report's page as it grows, with each table also as CSV and each figure also as a file."""

import csv
import io
import warnings
from collections.abc import Mapping, Sequence
from html import escape
from typing import Any

from matplotlib.figure import Figure

from whyrl.core.colours import DARK_GREY, GREY, PALE_GREY
from whyrl.experiments.report.output import PAGE
from whyrl.viz.page import document, png_data_url

Table = list[tuple[str, ...]]
"""Its first row is the headings."""

_STYLE = f"""
div {{ overflow-x: auto }} table {{ border-collapse: collapse; font-size: .9rem; margin: 1rem 0 }}
th, td {{ padding: .25rem .8rem; text-align: left; vertical-align: top; white-space: pre-wrap }}
th {{ border-bottom: 1px solid {GREY} }} tr:nth-child(odd) td {{ background: {PALE_GREY} }}
td {{ font-variant-numeric: tabular-nums }} p, summary {{ color: {DARK_GREY} }}
"""
_FOLDED_PAST = 30  # rows


class ReportDocument:
    """All text is escaped here. `files` holds each file's content by its name."""

    def __init__(self, *, pdf: bool) -> None:
        self._pdf, self._body, self.files = pdf, list[str](), dict[str, bytes]()

    def section(self, heading: str, *paragraphs: str) -> None:
        self._body += [f"<h2>{escape(heading)}</h2>", *(f"<p>{escape(text)}</p>" for text in paragraphs)]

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
            self.files[f"{name}.png"] = png.getvalue()
            if self._pdf:
                figure.savefig(pdf := io.BytesIO(), format="pdf")
                self.files[f"{name}.pdf"] = pdf.getvalue()
        self._body.append(f'<img alt="{escape(about)}" src="{png_data_url(png.getvalue())}">')

    def csv(self, name: str, rows: Sequence[Mapping[str, Any]]) -> None:
        columns, text = [key for key in rows[0] if key != "labels"], io.StringIO()
        csv.writer(text).writerows([columns, *([_inert(row[key]) for key in columns] for row in rows)])
        self.files[f"{name}.csv"] = text.getvalue().encode(errors="replace")

    def finish(self, title: str) -> None:
        self.files[PAGE] = document(title, self._body, style=_STYLE).encode(errors="replace")


def _inert(value: Any) -> Any:
    """A spreadsheet would run text that begins like a formula."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(tuple("=+-@")) else value
