"""What the rest of whyrl knows of an algorithm. Its classes are named, so that PyTorch loads only on use."""

from collections.abc import Callable
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

from whyrl.causal.factorisation import Factorisation
from whyrl.config.settings import GameSettings, Settings
from whyrl.core.protocols import Agent, Policy
from whyrl.core.rules import Rules
from whyrl.core.spaces.actions import ActionLayout
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.spaces.observations import ObservationLayout


@dataclass(frozen=True)
class Algorithm:
    summary: str
    settings: type[Settings]
    defaults_for: Callable[[Spaces], dict[str, Any]]
    agent_class: str
    policy_class: str
    needs_discrete_action: bool  # it needs one discrete action a step
    needs_rules: bool = False  # it needs rules to look ahead with

    @property
    def plays_games(self) -> bool:
        return issubclass(self.settings, GameSettings)

    def make_spaces(
        self, observation_space: Any, action_space: Any, settings: Settings, players: int = 1
    ) -> Spaces:
        return Spaces(
            ObservationLayout(
                observation_space,
                frames=settings.frame_stack,
                image_layout=settings.effective_image_layout,
                max_items=settings.max_items,
            ),
            ActionLayout(action_space, grid=settings.action_grid, single_choice=self.needs_discrete_action),
            players,
        )

    def make_agent(
        self,
        env_spaces: Spaces,
        settings: Settings,
        rules: Rules | None = None,
        variables: Factorisation | None = None,
    ) -> Agent:
        make = resolve_name(self.agent_class)
        if variables:
            return make(env_spaces, settings, variables)
        return make(env_spaces, settings, rules) if self.plays_games else make(env_spaces, settings)

    def make_policy(self, env_spaces: Spaces, settings: Settings) -> Policy:
        return resolve_name(self.policy_class)(env_spaces, settings)
