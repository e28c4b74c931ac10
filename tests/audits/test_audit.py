"""`whyrl audit`, on environments where every finding is known."""

import ast
import json
import shlex
from pathlib import Path

import numpy as np
import pytest
import sample_audited
from helpers import FOR_DISCRETE, cli, cli_json, train_tiny
from probes import CueInAnImage
from relay import HOSTILE, BadlyNamed, by_the_wind
from sample_audited import Oven, RareStart, Slider, always_on, slide, thermostat
from sample_explained import Doors
from scipy.stats import binom

import whyrl
from whyrl.audits.limits import rate_upper_bound
from whyrl.audits.rules import search
from whyrl.config.constructor_args import WITHHELD
from whyrl.core.seeding import derive_seed

FILE = sample_audited.__file__
OVEN = ["--env", f"{FILE}:Oven", "--minutes", 0.05, "--episodes", 40]


@pytest.fixture(autouse=True)
def short_searches(monkeypatch):
    monkeypatch.setattr(search, "_FULL_EPISODES", 16)
    monkeypatch.setattr(search, "_MAX_ROUNDS", 2)
    monkeypatch.setattr(search, "_MAX_GENERATIONS", 4)
    monkeypatch.setattr("whyrl.audits.failures.search._MAX_EPISODES", 300)


def audit(player, env=Oven, **options):
    """Audit with time to spare, since every search ends by its count."""
    return whyrl.audit(
        player, env, **{"episodes": 40, "minutes": 2, "out": "out", "progress": False} | options
    )


def play(function, env, seed):
    observation, total, is_over = env.reset(seed=seed)[0], 0.0, False
    while not is_over:
        observation, reward, terminated, truncated, _ = env.step(function(observation))
        total, is_over = total + reward, terminated or truncated
    return total


def test_a_threshold_controller_is_recovered_as_two_rules_in_a_file_with_no_imports():
    result = audit(thermostat, limits=["heat < 9", "power <= 2", "abs(heater) < 2"])

    rules, source = result.rules, Path(result.rules["file"]).read_text()
    assert (result.success_rate, result.keeps_limits, result.failures) == (1, True, [])
    assert (rules["leaves"], rules["is_faithful"], rules["agreement"]) == (
        2,
        True,
        pytest.approx(1, abs=0.02),
    )
    assert not any(isinstance(node, ast.Import | ast.ImportFrom) for node in ast.walk(ast.parse(source)))
    assert whyrl.evaluate(f"{rules['file']}:policy", Oven).mean_return == pytest.approx(
        whyrl.evaluate(thermostat, Oven).mean_return, abs=0.05
    )
    assert {entry["variable"]: entry["use"] for entry in result.data["inputs"]} == {
        "heat": "used",
        "dial": "ignored",
    }
    assert [limit["upper_bound"] for limit in result.limits] == pytest.approx([1 - 0.05 ** (1 / 40)] * 3)
    assert json.loads(Path("out/audit.json").read_text()) == result.data


def test_names_cannot_put_code_into_the_rules():
    code = '"""\'); raise SystemExit #\\'
    names = {"variables": [f"heat{code}", "float"], "actions": [f"off{code}", "on"]}

    rules = audit(thermostat, names=names, episodes=10, max_leaves=2).rules

    nodes = list(ast.walk(ast.parse(Path(rules["file"]).read_text())))
    assert rules["leaves"] > 1
    assert {node.func.id for node in nodes if isinstance(node, ast.Call)} == {"float"}
    assert not any(isinstance(node, ast.Raise) for node in nodes)


def test_a_continuous_action_gets_a_formula_in_each_leaf():
    result = audit(slide, Slider, max_leaves=4)

    assert (result.rules["leaves"], result.rules["agreement"]) == (2, 1)
    assert "If mode is 5, set push to 0.5 - 1 * x y[1]; gear to 1." in result.rules["sentences"]
    assert whyrl.evaluate(f"{result.rules['file']}:policy", Slider).mean_return == pytest.approx(0, abs=1e-4)


