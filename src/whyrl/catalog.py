"""From names to algorithms and environments. Heavy modules are named here and imported on use."""

import contextlib
from dataclasses import dataclass, replace
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from whyrl.agents.algorithm import Algorithm
from whyrl.causal.factorisation import Factorisation
from whyrl.causal.settings import CausalSettings
from whyrl.config import user_code
from whyrl.config.settings import Settings
from whyrl.core.errors import InputError, did_you_mean, short_repr
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.spaces.observations import ObservationLayout
from whyrl.core.variables import Variables
from whyrl.envs.atari import protocol as atari
from whyrl.envs.factory import EnvFactory
from whyrl.envs.games import openspiel
from whyrl.envs.games.env import game_factory
from whyrl.envs.games.openspiel_recipe import openspiel_factory
from whyrl.envs.games.pettingzoo.factory import pettingzoo_factory
from whyrl.envs.games.validation import ONLY_PERFECT_INFORMATION, validated_game
from whyrl.envs.gym.factories import gymnasium_factory, user_code_factory

if TYPE_CHECKING:
    from whyrl.envs.vector.vectorization import EnvProbe


@dataclass(frozen=True)
class BuiltInEnv:
    summary: str
    gymnasium_id: str = ""  # It shares this one's presets, and is this one unless there is `physics`.
    physics: str | None = None
    env_factory: str | None = None  # the function that makes its recipe, and its Gymnasium id's
    is_board_game: bool = False


DEFAULT_ALGORITHM = "ppo"
GAME_ALGORITHM = "alphazero"  # the default for two players
ALGORITHMS: dict[str, Algorithm] = {
    "ppo": resolve_name("whyrl.agents.ppo.settings:ALGORITHM"),
    "dqn": resolve_name("whyrl.agents.dqn.settings:ALGORITHM"),
    "attention-dqn": resolve_name("whyrl.agents.attention_dqn.settings:ALGORITHM"),
    "causal-ppo": resolve_name("whyrl.agents.causal_ppo.settings:ALGORITHM"),
    "alphazero": resolve_name("whyrl.agents.alphazero.settings:ALGORITHM"),
    "muzero": resolve_name("whyrl.agents.muzero.settings:ALGORITHM"),
}

_SIMULATORS, _LANDER = "whyrl.envs.simulators", "whyrl.envs.lunarlander:env_factory"
ENVIRONMENTS = {
    "cartpole": BuiltInEnv("Balance a pole on a cart", "CartPole-v1", f"{_SIMULATORS}.cartpole:PHYSICS"),
    "mountaincar": BuiltInEnv("Rock a car up a hill", "MountainCar-v0", f"{_SIMULATORS}.mountaincar:PHYSICS"),
    "pendulum": BuiltInEnv("Swing a pendulum upright", "Pendulum-v1", f"{_SIMULATORS}.pendulum:PHYSICS"),
    "acrobot": BuiltInEnv("Swing two links over a line", "Acrobot-v1", f"{_SIMULATORS}.acrobot:PHYSICS"),
    "lunarlander": BuiltInEnv("Land between two flags (extra box2d)", "LunarLander-v3", env_factory=_LANDER),
    "lunarlander-continuous": BuiltInEnv(
        "The same with throttles (extra box2d)", "LunarLanderContinuous-v3", env_factory=_LANDER
    ),
    "buildmarine": BuiltInEnv(
        "Build marines in a simulator of StarCraft II's mini-game",
        physics="whyrl.envs.buildmarine.simulator:PHYSICS",
        env_factory="whyrl.envs.buildmarine.backends:env_factory",
    ),
    "aimtest": BuiltInEnv(
        "Five drifting variables with a known causal graph", env_factory="whyrl.envs.aimtest:env_factory"
    ),
    "rps": BuiltInEnv(
        "1,000 throws of Rock-Paper-Scissors against 43 bots (extra games)",
        env_factory="whyrl.envs.rps.single:env_factory",
    ),
    "tictactoe": BuiltInEnv("Fill a line (two players, 3x3)", is_board_game=True),
    "connect-four": BuiltInEnv("Drop four in a row (two players, 7x6)", is_board_game=True),
    "hex": BuiltInEnv("Join your two edges (two players, 7x7)", is_board_game=True),
    "othello": BuiltInEnv("End with more discs (two players, 6x6)", is_board_game=True),
}


