"""The losses of PPO and DQN against independent formulas, and that an edited loss is the one trained on."""

from unittest import mock

import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import assert_same_state, train_tiny
from torch.distributions import Categorical, Independent, Normal

import whyrl
from whyrl.agents.dqn import agent as dqn_agent
from whyrl.agents.dqn.agent import DQN
from whyrl.agents.dqn.losses import quantile_loss, td_loss, td_target
from whyrl.agents.dqn.policy import QPolicy
from whyrl.agents.ppo import agent as ppo_agent
from whyrl.agents.ppo import losses as ppo_losses
from whyrl.agents.ppo.agent import PPO
from whyrl.agents.ppo.losses import approximate_kl, clipped_surrogate_loss, ppo_loss
from whyrl.core.errors import RunError
from whyrl.core.records import View
from whyrl.core.schedules import Progress
from whyrl.core.spaces.actions import ActionLayout
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.spaces.observations import ObservationLayout
from whyrl.nets.loss_minimizer import LossMinimizer
from whyrl.nets.network import Network

MIXED_ACTIONS = spaces.Tuple([spaces.Box(-1, 1, (2,)), spaces.MultiDiscrete([3, 2])])
THREE_ACTIONS = spaces.Discrete(3)
EDIT_NOTICE = "The loss function has been edited"


def agent_after_a_rollout(agent_class, action_space=THREE_ACTIONS, *, legal=True, **settings):
    """Return an agent that has observed 21 random transitions, and has not been updated yet."""
    torch.manual_seed(0)
    settings = {"num_envs": 3, "rollout_steps": 7, "hidden": (9, 5), "max_grad_norm": None} | settings
    if agent_class is PPO:
        settings = whyrl.PPOSettings(**settings)
    else:
        settings = whyrl.DQNSettings(learning_starts=0, buffer_size=21, batch_size=21, **settings)
    env_spaces = Spaces(ObservationLayout(spaces.Box(-9, 9, (4,))), ActionLayout(action_space))
    agent, rollout = agent_class(env_spaces, settings), env_spaces.empty_experience(7, 3)
    agent.apply_schedules(settings, Progress(0, 1))
    rng, weights = np.random.default_rng(0), agent.policy.network.flat
    weights.add_(torch.from_numpy(0.3 * rng.standard_normal(len(weights), np.float32)))
    for column in (rollout.obs, rollout.final_obs, rollout.reward):
        column[:] = rng.normal(size=column.shape)
    rollout.legal[:] = rollout.final_legal[:] = legal
    rollout.action[:] = [agent.act(View(*step)) for step in zip(rollout.obs, rollout.legal, strict=True)]
    agent.observe(rollout)
    return agent


def takes_the_shortcut(agent):
    """Update the agent once, and return whether it learned by the hand-derived gradient."""
    with mock.patch.object(Network, "compiled_pass", autospec=True, side_effect=Network.compiled_pass) as spy:
        agent.update(report=False)
    return spy.called


def assert_gradient_is_that_of(loss, network):
    parameters = network.parameters()
    for parameter, expected in zip(parameters, torch.autograd.grad(loss, parameters), strict=True):
        torch.testing.assert_close(parameter.grad, expected)
        assert expected.abs().max() > 1e-4


@pytest.fixture(params=["compiled", "autograd"])
def each_gradient(request, monkeypatch, caplog):
    """Run a test once with the hand-derived gradient and once with autograd."""
    if request.param == "autograd":
        monkeypatch.setattr("whyrl.nets.network.MAX_COMPILED_WEIGHTS", 0)
    yield
    assert not caplog.get_records("call")


