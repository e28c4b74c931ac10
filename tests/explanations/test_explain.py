"""Explanations from a world model, checked in an environment where the true answers are known."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import relay
import sample_envs
from gymnasium import spaces
from helpers import FOR_DISCRETE, ROOT, cli, cli_json, explain_by_model, train_tiny
from probes import CueInAnImage
from relay import COST, GAMMA, QUICK, STEPS, WORTH_OF_OPENING, Relay, by_the_wind, link_effects

import whyrl
from whyrl.core.seeding import derive_seed
from whyrl.explanations.answers import Verdict
from whyrl.explanations.session import ExplainSession
from whyrl.explanations.world_model.conformal import Calibration
from whyrl.explanations.world_model.estimate import estimate_gap
from whyrl.explanations.world_model.fitting import training

RELAY = f"{relay.__file__}:Relay"
GRAPH = {"valve": ["tap"], "level": ["valve", "level"], "gauge": ["level"]}
TINY_MODEL = {
    "steps": 400,
    "model_updates": 60,
    "world_model": "dense",
    "ensemble_size": 2,
    "model_hidden": [8],
    "calibration_episodes": 9,
}
TINY_MODEL_FLAGS = ["--method=model"] + [
    f"--set={key}={json.dumps(value)}" for key, value in TINY_MODEL.items()
]


@pytest.fixture(autouse=True)
def short_fit_of_the_mask(monkeypatch):
    """The relay's action mask is constant, so a few updates learn it."""
    monkeypatch.setattr(training, "_MASK_UPDATES", 100)


@pytest.fixture(scope="module")
def cached_settings(tmp_path_factory):
    return QUICK | {"model_folder": str(tmp_path_factory.mktemp("model"))}


@pytest.fixture
def ask(cached_settings):
    def explain(**question):
        return explain_by_model(by_the_wind, RELAY, settings=cached_settings, progress=False, **question)

    return explain


@pytest.fixture
def run_command(cached_settings):
    flags = [f"--set={key}={json.dumps(value)}" for key, value in cached_settings.items()]
    return lambda *arguments, **options: cli(
        "explain",
        f"{relay.__file__}:by_the_wind",
        "--env",
        RELAY,
        "--method=model",
        *flags,
        *arguments,
        **options,
    )


def first_step_with(action):
    """Return the first step after 0 at which `by_the_wind` takes `action`, in the episode of seed 0."""
    env = Relay()
    observation, _ = env.reset(seed=derive_seed(0, "evaluate"))
    for step in range(1, STEPS):
        observation, *_ = env.step(by_the_wind(observation))
        if by_the_wind(observation) == action:
            return step
    raise AssertionError(f"the policy never takes {action}")


def test_chain_is_the_true_path_with_signed_effects(ask):
    explanation = ask(step=first_step_with(0), horizon=3)

    assert link_effects(explanation) == pytest.approx(
        {
            (("tap", 0), ("valve", 1)): 1,
            (("tap", 0), ("effort", 1)): -COST,
            (("valve", 1), ("level", 2)): 1,
            (("level", 2), ("water", 2)): 1,
            (("level", 2), ("level", 3)): 0.5,
            (("level", 3), ("water", 3)): 0.5,
        },
        abs=0.05,
    )
    assert all(
        0 < link["attention"] <= 1
        for link in explanation.links
        if explanation.chain[link["to"]]["kind"] == "state"
    )
    assert 'Rather than "shut", "open" leaves valve' in str(explanation)


def test_chains_leave_out_correlated_variables_and_noise(cached_settings):
    explainer = ExplainSession(
        by_the_wind, RELAY, method="model", settings=cached_settings, progress=False
    ).explainer

    variables = {node.variable for step in range(0, STEPS, 4) for node in explainer.answer(step).chain.nodes}

    assert variables == {"tap", "valve", "level", "water", "effort"}


def test_rewards_and_threshold_restrict_the_chain(ask):
    assert [node["variable"] for node in ask(step=3, rewards=["Effort"]).chain] == ["tap", "effort"]
    assert max(node["step"] for node in ask(step=3, threshold=0.4).chain) == 3
    with pytest.raises(whyrl.InputError, match="Did you mean water"):
        ask(step=3, rewards=["watr"])


