"""Conversion of observations and actions to flat rows and back."""

import json

import numpy as np
import pytest
from gymnasium import spaces
from sample_envs import everything

from whyrl import InputError
from whyrl.core.spaces.actions import ActionLayout, NotDiscreteError
from whyrl.core.spaces.observations import ObservationLayout
from whyrl.core.spaces.sampling import masked_argmax, masked_sample, random_actions
from whyrl.core.spaces.tree import space_from_json, space_to_json

INF = np.inf


def encode(layout, observation):
    row = np.empty((1, layout.frame_size), layout.dtype)
    layout.encode(observation, row[0])
    return row


def box(low, high, dtype=np.float32):
    return spaces.Box(np.array(low, dtype), np.array(high, dtype), dtype=dtype)


def test_nested_observations_flatten_by_key_path_and_keep_their_names():
    plant = spaces.Dict({"pressure": spaces.Box(0, 2e9, (), np.float64), "mode": spaces.Discrete(2, start=5)})
    layout = ObservationLayout(spaces.Dict({"plant": plant, "panel": spaces.Tuple([spaces.MultiBinary(2)])}))

    row = encode(layout, {"plant": {"pressure": 1e9 + 1, "mode": 6}, "panel": ([1, 0],)})

    assert dict(zip(layout.names, row[0], strict=True)) == {
        "panel.0[0]": 1,
        "panel.0[1]": 0,
        "plant.mode=5": 0,
        "plant.mode=6": 1,
        "plant.pressure": 1e9 + 1,
    }
    assert layout.is_continuous.tolist() == [False, False, False, False, True]


def test_one_hot_agrees_with_gymnasium():
    space = spaces.Tuple(
        [spaces.MultiDiscrete([[2, 3], [4, 2]], start=[[0, -1], [2, 0]]), spaces.Discrete(5)], seed=0
    )
    for observation in (space.sample() for _ in range(20)):
        assert (
            encode(ObservationLayout(space), observation)[0].tolist()
            == spaces.flatten(space, observation).tolist()
        )


@pytest.mark.parametrize(
    ("shape", "image_layout", "chw_shape", "description"),
    [
        ((3, 84, 84), "auto", (3, 84, 84), "channels first"),
        ((84, 84, 3), "auto", (3, 84, 84), "channels last"),
        ((10, 10, 4), "auto", (4, 10, 10), "channels last"),
        ((7, 7, 20), "auto", (20, 7, 7), "channels last"),
        ((210, 160, 3), "auto", (3, 210, 160), "channels last"),
        ((4, 20, 20, 3), "auto", (12, 20, 20), "channels last"),
        ((84, 84), "auto", (1, 84, 84), "1 channels"),
        ((10, 10, 4), "chw", (10, 10, 4), "channels first"),
    ],
)
def test_the_channel_axis_is_inferred_or_forced(shape, image_layout, chw_shape, description):
    space = spaces.Box(0, 255, shape, np.uint8, seed=0)
    layout, image = ObservationLayout(space, image_layout=image_layout), space.sample()

    pixels = layout.pixels(encode(layout, image), layout.images[0])[0]

    expected = np.moveaxis(image, -1, -3) if "last" in description else image
    assert np.array_equal(pixels, expected.reshape(chw_shape))
    assert description in layout.describe()


def test_small_or_flattened_arrays_are_vectors():
    assert ObservationLayout(spaces.Box(0, 1, (2, 2, 2))).vector_size == 8
    assert ObservationLayout(spaces.Box(0, 1, (10, 10, 4)), image_layout="flat").vector_size == 400


def test_stacked_images_and_vectors_come_back_out_of_one_row():
    env = everything()
    layout = ObservationLayout(env.observation_space, frames=2)
    frames = [env.reset(seed=seed)[0] for seed in (0, 1)]

    row = np.concatenate([encode(layout, frame) for frame in frames], axis=1)

    camera, depth = (layout.pixels(row, image)[0] for image in layout.images)
    assert np.array_equal(camera, np.concatenate([np.moveaxis(frame["camera"], 2, 0) for frame in frames]))
    assert np.array_equal(depth, np.concatenate([frame["depth"] for frame in frames]))
    assert layout.vector(row)[0, layout.is_continuous].tolist() == [
        kelvin for frame in frames for kelvin in frame["plant"]["kelvin"]
    ]


