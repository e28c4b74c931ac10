import os

import pytest

# Every core has a test worker, so a library's second thread would only spin. New processes inherit these.
os.environ |= {"OMP_NUM_THREADS": "1", "OMP_WAIT_POLICY": "PASSIVE"}

DRAWING_TESTS = ("test_cli", "test_discovery", "test_evaluation", "test_run_folder")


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
        for plot in ("whyrl.training.lifecycle.draw_curve", "whyrl.runs.causal_files.draw_graph"):
            monkeypatch.setattr(plot, lambda path, **_: path.touch())
