"""From names to algorithms and environments. Heavy modules are named here and imported on use."""

from collections.abc import Callable
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

from whyrl.agents.dqn import settings as dqn
from whyrl.agents.ppo import settings as ppo
from whyrl.core import user_code
from whyrl.core.actions import ActionLayout
from whyrl.core.errors import InputError, brief, nearest
from whyrl.core.interface import Interface
from whyrl.core.observations import ObservationLayout
from whyrl.core.protocols import Agent, Policy
from whyrl.core.settings import Settings
from whyrl.envs.recipe import Recipe, code_recipe, gymnasium_recipe


@dataclass(frozen=True)
class Algorithm:
    summary: str
    settings: type[Settings]
    defaults_for: Callable[[Interface], dict[str, Any]]
    agent_class: str
    policy_class: str
    single_choice: bool  # it needs one discrete action a step

    def interface(self, observation_space: Any, action_space: Any, settings: Settings) -> Interface:
        return Interface(
            ObservationLayout(
                observation_space, frames=settings.frame_stack, image_layout=settings.image_layout
            ),
            ActionLayout(action_space, grid=settings.action_grid, single_choice=self.single_choice),
        )

    def make_agent(self, interface: Interface, settings: Settings) -> Agent:
        return resolve_name(self.agent_class)(interface, settings)

    def make_policy(self, interface: Interface, settings: Settings) -> Policy:
        return resolve_name(self.policy_class)(interface, settings)


@dataclass(frozen=True)
class BuiltIn:
    summary: str
    gymnasium_id: str  # It shares this one's presets, and is this one unless there is `physics`.
    physics: str | None = None


DEFAULT_ALGORITHM = "ppo"
ALGORITHMS = {
    "ppo": Algorithm(
        "Proximal policy optimisation, for any actions",
        ppo.PPOSettings,
        ppo.defaults_for,
        "whyrl.agents.ppo.agent:PPO",
        "whyrl.agents.ppo.policy:PPOPolicy",
        single_choice=False,
    ),
    "dqn": Algorithm(
        "Deep Q-learning, for discrete actions or a small Box cut into a grid",
        dqn.DQNSettings,
        dqn.defaults_for,
        "whyrl.agents.dqn.agent:DQN",
        "whyrl.agents.dqn.policy:QPolicy",
        single_choice=True,
    ),
}

_SIMULATORS = "whyrl.envs.simulators"
ENVIRONMENTS = {
    "cartpole": BuiltIn("Balance a pole on a cart", "CartPole-v1", f"{_SIMULATORS}.cartpole:PHYSICS"),
    "mountaincar": BuiltIn("Rock a car up a hill", "MountainCar-v0", f"{_SIMULATORS}.mountaincar:PHYSICS"),
    "pendulum": BuiltIn("Swing a pendulum upright", "Pendulum-v1", f"{_SIMULATORS}.pendulum:PHYSICS"),
    "acrobot": BuiltIn("Swing two links over a line", "Acrobot-v1", f"{_SIMULATORS}.acrobot:PHYSICS"),
    "lunarlander": BuiltIn("Land between two flags (extra box2d)", "LunarLander-v3"),
    "lunarlander-continuous": BuiltIn("The same with throttles (extra box2d)", "LunarLanderContinuous-v3"),
}


def find_algorithm(name: object) -> Algorithm:
    if not isinstance(name, str) or name not in ALGORITHMS:
        hint = nearest(str(name), ALGORITHMS)
        raise InputError(f"There is no algorithm {brief(name)}.{hint} Choose from: {', '.join(ALGORITHMS)}.")
    return ALGORITHMS[name]


def name_environment(env: object) -> str:
    """The name under which a run records an environment that the user has just given."""
    if not isinstance(env, str):
        if not callable(env):
            raise InputError(
                f"Give the environment as a name, a class or a function that makes one, not {brief(env)}: "
                "training needs several copies. For example: lambda: MyEnv(size=3)."
            )
        return user_code.declare(env)
    if env.endswith(".py"):
        raise InputError(f"Say which class or function in the file makes the environment: {env}:MyEnv.")
    if user_code.is_code_name(env):
        return user_code.declare(env)
    return env.lower() if env.lower() in ENVIRONMENTS else env


def find_environment(name: str, args: dict[str, Any], max_episode_steps: int | None = None) -> Recipe:
    if user_code.is_code_name(name):
        return code_recipe(name, args, max_episode_steps)
    built_in = ENVIRONMENTS.get(name)
    if built_in is None:
        return gymnasium_recipe(name, args, max_episode_steps, other_names=ENVIRONMENTS)
    if built_in.physics is None:
        return gymnasium_recipe(built_in.gymnasium_id, args, max_episode_steps)
    from whyrl.envs.simulators.single import simulator_recipe

    return simulator_recipe(name, resolve_name(built_in.physics), args, max_episode_steps)


def built_in_name(name: str) -> str | None:
    return next((key for key, known in ENVIRONMENTS.items() if name in (key, known.gymnasium_id)), None)
