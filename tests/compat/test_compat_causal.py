"""The commands and config files of Yu, Ruan and Xing's system."""

import json
from pathlib import Path

import pytest
from helpers import cli, cli_json, record_of, tiny_flags

from whyrl.compat.causal_rl.config import Config, dotted_keys
from whyrl.compat.causal_rl.translation import Translation
from whyrl.compat.command_line import CAUSAL_COMMANDS, rewrite
from whyrl.config.files import merge, nest_dotted_key

OPTIM = {"lr": 0.003, "algorithm": "SGD", "alg_args": {"momentum": 0.5}, "batchsize": 32}
OPTIM |= {"use_grad_clip": True, "max_grad_norm": 2}
FULL_CONFIG = {
    "dims": dict.fromkeys(Config().dims.model_dump(), 8),
    "ablations": dict.fromkeys(["recur", "mlp", "offline", "dense", "no_attn"], False),
    "model": {"buffer_size": 900, "optim": OPTIM, "prior": 0.5, "pthres": 0.3, "n_jobs_fcit": 2},
    "rl": {"discount": 0.9, "gae_lambda": 0.8, "kl_penalty": 0.3, "entropy_penalty": 0.02, "optim": OPTIM}
    | {"n_epoch_critic": 4, "n_epoch_actor": 3, "max_episode_length": 30, "n_sample": 48}
    | {"use_adv_norm": True, "use_reward_scaling": True},
    "mbrl": {"rollout_length": [2, 4], "n_sample_rollout": 64, "dream_batch_size": 16, "n_round_planning": 2}
    | {"n_sample_explore": 10, "n_sample_exploit": 30, "n_sample_warmup": 80, "explore_rate_max": 0.4}
    | {"causal_interval_min": 1, "causal_interval_max": 2, "causal_interval_increase": 0.5}
    | {"n_batch_fit": 3, "n_batch_fit_new_graph": 5, "ensemble_size": 2},
    "baseline": {"sparse_factor": 0.1, "optim": OPTIM, "dim_q_hidden": 8, "n_sample_importance": 3},
    "device_id": "cuda",
}


def settings_in(*command):
    pairs = (
        word.removeprefix("--set=").split("=", 1) for word in rewrite(command) if word.startswith("--set=")
    )
    return {key: json.loads(value) for key, value in pairs}


def another_value(value):
    """Return a different valid value of a number, a flag or a list. Text and tables stay as they are."""
    if isinstance(value, bool):
        return not value
    if isinstance(value, list):
        return [3, 4]
    if value in (0.8, 0.9):  # Twice these would be no probability.
        return 0.1
    return value * 2 if isinstance(value, int | float) else value


@pytest.mark.parametrize("command", CAUSAL_COMMANDS)
def test_every_key_changes_a_setting_or_is_reported_as_ignored(command):
    def translate(data):
        return Translation(Config(**data), command, ablation=None, epoch_steps=100, overrides={}).tracker

    original_settings = translate(FULL_CONFIG).settings
    for key, value in dotted_keys(Config(**FULL_CONFIG)).items():
        tracker = translate(merge(FULL_CONFIG, nest_dotted_key(key, another_value(value))))

        is_reported = any(key in keys for keys in tracker.without_effect.values())
        assert not tracker.pending
        assert tracker.settings != original_settings or is_reported, key


def test_model_based_runs_from_a_config_file(caplog):
    Path("config.json").write_text(
        json.dumps(FULL_CONFIG | {"colour": 1}).replace("discount", "Discount"), "utf-8-sig"
    )

    result = cli(
        "model_based", "buildmarine", "--seed=1", "--run-id=run-7", "--cfg", "config.json", "--n-step", 2
    )

    run = Path("experiments/buildmarine/model-based/run-7")
    settings = record_of(run)["settings"]
    expected = {"algorithm": "causal-ppo", "seed": 1, "steps": 160, "gamma": 0.9, "clip_range": None}
    expected |= {"imagined_steps": 4, "exploring_share": 0.25, "hidden": [8, 8, 8], "model_hidden": [8, 8]}
    assert {key: settings[key] for key in expected} == expected
    assert "money'" in json.loads((run / "causal-graph.json").read_text())
    for original_file in ("actor.nn", "env-model-N.nn"):
        line = next(line for line in result.stdout.splitlines() if original_file in line)
        assert Path(line.split(": ")[1]).is_file()
    for named in ("model.pthres", "rl.n_epoch_critic", "'colour'"):
        assert named in caplog.text


def test_model_free_takes_the_first_free_folder_and_overwrites_none():
    command = ["model-free", "cartpole", "--steps", 64, *tiny_flags("ppo")]

    runs = [cli_json(*command)["run"] for _ in range(2)]
    refused = cli(*command, "--run-id", "run-1")

    assert runs == [str(Path(f"experiments/cartpole/model-free/run-{number}")) for number in (1, 2)]
    assert refused.exit_code == 2
    assert "never overwritten" in refused.stderr


def test_fitting_reports_each_stage():
    flags = ["--train-size", 800, "--test-size", 200, "--n-step", 2, "--n-batch", 20, "--ablation", "dense"]

    answer = cli_json("fitting", "aimtest", *flags, "--aim-thres", 0.2)

    assert answer["path"] == str(Path("experiments/aimtest/fitting-dense/run-1"))
    assert [(stage["steps"], stage["graph_accuracy"]) for stage in answer["model"]["stages"]] == [
        (500, pytest.approx(0.4)),
        (1000, pytest.approx(0.4)),
    ]
    assert Path(answer["path"], "causal-graph.json").is_file()


def test_flags_are_translated():
    assert rewrite(["model-based", "lunarlander", "--continuous"])[:3] == [
        "train",
        "causal-ppo",
        "lunarlander-continuous",
    ]
    assert settings_in("model-based", "cartpole") == {}
    assert settings_in("model-free", "cartpole", "--n-step", "3", "--render") == {
        "steps": 2400,
        "render": True,
    }
    assert settings_in("model-based", "cartpole", "--ablation", "recur") == {"world_model": "recur"}
    assert settings_in("model-based", "cartpole", "--ablation=offline", "--set", "graph={}") == {"graph": {}}
    fitting = settings_in("fitting", "cartpole", "--actor", "runs/a", "--explore", "0", "--aim-thres", "0.3")
    assert (fitting["agent"], fitting["explore"], fitting["salience"]) == ("runs/a", 0, 0.3)


@pytest.mark.parametrize(
    "command",
    [
        "model-free cartpole --store-buffer",
        "model-based cartpole --continuous",
        "model-based cartpole --ablation offline",
        "fitting cartpole --render",
        "fitting cartpole --explore 0.5",
    ],
)
def test_a_flag_that_has_no_effect_gets_a_notice(command, caplog):
    rewrite(command.split())

    assert command.split()[2].replace("--ablation", "offline") in caplog.text


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("model-based", "ENV"),
        ("model-based cartpole --ablation none", "invalid choice"),
        ("model-based cartpole --n-step 0", "whole number"),
        ("model-based cartpole --seed soon", "seed"),
        ("model-based cartpole --run-id ../elsewhere", "plain name"),
        ("model-based cartpole --config missing.json", "missing.json"),
        ("model-based cartpole --config bad.json", "rl.discount should be less than or equal to 1"),
        ("fitting cartpole --actor actor.nn", "another program's"),
    ],
)
def test_bad_input_is_refused(command, message):
    Path("bad.json").write_text('{"rl": {"discount": 2}}')

    result = cli(*command.split())

    assert result.exit_code == 2, result.stderr
    assert message in result.stderr
    assert not Path("experiments").exists()
