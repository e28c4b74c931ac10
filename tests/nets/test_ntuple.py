"""The n-tuple encoder, against a naive twin and known counts."""

import numpy as np
import onnxruntime
import pytest
import torch
from helpers import cli, game_of, position_after, train_tiny

import whyrl
from whyrl.nets.layers.ntuple import NTupleEncoder, board_lines


def test_connect_four_has_69_lines():
    assert [len(lines) for lines in board_lines(6, 7, 4)] == [24, 21, 12, 12]


def test_both_forward_passes_look_up_the_pattern_of_each_line():
    torch.manual_seed(0)
    encoder = NTupleEncoder((2, 4, 5), length=3, channels=3)
    planes = np.random.default_rng(0).choice([-1, 0, 0, 0.5, 1], (6, 2, 4, 5)).astype(np.float32)
    table, expected = encoder.embeddings.detach().numpy().reshape(4, 27, 3), []
    for board in planes.reshape(6, 2, -1):
        codes = np.select([board[0] > 0, board[1] > 0], [2, 1])
        embedded = [table[way, codes[lines] @ [1, 3, 9]] for way, lines in enumerate(board_lines(4, 5, 3))]
        expected.append(np.append(np.concatenate(embedded), board))

    assert np.array_equal(encoder(torch.from_numpy(planes)).detach(), expected)
    assert np.array_equal(encoder.infer(planes), expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["cartpole"], "needs a board of planes"),
        (["openspiel:2048", "--set=tuple_length=4", "--set=channels=512"], "100,000,000 weights"),
    ],
)
def test_what_has_no_such_lines_is_refused(arguments, message):
    result = cli("train", "alphazero", *arguments, "--set=network=ntuple")

    assert (result.exit_code, message in " ".join(result.stderr.split())) == (2, True)


@pytest.mark.parametrize(
    ("settings", "network"),
    [
        ({"env_args": {"boardsize": 3}}, "ntuple"),
        ({"image_layout": "flat"}, "mlp"),
        ({"encoder": "sample_networks:Moody"}, "mlp"),
    ],
)
def test_the_preset_of_connect_four_fits_a_tiny_board_and_gives_way_to_the_user(settings, network):
    run = train_tiny("alphazero", "connect-four", **settings)

    assert whyrl.load(run).settings.network == network


def test_it_is_trained_and_exported():
    run = train_tiny("alphazero", "connect-four", network="ntuple", channels=2)
    game = game_of("connect-four")
    moves = ("4", "4 4 3")
    observed = game.observe(np.concatenate([position_after(game, each) for each in moves]))
    cli("export", run.path, "four.onnx")

    session = onnxruntime.InferenceSession("four.onnx")
    inputs = dict(zip((each.name for each in session.get_inputs()), observed, strict=False))
    values = [whyrl.load(run).inspect(board)["network_value"] for board in observed.observation]
    assert session.run(["value"], inputs)[0] == pytest.approx(values, abs=1e-5)
    assert values[0] != values[1]
