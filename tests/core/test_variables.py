"""The variables that an environment declares, and those inferred for one that declares none."""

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


def factorise_and_collect(env, declared, steps=400):
    opened, env_spaces = open_env(env, num_envs=2)
    with opened as batch:
        return Factorisation(env_spaces, declared), collect_transitions(
            batch, env_spaces, steps=steps, seed=0
        )


def test_the_tank_examples_declaration_matches_its_dynamics():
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
    vector_space = spaces.Dict({key: env.observation_space[key] for key in ("plant", "panel")})
    return TransformObservation(
        env, lambda observation: {key: observation[key] for key in vector_space}, vector_space
    )


@pytest.mark.parametrize("env", [everything_but_images, THERMOSTAT, "FrozenLake-v1", "Pendulum-v1"])
def test_inferred_variables_reproduce_observation_reward_and_termination(env):
    variables, experience = factorise_and_collect(env, None)

    inputs, outputs, _ = variables.make_transitions(experience, num_envs=2)

    assert np.array_equal(
        variables.state_to_obs(outputs[:, : len(variables.schema.state)]), experience.final_obs
    )
    assert np.array_equal(variables.reward(inputs, outputs), experience.reward)
    assert np.array_equal(variables.terminated(inputs, outputs), experience.terminated)


def test_a_dicts_entries_are_declared_by_name_and_actions_keep_their_numbers():
    reward = {
        "comfort": lambda next_too_warm_by: -next_too_warm_by if next_too_warm_by > 0 else next_too_warm_by
    }
    variables, experience = factorise_and_collect(THERMOSTAT, Variables({"heater": int}, rewards=reward))

    inputs, outputs, _ = variables.make_transitions(experience, num_envs=2)

    heater = variables.schema.input_names.index("heater")
    assert variables.schema.state[heater].kind == "integer"
    assert np.array_equal(outputs[:, heater] - inputs[:, heater], inputs[:, -1])
    assert variables.reward(inputs, outputs) == pytest.approx(experience.reward)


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
def test_a_wrong_declaration_gets_a_clear_error(declared, message):
    def use():
        variables, experience = factorise_and_collect(THERMOSTAT, declared())
        variables.check_declared_rules(experience)

    with pytest.raises(whyrl.InputError, match=message):
        use()


def test_check_finds_an_outcome_that_step_never_gives(tmp_path):
    source = (ROOT / "examples/tank.py").read_text()
    (tmp_path / "leaky.py").write_text(source.replace('{"power": power}', "{}"))

    result = cli("check", "leaky.py:Tank")

    assert "power" in result.stdout + result.stderr
    assert "power" not in cli("check", TANK).stdout
