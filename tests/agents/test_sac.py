"""SAC: its gradients against independent formulas, and what the other algorithms' shared tests check."""

import numpy as np
import onnxruntime
import pytest
import sample_envs
import torch
from gymnasium import spaces
from helpers import assert_same_state, cli, cli_json, ctrl_c_at, metrics_of, state_of, train_tiny
from sample_envs import Drift
from torch.distributions import Normal, TanhTransform, TransformedDistribution

import whyrl
from whyrl.agents.sac import agent as sac_agent
from whyrl.agents.sac.losses import actor_loss, sample_action, td_target
from whyrl.agents.sac.squashed_gaussian import SquashedSample, mean_and_std
from whyrl.data.replay.value_bounds import ValueBounds
from whyrl.players.colored_noise import PinkNoise
from whyrl.runs.tensor_files import read_arrays
from whyrl.training.loop import TrainingLoop

UNEVEN_BOX = spaces.Box(np.float32([0, -5]), np.float32([1, 20]))
EDIT_NOTICE = "The loss function has been edited"


def nested():
    actions = spaces.Dict({"valve": UNEVEN_BOX, "heat": spaces.Box(0, 3, ())})
    return sample_envs.AnySpaces(sample_envs.everything().observation_space, actions)


def with_actions(space):
    return lambda: sample_envs.AnySpaces(spaces.Box(-1, 1, (2,)), space)


def test_both_forms_of_the_log_probability_are_that_of_a_squashed_gaussian():
    output, noise = np.split(np.random.default_rng(0).standard_normal((50, 9), np.float32), [6], axis=1)
    mean, std = (torch.from_numpy(part).double() for part in mean_and_std(output))
    expected_action = torch.tanh(mean + std * torch.from_numpy(noise))
    expected = TransformedDistribution(Normal(mean, std), TanhTransform()).log_prob(expected_action).sum(1)

    sample = SquashedSample(output, noise)
    action, log_probability = sample_action(torch.from_numpy(output), torch.from_numpy(noise))

    np.testing.assert_allclose([action, sample.action], [expected_action] * 2, atol=1e-5)
    np.testing.assert_allclose([log_probability, sample.log_probability], [expected] * 2, atol=1e-3)


def test_the_log_probability_is_finite_where_tanh_rounds_to_one():
    output, noise = np.float32([[60, 0], [-60, 0]]), np.zeros((2, 1), np.float32)

    assert np.isfinite(SquashedSample(output, noise).log_probability).all()
    assert sample_action(torch.from_numpy(output), torch.from_numpy(noise))[1].isfinite().all()


def test_the_target_takes_the_lowest_critic_and_stops_at_termination():
    next_q = np.array([[5.0, 3.0], [1.0, 2.0]])

    target = td_target(reward=np.ones(2), discount=np.array([0.5, 0]), next_q=next_q, next_entropy_bonus=1.0)

    assert target.tolist() == [3, 1]


@pytest.mark.parametrize(
    "settings", [{}, {"num_critics": 1, "activation": "tanh"}, {"num_critics": 3, "entropy_in_target": True}]
)
def test_the_compiled_update_is_autograds(settings, monkeypatch, caplog):
    settings = {"steps": 128, "critic_hidden": [20, 9], "updates_per_step": 0.04, "policy_tau": 1} | settings
    train_tiny("sac", Drift, "compiled", **settings)
    assert EDIT_NOTICE not in caplog.text
    monkeypatch.setattr("whyrl.nets.network.MAX_COMPILED_WEIGHTS", 0)
    train_tiny("sac", Drift, "autograd", **settings)

    compiled, autograd = state_of("compiled"), state_of("autograd")
    for optimizer in ("actor_optimizer", "critic_optimizer"):  # Its mean is an average of the gradients.
        expected = autograd[f"training/agent/{optimizer}/mean"]
        error = compiled[f"training/agent/{optimizer}/mean"] - expected
        assert np.linalg.norm(error) < 1e-3 * np.linalg.norm(expected)


@pytest.mark.parametrize(
    ("name", "edited"),
    [
        ("critic_loss", lambda q, target: torch.nn.functional.huber_loss(q, target[:, None].expand_as(q))),
        ("actor_loss", lambda q, *rest: actor_loss(q.mean(1, keepdim=True), *rest)),
    ],
)
def test_an_edited_loss_is_the_one_trained_on(name, edited, monkeypatch, caplog):
    monkeypatch.setattr(sac_agent, name, edited)

    train_tiny("sac", Drift, steps=128)

    assert EDIT_NOTICE in caplog.text


@pytest.mark.parametrize("target", [-1.5, 0.0])
def test_the_entropy_is_held_at_its_target(target):
    quick = {"updates_per_step": 1, "batch_size": 64, "learning_rate": 3e-3, "gamma": 0.5, "policy_delay": 1}
    run = train_tiny("sac", Drift, steps=2500, eval_every=10**6, target_entropy=target, **quick)

    assert np.mean(list(metrics_of(run, "entropy").values())[-8:]) == pytest.approx(target, abs=0.3)


def test_a_fraction_of_an_update_is_carried_over():
    run = train_tiny("sac", Drift, steps=1000, rollout_steps=1, learning_starts=0, updates_per_step=0.1)

    assert metrics_of(run, "updates")[1000] == 100


