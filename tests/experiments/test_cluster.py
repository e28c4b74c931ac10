"""A real Ray cluster of two nodes on loopback, and a stand-in for those that one machine cannot hold."""

import json
import os
import secrets
import socket
import sys
from concurrent.futures import Future
from pathlib import Path
from unittest import mock

import psutil
import pytest
from helpers import assert_same_state, background, cli, cli_json, has_metrics, metrics_of, wait_until
from test_experiments import LONG, job, planned

from whyrl.experiments.executors import nodes
from whyrl.experiments.executors.nodes import Driver


@pytest.fixture
def cluster(monkeypatch):
    for name in ("RAY_USAGE_STATS_ENABLED", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"):
        monkeypatch.setenv(name, "0")
    monkeypatch.setenv("RAY_AUTH_MODE", "token")
    monkeypatch.setenv("RAY_AUTH_TOKEN", secrets.token_hex(32))
    from ray.cluster_utils import Cluster

    node = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 80 * 2**20}
    quick = {"health_check_period_ms": 500, "health_check_initial_delay_ms": 0}
    started = Cluster(
        initialize_head=True, head_node_args=node | {"include_dashboard": False, "_system_config": quick}
    )
    second = started.add_node(**node)
    monkeypatch.delenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER")
    yield started, second
    started.shutdown()


@pytest.mark.skipif(os.name != "posix", reason="Ray's clusters of several nodes")
@pytest.mark.usefixtures("in_this_process")
def test_results_equal_local_ones_though_a_node_is_killed(cluster, monkeypatch):
    started, second = cluster
    data = LONG | {"steps": 30_000}
    runs, games = planned(data), ["tournament", "tictactoe", "random", "first", "mcts:5", "--games=6"]
    Path("safetensors.py").write_text(f"open({str(Path('imported').resolve())!r}, 'w').close()")
    monkeypatch.setenv("PYTHONSAFEPATH", "1")  # so that `python -m whyrl` is as the `whyrl` command is

    with background(*job(data), "--ray", started.address, "--json") as process:
        wait_until(lambda: all(has_metrics(run["run"]) for run in runs) or process.poll() is not None)
        assert all(max(metrics_of(run["run"], "updates")) < 30_000 for run in runs), process.stderr.read()
        for child in psutil.Process(second.all_processes["raylet"][0].process.pid).children(recursive=True):
            child.kill()
        started.remove_node(second, allow_graceful=False)
        output, errors = process.communicate(timeout=240)
    with background(*games, "--ray", started.address, "--json") as process:
        assert json.loads(process.communicate(timeout=240)[0]) == cli_json(*games)

    assert not Path("imported").exists()
    assert [run["status"] for run in json.loads(output)["runs"]] == ["finished"] * 2, errors
    assert sorted(Path(run["run"], "log.txt").read_text().count("Training ppo") for run in runs) == [1, 2]
    for run, local in zip(runs, cli_json(*job(data), "--out=local")["runs"], strict=True):
        assert_same_state(run["run"], local["run"])


def test_an_address_where_nothing_listens_is_refused_at_once():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        result = cli(*job(LONG), "--ray", f"127.0.0.1:{unused.getsockname()[1]}")

    assert (result.exit_code, "No Ray cluster answers" in result.stderr) == (2, True)


def test_a_node_says_what_it_lacks(tmp_path):
    driver = Driver.here(readable=[tmp_path], probe=tmp_path)

    assert driver.inspect_node().fault == ""
    assert "does not share" in driver._replace(probe=tmp_path / "probe").inspect_node().fault
    assert "cannot see" in driver._replace(readable=[tmp_path / "plant.py"]).inspect_node().fault
    assert "not 0.0.1" in driver._replace(versions={"whyrl": "0.0.1"}).inspect_node().fault


class StandIn:
    """Ray, with nodes that have only `variables`. It keeps each run's request and variables."""

    def __init__(self, monkeypatch):
        self.resources, self.variables, self.runs = [], {}, []
        self.ray = mock.MagicMock(nodes=self.nodes, get=lambda ticket, timeout: ticket.future().result())
        self.ray.remote = lambda **_: (
            lambda function: mock.Mock(options=lambda **asked: self.task(function, asked))
        )
        self.ray.exceptions.RayError = self.ray.exceptions.TaskCancelledError = LookupError
        monkeypatch.setattr("whyrl.experiments.executors.cluster.import_extra", lambda *_, **__: self.ray)
        monkeypatch.setattr("whyrl.experiments.runner.train", self.train)
        monkeypatch.setattr(nodes, "_starting_variables", lambda: nodes._portable(self.variables))
        monkeypatch.setattr(sys, "path", list(sys.path))
        monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")

    def nodes(self):
        about = {"Alive": True, "NodeID": "0" * 56, "NodeManagerAddress": "stand-in"}
        return [about | {"Resources": resources} for resources in self.resources]

    def task(self, function, asked):
        def remote(*arguments):
            self.asked, future = asked, Future()
            with mock.patch.dict(os.environ, self.variables, clear=True):
                future.set_result(function(*arguments))
            return mock.Mock(future=lambda: future)

        return mock.Mock(remote=remote)

    def train(self, settings, **_):
        self.runs.append({**self.asked, "gpu": settings.get("gpu"), "variables": dict(os.environ)})


@pytest.fixture
def stand_in(monkeypatch):
    return StandIn(monkeypatch)


def test_each_run_asks_only_for_what_it_needs(stand_in):
    stand_in.resources = [{"CPU": 64}, {"CPU": 8, "GPU": 1}]
    variants = {"plain": {}, "wide": {"threads": 4, "gamma": 0.5}, "fast": {"gpu": 3, "gamma": 0.6}}

    cli(*job(LONG | {"variants": variants, "seeds": 4}), "--ray=auto")

    asked = [(run["num_cpus"], run["num_gpus"], run["gpu"]) for run in stand_in.runs]
    assert asked == [(1, 0, None), (4, 0, None), (1, 0.12, 0)] * 4


def test_a_cluster_scaled_to_zero_gets_its_work_and_a_node_that_joins_is_checked(
    stand_in, monkeypatch, caplog
):
    cli(*job(LONG), "--ray=auto")

    assert (len(stand_in.runs), "waits for one to join" in caplog.text) == (2, True)
    monkeypatch.setattr(nodes, "__version__", "0.0.1")
    assert "A node has whyrl 0.0.1" in cli(*job(LONG), "--ray=auto").stderr
    assert len(stand_in.runs) == 2


def test_the_shells_variables_reach_a_run_and_what_differs_is_said(stand_in, monkeypatch, caplog):
    stand_in.resources, stand_in.variables = [{"CPU": 2}], {"PATH": "/node", "WIND": "on", "PRICE": "1"}
    for name, value in {"PRICE": "7", "PLANT_API_KEY": "hush", "PLANT_URL": "db://me:hush@plant"}.items():
        monkeypatch.setenv(name, value)
    here = Driver.here
    monkeypatch.setattr(
        Driver,
        "here",
        lambda **given: (found := here(**given))._replace(versions=found.versions | {"torch": "0.1"}),
    )

    cli(*job(LONG), "--ray=auto")

    variables = stand_in.runs[0]["variables"]
    assert (variables["PRICE"], variables["PATH"], "hush" in str(variables) + caplog.text) == (
        "7",
        "/node",
        False,
    )
    assert [caplog.text.count(text) for text in ("and not 0.1", "(WIND)", "PLANT_API_KEY, PLANT_URL")] == [
        1
    ] * 3
