"""Opens an environment, and adapts its spaces and rules to an algorithm or another player."""

from dataclasses import replace
from pkgutil import resolve_name

from whyrl.agents.algorithm import Algorithm
from whyrl.catalog.algorithms import ONLINE_ALGORITHMS
from whyrl.catalog.environments import ENVIRONMENTS, built_in_name, find_environment
from whyrl.catalog.variables import declared_variables
from whyrl.config.env_settings import EnvSettings
from whyrl.core.errors import InputError
from whyrl.core.spaces.actions import NotDiscreteError
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.spaces.goals import has_goal_keys
from whyrl.core.task import TaskKind
from whyrl.envs.factory import EnvFactory
from whyrl.envs.inspection.diagnosis import EnvDiagnosis, diagnose_env
from whyrl.envs.inspection.probe import EnvProbe, probe_env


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
        suitable = [name for name, other in ONLINE_ALGORITHMS.items() if other.supports(task)]
        raise InputError(
            f"{env_factory.name} is a {task.kind.value}, which this algorithm does not support. "
            f"Use {' or '.join(suitable)}."
        )
    try:
        env_factory, env_spaces = adapt_environment(
            env_factory,
            env_probe,
            settings,
            needs_discrete_action=algorithm.needs_discrete_action,
            needs_rules=algorithm.needs_rules,
        )
    except NotDiscreteError as error:
        suitable = [
            name
            for name, other in ONLINE_ALGORITHMS.items()
            if other.supports(task) and not other.needs_discrete_action
        ]
        advice = f" Use {' or '.join(suitable)} to take these actions as they are." if suitable else ""
        raise InputError(f"{error}{advice}") from None
    if algorithm.needs_continuous_action and (reason := env_spaces.actions.why_not_bounded_continuous()):
        raise InputError(
            f"This algorithm needs continuous actions with finite bounds, but {reason}. ppo takes any."
        )
    return env_factory, env_spaces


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
    is_game = env_factory.game is not None or env_factory.task.kind is not TaskKind.SINGLE_AGENT
    if env_spaces.actions.quantities and (is_game or env_factory.is_natively_vectorized):
        raise InputError(f"The actions of {env_factory.name} are not quantities. Leave out ordered_actions.")
    env_spaces = replace(env_spaces, task=env_factory.task, outcomes=env_factory.training_info_keys)
    if env_factory.game and env_factory.game.chance:
        env_spaces = replace(env_spaces, has_chance_nodes=True)
    if settings.success and (declared := declared_variables(env_factory, env_probe)):
        env_spaces = replace(env_spaces, declared_names=tuple(declared.state))
    if env_probe.has_compute_reward and has_goal_keys(env_spaces.observations):
        env_spaces = replace(env_spaces, has_goals=True)
    if needs_rules:
        env_factory = _with_planning_rules(env_factory, env_spaces)
    return env_factory, env_spaces


def _with_planning_rules(env_factory: EnvFactory, env_spaces: Spaces) -> EnvFactory:
    """Return the factory with rules for a search: a game's own, a compiled simulator's, or snapshots."""
    game = env_factory.game
    if game.is_unpredictable if game else env_factory.traits.is_unpredictable:
        problem = (
            f"{env_factory.name} is stochastic or has hidden information, so a search in its positions would "
            "see the coming dice or the hidden cards. Use ppo, dqn or muzero. AlphaZero can take a game of "
            "your own if it lists its dice in chance_outcomes()."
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