@pytest.mark.parametrize("value", [3, -1, 0.5, float("nan")])
def test_a_discrete_observation_outside_its_space_is_refused(value):
    with pytest.raises(InputError, match="outside Discrete"):
        encode(ObservationLayout(spaces.Discrete(3)), value)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_each_box_dimension_is_scaled_to_reach_both_bounds_exactly(dtype):
    space = box([0, -5, 0.1], [1, 20, 0.7], dtype)

    low, middle, high, beyond = ActionLayout(space).decode(np.float32([[-1] * 3, [0] * 3, [1] * 3, [9] * 3]))

    assert (low.tolist(), high.tolist(), beyond.tolist()) == (space.low.tolist(), *[space.high.tolist()] * 2)
    assert middle == pytest.approx([0.5, 7.5, 0.4])


def test_only_finite_bounds_rescale():
    largest = np.finfo(np.float32).max
    actions = ActionLayout(box([-INF, 0, -INF, 100, -largest], [INF, INF, 2, INF, largest]))

    up, down = actions.decode(np.float32([[3] * 5, [-3] * 5]))

    assert up.tolist() == [3, 3, 2, 103, 3]
    assert down.tolist() == [-3, 0, -1, 100, -3]


ACTION_SPACES = [
    spaces.Discrete(3, start=-1),
    spaces.MultiDiscrete([[2, 3], [3, 2]], start=[[1, -1], [0, 5]]),
    spaces.MultiBinary((2, 2)),
    spaces.Box(-1, 3, (2, 1)),
    spaces.Box(0, 1, ()),
    spaces.Box(-2, 2, (2,), np.int32),
    spaces.Box(0, 1000, (1,), np.int64),
    everything().action_space,
]


@pytest.mark.parametrize("space", ACTION_SPACES, ids=str)
@pytest.mark.parametrize("options", [{}, {"grid": 3, "single_choice": True}])
def test_every_decoded_action_is_in_the_space(space, options):
    actions = ActionLayout(space, **options)

    decoded = actions.decode(
        random_actions(actions, np.ones((50, actions.mask_size), bool), np.random.default_rng(0))
    )

    assert all(space.contains(action) for action in decoded)
    assert len({str(action) for action in decoded}) >= 3


@pytest.mark.parametrize(
    "space", [*ACTION_SPACES, everything().observation_space, box([-INF, 0.1], [0, INF])], ids=str
)
def test_spaces_survive_strict_json(space):
    assert space_from_json(json.loads(json.dumps(space_to_json(space), allow_nan=False))) == space


def test_a_grid_is_evenly_spaced_and_includes_both_ends():
    actions = ActionLayout(box([0, -5], [1, 20]), grid=3, single_choice=True)

    decoded = [action.tolist() for action in actions.decode(np.arange(9)[:, None])]

    assert decoded == [[x, y] for x in (0, 0.5, 1) for y in (-5, 7.5, 20)]


@pytest.mark.parametrize(
    ("space", "grid"),
    [(box([0], [1]), None), (box([0] * 9, [1] * 9), 3), (box([0], [INF]), 3), (spaces.MultiBinary(40), None)],
)
def test_a_space_too_large_to_enumerate_is_refused(space, grid):
    with pytest.raises(NotDiscreteError):
        ActionLayout(space, grid=grid, single_choice=True)


def test_masks_may_be_flat_or_nested_and_combine_for_a_single_choice():
    space = spaces.Dict({"a": spaces.MultiDiscrete([2, 3]), "b": spaces.Box(0, 1, (1,))})
    nested, flat = {"a": (np.int8([0, 1]), np.int8([1, 0, 1]))}, [0, 1, 1, 0, 1]
    joint = ActionLayout(space, grid=2, single_choice=True)

    allowed = joint.decode(np.flatnonzero(joint.encode_mask(nested))[:, None])

    assert (
        ActionLayout(space).encode_mask(nested).tolist()
        == ActionLayout(space).encode_mask(flat).tolist()
        == flat
    )
    assert sorted((*action["a"], *action["b"]) for action in allowed) == [
        (1, 0, 0),
        (1, 0, 1),
        (1, 2, 0),
        (1, 2, 1),
    ]


def test_masks_apply_before_the_softmax():
    scores = np.tile(np.float32([1000, 0, np.log(3), 5, 5]), (4000, 1))
    legal, sizes = np.tile([False, True, True, True, False], (4000, 1)), np.array([3, 2])

    samples = masked_sample(scores, legal, sizes, 1.0, np.random.default_rng(0).random((4000, 2)))
    hotter = masked_sample(scores, legal, sizes, 2.0, np.random.default_rng(0).random((4000, 2)))

    assert np.bincount(samples[:, 0]) / 4000 == pytest.approx([0, 0.25, 0.75], abs=0.02)
    assert np.mean(hotter[:, 0] == 2) == pytest.approx(3**0.5 / (1 + 3**0.5), abs=0.02)
    assert not samples[:, 1].any()
    assert masked_argmax(scores, legal, sizes)[0].tolist() == [2, 0]
