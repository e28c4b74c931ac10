"""`whyrl.evaluate`, the loaded agent, and videos."""

import gymnasium
import imageio_ffmpeg
import numpy as np
import probes
import pytest
import sample_envs
from helpers import SAMPLES, cli, cli_json, train_tiny
from PIL import Image

import whyrl


@pytest.mark.parametrize("env", ["cartpole", "CartPole-v1"])
@pytest.mark.parametrize("num_envs", [1, 4])
def test_batched_scoring_equals_acting_one_episode_at_a_time(env, num_envs):
    agent = whyrl.load(train_tiny("ppo", env, num_envs=num_envs, learning_rate=0.01))

    batched = whyrl.evaluate(agent, episodes=12, seed=3)

    assert batched == whyrl.evaluate(agent.act, env, episodes=12, seed=3)
    assert len(set(batched.returns)) > 1
    assert batched.returns[:5] == whyrl.evaluate(agent, episodes=5, seed=3).returns
    assert batched.returns != whyrl.evaluate(agent, episodes=12, seed=4).returns


def test_an_agent_with_stacked_frames_remembers_until_it_is_reset():
    agent = whyrl.load(
        train_tiny(
            "dqn", probes.RememberTheCue, steps=4000, frame_stack=2, learning_rate=0.01, eval_every=4000
        )
    )

    for cue in (0, 1, 0):
        agent.reset()
        agent.act([2 * cue - 1])
        assert agent.inspect([0])["action"] == agent.inspect([0])["action"] == agent.act([0]) == cue


def test_baselines_and_a_function_score_in_the_expected_order():
    scores = {
        player: cli_json("eval", player, "--env", f"{SAMPLES}:Walk", "--env-arg", "wall=99")["mean_return"]
        for player in ("first", "random", f"{SAMPLES}:lean_home")
    }

    first, random, function = scores.values()
    assert first == pytest.approx(-78, rel=0.05)  # one step further from home, twelve times
    assert first < random < function


@pytest.mark.parametrize("player", ["first", "random"])
def test_baselines_take_only_legal_actions(player):
    assert len(whyrl.evaluate(player, sample_envs.MaskedWalk, episodes=30).returns) == 30


def test_eval_refuses_bad_input():
    train_tiny("ppo", "cartpole", steps=64)

    for arguments, message in [
        (["random"], "--env"),
        (["nowhere"], "no run folder or policy file"),
        (["run", "--env", "acrobot"], "trained to observe"),
        (["run", "--episodes", "0"], "between 1 and"),
        (["run", "--video", "a.avi"], ".gif or .mp4"),
        (["run/checkpoint.safetensors"], "is not a policy"),
        (["run/curve.png"], "is not whyrl's"),
        (["bot:boom", "--env", "cartpole"], "only two-player games"),
    ]:
        result = cli("eval", *arguments)

        assert (result.exit_code, message in result.stderr) == (2, True), (arguments, result.stderr)


def test_an_agent_refuses_what_it_cannot_act_on():
    agent = whyrl.load(train_tiny("ppo", sample_envs.Walk, steps=64))

    for arguments, message in [
        ([[0, 0, 0]], "shape"),
        ([[0, np.nan]], "NaN"),
        ([[0, 0], [0, 0, 0]], "no legal action"),
    ]:
        with pytest.raises(whyrl.InputError, match=message):
            agent.act(*arguments)
    with pytest.raises(whyrl.InputError, match="outside Discrete"):
        whyrl.evaluate(lambda observation: 2, sample_envs.Walk)


@pytest.mark.parametrize("env", ["pendulum", "Pendulum-v1"])
def test_videos_record_with_no_display(env):
    for video in ("a.gif", "a.mp4"):
        whyrl.evaluate("random", env, episodes=1, max_episode_steps=20, video=video)

    assert Image.open("a.gif").size == ((480, 320) if env == "pendulum" else (500, 500))
    assert Image.open("a.gif").n_frames >= 10
    assert imageio_ffmpeg.count_frames_and_secs("a.mp4")[0] == 21


@pytest.mark.parametrize("env", [sample_envs.Walk, sample_envs.everything])
def test_an_environment_that_cannot_render_gets_a_video_of_its_observations(env, caplog):
    whyrl.evaluate("random", env, episodes=1, video="a.gif")

    assert Image.open("a.gif").n_frames >= 2
    assert "cannot render" in caplog.text


def test_render_without_a_display_records_each_evaluation():
    run = train_tiny(
        "ppo", lambda render_mode=None: gymnasium.make("CartPole-v1", render_mode=render_mode), render=True
    )

    assert [Image.open(path).size for path in (run.path / "videos").iterdir()] == [(600, 400)] * 2


def test_a_failed_video_never_ends_training(caplog):
    assert train_tiny("ppo", sample_envs.RenderBreaks, render=True).status == "finished"
    assert "the camera fell off" in caplog.text


class GoesNaN(gymnasium.Env):
    """Its 600-step episodes observe NaN at step 590, which is later than whyrl's checks reach."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,), np.float32)
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        observation = np.array([np.nan if self.steps == 590 else 1], np.float32)
        return observation, 1.0, self.steps == 600, False, {}


def test_a_baseline_is_recorded_though_an_observation_is_nan():
    assert whyrl.evaluate("random", GoesNaN, episodes=1, video="a.mp4").returns == [600]
    assert imageio_ffmpeg.count_frames_and_secs("a.mp4")[0] == 601


def test_a_long_run_in_a_compiled_environment_is_evaluated_often_at_first():
    steps = []

    def until_six_evaluations(row):
        if "eval_return" in row:
            steps.append(row["step"])
        return len(steps) >= 6 or row["step"] > 80_000

    # An untrained agent lasts all 500 steps here, so each evaluation is as long as it can be.
    settings = {"learning_rate": 1e-9, "num_envs": 10, "rollout_steps": 100, "epochs": 1, "log_steps": 1000}
    whyrl.train(
        "ppo", "acrobot", steps=10**8, settings=settings, callbacks=[until_six_evaluations], progress=False
    )

    assert steps == [10_000, 20_000, 30_000, 40_000, 50_000, 60_000]
