"""Jobs that whyrl 0.1 began, continued after their settings were renamed in the job file.

The folders in format_1/experiments are as that version wrote them, without logs, plots and the weights of
finished runs.
"""

import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from fake_runs import without_figures
from helpers import ROOT, cli, cli_json, record_of, state_of
from sample_jobs import planned_runs

from whyrl.experiments import runner
from whyrl.experiments.migrations import format_1_job
from whyrl.experiments.report.comparison import Comparison
from whyrl.experiments.report.sources import find_results

pytestmark = pytest.mark.usefixtures("in_this_process")


@pytest.fixture(autouse=True)
def old_jobs():
    shutil.copytree(ROOT / "tests/format_1/experiments", ".", dirs_exist_ok=True)
    for file in Path().glob("*.toml"):
        file.write_text(file.read_text().replace("copies", "num_envs").replace("memory", "rnn_hidden_size"))


@pytest.fixture
def trained(monkeypatch):
    """The names of the runs that have been trained or resumed."""
    names, train = [], runner.train

    def recording_train(out, **arguments):
        names.append(out.name)
        return train(out=out, **arguments)

    monkeypatch.setattr(runner, "train", recording_train)
    return names


def command(name):
    return ["experiment", "-c", f"{name}.toml", f"--out={name}"]


def record(name):
    return json.loads(Path(name, "experiment.json").read_text())


def listed_names(name):
    return [run["name"] for run in record(name)["runs"]]


def test_a_grid_keeps_its_finished_runs_and_resumes_the_rest(trained):
    names = listed_names("grid")

    runs = cli_json(*command("grid"))["runs"]

    assert [Path(run["run"]).name for run in runs] == listed_names("grid") == names
    assert [run["status"] for run in runs] == ["finished"] * 4
    assert trained == names[2:]
    assert record_of(runs[2]["run"])["migrated_from"] == 1
    assert cli_json(*command("grid"))["runs"] == runs
    pooled = Comparison(find_results([Path("grid")]).runs).summary()
    assert {row["setting"]: row["finished"] for row in pooled} == {"num_envs=2": 2, "num_envs=4": 2}


def test_runs_that_were_trained_by_the_printed_commands_keep_their_folders():
    names = listed_names("grid")
    Path("grid/experiment.json").unlink()  # --commands writes none.

    runs = cli_json(*command("grid"), "--dry-run")["runs"]

    assert [Path(run["run"]).name for run in runs[:3]] == names[:3]
    assert [run["status"] for run in runs] == ["finished", "finished", "unfinished", "not begun"]
    resume = shlex.split(runs[2]["command"])[1:]
    cli_json(*resume)
    cli_json(*(word for word in resume if not word.startswith("--out")), "--out=uninterrupted")
    resumed, uninterrupted = state_of(runs[2]["run"]), state_of("uninterrupted")
    weights = [name for name in uninterrupted if "/network/" in name]
    assert weights
    for name in weights:  # The first updates were rounded by another version, and perhaps another CPU.
        np.testing.assert_allclose(resumed[name], uninterrupted[name], atol=1e-5)


def test_a_finished_search_trains_nothing_though_it_sampled_a_point_twice(trained):
    old = record("finished-search")
    assert len(old["runs"]) - 1 < 9  # its trials

    for _ in range(2):
        result = cli_json(*command("finished-search"))

        assert trained == []
        assert result["search"] == old["search"] | {"best": {"num_envs": old["search"]["best"]["copies"]}}
        assert listed_names("finished-search") == [run["name"] for run in old["runs"]]


def test_an_interrupted_search_resumes_its_trial_and_samples_the_rest(trained):
    names = listed_names("interrupted-search")

    runs = cli_json(*command("interrupted-search"))["runs"]

    assert [Path(run["run"]).name for run in runs] == listed_names("interrupted-search")
    assert listed_names("interrupted-search") == [*names[:-1], *trained]
    assert trained[0] == names[-1]
    assert [run["status"] for run in runs] == ["finished"] * 8  # seven trials, and the best on a fresh seed


def test_a_tournament_is_not_played_again():
    results = json.loads(Path("tournament/tournament.json").read_text())

    assert cli_json(*command("tournament"))["tournament"] == results


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("grid", "rnn_hidden_size = 2", "rnn_hidden_size = 3"),
        ("finished-search", "high = 8", "high = 9"),
        ("interrupted-search", "num_envs = 2", "num_envs = 4"),
        ("tournament", "games = 3", "games = 4"),
    ],
)
def test_a_job_that_has_also_changed_is_refused(name, old, new):
    file = Path(f"{name}.toml")
    file.write_text(file.read_text().replace(old, new))

    result = cli(*command(name), "--dry-run")

    assert result.exit_code == 2
    assert "another job" in result.stderr


@without_figures
def test_a_report_shows_the_current_names():
    report = cli_json("report", "grid", "finished-search", "interrupted-search", "tournament")

    titles = " ".join(run["setting"] for run in report["runs"])
    assert set(re.findall(r"(\w+)=", titles)) == {
        "experiment",
        "num_envs",
        "learning_rate",
        "rnn_hidden_size",
        "stop_below_return",
    }
    assert sum(run["status"] == "finished" for run in report["runs"]) == 2 + 6 + 5
    assert len(report["tournaments"]) == 1


@pytest.mark.parametrize(
    ("flags", "old_flags"),
    [
        ("--set=num_envs=2 --env-arg num_envs=3", "--set=copies=2 --env-arg num_envs=3"),
        ("--set 'num_envs=2' --set env_args.num_envs=3", "--set 'copies=2' --set env_args.num_envs=3"),
        (["--set", "num_envs=2"], ["--set", "copies=2"]),
        ([], []),
    ],
)
def test_only_settings_get_their_old_names_back_in_flags(flags, old_flags):
    assert format_1_job({"settings": {}, "grid": {}, "flags": flags})["flags"] == old_flags


def test_flags_give_a_run_the_folder_name_that_version_0_1_gave_it():
    flags = "--steps 1e3 --minutes 5 --stop-at-return 475 --debug --lograte 10 --preset default"

    (run,) = planned_runs({"algorithm": "ppo", "env": "cartpole", "flags": flags})

    assert Path(run["run"]).name == "run-d41fe627-seed0"
