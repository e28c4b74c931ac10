"""Looks up an algorithm by name: a built-in one, or one in the user's file."""

from pkgutil import resolve_name

from whyrl.agents.algorithm import Algorithm
from whyrl.config import user_code
from whyrl.core.errors import InputError, did_you_mean, short_repr
from whyrl.envs.factory import EnvFactory

AUTO = "auto"  # stands for the algorithm that probing the environment chooses
DEFAULT_ALGORITHM = "ppo"
GAME_ALGORITHM = "alphazero"  # the default for two players
ALGORITHMS: dict[str, Algorithm] = {
    "ppo": resolve_name("whyrl.agents.ppo.settings:ALGORITHM"),
    "sac": resolve_name("whyrl.agents.sac.settings:ALGORITHM"),
    "dqn": resolve_name("whyrl.agents.dqn.settings:ALGORITHM"),
    "attention-dqn": resolve_name("whyrl.agents.attention_dqn.settings:ALGORITHM"),
    "causal-ppo": resolve_name("whyrl.agents.causal_ppo.settings:ALGORITHM"),
    "bc": resolve_name("whyrl.agents.offline.settings:BC"),
    "iql": resolve_name("whyrl.agents.offline.settings:IQL"),
    "alphazero": resolve_name("whyrl.agents.alphazero.settings:ALGORITHM"),
    "muzero": resolve_name("whyrl.agents.muzero.settings:ALGORITHM"),
}
ONLINE_ALGORITHMS = {name: each for name, each in ALGORITHMS.items() if each.agent_class is not None}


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
    if name == AUTO:
        return InputError(
            "auto is not an algorithm, but chooses one for a single run. `whyrl train auto ENV` prints the "
            "algorithm and the settings that it chose, which you can give here."
        )
    hint = did_you_mean(str(name), [AUTO, *ALGORITHMS])
    return InputError(
        f"There is no algorithm {short_repr(name)}.{hint} Choose from: {', '.join(ALGORITHMS)}. "
        "Give your own as file.py:ALGORITHM."
    )


def default_algorithm(env_factory: EnvFactory) -> str:
    """Return the algorithm that trains in an environment when none is named."""
    game = env_factory.game
    is_openspiel_game = game is not None and game.openspiel_name is not None  # It has rules to search in.
    return GAME_ALGORITHM if env_factory.num_players == 2 or is_openspiel_game else DEFAULT_ALGORITHM