def test_minimal_chain_drops_the_steps_between_direct_effects_and_direct_causes():
    class Conveyor(Relay):
        """The reward is for the gauge, so the path is tap -> valve -> level -> gauge -> reward."""

        variables = whyrl.Variables(
            ["valve", "level", "gauge", "wind"],
            action={"tap": ["shut", "open", "locked"]},
            rewards={"reading": lambda next_gauge: next_gauge},
            ends=lambda: False,
        )

        def step(self, action):
            state, _, *rest = super().step(action)
            return state, float(state[2]), *rest

    def always_open(_):
        return 0

    def links(minimal):
        settings = QUICK | {"graph": GRAPH, "steps": 600, "model_updates": 200}
        question = {"step": 3, "horizon": 3, "minimal": minimal}
        return link_effects(
            explain_by_model(always_open, Conveyor, **question, settings=settings, progress=False)
        )

    full, minimal = links(False), links(True)

    tap, valve, level, gauge, reward = ("tap", 0), ("valve", 1), ("level", 2), ("gauge", 3), ("reading", 3)
    assert set(full) == {(tap, valve), (valve, level), (level, gauge), (gauge, reward)}
    assert minimal == {
        (tap, valve): full[tap, valve],
        (valve, gauge): None,
        (gauge, reward): full[gauge, reward],
    }


@pytest.mark.parametrize(("chosen", "other", "verdict"), [(0, "shut", "right"), (-1, 0, "wrong")])
def test_return_gap_and_verdict_match_the_known_values(ask, chosen, other, verdict):
    sign = 1 if chosen == 0 else -1

    explanation = ask(step=first_step_with(chosen), why_not=other, horizon=2, verify=True)

    assert (explanation.return_gap, explanation.verdict) == (
        pytest.approx(sign * WORTH_OF_OPENING, abs=0.05),
        verdict,
    )
    assert explanation.interval == pytest.approx([sign * WORTH_OF_OPENING] * 2, abs=0.2)
    terms = explanation.data["terms"]
    assert (terms["effort"]["within"], terms["water"]["within"]) == pytest.approx(
        (-sign * COST, sign * GAMMA), abs=0.05
    )
    assert explanation.data["beyond_horizon"] == pytest.approx(
        sign * (WORTH_OF_OPENING + COST - GAMMA), abs=0.05
    )
    assert (explanation.data["divergence"]["step"], explanation.data["divergence"]["variable"]) == (
        1,
        "valve",
    )
    assert explanation.data["verified"]["return_gap"] == pytest.approx(sign * WORTH_OF_OPENING, abs=1e-4)


def test_sensitivity_finds_the_policys_input_and_its_decision_boundary(ask):
    first, *others = ask(step=5).data["sensitivity"]

    assert (first["variable"], first["decision_boundary"]["value"]) == ("wind", pytest.approx(0, abs=0.1))
    assert [entry["sensitivity"] for entry in others] == [0, 0, 0]


@pytest.mark.slow
def test_environment_without_declared_variables_uses_a_learned_reward():
    settings = QUICK | {"names": "valve,level,gauge,wind"}

    explanation = explain_by_model(
        lambda _: -1, relay.Undeclared, step=2, why_not=0, settings=settings, progress=False
    )

    assert {node["variable"] for node in explanation.chain} == {"action", "valve", "level", "reward"}
    assert (explanation.return_gap, explanation.verdict) == (
        pytest.approx(-WORTH_OF_OPENING, abs=0.1),
        "wrong",
    )


@pytest.mark.slow
def test_why_not_can_change_part_of_a_continuous_action():
    def constant_policy(observation):
        return [1.5, 0.0]

    graph = {"valve": ["flow"], "level": ["valve", "level"], "gauge": ["level"], "reward": ["valve", "level"]}
    settings = QUICK | {"graph": graph, "steps": 1000}
    flow, horn, both = (
        explain_by_model(
            constant_policy, relay.Throttled, step=2, why_not=other, settings=settings, progress=False
        )
        for other in ("flow=0.5", {"horn": 4}, [2.0, -5.0])
    )

    worth = WORTH_OF_OPENING + COST
    assert [flow.return_gap, horn.return_gap, both.return_gap] == pytest.approx(
        [worth, 0, -worth / 2], abs=0.1
    )
    assert [flow.verdict, horn.verdict, both.verdict] == ["right", "no difference", "wrong"]
    with pytest.raises(whyrl.InputError, match="flow is from 0 to 2; horn is from -5 to 5"):
        explain_by_model(constant_policy, relay.Throttled, step=2, why_not="3, 0", settings=settings)


