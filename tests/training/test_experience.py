"""Rollouts carry the version of the policy that made them, and an on-policy learner refuses stale ones."""

import pytest
from helpers import record_of, state_of, train_tiny

import whyrl
from whyrl.training.experience import LocalSource

ATARI = {"convolutions": [[4, 8, 8]], "image_features": 8, "precision": "float32", "max_episode_steps": 4}


@pytest.fixture
def versions(monkeypatch):
    """A list that receives, for each rollout, its policy version and the learner's at that moment."""
    pairs, collect = [], LocalSource.collect

    def recording_collect(source, agent, policy_version):
        rollout = collect(source, agent, policy_version)
        if rollout is not None:
            pairs.append((rollout.policy_version, policy_version))
        return rollout

    monkeypatch.setattr(LocalSource, "collect", recording_collect)
    return pairs


@pytest.fixture
def lagging_actor(monkeypatch):
    """Make the source an actor that never receives new weights."""
    collect = LocalSource.collect
    monkeypatch.setattr(LocalSource, "collect", lambda source, agent, _: collect(source, agent, 0))


def test_a_rollout_has_the_number_of_updates_before_it_as_its_version(versions):
    train_tiny("ppo", "cartpole", steps=160)  # 8 updates for each rollout of 64 steps
    whyrl.resume("run", steps=256, progress=False)

    assert versions == [(0, 0), (8, 8), (16, 16), (24, 24)]


def test_an_action_chosen_during_updates_gives_its_rollout_the_older_version(versions):
    small = {"num_envs": 1, "rollout_steps": 16, "learning_starts": 16, "eval_episodes": 1}

    train_tiny("dqn", "atari:breakout", steps=48, **ATARI | small)

    assert versions == [(0, 0), (0, 4), (4, 8)]


@pytest.mark.usefixtures("lagging_actor")
def test_an_on_policy_learner_refuses_a_stale_rollout():
    with pytest.raises(whyrl.RunError, match=r"on-policy.* stale .* 8 updates.* after 0"):
        train_tiny("ppo", "cartpole", steps=256)

    assert record_of("run")["status"] == "failed"


@pytest.mark.usefixtures("lagging_actor")
def test_an_off_policy_learner_accepts_stale_rollouts():
    assert state_of(train_tiny("dqn", "cartpole", steps=256))["training/updates"] == 16
