"""The user's own environments and networks, and when they may be imported."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import probes
import pytest
import sample_envs
import sample_networks
from helpers import FOR_DISCRETE, SAMPLES, cli, cli_json, new_process, state_of, tiny_flags, train_tiny

import whyrl
from whyrl.config import user_code

MARK_IMPORT = "\nopen('imported', 'w').close()\n"


@pytest.fixture
def become_a_stranger(monkeypatch, tmp_path):
    def forget_all_names():
        monkeypatch.setenv("WHYRL_HOME", str(tmp_path / "stranger"))
        monkeypatch.setattr(user_code, "_allowed", set())

    return forget_all_names


@pytest.mark.parametrize("algorithm", FOR_DISCRETE)
@pytest.mark.slow
def test_an_encoder_learns_and_its_frozen_weights_do_not(algorithm):
    settings = {"encoder": sample_networks.Moody, "encoder_args": {"width": 12}, "learning_rate": 0.01}
    if algorithm == "causal-ppo":  # With fewer updates, the model learns the cue only on some seeds.
        settings["model_updates"] = 12
    untrained = train_tiny(algorithm, probes.MatchTheCue, "a", steps=4, **settings)
    trained = train_tiny(
        algorithm, probes.MatchTheCue, "b", steps=3000, eval_every=3000, eval_episodes=20, **settings
    )

    before, after = state_of(untrained), state_of(trained)
    (prefix,) = [
        name.removesuffix("frozen.weight")
        for name in after
        if re.search(r"policy/.*encoder\.frozen\.weight$", name)
    ]
    assert trained.mean_return == 1
    assert after[prefix + "frozen.weight"].shape == (12, 1)
    assert np.array_equal(before[prefix + "frozen.weight"], after[prefix + "frozen.weight"])
    assert not np.array_equal(before[prefix + "layers.0.weight"], after[prefix + "layers.0.weight"])


@pytest.mark.parametrize(
    ("env", "encoder"), [(probes.CueInAnImage, "Lazy"), (sample_envs.everything, "ManyParts")]
)
def test_an_encoder_may_read_images_or_several_parts(env, encoder):
    agent = whyrl.load(train_tiny("ppo", env, steps=64, encoder=f"sample_networks:{encoder}"))

    assert agent.action_space.contains(agent.act(env().reset(seed=0)[0]))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"encoder": "sample_networks:NotFlat"}, r"\[batch, features\], but .* gave \(2, 1, 4\)"),
        ({"encoder": "sample_networks:Moody", "encoder_args": {"depth": 1}}, "Could not build the encoder"),
        ({"encoder": "sample_envs:everything"}, "should be a torch.nn.Module"),
        ({"encoder": sample_networks.NotFlat()}, "not an instance"),
    ],
)
def test_a_wrong_encoder_gets_a_clear_error(settings, message):
    with pytest.raises(whyrl.InputError, match=message):
        train_tiny("ppo", "cartpole", **settings)


def test_a_nan_loss_stops_the_run_and_the_checkpoint_stays_good():
    with pytest.raises(whyrl.RunError, match=r"(?s)loss is NaN.*stopped at step 128"):
        train_tiny("ppo", "cartpole", encoder=sample_networks.GoesNaN)

    assert all(np.isfinite(array).all() for array in state_of("run").values())


def test_a_strangers_run_imports_nothing_until_allowed(tmp_path):
    Path("plant.py").write_text(SAMPLES.read_text() + MARK_IMPORT)
    train_tiny("ppo", "plant.py:Walk")
    Path("imported").unlink()
    stranger = {"env": os.environ | {"WHYRL_HOME": str(tmp_path / "stranger")}}

    refused = new_process("eval", "run", **stranger)  # test_trust.py tries the other commands.

    assert refused.returncode == 2
    assert f"{tmp_path / 'plant.py'}:Walk" in refused.stderr
    assert "--allow-import" in refused.stderr
    assert not Path("imported").exists()

    assert new_process("eval", "run", "--allow-import", **stranger).returncode == 0
    assert Path("imported").exists()


@pytest.mark.slow
def test_the_owner_needs_no_flag_even_from_another_folder(tmp_path):
    Path("my_plant.py").write_text("from my_parts import Walk\n")
    Path("my_parts.py").write_text(SAMPLES.read_text())
    cli_json(
        "train", "my_plant:Walk", "--env-arg", "wall=2", "--steps", 64, "--out", "run", *tiny_flags("ppo")
    )

    result = new_process("eval", tmp_path / "run", "--episodes", 2, cwd=tmp_path.parent)

    assert result.returncode == 0, result.stderr


def test_a_strangers_policy_acts_without_its_environment_but_not_without_its_encoder(become_a_stranger):
    plain = train_tiny("ppo", sample_envs.Walk, "a")
    encoded = train_tiny("ppo", sample_envs.Walk, "b", encoder=sample_networks.Lazy)
    become_a_stranger()

    assert whyrl.load(plain).act([0, 0]) in (-1, 0, 1)
    with pytest.raises(whyrl.InputError, match=r"sample_networks.py:Lazy.*allow_import"):
        whyrl.load(encoded)
    assert whyrl.load(encoded, allow_import=True).act([0, 0]) in (-1, 0, 1)


def test_an_id_that_names_a_module_is_code_too(become_a_stranger):
    Path("registers.py").write_text(
        "import gymnasium\ngymnasium.register('Registered-v0', 'sample_envs:Walk')"
    )
    train_tiny("ppo", "registers:Registered-v0")
    become_a_stranger()

    assert "--allow-import" in cli("eval", "run").stderr


def test_a_lambda_serves_its_own_process_and_must_be_given_again_in_another():
    run = train_tiny("ppo", lambda: sample_envs.Walk(wall=2))
    assert len(whyrl.evaluate(run, episodes=2).returns) == 2

    refused = new_process("resume", "run", "--steps", 800)

    assert refused.returncode == 2
    assert "--env file.py:Class" in refused.stderr
    assert whyrl.resume(run, steps=800, env=lambda: sample_envs.Walk(wall=2), progress=False).exact


@pytest.mark.slow
def test_a_class_from_a_guarded_script_can_be_evaluated_from_the_command_line():
    main = "if __name__ == '__main__':\n    import whyrl\n    whyrl.train('ppo', Walk, steps=16, out='run')\n"
    Path("script.py").write_text(f"{SAMPLES.read_text()}\n{main}")
    subprocess.run([sys.executable, "script.py"], check=True, capture_output=True, timeout=240)

    assert len(cli_json("eval", "run", "--episodes", 2)["returns"]) == 2
