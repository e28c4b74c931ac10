"""Attention DQN: its layers and predictors against naive twins, and what it learns in Rock-Paper-Scissors."""

import json
import sys

import numpy as np
import pyspiel
import pytest
import torch
from helpers import assert_same_state, cli, cli_json, ctrl_c_at, metrics_of, record_of, tiny_flags, train_tiny

import whyrl
from whyrl.agents.attention_dqn import predictors
from whyrl.agents.attention_dqn.predictors import FEATURE_SCALE, METHODS, PREDICTOR_NAMES, Predictors
from whyrl.envs.rps.bots import OPENSPIEL_GAME
from whyrl.envs.rps.game import PAYOFF, last_throws
from whyrl.nets.layers.attention import WindowAttention
from whyrl.nets.layers.gru import GRU
from whyrl.nets.optimizer import Adam
from whyrl.rollout.collector import Collector
from whyrl.runs.policy_file import locate_policy, read_policy

ZOO = "zoo:rps"


def test_attention_equals_torchs_own_at_the_newest_step():
    torch.manual_seed(0)
    attention = WindowAttention(steps=5, width=12, heads=3)
    reference = torch.nn.MultiheadAttention(12, 3, batch_first=True)
    reference.in_proj_weight.data = torch.cat(
        (attention.query.weight, attention.key.flatten(0, 1), attention.value.flatten(0, 1))
    )
    reference.in_proj_bias.data[:12] = attention.query.bias
    reference.out_proj.load_state_dict(attention.output.state_dict())
    tokens = torch.randn(7, 5, 12)

    result, weights = reference(*[tokens + attention.positions] * 3, average_attn_weights=False)

    torch.testing.assert_close(attention(tokens), (result[:, -1], weights[:, :, -1]))


def test_the_gru_equals_torchs_own_cell():
    torch.manual_seed(0)
    gru, inputs, state = GRU(3, 4), torch.randn(6, 2, 3), torch.randn(2, 4)
    keeps = (torch.rand(6, 2, 1) > 0.3).float()

    states = gru(inputs, state, keeps)

    for time in range(6):
        state = gru.cell(inputs[time], state * keeps[time])
        torch.testing.assert_close(states[time], state)


def naive_vote(method, player, history):
    symbols = [(m, t, 3 * m + t, (m - t) % 3)[method.context] for m, t in history]
    throws, now, order = [pair[player] for pair in history], len(history), method.order

    def match_length(end):
        return next((k for k in range(end) if symbols[end - 1 - k] != symbols[now - 1 - k]), end)

    if method.kind == predictors._REPEAT:
        return np.eye(3)[throws[-order]] - 1 / 3 if now >= order else np.zeros(3)
    if method.kind == predictors._MATCH:
        length, end = max(((match_length(end), end) for end in range(now)), default=(0, 0))
        return np.eye(3)[throws[end]] - 1 / 3 if length else np.zeros(3)
    shifts, counts = method.kind == predictors._SHIFTS, np.zeros(3, np.float32)
    for time in range(max(order, shifts), now):
        if symbols[time - order : time] == symbols[now - order :]:
            counts *= np.float32(method.decay)
            shift = throws[-1] - throws[time - 1] if shifts else 0
            counts[(throws[time] + shift) % 3] += 1
    if not np.ptp(counts):
        return np.zeros(3)
    is_mode = counts == counts.max()
    return (is_mode / is_mode.sum() - 1 / 3 + (counts - counts.mean()) / np.ptp(counts)) / 2


def test_predictors_equal_a_naive_twin_and_reset_between_matches():
    rng, compiled = np.random.default_rng(0), Predictors(1)
    for throws in (30, 70):
        history, scores, last = [], np.zeros((3, 3, len(PREDICTOR_NAMES))), [3, 3]
        for _ in range(throws):
            features = compiled.update(np.array([last]))[0]
            votes = np.array(
                [naive_vote(method, player, history) for player in (0, 1) for method in METHODS]
            ).T

            np.testing.assert_allclose(features[0] / FEATURE_SCALE, votes, atol=1.1 / FEATURE_SCALE)
            np.testing.assert_allclose(compiled.scores[0], scores, atol=1e-4)
            last = (
                history[-5] if len(history) > 5 and rng.random() < 0.7 else rng.integers(3, size=2).tolist()
            )
            history.append(last)
            scores = (
                np.reshape(predictors.SCORE_DECAYS, (3, 1, 1)) * scores + votes[(last[1] - np.arange(3)) % 3]
            )


