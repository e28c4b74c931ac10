"""Conditions and cost limits are parsed, and never executed."""

import numpy as np
import pytest
from gymnasium import spaces

from whyrl.core.conditions import Condition, CostLimit
from whyrl.core.spaces.observations import ObservationLayout
from whyrl.core.spaces.observed_variables import observed_variables


@pytest.mark.parametrize(
    ("text", "name", "holds"),
    [
        ("x > 1", "x", [False, False, True]),
        ("pole angle>=1e0", "pole angle", [False, True, True]),
        (" arm.joints[0,1] < 1 ", "arm.joints[0,1]", [True, False, False]),
        ("x <= -0", "x", [True, False, False]),
        ("crashed == False", "crashed", [True, False, False]),
        ("x != 1", "x", [True, False, True]),
        ("parked", "parked", [False, True, True]),
    ],
)
def test_a_condition_compares_one_name(text, name, holds):
    condition = Condition.parse(text)

    assert (condition.name, condition.holds(np.arange(3)).tolist()) == (name, holds)


@pytest.mark.parametrize("text", ["", "> 1", "x >", "x = 1", "x > y", "0 < x < 1", "x > nan", "x > 1 + 1"])
def test_anything_else_is_refused(text):
    with pytest.raises(ValueError, match="one name with a number"):
        Condition.parse(text)


@pytest.mark.parametrize("text", ["cost", "=1", "cost=", "cost=inf", "cost<=1", "cost=a"])
def test_a_limit_needs_a_key_and_a_finite_budget(text):
    with pytest.raises(ValueError, match="cost=25"):
        CostLimit.parse(text)


@pytest.mark.parametrize(("budget", "cost", "excess"), [(10, 11, 0), (10, 13, 2), (-10, -9, 0), (0, 1, 1)])
def test_a_cost_is_in_excess_beyond_a_tenth_of_the_budget(budget, cost, excess):
    assert CostLimit("cost", budget).excess(cost) == pytest.approx(excess)


def test_variables_are_read_from_the_latest_frame_beside_an_image():
    image = spaces.Box(0, 255, (8, 8, 3), np.uint8)
    space = spaces.Dict(camera=image, gear=spaces.Discrete(4, start=-1), position=spaces.Box(-9, 9, (2,)))
    layout = ObservationLayout(space, frames=2)
    frames = [{"camera": image.low, "gear": gear, "position": np.float32([gear, 5])} for gear in (-1, 2)]
    obs = layout.encode_batch(frames).reshape(1, -1)

    values = {name: each.read(obs).item() for name, each in observed_variables(layout, "gxy").items()}

    assert values == {"g": 2, "x": 2, "y": 5, "gear": 2, "position[0]": 2, "position[1]": 5}