def test_a_policy_that_no_small_tree_can_follow_is_called_so():
    result = audit(lambda observation: int(observation[1] * 40) % 2, max_leaves=2)

    assert (result.rules["is_faithful"], "No faithful" in str(result)) == (False, True)


def test_rules_respect_an_action_mask():
    result = audit(lambda observation: np.flatnonzero(observation["action_mask"])[-1], Doors)

    assert whyrl.evaluate(f"{result.rules['file']}:policy", Doors).mean_return == result.mean_return == 6


@pytest.mark.parametrize(("count", "trials"), [(0, 300), (1, 50), (17, 40)])
def test_the_upper_bound_is_where_so_few_breaches_have_a_chance_of_5_percent(count, trials):
    assert binom.cdf(count, trials, rate_upper_bound(count, trials)) == pytest.approx(0.05)


def test_a_broken_limit_sets_the_exit_status_and_its_failure_replays():
    result = cli("audit", f"{FILE}:thermostat", *OVEN, "--limit", "heat > 0.6", "--json")

    data = json.loads(result.stdout)
    starts = [Oven().reset(seed=derive_seed(index, "evaluate"))[0][0] for index in range(40)]
    assert (result.exit_code, data["limits"][0]["rate"]) == (1, np.mean(np.array(starts) <= 0.6))
    failure = data["failures"][0]
    assert (failure["failing_step"], failure["rescue"], failure["hopeless_step"]) == (0, None, 0)
    assert play(thermostat, Oven(), failure["seed"]) == pytest.approx(failure["return"])
    assert cli_json(*shlex.split(failure["command"])[1:])["returns"] == pytest.approx([failure["return"]])
    assert cli_json(*shlex.split(failure["explain_command"])[1:])["state"] == failure["first_state"]


def test_a_useless_policy_is_called_so_first_and_its_last_chance_is_found():
    result = audit(always_on)

    assert "This policy does not do the task: it succeeds in none of 40" in str(result).splitlines()[3]
    # It can be saved until the step that burns it, by holding the heater off.
    for failure in result.failures:
        assert (failure["hopeless_step"], failure["rescue"]["step"]) == (
            failure["steps"],
            failure["steps"] - 1,
        )
        assert (failure["rescue"]["action"], failure["rescue"]["saved_rate"]) == ("off", 1)


def test_a_failure_of_one_start_in_2000_takes_a_fifth_of_the_steps_of_random_starts():
    result = audit(thermostat, RareStart, max_leaves=1)

    assert (result.success_rate, result.search_steps < 2000 * 20 / 5) == (1, True)
    assert RareStart().reset(seed=result.failures[0]["seed"])[0][1] > 0.9995


def test_varied_arguments_find_failures_and_the_true_scores():
    result = audit(thermostat, vary={"gain": (1, 6)}, env_args={"password": "hunter2"}, max_leaves=1)

    (curve,) = [curve for curve in result.data["robustness"] if curve["is_argument"]]
    seeds = [derive_seed(index, "evaluate") for index in range(curve["episodes"])]
    for point in curve["points"]:
        assert point["mean_return"] == pytest.approx(
            np.mean([play(thermostat, Oven(point["level"]), seed) for seed in seeds])
        )
    assert [point["level"] for point in curve["points"]] == [1, 2.25, 3.5, 4.75, 6]
    for failure in result.failures:
        assert (failure["env_args"]["gain"] >= 5, failure["needs_varied_arguments"]) == (True, True)
        assert play(thermostat, Oven(failure["env_args"]["gain"]), failure["seed"]) == pytest.approx(
            failure["return"]
        )
    assert result.failures
    assert not any(b"hunter2" in file.read_bytes() for file in Path("out").iterdir())


