"""What is measured of an episode besides its return: its cost, and whether it was a success."""

from dataclasses import dataclass, replace

import numpy as np

from whyrl.config.env_settings import EnvSettings
from whyrl.core.conditions import Condition
from whyrl.core.errors import InputError
from whyrl.core.records import Step
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.spaces.observed_variables import ObservedVariable, observed_variables
from whyrl.core.task import TaskKind
from whyrl.envs.factory import EnvFactory
from whyrl.envs.gym.checked_env import CheckedEnv
from whyrl.envs.inspection.info_keys import require_in_every_info, require_in_last_info

_DEFAULT_SUCCESS = Condition("is_success")


@dataclass(frozen=True)
class EpisodeMeasures:
    """The key of a cost to add up, and a condition to judge at the last step. Either may be missing."""

    cost_key: str | None = None
    success: Condition | None = None
    variable: ObservedVariable | None = None  # what `success` names, unless that is a key of `info`

    @classmethod
    def of(cls, env_factory: EnvFactory, env_spaces: Spaces, settings: EnvSettings) -> "EpisodeMeasures":
        """Return the measures that the settings ask for."""
        limit, success, variable = settings.cost_limit, settings.success_condition, None
        if success:
            variable = observed_variables(env_spaces.observations, env_spaces.declared_names).get(
                success.name
            )
        elif settings.success is None:
            success = _DEFAULT_SUCCESS
        can_judge = variable is not None or env_factory.passes_on_info
        return cls(limit.key if limit else None, success if can_judge else None, variable)

    def recorded_in(self, env_spaces: Spaces) -> Spaces:
        """Return spaces whose steps carry what these measures need of `info`, and nothing else of it."""
        return replace(
            env_spaces,
            outcomes=(self.cost_key,) if self.cost_key else (),
            final_outcomes=(self.success.name,) if self.success and not self.variable else (),
        )

    def judge(self, step: Step, index: int) -> bool | None:
        """Return whether the episode that `step` ended in one environment was a success, if that is known."""
        if self.variable:
            return self._holds(self.variable.read(step.final_obs[index : index + 1]))
        return None if step.final_outcomes is None else self._holds(step.final_outcomes[index])

    def judge_single(self, step: Step, env: CheckedEnv) -> bool | None:
        """Return what `judge` would, for an environment that is played alone and gives raw observations."""
        if self.variable:
            assert step.raw is not None
            return self._holds(
                self.variable.read(self.variable.state.layout.encode_batch([step.raw.observation]))
            )
        return self._holds(np.array([env.optional_outcome(self.success.name)])) if self.success else None

    def _holds(self, value: np.ndarray) -> bool | None:
        return None if self.success is None or np.isnan(value[0]) else bool(self.success.holds(value)[0])


def require_measurable(env_factory: EnvFactory, env_spaces: Spaces, settings: EnvSettings) -> None:
    """Raise InputError if `success` or `limit_cost` names something that the environment does not give."""
    if limit := settings.cost_limit:
        require_in_every_info(env_factory, limit.key, setting="limit_cost")
    if success := settings.success_condition:
        if (kind := env_factory.task.kind) is not TaskKind.SINGLE_AGENT:
            raise InputError(f"success needs a single agent, and {env_factory.name} is a {kind.value}.")
        variables = observed_variables(env_spaces.observations, env_spaces.declared_names)
        if success.name not in variables:
            require_in_last_info(env_factory, success.name, setting="success", variables=list(variables))
