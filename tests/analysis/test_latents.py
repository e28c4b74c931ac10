"""The latent view: its PCA, its measure of drift, and the page that it writes."""

import base64
import re
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from helpers import cli, cli_json, train_tiny
from PIL import Image

import whyrl
from whyrl.analysis.latents.measurements import PCA, Episode, measure_drift
from whyrl.analysis.latents.view import _check_can_replace
from whyrl.runs.trained_agent import saved_policy_of


def test_pca_finds_the_directions_of_most_variance():
    points = np.array([[3, 0], [-3, 0], [0, 1], [0, -1]]) @ np.array([[0.6, 0.8], [-0.8, 0.6]]) + 5

    pca = PCA(points)

    assert pca.explained_variance_ratio == pytest.approx([0.9, 0.1])
    assert np.abs(pca.transform(points)) == pytest.approx(np.array([[3, 0, 0]] * 2 + [[0, 1, 0]] * 2))


@pytest.mark.parametrize("error", [0, 0.25])
def test_the_drift_of_a_model_with_a_known_error(error):
    policy = SimpleNamespace(
        represent=lambda obs: obs,
        value=lambda latent: 10 * latent[:, 0],
        advance=lambda latent, action: (latent + action[:, None] + error,),
    )
    episodes = [Episode(2.0 * np.arange(steps + 1)[:, None], np.full(steps, 2), 0) for steps in (2, 4)]

    drift = measure_drift(policy, episodes, horizon=50)

    steps, std = np.tile([1, 2, 3, 4], (3, 1)), np.std([0, 2, 4, 0, 2, 4, 6, 8])
    assert drift.latent == pytest.approx(error * steps / std)
    assert drift.standing_still == pytest.approx(2 * steps / std)
    assert drift.value == pytest.approx(10 * error * steps)


class Tank(gymnasium.Env):
    NAME = "<b>$level^$"
    observation_space = spaces.Dict({NAME: spaces.Box(0, 1000, ()), "kelvin": spaces.Box(0, 400, ())})
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.np_random.uniform((400, 280), (600, 320))
        return self.observe(), {}

    def step(self, action):
        self.state += (20 * action - 10, 1)
        return self.observe(), -abs(self.state[0] - 500), False, False, {}

    def observe(self):
        return {self.NAME: self.state[0], "kelvin": self.state[1]}


def test_page_is_self_contained_and_uses_the_environments_units_and_names():
    run = train_tiny(
        "muzero", Tank, max_episode_steps=10, updates_per_rollout=30, learning_rate=0.01, frame_stack=2
    )

    report = cli_json("latents", run, "--episodes", 3, "--axes", f"kelvin,{Tank.NAME}")

    page, names = Path(report["page"]).read_text(), [Path(file).stem for file in report["pictures"]]
    assert names == ["regions", "values", "trajectories", "drift", "decoded"]
    embedded = [
        base64.b64decode(source.partition("base64,")[2]) for source in re.findall(r'src="(.*?)"', page)
    ]
    assert embedded == [Path(file).read_bytes() for file in report["pictures"]]
    assert "&lt;b&gt;$level^$" in page
    assert "<b>" not in page
    assert (report["axes"], len(report["drift"])) == (["kelvin", Tank.NAME], 10)
    assert report["mean_return"] == pytest.approx(whyrl.evaluate(run, episodes=3).mean_return)
    policy = saved_policy_of(whyrl.load(run)).policy
    decoded = policy.decode_vector(policy.represent(np.float32([[450, 294, 440, 295]])))
    assert decoded[0] == pytest.approx([440, 295], rel=0.05)
    assert "Did you mean kelvin?" in cli("latents", run, "--axes", "kelvn,x").stderr


def test_discrete_observations_are_plotted_as_the_visited_states():
    run = train_tiny("muzero", "FrozenLake-v1", decoder=False, latent_size=2)

    report = cli_json("latents", run.path / "policies/latest.safetensors", "--out", "view")

    assert len(report["pictures"]) == 4
    assert all(Image.open(file).width > 1000 for file in report["pictures"])
    assert report["axes"][0] == "observation, component 1"


def test_an_earlier_page_is_recognised_however_its_title_was_escaped():
    for title in ("MuZero&#x27;s latent space on x", "MuZero&#39;s latent space on x"):
        Path("index.html").write_text(f"<title>{title}</title>")
        _check_can_replace(Path())

    Path("index.html").write_text("<title>My notes</title>")
    with pytest.raises(whyrl.InputError, match="whyrl did not write"):
        _check_can_replace(Path())