def find_algorithm(name: object) -> Algorithm:
    if not isinstance(name, str) or name not in ALGORITHMS:
        hint = did_you_mean(str(name), ALGORITHMS)
        raise InputError(
            f"There is no algorithm {short_repr(name)}.{hint} Choose from: {', '.join(ALGORITHMS)}."
        )
    return ALGORITHMS[name]


def default_algorithm(env_factory: EnvFactory) -> str:
    """Return the algorithm that trains in an environment when none is named."""
    is_searchable = env_factory.game is not None and env_factory.name.startswith(openspiel.PREFIX)
    return GAME_ALGORITHM if env_factory.num_players == 2 or is_searchable else DEFAULT_ALGORITHM


def adapt_to_algorithm(
    algorithm: Algorithm, env_factory: EnvFactory, spaces: "EnvProbe", settings: Settings
) -> tuple[EnvFactory, Spaces]:
    """The environment as this algorithm needs it, or the reason that it cannot be had."""
    if env_factory.num_players == 2 and not algorithm.plays_games:
        raise InputError(
            f"This algorithm is for one player, and {env_factory.name} has two. Use alphazero or muzero."
        )
    if env_factory.num_players == 2 and settings.frame_stack > 1:
        raise InputError(f"A position of {env_factory.name} shows all there is, so frame_stack must be 1.")
    env_spaces = algorithm.make_spaces(
        spaces.observation_space, spaces.action_space, settings, env_factory.num_players
    )
    env_spaces = replace(env_spaces, outcomes=env_factory.training_info_keys)
    return _with_rules(env_factory, env_spaces) if algorithm.needs_rules else env_factory, env_spaces


def declare_environment(env: object) -> str:
    """The name under which a run records an environment that the user has just given."""
    if not isinstance(env, str):
        if not (callable(env) or hasattr(env, "step") or hasattr(env, "legal_actions")):
            raise InputError(
                f"Give an environment, its name, or a class or function that makes one, not {short_repr(env)}."
            )
        return user_code.declare(env)
    if env.endswith(".py"):
        raise InputError(f"Say which class or function in the file makes the environment: {env}:MyEnv.")
    if user_code.is_code_name(env):
        return user_code.declare(env)
    if env.lower().startswith(openspiel.PREFIX):
        return openspiel.PREFIX + env[len(openspiel.PREFIX) :]
    if env.lower().startswith(atari.PREFIX):
        return atari.PREFIX + atari.find_game(env[len(atari.PREFIX) :])
    return env.lower() if env.lower() in ENVIRONMENTS else env


def find_environment(name: str, args: dict[str, Any], max_episode_steps: int | None = None) -> EnvFactory:
    if name.startswith(openspiel.PREFIX):
        return openspiel_factory(name, args, max_episode_steps)
    if name.startswith(atari.PREFIX):
        return resolve_name("whyrl.envs.atari.env:env_factory")(name, args, max_episode_steps)
    if user_code.is_code_name(name):
        env_factory = user_code_factory(name, args, max_episode_steps)
        return _as_game(env_factory) or env_factory
    built_in = ENVIRONMENTS.get(built_in_name(name) or "")
    if built_in and built_in.env_factory:
        return resolve_name(built_in.env_factory)(built_in.gymnasium_id or name, args, max_episode_steps)
    if built_in is None or name not in ENVIRONMENTS:
        return gymnasium_factory(name, args, max_episode_steps, other_names=ENVIRONMENTS)
    if built_in.is_board_game:
        from whyrl.envs.games.boards.board_game import board_game

        return game_factory(name, board_game(name, args), max_episode_steps)
    assert built_in.physics is not None
    from whyrl.envs.simulators.env import simulator_factory

    return simulator_factory(name, resolve_name(built_in.physics), args, max_episode_steps)


def built_in_name(name: str) -> str | None:
    return next(
        (key for key, known in ENVIRONMENTS.items() if name in (key, known.gymnasium_id or key)), None
    )


