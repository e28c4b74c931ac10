"""The novelty bonus: its counts, its hash, and what PPO and DQN learn with it."""

from collections import Counter

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from helpers import assert_same_state, ctrl_c_at, differing_state, metrics_of, train_tiny

import whyrl
from whyrl.agents.novelty.bonus import NoveltyBonus
from whyrl.agents.novelty.hashing import ObservationHash
from whyrl.core.schedules import Progress
from whyrl.core.spaces.observations import ObservationLayout

ALGORITHMS = ["ppo", "dqn"]


class CombinationLock(gymnasium.Env):
    """Pays 1 for 20 right actions in a row. A wrong one leads back to the start."""

    COMBINATION = np.random.default_rng(0).integers(0, 3, 20)
    observation_space, action_space = spaces.Discrete(21), spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        self.position = 0
        return 0, {}

    def step(self, action):
        self.position = self.position + 1 if action == self.COMBINATION[self.position] else 0
        return self.position, float(self.position == 20), self.position == 20, False, {}


class EndlessNovelty(gymnasium.Env):
    """Every observation is new. Action 1 ends the episode, and pays 1."""

    observation_space, action_space = spaces.MultiDiscrete([2] * 20), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.integers(0, 2, 20), {}

    def step(self, action):
        return self.np_random.integers(0, 2, 20), float(action), bool(action), False, {}


def test_the_bonus_is_that_of_naive_counts_while_the_slots_wrap_around():
    settings, rng = whyrl.DQNSettings(novelty=True, novelty_weight=0.5), np.random.default_rng(0)
    env_spaces = settings.make_spaces(spaces.Discrete(9), spaces.Discrete(2))
    novelty = NoveltyBonus(env_spaces, capacity=20, num_envs=3, seed=0)
    novelty.apply_schedules(settings, Progress(0, 100))
    visits, seen, transitions, means = Counter(), [set(), set(), set()], [], []

    for _ in range(6):
        rollout, states = env_spaces.empty_experience(4, 3), rng.integers(0, 9, (4, 3))
        rollout.first[:], rollout.final_obs[:] = rng.random((4, 3)) < 0.15, np.eye(9)[states]
        novelty.add(rollout)
        for (time, env), state in np.ndenumerate(states):
            if rollout.first[time, env]:
                seen[env].clear()
            transitions.append((state, state not in seen[env]))
            seen[env].add(state)
            visits[state] += 1
        plain = np.array([is_new / visits[state] ** 0.5 for state, is_new in transitions])
        means.append(plain[-12:].mean())

        slots = np.arange(len(plain))[-20:] % 20
        assert novelty.bonus(slots) == pytest.approx(0.5 * (plain[-20:] - np.mean(means)))


def test_the_hash_tells_apart_each_part_of_the_newest_frame_and_ignores_small_noise():
    space = spaces.Dict(
        camera=spaces.Box(0, 255, (12, 12, 3), np.uint8),
        position=spaces.Box(-np.inf, np.inf, (2,)),
        stock=spaces.Box(0, 10**6, (1,), np.int64),
        task=spaces.Text(20),
    )
    layout, rng = ObservationLayout(space, frames=2), np.random.default_rng(0)

    def frame(dot=0, position=(1e3, 0), stock=5, task="go left"):
        camera = np.zeros((12, 12, 3), np.uint8)
        camera[dot, 3] = 255
        observation = {"camera": camera, "position": position, "stock": [stock], "task": task}
        return layout.encode_batch([observation])[0]

    def buckets(*pairs):
        return observation_hash.update(np.array([np.concatenate(pair) for pair in pairs])).tolist()

    observation_hash = ObservationHash(layout, rng)
    buckets(*[(frame(), frame(dot % 12, rng.normal((1e3, 0), (100, 0.01)))) for dot in range(120)])
    others = [frame(dot=5), frame(position=(1e3, 0.03)), frame(stock=6), frame(task="go right")]
    similar = [(frame(), frame()), (others[0], frame()), (frame(), frame(position=(1e3 + 0.1, 0)))]

    found = buckets(*similar, *[(frame(), other) for other in others])

    assert len(set(found[:3])) == 1
    assert len(set(found)) == 5


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_lock_is_opened_with_the_bonus_that_probing_chooses_and_not_without(algorithm):
    def train(out, steps, **settings):
        settings |= {"max_episode_steps": 30, "workers": 0, "eval_episodes": 1, "eval_every": 2048}
        return whyrl.train(
            algorithm,
            CombinationLock,
            steps=steps,
            stop_at_return=1,
            out=out,
            settings=settings,
            progress=False,
        )

    with_bonus = train("with", 60_000)
    without = train("without", with_bonus.steps, novelty=False)

    assert max(metrics_of(with_bonus.path, "eval_return").values()) == 1
    assert set(metrics_of(without.path, "return").values()) == {0}


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_endless_novelty_neither_keeps_an_agent_from_the_goal_nor_enters_its_returns(algorithm):
    settings = {"novelty": True, "novelty_weight": 2, "learning_rate": 5e-3, "eval_every": 3000}
    run = train_tiny(algorithm, EndlessNovelty, steps=3000, max_episode_steps=20, **settings)

    agent, observation = whyrl.load(run), np.zeros(20, np.int64)
    assert min(metrics_of(run.path, "novelty").values()) > 0.9
    assert set(metrics_of(run.path, "return").values()) == {1}
    assert agent.inspect(observation)["value"] == pytest.approx(1, abs=0.3)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_run_with_the_bonus_resumes_exactly_and_its_weight_is_live(algorithm):
    train_tiny(algorithm, "cartpole", "straight", novelty=True)
    for out in ("resumed", "changed"):
        with ctrl_c_at(NoveltyBonus, "add", call=3):
            train_tiny(algorithm, "cartpole", out, novelty=True)

    whyrl.resume("resumed", progress=False)
    whyrl.resume("changed", settings={"novelty_weight": 1}, progress=False)

    assert_same_state("straight", "resumed")
    assert any("/policy/" in name for name in differing_state("straight", "changed"))
    assert set(metrics_of("changed", "novelty_weight").values()) == {0.05, 1}


def test_a_weight_without_the_bonus_is_refused():
    with pytest.raises(whyrl.InputError, match="novelty_weight has no effect without novelty=true"):
        train_tiny("ppo", "cartpole", novelty_weight=0.3)
