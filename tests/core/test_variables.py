"""What an environment declares, and what is made of one that declares nothing."""

import numpy as np
import pytest
import sample_envs
from gymnasium import spaces
from gymnasium.wrappers import TransformObservation
from helpers import ROOT, cli, open_env, variables_of

import whyrl
from whyrl import Variables
from whyrl.causal.factorisation import Factorisation
from whyrl.rollout.exploration import collect_transitions

TANK = f"{ROOT}/examples/tank.py:Tank"
THERMOSTAT = f"{ROOT}/examples/thermostat.py:Thermostat"


def declare(env, declared, steps=400):
    opened, env_spaces = open_env(env, num_envs=2)
    with opened as batch:
        return Factorisation(env_spaces, declared), collect_transitions(
            batch, env_spaces, steps=steps, seed=0
        )


def test_the_example_declares_itself_truly():
    variables = variables_of(TANK)

    assert variables.schema.input_names == ["level", "demand", "clock", "pump"]
    assert variables.schema.output_names == ["level'", "demand'", "clock'", "power"]
    assert [term.name for term in variables.reward_terms] == ["near half full", "electricity"]
    assert whyrl.discover(TANK, steps=4000, progress=False).graph == {
        "level'": ["demand", "level", "pump"],
        "demand'": ["demand"],
        "clock'": ["clock"],
        "power": ["pump"],
    }


def everything_but_images():
    env = sample_envs.everything()
    kept = spaces.Dict({key: env.observation_space[key] for key in ("plant", "panel")})
    return TransformObservation(env, lambda seen: {key: seen[key] for key in kept}, kept)


@pytest.mark.parametrize("env", [everything_but_images, THERMOSTAT, "FrozenLake-v1", "Pendulum-v1"])
def test_undeclared_variables_hold_all_of_a_step(env):
    variables, rows = declare(env, None)

    inputs, outputs, _ = variables.make_transitions(rows, num_envs=2)

    assert np.array_equal(variables.state_to_obs(outputs[:, : len(variables.schema.state)]), rows.final_obs)
    assert np.array_equal(variables.reward(inputs, outputs), rows.reward)
    assert np.array_equal(variables.terminated(inputs, outputs), rows.terminated)


def test_a_dicts_entries_are_declared_by_name_and_actions_keep_their_numbers():
    reward = {
        "comfort": lambda next_too_warm_by: -next_too_warm_by if next_too_warm_by > 0 else next_too_warm_by
    }
    variables, rows = declare(THERMOSTAT, Variables({"heater": int}, rewards=reward))

    inputs, outputs, _ = variables.make_transitions(rows, num_envs=2)

    heater = variables.schema.input_names.index("heater")
    assert variables.schema.state[heater].kind == "integer"
    assert np.array_equal(outputs[:, heater] - inputs[:, heater], inputs[:, -1])
    assert variables.reward(inputs, outputs) == pytest.approx(rows.reward)


@pytest.mark.parametrize(
    ("declared", "message"),
    [
        (lambda: Variables("level"), "should be a list of names"),
        (lambda: Variables(["a", "a"]), "the same name"),
        (lambda: Variables({"a": str}), "should be float, int, bool"),
        (lambda: Variables(rewards={"r": 1}), "should be a function"),
        (lambda: Variables(["a", "b"]), "has 3 entries"),
        (lambda: Variables(action={"action": ["on", "off"]}), "declared with 2 values"),
        (lambda: Variables(rewards={"r": lambda heatr: 0}), "Did you mean"),
        (lambda: Variables({"outside": int}), "declared integer, but it took"),
        (lambda: Variables(rewards={"r": lambda heater: heater}), "declared rewards disagree"),
        (lambda: Variables(ends=lambda heater: heater > 2), "declared ends disagree"),
        (lambda: Variables(rewards={"r": lambda heater: heater.nothing}), "The rule r failed"),
    ],
)
def test_a_wrong_declaration_is_named(declared, message):
    def use():
        variables, rows = declare(THERMOSTAT, declared())
        variables.check_declared_rules(rows)

    with pytest.raises(whyrl.InputError, match=message):
        use()


def test_check_finds_an_outcome_that_step_never_gives(tmp_path):
    source = (ROOT / "examples/tank.py").read_text()
    (tmp_path / "leaky.py").write_text(source.replace('{"power": power}', "{}"))

    result = cli("check", "leaky.py:Tank")

    assert "power" in result.stdout + result.stderr
    assert "power" not in cli("check", TANK).stdout
