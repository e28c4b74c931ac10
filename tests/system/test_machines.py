"""Machines with no home folder, terminals that know only ASCII, and the signals of schedulers."""

import io
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import new_process, record_of, tiny_flags, train_tiny

import whyrl
from whyrl.system import caches
from whyrl.system.home import data_dir
from whyrl.training.loggers.tensorboard_writer import TensorBoardWriter
from whyrl.training.loop import TrainingLoop
from whyrl.viz.progress import ProgressDisplay

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and owners")


@posix_only
@pytest.mark.parametrize("first_import", ["whyrl", "numba"])
def test_kernels_compile_in_a_read_only_install_with_no_home(first_import, tmp_path):
    shutil.copytree(Path(whyrl.__file__).parent, "whyrl", ignore=shutil.ignore_patterns("__pycache__", "zoo"))
    for package in Path("whyrl").rglob("__init__.py"):
        package.with_name("__pycache__").touch()  # A file in the way stops even root.
    variables = {"HOME": os.devnull, "TMPDIR": str(tmp_path), "PYTHONPATH": str(tmp_path)}
    code = f"import {first_import}, whyrl.rollout.collector, matplotlib; print(matplotlib.get_cachedir())"

    result = subprocess.run([sys.executable, "-c", code], env=variables, capture_output=True, text=True)

    private = tmp_path.resolve() / f"whyrl-{os.getuid()}"
    assert (result.stderr, result.stdout.strip()) == ("", str(private / "matplotlib"))
    assert list(private.glob("numba/*/collector.*.nbi"))


@posix_only
@pytest.mark.parametrize("fault", ["open to all", "a link", "another's"])
def test_a_temporary_folder_that_others_can_write_to_is_not_used(fault, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(caches, "_TEMPORARY", ())
    folder = Path(caches.private_temporary_folder())
    if fault == "open to all":
        folder.chmod(0o777)
    elif fault == "a link":
        folder.symlink_to(folder.rename("elsewhere"))
    else:
        monkeypatch.setattr(os, "getuid", lambda other=os.getuid() + 1: other)  # noqa: B008

    assert caches.private_temporary_folder() is None


@posix_only
@pytest.mark.parametrize("data_folder", ["~/.local/share/whyrl", f"{os.devnull}/whyrl"])
def test_with_no_home_the_users_data_is_never_in_the_current_folder(data_folder, tmp_path, monkeypatch):
    monkeypatch.delenv("WHYRL_HOME")
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temporary"))
    monkeypatch.setattr("platformdirs.user_data_dir", lambda _: data_folder)

    assert data_dir().is_relative_to(tmp_path / "temporary")


def test_importing_the_package_loads_nothing_that_the_current_folder_could_supply():
    code = "import importlib, os, sys; old = set(sys.modules); import whyrl; print(*set(sys.modules) - old)"
    variables = os.environ | {"PYTHONPATH": str(Path(whyrl.__file__).parent.parent)}

    loaded = subprocess.check_output([sys.executable, "-S", "-c", code], env=variables, text=True).split()

    assert {name.partition(".")[0] for name in loaded} == {"whyrl"}


def test_a_command_takes_and_prints_an_accent_in_an_ascii_locale():
    Path("pôle.py").write_text("import gymnasium\ndef make(): return gymnasium.make('CartPole-v1')")
    flags = ["--steps", 64, "--out", "café", *tiny_flags("ppo")]
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONIOENCODING": "ascii:strict"}

    result = new_process("train", "ppo", "pôle.py:make", *flags, env=os.environ | locale)

    assert result.returncode == 0, result.stderr
    assert record_of("café")["settings"]["env"].endswith("pôle.py:make")
    assert result.stdout.isascii()
    assert "p\\xf4le.py" in result.stdout


@pytest.mark.parametrize("is_terminal", [False, True])
def test_progress_prints_an_accent_on_an_ascii_stream(is_terminal, monkeypatch):
    monkeypatch.setenv("COLUMNS", "30")
    monkeypatch.setenv("TERM", "xterm")
    stream = io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True)
    stream.isatty = lambda: is_terminal
    display = ProgressDisplay(stream)

    display.print("in café")
    display.advance("thé" + " too long for the line" * 3, 0.5)
    display.close()

    assert b"in caf\\xe9" in stream.buffer.getvalue()
    assert b"th\\xe9" in stream.buffer.getvalue()


@posix_only
@pytest.mark.parametrize("name", ["SIGHUP", "SIGUSR1"])
@pytest.mark.parametrize("is_ignored", [False, True])
def test_a_hang_up_or_a_schedulers_warning_saves_unless_it_is_ignored(name, is_ignored, monkeypatch):
    number, run = getattr(signal, name), TrainingLoop.run
    monkeypatch.setattr(TrainingLoop, "run", lambda loop: signal.raise_signal(number) or run(loop))
    handler = signal.SIG_IGN if is_ignored else lambda *_: pytest.fail("by default this would kill the run")
    original = signal.signal(number, handler)
    try:
        status = train_tiny("ppo", "cartpole", steps=128).status
    except whyrl.Interrupted:
        status = "interrupted"
    finally:
        restored = signal.signal(number, original)

    assert status == record_of("run")["status"] == ("finished" if is_ignored else "interrupted")
    assert restored is handler


@pytest.mark.parametrize(
    ("values", "count"),
    [([0.3, 0.1 + 0.2], 2), ([1e20, 1e20], 2), ([0.0], 1), ([-np.inf, 1, np.nan, 2], 2), (range(60), 60)],
)
def test_a_histogram_counts_every_finite_value(values, count, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    writer = TensorBoardWriter(tmp_path / "events", step=0)
    writer.add(1, {}, {"reward": np.array(values, float), "none": np.array([np.nan])})
    writer.close()

    (event,) = EventAccumulator(str(tmp_path / "events")).Reload().Histograms("reward")
    assert sum(event.histogram_value.bucket) == event.histogram_value.num == count
