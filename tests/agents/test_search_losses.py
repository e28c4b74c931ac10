"""The losses of AlphaZero and MuZero, against values worked out by hand."""

import math

import numpy as np
import pytest
import torch

from whyrl.agents.alphazero.losses import alphazero_loss
from whyrl.agents.muzero.losses import LossTerm, consistency_loss, scalar_loss, total_loss
from whyrl.agents.muzero.support import Support


def test_alphazero_loss_ignores_illegal_actions_and_weights_each_sample():
    loss = alphazero_loss(
        logits=torch.tensor([[0.0, 0.0, 9.0], [0.0, 0.0, 0.0]]),
        value=torch.tensor([1.0, 0.0]),
        legal=torch.tensor([[True, True, False], [True, True, True]]),
        target_policy=torch.tensor([[1.0, 0.0, 0.0], [0.0, 0.5, 0.5]]),
        target_value=torch.tensor([-1.0, 1.0]),
        sample_weight=torch.tensor([0.25, 0.5]),
        value_weight=2.0,
    )

    policy, value = math.log(2) / 4 + math.log(3) / 2, 4 / 4 + 1 / 2
    assert [term.item() for term in loss] == pytest.approx([policy + 2 * value, policy, value])


def test_scalar_loss_is_a_cross_entropy_over_bins_or_a_squared_error_without():
    logits = torch.tensor([[0.2, 0.3, 0.5]]).log()  # of the bins -1.5, 0 and 1.5

    categorical = scalar_loss(logits, np.array([0.5]), Support(1))
    scalar = scalar_loss(torch.tensor([[0.2]]), np.array([0.5]), Support(0))

    assert categorical.item() == pytest.approx(-2 / 3 * math.log(0.3) - 1 / 3 * math.log(0.5))
    assert scalar.item() == pytest.approx(10 * 0.3**2)


@pytest.mark.parametrize(("variance", "expected"), [(4.0, 5 / 4), (0.0, 5 / 0.1)])
def test_consistency_loss_is_relative_to_a_variance_with_a_lower_bound(variance, expected):
    loss = consistency_loss(torch.tensor([[1.0, 3.0]]), torch.zeros(1, 2), variance)

    assert loss.item() == pytest.approx(expected)


def test_total_loss_weights_the_root_by_one_and_each_unrolled_step_by_one_over_k():
    terms = {
        "value": LossTerm(torch.tensor([1.0, 10.0, 100.0]), np.array([[True], [True], [False]]), weight=3.0),
        "reward": LossTerm(torch.tensor([2.0, 4.0]), np.ones((2, 1), bool)),
    }

    loss = total_loss(terms, np.array([0.5]), unroll_steps=2)

    assert loss.item() == pytest.approx(0.5 * (3 * (1 + 10 / 2) + (2 + 4) / 2))