@pytest.mark.slow
def test_forecaster_tracks_a_hidden_timer_and_is_cached():
    settings = QUICK | {"graph": GRAPH, "steps": 600, "model_updates": 200, "forecast_steps": 6000}
    settings |= {"model_folder": "cache"}

    early, late, again = (
        explain_by_model(
            lambda _: -1,
            relay.Sealing,
            step=step,
            why_not="open",
            verify=True,
            settings=settings,
            progress=False,
        )
        for step in (1, 5, 5)
    )

    for explanation in (early, late):
        real = explanation.data["verified"]["return_gap"]
        assert (explanation.return_gap, explanation.verdict) == (pytest.approx(real, rel=0.25), "right")
        assert sum(sum(term.values()) for term in explanation.data["terms"].values()) == pytest.approx(
            explanation.return_gap
        )
    assert (late.return_gap, late.interval) == (again.return_gap, again.interval)
    assert late.data["ending"][0] == {"share": pytest.approx(1, abs=0.1), "after": 1}


@pytest.mark.parametrize("seed", range(4))
def test_untrained_model_gives_no_verdict(seed):
    settings = QUICK | {"graph": GRAPH, "model_updates": 0, "model_seed": seed, "steps": 600}

    explanation = explain_by_model(
        lambda _: -1, Relay, step=3, why_not="open", settings=settings, progress=False
    )

    assert (explanation.verdict, explanation.chain) == ("cannot tell", [])
    assert "has not learned" in str(explanation)


def test_warns_of_out_of_distribution_states_and_large_model_errors():
    class OutlierRelay(Relay):
        def reset(self, *, seed=None, options=None):
            self.gain = 20.0 if seed == derive_seed(1, "evaluate") else 1.0
            return super().reset(seed=seed)

    def warnings(seed):
        settings = QUICK | {"graph": GRAPH, "steps": 1000, "model_updates": 250}
        explanation = explain_by_model(
            by_the_wind, OutlierRelay, step=30, seed=seed, settings=settings, progress=False
        )
        return " ".join(explanation.data["trust"]["cautions"])

    usual, outlier = warnings(0), warnings(1)

    assert usual == ""
    assert "outside the data that the model was fitted to" in outlier
    assert "prediction error for level'" in outlier


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--step", STEPS], f"0 to {STEPS - 1}"),
        (["--step", -1], f"0 to {STEPS - 1}"),
        (["--why-not", "opn"], "Did you mean open? Here tap is one of shut, open, locked"),
        (["--why-not", "2"], "one of shut, open, locked"),
        (["--step", 0, "--why-not", "locked"], "not legal at this step. These are: shut; open"),
        (["--horizon", 0], "horizon"),
        (["--html", "page.txt"], "ends in .html"),
        (["--picture", "chain.gv"], ".png or .svg"),
        (["--moves", "a1"], "one player"),
        (["--set", "drawz=3"], "draws"),
    ],
)
def test_bad_question_is_refused_before_the_fit(arguments, message):
    result = cli("explain", f"{relay.__file__}:by_the_wind", "--env", RELAY, *arguments)

    assert (result.exit_code, message in result.stderr, "Fitting" in result.stderr) == (2, True, False)


@pytest.mark.slow
def test_default_step_is_the_most_important_one():
    def weak_policy(observation):
        return int(observation[2] > 0)

    settings = {"steps": 3000, "model_updates": 400, "world_model": "dense", "ensemble_size": 2}

    explanation = explain_by_model(weak_policy, "cartpole", verify=True, settings=settings, progress=False)

    assert explanation.step == explanation.data["moments"][0]["step"]
    assert abs(explanation.data["verified"]["return_gap"]) > 2
    assert explanation.return_gap * explanation.data["verified"]["return_gap"] > 0
    assert {"angle_velocity", "angle", "episode ends"} <= {node["variable"] for node in explanation.chain}


def test_interactive_prompt_navigates_explains_and_survives_bad_commands(run_command):
    typed = "\n3\nback\nWHY\njump 99\njump 7\nwhy not open?\nwhy not locked\nfly\n500\nreset\nh\nq\nwhy\n"

    result = run_command("--interactive", "--json", typed=typed)

    answers = json.loads(result.stdout)["answers"]
    assert [(answer["step"], answer.get("why_not")) for answer in answers] == [(3, None), (7, "open")]
    for message in ("0 to 39", "not legal", "no command 'fly'", "step 39", "seed 1", "why not ACTION"):
        assert message in result.stderr