def preset_name(env: str) -> str | None:
    """All Atari games share one."""
    return "atari" if env.startswith(atari.PREFIX) else built_in_name(env)


def declared_variables(env_factory: EnvFactory, found: "EnvProbe") -> Variables | None:
    """Gymnasium's environments have those of their compiled twins."""
    name = built_in_name(env_factory.name)
    if found.variables or not name or not (physics := ENVIRONMENTS[name].physics):
        return found.variables
    declared: Variables = resolve_name(physics).variables
    is_altered = set(env_factory.args) - {"render_mode", "max_episode_steps"}
    return Variables(declared.state, action=declared.action) if is_altered else declared


def factorise(
    env_factory: EnvFactory, found: "EnvProbe", env_spaces: Spaces, settings: CausalSettings
) -> tuple[Factorisation, Spaces]:
    """The environment's variables, and an interface that brings its outcomes."""
    declared = declared_variables(env_factory, found) if settings.declarations else None
    variables = Factorisation(env_spaces, declared, settings.names)
    return variables, replace(env_spaces, outcomes=variables.outcome_keys)


def variable_names(declared: Variables | None, layout: ObservationLayout) -> list[str]:
    """A name for each entry of one frame's vector: the declared ones if they are as many, or the space's."""
    names = list(declared.state) if declared else []
    return names if len(names) == len(layout.names) and set(names) != set(layout.names) else layout.names


def action_names(declared: Variables | None) -> list[str]:
    """Of the values of a single choice, or else of the action's variables."""
    types = list(declared.action.values()) if declared else []
    if len(types) == 1 and isinstance(types[0], list | tuple):
        return list(types[0])
    return list(declared.action) if declared else []


def score_caveat(env: str, args: dict[str, Any]) -> str:
    if env.startswith(atari.PREFIX):
        return atari.AtariProtocol.from_env_args(args).describe()
    is_simulated = env == "buildmarine" and str(args.get("backend")).lower() != "sc2"
    return "in whyrl's simulator, not StarCraft II" if is_simulated else ""


def _with_rules(env_factory: EnvFactory, env_spaces: Spaces) -> EnvFactory:
    if env_factory.game.is_stochastic if env_factory.game else env_factory.name.startswith(openspiel.PREFIX):
        problem = (
            f"{env_factory.name} has chance or hidden information, and a search in its positions would see the "
            "coming dice or the hidden cards. Use ppo, dqn or muzero."
        )
        if not env_factory.game:
            raise InputError(problem)
        return env_factory if env_factory.problems else env_factory.with_problem(problem)
    if env_factory.rules:
        return env_factory
    name = built_in_name(env_factory.name)
    if name and ENVIRONMENTS[name].physics:
        from whyrl.envs.simulators.rules import SimulatorRules

        physical = {key: value for key, value in env_factory.args.items() if key != "render_mode"}
        try:
            simulator = find_environment(name, physical, env_factory.max_episode_steps)
        except InputError as error:
            raise InputError(
                f"A search in {env_factory.name} runs in its compiled twin, and {error}"
            ) from None
        return replace(env_factory, twin=SimulatorRules(simulator, env_spaces.actions))
    from whyrl.envs.gym.snapshot_rules import with_snapshot_rules

    return with_snapshot_rules(env_factory, env_spaces)


def _as_game(env_factory: EnvFactory) -> EnvFactory | None:
    """Return the recipe of the user's game, or None if their code makes an environment."""
    if not env_factory.may_be_game:
        return None
    made = env_factory.construct()
    if any(hasattr(type(made), name) for name in ("agent_iter", "max_num_agents")):  # AEC, or parallel
        return pettingzoo_factory(made, env_factory)
    if not hasattr(made, "step") and any(hasattr(made, name) for name in ("legal_actions", "play")):
        game = validated_game(made, env_factory.name)
        found = game_factory(env_factory.name, game, env_factory.max_episode_steps)
        if not (game.is_stochastic and game.players == 2):
            return found
        return found.with_problem(
            f"{env_factory.name} has chance or hidden information: the same moves led to different positions or "
            f"rewards. {ONLY_PERFECT_INFORMATION}"
        )
    with contextlib.suppress(Exception):
        made.close()
    return None
