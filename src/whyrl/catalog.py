"""Looks up algorithms and environments by name, and adapts an environment to an algorithm.

Heavy modules are named by strings here, and imported on first use.
"""

from dataclasses import dataclass, replace
from pkgutil import resolve_name
from typing import Any

from whyrl.agents.algorithm import Algorithm
from whyrl.causal.factorisation import Factorisation
from whyrl.causal.settings import CausalSettings
from whyrl.config import user_code
from whyrl.config.env_settings import EnvSettings
from whyrl.core.errors import InputError, did_you_mean, short_repr
from whyrl.core.spaces.actions import NotDiscreteError
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.spaces.observations import ObservationLayout
from whyrl.core.task import SINGLE_AGENT_TASK, TURN_BASED_TASK, Task, TaskKind
from whyrl.core.variables import Variables
from whyrl.envs.atari import protocol as atari
from whyrl.envs.factory import EnvFactory
from whyrl.envs.games import openspiel
from whyrl.envs.games.openspiel.factory import openspiel_factory
from whyrl.envs.games.user_games import as_game_factory
from whyrl.envs.gym.factories import gymnasium_factory, user_code_factory
from whyrl.envs.inspection.diagnosis import EnvDiagnosis, diagnose_env
from whyrl.envs.inspection.probe import EnvProbe, probe_env
from whyrl.envs.rps import game as rps


@dataclass(frozen=True)
class BuiltInEnv:
    """An entry of `ENVIRONMENTS`. `physics` and `env_factory` are names of the form "module:attribute"."""

    summary: str
    gymnasium_id: str = ""  # The same task in Gymnasium, which shares this one's presets.
    physics: str | None = None  # its compiled simulator
    env_factory: str | None = None  # a function of (name, args, max_episode_steps); it serves the id too
    task: Task = SINGLE_AGENT_TASK  # as its factory declares it, for `task_of`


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
_BOARD = "whyrl.envs.games.boards.board_game:env_factory"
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
        task=rps.TASK,
    ),
    "tictactoe": BuiltInEnv("Fill a line (two players, 3x3)", env_factory=_BOARD, task=TURN_BASED_TASK),
    "connect-four": BuiltInEnv(
        "Drop four in a row (two players, 7x6)", env_factory=_BOARD, task=TURN_BASED_TASK
    ),
    "hex": BuiltInEnv("Join your two edges (two players, 7x7)", env_factory=_BOARD, task=TURN_BASED_TASK),
    "othello": BuiltInEnv("End with more discs (two players, 6x6)", env_factory=_BOARD, task=TURN_BASED_TASK),
}


def declare_algorithm(algorithm: object) -> str:
    """Return the name that a run records for an algorithm that the user gives, and trust its code.

    It may be a built-in name, `file.py:NAME`, `module:NAME` or an `Algorithm`.
    """
    if isinstance(algorithm, Algorithm):
        for name, built_in in ALGORITHMS.items():
            if algorithm is built_in:
                return name
        return user_code.declare_instance(algorithm, defined_with=algorithm.settings)
    if not isinstance(algorithm, str):
        raise _unknown_algorithm(algorithm)
    if algorithm.endswith(".py"):
        raise InputError(f"Say which name in the file is the algorithm: {algorithm}:ALGORITHM.")
    return user_code.declare(algorithm) if user_code.is_code_name(algorithm) else algorithm.lower()


def find_algorithm(name: object) -> Algorithm:
    """Return the algorithm of a recorded name. The user's own is imported only if its name is trusted."""
    if isinstance(name, str) and name in ALGORITHMS:
        return ALGORITHMS[name]
    if isinstance(name, str) and user_code.is_code_name(name):
        return user_code.resolve(name, expect=Algorithm)
    raise _unknown_algorithm(name)


def _unknown_algorithm(name: object) -> InputError:
    hint = did_you_mean(str(name), ALGORITHMS)
    return InputError(
        f"There is no algorithm {short_repr(name)}.{hint} Choose from: {', '.join(ALGORITHMS)}. "
        "Give your own as file.py:ALGORITHM."
    )


def default_algorithm(env_factory: EnvFactory) -> str:
    """Return the algorithm that trains in an environment when none is named."""
    is_searchable = env_factory.game is not None and env_factory.name.startswith(openspiel.PREFIX)
    return GAME_ALGORITHM if env_factory.num_players == 2 or is_searchable else DEFAULT_ALGORITHM


