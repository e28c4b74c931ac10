"""A real Ray cluster of two nodes on loopback, and a fake Ray for clusters that one machine cannot hold."""

import json
import os
import socket
import sys
from concurrent.futures import Future
from pathlib import Path
from unittest import mock

import psutil
import pytest
from helpers import assert_same_state, background, cli, cli_json, has_metrics, metrics_of, wait_until
from sample_jobs import LONG_JOB, planned_runs, write_job

from whyrl.training.cluster import nodes
from whyrl.training.cluster.nodes import DriverEnvironment


@pytest.mark.skipif(os.name != "posix", reason="Ray's clusters of several nodes")
@pytest.mark.usefixtures("in_this_process")
@pytest.mark.slow
def test_results_equal_local_ones_even_if_a_node_is_killed(cluster, monkeypatch):
    ray_cluster, second_node = cluster
    data = LONG_JOB | {"steps": 30_000}
    runs, games = planned_runs(data), ["tournament", "tictactoe", "random", "first", "mcts:5", "--games=6"]
    Path("safetensors.py").write_text(f"open({str(Path('imported').resolve())!r}, 'w').close()")
    monkeypatch.setenv("PYTHONSAFEPATH", "1")  # so that `python -m whyrl` is as the `whyrl` command is

    with background(*write_job(data), "--ray", ray_cluster.address, "--json") as process:
        wait_until(lambda: all(has_metrics(run["run"]) for run in runs) or process.poll() is not None)
        assert all(max(metrics_of(run["run"], "updates")) < 30_000 for run in runs), process.stderr.read()
        for child in psutil.Process(second_node.all_processes["raylet"][0].process.pid).children(
            recursive=True
        ):
            child.kill()
        ray_cluster.remove_node(second_node, allow_graceful=False)
        output, errors = process.communicate(timeout=240)
    with background(*games, "--ray", ray_cluster.address, "--json") as process:
        assert json.loads(process.communicate(timeout=240)[0]) == cli_json(*games)

    assert not Path("imported").exists()
    assert [run["status"] for run in json.loads(output)["runs"]] == ["finished"] * 2, errors
    assert sorted(Path(run["run"], "log.txt").read_text().count("Training ppo") for run in runs) == [1, 2]
    for run, local in zip(runs, cli_json(*write_job(data), "--out=local")["runs"], strict=True):
        assert_same_state(run["run"], local["run"])


def test_an_address_where_nothing_listens_is_refused_at_once():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        result = cli(*write_job(LONG_JOB), "--ray", f"127.0.0.1:{unused.getsockname()[1]}")

    assert result.exit_code == 2
    assert "No Ray cluster answers" in result.stderr


def test_a_node_reports_a_missing_folder_file_or_version(tmp_path):
    driver = DriverEnvironment.capture(readable=[tmp_path], marker=tmp_path)

    assert driver.inspect_node().error == ""
    assert "does not share" in driver._replace(marker=tmp_path / "missing").inspect_node().error
    assert "cannot see" in driver._replace(readable=[tmp_path / "plant.py"]).inspect_node().error
    assert "not 0.0.1" in driver._replace(versions={"whyrl": "0.0.1"}).inspect_node().error


class FakeRay:
    """Ray, whose nodes have only the environment `variables`. It records each run's request and variables."""

    def __init__(self, monkeypatch):
        self.resources, self.variables, self.runs = [], {}, []
        self.ray = mock.MagicMock(
            nodes=self.nodes, get=lambda object_ref, timeout: object_ref.future().result()
        )
        self.ray.remote = lambda **_: (
            lambda function: mock.Mock(options=lambda **requested: self.task(function, requested))
        )
        self.ray.exceptions.RayError = self.ray.exceptions.TaskCancelledError = LookupError
        for module in ("experiments.executors.cluster", "training.cluster.connection"):
            monkeypatch.setattr(f"whyrl.{module}.import_extra", lambda *_, **__: self.ray)
        monkeypatch.setattr("whyrl.experiments.runner.train", self.train)
        monkeypatch.setattr(nodes, "_initial_variables", lambda: nodes._portable_variables(self.variables))
        monkeypatch.setattr(sys, "path", list(sys.path))
        monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")

    def nodes(self):
        node = {"Alive": True, "NodeID": "0" * 56, "NodeManagerAddress": "fake"}
        return [node | {"Resources": resources} for resources in self.resources]

    def task(self, function, requested):
        def remote(*arguments):
            self.requested, future = requested, Future()
            with mock.patch.dict(os.environ, self.variables, clear=True):
                future.set_result(function(*arguments))
            return mock.Mock(future=lambda: future)

        return mock.Mock(remote=remote)

    def train(self, settings, **_):
        self.runs.append({**self.requested, "gpu": settings.get("gpu"), "variables": dict(os.environ)})


@pytest.fixture
def fake_ray(monkeypatch):
    return FakeRay(monkeypatch)


def test_each_run_requests_only_the_cores_and_gpu_that_it_needs(fake_ray):
    fake_ray.resources = [{"CPU": 64}, {"CPU": 8, "GPU": 1}]
    variants = {"plain": {}, "wide": {"threads": 4, "gamma": 0.5}, "fast": {"gpu": 3, "gamma": 0.6}}

    cli(*write_job(LONG_JOB | {"variants": variants, "seeds": 4}), "--ray=auto")

    requested = [(run["num_cpus"], run["num_gpus"], run["gpu"]) for run in fake_ray.runs]
    assert requested == [(1, 0, None), (4, 0, None), (1, 0.12, 0)] * 4


def test_a_cluster_scaled_to_zero_gets_its_work_and_a_node_that_joins_is_checked(
    fake_ray, monkeypatch, caplog
):
    cli(*write_job(LONG_JOB), "--ray=auto")

    assert (len(fake_ray.runs), "waits for one to join" in caplog.text) == (2, True)
    monkeypatch.setattr(nodes, "__version__", "0.0.1")
    assert "A node has whyrl 0.0.1" in cli(*write_job(LONG_JOB), "--ray=auto").stderr
    assert len(fake_ray.runs) == 2


def test_the_shells_variables_reach_a_run_and_differences_are_reported_once(fake_ray, monkeypatch, caplog):
    fake_ray.resources, fake_ray.variables = [{"CPU": 2}], {"PATH": "/node", "WIND": "on", "PRICE": "1"}
    for name, value in {"PRICE": "7", "PLANT_API_KEY": "hush", "PLANT_URL": "db://me:hush@plant"}.items():
        monkeypatch.setenv(name, value)
    capture = DriverEnvironment.capture

    def capture_with_other_torch(**arguments):
        driver = capture(**arguments)
        return driver._replace(versions=driver.versions | {"torch": "0.1"})

    monkeypatch.setattr(DriverEnvironment, "capture", capture_with_other_torch)

    cli(*write_job(LONG_JOB), "--ray=auto")

    variables = fake_ray.runs[0]["variables"]
    assert (variables["PRICE"], variables["PATH"]) == ("7", "/node")
    assert "hush" not in str(variables) + caplog.text
    for difference in ("and not 0.1", "(WIND)", "PLANT_API_KEY, PLANT_URL"):
        assert caplog.text.count(difference) == 1