@pytest.mark.parametrize("clip_range", [0.2, None])
def test_ppo_follows_the_gradient_of_the_papers_loss(clip_range, each_gradient):
    coefficients = {"clip_range": clip_range, "kl_penalty": 0.3, "entropy_weight": 0.2}
    legal = [True, False, True, True, True]
    agent = agent_after_a_rollout(PPO, MIXED_ACTIONS, legal=legal, learning_rate=0, **coefficients)
    network, buffer = agent.policy.network, agent.buffer
    buffer.old_log_probability[:] += np.random.default_rng(1).normal(0, 0.3, 21)

    report = agent.update(report=True)

    legal, action, old, advantage, target = map(torch.from_numpy, buffer[1:])
    output, value = network.forward(buffer.obs)
    first, second = (Categorical(logits=x) for x in output[:, :5].masked_fill(~legal, -1e9).split([3, 2], 1))
    normal = Independent(Normal(output[:, 5:], network.module.log_std.exp()), 1)
    new = first.log_prob(action[:, 0]) + second.log_prob(action[:, 1]) + normal.log_prob(action[:, 2:])
    ratio, entropy = (new - old).exp(), first.entropy() + second.entropy() + normal.entropy()
    clipped = ratio.clamp(0.8, 1.2) if clip_range else ratio
    loss = -torch.min(ratio * advantage, clipped * advantage) + 0.5 * (value[:, 0] - target) ** 2
    loss = (loss - 0.2 * entropy + 0.3 * (ratio - 1 - ratio.log())).mean()
    assert report.scalars["loss"] == pytest.approx(loss.item(), abs=1e-5)
    assert_gradient_is_that_of(loss, network)


@pytest.mark.parametrize("architecture", [{"dueling": False}, {}, {"separate_streams": True}], ids=str)
def test_dqn_follows_the_gradient_of_the_weighted_huber_loss(architecture, each_gradient):
    agent = agent_after_a_rollout(DQN, learning_rate=0, normalize_rewards=False, **architecture)
    agent.replay.update_priorities(np.arange(21), np.arange(1.0, 22))
    sample = agent.replay.sample(21, np.random.default_rng(0), n_step=1, gamma=0, beta=1)

    with mock.patch.object(agent.replay, "sample", return_value=sample):
        report = agent.update(report=True)

    q = torch.cat(agent.policy.network.forward(sample.obs), 1)
    if architecture.get("dueling", True):
        q = q[:, 3:] + q[:, :3] - q[:, :3].mean(1, keepdim=True)
    error = (q[range(21), sample.action[:, 0]] - torch.tensor(sample.reward)).abs()
    loss = (torch.tensor(sample.weight) * torch.where(error < 1, error**2 / 2, error - 0.5)).mean()
    assert error.min() < 1 < error.max()
    assert report.scalars["loss"] == pytest.approx(loss.item())
    assert_gradient_is_that_of(loss, agent.policy.network)


def test_an_infinite_td_error_is_an_error_although_the_huber_gradient_is_bounded(each_gradient):
    agent = agent_after_a_rollout(DQN, normalize_rewards=False)
    agent.replay.table.reward[:] = 1e300

    with pytest.raises(RunError, match="NaN or infinite"):
        agent.update(report=False)


def test_the_kl_estimate_is_exact_on_a_sample_in_exact_proportion():
    old, new = np.array([0.25, 0.75]), np.array([0.6, 0.4])
    log_ratio = np.log(new / old)[[0, 1, 1, 1]]

    assert approximate_kl(torch.from_numpy(log_ratio)).item() == pytest.approx(old @ np.log(old / new))


def test_double_q_selects_a_legal_action_with_one_network_and_values_it_with_the_other():
    target = td_target(
        reward=np.array([1.0, 1.0]),
        discount=np.array([0.5, 0.0]),
        next_q_selector=np.array([[100.0, 2, 1]] * 2),
        next_q_value=np.array([[100.0, 4, 8]] * 2),
        next_legal=np.array([[False, True, True]] * 2),
    )

    assert target.tolist() == [3, 1]


def test_the_target_of_each_quantile_follows_the_one_best_action():
    target = td_target(
        reward=np.array([1.0, 2.0]),
        discount=np.array([0.5, 0.0]),
        next_q_selector=np.array([[1.0, 2]] * 2),
        next_q_value=np.array([[[0.0, 50], [4, 8]]] * 2),
        next_legal=np.ones((2, 2), bool),
    )

    assert target.tolist() == [[3, 5], [2, 2]]


