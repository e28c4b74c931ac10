"""The files of a report as they are built: the HTML page, tables as CSV and figures as pictures."""

import csv
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from matplotlib.figure import Figure

from whyrl.experiments.report.output import PAGE
from whyrl.experiments.report.tables import Table, TerminalTable
from whyrl.viz.page import render
from whyrl.viz.picture_file import save_figure

_MAX_UNFOLDED_ROWS = 30  # A longer table is hidden until it is clicked.


@dataclass
class _Section:
    heading: str
    paragraphs: Sequence[str]
    figures: list[tuple[str, bytes]] = field(default_factory=list)  # each with its description, as PNG
    tables: list[Table] = field(default_factory=list)


class ReportDocument:
    """Collects a report's sections.

    Attributes:
        files: The content of each file, by its name.
        terminal_tables: The tables to print in the terminal, by their headings.
    """

    def __init__(self, *, pdf: bool) -> None:
        self._pdf = pdf
        self._sections: list[_Section] = []
        self.files: dict[str, bytes] = {}
        self.terminal_tables: dict[str, TerminalTable] = {}

    def add_section(self, heading: str, *paragraphs: str) -> None:
        """Begin a section, to which later tables and figures belong."""
        self._sections.append(_Section(heading, paragraphs))

    def add_table(self, rows: Table) -> None:
        """Add a table to the page."""
        self._sections[-1].tables.append(rows)

    def add_table_section(self, heading: str, rows: Table, *notes: str, introduction: str = "") -> None:
        """Add a section with one table, which is printed in the terminal too, above its notes."""
        self.add_section(heading, *filter(None, (introduction, *notes)))
        self.add_table(rows)
        self.terminal_tables[heading] = TerminalTable(rows, notes)

    def add_figure(self, name: str, figure: Figure, *, description: str) -> None:
        """Add a figure to the page, and as NAME.png (and NAME.pdf, if the report has PDFs)."""
        self.files[f"{name}.png"] = _saved(figure, format="png", dpi=130)
        if self._pdf:
            self.files[f"{name}.pdf"] = _saved(figure, format="pdf")
        self._sections[-1].figures.append((description, self.files[f"{name}.png"]))

    def add_panel(self, name: str, figure: Figure) -> None:
        """Add a figure for print, which is not on the page, as NAME.pdf and NAME.png."""
        self.files[f"{name}.pdf"] = _saved(figure, format="pdf")
        self.files[f"{name}.png"] = _saved(figure, format="png", dpi=300)

    def add_csv(self, name: str, rows: Sequence[Mapping[str, Any]]) -> None:
        """Add NAME.csv, with a column for each key of the rows but `labels`, which is nested."""
        columns = [key for key in rows[0] if key != "labels"]
        text = io.StringIO()
        writer = csv.writer(text)
        writer.writerow(columns)
        for row in rows:
            writer.writerow([_escape_formula(row[key]) for key in columns])
        self.files[f"{name}.csv"] = text.getvalue().encode(errors="replace")

    def finish(self, title: str) -> None:
        """Render the page into `files`."""
        html = render(
            "report.html.j2", title=title, sections=self._sections, max_unfolded_rows=_MAX_UNFOLDED_ROWS
        )
        self.files[PAGE] = html.encode(errors="replace")


def _saved(figure: Figure, **options: Any) -> bytes:
    content = io.BytesIO()
    save_figure(figure, content, **options)
    return content.getvalue()


def _escape_formula(value: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{value}"
    return value
