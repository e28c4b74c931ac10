import pytest


@pytest.fixture(autouse=True)
def private_folders(tmp_path, tmp_path_factory, monkeypatch):
    """No test sees the developer's list of trusted code or display, or writes into the checkout."""
    monkeypatch.setenv("WHYRL_HOME", str(tmp_path_factory.mktemp("home")))
    monkeypatch.delenv("DISPLAY", raising=False)
    monkeypatch.chdir(tmp_path)
