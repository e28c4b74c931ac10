"""One run on actors: with a stand-in for Ray that runs them in this process, and on a real cluster."""

import json
import os
import pickle
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from helpers import background, cli, metrics_of, record_of, state_of, tiny_flags, train_tiny, wait_until

import whyrl
from whyrl.training.cluster.actor import Actor
from whyrl.training.cluster.user_files import read_user_files

ENV_FILE = """
import os
from pathlib import Path
import gymnasium
from neighbour import PAY

class Paying(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Discrete(2), gymnasium.spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        if "RAY_JOB_ID" in os.environ:
            Path(f"actor-{os.getpid()}").touch()
        return 0, {}

    def step(self, action):
        return 1, PAY * action, True, False, {}
"""


class LostError(Exception):
    pass


class InProcessRay:
    """Answers each call at once, through pickle. `lose(call)` says whether an actor dies in that call."""

    exceptions = SimpleNamespace(RayError=LostError)

    def __init__(self):
        self.actors, self.calls, self.lose = [], 0, lambda call: False
        self.available_resources, self.shutdown, self.kill = dict, lambda: None, lambda actor: None

    def remote(self, actor_class):
        return SimpleNamespace(options=lambda **_: SimpleNamespace(remote=self._start))

    def put(self, value):
        return pickle.dumps(value)

    def wait(self, results, **_):
        return results, []

    def get(self, result):
        return result()

    def _start(self, *arguments):
        self.actors.append(actor := Actor(*pickle.loads(pickle.dumps(arguments))))

        def collect(request):
            self.calls += 1
            is_lost, shares = self.lose(self.calls), actor.collect(pickle.loads(request))

            def result():
                if is_lost:
                    raise LostError("killed")
                return shares

            return result

        return SimpleNamespace(collect=SimpleNamespace(remote=collect), close=SimpleNamespace(remote=object))


@pytest.fixture
def ray(monkeypatch):
    stand_in = InProcessRay()
    monkeypatch.setattr("whyrl.training.cluster.source.connect", lambda address: stand_in)
    driver = SimpleNamespace(capture=lambda **_: Driver())
    monkeypatch.setattr("whyrl.training.cluster.source.DriverEnvironment", driver)
    yield stand_in
    for actor in reversed(stand_in.actors):
        actor.close()


class Driver:
    cwd = Path()

    def _replace(self, **_):
        return self

    def inspect_node(self):
        return SimpleNamespace(error="")

    def apply(self, *, cores):
        pass


@pytest.mark.parametrize(
    ("algorithm", "env", "weights"),
    [("dqn", "cartpole", "policy"), ("sac", "pendulum", "actor"), ("muzero", "pendulum", "policy")],
)
def test_actors_feed_as_many_updates_as_one_process_and_get_its_weights(ray, algorithm, env, weights):
    settings = (
        {"num_envs": 5, "steps": 400, "time_feature": 200} if algorithm != "muzero" else {"num_envs": 5}
    )
    train_tiny(algorithm, env, "alone", **settings)
    train_tiny(algorithm, env, actors=2, **settings)

    assert max(metrics_of("run", "updates")) == max(metrics_of("alone", "updates")) > 0
    assert 0 < max(metrics_of("run", "staleness")) <= max(metrics_of("run", "updates"))
    assert record_of("run")["exact"] is False
    first, second = (whyrl.core.state.capture(actor._agent) for actor in ray.actors)
    names = [name for name in first if name.removeprefix("timed/").startswith(f"{weights}/")]
    assert names
    assert all(np.array_equal(first[name], second[name]) for name in names), "each began with its own"


def test_search_targets_stay_with_their_positions(ray):
    train_tiny("alphazero", "tictactoe", num_envs=5, rollout_steps=3, actors=3)

    state = state_of("run")
    policy, legal = (
        state[f"training/agent/buffer/{name}"] for name in ("stored/rows/policy", "replay/table/legal")
    )
    assert len(policy) > 100
    assert not policy[~legal].any()
    assert policy.sum(1) == pytest.approx(1, abs=1e-5)


def test_more_actors_than_environments_keep_the_ratio_of_updates(ray):
    whyrl.train("dqn", "cartpole", steps=1, out="alone", progress=False)
    usual = record_of("alone")["settings"]
    whyrl.train("dqn", "cartpole", steps=1, actors=usual["num_envs"] + 1, out="run", progress=False)

    settings = record_of("run")["settings"]
    assert all(settings[key] == 2 * usual[key] for key in ("num_envs", "updates_per_rollout"))


def test_a_run_resumes_inexactly_and_fails_if_an_actor_keeps_dying(ray, caplog):
    train_tiny("dqn", "cartpole", actors=2)
    cli("resume", "run", "--steps=600", "--set=actors=1")
    ray.lose = lambda call: True
    failed = cli("resume", "run", "--steps=900")

    assert "approximate: its actors begin new episodes" in caplog.text
    assert record_of("run")["steps"] >= 600
    assert failed.exit_code == 1
    assert "lost 5 times in a row" in failed.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("ppo cartpole --actors 2", "on-policy"),
        ("cartpole --actors 2", "Name one"),
        ("dqn cartpole --actors 3 --set num_envs=2", "needs an environment"),
        ("dqn cartpole --ray auto", "how many actors"),
        ("dqn cartpole --set ray=auto", "ray"),
    ],
)
def test_runs_that_cannot_have_actors_are_refused(arguments, message):
    result = cli("train", *arguments.split())

    assert result.exit_code == 2
    assert message in result.stderr


def write_env():
    Path("code").mkdir()
    Path("code/paying.py").write_text(ENV_FILE)
    Path("code/neighbour.py").write_text("PAY = 3.0")
    Path("code/unused.py").write_text("SECRET = 1")
    return "code/paying.py:Paying"


def test_a_node_that_lacks_the_users_files_gets_a_copy():
    train_tiny("dqn", write_env(), steps=20)
    (files,) = read_user_files(whyrl.load("run").settings)

    shared = files.install(Path("scratch"))
    Path("code/neighbour.py").write_text("PAY = 0.0")
    copied = files.install(Path("scratch"))

    assert shared == f"{Path('code/paying.py').resolve()}:Paying"
    assert copied == f"{Path('scratch/env/paying.py')}:Paying"
    assert sorted(path.name for path in Path("scratch/env").iterdir()) == ["neighbour.py", "paying.py"]
    assert Path("scratch/env/neighbour.py").read_text() == "PAY = 3.0"


@pytest.mark.skipif(os.name != "posix", reason="Ray's clusters of several nodes")
def test_a_run_on_two_nodes_survives_a_killed_actor(cluster):
    flags = (
        "--ray",
        cluster[0].address,
        "--actors=2",
        "--out=run",
        "--steps=1e9",
        *tiny_flags("dqn", num_envs=2),
    )

    with background("train", "dqn", write_env(), *flags, "--set=log_steps=200") as process:
        wait_until(lambda: len(list(Path().glob("actor-*"))) == 2 or process.poll() is not None)
        psutil.Process(int(next(Path().glob("actor-*")).name.removeprefix("actor-"))).kill()
        wait_until(lambda: len(list(Path().glob("actor-*"))) == 3 or process.poll() is not None)
        rows = len(metrics_of("run"))
        wait_until(lambda: len(metrics_of("run")) > rows + 3 or process.poll() is not None)
        process.terminate()
        _, errors = process.communicate(timeout=60)

    assert "An actor was lost" in errors
    assert json.loads(Path("run/run.json").read_text())["status"] == "interrupted"
    assert whyrl.evaluate("run/policies/latest.safetensors", episodes=1).mean_return == 3
