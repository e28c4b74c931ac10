"""The cores, threads and memory that a process may use."""

import math

import psutil
import pytest
from helpers import train_tiny

import whyrl
from whyrl.system import cgroups
from whyrl.system.cpu import usable_cores, usable_threads
from whyrl.system.memory import available_memory, require_memory

GIB = 2**30


@pytest.fixture(autouse=True)
def groups(tmp_path, monkeypatch):
    """Simulate a machine of 16 cores, and return a function that creates its control groups."""
    monkeypatch.setattr("loky.cpu_count", lambda: 16)
    monkeypatch.setattr(cgroups, "_PROCESS", tmp_path)
    monkeypatch.delenv("OMP_NUM_THREADS")

    def create(version, path, files, *, root="/"):
        filesystem = "cgroup2 cgroup2 rw" if version == 2 else "cgroup cgroup rw,cpu,cpuacct,memory"
        member = f"0::{path}" if version == 2 else f"5:cpuset:/other\n4:cpu,cpuacct,memory:{path}"
        (tmp_path / "cgroup").write_text(f"{member}\n")
        (tmp_path / "mountinfo").write_text(
            "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
            f"30 22 0:26 {root} {tmp_path / 'fs'} rw,nosuid shared:4 - {filesystem}\n"
        )
        for name, content in files.items():
            (tmp_path / "fs" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "fs" / name).write_text(f"{content}\n")

    return create


@pytest.mark.parametrize(
    ("variables", "cores", "threads"),
    [
        ({}, 16, 16),
        ({"OMP_NUM_THREADS": "3"}, 16, 3),
        ({"OMP_NUM_THREADS": " 4,2"}, 16, 4),
        ({"OMP_NUM_THREADS": "64"}, 16, 16),
        ({"OMP_NUM_THREADS": "0"}, 16, 16),
        ({"OMP_NUM_THREADS": "many"}, 16, 16),
        ({"SLURM_CPUS_ON_NODE": "8"}, 8, 8),
        ({"SLURM_CPUS_ON_NODE": "8", "SLURM_CPUS_PER_TASK": "2"}, 2, 2),
        ({"WHYRL_CORES": "5", "OMP_NUM_THREADS": "2"}, 5, 2),
    ],
)
def test_variables_limit_threads_and_cores_separately(variables, cores, threads, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)

    assert (usable_cores(), usable_threads()) == (cores, threads)


@pytest.mark.parametrize(
    ("version", "path", "root", "files", "cores"),
    [
        (2, "/", "/", {"cpu.max": "max 100000"}, 16),
        (2, "/", "/", {"cpu.max": "50000 100000"}, 1),
        (2, "/job/step", "/", {"job/cpu.max": "250000 100000", "job/step/cpu.max": "800000 100000"}, 3),
        (1, "/job", "/", {"job/cpu.cfs_quota_us": -1, "job/cpu.cfs_period_us": 100000}, 16),
        (1, "/job/step", "/", {"job/cpu.cfs_quota_us": 200000, "job/cpu.cfs_period_us": 50000}, 4),
        (1, "/docker/ab", "/docker/ab", {"cpu.cfs_quota_us": 200000, "cpu.cfs_period_us": 100000}, 2),
    ],
)
def test_the_tightest_cpu_quota_holds(version, path, root, files, cores, groups):
    groups(version, path, files, root=root)

    assert usable_cores() == cores


def test_a_container_sees_its_own_group_at_the_mount_point(groups):
    groups(1, "/docker/ab", {"memory.limit_in_bytes": 500, "memory.usage_in_bytes": 200}, root="/docker/ab")

    assert cgroups.free_memory() == 300


@pytest.mark.parametrize(
    ("version", "limit", "usage", "prefix"),
    [
        (2, "max", "current", ""),
        (2, "high", "current", ""),
        (1, "limit_in_bytes", "usage_in_bytes", "total_"),
    ],
)
def test_memory_that_a_group_uses_is_not_free_but_its_cache_is(version, limit, usage, prefix, groups):
    files = {
        f"job/memory.{limit}": 8 * GIB,
        f"job/memory.{usage}": 8 * GIB - 1000,
        "job/memory.stat": f"anon 7\n{prefix}active_file 200\n{prefix}inactive_file 30",
        f"job/step/memory.{limit}": 4 * GIB,
        f"job/step/memory.{usage}": GIB,
    }
    groups(version, "/job/step", files)

    require_memory(1230, what="This", fix="")
    with pytest.raises(whyrl.InputError, match="This needs"):
        require_memory(1231, what="This", fix="")


def test_no_control_groups_are_no_limit():
    assert cgroups.free_memory() == cgroups.cpu_quota() == math.inf


@pytest.mark.parametrize(("name", "cpus"), [("SLURM_MEM_PER_NODE", 1), ("SLURM_MEM_PER_CPU", 4)])
def test_a_slurm_job_has_only_the_memory_that_it_asked_for(name, cpus, monkeypatch):
    mebibytes = psutil.Process().memory_info().rss // 2**20 + 200
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "4")
    monkeypatch.setenv(name, str(mebibytes // cpus))

    assert available_memory() / 2**20 == pytest.approx(200, abs=20)


@pytest.mark.parametrize(("variable", "setting", "threads"), [("1", None, 1), ("2", None, 2), ("1", 2, 2)])
def test_a_wide_network_uses_all_the_threads_that_are_allowed(variable, setting, threads, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", variable)
    wide = {"hidden": [512, 512], "batch_size": 128, "rollout_steps": 32, "epochs": 1, "threads": setting}

    run = train_tiny("ppo", "cartpole", steps=128, **wide)

    assert whyrl.load(run).settings.threads == threads
