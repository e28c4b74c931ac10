"""Run folders that release 0.1.0 wrote in format 1, which every later release must open whole.

They are never made anew. `resumed/` holds the policies that 0.1.0 itself reached by resuming them.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, cli_json, record_of, state_of

import whyrl
from whyrl.catalog.algorithms import ALGORITHMS
from whyrl.runs.folder import RunFolder, versions
from whyrl.runs.format_1_names import RENAMED_SETTINGS
from whyrl.runs.metrics import read_metrics
from whyrl.runs.migrations import migrate_array_name, migrate_settings
from whyrl.runs.tensor_files import read_arrays

RELEASED = ROOT / "tests/format_1"
ANSWERS = json.loads((RELEASED / "answers.json").read_text())


def copy_run(name):
    shutil.copytree(RELEASED / name, "run")
    # Only whyrl's own version differs.
    Path("run/run.json").write_text(
        json.dumps(record_of("run") | {"versions": versions() | {"whyrl": "0.1.0"}})
    )


def test_every_algorithm_of_the_release_has_a_released_run():
    assert {record_of(RELEASED / name)["settings"]["algorithm"] for name in ANSWERS} == set(ALGORITHMS) - {
        "sac",
        "bc",
        "iql",
    }


@pytest.mark.parametrize("name", ANSWERS)
def test_a_released_run_gives_the_same_value_and_resumes_to_the_same_weights(name):
    copy_run(name)
    expected = ANSWERS[name]

    agent = whyrl.load("run")
    outputs = agent.inspect(np.resize(expected["observation"], agent.observation_space.shape))
    resumed = whyrl.resume("run", progress=False)

    assert outputs.get("network_value", outputs["value"]) == pytest.approx(expected["value"], abs=1e-4)
    assert (resumed.status, resumed.steps, resumed.exact) == ("finished", 256, False)
    assert [run["status"] for run in cli_json("report", "run")["runs"]] == ["finished"]
    if name != "dqn-pixels":  # Atari begins new games.
        weights, _ = read_arrays(Path("run/policies/latest.safetensors"))
        released_weights, _ = read_arrays(RELEASED / f"resumed/{name}.safetensors")
        assert weights.keys() == released_weights.keys()
        for key, array in weights.items():  # Another processor may round differently.
            np.testing.assert_allclose(array, released_weights[key], rtol=1e-4, atol=1e-5, err_msg=key)


def test_a_released_atari_run_keeps_its_protocol_although_the_preset_has_sticky_actions():
    copy_run("dqn-pixels")
    saved = migrate_settings(record_of("run")["settings"], 1)
    settings = {key: value for key, value in saved.items() if key not in ("algorithm", "env", "temperature")}

    run = whyrl.train("dqn", "atari:breakout", settings=settings, out="run", resume=True, progress=False)

    assert "sticky" not in record_of("run")["settings"]["env_args"]
    assert "no sticky actions" in whyrl.evaluate(run, episodes=1).caveat


def test_a_released_replay_of_frames_is_read_in_place_under_its_new_names():
    path = RELEASED / "dqn-pixels/checkpoint.safetensors"
    expected, _ = read_arrays(path)
    name = "training/agent/replay/frames/ring/pages/rows"
    buffer = np.zeros((len(expected[name]) + 2**16, *expected[name].shape[1:]), expected[name].dtype)

    arrays, _ = read_arrays(path, into={name: buffer})

    assert np.shares_memory(arrays[name], buffer)
    assert expected[name].any()
    np.testing.assert_array_equal(arrays[name], expected[name])


def test_a_replay_of_one_hot_observations_is_converted_to_indices():
    copy_run("dqn-discrete")
    name = "training/agent/replay/table/final_obs"
    one_hot = state_of("run")[name]

    assert whyrl.resume("run", steps=192, progress=False).steps == 192
    assert state_of("run")[name][:128, 0].tolist() == (one_hot.argmax(1) + 1).tolist()
    assert record_of("run")["format_version"] == 2


def test_live_changes_and_metrics_follow_a_renamed_setting():
    copy_run("causal-ppo")
    record = record_of("run")
    record["settings"]["changes"] = [{"step": 128, "settings": {"caution": 0.25}}]
    Path("run/run.json").write_text(json.dumps(record))

    whyrl.resume("run", progress=False)

    settings, _ = RunFolder(Path("run")).read()
    assert settings.changes[0].settings == {"terminal_penalty_scale": 0.25}
    rows = list(read_metrics(Path("run/metrics.jsonl"), having="loss"))
    assert (rows[0]["terminal_penalty_scale"], rows[-1]["terminal_penalty_scale"]) == (1, 0.25)


def test_every_renamed_setting_exists_under_its_new_name_only():
    names = {name for algorithm in ALGORITHMS.values() for name in algorithm.settings.model_fields}

    assert set(RENAMED_SETTINGS.values()) <= names
    assert names.isdisjoint(RENAMED_SETTINGS)


def test_the_parameter_names_of_a_users_encoder_are_not_migrated():
    name = "network/module/encoder.module.entry.body.memory.weight"

    assert migrate_array_name(name, 1) == name


def test_words_that_reached_a_constructor_as_text_still_do():
    old = {"env": "/plant.py:Plant", "env_args": {"mode": "off", "name": "a"}, "encoder_args": {"bias": "no"}}

    assert migrate_settings(old, 1) == old | {
        "max_items": 64,
        "final_episodes": None,
        "env_args": {"mode": "str:off", "name": "a"},
        "encoder_args": {"bias": "str:no"},
    }
