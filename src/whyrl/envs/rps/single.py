"""One match at a time as a Gymnasium environment, and the recipe of rps."""

from functools import partial
from typing import Any

import gymnasium
import numpy as np

from whyrl.core.seeding import SEED_LIMIT
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.variables import Variables
from whyrl.envs.factory import EnvFactory
from whyrl.envs.rps import game
from whyrl.envs.rps.arguments import RPSArguments
from whyrl.envs.rps.batch import RPSVecEnv


class RockPaperScissors(gymnasium.Env):
    """An observation is my last throw and then the opponent's; both are 3 before the first."""

    variables = Variables(["my_last_throw", "their_last_throw"], action={"action": list(game.THROWS)})

    def __init__(self, arguments: RPSArguments) -> None:
        self.observation_space, self.action_space = game.observation_space(), game.action_space()
        self.metadata, self.render_mode = {"render_modes": ["rgb_array"], "render_fps": 10}, "rgb_array"
        self._match, self._throws = RPSVecEnv(arguments, 1), list[np.ndarray]()

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._throws = []
        view = self._match.reset(int(self.np_random.integers(SEED_LIMIT)) if seed is None else seed)
        return game.last_throws(view.obs[0]), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        step = self._match.step(np.array([[action]]))
        assert step.outcomes is not None
        last, info = game.last_throws(step.final_obs[0]), {game.OPPONENT_KEY: int(step.outcomes[0, 0])}
        self._throws.append(last)
        return last, float(step.reward[0]), bool(step.terminated[0]), False, info

    def render(self) -> Any:
        from whyrl.envs.rps.rendering import draw_throws

        return draw_throws(np.array(self._throws, int).reshape(-1, 2))


def env_factory(name: str, args: dict[str, Any], max_episode_steps: int | None) -> EnvFactory:
    arguments = RPSArguments.read(args, max_episode_steps)

    def batch(env_spaces: Spaces, num_envs: int, threads: int) -> RPSVecEnv:
        return RPSVecEnv(arguments, num_envs, with_outcomes=bool(env_spaces.outcomes))

    factory = partial(RockPaperScissors, arguments)
    return EnvFactory(
        name, factory, {}, arguments.throws, batch=batch, training_info_keys=(game.OPPONENT_KEY,)
    )
