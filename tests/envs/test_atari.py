"""Atari games: the two emulators, the evaluation protocol, and training on them."""

import copy
import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from helpers import assert_same_state, cli, cli_json, metrics_of, open_env, record_of, state_of

import whyrl
from whyrl.agents.dqn.policy import QPolicy
from whyrl.catalog.environments import find_environment
from whyrl.core.spaces.observations import ObservationLayout
from whyrl.core.state import part_of, restore
from whyrl.data.replay.packed import PackedFrames
from whyrl.explanations.saliency.perturbation import image_saliency
from whyrl.nets.network import Head, Network
from whyrl.presets import named_presets_of
from whyrl.rollout.collector import Collector

BREAKOUT = "atari:breakout"
TINY = {
    "num_envs": 2,
    "rollout_steps": 4,
    "batch_size": 8,
    "eval_episodes": 1,
    "max_episode_steps": 40,
    "threads": 1,
}
TINY |= {"convolutions": [[4, 8, 8]], "image_features": 8}
TINY_DQN = TINY | {"learning_starts": 16, "buffer_size": 100, "updates_per_rollout": 1}


def train(algorithm, out, settings, *, env=BREAKOUT, steps=160):
    return whyrl.train(algorithm, env, steps=steps, settings=settings, out=out, progress=False)


def play(env, actions, seed=0):
    return [env.reset(seed), *(env.step(row[:, None]) for row in actions)]


def random_actions(steps, num_envs, choices=4):
    return np.random.default_rng(0).integers(choices, size=(steps, num_envs))


def test_the_threaded_emulators_and_the_single_one_play_the_same_game():
    arguments, actions = {"noop_max": 0}, random_actions(400, 1)
    with open_env(BREAKOUT, env_args=arguments)[0] as env:
        view, *steps = play(env, actions)
    single_env = find_environment(BREAKOUT, arguments).make()

    assert np.abs(single_env.reset(seed=0)[0].ravel() - view.obs[0].astype(int)).max() <= 1
    lives_lost = 0
    for action, step in zip(actions, steps, strict=True):
        frame, reward, terminated, _, info = single_env.step(action[0])
        lives_lost += step.lost_life[0]

        assert (reward, terminated) == (step.reward[0], step.terminated[0])
        if terminated:
            break
        assert np.abs(frame.ravel() - step.final_obs[0].astype(int)).max() <= 1
        assert info["lives"] == 5 - lives_lost
    assert (terminated, lives_lost) == (True, 4)


def test_frame_stacks_start_full_and_final_obs_is_the_last_real_frame():
    opened, _ = open_env(BREAKOUT, env_args={"size": 42}, num_envs=3, frame_stack=4, max_episode_steps=170)
    with opened as env:
        view, *steps = play(env, random_actions(360, 3))

    assert np.array_equal(view.obs, np.tile(view.obs[:, : 42 * 42], 4))
    assert any(step.terminated.any() for step in steps)
    assert any(step.truncated.any() for step in steps)
    for before, step in zip([view, *steps], steps, strict=False):
        ended, frames = step.terminated | step.truncated, step.final_obs.reshape(3, 4, -1).astype(int)

        assert np.array_equal(step.final_obs[~ended], step.obs[~ended])
        assert np.array_equal(step.final_obs[:, : -42 * 42], before.obs[:, 42 * 42 :])
        assert np.abs(frames[:, 3] - frames[:, 2]).mean() < 3
        assert np.array_equal(step.obs[ended], np.tile(step.obs[ended, : 42 * 42], 4))


def test_only_the_learner_sees_clipped_rewards_and_lives_as_episodes():
    def collect(**reward_settings):
        opened, env_spaces = open_env("atari:space_invaders", env_args={"size": 16})
        with opened as env:
            collector = Collector(env, env_spaces, length=900, **reward_settings)
            actions = iter(random_actions(900, 1, 6))
            policy = SimpleNamespace(act=lambda _: next(actions)[:, None])
            collector.begin_episodes(env.reset(0))
            while (rollout := collector.step(policy)) is None:
                pass
        return rollout, collector.recent_means()

    raw, scores = collect()
    shaped, same_scores = collect(clip_rewards=True, terminal_on_life_loss=True)

    assert scores == same_scores
    assert raw.reward.max() >= 5
    assert np.array_equal(shaped.reward, raw.reward > 0)
    assert shaped.terminated.sum() >= 3 * raw.terminated.sum() > 0