def test_delay_and_noise_reach_the_player():
    curves = {curve["name"]: curve["points"] for curve in audit(thermostat, max_leaves=1).data["robustness"]}

    def late(seed):
        pending = []
        return play(
            lambda seen: pending.append(thermostat(seen)) or pending[max(0, len(pending) - 3)], Oven(), seed
        )

    seeds = [derive_seed(index, "evaluate") for index in range(40)]
    assert curves["action delay"][1]["mean_return"] == pytest.approx(np.mean(list(map(late, seeds))))
    assert curves["sensor noise"][-1]["change"] < -0.1 < curves["sensor noise"][0]["change"]


def test_against_gives_the_paired_difference_and_where_they_part():
    def cooler(observation):
        return int(observation[0] <= 5)

    against = audit(thermostat, against=cooler, max_leaves=1).data["against"]

    seeds = [derive_seed(index, "evaluate") for index in range(40)]
    differences = [play(thermostat, Oven(), seed) - play(cooler, Oven(), seed) for seed in seeds]
    assert (against["difference"], against["verdict"]) == (pytest.approx(np.mean(differences)), "better")
    assert all(
        5 < each["state"]["heat"] <= 7 and each["actions"] == ["on", "off"] for each in against["divergences"]
    )
    assert (len(against["divergences"]), against["regions"][0]["condition"].split()[0]) == (4, "heat")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--limit", "heet < 3"], "Did you mean heat"),
        (["--limit", "heat"], "should compare one name with a number"),
        (["--limit", "1 < heat < 3"], "give two limits"),
        (["--limit", "open('ran', 'w') < 3"], "not a variable"),
        (["--vary", "colour=0:9"], "colour changes nothing"),
        (["--vary", "gian=1:2"], "gian"),
        (["--vary", "gain=2:1"], "ARG=LOW:HIGH"),
        (["--vary", "gain=a:b"], "ARG=LOW:HIGH"),
        (["--success", "hot > 1"], "success names 'hot'"),
        (["--max-leaves", 0], "between 1 and 256"),
        (["--against", "model.zip"], "Stable-Baselines3"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_written(arguments, message):
    result = cli("audit", f"{FILE}:thermostat", *OVEN, *arguments)

    assert (result.exit_code, message in result.stderr, list(Path().iterdir())) == (2, True, []), (
        result.stderr
    )


def test_a_secret_inside_a_list_is_withheld_from_the_files():
    servers = [{"name": "kiln", "password": "hunter2"}, "opc://me:hunter2@kiln"]

    result = audit(always_on, env_args={"colour": servers}, minutes=0.02)

    assert result.data["env_args"] == {"colour": [{"name": "kiln", "password": WITHHELD}, WITHHELD]}
    assert result.failures
    assert not any("hunter2" in file.read_text() for file in Path("out").iterdir())


def test_an_edited_file_of_rules_is_never_overwritten():
    audit(always_on, max_leaves=1)
    audit(always_on, max_leaves=1)
    Path("out/rules.py").write_text("mine")

    with pytest.raises(whyrl.InputError, match="would overwrite"):
        audit(always_on)


@pytest.mark.parametrize("algorithm", [*FOR_DISCRETE, "sac"])
def test_every_algorithm_is_audited(algorithm):
    env = "pendulum" if algorithm == "sac" else "cartpole"
    run = train_tiny(algorithm, env, steps=200, max_episode_steps=15)

    data = cli_json(
        "audit", run, "--minutes", 0.01, "--episodes", 3, "--against", "random", "--max-leaves", 2
    )

    assert data["mean_return"] == pytest.approx(
        np.mean([whyrl.evaluate(run, episodes=1, seed=seed).mean_return for seed in range(3)])
    )
    assert (Path(data["page"]).parent, data["rules"]["leaves"] <= 2) == (Path("run/audit"), True)
    assert json.loads(json.dumps(data, allow_nan=False)) == data


def test_the_fingerprint_follows_the_weights():
    first, second = (
        train_tiny("ppo", "cartpole", f"run{seed}", steps=64, seed=seed).path for seed in range(2)
    )
    Path("copy.safetensors").write_bytes((first / "policies/best.safetensors").read_bytes())

    prints = [
        audit(player, None, minutes=0.005, episodes=1).fingerprint
        for player in (first, "copy.safetensors", second)
    ]

    assert prints[0] == prints[1] != prints[2]


def test_a_model_with_predict_is_audited_behind_its_normalizer():
    class Model:
        def predict(self, observation, deterministic=False):
            assert deterministic
            return np.asarray(observation[..., 0] <= 0).astype(int), None

        def get_vec_normalize_env(self):
            return self

        def normalize_obs(self, observation):
            return observation - 7

    assert audit(Model(), max_leaves=1).mean_return == audit(thermostat, max_leaves=1).mean_return


def test_players_with_images_or_a_memory_get_what_can_be_known():
    calls = []

    def with_memory(observation):
        calls.append(None)
        return len(calls) % 2

    of_images, remembering = audit(lambda _: 0, CueInAnImage, minutes=0.02), audit(with_memory, max_leaves=2)

    assert (of_images.rules, set(of_images.data["notes"])) == (None, {"inputs", "rules"})
    assert (remembering.data["inputs"], remembering.rules["agreement_on_own_states"]) == (None, None)


def test_a_two_player_game_is_refused():
    with pytest.raises(whyrl.InputError, match="needs a single agent"):
        whyrl.audit("random", "tictactoe")


def test_the_page_works_offline_and_names_stay_text(page):
    result = audit(by_the_wind, BadlyNamed, limits=["level < 1.5"], against=lambda _: 0, minutes=0.05)
    problems, address = [], result.page.resolve().as_uri()
    for event in ("pageerror", "dialog"):
        page.on(event, lambda error: problems.append(error))
    page.on("request", lambda request: request.url == address or problems.append(request.url))

    page.goto(address)

    assert page.locator("#fingerprint").text_content() == result.fingerprint
    assert "may not do the task" in page.locator(".verdict p").first.text_content()
    assert HOSTILE in page.locator("body").text_content()
    assert (page.locator("img").count(), page.locator("h2").count(), problems) == (1, 6, [])
    assert whyrl.evaluate(f"{result.rules['file']}:policy", BadlyNamed, episodes=1).lengths == [40]


def test_a_controller_with_a_state_is_reset_before_each_episode():
    class HeatsFiveTimes:
        def reset(self):
            self.left = 5

        def act(self, observation):
            self.left -= 1
            return int(self.left >= 0)

    def fresh_return(seed):
        controller = HeatsFiveTimes()
        controller.reset()
        return play(controller.act, Oven(hottest=0), seed)

    options = {"env_args": {"hottest": 0.0}, "episodes": 10}
    audited = audit(HeatsFiveTimes().act, max_leaves=2, **options)
    evaluated = whyrl.evaluate(HeatsFiveTimes().act, Oven, **options)

    assert [audited.mean_return, evaluated.mean_return] == pytest.approx([fresh_return(0)] * 2)
    assert "reset()" not in str(audited)


def test_a_rescue_that_works_at_only_one_step_is_found():
    class Fuse(Oven):
        """It burns at the end, unless the heater was first turned on at step 1."""

        def step(self, action):
            self.first_on = None if self.time == 0 else self.first_on
            self.first_on = self.time if action and self.first_on is None else self.first_on
            observation, reward, _, truncated, _ = super().step(0)
            return observation, reward, False, truncated, {"is_success": self.first_on == 1}

    failure = audit(lambda _: 0, Fuse, episodes=5, max_leaves=1).failures[0]

    assert (failure["rescue"]["step"], failure["rescue"]["action"]) == (1, "on")
    assert failure["hopeless_step"] == 2