def test_the_quantile_loss_is_least_at_the_quantiles_of_the_targets():
    samples = torch.linspace(0, 100, 4000).view(4, -1).T  # uniform, so quantile t lies at 100 t

    def loss(quantiles):
        return quantile_loss(quantiles.expand(len(samples), -1), samples, torch.ones(len(samples)))

    true_quantiles = torch.tensor([12.5, 37.5, 62.5, 87.5])

    assert all(loss(true_quantiles + step) > loss(true_quantiles) for step in [*torch.eye(4), *-torch.eye(4)])


def test_the_policy_is_the_moving_average_of_a_learner_that_starts_from_its_weights():
    plain, averaged = agent_after_a_rollout(DQN), agent_after_a_rollout(DQN, polyak_tau=0.25)
    before = plain.policy.network.flat.clone()

    for agent in (plain, averaged):
        agent.update(report=False)

    after = plain.policy.network.flat
    assert not torch.equal(before, after)
    assert torch.equal(averaged.learner.network.flat, after)
    torch.testing.assert_close(averaged.policy.network.flat, 0.75 * before + 0.25 * after, atol=1e-6, rtol=0)


@pytest.mark.parametrize(
    "action_space",
    [
        spaces.Discrete(1),
        spaces.Discrete(500),
        spaces.Box(-1, 1, (1,)),
        spaces.Box(-1, 1, (1000,)),
        MIXED_ACTIONS,
    ],
    ids=["one", "many", "scalar", "long", "mixed"],
)
@pytest.mark.parametrize(
    "coefficients",
    [
        {},
        {"clip_range": 0, "value_weight": 0},
        {"clip_range": None, "kl_penalty": 1e6},
        {"clip_range": 10, "entropy_weight": 1000},
    ],
    ids=str,
)
def test_the_unedited_ppo_loss_passes_the_check(action_space, coefficients, caplog):
    assert takes_the_shortcut(agent_after_a_rollout(PPO, action_space, **coefficients))
    assert not caplog.text


@pytest.mark.parametrize("num_actions", [1, 2, 500])
@pytest.mark.parametrize("architecture", [{"dueling": False}, {}, {"separate_streams": True}], ids=str)
def test_the_unedited_dqn_loss_passes_the_check(num_actions, architecture, caplog):
    assert takes_the_shortcut(agent_after_a_rollout(DQN, spaces.Discrete(num_actions), **architecture))
    assert not caplog.text


def clip_higher(ratio, advantage, clip_range):
    clipped = ratio.clamp(1 - clip_range, 1 + 1.1 * clip_range)
    return -torch.minimum(ratio * advantage, clipped * advantage).mean()


def dual_clip(ratio, advantage, clip_range):
    return clipped_surrogate_loss(ratio.clamp(max=10), advantage, clip_range)


def clip_advantages(ratio, advantage, clip_range):
    return clipped_surrogate_loss(ratio, advantage.clamp(-50, 50), clip_range)


def double_entropy(*, entropy, **arguments):
    return ppo_loss(entropy=2 * entropy, **arguments)


def add_tiny_term(**arguments):
    return ppo_loss(**arguments) | {"tiny": 1e-9 * arguments["value"].square().mean()}


def wider_huber(q, target, weight):
    return (weight * torch.nn.functional.huber_loss(q, target, reduction="none", delta=1.1)).mean()


def clip_huge_errors(q, target, weight):
    return td_loss(q, target, weight * ((q - target).abs() < 100))


def dueling_by_maximum(self, output):
    advantage = output[:, :-1]
    maximum = advantage.amax(1) if isinstance(output, torch.Tensor) else advantage.max(1)
    return advantage + (output[:, -1] - maximum)[:, None]


