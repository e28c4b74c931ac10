import importlib.util
import os
import re
import shutil
from concurrent.futures import Future

import pytest

# Every core has a test worker, so a library's second thread would only spin. New processes inherit these.
os.environ |= {"OMP_NUM_THREADS": "1", "OMP_WAIT_POLICY": "PASSIVE"}
for name in [name for name in os.environ if name.startswith("SLURM_") or name == "WHYRL_CORES"]:
    del os.environ[name]

DRAWING_TESTS = ("test_cli", "test_discovery", "test_evaluation", "test_run_folder")


def pytest_collection_modifyitems(items):
    """Box2D has no wheel for some machines. A test that needs it names it, or LunarLander, in its id."""
    if importlib.util.find_spec("Box2D") is None:
        for item in items:
            if re.search("box2d|lunar_?lander", item.name, re.IGNORECASE):
                item.add_marker(pytest.mark.skip(reason="Box2D is not installed"))


@pytest.fixture(autouse=True)
def private_folders(tmp_path, tmp_path_factory, monkeypatch):
    """No test sees the developer's list of trusted code or display, or writes into the checkout."""
    monkeypatch.setenv("WHYRL_HOME", str(tmp_path_factory.mktemp("home")))
    monkeypatch.delenv("DISPLAY", raising=False)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def blank_plots(request, monkeypatch):
    """Its closing plots are half the time of a tiny run, and few tests look at them."""
    if request.module.__name__ not in DRAWING_TESTS:
        for plot in (
            "whyrl.training.loggers.learning_curve.draw_curve",
            "whyrl.runs.causal_files.draw_graph",
        ):
            monkeypatch.setattr(plot, lambda path, **_: path.touch())


@pytest.fixture(autouse=True)
def short_closing_scores(request, monkeypatch):
    """A hundred episodes take longer than a tiny run."""
    if request.module.__name__ != "test_scores":
        monkeypatch.setattr("whyrl.training.evaluator._FINAL_EPISODES", 1)


@pytest.fixture
def in_this_process(monkeypatch):
    """Workers take seconds to start, and most tests are not about them."""

    def submit(self, slot, work, item):
        future = Future()
        future.set_result(work(item))
        return future

    monkeypatch.setattr("whyrl.experiments.executors.local.LocalExecutor.submit", submit)


@pytest.fixture
def page():
    """A tab of headless Chromium, with no network."""
    browser = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if not browser and not os.environ.get("CI"):
        pytest.skip("Chromium is not installed")
    from playwright.sync_api import sync_playwright

    offline = [f"--disable-{part}" for part in ("background-networking", "component-update", "sync", "quic")]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=browser, args=offline).new_page(offline=True)
