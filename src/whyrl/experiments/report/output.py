"""A report's output folder, in which only unedited files of an earlier report are replaced."""

import csv
import io
import re
from collections.abc import Mapping
from pathlib import Path

from PIL import Image

from whyrl.core.errors import InputError
from whyrl.runs.files import require_writable
from whyrl.runs.output_folder import Manifest, file_digest

PAGE = "report.html"
_MANIFEST = ".whyrl-report.json"
_TABLE_NAME = r"(runs|summary|curves|settings|overall|probabilities|effects|tournament-\d+(-matches)?)\.csv"
_FIGURE_NAME = r"((curves|panel)-\d+|iqm|effects|tournament-\d+)\.(png|pdf)"
_REPORT_FILE_NAME = re.compile(rf"report\.html|{_TABLE_NAME}|{_FIGURE_NAME}", re.IGNORECASE)

# whyrl 0.1 wrote no manifest, so its files are recognised by their contents.
_OLD_PAGE_STYLE = b"td { font-variant-numeric: tabular-nums } p, summary { color: "
_OLD_FIGURE_WIDTH = 1300
_OLD_CSV_HEADINGS = {
    "run,env,setting,seed,status,mean_return,steps,train_seconds,error",
    "env,setting,runs,finished,failed,mean_return,iqm,low,high,train_seconds",
    "setting,iqm,low,high",
    "setting,beats,probability,low,high",
    "setting,value,instead_of,effect,low,high,pairs",
    "player,elo,low,high",
    "player,mean_return,low,high",
    "player,opponent,wins,draws,losses",
}


class ReportFolder:
    """The folder of a report. Constructing one raises InputError if a file of the user's would be lost."""

    def __init__(self, path: Path, *, pdf: bool) -> None:
        require_writable(path, is_folder=True)
        self._path = path
        self._manifest = Manifest(path / _MANIFEST)
        self.pdf = pdf
        if any(name.endswith(".pdf") for name in self._replaceable_files()):
            self.pdf = True  # An earlier report's PDF figures would be out of date.
            self._replaceable_files()  # The other PDF files would then be overwritten too, so check them.

    def write(self, files: Mapping[str, bytes]) -> None:
        """Write `files` by name, and remove what is left of the earlier report."""
        self._manifest.replace_files(self._replaceable_files(), files)

    def _replaceable_files(self) -> dict[str, str]:
        """Return the digests of an earlier report's files. Raise InputError if another is in the way."""
        written, replaceable = self._manifest.digests(), {}
        for file in sorted(file for file in self._path.glob("*") if _REPORT_FILE_NAME.fullmatch(file.name)):
            digest = file_digest(file)
            if digest and (_is_from_version_0_1(file) if written is None else digest in written):
                replaceable[file.name] = digest
            elif self.pdf or file.suffix != ".pdf":
                raise InputError(
                    f"The report would overwrite {file}, which whyrl did not write or which has been edited "
                    "since. Move that file, or choose another --out."
                )
        return replaceable


def _is_from_version_0_1(file: Path) -> bool:
    try:
        if _OLD_PAGE_STYLE not in _first_bytes(file.with_name(PAGE)):
            return False
        if file.suffix == ".csv":
            headings, *rows = csv.reader(io.StringIO(file.read_bytes().decode(), newline=""))
            return ",".join(headings) in _OLD_CSV_HEADINGS and all(len(row) == len(headings) for row in rows)
        if file.suffix == ".pdf":
            return b"(Matplotlib" in file.read_bytes() and _is_from_version_0_1(file.with_suffix(".png"))
        if file.suffix == ".png":
            with Image.open(file) as image:
                return image.width == _OLD_FIGURE_WIDTH and "Matplotlib" in image.info.get("Software", "")
    except (OSError, ValueError, csv.Error):
        return False
    return file.name == PAGE


def _first_bytes(file: Path) -> bytes:
    with file.open("rb") as content:
        return content.read(2**14)
