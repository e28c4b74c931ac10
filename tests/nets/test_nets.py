"""Networks, distributions and the optimiser, with plain torch and NumPy as the oracles."""

import copy
from functools import partial

import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

from whyrl import RunError
from whyrl.config import user_code
from whyrl.config.network_settings import NetworkSettings
from whyrl.core.spaces.actions import ActionLayout
from whyrl.core.spaces.observations import ObservationLayout
from whyrl.nets.distributions import sample_actions
from whyrl.nets.encoders import build_user_encoder
from whyrl.nets.kernels.mlp_inference import mlp_forward
from whyrl.nets.network import Head, Network
from whyrl.nets.normalizer import Normalizer
from whyrl.nets.optimizer import Adam


def network_for(space, outputs=3, **overrides):
    torch.manual_seed(0)
    heads = {"other": Head(2), "head": Head(outputs)}
    return Network(ObservationLayout(space), NetworkSettings(**overrides), heads)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    widths=st.lists(st.integers(1, 40), min_size=2, max_size=5),
    activation=st.sampled_from(["tanh", "relu"]),
    batch=st.integers(1, 110),
)
def test_the_compiled_forward_and_backward_passes_equal_pytorchs(widths, activation, batch):
    network = network_for(
        spaces.Box(-9, 9, widths[:1]), widths[-1], hidden=widths[1:-1], activation=activation
    )
    network.flat.add_(0.1 * torch.randn_like(network.flat))
    obs = np.random.default_rng(0).normal(size=(batch, widths[0])).astype(np.float32)

    compiled = network.infer("head", obs)

    assert network.is_compiled
    np.testing.assert_allclose(compiled, network.forward(obs)[1].detach(), atol=2e-5, rtol=2e-5)
    assert np.array_equal(compiled, np.concatenate([network.infer("head", row[None]) for row in obs]))

    compiled_pass, gradient = network.compiled_pass(obs), torch.zeros_like(network.flat)
    output_gradients = [np.cos(7 * output) for output in compiled_pass.outputs]
    compiled_pass.backward(output_gradients, gradient.numpy())
    loss = (torch.cat(network.forward(obs), 1) * torch.from_numpy(np.hstack(output_gradients))).sum()
    expected = torch.cat([part.ravel() for part in torch.autograd.grad(loss, network.parameters())])
    assert np.array_equal(compiled_pass.outputs[1], compiled)
    np.testing.assert_allclose(gradient, expected, atol=2e-4, rtol=2e-4)


def test_the_compiled_tanh_is_accurate_everywhere():
    inputs = np.float32([*np.linspace(-12, 12, 20_001), 1e-20, 1e30, -1e30])[:, None]
    identity_twice = np.float32([1, 0]), np.array([[1, 1, 0, 1], [1, 1, 0, 1]])

    np.testing.assert_allclose(
        mlp_forward(*identity_twice, True, inputs), np.tanh(inputs.astype(float)), rtol=1e-6
    )


@pytest.mark.parametrize(
    "shape", [(3, 84, 84), (84, 84, 3), (10, 10, 4), (4, 4, 1), (20, 35, 2), (400, 600, 3)]
)
def test_the_image_encoder_adapts_to_the_image_size(shape):
    space = spaces.Box(0, 255, shape, np.uint8, seed=0)
    network, obs = network_for(space), np.stack([space.sample().ravel() for _ in range(2)])

    output = network.infer("head", obs)

    assert output.shape == (2, 3)
    assert not np.allclose(output[0], output[1])
    assert len(network.flat) < 3_000_000
    assert all(
        p.is_contiguous(memory_format=torch.channels_last) for p in network.parameters() if p.ndim == 4
    )


@pytest.mark.parametrize("space", [spaces.Box(0, 1, (5,)), spaces.Box(0, 255, (6, 6, 2), np.uint8)], ids=str)
def test_flat_adam_with_clipping_equals_torchs(space):
    network, twin = network_for(space), network_for(space)
    optimizer, reference = Adam(network, epsilon=1e-5), torch.optim.Adam(twin.parameters(), lr=1e-3, eps=1e-5)
    space.seed(0)
    obs, initial_weights = np.stack([space.sample().ravel() for _ in range(8)]), copy.deepcopy(network.flat)

    for _ in range(5):
        norm = optimizer.step((network.forward(obs)[1] - 3).square().sum(), learning_rate=1e-3, max_norm=0.5)
        reference.zero_grad()
        (twin.forward(obs)[1] - 3).square().sum().backward()
        assert norm == pytest.approx(torch.nn.utils.clip_grad_norm_(twin.parameters(), 0.5).item(), rel=1e-3)
        reference.step()

    np.testing.assert_allclose(network.flat, twin.flat, atol=2e-5)
    assert (network.flat - initial_weights).abs().max() > 4e-3


@pytest.mark.parametrize("weight_decay", [0.0, 0.1])
def test_the_private_fused_operator_equals_pytorchs_public_adamw_bit_for_bit(weight_decay):
    network = network_for(spaces.Box(0, 1, (5,)))
    reference_weights = torch.nn.Parameter(network.flat.clone())
    optimizer = Adam(network, epsilon=1e-5, weight_decay=weight_decay)
    reference = torch.optim.AdamW([reference_weights], 1e-2, eps=1e-5, weight_decay=weight_decay, fused=True)

    for gradient in torch.randn(3, len(network.flat)):
        loss = torch.cat([each.ravel() for each in network.parameters()]) @ gradient
        optimizer.step(loss, learning_rate=1e-2, max_norm=None)
        reference_weights.grad = gradient
        reference.step()

    assert torch.equal(network.flat, reference_weights)


