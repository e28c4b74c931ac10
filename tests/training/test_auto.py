"""`whyrl train auto`: what the probe finds, what is chosen, when it stops, and what it tries when stuck."""

import shlex
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import probes
import pytest
import sample_envs
from gymnasium import spaces
from helpers import SAMPLES, assert_same_state, cli, cli_json, ctrl_c_at, metrics_of, record_of

import whyrl
from whyrl.catalog.algorithms import ALGORITHMS
from whyrl.catalog.environments import declare_environment
from whyrl.core.profile import Choice
from whyrl.evaluation.ranking import Rank
from whyrl.evaluation.sample import EpisodeSummary
from whyrl.rollout.collector import Collector
from whyrl.training.auto.plan import make_plan
from whyrl.training.auto.stuck import StuckWatch
from whyrl.training.plateau import Plateau

BOX = spaces.Box(-1, 1, (2,))
QUICK = {"eval_episodes": 5, "final_episodes": 30, "baseline_steps": 3000}


def plan_for(env, **settings):
    return make_plan({"env": declare_environment(env), **settings})


def algorithms_for(env, **settings):
    """Return the candidates, as if the episodes of these small environments were not short."""
    settings |= {"terminal_on_time_limit": False}
    return [choice.settings["algorithm"] for choice in plan_for(env, **settings).algorithms]


def with_spaces(action_space, observation_space=BOX):
    return lambda: sample_envs.AnySpaces(observation_space, action_space)


class Sleepy(gymnasium.Wrapper):
    def __init__(self, action_space):
        super().__init__(with_spaces(action_space)())

    def step(self, action):
        time.sleep(0.001)
        return super().step(action)