def train_on_rps(out="run", *, bots="all", **settings):
    env_args = {"throws": 30, "bots": bots, "generated": 0.3, "self_play": 0.5}
    small = {"rnn_hidden_size": 8, "unroll_steps": 5, "batch_size": 20, "fallback": 2, "eval_episodes": 1}
    return train_tiny("attention-dqn", "rps", out, env_args=env_args, **small | settings)


def test_stopping_and_resuming_changes_nothing_and_neither_does_evaluating():
    uninterrupted = train_on_rps("a", bots="randbot,greenberg", eval_every=10**6)

    with ctrl_c_at(Collector, "step", call=37):
        train_on_rps("b", bots="randbot,greenberg")
    with ctrl_c_at(Adam, "step", call=3):
        whyrl.resume("b", progress=False)
    resumed = whyrl.resume("b", progress=False)

    assert_same_state(uninterrupted, resumed)
    assert resumed.exact
    assert {"opponent_loss", "identity_loss"} <= {key for row in metrics_of(resumed) for key in row}


LEARNING = {"steps": 24_000, "num_envs": 32, "rollout_steps": 5, "updates_per_rollout": 1, "batch_size": 160}
LEARNING |= {"learning_starts": 320, "buffer_size": 5000, "learning_rate": 1e-2, "eval_episodes": 4}
LEARNING |= {"hidden": [32], "width": 8, "heads": 2, "frame_stack": 3, "temperature": 0.2}


@pytest.mark.parametrize(
    "overrides",
    [
        {"preset": "classic"},
        {"preset": "classic", "opponent_head": False},
        {"rnn_hidden_size": 8, "unroll_steps": 5},
    ],
    ids=str,
)
def test_it_learns_to_beat_bots_that_need_different_strategies(overrides):
    env_args = {"bots": "rockbot,rotatebot,copybot", "throws": 50, "generated": 0, "self_play": 0}

    run = whyrl.train(
        "attention-dqn", "rps", env_args=env_args, settings=LEARNING | overrides, out="run", progress=False
    )

    assert run.mean_return > 40


@pytest.mark.parametrize(("gamma", "lowest", "highest"), [(0.8, 15, 30), (0, -10, 12)])
def test_the_residual_learns_to_sacrifice_a_throw_only_with_a_discount(monkeypatch, gamma, lowest, highest):
    class TrappableBots:
        """Random, but throws scissors thrice after the other has thrown scissors twice running."""

        def __init__(self, names, seeds):
            self.rng, (self.run, self.owed) = np.random.default_rng(seeds), np.zeros((2, len(seeds)))

        def act(self, view):
            self.run = (self.run + 1) * (last_throws(view.obs)[:, 1] == 2)
            self.owed = np.where(self.run == 2, 3, self.owed - 1)
            random_throws = self.rng.choice(3, len(view.obs), p=[0.45, 0.2, 0.35])
            return np.where(self.owed > 0, 2, random_throws)[:, None]

    for module in ("envs.rps.vec_env", "evaluation.population"):
        monkeypatch.setattr(f"whyrl.{module}.RoshamboBots", TrappableBots)
    env_args = {"bots": "randbot", "throws": 50, "generated": 0, "self_play": 0}
    overrides = {"preset": "classic", "expected_payoff": True, "gamma": gamma, "target_update_every": 5}
    settings = LEARNING | overrides | {"frame_stack": 5, "steps": 60_000, "eval_episodes": 50}

    run = whyrl.train("attention-dqn", "rps", env_args=env_args, settings=settings, out="run", progress=False)

    assert lowest < run.mean_return < highest


def test_it_falls_back_to_uniform_throws_against_an_opponent_who_sees_its_policy():
    def lead_with(**replaced):
        saved = read_policy(locate_policy(ZOO), **replaced)
        agent, last, lead = whyrl.TrainedAgent(saved, seed=0), [3, 3], 0
        for _ in range(300):
            opponent_throw = int((agent.inspect(last)["probabilities"] @ PAYOFF).argmin())
            last = [agent.act(last), opponent_throw]
            lead += PAYOFF[*last]
        return lead

    assert lead_with(fallback=0, play_temperature=0.003) < -150
    assert lead_with(fallback=10, play_temperature=0.003) > -80