@pytest.mark.parametrize("algorithm", FOR_DISCRETE)
def test_every_algorithm_is_explained_and_caches_its_model(algorithm):
    run = train_tiny(algorithm, "cartpole", steps=200)
    flags = (
        ["--method=model", "--set=calibration_episodes=9"] if algorithm == "causal-ppo" else TINY_MODEL_FLAGS
    )

    first = cli("explain", run, "--step", 1, "--why-not", 0, "--json", *flags)
    again = cli("explain", run, "--step", 1, "--why-not", "PUSH_LEFT", "--json", "--method=model")

    answer = json.loads(first.stdout)
    assert ("the run's world model" in first.stderr) == (algorithm == "causal-ppo")
    assert (again.stdout, again.stderr) == (first.stdout, "")
    assert answer["action"] == whyrl.load(run).act(np.float32(list(answer["state"].values())))
    assert answer["interval"][0] <= answer["return_gap"] <= answer["interval"][1]
    assert answer["steps"] == whyrl.evaluate(run, episodes=1).lengths[0]


@pytest.mark.slow
def test_model_is_refitted_only_for_another_policy_or_environment():
    run = train_tiny("ppo", RELAY, frame_stack=2)

    def fits(*arguments, agent=run):
        result = cli("explain", agent, "--step", 0, "--method=model", *arguments)
        assert result.exit_code == 0, result.stderr
        return "Fitting" in result.stderr

    shutil.copy(run.path / "policies/latest.safetensors", "alone.safetensors")
    assert [fits(*TINY_MODEL_FLAGS), fits(), fits("--env-arg=gain=2", *TINY_MODEL_FLAGS), fits()] == [
        True,
        False,
        True,
        False,
    ]
    assert [fits(*TINY_MODEL_FLAGS, agent="alone.safetensors"), fits(agent="alone.safetensors")] == [
        True,
        False,
    ]
    (run.path / "explain-world-model.safetensors").write_bytes(b"torn")
    assert "--refit" in cli("explain", run, "--method=model").stderr
    assert fits("--refit", *TINY_MODEL_FLAGS)


def test_train_explain_fits_to_a_log_and_test_explain_takes_the_reference_keys():
    run, rng = train_tiny("ppo", RELAY), np.random.default_rng(0)
    columns = rng.integers(2, size=900), rng.uniform(0, 2, 900), rng.integers(2, size=900)
    rows = [
        f"0,{level},{valve},0,{'open' if opens else 'Shut'},0,{level / 2 + valve},{opens},0"
        for valve, level, opens in zip(*columns, strict=True)
    ]
    header = "\ufeffwind,level,valve,gauge,tap,next_wind,next_level,next_valve,next_gauge"
    Path("log.csv").write_text("\r\n".join([header, *rows]))
    graph_flag = f"--set=graph={json.dumps(GRAPH)}"

    fitted = cli_json(
        "train_explain", run, "--data", "log.csv", "--n-step", 300, graph_flag, "--set=calibration_episodes=9"
    )
    result = cli("test-explain", run, typed="\n2\ne\nr\nh\nq\n")

    assert fitted["model_steps"] == pytest.approx(810, abs=20)
    assert fitted["held_out"]["valve'"]["error"] < 0.05
    assert json.loads((run.path / "explain-causal-graph.json").read_text())["valve'"] == ["tap"]
    assert ("At step 3" in result.stdout, "Fitting" in result.stderr) == (True, False)
    assert (run.path / "test-causal-chain.png").exists()


@pytest.mark.parametrize(
    ("algorithm", "env", "settings", "other"),
    [
        ("dqn", f"{ROOT}/examples/thermostat.py:Thermostat", {}, "0"),
        ("dqn", "pendulum", {"action_grid": 5, "max_episode_steps": 20}, "0.9"),
        ("ppo", "FrozenLake-v1", {}, "action=2"),
        ("alphazero", sample_envs.RewindableWalk, {}, None),
    ],
)
@pytest.mark.slow
def test_other_spaces_give_valid_json_and_can_be_verified(algorithm, env, settings, other):
    run = train_tiny(algorithm, env, steps=100, **settings)

    explanation = explain_by_model(
        run, step=0, why_not=other, verify=True, settings=TINY_MODEL | {"draws": 2}, progress=False
    )

    assert json.loads(json.dumps(explanation.data, allow_nan=False)) == explanation.data
    assert whyrl.load(run).action_space.contains(
        np.array(explanation.action, whyrl.load(run).action_space.dtype)[()]
    )
    assert "Predicted gap" in str(explanation)
    assert explanation.data["why_not"] == {"0": "action=0", "0.9": "action=1"}.get(
        other, other or explanation.data["rather_than"]
    )


