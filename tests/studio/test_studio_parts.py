"""The studio's parts that need no browser: the form, the charts, and the answers that its workers give."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers import cli_json, train_tiny

import whyrl
from whyrl import zoo
from whyrl.catalog.algorithms import ALGORITHMS
from whyrl.runs.metrics import sample_metrics
from whyrl.studio.charts import Series, make_chart
from whyrl.studio.launches import Launches
from whyrl.studio.settings_form import SettingsForm
from whyrl.studio.work import explaining, films, games
from whyrl.studio.work.records import EpisodeSpec, MatchSpec, PolicyFile
from whyrl.studio.workspace import Workspace


def form_with(**typed):
    workspace = Workspace(Path("runs"))
    return SettingsForm(typed, workspace, Launches(workspace))


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_the_form_has_every_setting_and_accepts_each_default(algorithm):
    form = form_with(algorithm=algorithm, env="cartpole")
    fields = [*form.main_fields, *(field for group in form.groups.values() for field in group)]

    left_out = ALGORITHMS[algorithm].settings.model_fields.keys() - {field.key for field in fields}
    assert left_out <= {"algorithm", "env", "data", "changes", "log_columns"}
    typed = {field.key: field.default for field in fields if field.default != "automatic"}
    assert form_with(algorithm=algorithm, env="cartpole", **typed).errors.keys() <= {"data"}


def test_the_forms_command_trains_what_was_typed_and_its_defaults_are_true():
    typed = {"steps": "1e3", "hidden": "[8, 8]", "stop_at_return": "-5", "name": "a b", "simulations": "3"}
    form = form_with(algorithm="ppo", env="cartpole", **typed)

    cli_json(*form.arguments)

    settings = json.loads(Path("runs/a b/run.json").read_text())["settings"]
    assert (settings["steps"], settings["hidden"], settings["stop_at_return"]) == (1000, [8, 8], -5)
    for field in form.groups["Learning"]:
        if field.key != "learning_rate" and field.default not in ("", "automatic"):
            assert json.loads(field.default) == settings[field.key], field.key
    assert "already" in form_with(env="cartpole", name="a b").errors["name"]


def test_each_error_of_the_form_is_at_its_own_field():
    errors = form_with(algorithm="dqn", env="cartpol", gamma="1.5", hidden="[1,", seed="x").errors

    assert errors.keys() == {"env", "gamma", "hidden", "seed"}
    assert "cartpole" in errors["env"]
    assert form_with(algorithm="iql", env="cartpole").errors.keys() == {"data"}


@pytest.mark.parametrize("num_rows", [3, 100, 20_000])
def test_sampled_metrics_keep_the_ends_and_the_rare_rows(num_rows):
    rare = range(1, num_rows, 1 + num_rows // 7)
    rows = [{"step": step, "eval_return" if step in rare else "loss": step / 2} for step in range(num_rows)]
    Path("metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))

    sampled = sample_metrics(Path("metrics.jsonl"), max_rows=200, rare_key="eval_return")

    steps = [row["step"] for row in sampled]
    assert steps == sorted({0, *steps, *rare, num_rows - 1})
    assert sampled == [rows[step] for step in steps]
    assert min(num_rows, 100) // 2 <= len(steps) <= 200 + len(rare) + 1


def test_a_chart_puts_each_point_where_its_axes_say():
    chart = make_chart("", [Series("a", np.array([0, 25, 100]), np.array([-10, 0, 30]))], marks=[(50, "x")])

    assert chart.lines[0].points == "0,100 25,75 100,0"
    assert {(75, "0"), (0, "30")} <= set(chart.y_ticks)
    assert chart.marks == [(50, "x")]


def test_watching_and_what_if_agree_with_the_public_api():
    run = train_tiny("ppo", "cartpole", steps=1500)
    policy, agent = PolicyFile(run.path / "policies/best.safetensors", 0), whyrl.load(run)

    assert films.watch(policy, 3).episode_return == whyrl.evaluate(run, episodes=1, seed=3).mean_return
    spec = EpisodeSpec(policy, seed=3, max_episode_steps=30)
    for angle in (-0.05, 0.05):
        result = explaining.what_if(spec, 4, ((2, angle),))
        decision = agent.inspect(np.array([slider.value for slider in result.sliders], np.float32))
        assert result.action == ["push_left", "push_right"][decision["action"]]
        assert list(result.scores.values()) == pytest.approx(decision["probabilities"])
        assert result.sliders[2].value == angle


def test_the_throw_that_is_explained_is_the_one_that_was_played():
    policy = PolicyFile(zoo.shipped_policy("rps"), 0)
    spec, throws = MatchSpec("rps", policy, 5, 0), (0, 2, 2, 1, 0, 0, 1, 2)

    played = games.rounds(spec, throws).throws
    assert games.rounds(spec, throws[:3]).throws == played[:3]
    assert games.rounds(spec, (*throws[:3], 2)).throws[3][0] == played[3][0]  # It does not see the throw.
    for step, (own, _) in enumerate(played):
        answer = explaining.answer(EpisodeSpec(policy, 5, moves=throws[: step + 1]), step, "")
        assert f"threw {['rock', 'paper', 'scissors'][own]} against you" in answer.headline


@pytest.mark.parametrize("game", ["tictactoe", "connect-four", "hex", "othello"])
def test_a_click_on_a_cell_puts_a_stone_there(game):
    spec, moves = MatchSpec(game, "random", 0, 0), ()
    while (position := games.position(spec, moves, ("a", "b"))).legal:
        moves += (move := games.reply(spec, moves).action,)
        after = games.position(spec, moves, ("a", "b"))
        if position.legal[move] != "pass":
            assert position.grid.actions[after.last_cell] == move
            assert after.grid.stones[after.last_cell] == (1, -1)[position.to_play]

    assert position.verdict.endswith(("wins.", "draw."))
    with pytest.raises(whyrl.InputError, match=f"Move {len(moves) + 1} in this address is not legal"):
        games.position(spec, (*moves, 0), ("a", "b"))


def test_the_form_takes_env_args_as_assignments():
    form = form_with(algorithm="ppo", env="cartpole", env_args="wind=2, size=[3, 4] name=a")

    assert json.loads(form.values["env_args"]) == {"wind": 2, "size": [3, 4], "name": "a"}


def test_a_game_with_dice_shows_its_throws_and_an_unfit_opponent_is_refused_at_once():
    spec = MatchSpec("openspiel:pig", "random", 0, None)

    position = games.position(spec, (0,), ("you", "it"))

    assert position.text.startswith(f"Chance: {position.moves[0].throws}\n")
    with pytest.raises(whyrl.InputError):
        games.position(spec._replace(opponent=PolicyFile(zoo.shipped_policy("hex"), None)), (), ("you", "it"))