def test_a_run_is_the_same_on_a_worker_and_resumes_exactly_with_a_step_in_progress():
    settings = {"rollout_steps": 1, "updates_per_step": 0.75, "steps": 160, "frame_stack": 2}
    straight = train_tiny("sac", Drift, "straight", **settings)
    with ctrl_c_at(TrainingLoop, "_update", call=20):
        train_tiny("sac", Drift, "stopped", workers=1, **settings)

    assert "env/pending_action" in state_of("stopped")
    assert whyrl.resume("stopped", settings={"workers": 0}, progress=False).exact
    assert_same_state(straight, "stopped")


@pytest.mark.slow
def test_evaluation_logging_and_saving_do_not_change_what_is_learned():
    common = {"encoder": "sample_networks:Moody", "steps": 200}
    busy = {"eval_every": 1, "debug": True, "lograte": 1, "checkpoint_seconds": 1e-6}

    quiet = train_tiny("sac", Drift, "a", eval_every=10**6, **common)

    assert_same_state(quiet, train_tiny("sac", Drift, "b", **busy, **common))
    assert_same_state(quiet, whyrl.train(config="a/run.json", out="c", progress=False))


def test_a_new_run_goes_on_from_the_actor_and_critics_of_another():
    parent = train_tiny("sac", Drift, "a", learning_rate=0.01)

    child = train_tiny("sac", Drift, "b", start_from="a", learning_rate=0, normalize_observations=True)

    before, after = (read_arrays(run.path / "policies/best.safetensors")[0] for run in (parent, child))
    for name in (name for name in before if name.endswith(("weight", "bias"))):
        np.testing.assert_allclose(after[name], before[name], atol=1e-6)


def test_live_settings_take_effect():
    changes = [{"step": 256, "settings": {"entropy_weight": 0.125, "updates_per_step": 0.5}}]

    run = train_tiny("sac", Drift, steps=384, changes=changes)

    updates = metrics_of(run, "updates")
    assert (metrics_of(run, "entropy_weight")[384], updates[384] - updates[320]) == (0.125, 32)


@pytest.mark.slow
def test_nested_spaces_train_load_and_export():
    run = train_tiny("sac", nested, steps=130, frame_stack=2)
    agent, env = whyrl.load(run), nested()

    assert env.action_space.contains(agent.act(env.reset(seed=0)[0]))
    assert whyrl.export(run, "nested.onnx")["largest_error"] < 1e-3


def test_it_is_exported_and_explained():
    run = train_tiny("sac", "pendulum", learning_rate=0.01, max_episode_steps=20)
    observation = np.float32([0.6, 0.8, 1.5])
    quick = ["--set=steps=1000", "--set=model_updates=5", "--set=world_model=dense", "--set=draws=2"]

    whyrl.export(run, "agent.onnx")
    (action,) = onnxruntime.InferenceSession("agent.onnx").run(["action"], {"observation": observation[None]})
    answer = cli_json("explain", run, "--step=3", "--why-not=1.5", *quick)

    np.testing.assert_allclose(action[0], whyrl.load(run).act(observation), atol=1e-5)
    assert answer["action"] == pytest.approx(whyrl.load(run).act(list(answer["state"].values())), abs=1e-5)
    assert answer["interval"][0] <= answer["return_gap"] <= answer["interval"][1]


@pytest.mark.parametrize(
    ("space", "settings", "cause"),
    [
        (spaces.Box(0, np.inf, (1,)), {}, "unbounded"),
        (spaces.Dict({"gas": UNEVEN_BOX, "gear": spaces.Discrete(3)}), {}, r"gear is Discrete\(3\)"),
        (UNEVEN_BOX, {"action_grid": 3}, "action_grid"),
        (UNEVEN_BOX, {"target_entropy": 0.7}, "no policy can meet it"),
        (UNEVEN_BOX, {"target_entropy": [[0, -1], [99, -17]]}, "for each entry"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(space, settings, cause, tmp_path):
    with pytest.raises(whyrl.InputError, match=cause):
        train_tiny("sac", with_actions(space), **settings)

    assert not (tmp_path / "run").exists()


def test_a_setting_of_stable_baselines3_is_answered_with_ours():
    assert "updates_per_step" in cli("train", "sac", "pendulum", "--set=gradient_steps=2").stderr


@pytest.mark.parametrize(
    ("rewards", "terminated", "expected"),
    [
        ([0, 1], [False, True], (0, 1)),
        ([-1, 0], [False, False], (-10, 0)),
        ([1, -30], [False, True], (-30, 10)),
    ],
)
def test_value_bounds(rewards, terminated, expected):
    bounds = ValueBounds(gamma=0.9)

    bounds.update(np.array(rewards, float), np.array(terminated))

    assert (bounds.lowest, bounds.highest) == pytest.approx(expected)


@pytest.mark.parametrize(("timescale", "correlation"), [(1, 0), (16, (0.75**4 + (15 / 16) ** 4) / 3)])
def test_noise_is_standard_normal_with_a_known_correlation_and_restarts_with_an_episode(
    timescale, correlation
):
    noise, rng = PinkNoise(20_000, 1, timescale), np.random.default_rng(0)

    first, *_, fifth, restarted = (
        noise.sample(rng, np.full(20_000, step))[:, 0] for step in (0, 1, 2, 3, 4, 0)
    )

    assert [first.std(), fifth.std()] == pytest.approx([1, 1], abs=0.02)
    assert [(first * fifth).mean(), (fifth * restarted).mean()] == pytest.approx([correlation, 0], abs=0.03)
