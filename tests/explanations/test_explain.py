"""Explanations of one player, against an environment in which they are known."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import relay
import sample_envs
from gymnasium import spaces
from helpers import ROOT, cli, cli_json, train_tiny
from probes import CueInAnImage
from relay import COST, GAMMA, QUICK, STEPS, WORTH_OF_OPENING, Relay, by_the_wind

import whyrl
from whyrl.catalog import ALGORITHMS
from whyrl.core.seeding import derive_seed
from whyrl.explanations.world_model.comparison import estimate, verdict_of

RELAY = f"{relay.__file__}:Relay"
GRAPH = {"valve": ["tap"], "level": ["valve", "level"], "gauge": ["level"]}
ROUGH = {"steps": 400, "model_updates": 60, "world_model": "dense", "ensemble_size": 2, "model_hidden": [8]}
ROUGH_FLAGS = [f"--set={key}={json.dumps(value)}" for key, value in ROUGH.items()]


@pytest.fixture(scope="module")
def kept(tmp_path_factory):
    return QUICK | {"model_folder": str(tmp_path_factory.mktemp("model"))}


@pytest.fixture
def ask(kept):
    def explain(**question):
        return whyrl.explain(by_the_wind, RELAY, settings=kept, progress=False, **question)

    return explain


@pytest.fixture
def talk(kept):
    flags = [f"--set={key}={json.dumps(value)}" for key, value in kept.items()]
    return lambda *words, **options: cli(
        "explain", f"{relay.__file__}:by_the_wind", "--env", RELAY, *flags, *words, **options
    )


def step_that(ask, action):
    return next(step for step in range(1, STEPS) if ask(step=step).action == action)


def links_of(found):
    names = [(node["variable"], node["step"]) for node in found.chain]
    return {(names[link["from"]], names[link["to"]]): link["effect"] for link in found.links}


def test_the_chain_is_the_true_path_with_its_signed_effects(ask):
    found = ask(step=step_that(ask, 0), horizon=3)

    assert links_of(found) == pytest.approx(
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
        0 < link["attention"] <= 1 for link in found.links if found.chain[link["to"]]["kind"] == "state"
    )
    assert 'Rather than "shut", "open" leaves valve' in str(found)


def test_no_bystander_or_noise_is_in_any_chain(ask):
    named = {node["variable"] for step in range(0, STEPS, 4) for node in ask(step=step).chain}

    assert named == {"tap", "valve", "level", "water", "effort"}


def test_a_chain_can_be_cut_to_a_reward_a_threshold_or_its_ends(ask):
    assert [node["variable"] for node in ask(step=3, rewards=["Effort"]).chain] == ["tap", "effort"]
    assert max(node["step"] for node in ask(step=3, threshold=0.4).chain) == 3
    whole, short = ask(step=3, horizon=8, threshold=0), ask(step=3, horizon=8, threshold=0, minimal=True)
    assert {node["step"] for node in short.chain} == {node["step"] for node in whole.chain} == set(range(9))
    with pytest.raises(whyrl.InputError, match="Did you mean water"):
        ask(step=3, rewards=["watr"])


@pytest.mark.parametrize(("chosen", "other", "verdict"), [(0, "shut", "right"), (-1, 0, "wrong")])
def test_the_gap_is_the_true_one_and_the_verdict_follows_it(ask, chosen, other, verdict):
    sign = 1 if chosen == 0 else -1

    found = ask(step=step_that(ask, chosen), why_not=other, horizon=2, verify=True)

    assert (found.return_gap, found.verdict) == (pytest.approx(sign * WORTH_OF_OPENING, abs=0.05), verdict)
    assert found.interval[0] < sign * WORTH_OF_OPENING < found.interval[1]
    terms = found.data["terms"]
    assert (terms["effort"]["within"], terms["water"]["within"]) == pytest.approx(
        (-sign * COST, sign * GAMMA), abs=0.05
    )
    assert found.data["beyond_horizon"] == pytest.approx(sign * (WORTH_OF_OPENING + COST - GAMMA), abs=0.05)
    assert (found.data["parting"]["step"], found.data["parting"]["variable"]) == (1, "valve")
    assert found.data["verified"]["return_gap"] == pytest.approx(sign * WORTH_OF_OPENING, abs=1e-4)


def test_it_says_which_input_the_policy_reads_and_where_it_tips(ask):
    first, *others = ask(step=5).data["sensitivity"]

    assert (first["variable"], first["tips_at"]["value"]) == ("wind", pytest.approx(0, abs=0.1))
    assert [entry["sensitivity"] for entry in others] == [0, 0, 0]


def test_an_environment_that_declares_nothing_is_explained_by_its_learned_reward():
    settings = QUICK | {"names": "valve,level,gauge,wind"}

    found = whyrl.explain(
        lambda _: -1, relay.Undeclared, step=2, why_not=0, settings=settings, progress=False
    )

    assert {node["variable"] for node in found.chain} == {"action", "valve", "level", "reward"}
    assert (found.return_gap, found.verdict) == (pytest.approx(-WORTH_OF_OPENING, abs=0.1), "wrong")


def test_a_continuous_action_can_be_questioned_in_part():
    def steady(observation):
        return [1.5, 0.0]

    graph = {"valve": ["flow"], "level": ["valve", "level"], "gauge": ["level"], "reward": ["valve", "level"]}
    settings = QUICK | {"graph": graph}
    flow, horn, both = (
        whyrl.explain(steady, relay.Throttled, step=2, why_not=other, settings=settings, progress=False)
        for other in ("flow=0.5", {"horn": 4}, [2.0, -5.0])
    )

    worth = WORTH_OF_OPENING + COST
    assert [flow.return_gap, horn.return_gap, both.return_gap] == pytest.approx(
        [worth, 0, -worth / 2], abs=0.1
    )
    assert [flow.verdict, horn.verdict, both.verdict] == ["right", "no difference", "wrong"]
    with pytest.raises(whyrl.InputError, match="flow is from 0 to 2; horn is from -5 to 5"):
        whyrl.explain(steady, relay.Throttled, step=2, why_not="3, 0", settings=settings)


def test_a_forecaster_follows_a_timer_that_no_state_shows_and_is_kept():
    settings = QUICK | {"graph": GRAPH, "steps": 600, "model_updates": 200, "forecast_steps": 6000}
    settings |= {"model_folder": "kept"}

    early, late, again = (
        whyrl.explain(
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

    for found in (early, late):
        real = found.data["verified"]["return_gap"]
        assert (found.return_gap, found.verdict) == (pytest.approx(real, rel=0.25), "right")
        assert sum(sum(term.values()) for term in found.data["terms"].values()) == pytest.approx(
            found.return_gap
        )
    assert late.data == again.data
    assert late.data["ending"][0] == {"share": pytest.approx(1, abs=0.1), "after": 1}


@pytest.mark.parametrize("seed", range(4))
def test_an_untrained_model_cannot_tell(seed):
    settings = QUICK | {"graph": GRAPH, "model_updates": 0, "model_seed": seed, "steps": 600}

    found = whyrl.explain(lambda _: -1, Relay, step=3, why_not="open", settings=settings, progress=False)

    assert (found.verdict, found.chain) == ("cannot tell", [])
    assert "has not learned" in str(found)


def test_it_warns_of_a_state_unlike_the_models_data_and_of_an_episode_that_surprises_it():
    class Freak(Relay):
        def reset(self, *, seed=None, options=None):
            self.gain = 20.0 if seed == derive_seed(1, "evaluate") else 1.0
            return super().reset(seed=seed)

    def cautions(seed):
        settings = QUICK | {"graph": GRAPH}
        found = whyrl.explain(by_the_wind, Freak, step=30, seed=seed, settings=settings, progress=False)
        return " ".join(found.data["trust"]["cautions"])

    usual, freak = cautions(0), cautions(1)

    assert usual == ""
    assert "unlike the model's data" in freak
    assert "far more wrong than usual about level'" in freak


@pytest.mark.parametrize(
    ("words", "message"),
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
def test_a_bad_question_is_refused_before_any_fit(words, message):
    result = cli("explain", f"{relay.__file__}:by_the_wind", "--env", RELAY, *words)

    assert (result.exit_code, message in result.stderr, "Fitting" in result.stderr) == (2, True, False)


def test_without_a_terminal_it_explains_the_most_decisive_moment():
    def drifting(observation):
        return int(observation[2] > 0)

    settings = {"steps": 3000, "model_updates": 400, "world_model": "dense", "ensemble_size": 2}

    found = whyrl.explain(drifting, "cartpole", verify=True, settings=settings, progress=False)

    assert found.step == found.data["moments"][0]["step"]
    assert abs(found.data["verified"]["return_gap"]) > 2
    assert found.return_gap * found.data["verified"]["return_gap"] > 0
    assert {"angle_velocity", "angle", "episode ends"} <= {node["variable"] for node in found.chain}


def test_the_loop_moves_asks_and_survives_mistakes(talk):
    typed = "\n3\nback\nWHY\njump 99\njump 7\nwhy not open?\nwhy not locked\nfly\n500\nreset\nh\nq\nwhy\n"

    result = talk("--interactive", "--json", typed=typed)

    answers = json.loads(result.stdout)["answers"]
    assert [(answer["step"], answer.get("why_not")) for answer in answers] == [(3, None), (7, "open")]
    for said in ("0 to 39", "not legal", "no command 'fly'", "step 39", "seed 1", "why not ACTION"):
        assert said in result.stderr


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_every_algorithms_run_is_explained_and_keeps_its_model(algorithm):
    run = train_tiny(algorithm, "cartpole", steps=200)
    flags = [] if algorithm == "causal-ppo" else ROUGH_FLAGS

    first = cli("explain", run, "--step", 1, "--why-not", 0, "--json", *flags)
    again = cli("explain", run, "--step", 1, "--why-not", "PUSH_LEFT", "--json")

    answer = json.loads(first.stdout)
    assert ("the run's world model" in first.stderr) == (algorithm == "causal-ppo")
    assert (again.stdout, again.stderr) == (first.stdout, "")
    assert answer["action"] == whyrl.load(run).act(np.float32(list(answer["state"].values())))
    assert answer["interval"][0] <= answer["return_gap"] <= answer["interval"][1]
    assert answer["steps"] == whyrl.evaluate(run, episodes=1).lengths[0]


def test_a_model_is_fitted_anew_only_for_another_policy_or_world():
    run = train_tiny("ppo", RELAY, frame_stack=2)

    def fits(*words, agent=run):
        result = cli("explain", agent, "--step", 0, *words)
        assert result.exit_code == 0, result.stderr
        return "Fitting" in result.stderr

    shutil.copy(run.path / "policies/latest.safetensors", "alone.safetensors")
    assert [fits(*ROUGH_FLAGS), fits(), fits("--env-arg=gain=2", *ROUGH_FLAGS), fits()] == [
        True,
        False,
        True,
        False,
    ]
    assert [fits(*ROUGH_FLAGS, agent="alone.safetensors"), fits(agent="alone.safetensors")] == [True, False]
    (run.path / "explain-world-model.safetensors").write_bytes(b"torn")
    assert "--refit" in cli("explain", run).stderr
    assert fits("--refit", *ROUGH_FLAGS)


def test_the_reference_commands_fit_from_a_log_and_take_their_keys():
    run, rng = train_tiny("ppo", RELAY), np.random.default_rng(0)
    valve, level, opens = rng.integers(2, size=900), rng.uniform(0, 2, 900), rng.integers(2, size=900)
    rows = [
        f"0,{l},{v},0,{['Shut', 'open'][o]},0,{l / 2 + v},{o},0"
        for v, l, o in zip(valve, level, opens, strict=True)  # noqa: E741
    ]
    header = "\ufeffwind,level,valve,gauge,tap,next_wind,next_level,next_valve,next_gauge"
    Path("log.csv").write_text("\r\n".join([header, *rows]))
    given = f"--set=graph={json.dumps(GRAPH)}"

    fitted = cli_json("train_explain", run, "--data", "log.csv", "--n-step", 300, given)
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
def test_other_spaces_give_plain_json_and_a_real_replay(algorithm, env, settings, other):
    run = train_tiny(algorithm, env, steps=100, **settings)

    found = whyrl.explain(
        run, step=0, why_not=other, verify=True, settings=ROUGH | {"draws": 2}, progress=False
    )

    assert json.loads(json.dumps(found.data, allow_nan=False)) == found.data
    assert whyrl.load(run).action_space.contains(
        np.array(found.action, whyrl.load(run).action_space.dtype)[()]
    )
    assert "Predicted gap" in str(found)
    assert found.data["why_not"] == {"0": "action=0", "0.9": "action=1"}.get(
        other, other or found.data["rather_than"]
    )


def test_a_function_of_nested_spaces_sees_and_gives_their_members():
    env, seen = sample_envs.AnySpaces, []
    observations = spaces.Dict(depth=spaces.Box(0, 9, (2,)), mode=spaces.Discrete(3, start=5))
    actions = spaces.Dict(gear=spaces.MultiDiscrete([2, 3]), push=spaces.Box(0, 4, (1,)))

    def policy(observation):
        seen.append(observations.contains(observation))
        return {"gear": [1, observation["mode"] - 5], "push": [1.0]}

    found = whyrl.explain(
        policy,
        lambda: env(observations, actions),
        step=0,
        why_not="push=3, gear[0]=0",
        settings=ROUGH | {"draws": 2},
        progress=False,
    )

    gear = found.action["gear"][1]
    assert found.data["why_not"] == f"gear[0]=0, gear[1]={gear}, push=3"
    assert (all(seen), found.data["sensitivity"][0]["variable"]) == (True, "mode")


def test_images_and_nameless_players_are_refused():
    with pytest.raises(whyrl.InputError, match="needs variables"):
        whyrl.explain(lambda _: 0, CueInAnImage)
    with pytest.raises(whyrl.InputError, match="cannot be explained"):
        whyrl.explain("random", "cartpole")


def test_with_chance_the_interval_holds_a_mean_that_is_like_one_more_members():
    rng, held = np.random.default_rng(0), []
    for _ in range(1000):
        truth, *members = 0.5 * rng.standard_normal(6)
        _, low, high = estimate(np.array(members)[:, None] + rng.standard_normal((5, 16)), has_chance=True)
        held.append(low <= truth <= high)

    assert 0.86 < np.mean(held) < 0.95


def test_without_chance_more_futures_do_not_narrow_the_interval():
    few, many = (np.linspace(0, 1, count).reshape(5, -1) for count in (20, 2000))

    assert estimate(few, has_chance=False) == pytest.approx(estimate(many, has_chance=False), abs=0.02)


def test_without_chance_a_few_futures_far_off_course_do_not_turn_the_gap():
    gaps = np.append(np.linspace(0.9, 1.1, 16), [-50] * 4).reshape(5, -1)

    gap, low, high = estimate(gaps, has_chance=False)

    assert 0.9 < low < gap < high < 1.1


def test_verdicts():
    intervals = [(0.2, 1), (-1, -0.2), (-0.01, 0.05), (-1, 2), (0, 1)]

    verdicts = [verdict_of(*interval, negligible=0.1) for interval in intervals]

    assert verdicts == ["right", "wrong", "no difference", "cannot tell", "cannot tell"]
