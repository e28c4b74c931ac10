"""The files that a person can take away. Each function imports only what it needs, which takes seconds."""

import contextlib
import io
import zipfile
from pathlib import Path

from whyrl.studio.work.records import EpisodeSpec, File, PolicyFile
from whyrl.studio.workspace import Workspace


def onnx(root: Path, stem: str, policy: PolicyFile) -> File:
    """Return a policy as ONNX, or a ZIP archive if it takes several graphs."""
    from whyrl.exporting.onnx_export import export

    with Workspace(root).scratch() as folder:
        paths = list(map(Path, export(policy.path, folder / f"{stem}.onnx")["files"]))
        if len(paths) == 1:
            return File(paths[0].name, paths[0].read_bytes())
        with zipfile.ZipFile(archive := io.BytesIO(), "w") as contents:
            for path in paths:
                contents.write(path, path.name)
        return File(f"{stem}-onnx.zip", archive.getvalue())


def report(root: Path, stem: str, folders: tuple[Path, ...], stamp: object) -> File:
    """Return the page of `whyrl report` on some folders."""
    from whyrl.experiments.report.api import write_report
    from whyrl.experiments.report.options import ReportOptions

    with Workspace(root).scratch() as folder:
        data, _ = write_report(folders, folder, ReportOptions())
        return File(f"{stem}-report.html", Path(data["page"]).read_bytes())


def explanation(root: Path, stem: str, spec: EpisodeSpec, step: int | None, why_not: str) -> File:
    """Return the page of `whyrl explain --html`."""
    from whyrl.studio.work.explaining import open_session

    with (
        Workspace(root).scratch() as folder,
        contextlib.closing(open_session(spec, folder / "why.html")) as session,
    ):
        session.explain(session.question.model_copy(update={"step": step, "why_not": why_not or None}))
        return File(f"{stem}-why.html", (folder / "why.html").read_bytes())
