"""The files of a run: what they hold, who may write them, and what happens when they are damaged."""

import json
import shutil
from importlib import metadata
from pathlib import Path

import numpy as np
import probes
import pytest
import torch
from helpers import FOR_DISCRETE, cli, metrics_of, new_process, record_of, train_tiny
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import whyrl
from whyrl.core.state import capture, restore, stateful
from whyrl.core.version import FORMAT_VERSION
from whyrl.runs.folder import RunFolder
from whyrl.runs.tensor_files import read_arrays, read_header, write_arrays


def events_of(run):
    return EventAccumulator(
        str(Path(run) / "tensorboard"), size_guidance={"scalars": 0, "histograms": 0}
    ).Reload()


def test_a_run_folder_holds_its_record_metrics_checkpoint_and_policies():
    run = train_tiny("ppo", "cartpole", steps=6400, eval_every=320, kept_policies=4, learning_rate=0.01)

    files = sorted(
        path.relative_to(run.path).as_posix()
        for path in run.path.rglob("[!.]*.*")
        if "events" not in path.name
    )
    kept = [f"policies/step-{step:010d}.safetensors" for step in (1600, 3200, 4800, 6400)]
    assert files == [
        *("checkpoint.safetensors", "curve.png", "metrics.jsonl"),
        *("policies/best.safetensors", "policies/latest.safetensors", *kept, "run.json"),
    ]
    record = record_of(run)
    assert (record["format_version"], record["seed"], record["status"], record["steps"]) == (
        FORMAT_VERSION,
        0,
        "finished",
        6400,
    )
    assert record["versions"]["torch"] == metadata.version("torch")
    scores = metrics_of(run, "eval_return")
    assert len(scores) == 20
    assert whyrl.load(run).steps == max(scores, key=lambda step: (scores[step], step))
    assert {event.step: event.value for event in events_of(run).Scalars("eval_return")} == pytest.approx(
        scores
    )


def test_logged_returns_are_those_of_the_last_episodes():
    run = train_tiny("ppo", probes.TimeLimit, steps=640)

    assert set(metrics_of(run, "return").values()) == set(metrics_of(run, "episode_length").values()) == {5}
    assert metrics_of(run, "episodes")[640] == 128


@pytest.mark.parametrize(("algorithm", "detail"), [("ppo", "value_loss"), ("dqn", "td_loss")])
def test_debug_adds_losses_and_histograms_every_lograte_updates(algorithm, detail):
    plain, debug = (
        train_tiny(algorithm, "cartpole", "a"),
        train_tiny(algorithm, "cartpole", "b", debug=True, lograte=10),
    )

    updates = [row["updates"] for row in metrics_of(debug) if f"debug/{detail}" in row]
    assert updates == list(range(10, max(metrics_of(debug, "updates").values()) + 1, 10))
    assert any(tag.startswith("debug/gradients/") for tag in events_of(debug).Tags()["histograms"])
    assert events_of(plain).Tags()["histograms"] == []


@pytest.mark.parametrize("algorithm", FOR_DISCRETE)
def test_a_policy_file_works_without_its_run_and_keeps_its_normalizer_fixed(algorithm):
    run = train_tiny(
        algorithm, "mountaincar", steps=1000, max_episode_steps=50, env_args={"goal_velocity": -1}
    )
    observation = np.float32([-0.5, 0.01])
    expected = whyrl.load(run).inspect(observation)["value"]
    shutil.copy(run.path / "policies/best.safetensors", "alone.safetensors")
    shutil.rmtree(run)

    agent = whyrl.load("alone.safetensors")
    for _ in range(50):
        agent.act(observation * 9)
    agent.reset()

    assert agent.inspect(observation)["value"] == expected
    assert read_arrays(Path("alone.safetensors"))[0]["network/normalizer/mean"][0] == pytest.approx(
        -0.5, abs=0.1
    )


def test_a_new_process_scores_a_normalised_policy_the_same():
    run = train_tiny("ppo", "Pendulum-v1", learning_rate=0.01)

    result = new_process("eval", "run", "--episodes", 3, "--seed", 4, "--json")

    assert json.loads(result.stdout)["returns"] == whyrl.evaluate(run, episodes=3, seed=4).returns


