"""A real Ray cluster of two nodes on loopback."""

import json
import os
import secrets
import socket
from pathlib import Path

import psutil
import pytest
from helpers import assert_same_state, background, cli, cli_json, has_metrics, metrics_of, wait_until
from test_experiments import LONG, job, planned

from whyrl.experiments.cluster import _look_around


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
def test_results_equal_local_ones_though_a_node_is_killed(cluster):
    started, second = cluster
    data = LONG | {"steps": 30_000}
    runs, games = planned(data), ["tournament", "tictactoe", "random", "first", "mcts:5", "--games=6"]

    with background(*job(data), "--ray", started.address, "--json") as process:
        wait_until(lambda: all(has_metrics(run["run"]) for run in runs) or process.poll() is not None)
        assert all(max(metrics_of(run["run"], "updates")) < 30_000 for run in runs), process.stderr.read()
        for child in psutil.Process(second.all_processes["raylet"][0].process.pid).children(recursive=True):
            child.kill()
        started.remove_node(second, allow_graceful=False)
        output, errors = process.communicate(timeout=240)
    with background(*games, "--ray", started.address, "--json") as process:
        assert json.loads(process.communicate(timeout=240)[0]) == cli_json(*games)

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
    from whyrl import __version__

    assert _look_around(tmp_path, [tmp_path], __version__) == ""
    assert "does not share" in _look_around(tmp_path / "probe", [], __version__)
    assert "cannot see" in _look_around(None, [tmp_path / "plant.py"], __version__)
    assert "not 0.0.1" in _look_around(None, [], "0.0.1")
