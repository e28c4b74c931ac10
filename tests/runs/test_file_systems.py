"""Runs on file systems that are not a local Linux disk, and after kills."""

import errno
import os
import stat
from pathlib import Path

import pytest
from helpers import assert_same_state, cli, train_tiny

import whyrl
from whyrl.runs import files, tensor_files


@pytest.mark.parametrize(("only_folders", "code"), [(True, errno.EACCES), (False, errno.EINVAL)])
def test_training_finishes_on_a_file_system_that_cannot_sync(only_folders, code, monkeypatch):
    def fsync(descriptor):
        if not only_folders or stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(code, os.strerror(code))

    monkeypatch.setattr(os, "fsync", fsync)

    assert train_tiny("ppo", "cartpole", steps=64).status == "finished"


def test_on_windows_a_write_waits_for_a_reader_to_close_the_file(monkeypatch):
    refusals, replace = [PermissionError(errno.EACCES, "in use")] * 2, Path.replace

    def replace_unless_in_use(source, target):
        if refusals:
            raise refusals.pop()
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", replace_unless_in_use)
    with monkeypatch.context() as patch:
        patch.setattr(files.sys, "platform", "win32")
        files.write_bytes(Path("file"), b"new")

    assert (Path("file").read_bytes(), os.listdir()) == (b"new", ["file"])  # noqa: PTH208


def test_a_resume_removes_what_a_kill_left_half_written():
    train_tiny("ppo", "cartpole", steps=64)
    leftovers = [
        "policies/.step-7.safetensors.partial/.tmpAb12Cd",
        ".tmpAb12Cd",
        ".checkpoint.partial.safetensors",
    ]
    for name in (*leftovers, ".notes"):
        Path("run", name).parent.mkdir(exist_ok=True)
        Path("run", name).touch()

    whyrl.resume("run", steps=128, progress=False)

    assert {path.name for path in Path("run").rglob(".*")} - {".lock"} == {".notes"}


def test_a_run_whose_first_save_failed_resumes_from_its_beginning(monkeypatch):
    def disk_is_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(tensor_files, "save_file", disk_is_full)
        with pytest.raises(whyrl.RunError, match="No space"):
            train_tiny("ppo", "cartpole", steps=128)

    assert_same_state(whyrl.resume("run", progress=False), train_tiny("ppo", "cartpole", "other", steps=128))


@pytest.mark.parametrize("option", ["--video", "--chart"])
def test_eval_refuses_an_output_that_it_cannot_write_before_it_plays(option):
    Path("taken").touch()
    result = cli("eval", "missing-run", option, "taken/out.gif" if option == "--video" else "taken/out.png")

    assert (result.exit_code, "Cannot write to taken" in result.stderr) == (2, True)
