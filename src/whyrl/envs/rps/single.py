"""Rock-Paper-Scissors as a Gymnasium environment, and its `EnvFactory`."""

from functools import partial
from typing import Any

import gymnasium
import numpy as np

from whyrl.core.seeding import SEED_LIMIT
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.variables import Variables
from whyrl.envs.factory import EnvFactory, VecEnvOptions
from whyrl.envs.rps import game
from whyrl.envs.rps.arguments import RPSArguments
from whyrl.envs.rps.vec_env import RPSVecEnv


class RockPaperScissors(gymnasium.Env):
    """One match. An observation is the agent's last throw and then the opponent's; both are 3 at first."""

    variables = Variables(["my_last_throw", "their_last_throw"], action={"action": list(game.THROWS)})

    def __init__(self, arguments: RPSArguments) -> None:
        self.observation_space, self.action_space = game.observation_space(), game.action_space()
        self.metadata, self.render_mode = {"render_modes": ["rgb_array"], "render_fps": 10}, "rgb_array"
        self._vec_env = RPSVecEnv(arguments, 1)
        self._history: list[np.ndarray] = []

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        """Sample an opponent, and start a match."""
        super().reset(seed=seed)
        self._history = []
        view = self._vec_env.reset(int(self.np_random.integers(SEED_LIMIT)) if seed is None else seed)
        return game.last_throws(view.obs[0]), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        """Play one round. The `info` holds the opponent's id."""
        step = self._vec_env.step(np.array([[action]]))
        assert step.outcomes is not None
        throws, info = game.last_throws(step.final_obs[0]), {game.OPPONENT_KEY: int(step.outcomes[0, 0])}
        self._history.append(throws)
        return throws, float(step.reward[0]), bool(step.terminated[0]), False, info

    def render(self) -> Any:
        """Return an RGB image of the latest throws."""
        from whyrl.envs.rps.rendering import draw_throws

        return draw_throws(np.array(self._history, int).reshape(-1, 2))


def env_factory(name: str, args: dict[str, Any], max_episode_steps: int | None) -> EnvFactory:
    """Return the factory of rps with these arguments."""
    arguments = RPSArguments.read(args, max_episode_steps)

    def vectorize(_: EnvFactory, env_spaces: Spaces, options: VecEnvOptions) -> RPSVecEnv:
        return RPSVecEnv(arguments, options.num_envs, with_outcomes=bool(env_spaces.outcomes))

    return EnvFactory(
        name,
        partial(RockPaperScissors, arguments),
        max_episode_steps=arguments.throws,
        task=game.TASK,
        vectorize=vectorize,
        is_natively_vectorized=True,
        training_info_keys=(game.OPPONENT_KEY,),
    )
