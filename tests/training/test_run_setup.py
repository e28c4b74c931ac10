"""How a run's settings are resolved."""

import pytest

from whyrl.training.run_setup import resolve_setup


@pytest.mark.parametrize("env", ["tictactoe", "openspiel:tic_tac_toe"])
def test_a_board_that_is_read_as_a_vector_anyway_keeps_the_default_image_layout(env):
    # Otherwise a report would not pool its runs with those of the first release.
    assert resolve_setup({"algorithm": "alphazero", "env": env}).settings.image_layout == "auto"
