"""Used as a library, whyrl leaves its host process alone."""

import ctypes
import os
import subprocess
import sys
from pathlib import Path

import probes
import pytest
from helpers import SAMPLES, TINY, train_tiny

import whyrl
from whyrl.catalog.environments import find_environment

LAZY_IMPORT = """
def make():
    import {neighbour}

    return {neighbour}.Walk()
"""

UNGUARDED_SCRIPT = f"""
import os, sys, whyrl

main, path, safe_path = sys.modules["__main__"], list(sys.path), os.environ.get("PYTHONSAFEPATH")
main_at_process_starts = []

def record_main(frame, event, function):
    if event == "c_call" and function.__name__ in ("fork_exec", "CreateProcess"):
        main_at_process_starts.append(sys.modules["__main__"])

print("the script runs")
settings = {TINY["ppo"] | {"workers": 1}}
sys.setprofile(record_main)
from whyrl.system.processes import start_worker
start_worker(int).join()
sys.setprofile(None)
print(whyrl.train("ppo", "envs/plant.py:make", steps=64, settings=settings, progress=False).steps)
assert main_at_process_starts and all(module is main for module in main_at_process_starts)
assert (sys.modules["__main__"], sys.path, os.environ.get("PYTHONSAFEPATH")) == (main, path, safe_path)
"""


def write_env_with_a_neighbour(folder, neighbour):
    """Write FOLDER/plant.py, which imports a module beside it only when the environment is made."""
    Path(folder).mkdir(exist_ok=True)
    Path(folder, f"{neighbour}.py").write_text(SAMPLES.read_text())
    Path(folder, "plant.py").write_text(LAZY_IMPORT.format(neighbour=neighbour))


def test_training_on_images_does_not_tune_the_allocator(monkeypatch):
    loaded, load = [], ctypes.CDLL
    monkeypatch.setattr(
        ctypes, "CDLL", lambda *args, **kwargs: loaded.append(load(*args, **kwargs)) or loaded[-1]
    )

    train_tiny("ppo", probes.CueInAnImage, steps=64)

    # A library object caches each function that has been looked up in it.
    assert not any("mallopt" in vars(library) for library in loaded)


def test_rendering_leaves_the_hosts_display_and_sound_drivers_alone(monkeypatch):
    for name in ("SDL_VIDEODRIVER", "SDL_AUDIODRIVER"):
        monkeypatch.delenv(name, raising=False)

    env = find_environment("CartPole-v1", {}).make(render=True)
    env.reset(seed=0)
    frame = env.render()
    env.close()

    assert frame.shape == (400, 600, 3)
    assert not {"SDL_VIDEODRIVER", "SDL_AUDIODRIVER"} & os.environ.keys()


def test_a_file_imports_its_neighbours_during_a_call_and_sys_path_is_restored():
    write_env_with_a_neighbour("envs", "neighbour_of_a_file")
    path = list(sys.path)

    run = train_tiny("ppo", "envs/plant.py:make", steps=64)
    assert sys.path == path

    for call in (whyrl.evaluate, lambda run: whyrl.resume(run, steps=128, progress=False)):
        del sys.modules["neighbour_of_a_file"]
        call(run)
        assert sys.path == path


def test_sys_path_is_restored_after_a_package_in_the_current_folder_and_after_an_error():
    write_env_with_a_neighbour("local_package", "unused")
    Path("local_package/__init__.py").touch()
    Path("broken.py").write_text("raise ValueError('not today')")
    path = list(sys.path)

    assert len(whyrl.evaluate("random", "local_package.unused:Walk", episodes=2).returns) == 2
    with pytest.raises(whyrl.InputError, match="not today"):
        whyrl.evaluate("random", "broken.py:Env")

    assert sys.path == path


def test_workers_start_from_an_unguarded_script_without_swapping_or_rerunning_main():
    write_env_with_a_neighbour("envs", "neighbour")
    Path("script.py").write_text(UNGUARDED_SCRIPT)

    result = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True, timeout=240)

    assert (result.returncode, result.stdout.splitlines()) == (0, ["the script runs", "64"]), result.stderr
