"""`explain`, `discover` and `latents` with masks in observations, text, single instances and DataFrames."""

from pathlib import Path

import numpy as np
import pandas
import pytest
from gymnasium import spaces
from helpers import cli_json, train_tiny
from sample_explained import Doors, OnlyOne, OnlyOneCamera, Orders

import whyrl
from whyrl.core.spaces.observations import ObservationLayout
from whyrl.viz.observation_picture import ObservationPicture

SMALL = {"steps": 800, "model_updates": 200, "world_model": "dense", "ensemble_size": 2, "model_hidden": [16]}
SMALL |= {"calibration_episodes": 9, "draws": 2, "gamma": 1}


def highest_door(observation):
    return np.flatnonzero(observation["action_mask"])[-1]


@pytest.mark.parametrize("method", ["simulator", "model"])
def test_rollouts_and_alternatives_respect_a_mask_inside_the_observation(method):
    def ask(other):
        return whyrl.explain(
            highest_door,
            Doors,
            step=1,
            why_not=other,
            verify=True,
            method=method,
            settings=SMALL,
            progress=False,
        )

    explanation = ask(0)

    # Doors 1, 2, 1 against 0, 2, 1. With no mask, it would take door 2 twice.
    assert explanation.data["verified"]["returns"] == [4, 3]
    assert explanation.data["returns"] == pytest.approx([4, 3], abs=0.2)
    assert [entry["variable"] for entry in explanation.data["sensitivity"]] == ["room"]
    with pytest.raises(whyrl.InputError, match="action=2 is not legal"):
        ask(2)


def test_text_observations_are_explained_without_a_world_model():
    run = train_tiny("ppo", Orders, steps=64)

    explanation = whyrl.explain(run.path, step=0, verify=True, html="page.html")

    assert (abs(explanation.return_gap), list(explanation.data["saliency"])) == (1, ["order", "queue"])
    assert abs(whyrl.explain(lambda _: 0, Orders, verify=True).return_gap) == 1
    with pytest.raises(whyrl.InputError, match="order is text"):
        whyrl.discover(Orders)


@pytest.mark.parametrize(
    ("algorithm", "method"), [("alphazero", "simulator"), ("alphazero", "model"), ("muzero", "auto")]
)
@pytest.mark.slow
def test_single_instance_environment_is_explained(algorithm, method):
    run = train_tiny(algorithm, OnlyOne, steps=32)

    explanation = whyrl.explain(
        run.path,
        step=4,
        verify=True,
        method=method,
        html="page.html",
        settings=SMALL | {"steps": 400},
        progress=False,
    )

    assert explanation.data["verified"]["return_gap"] == (1 if explanation.action else -1)
    if algorithm == "muzero":
        latents = cli_json("latents", run, "--episodes", 3)
        assert latents["mean_return"] == pytest.approx(whyrl.evaluate(run, episodes=3).mean_return)


@pytest.mark.parametrize("algorithm", ["alphazero", "ppo"])
def test_single_instance_environment_with_images_is_explained_by_saliency(algorithm):
    run = train_tiny(algorithm, OnlyOneCamera, steps=32, max_episode_steps=5)

    explanation = whyrl.explain(run.path, step=4, verify=True, html="page.html", progress=False)

    assert (explanation.return_gap, explanation.data["steps"]) == (1 if explanation.action else -1, 5)
    assert "had not ended" not in str(explanation)
    assert Path("page.html").read_text().count("<template") == 5


def test_explain_and_discover_accept_an_environment_instance():
    instance = Doors()

    explanation = whyrl.explain(highest_door, instance, step=3, why_not=0, settings=SMALL, progress=False)
    graph = whyrl.discover(instance, steps=600, progress=False).graph

    assert (explanation.verdict, graph["reward"]) == ("right", ["action"])


def test_discover_reads_a_data_frame_and_refuses_bad_ones():
    x, noise = np.random.default_rng(0).normal(size=(2, 600))
    pushes = noise > 0
    frame = pandas.DataFrame({"x": x, "action": np.where(pushes, "push", "wait"), "next_x": 0.5 * x + pushes})

    discovery = whyrl.discover(data=frame, out="out", progress=False)

    assert (discovery.graph, Path("out/causal-graph.json").exists()) == ({"x'": ["action", "x"]}, True)
    for bad, cause in [
        (frame.assign(x=np.nan), "x holds no values"),
        (frame.assign(x=[[0, 1], [0]] * 300), "lists of different lengths"),
        (pandas.concat([frame, frame.x], axis=1), "two columns"),
        (frame[:9], "too few"),
        ([1, 2], "or a pandas DataFrame"),
    ]:
        with pytest.raises(whyrl.InputError, match=cause):
            whyrl.discover(data=bad, progress=False)


def test_small_codes_in_a_space_of_bytes_are_not_drawn_black():
    codes = np.zeros((7, 7, 3), np.uint8)
    codes[0, 0] = 8, 4, 0

    picture = ObservationPicture(ObservationLayout(spaces.Box(0, 255, codes.shape, np.uint8))).draw(codes)

    assert picture[0, 0].tolist() == [255, 127, 0]