def test_inspect_predicts_act_and_leaves_the_recurrent_state_alone():
    inspected, undisturbed, last = whyrl.load(ZOO), whyrl.load(ZOO), [3, 3]
    for agent in (inspected, undisturbed):
        agent.reset(seed=4)
    for opponent_throw in np.random.default_rng(0).integers(3, size=40):
        details = inspected.inspect(last)

        assert details["action"] == inspected.act(last) == undisturbed.act(last)
        last = [details["action"], opponent_throw]
    assert sum(weights.sum() for weights in details["predictor_attention"].values()) == pytest.approx(
        1, abs=1e-4
    )
    assert details["attention"].sum() == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("seat", [0, 1])
def test_as_a_bot_it_beats_openspiels_from_either_seat(seat):
    game = pyspiel.load_game(OPENSPIEL_GAME.replace("1000", "200"))
    bots = {
        seat: whyrl.load(ZOO).as_bot(seat),
        1 - seat: pyspiel.make_roshambo_bot(1 - seat, "copybot", 1000),
    }

    for _ in range(2):
        returns = pyspiel.evaluate_bots(game.new_initial_state(), [bots[0], bots[1]], 0)

        assert returns[seat] > 170


def test_the_shipped_agent_plays_a_person_without_openspiel(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyspiel", None)

    result = cli("play", "rps", "--p1=human", "--p2", ZOO, "--seed=1", "--json", typed="rps" * 20)

    assert json.loads(result.stdout)["returns"][1] > 40
    assert "it predicted scissors" in result.stderr.splitlines()[-2]
    assert '"games" extra' in cli("eval", ZOO).stderr


def test_explain_shows_what_it_attended_to(tmp_path):
    against = ["--env-arg=bots=copybot", "--env-arg=throws=40"]

    answer = cli_json(
        "explain", ZOO, *against, "--step=30", "--verify", "--html=page.html", "--picture=step.svg"
    )

    last = answer["past_throws"][-1]
    beats_my_last = {"rock": "paper", "paper": "scissors", "scissors": "rock"}[last["mine"]]
    assert (answer["opponent"], last["step"]) == ("copybot", 29)
    assert answer["prediction"][beats_my_last] > 0.9
    assert answer["verified"]["their_throw"] == beats_my_last
    assert answer["gap_on_this_throw"] == pytest.approx(answer["verified"]["return_gap"], abs=0.2)
    assert answer["predictors"][0]["predictor"] in (tmp_path / "page.html").read_text().replace("&#x27;", "'")
    assert "rock, paper, scissors" in cli("explain", ZOO, *against, "--step=3", "--why-not=lizard").stderr


def test_the_reference_implementations_flags_and_names_take_effect(tmp_path):
    config = {"hidden_dim": 12, "lr": 0.002, "per_alpha": 0.5, "per_eps": 0.01, "gamma": 0.7}
    (tmp_path / "config.json").write_text(
        json.dumps(config | {"per_beta_start": 0.3, "per_beta_frames": 900})
    )
    flags = "--episodes 16 --recall 4 --save_path out/agent.pt --checkpoint_every 4 --log_every 8 --seed 3"
    flags += (
        " --temperature 0.5 --opp_loss_weight 0.25 --env-arg throws=32 --env-arg bots=rockbot -c config.json"
    )
    tiny = [
        flag for flag in tiny_flags("attention-dqn") if not flag.startswith(("--set=width", "--set=frame"))
    ]

    result = cli_json("train", "attention-dqn", "rps", "--preset=classic", *flags.split(), *tiny)

    expected = {"steps": 512, "frame_stack": 4, "checkpoint_steps": 128, "seed": 3, "opponent_weight": 0.25}
    expected |= {
        "temperature": 0.5,
        "play_temperature": 0.5,
        "width": 12,
        "learning_rate": 0.002,
        "gamma": 0.7,
    }
    expected |= {"priority_alpha": 0.5, "priority_epsilon": 0.01, "priority_beta": [[0, 0.3], [900, 1.0]]}
    assert {key: record_of(result["run"])["settings"][key] for key in expected} == expected
    assert list(metrics_of(result["run"], "episodes")) == [256, 512]
    assert whyrl.load("out/agent.pt").act([3, 3]) in (0, 1, 2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("rps --recall 4 --set context_len=5", "are one setting"),
        ("rps --episodes many", "episodes should be a whole number"),
        ("rps --save_path a --out b", "Give the place to save once"),
        ("rps --preset clasic", "Did you mean classic?"),
        ("rps --set width=10", "should be a multiple of heads"),
        ("cartpole --set predictors=true", "predictors has no effect without rps"),
    ],
)
def test_bad_settings_are_refused_by_name(arguments, message):
    result = cli("train", "attention-dqn", *arguments.split())

    assert (result.exit_code, message in result.stderr) == (2, True), result.stderr
