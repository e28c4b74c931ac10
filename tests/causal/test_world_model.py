"""The world model, on a system with one variable of each type."""

from pathlib import Path

import numpy as np
import pytest

from whyrl.causal.graph import EdgeEvidence, graph_to_edges
from whyrl.causal.settings import CausalSettings
from whyrl.causal.transitions import Schema, Transitions, block_indices
from whyrl.causal.world_model.diagnostics import held_out_errors, measure_influences
from whyrl.causal.world_model.ensemble import fit_world_model
from whyrl.core.errors import InputError
from whyrl.core.variables import Variable
from whyrl.runs.causal_files import CausalFiles

SCHEMA = Schema(
    (Variable("level"), Variable("echo")),
    (Variable("action", "categorical", ("rest", "pump"), -1),),
    (
        Variable("drops", "integer"),
        Variable("alarm", "boolean"),
        Variable("lamp", "categorical", tuple("rgb")),
    ),
)
GRAPH = {"level'": ["level", "action"], "echo'": ["level", "action"], "drops": ["action"], "alarm": ["level"]}
ARCHITECTURES = ("attention", "recur", "dense", "mlp")


def make_data(seed, rows=4000):
    rng = np.random.default_rng(seed)
    level, *noise = rng.standard_normal((4, rows))
    pumps = rng.integers(2, size=rows)
    inputs = np.column_stack((300 + level, level + 0.1 * noise[0], pumps - 1))
    outputs = np.column_stack(
        (
            300 + level + pumps + 0.1 * noise[1],
            level * pumps + 0.2 * noise[2],
            3 * pumps,
            rng.random(rows) < np.where(level > 0, 0.8, 0.0),
            rng.choice(3, rows, p=[0.6, 0.3, 0.1]),
        )
    )
    return Transitions(inputs, outputs, block_indices(np.arange(rows), num_envs=1))


@pytest.fixture(scope="module")
def models():
    def fit(architecture):
        hidden = (64, 64) if architecture == "mlp" else (16, 16)
        settings = CausalSettings(world_model=architecture, ensemble_size=2, model_hidden=hidden)
        edges = graph_to_edges(SCHEMA, GRAPH) | (not settings.discovers)
        evidence = EdgeEvidence.empty(edges.shape).with_verdict(edges, True)
        return fit_world_model(
            SCHEMA, settings, make_data(0), evidence, np.random.default_rng(0), updates=500
        )

    return {architecture: fit(architecture) for architecture in ARCHITECTURES}


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_samples_follow_the_true_distribution_of_each_type(models, architecture):
    prediction = models[architecture].predict(np.tile([301.0, 1, 0], (3000, 1)))

    samples = models[architecture].sample(
        prediction, np.random.default_rng(0).standard_normal(prediction.mean.shape)
    )

    level, echo, drops, alarm, lamp = samples.reshape(-1, 5).T
    assert (level.mean(), level.std(), echo.mean(), echo.std()) == pytest.approx((302, 0.1, 1, 0.2), abs=0.05)
    assert np.mean(drops == 3) > 0.99
    assert (set(alarm), alarm.mean()) == ({0, 1}, pytest.approx(0.8, abs=0.07))
    assert np.bincount(lamp.astype(int)) / len(lamp) == pytest.approx([0.6, 0.3, 0.1], abs=0.06)


@pytest.mark.parametrize("architecture", ["attention", "dense"])
def test_the_compiled_pass_agrees_with_torch(models, architecture):
    model, inputs = models[architecture], make_data(1, 42).inputs.reshape(2, 21, 3)

    log_std = model.losses(inputs, make_data(1, 42).outputs.reshape(2, 21, 5))[1].detach().numpy()

    assert model._infer(inputs) == pytest.approx(model._forward(inputs).detach().numpy(), abs=1e-4)
    stds = model.predict(inputs).std[..., :3] / model.target_std[:3]
    assert stds == pytest.approx(np.exp(log_std).swapaxes(1, 2)[..., :3], rel=1e-3)


def test_held_out_errors_are_the_noise_in_the_variables_own_units(models):
    errors = held_out_errors(models["attention"], make_data(1))

    assert errors["level'"]["error"] == pytest.approx(0.1, abs=0.01)
    assert errors["level'"]["baseline"] == pytest.approx(np.hypot(0.5, 0.1), abs=0.02)
    assert errors["level'"]["log_likelihood"] == pytest.approx(
        -np.log(0.1 * np.sqrt(2 * np.pi * np.e)), abs=0.06
    )
    assert errors["lamp"]["log_likelihood"] == pytest.approx(
        np.log([0.6, 0.3, 0.1]) @ [0.6, 0.3, 0.1], abs=0.05
    )
    assert errors["alarm"]["error"] == pytest.approx(0.1, abs=0.03)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_only_models_with_a_graph_ignore_a_shifted_non_parent(models, architecture):
    inputs = make_data(1, 200).inputs

    unshifted, shifted = (
        models[architecture].predict(inputs + np.array([0, shift, 0])).mean for shift in (0, 8)
    )

    assert np.array_equal(unshifted, shifted) == (architecture in ("attention", "recur"))


def test_influence_depends_on_the_action_and_attention_only_on_the_action(models):
    model = models["attention"]

    graphs = measure_influences(model, make_data(1)).action_influence_model(model, 0.1)
    attention = model.attention(np.array([[299.0, 0, 0], [302.0, 5, 0]]))

    assert (graphs["action=rest"]["echo'"], graphs["action=pump"]["echo'"]) == ([], ["level"])
    assert attention.sum(-1) == pytest.approx(1)
    assert attention[0] == pytest.approx(attention[1])
    assert not attention[..., 1].any()
    with pytest.raises(InputError, match="no attention"):
        models["mlp"].attention(np.zeros((1, 3)))


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_a_saved_model_predicts_the_same(models, architecture):
    CausalFiles(Path()).write_model(models[architecture])

    loaded = CausalFiles(Path()).read_model()

    assert loaded.schema == SCHEMA
    np.testing.assert_equal(
        loaded.predict(make_data(1, 9).inputs), models[architecture].predict(make_data(1, 9).inputs)
    )