class Cues(gymnasium.Env):
    """Taking the cue's action pays 1 now. With `is_flat`, every action pays the same."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)

    def __init__(self, is_flat=False):
        self.is_flat = is_flat

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        reward, self.time = float(self.cue if self.is_flat else action == self.cue), self.time + 1
        return self.observe(), reward, False, self.time == 10, {}

    def observe(self):
        self.cue = int(self.np_random.integers(2))
        return np.float32([self.cue])


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        (with_spaces(BOX), ["sac", "ppo"]),
        (with_spaces(spaces.Discrete(3)), ["ppo", "dqn"]),
        (partial(Sleepy, spaces.Discrete(3)), ["dqn", "ppo"]),
        (with_spaces(spaces.Box(-np.inf, np.inf, (2,))), ["ppo"]),
        (with_spaces(spaces.Tuple([BOX, spaces.Discrete(2)])), ["ppo"]),
        (with_spaces(spaces.MultiDiscrete([4] * 6)), ["ppo"]),
        (with_spaces(BOX, spaces.Box(0, 255, (12, 12, 3), np.uint8)), ["ppo", "sac"]),
        ("tictactoe", ["alphazero", "muzero"]),
        ("rps", ["attention-dqn"]),
        ("atari:pong", ["dqn", "ppo"]),
    ],
)
def test_the_algorithm_follows_the_spaces_the_speed_and_the_players(env, expected):
    assert algorithms_for(env) == expected


def test_only_algorithms_that_have_the_users_settings_are_candidates():
    assert algorithms_for(with_spaces(BOX), epochs=3) == ["ppo"]
    assert "needs continuous actions" in cli("train", "cartpole", "--set=target_entropy=-1").stderr
    assert "Did you mean gamma?" in cli("train", "pendulum", "--set=gama=0.9").stderr


@pytest.mark.parametrize(
    ("env", "is_sparse", "time_limit", "terminates"),
    [
        ("CartPole-v1", False, 500, True),
        ("Pendulum-v1", False, 200, False),
        ("MountainCar-v0", True, 200, False),
        (Cues, False, 10, False),
    ],
)
def test_the_probe_finds_the_episodes_and_the_sparsity(env, is_sparse, time_limit, terminates):
    profile = plan_for(env).profile

    assert (profile.is_sparse, profile.time_limit, profile.terminates) == (is_sparse, time_limit, terminates)


class CuesWithAClock(Cues):
    observation_space = spaces.Box(0, 10, (2,))

    def observe(self):
        return np.float32([*super().observe(), 10 - self.time])


@pytest.mark.parametrize(
    ("env", "settings", "is_terminal", "time_feature"),
    [
        (Cues, {}, True, 10),
        (CuesWithAClock, {}, True, None),
        (Cues, {"rnn_hidden_size": 8}, False, None),
        (Cues, {"terminal_on_time_limit": False}, False, None),
        ("CartPole-v1", {"max_episode_steps": 50}, False, None),
        ("Pendulum-v1", {}, False, None),
    ],
)
def test_it_plans_for_the_end_of_short_episodes_of_one_length(env, settings, is_terminal, time_feature):
    plan = plan_for(env, steps=100, **settings)

    chosen = plan.setup(plan.algorithms[:1]).settings

    assert (chosen.terminal_on_time_limit, chosen.time_feature) == (is_terminal, time_feature)


def test_short_cheap_episodes_are_learned_from_their_whole_returns():
    def first_settings(**settings):
        plan = plan_for("Pendulum-v1", max_episode_steps=20, steps=100, **settings)
        chosen = plan.setup(plan.algorithms[:1]).settings
        return chosen.algorithm, chosen.gamma, chosen.to_dict().get("gae_lambda")

    assert first_settings() == ("ppo", 1, 1)
    assert first_settings(gamma=0.9) == ("ppo", 0.9, 1)
    assert first_settings(terminal_on_time_limit=False) == first_settings(tau=0.1) == ("sac", 0.983, None)


@pytest.mark.parametrize(("penalty", "first_target"), [(100, 0.0), (2, -1.0), (-100, -1.0)])
def test_sac_explores_more_at_first_where_failing_is_heavily_punished(penalty, first_target):
    class Crashes(gymnasium.Wrapper):
        def step(self, action):
            observation, _, terminated, *rest = super().step(action)
            return observation, -penalty if terminated else 1.0, terminated, *rest

    plan = plan_for(lambda: Crashes(with_spaces(BOX)()), steps=100, terminal_on_time_limit=False)

    target = plan.setup(plan.algorithms[:1]).settings.target_entropy

    assert (target[0][1] if isinstance(target, tuple) else target) == first_target


def test_a_cost_of_the_action_alone_is_no_signal():
    class Effort(gymnasium.Wrapper):
        def step(self, action):
            observation, _, *rest = super().step(action)
            return observation, -float(action[0] ** 2), *rest

    profile = plan_for(lambda: Effort(gymnasium.make("Pendulum-v1"))).profile

    assert (profile.is_sparse, profile.reward_range[0] < -1) == (True, True)


def test_an_environment_gets_the_same_choices_under_any_name():
    def settings_for(env):
        plan = plan_for(env, steps=100)
        settings = plan.setup(plan.algorithms[:1]).settings.to_dict()
        return {key: value for key, value in settings.items() if key != "env"}

    assert settings_for("CartPole-v1") == settings_for(lambda: gymnasium.make("CartPole-v1"))


def test_slow_steps_are_reused_more_and_a_timing_is_remembered():
    def setup_for(env):
        plan = plan_for(env, steps=100, terminal_on_time_limit=False)
        return plan.setup(plan.algorithms[:1])

    slow, again, quick = map(setup_for, (*[partial(Sleepy, BOX)] * 2, with_spaces(BOX)))

    assert slow.settings.updates_per_step >= 1 > quick.settings.updates_per_step
    assert slow.profile.step_seconds == again.profile.step_seconds


@pytest.mark.parametrize("env", ["Pendulum-v1", f"{SAMPLES}:MaskedWalk"])
def test_each_choice_has_a_reason_and_the_printed_command_repeats_the_run(env):
    result = cli("train", env, "--steps=1100", "--seed=3", "--set=eval_episodes=1", "--out=a")
    record = record_of("a")

    assert cli(*shlex.split(record["command"])[1:], "--out=b").exit_code == 0
    assert_same_state("a", "b")
    assert f"To repeat it: {record['command']}" in result.stdout
    for key in ("algorithm", "gamma", "num_envs", "workers"):
        assert any(f"{key}=" in line and ", because " in line for line in result.stdout.splitlines()), key


def test_json_names_the_algorithm_and_a_config_file_keeps_its_default():
    Path("job.toml").write_text('env = "pendulum"\nsteps = 64\n')

    assert cli_json("train", "auto", "pendulum", "--steps=64")["algorithm"] == "sac"
    assert cli_json("train", "-c", "job.toml")["algorithm"] == "ppo"


def test_an_interrupted_run_continues_under_the_same_command():
    options = {"env": Cues, "steps": 3000, "settings": {"eval_episodes": 1}, "progress": False}
    straight = whyrl.train(out="a", **options)
    with ctrl_c_at(Collector, "step", call=50):
        whyrl.train(out="b", resume=True, **options)

    assert_same_state(straight, whyrl.train(out="b", resume=True, **options))
    with pytest.raises(whyrl.InputError, match="holds another run, whose seed"):
        whyrl.train(out="b", resume=True, seed=1, **options)


def test_with_no_budget_it_stops_when_the_score_stops_rising_and_can_be_extended():
    settings = QUICK | {"patience": 5000, "eval_every": 2000}

    run = whyrl.train(env=Cues, settings=settings, out="run", progress=False)

    solved_at = min(step for step, score in metrics_of(run, "eval_return").items() if score == 10)
    assert (run.mean_return, run.remarks, Path("run/attempts").exists()) == (10, (), False)
    assert solved_at + 5000 <= run.steps <= solved_at + 12_000
    assert whyrl.resume(run, steps=run.steps + 4096, progress=False).steps == run.steps + 4096


def test_when_nothing_is_learned_it_says_why_tries_other_things_and_keeps_the_best(capsys):
    settings = QUICK | {"patience": 1000, "eval_every": 600}

    run = whyrl.train(env=Cues, env_args={"is_flat": True}, settings=settings, out="run")

    records = [record_of(folder) for folder in ("run", *Path("run/attempts").iterdir())]
    assert sorted(record["settings"]["algorithm"] for record in records) == ["dqn", "ppo", "ppo"]
    assert run.mean_return == records[0]["mean_return"] == max(record["mean_return"] for record in records)
    printed = capsys.readouterr().err
    assert printed.count("Nothing is being learned") == 2
    assert "Nothing was learned in 3 attempts" in run.remarks[-1]
    assert "a constant action may be the best" in run.remarks[-1]
    assert whyrl.resume(run, steps=run.steps + 64, progress=False).exact


def test_a_second_attempt_that_learns_is_the_result(monkeypatch):
    """The first attempt has a horizon of one step, so it takes the small reward that comes at once."""

    def longer_horizon(profile, settings, algorithms):
        yield [algorithms[0], algorithms[0]._replace(settings={"gamma": 0.9})]

    class CuedPatience(probes.Patience):
        def see(self):
            return probes.at(self.time * (2 * self.cue - 1))

        def earn(self, action):
            if self.time == 0:
                return (0.5, True, False) if action == 0 else (0.0, False, False)
            return float(action == self.cue), True, False

    monkeypatch.setattr("whyrl.training.auto.stuck.remedies", longer_horizon)
    myopic = replace(ALGORITHMS["ppo"], choices_for=lambda *_: [Choice({"gamma": 0.0}, "it is a test")])
    monkeypatch.setitem(ALGORITHMS, "ppo", myopic)
    settings = QUICK | {"patience": 8000, "eval_every": 2000, "eval_episodes": 20}

    run = whyrl.train(env=CuedPatience, settings=settings, out="run", progress=False)

    assert (run.mean_return, record_of("run")["settings"]["gamma"]) == (1, 0.9)
    assert record_of("run/attempts/1")["mean_return"] < 0.7


def test_attempts_that_are_given_up_share_one_budget(monkeypatch):
    monkeypatch.setattr("whyrl.training.auto.attempts._MIN_TRIAL", 0)

    run = whyrl.train(env=probes.ConstantReward, steps=24_000, settings=QUICK, out="run", progress=False)

    steps = [record_of(folder)["steps"] for folder in (run, *Path("run/attempts").iterdir())]
    assert (len(steps), sum(steps)) == (3, pytest.approx(24_000, abs=64))
    assert "Nothing was learned in 3 attempts" in run.remarks[-1]


def test_a_short_budget_is_not_split_and_a_callback_ends_all_attempts():
    options = {"env": Cues, "env_args": {"is_flat": True}, "settings": QUICK, "progress": False}

    short = whyrl.train(steps=2048, out="a", **options)
    stopped = whyrl.train(callbacks=[lambda row: True], out="b", **options)

    assert (short.steps, "too few" in short.remarks[-1]) == (2048, True)
    assert not (stopped.path / "attempts").exists()


@pytest.mark.parametrize(
    ("training_return", "eval_return", "stuck_at"),
    [
        (lambda step: 5, 5, 30),  # flat at the constant
        (lambda step: step / 8, 0, None),  # below it, but on course to pass it
        (lambda step: min(step, 40) / 8, 0, 53),  # rising only until it is as good as the constant
        (lambda step: 0, 5.2, None),  # Exploration is costly, but the policy itself is good.
    ],
)
def test_a_run_is_stuck_only_if_it_is_not_on_course_to_pass_the_constant(
    training_return, eval_return, stuck_at
):
    constant = EpisodeSummary(100, 5.0, 0.1, 10, 0.0, None, None)
    watch = StuckWatch(
        whyrl.PPOSettings(steps=100), [constant, replace(constant, mean_return=0.0)], min_steps=0
    )

    watch({"step": 1, "eval_return": eval_return})
    rows = ({"step": step, "train_seconds": 0, "return": training_return(step)} for step in range(1, 101))

    assert next((row["step"] for row in rows if watch(row)), None) == pytest.approx(stuck_at, abs=3)


def test_a_plateau_takes_the_patience_a_third_of_the_run_and_ignores_tiny_gains():
    plateau, reached = Plateau(), []
    for step in range(1, 100):
        plateau.update(Rank(0, 0, min(step, 20) + step * 1e-3), step)
        reached.append((plateau.is_reached(step, patience=5), plateau.is_reached(step, patience=25)))

    assert [reached.index(value) + 1 for value in ((True, False), (True, True))] == [30, 45]


def test_an_experiment_needs_a_real_algorithm():
    Path("job.toml").write_text('algorithm = "auto"\nenv = "pendulum"\n')

    assert "prints the algorithm and the settings" in cli("experiment", "-c", "job.toml").stderr