def test_an_agent_that_never_fires_cannot_stall():
    served = whyrl.evaluate("first", BREAKOUT, episodes=1)
    unserved = whyrl.evaluate("first", BREAKOUT, env_args={"fire": False, "patience": 50}, episodes=1)

    assert 100 < served.lengths[0] < 400
    assert unserved.lengths == [50]
    assert "unclipped, over all lives, with no sticky actions" in served.caveat


def test_the_no_ops_vary_the_first_serve():
    with open_env(BREAKOUT, env_args={"size": 42}, max_episode_steps=10)[0] as env:
        _, *steps = play(env, np.zeros((300, 1), np.int64))
    balls_in_flight = {step.final_obs.tobytes() for step in steps if step.truncated[0]}

    assert len(balls_in_flight) == 4  # Breakout has four serves.


def test_a_game_is_truncated_after_patience_steps_without_reward():
    arguments = {"size": 16, "fire": False, "patience": 5}
    with open_env(BREAKOUT, env_args=arguments)[0] as env:
        _, *steps = play(env, np.zeros((5, 1), np.int64))
    single_env = find_environment(BREAKOUT, arguments).make()
    single_env.reset(seed=0)
    expected = [(False, False)] * 4 + [(False, True)]

    assert [(step.terminated[0], step.truncated[0]) for step in steps] == expected
    assert [single_env.step(0)[2:4] for _ in range(5)] == expected


def test_a_snapshot_restores_the_sticky_action():
    env, right, left = find_environment(BREAKOUT, {"sticky": 0.8}).make(), 2, 3
    env.reset(seed=0)
    for _ in range(4):
        env.step(right)
    snapshot, frame_sequences = env.snapshot(), []
    for _ in range(2):
        env.restore(copy.deepcopy(snapshot))
        frame_sequences.append([env.step(left)[0] for _ in range(8)])
    env.reset(seed=0)
    stuck = 0
    for action in [right, left] * 200:
        env.step(action)
        stuck += env.snapshot()[2].name != ("RIGHT" if action == right else "LEFT")

    assert np.array_equal(*frame_sequences)
    assert stuck / 400 == pytest.approx(0.8**4 / (1 + 0.8**4), abs=0.06)


def frames_in(state):
    ring = PackedFrames(100 + 4 * 2, 63 * 63)
    restore(ring, part_of(state, "training/agent/replay/frames/ring"))
    return ring.read(np.arange(len(ring)))


def test_a_run_repeats_on_any_number_of_threads_and_a_resume_keeps_its_replay():
    first = train("dqn", "a", TINY_DQN | {"workers": 1})
    assert_same_state(first, train("dqn", "b", TINY_DQN | {"workers": 2, "eval_every": 80}))
    before = state_of(first)

    resumed = whyrl.resume(first, steps=176, progress=False)

    changed_rows = (frames_in(state_of(resumed)) != frames_in(before)).any(1)
    assert (resumed.exact, resumed.steps) == (False, 176)
    assert 0 < changed_rows.sum() <= 16 + 2
    assert before["training/agent/replay/frames/ring/pages/rows"].nbytes < 108 * 63 * 63 / 5
    assert record_of(first)["settings"]["precision"] in ("float32", "bfloat16")
    assert {"q", "td_target", "td_error", "loss", "epsilon", "priority_beta"} <= set(metrics_of(first)[-2])


@pytest.mark.parametrize(("preset", "weights"), [("labml", 1_948_069), ("nature", 1_686_180)])
def test_the_named_presets_have_the_published_networks(preset, weights):
    settings = whyrl.DQNSettings(**named_presets_of("dqn")[preset])
    _, env_spaces = open_env(BREAKOUT, algorithm="dqn", frame_stack=4)

    assert QPolicy(env_spaces, settings).network.flat.numel() == weights


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_frame_differences_give_the_changes_and_the_last_frame(precision):
    layout = ObservationLayout(Box(0, 255, (8, 8), np.uint8), frames=3)
    network = Network(layout, whyrl.DQNSettings(frame_differences=True, precision=precision), {"q": Head(1)})
    frames = np.random.default_rng(0).integers(256, size=(2, 3, 8, 8))
    expected = np.hstack((8 * np.diff(frames, axis=1), frames[:, 2:] / 2)) / 255

    encoder_inputs = network._encoder_inputs(frames.astype(np.uint8).reshape(2, -1))

    assert encoder_inputs.dtype == getattr(torch, precision)
    np.testing.assert_allclose(encoder_inputs.float(), expected, rtol=0.005)