# None of the edits to PPO changes the gradient of a run's first minibatch noticeably: there every ratio is 1,
# the advantages are standardised, and the entropy and KL coefficients are 0.
EDITS = {
    "clip higher": (PPO, ppo_losses, "clipped_surrogate_loss", clip_higher),
    "dual clip": (PPO, ppo_losses, "clipped_surrogate_loss", dual_clip),
    "clip advantages": (PPO, ppo_losses, "clipped_surrogate_loss", clip_advantages),
    "other KL estimate": (PPO, ppo_losses, "approximate_kl", lambda log_ratio: (log_ratio**2).mean() / 2),
    "double entropy": (PPO, ppo_agent, "ppo_loss", double_entropy),
    "tiny term": (PPO, ppo_agent, "ppo_loss", add_tiny_term),
    "wider Huber": (DQN, dqn_agent, "td_loss", wider_huber),
    "clip huge errors": (DQN, dqn_agent, "td_loss", clip_huge_errors),
    "no weights": (DQN, dqn_agent, "td_loss", lambda q, target, weight: td_loss(q, target, weight**0)),
    "tiny Q penalty": (DQN, dqn_agent, "td_loss", lambda q, *rest: td_loss(q, *rest) + 1e-9 * q.mean()),
    "dueling by maximum": (DQN, QPolicy, "_aggregate", dueling_by_maximum),
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edited_loss_is_noticed_on_the_first_update(edit, monkeypatch, caplog):
    agent_class, *patch = EDITS[edit]
    monkeypatch.setattr(*patch)
    agent = agent_after_a_rollout(agent_class)

    assert [takes_the_shortcut(agent) for _ in range(2)] == [False, False]
    assert caplog.text.count(EDIT_NOTICE) == 1


def test_a_penalty_on_the_weights_is_trained_on(monkeypatch, caplog):
    def loss(self, outputs, batch, original=DQN._loss):
        l2 = sum(weights.square().sum() for weights in self.policy.network.parameters())
        return original(self, outputs, batch) | {"l2": l2}

    unedited = agent_after_a_rollout(DQN, learning_rate=0)
    unedited.update(report=False)
    monkeypatch.setattr(DQN, "_loss", loss)
    edited = agent_after_a_rollout(DQN, learning_rate=0)
    edited.update(report=False)

    assert EDIT_NOTICE in caplog.text
    for before, after in zip(
        unedited.policy.network.parameters(), edited.policy.network.parameters(), strict=True
    ):
        torch.testing.assert_close(after.grad, before.grad + 2 * after.detach())


def test_a_term_that_is_switched_on_during_training_is_noticed_at_the_next_check(monkeypatch, caplog):
    def loss(q, target, weight):
        return td_loss(q, target, weight) + max(0, agent.updates - 1) * q.square().mean()

    monkeypatch.setattr(dqn_agent, "td_loss", loss)
    monkeypatch.setattr("whyrl.nets.loss_minimizer.RECHECK_EVERY", 2)
    agent = agent_after_a_rollout(DQN)

    assert [takes_the_shortcut(agent) for _ in range(4)] == [True, True, False, False]
    assert EDIT_NOTICE in caplog.text


def test_a_loss_that_is_edited_before_a_resume_is_the_one_trained_on(monkeypatch, caplog):
    run = train_tiny("ppo", "cartpole", steps=128, learning_rate=0.03, normalize_rewards=False)
    assert EDIT_NOTICE not in caplog.text

    monkeypatch.setattr(ppo_losses, "value_loss", lambda value, value_target: (value + 3).square().mean())
    whyrl.resume(run, steps=1024, progress=False)

    assert EDIT_NOTICE in caplog.text
    # CartPole's rewards are positive, so only the edited loss can lead to this value.
    assert whyrl.load(run.path / "policies/latest.safetensors").inspect(np.zeros(4))[
        "value"
    ] == pytest.approx(-3, abs=0.5)


@pytest.mark.parametrize("algorithm", ["ppo", "dqn"])
def test_the_check_changes_no_state_and_no_random_stream(algorithm, monkeypatch):
    monkeypatch.setattr("whyrl.nets.loss_minimizer.RECHECK_EVERY", 3)
    checked = train_tiny(algorithm, "cartpole", "checked", steps=128)
    monkeypatch.setattr(LossMinimizer, "_check_hand_derived", lambda *_: None)

    assert_same_state(checked, train_tiny(algorithm, "cartpole", "unchecked", steps=128))