def open_environment(settings: EnvSettings, *, time_steps: bool) -> tuple[EnvDiagnosis, EnvProbe]:
    """Find the settings' environment, diagnose it if it is the user's own, and read its spaces.

    With `time_steps`, a few steps are timed to recommend a number of workers, unless `workers` is set.
    """
    env_factory = find_environment(settings.env, settings.env_args, settings.max_episode_steps)
    diagnosis = diagnose_env(
        replace(env_factory, timeout=settings.env_timeout),
        max_items=settings.max_items,
        in_worker=bool(settings.workers),
    )
    return diagnosis, probe_env(diagnosis.env_factory, time_steps=time_steps and settings.workers is None)


def adapt_to_algorithm(
    algorithm: Algorithm, env_factory: EnvFactory, env_probe: EnvProbe, settings: EnvSettings
) -> tuple[EnvFactory, Spaces]:
    """Return the factory and spaces that an algorithm needs, or raise InputError if it cannot run there."""
    task = env_factory.task
    if not algorithm.supports(task):
        suitable = [name for name, other in ALGORITHMS.items() if other.supports(task)]
        raise InputError(
            f"{env_factory.name} is a {task.kind.value}, which this algorithm does not support. "
            f"Use {' or '.join(suitable)}."
        )
    try:
        return adapt_environment(
            env_factory,
            env_probe,
            settings,
            needs_discrete_action=algorithm.needs_discrete_action,
            needs_rules=algorithm.needs_rules,
        )
    except NotDiscreteError as error:
        suitable = [
            name
            for name, other in ALGORITHMS.items()
            if other.supports(task) and not other.needs_discrete_action
        ]
        advice = f" Use {' or '.join(suitable)} to take these actions as they are." if suitable else ""
        raise InputError(f"{error}{advice}") from None


def adapt_environment(
    env_factory: EnvFactory,
    env_probe: EnvProbe,
    settings: EnvSettings,
    *,
    needs_discrete_action: bool = False,
    needs_rules: bool = False,
) -> tuple[EnvFactory, Spaces]:
    """Return the factory and spaces for a player with these needs, or raise InputError if they are unmet.

    With `needs_rules`, the returned factory has `planning_rules` for a search.
    """
    if env_factory.task.kind is TaskKind.TURN_BASED_GAME and settings.frame_stack > 1:
        raise InputError(f"{env_factory.name} is fully observed, so frame_stack must be 1.")
    env_spaces = settings.make_spaces(
        env_probe.observation_space,
        env_probe.action_space,
        single_choice=needs_discrete_action,
        num_players=env_factory.num_players,
    )
    env_spaces = replace(env_spaces, task=env_factory.task, outcomes=env_factory.training_info_keys)
    if needs_rules:
        env_factory = _with_planning_rules(env_factory, env_spaces)
    return env_factory, env_spaces


