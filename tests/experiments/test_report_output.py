"""A report replaces its own earlier files, and no others."""

import shutil
from pathlib import Path

import pytest
from fake_runs import fake_run
from helpers import cli, cli_json

from whyrl.core.errors import InputError
from whyrl.experiments.report.output import ReportFolder

OLD_REPORT = Path(__file__).parents[1] / "report_0_1"


def contents(folder):
    return {file.name: file.read_bytes() for file in Path(folder).iterdir()}


@pytest.mark.parametrize("name", ["summary.csv", "report.html", "curves-1.png", ".whyrl-report.json"])
def test_a_file_that_whyrl_did_not_write_is_kept(name):
    fake_run("run", 1)
    Path("paper").mkdir()
    Path("paper", name).write_text("my,own\n")

    result = cli("report", "run", "--out=paper")

    assert result.exit_code == 2
    assert name in result.stderr
    assert contents("paper") == {name: b"my,own\n"}


def test_a_report_replaces_its_own_files_unless_they_were_edited():
    ReportFolder(Path("out"), pdf=True).write({"summary.csv": b"1", "effects.csv": b"2", "iqm.pdf": b"3"})
    Path("out/notes.txt").write_text("mine")

    again = ReportFolder(Path("out"), pdf=False)
    again.write({"summary.csv": b"4"})

    assert again.pdf
    assert contents("out").keys() == {"summary.csv", "notes.txt", ".whyrl-report.json"}
    Path("out/summary.csv").write_text("4, as I see it")
    with pytest.raises(InputError, match="edited"):
        ReportFolder(Path("out"), pdf=False)


def test_a_report_of_version_0_1_is_replaced_but_no_other_file_beside_it():
    fake_run("run", 123)
    for folder in ("run/report", "mixed"):
        shutil.copytree(OLD_REPORT, folder)
    Path("mixed/summary.csv").write_text("my,own\n")

    files = cli_json("report", "run")["files"]

    assert "123" in Path("run/report/summary.csv").read_text()
    assert {Path(file).name for file in files} >= contents(OLD_REPORT).keys()
    assert cli("report", "run", "--out=mixed").exit_code == 2


@pytest.mark.parametrize("out", ["file", "file/below"])
def test_an_unusable_output_path_is_refused_before_any_run_is_read(out, monkeypatch):
    fake_run("run", 1)
    Path("file").touch()
    monkeypatch.setattr(
        "whyrl.experiments.report.api.find_results", lambda _: pytest.fail("The runs were read.")
    )

    assert cli("report", "run", f"--out={out}").exit_code == 2
