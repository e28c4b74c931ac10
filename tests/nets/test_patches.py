"""Convolutions over distinct patches, against plain convolutions."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box

import whyrl
from whyrl.core.spaces.observations import ObservationLayout
from whyrl.nets import network as network_module
from whyrl.nets.kernels.patches import Window, find_patches
from whyrl.nets.layers.convolutions import PreprocessedPatches
from whyrl.nets.network import Head, Network


def rendered_frames(batch, channels, height, width):
    """Return frames with a striped background and, in each channel, one dot at a random place."""
    rng = np.random.default_rng(0)
    pixels = np.zeros((batch, channels, height, width), np.uint8)
    pixels[:, :, : height // 3 : 2] = 140
    for plane in pixels.reshape(-1, height, width):
        plane[rng.integers(height), rng.integers(width)] = rng.integers(1, 256)
    return pixels


def network_and_batch(shape, frames, **settings):
    torch.manual_seed(0)
    layout = ObservationLayout(Box(0, 255, shape, np.uint8), frames=frames)
    network = Network(layout, whyrl.DQNSettings(precision="float32", **settings), {"q": Head(3)})
    channels, height, width = layout.images[0].shape
    return network, rendered_frames(12, frames * channels, height, width).reshape(12, -1)


def outputs_and_gradients(network, obs):
    (outputs,) = network.forward(obs)
    return outputs, *torch.autograd.grad(outputs.sin().sum(), network.parameters())


@pytest.mark.parametrize(
    ("shape", "frames", "settings"),
    [
        ((63, 63), 4, {"convolutions": [[16, 6, 3], [32, 4, 2]], "frame_differences": True}),
        ((84, 84), 4, {"layer_norm": True}),
        ((3, 41, 53), 2, {"convolutions": [[6, 3, 2], [6, 2, 3]], "image_features": 10}),
    ],
)
def test_patches_give_the_outputs_and_gradients_of_plain_convolutions(shape, frames, settings, monkeypatch):
    network, obs = network_and_batch(shape, frames, **settings)
    assert isinstance(network._encoder_inputs(obs), PreprocessedPatches)
    with_patches = outputs_and_gradients(network, obs)

    monkeypatch.setattr(network_module, "find_patches", lambda *_: None)

    for actual, expected in zip(with_patches, outputs_and_gradients(network, obs), strict=True):
        torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-4 * expected.abs().max().item())


def test_each_distinct_patch_is_kept_once():
    pixels = rendered_frames(8, 2, 36, 36)

    patches = find_patches(pixels, [Window(6, 3), Window(4, 2)])

    def distinct(side, stride):
        views = np.lib.stride_tricks.sliding_window_view(pixels, (2, side, side), (1, 2, 3))
        return len(np.unique(views[:, :, ::stride, ::stride].reshape(-1, 2 * side * side), axis=0))

    assert len(patches.blocks) == distinct(3, 3)
    assert [len(sources) for sources in patches.sources] == [distinct(6, 3), distinct(15, 6), 8]


@pytest.mark.parametrize("windows", [[Window(6, 3), Window(4, 2)], [Window(3, 2), Window(2, 3)]])
def test_the_patches_rebuild_every_window_of_every_image(windows):
    pixels = rendered_frames(9, 3, 41, 53)
    pixels[4] = pixels[3]
    pixels[5:7, :, -1, -1] = pixels[6:8, :, 0, 0] = 9

    patches = find_patches(pixels, windows)

    side = patches.blocks.shape[-1]
    rebuilt = patches.blocks.reshape(len(patches.blocks), -1)
    blocks = pixels[:, :, : 41 // side * side, : 53 // side * side].reshape(9, 3, -1, side, 53 // side, side)
    grid = blocks.transpose(0, 2, 4, 1, 3, 5).reshape(9, -1, 53 // side, 3 * side * side)
    in_blocks = [np.array(windows[0]) // side, windows[1]]
    for sources, (kernel, stride) in zip(patches.sources[:-1], in_blocks, strict=True):
        rebuilt = rebuilt[sources].reshape(len(sources), -1)
        views = np.lib.stride_tricks.sliding_window_view(grid, (kernel, kernel), (1, 2))[
            :, ::stride, ::stride
        ]
        grid = np.moveaxis(views, 3, -1).reshape(*views.shape[:3], -1)
    np.testing.assert_array_equal(rebuilt[patches.sources[-1]].ravel(), grid.ravel())


def test_images_that_repeat_little_go_through_plain_convolutions():
    network, obs = network_and_batch((36, 36), 1)
    noise = np.random.default_rng(0).integers(256, size=obs.shape, dtype=np.uint8)

    assert isinstance(network._encoder_inputs(noise), torch.Tensor)


def test_a_nan_in_the_first_layer_reaches_the_outputs():
    network, obs = network_and_batch((84, 84), 1)
    network.module["encoder"].images[0].layers[0].bias.data[0] = torch.nan

    assert isinstance(network._encoder_inputs(obs), PreprocessedPatches)
    assert np.isnan(network.infer("q", obs)).all()
