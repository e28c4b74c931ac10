"""Exported ONNX graphs, run in onnxruntime and compared with the agent that `whyrl.load` returns."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import sample_envs
import sample_explained
import sample_networks
from gymnasium import spaces
from helpers import ROOT, cli, cli_json, game_of, needs_typed_discrete, position_after, train_tiny

import whyrl
from whyrl.core.spaces.tree import leaves
from whyrl.exporting import ports as ends


def load_graph(file):
    session = onnxruntime.InferenceSession(file)
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(None, inputs), strict=True))


def assert_graph_acts_like_agent(run, env, *, frames=1, rnn_hidden_size=0):
    whyrl.export(run.path, "agent.onnx")
    agent, graph, actions = whyrl.load(run), load_graph("agent.onnx"), set()
    for seed in range(6):
        (observation, _), done, frame_stack = env.reset(seed=seed), False, []
        state = {"memory": np.zeros((1, rnn_hidden_size), np.float32)} if rnn_hidden_size else {}
        agent.reset()
        while not done:
            frame_stack = [*(frame_stack or [observation] * frames)[1:], observation]
            mask = env.action_masks() if hasattr(env, "action_masks") else None
            inputs = state | ({} if mask is None else {"action_mask": np.array([mask], bool)})
            for leaf in leaves(env.observation_space):
                stack = np.array([leaf.extract(frame, "") for frame in frame_stack], leaf.space.dtype)
                inputs[".".join(map(str, ("observation", *leaf.path)))] = stack[None] if frames > 1 else stack
            outputs, action = graph(inputs), agent.act(observation, mask)
            for leaf in leaves(env.action_space):
                graph_action = outputs[".".join(map(str, ("action", *leaf.path)))][0]
                assert leaf.space.contains(graph_action)
                assert graph_action == pytest.approx(leaf.extract(action, ""), abs=1e-4)
            state = {"memory": outputs["next_memory"]} if rnn_hidden_size else {}
            actions.add(repr(action))
            observation, _, terminated, truncated, _ = env.step(action)
            done = terminated or truncated
    assert len(actions) > 1


def test_the_graph_takes_raw_observations_and_gives_raw_actions_for_every_kind_of_space():
    run = train_tiny("ppo", sample_envs.everything, steps=128, frame_stack=2, frame_differences=True)

    assert_graph_acts_like_agent(run, sample_envs.everything(), frames=2)


def test_masks_offsets_and_recurrent_state_are_in_the_graph():
    run = train_tiny("ppo", sample_envs.MaskedWalk, rnn_hidden_size=8)

    assert_graph_acts_like_agent(run, sample_envs.MaskedWalk(), rnn_hidden_size=8)
    session = onnxruntime.InferenceSession("agent.onnx")
    dtypes = {"tensor(bool)": bool, "tensor(float)": np.float32, "tensor(int64)": np.int64}
    fully_masked = {
        port.name: np.zeros((1, *port.shape[1:]), dtypes[port.type]) for port in session.get_inputs()
    }
    assert not load_graph("agent.onnx")(fully_masked)["valid"][0]
    assert load_graph("agent.onnx")(fully_masked | {"action_mask": ~fully_masked["action_mask"]})["valid"][0]


def test_attention_dqn_takes_its_stacked_frames():
    run = train_tiny("attention-dqn", sample_envs.MaskedWalk, rnn_hidden_size=4)

    assert_graph_acts_like_agent(run, sample_envs.MaskedWalk(), frames=3, rnn_hidden_size=4)


def test_a_users_encoder_is_exported_in_eval_mode():
    run = train_tiny("dqn", sample_envs.MaskedWalk, encoder=sample_networks.Moody)

    assert_graph_acts_like_agent(run, sample_envs.MaskedWalk())


def test_the_classic_agent_for_rps_keeps_its_order_of_the_throws():
    run = train_tiny("attention-dqn", "rps", preset="classic", env_args={"throws": 20, "bots": "rockbot"})
    whyrl.export(run.path, "agent.onnx")

    scores = load_graph("agent.onnx")({"observation": np.full((1, 3, 2), 3)})["scores"][0]
    assert scores.argsort().tolist() == whyrl.load(run).inspect([3, 3])["q_values"].argsort().tolist()


class Mixed(sample_envs.AnySpaces):
    """Its observations need float64, and its action has a masked discrete part and a continuous one."""

    def __init__(self):
        action_space = spaces.Dict({"gear": spaces.Discrete(3, start=-1), "valve": spaces.Box(2, 6, (2,))})
        super().__init__(spaces.Box(1e9, 1e9 + 1, (3,), np.float64), action_space)

    def action_masks(self):
        return [self.time % 3 != gear for gear in range(3)]


def test_combinations_of_a_grid_and_a_masked_choice_are_decoded_into_separate_outputs():
    assert_graph_acts_like_agent(train_tiny("dqn", Mixed, action_grid=3), Mixed())


def test_an_agent_that_searches_exports_only_its_network_and_says_so(caplog):
    result = cli("export", "zoo:connect-four", "four.onnx")

    game = game_of("connect-four")
    observed = game.observe(position_after(game, "4 1 4 1 4"))
    outputs = load_graph("four.onnx")({"observation": observed.observation, "action_mask": observed.legal})
    details = whyrl.load("zoo:connect-four", simulations=1).inspect(observed.observation[0])
    assert outputs["action"].tolist() == [3]  # the only move that does not lose at once
    assert outputs["value"][0] == pytest.approx(details["network_value"], abs=1e-4)
    assert "only its networks" in caplog.text
    assert "action_mask  bool" in result.stdout
    assert str(ROOT).encode() not in Path("four.onnx").read_bytes()


@pytest.mark.parametrize("env", ["cartpole", "connect-four", "pendulum", "FrozenLake-v1"])
def test_muzero_also_exports_its_dynamics(env):
    run = train_tiny("muzero", env, steps=128, blocks=1, channels=4)

    files = cli_json("export", run, "mu.onnx")["files"]

    first, step = files["mu.onnx"], files["mu.dynamics.onnx"]
    assert first["outputs"]["latent"] == step["inputs"]["latent"] == step["outputs"]["next_latent"]
    assert ("turn_passes" in step["outputs"]) == (env == "connect-four")


def exported_ports(observations, actions, **settings):
    run = train_tiny("ppo", lambda: sample_envs.AnySpaces(observations, actions), steps=64, **settings)
    return whyrl.export(run.path, "agent.onnx")["files"]["agent.onnx"]


@needs_typed_discrete
def test_discrete_types_are_kept_and_bad_inputs_are_marked_as_not_valid():
    choice = spaces.Discrete(3, start=-1, dtype=np.int32)

    ports = exported_ports(spaces.Dict(mode=choice, x=spaces.Box(-1, 1, (1,))), choice)

    assert list(ports["outputs"]) == ["action", "scores", "valid"]
    assert ports["inputs"]["observation.mode"]["type"] == ports["outputs"]["action"]["type"] == "int32"
    inputs = {
        "observation.mode": np.int32([-1, 1, 0, 0, 2, -2]),
        "observation.x": np.float32([[0, 9, np.nan, np.inf, 0, 0]]).T,
    }
    assert load_graph("agent.onnx")(inputs)["valid"].tolist() == [True, True, False, False, False, False]


def test_a_mask_inside_the_observation_is_applied_from_the_latest_frame():
    run = train_tiny("dqn", sample_explained.Doors, steps=64, frame_stack=2)
    masks = np.int8([[1, 0, 0], [0, 1, 0], [0, 0, 1], [0, 0, 0]])

    ports = whyrl.export(run.path, "agent.onnx")["files"]["agent.onnx"]
    inputs = {
        "observation.action_mask": np.stack([1 - masks, masks], 1),
        "observation.room": np.zeros((4, 2), np.int64),
    }
    outputs = load_graph("agent.onnx")(inputs)

    assert set(ports["inputs"]) == set(inputs)
    assert (outputs["action"][:3].tolist(), outputs["valid"].tolist()) == (
        [0, 1, 2],
        [True, True, True, False],
    )


@pytest.mark.parametrize(
    ("observations", "cause"),
    [
        (
            spaces.Dict({"a.b": spaces.Discrete(2), "a": spaces.Dict(b=spaces.Discrete(2))}),
            "both be called 'observation.a.b'",
        ),
        (spaces.Dict(note=spaces.Text(5)), "note is text"),
    ],
)
def test_a_space_that_onnx_cannot_name_or_hold_is_refused(observations, cause):
    with pytest.raises(whyrl.InputError, match=cause):
        exported_ports(observations, spaces.Discrete(2))


def test_a_graph_that_differs_is_not_written_over_the_old_one(monkeypatch):
    run = train_tiny("ppo", sample_envs.Walk, steps=64)
    Path("agent.onnx").write_text("old")
    monkeypatch.setattr(
        ends, "_decode_discrete", lambda part, index: index
    )  # forgets that actions start at -1

    with pytest.raises(whyrl.RunError, match="action differs from the agent's"):
        whyrl.export(run.path, "agent.onnx")

    assert Path("agent.onnx").read_text() == "old"


@pytest.mark.parametrize(
    ("agent", "file", "cause"),
    [("zoo:hex", "run.json", "ends in .onnx"), ("zoo:rps", "a.onnx", "--preset classic")],
)
def test_what_cannot_be_exported_is_refused(agent, file, cause):
    result = cli("export", agent, file)

    assert (result.exit_code, cause in result.stderr, Path(file).exists()) == (2, True, False)
