"""OpenSpiel's one-player games that hide information or their odds, as Gymnasium environments."""

from typing import Any

import gymnasium
import numpy as np

from whyrl.core.errors import InputError
from whyrl.core.seeding import SEED_LIMIT
from whyrl.core.variables import Variables
from whyrl.envs.games.openspiel import PREFIX, load_game, observation_shape, pyspiel_module


class OpenSpielEnv(gymnasium.Env):
    """A one-player OpenSpiel game whose chance nodes are sampled from `np_random`.

    It has no `snapshot`, since a search in its states would see the hidden cards or the coming dice.
    """

    def __init__(self, text: str, args: dict[str, Any]) -> None:
        self._text, self._args, self._game = text, args, load_game(text, args)
        if (shape := observation_shape(self._game)) is None:
            raise InputError(f"{PREFIX}{text} has no observation tensor, so an agent has nothing to see.")
        num_actions = self._game.num_distinct_actions()
        game_type, types = self._game.get_type(), pyspiel_module().GameType
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, shape)
        self.action_space = gymnasium.spaces.Discrete(num_actions)
        self._has_own_generator = game_type.chance_mode == types.ChanceMode.SAMPLED_STOCHASTIC
        # In a card game the names depend on the deal, and asking for them before it can crash OpenSpiel.
        if game_type.information == types.Information.PERFECT_INFORMATION:
            state = self._game.new_initial_state()
            names = [state.action_to_string(0, action) for action in range(num_actions)]
            self.variables = Variables(action={"action": names})

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        """Start a game, and return its observation and `action_mask`."""
        super().reset(seed=seed)
        if self._has_own_generator and "rng_seed" in self._game.get_parameters():
            rng_seed = int(self.np_random.integers(SEED_LIMIT))
            self._game = load_game(self._text, self._args | {"rng_seed": rng_seed})
        self._state, self._return = self._game.new_initial_state(), 0.0
        self._sample_chance_nodes()
        return self._observe()

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        """Play a legal action, and then any chance nodes that follow it."""
        if int(action) not in self._state.legal_actions():  # OpenSpiel does not check, and may crash.
            raise InputError(f"The action {action} is not legal here. Choose one that action_mask allows.")
        self._state.apply_action(int(action))
        self._sample_chance_nodes()
        previous_return, self._return = self._return, self._state.player_return(0)
        observation, info = self._observe()
        return observation, self._return - previous_return, self._state.is_terminal(), False, info

    def _sample_chance_nodes(self) -> None:
        while self._state.is_chance_node():
            outcomes, probabilities = zip(*self._state.chance_outcomes(), strict=True)
            self._state.apply_action(int(self.np_random.choice(outcomes, p=probabilities)))

    def _observe(self) -> tuple[np.ndarray, dict]:
        mask = np.zeros(self._game.num_distinct_actions(), bool)
        mask[self._state.legal_actions()] = True
        tensor = np.array(self._state.observation_tensor(0), np.float32)
        return tensor.reshape(self.observation_space.shape or ()), {"action_mask": mask}