@pytest.mark.parametrize(
    "algorithm",
    ["dqn", *(pytest.param(name, marks=pytest.mark.slow) for name in ("ppo", "muzero", "alphazero"))],
)
def test_any_agent_trains_and_is_explained_with_an_overlay(algorithm, tmp_path):
    searching = TINY_DQN | {"simulations": 2, "play_simulations": 2, "gumbel_actions": 2}
    settings = {"dqn": TINY_DQN, "ppo": TINY}.get(algorithm, searching) | {"max_episode_steps": 4}
    run = train(algorithm, "run", settings, steps=24)

    answer = cli_json("explain", run, "--step=2", "--why-not=left", "--picture=step.png", "--html=page.html")

    assert record_of(run)["status"] == "finished"
    assert np.shape(answer["saliency"]) == (12, 12)
    assert set(answer["preferences"]["probabilities" if algorithm != "dqn" else "q_values"]) == {
        *("noop", "fire", "right", "left")
    }
    assert (answer["why_not"], answer["return_gap"]) == ("left", 0)
    assert (tmp_path / "page.html").read_text().count("<template") == 4


def test_kaesves_name_and_architecture_work(tmp_path):
    loops = {"num_selfplay_iterations": 2, "num_episodes": 2, "num_gradient_steps": 2, "max_episode_moves": 6}
    network = {"num_channels": 4, "num_towers": 1, "batch_size": 4, "observation_length": 2}
    config = {"name": "a", "algorithm": "MUZERO", "architecture": "Atari", "net_args": network}
    (tmp_path / "a.json").write_text(json.dumps(config | {"args": loops | {"num_MCTS_sims": 3}}))

    result = cli_json("train", "-c", "a.json", "--game", "atari_MsPacman", "--set=learning_starts=4")

    settings = record_of(result["run"])["settings"]
    assert (result["steps"], settings["env"], settings["frame_stack"]) == (24, "atari:ms_pacman", 2)


def test_saliency_peaks_where_the_policy_looks():
    layout = ObservationLayout(Box(0, 255, (48, 60, 3), np.uint8), frames=2)
    obs = np.random.default_rng(0).integers(256, size=(1, layout.size), dtype=np.uint8)

    def action_scores(rows):
        return rows.reshape(-1, 2, 48, 60, 3)[:, 0, 9:11, 51:54].reshape(len(rows), -1).astype(float)

    saliency = image_saliency(action_scores, layout, obs)

    assert np.unravel_index(saliency.argmax(), saliency.shape) == (2, 10)
    assert saliency[6:, :6].max() == 0


@pytest.mark.parametrize(
    ("env", "args", "expected"),
    [
        (BREAKOUT, {}, (True, True)),
        (BREAKOUT, {"sticky": 0.25}, (True, False)),
        ("ALE/Breakout-v5", {}, (True, False)),
        ("CartPole-v1", {}, (False, False)),
    ],
)
def test_a_game_declares_that_its_episodes_repeat(env, args, expected):
    traits = find_environment(env, args).traits

    assert (traits.has_few_starts, traits.is_deterministic) == expected


def test_an_ale_id_of_gymnasium_trains(monkeypatch):
    monkeypatch.setattr("whyrl.training.run_setup.profile_env", lambda *_: None)  # Each reset loads the ROM.
    settings = TINY_DQN | {"max_episode_steps": 10, "workers": 0, "precision": "float32"}
    run = train("dqn", "run", settings, env="ALE/Breakout-v5", steps=48)

    assert whyrl.load(run).act(np.zeros((210, 160, 3), np.uint8)) in range(4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("atari:brekout", "Did you mean breakout?"),
        ("atari:MsPacman --env-arg sticky=2", "sticky should be a probability"),
        ("atari:pong --env-arg repeat_action_probability=0.25", "Did you mean sticky?"),
        ("atari:pong --env-arg size=20 --preset nature --set buffer_size=10", "do not fit an image of 20x20"),
        ("atari:pong --set buffer_size=1e9 --set num_envs=1 --set eval_episodes=1", "Lower buffer_size"),
        ("atari:combat", "no one-player mode"),
    ],
)
def test_bad_input_is_refused_by_name(arguments, message):
    result = cli("train", "dqn", *arguments.split())

    assert (result.exit_code, message in result.stderr) == (2, True), result.stderr


def test_the_shipped_agent_keeps_the_ball_in_play():
    def score(player):
        return whyrl.evaluate(player, env=BREAKOUT, env_args={"size": 63}, episodes=2).mean_return

    assert score("random") < 5
    assert score("zoo:breakout") > 31
