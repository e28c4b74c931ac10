"""The settings that PPO and DQN choose by probing an environment that has no preset."""

import json
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from helpers import TINY, record_of

import whyrl
from whyrl.core.schedules import is_relative
from whyrl.training.run_setup import resolve_setup
from whyrl.training.user_settings import merge_user_settings

ALGORITHMS = ["ppo", "dqn"]


class Grid(gymnasium.Env):
    """Shows one cell with the value `code`, at a random place. It never pays."""

    action_space = spaces.Discrete(2)

    def __init__(self, code=5, high=255, side=7):
        self.code, self.observation_space = code, spaces.Box(0, high, (side, side, 3), np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(0)[0], {}

    def step(self, action):
        grid = np.zeros(self.observation_space.shape, np.uint8)
        grid[self.np_random.integers(7), 0, 0] = self.code
        return grid, 0.0, False, False, {}


@pytest.fixture(autouse=True)
def short_probe(monkeypatch):
    monkeypatch.setattr("whyrl.training.auto.profiler._STEP_BUDGETS", ((1.0, 400),))


def settings_for(algorithm, env, **settings):
    given = {"algorithm": algorithm, "env": env, "preset": "none", "workers": 0, "precision": "float32"}
    return resolve_setup(merge_user_settings([], given | settings)).settings


def make_steps_slow(monkeypatch):
    monkeypatch.setattr("whyrl.training.auto.profiler._remembered", lambda *_: 0.01)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_the_bonus_is_chosen_only_for_sparse_rewards_and_gives_way_to_the_user(algorithm):
    assert settings_for(algorithm, "mountaincar").novelty
    assert not settings_for(algorithm, "cartpole").novelty
    assert not settings_for(algorithm, "mountaincar", novelty=False).novelty


def test_exploration_does_not_stretch_with_the_length_of_the_run():
    assert not is_relative(settings_for("dqn", "cartpole", steps=10**7).epsilon)


def test_slow_steps_are_reused_more(monkeypatch):
    ppo, dqn = (settings_for(algorithm, "cartpole") for algorithm in ALGORITHMS)

    make_steps_slow(monkeypatch)

    assert settings_for("ppo", "cartpole").epochs > ppo.epochs
    assert settings_for("dqn", "cartpole").replay_ratio > dqn.replay_ratio


@pytest.mark.parametrize(
    ("env_args", "settings", "layout"),
    [
        ({}, {}, "flat"),
        ({}, {"convolutions": [[8, 3, 1]]}, "auto"),
        ({"code": 200}, {}, "auto"),
        ({"code": 0}, {}, "auto"),
        ({"code": 1, "high": 1}, {}, "auto"),
        ({"side": 20}, {}, "auto"),
    ],
)
def test_only_a_small_grid_of_codes_is_read_as_a_vector(env_args, settings, layout):
    assert settings_for("ppo", Grid, env_args=env_args, **settings).image_layout == layout


def test_a_loaded_agent_tells_a_code_that_it_has_never_seen_from_the_others():
    settings = TINY["ppo"] | {"max_episode_steps": 10}
    agent = whyrl.load(whyrl.train("ppo", Grid, steps=128, settings=settings, out="run", progress=False))

    values = {agent.inspect(Grid(code).reset(seed=0)[0])["value"] for code in (0, 5, 9)}

    assert record_of("run")["settings"]["image_layout"] == "flat"
    assert len(values) == 3


def train_or_resume(**settings):
    settings |= {"preset": "none", "workers": 0, "eval_episodes": 1}
    return whyrl.train(
        "ppo", "mountaincar", steps=1024, settings=settings, out="run", resume=True, progress=False
    )


def test_train_resume_keeps_the_choices_that_a_run_began_with_and_still_notices_the_users(monkeypatch):
    first = train_or_resume(gae_lambda=0.9)

    make_steps_slow(monkeypatch)

    assert train_or_resume(gae_lambda=0.9).train_seconds == first.train_seconds
    with pytest.raises(whyrl.InputError, match="whose gae_lambda is"):
        train_or_resume()
    with pytest.raises(whyrl.InputError, match="whose novelty is"):
        train_or_resume(gae_lambda=0.9, novelty=False)


def test_train_resume_accepts_a_run_from_before_environments_were_probed(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("whyrl.training.run_setup.profile_env", lambda *_: None)
        first = train_or_resume()
    record = record_of("run")
    del record["choices"], record["settings"]["novelty"]
    Path("run/run.json").write_text(json.dumps(record))

    assert train_or_resume().train_seconds == first.train_seconds
