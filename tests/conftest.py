"""Fixtures that isolate every test and keep tiny runs quick."""

import gc
import importlib.util
import os
import re
import secrets
import shutil
from concurrent.futures import Future

import pytest

# Every core has a test worker, so a library's second thread would only spin. New processes inherit these.
os.environ |= {"OMP_NUM_THREADS": "1", "OMP_WAIT_POLICY": "PASSIVE"}
for name in [name for name in os.environ if name.startswith("SLURM_") or name == "WHYRL_CORES"]:
    del os.environ[name]

gc.set_threshold(100_000, 50, 100)  # as the command does, since full collections take a tenth of the time

TESTS_OF_PLOTS = ("test_cli", "test_discovery", "test_evaluation", "test_run_folder")


def pytest_collection_modifyitems(items):
    """Skip tests with Box2D or LunarLander in their id if Box2D, which lacks some wheels, is missing."""
    if importlib.util.find_spec("Box2D") is None:
        for item in items:
            if re.search("box2d|lunar_?lander", item.name, re.IGNORECASE):
                item.add_marker(pytest.mark.skip(reason="Box2D is not installed"))


@pytest.fixture(autouse=True)
def private_folders(tmp_path, tmp_path_factory, monkeypatch):
    """Hide the developer's trusted code and display from each test, and run it in an empty folder."""
    monkeypatch.setenv("WHYRL_HOME", str(tmp_path_factory.mktemp("home")))
    monkeypatch.delenv("DISPLAY", raising=False)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def blank_plots(request, monkeypatch):
    """Write empty files in place of a run's final plots, which take half the time of a tiny run."""
    if request.module.__name__ not in TESTS_OF_PLOTS:
        for plot in (
            "whyrl.training.loggers.learning_curve.draw_curve",
            "whyrl.runs.causal_files.draw_graph",
        ):
            monkeypatch.setattr(plot, lambda path, **_: path.touch())


@pytest.fixture(autouse=True)
def short_final_scores(request, monkeypatch):
    """Play one round for a run's final score, since a hundred episodes take longer than a tiny run."""
    if request.module.__name__ != "test_scores":
        monkeypatch.setattr("whyrl.training.evaluator._FINAL_EPISODES", 1)


@pytest.fixture(autouse=True)
def no_baselines(request, monkeypatch):
    """Measure baselines only where `baseline_steps` asks for them, since they take longer than a tiny run."""
    if request.module.__name__ != "test_baselines":
        monkeypatch.setattr("whyrl.evaluation.baselines._MAX_STEPS", 0)


@pytest.fixture(autouse=True)
def no_waiting_for_the_disk(request, monkeypatch):
    """Skip fsync, which matters only in a power cut, and which a tiny run calls dozens of times."""
    if request.module.__name__ != "test_file_systems":
        monkeypatch.setattr(os, "fsync", lambda descriptor: None)


@pytest.fixture
def in_this_process(monkeypatch):
    """Run an experiment's jobs in the test's own process, since workers take seconds to start."""

    def submit(self, slot, work, item):
        future = Future()
        future.set_result(work(item))
        return future

    monkeypatch.setattr("whyrl.experiments.executors.local.LocalExecutor.submit", submit)


@pytest.fixture
def browser():
    """Headless Chromium, which contacts nothing by itself."""
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if not program and not os.environ.get("CI"):
        pytest.skip("Chromium is not installed")
    from playwright.sync_api import sync_playwright

    offline = [f"--disable-{part}" for part in ("background-networking", "component-update", "sync", "quic")]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=offline)


@pytest.fixture
def page(browser):
    """A tab with no network."""
    return browser.new_page(offline=True)


@pytest.fixture
def cluster(monkeypatch):
    for name in ("RAY_USAGE_STATS_ENABLED", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"):
        monkeypatch.setenv(name, "0")
    monkeypatch.setenv("RAY_AUTH_MODE", "token")
    monkeypatch.setenv("RAY_AUTH_TOKEN", secrets.token_hex(32))
    from ray.cluster_utils import Cluster

    node = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 80 * 2**20}
    fast_health_checks = {"health_check_period_ms": 500, "health_check_initial_delay_ms": 0}
    ray_cluster = Cluster(
        initialize_head=True,
        head_node_args=node | {"include_dashboard": False, "_system_config": fast_health_checks},
    )
    second_node = ray_cluster.add_node(**node)
    monkeypatch.delenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER")
    yield ray_cluster, second_node
    ray_cluster.shutdown()