@pytest.mark.parametrize(("weight_decay", "max_norm"), [(0.0, None), (0.1, 0.5)])
def test_the_compiled_adam_step_equals_pytorchs(weight_decay, max_norm):
    network = network_for(spaces.Box(0, 1, (5,)))
    reference_weights = torch.nn.Parameter(network.flat.clone())
    optimizer = Adam(network, epsilon=1e-3, weight_decay=weight_decay)
    reference = torch.optim.AdamW([reference_weights], 1e-2, eps=1e-3, weight_decay=weight_decay)

    for gradient in torch.randn(5, len(network.flat)):
        norm = optimizer.step_with_gradient(
            partial(np.copyto, src=gradient.numpy()), learning_rate=1e-2, max_norm=max_norm
        )
        reference_weights.grad = gradient
        assert norm == pytest.approx(
            torch.nn.utils.clip_grad_norm_(reference_weights, max_norm or np.inf).item(), 1e-5
        )
        reference.step()

    np.testing.assert_allclose(network.flat, reference_weights.detach(), atol=1e-6)
    with pytest.raises(RunError, match="NaN"):
        optimizer.step_with_gradient(partial(np.copyto, src=np.nan), learning_rate=1e-2, max_norm=max_norm)
    assert (optimizer.steps, network.flat.isfinite().all()) == (5, True)


def test_two_optimisers_on_one_network_each_follow_their_own_loss():
    space, obs = spaces.Box(0, 1, (5,)), np.linspace(0, 1, 40, dtype=np.float32).reshape(8, 5)
    network, twin = network_for(space), network_for(space)
    optimizers = [Adam(network, epsilon=1e-5) for _ in range(2)]
    references = [torch.optim.Adam(twin.parameters(), lr=1e-2, eps=1e-5) for _ in range(2)]

    for head in (0, 1) * 4:
        optimizers[head].step(
            (network.forward(obs)[head] - 3).square().sum(), learning_rate=1e-2, max_norm=None
        )
        references[head].zero_grad()
        (twin.forward(obs)[head] - 3).square().sum().backward()
        references[head].step()
        network.module["other"].zero_grad()  # as one of torch's optimisers would

    np.testing.assert_allclose(network.flat, twin.flat, atol=1e-4)


class OptionalBias(torch.nn.Linear):
    def __init__(self, shape, bias=True):
        super().__init__(shape[0], 4, bias=bias)


@pytest.mark.parametrize(("word", "has_bias"), [("no", False), ("yes", True)])
def test_an_encoders_boolean_argument_is_parsed_from_a_word(word, has_bias):
    encoder = build_user_encoder(
        user_code.declare("test_nets:OptionalBias"), {"bias": word}, {"vector": (3,)}
    )

    assert (encoder.bias is not None) == has_bias


def test_adams_moments_never_decay_to_subnormal_numbers():
    network = network_for(spaces.Box(0, 1, (2,)))
    optimizer, obs = Adam(network, epsilon=1e-5), np.ones((1, 2), np.float32)

    for step in range(1000):
        optimizer.step(network.forward(obs)[1].sum() * (step == 0), learning_rate=1e-3, max_norm=None)
        assert not ((optimizer.mean != 0) & (optimizer.mean.abs() < torch.finfo().tiny)).any()

    assert optimizer.mean_square.any()


def test_a_nan_loss_never_reaches_the_weights():
    network = network_for(spaces.Box(0, 1, (2,)))
    optimizer, before = Adam(network, epsilon=1e-5), network.flat.clone()

    with pytest.raises(RunError, match="NaN"):
        optimizer.step(
            network.forward(np.ones((1, 2), np.float32))[1].sum() * np.nan, learning_rate=1, max_norm=1
        )

    assert torch.equal(network.flat, before)


def test_the_normalizer_handles_a_tiny_std_on_a_huge_mean_and_skips_masked_entries():
    data = np.random.default_rng(0).normal(size=(1000, 5)) * [1, 1e-2, 1e-9, 0, 50] + [300, 1e9, 0, 7, 0]
    normalizer = Normalizer(np.array([True, True, True, True, False]))
    for chunk in np.split(data, [1, 10, 500]):
        normalizer.update(chunk)

    result = normalizer.apply(data)

    np.testing.assert_allclose(result[:, :3], (data - data.mean(0))[:, :3] / data.std(0)[:3], atol=1e-3)
    assert not result[:, 3].any()
    assert np.array_equal(result[:, 4], data[:, 4].astype(np.float32))


MIXED = ActionLayout(spaces.Tuple([spaces.Box(-1, 1, (2,)), spaces.MultiDiscrete([3, 2])]))


def test_samples_follow_the_distribution():
    output = np.tile(np.float32([*np.log([0.2, 0.3, 0.5, 0.9, 0.1]), -1, 2]), (20_000, 1))

    samples = sample_actions(
        MIXED, output, np.ones((20_000, 5), bool), np.float32([0.5, 2]), np.random.default_rng(0)
    )

    assert samples.mean(0) == pytest.approx([1.3, 0.1, -1, 2], abs=0.03)
    assert samples.std(0)[2:] == pytest.approx([0.5, 2], rel=0.02)