def test_function_receives_and_returns_members_of_nested_spaces():
    env, seen = sample_envs.AnySpaces, []
    observations = spaces.Dict(depth=spaces.Box(0, 9, (2,)), mode=spaces.Discrete(3, start=5))
    actions = spaces.Dict(gear=spaces.MultiDiscrete([2, 3]), push=spaces.Box(0, 4, (1,)))

    def policy(observation):
        seen.append(observations.contains(observation))
        return {"gear": [1, observation["mode"] - 5], "push": [1.0]}

    explanation = explain_by_model(
        policy,
        lambda: env(observations, actions),
        step=0,
        why_not="push=3, gear[0]=0",
        settings=TINY_MODEL | {"draws": 2},
        progress=False,
    )

    gear = explanation.action["gear"][1]
    assert explanation.data["why_not"] == f"gear[0]=0, gear[1]={gear}, push=3"
    assert (all(seen), explanation.data["sensitivity"][0]["variable"]) == (True, "mode")


def test_a_model_of_images_and_baseline_players_are_refused():
    with pytest.raises(whyrl.InputError, match="an observation of numbers"):
        explain_by_model(lambda _: 0, CueInAnImage)
    with pytest.raises(whyrl.InputError, match="cannot be explained"):
        whyrl.explain("random", "cartpole")


@pytest.mark.parametrize(("true_std", "small_gap"), [(0.1, 0), (1, 0), (10, 0), (1, 0.01)])
def test_calibrated_intervals_cover_rare_large_differences_whatever_the_models_own_std(true_std, small_gap):
    rng, is_covered = np.random.default_rng(0), []
    for _ in range(500):
        is_large = rng.random(100) < 0.3
        errors = np.abs(rng.standard_normal(100)) * true_std * np.where(is_large, 1, 0.01)
        gaps = np.where(is_large, 1, small_gap)
        calibration = Calibration.fit(errors, np.full(100, 0.01), gaps, gamma=1, draws=2)
        is_covered.append(calibration.interval(0, 0.01)[1] >= abs(rng.standard_normal()) * true_std)

    assert 0.87 < np.mean(is_covered) < 0.96


def test_deterministic_interval_does_not_narrow_with_more_rollouts():
    few, many = (np.linspace(0, 1, count).reshape(5, -1) for count in (20, 2000))

    assert estimate_gap(few, is_stochastic=False)[:2] == pytest.approx(
        estimate_gap(many, is_stochastic=False)[:2], abs=0.07
    )


def test_deterministic_gap_is_robust_to_outlying_rollouts():
    gaps = np.append(np.linspace(0.9, 1.1, 16), [-50] * 4).reshape(5, -1)

    gap, std, _ = estimate_gap(gaps, is_stochastic=False)

    assert (gap, std) == pytest.approx((1, 0.1), abs=0.05)


def test_an_action_that_the_log_never_took_gets_no_verdict():
    level = np.random.default_rng(0).uniform(0, 2, 900)
    states, zeros = np.column_stack((0 * level, level, level, 0 * level)), 0 * level
    np.savez("log.npz", obs=states, action=zeros - 1, next_obs=states * [0, 0.5, 1, 0])
    settings = QUICK | {"graph": GRAPH, "data": "log.npz", "model_updates": 100}

    explanation = whyrl.explain(
        lambda _: -1, Relay, step=1, why_not="open", settings=settings, progress=False
    )

    assert (explanation.method, explanation.verdict) == ("model", "cannot tell")


def test_verdict_follows_from_the_interval():
    intervals = [(0.2, 1), (-1, -0.2), (-0.01, 0.05), (-1, 2), (0, 1)]

    verdicts = [Verdict.from_interval(*interval, negligible=0.1) for interval in intervals]

    assert verdicts == ["right", "wrong", "no difference", "cannot tell", "cannot tell"]