def test_a_run_is_never_overwritten_and_neither_is_anything_else(tmp_path):
    train_tiny("ppo", "cartpole")
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/metrics.jsonl").write_text("mine")

    for out, message in [
        ("run", "whyrl resume run"),
        ("notes", "would overwrite"),
        ("run/run.json", "is a file"),
    ]:
        with pytest.raises(whyrl.InputError, match=message):
            train_tiny("ppo", "cartpole", out)
    assert (tmp_path / "notes/metrics.jsonl").read_text() == "mine"


def test_a_policy_file_has_the_same_permissions_as_other_files():
    run = train_tiny("ppo", "cartpole", steps=64).path

    assert (run / "policies/best.safetensors").stat().st_mode == (run / "run.json").stat().st_mode


def test_a_run_that_is_locked_cannot_be_resumed():
    run = train_tiny("ppo", "cartpole")

    with RunFolder(run.path).locked(), pytest.raises(whyrl.InputError, match="Another process is training"):
        whyrl.resume(run, steps=800)


def truncate(path):
    path.write_bytes(path.read_bytes()[:-40])


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[-40] ^= 1
    path.write_bytes(content)


def raise_format_version(path):
    if path.suffix == ".json":
        path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": FORMAT_VERSION + 1}))
    else:
        arrays, header = read_arrays(path)
        write_arrays(path, arrays, header | {"format_version": FORMAT_VERSION + 1})


def add_an_unknown_array(path):
    arrays, header = read_arrays(path)
    del header["checksum"]
    write_arrays(path, arrays | {"surplus": np.zeros(1)}, header)


@pytest.mark.parametrize(
    ("file", "damage", "command", "message"),
    [
        ("run.json", truncate, "resume", "damaged"),
        ("run.json", lambda path: path.write_text("[1]"), "eval", "damaged"),
        ("run.json", lambda path: path.write_text('{"format_version": 1}'), "resume", "lacks 'settings'"),
        ("run.json", Path.unlink, "eval", "not a run folder"),
        ("run.json", raise_format_version, "resume", "Upgrade whyrl"),
        ("run.json", raise_format_version, "eval", "Upgrade whyrl"),
        ("checkpoint.safetensors", truncate, "resume", "damaged"),
        ("checkpoint.safetensors", flip_a_bit, "resume", "checksum"),
        ("checkpoint.safetensors", add_an_unknown_array, "resume", "surplus, which nothing reads"),
        ("checkpoint.safetensors", Path.unlink, "resume", "missing"),
        ("checkpoint.safetensors", raise_format_version, "resume", "Upgrade whyrl"),
        ("policies/best.safetensors", flip_a_bit, "eval", "checksum"),
        ("policies/best.safetensors", lambda path: path.write_bytes(b""), "eval", "damaged"),
        ("policies/best.safetensors", raise_format_version, "eval", "Upgrade whyrl"),
    ],
)
def test_a_damaged_or_newer_run_gets_a_clear_message(file, damage, command, message):
    damage(train_tiny("dqn", "cartpole", steps=128).path / file)

    result = cli(command, "run")

    assert result.exit_code == 2
    assert message in result.stderr
    assert Path(file).name in result.stderr


def test_a_run_with_no_best_policy_loads_its_latest():
    run = train_tiny("ppo", "cartpole")
    (run.path / "policies/best.safetensors").unlink()

    assert whyrl.load(run).steps == read_header(run.path / "policies/latest.safetensors")["steps"] == 400


def test_state_that_cannot_be_saved_is_an_error_rather_than_left_out():
    @stateful("count")
    class Forgetful:
        def __init__(self):
            self.count, self._derived = 3, []

    thing = Forgetful()
    restore(thing, {"count": np.array(5)})
    assert capture(thing) == {"count": 5}
    thing.queue = []

    with pytest.raises(TypeError, match="queue"):
        capture(thing)


def test_training_and_loading_leave_torchs_generator_and_thread_count_unchanged():
    generator, threads = torch.get_rng_state(), torch.get_num_threads()

    with torch.no_grad():
        whyrl.load(train_tiny("ppo", "cartpole", threads=threads + 1))

    assert torch.equal(torch.get_rng_state(), generator)
    assert torch.get_num_threads() == threads


def test_a_folder_of_runs_given_for_a_run_names_one_of_them():
    Path("grid/seed-0").mkdir(parents=True)
    Path("grid/seed-0/run.json").touch()

    with pytest.raises(whyrl.InputError, match="It holds runs, such as grid/seed-0"):
        whyrl.load("grid")