def declare_environment(env: object) -> str:
    """Return the name that a run records for an environment that the user gives, and trust its code."""
    if not isinstance(env, str):
        if not (callable(env) or hasattr(env, "step") or hasattr(env, "legal_actions")):
            raise InputError(
                "Give an environment, its name, or a class or function that makes one, "
                f"not {short_repr(env)}."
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
    """Return the factory of the environment with a recorded name and these constructor arguments."""
    if name.startswith(openspiel.PREFIX):
        return openspiel_factory(name, args, max_episode_steps)
    if name.startswith(atari.PREFIX):
        return resolve_name("whyrl.envs.atari.env:env_factory")(name, args, max_episode_steps)
    if user_code.is_code_name(name):
        env_factory = user_code_factory(name, args, max_episode_steps)
        return as_game_factory(env_factory) or env_factory
    built_in = ENVIRONMENTS.get(built_in_name(name) or "")
    if built_in and built_in.env_factory:
        return resolve_name(built_in.env_factory)(built_in.gymnasium_id or name, args, max_episode_steps)
    if built_in is None or name not in ENVIRONMENTS:
        return gymnasium_factory(name, args, max_episode_steps, other_names=ENVIRONMENTS)
    assert built_in.physics is not None
    from whyrl.envs.simulators.env import simulator_factory

    return simulator_factory(name, resolve_name(built_in.physics), args, max_episode_steps)


def task_of(env: str, num_players: int = 1) -> Task:
    """Return the task of an environment from what a run records of it, without importing the user's code."""
    if env in ENVIRONMENTS:
        return ENVIRONMENTS[env].task
    return TURN_BASED_TASK if num_players == 2 else SINGLE_AGENT_TASK


def built_in_name(name: str) -> str | None:
    """Return the key in `ENVIRONMENTS` of a built-in name or of its Gymnasium id, or None."""
    for key, built_in in ENVIRONMENTS.items():
        if name in (key, built_in.gymnasium_id or key):
            return key
    return None


def preset_name(env: str) -> str | None:
    """Return the name of an environment's preset, or None. All Atari games share one."""
    return "atari" if env.startswith(atari.PREFIX) else built_in_name(env)


def declared_variables(env_factory: EnvFactory, env_probe: EnvProbe) -> Variables | None:
    """Return the variables that an environment declares, or those of the compiled simulator of its id.

    The simulator's reward terms and termination rule hold only for the default constructor arguments.
    """
    name = built_in_name(env_factory.name)
    if env_probe.variables or not name or not (physics := ENVIRONMENTS[name].physics):
        return env_probe.variables
    declared: Variables = resolve_name(physics).variables
    has_other_parameters = set(env_factory.args) - {"render_mode", "max_episode_steps"}
    return Variables(declared.state, action=declared.action) if has_other_parameters else declared


def factorise(
    env_factory: EnvFactory, env_probe: EnvProbe, env_spaces: Spaces, settings: CausalSettings
) -> tuple[Factorisation, Spaces]:
    """Return the environment's variables for a causal model, and spaces whose steps carry its outcomes."""
    declared = declared_variables(env_factory, env_probe) if settings.declarations else None
    variables = Factorisation(env_spaces, declared, settings.names)
    return variables, replace(env_spaces, outcomes=variables.outcome_keys)


def variable_names(declared: Variables | None, layout: ObservationLayout) -> list[str]:
    """Return a name for each entry of one frame's vector: the declared names if they fit, or the layout's."""
    names = list(declared.state) if declared else []
    return names if len(names) == len(layout.names) and set(names) != set(layout.names) else layout.names


def action_names(declared: Variables | None) -> list[str]:
    """Return the declared names of a single discrete action's values, or else of the action's variables."""
    types = list(declared.action.values()) if declared else []
    if len(types) == 1 and isinstance(types[0], list | tuple):
        return list(types[0])
    return list(declared.action) if declared else []


def score_caveat(env: str, args: dict[str, Any]) -> str:
    """Return the conditions to print beside a score in this environment, or "" if there are none."""
    if env.startswith(atari.PREFIX):
        return atari.AtariProtocol.from_env_args(args).describe()
    is_simulated = env == "buildmarine" and str(args.get("backend")).lower() != "sc2"
    return "in whyrl's simulator, not StarCraft II" if is_simulated else ""


def _with_planning_rules(env_factory: EnvFactory, env_spaces: Spaces) -> EnvFactory:
    """Return the factory with rules for a search: a game's own, a compiled simulator's, or snapshots."""
    game = env_factory.game
    # An OpenSpiel game that is stochastic comes as a plain environment, with no `game`.
    is_stochastic = game.is_stochastic if game else env_factory.name.startswith(openspiel.PREFIX)
    if is_stochastic:
        problem = (
            f"{env_factory.name} is stochastic or has hidden information, so a search in its positions would "
            "see the coming dice or the hidden cards. Use ppo, dqn or muzero."
        )
        if not game:
            raise InputError(problem)
        return env_factory if env_factory.problems else env_factory.with_problem(problem)
    if env_factory.rules:
        return env_factory
    name = built_in_name(env_factory.name)
    if name and (physics := ENVIRONMENTS[name].physics):
        from whyrl.envs.simulators.rules import SimulatorRules, with_simulator_rules

        parameters = {key: value for key, value in env_factory.args.items() if key != "render_mode"}
        try:
            simulator = find_environment(name, parameters, env_factory.max_episode_steps)
        except InputError as error:
            raise InputError(
                f"A search in {env_factory.name} runs in whyrl's compiled simulator of it, and {error}"
            ) from None
        rules = SimulatorRules(resolve_name(physics), simulator, env_spaces.actions)
        return with_simulator_rules(env_factory, rules)
    from whyrl.envs.gym.snapshot_rules import with_snapshot_rules

    return with_snapshot_rules(env_factory, env_spaces)
