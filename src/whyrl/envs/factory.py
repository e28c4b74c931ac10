"""`EnvFactory`: makes instances of one environment, singly or vectorized, here or in a worker process."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import TYPE_CHECKING, Any

import gymnasium

from whyrl.config.env_settings import DEFAULT_TIMEOUT
from whyrl.core.errors import InputError, describe_exception, install_hint
from whyrl.core.protocols import VecEnv
from whyrl.core.rules import Rules
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.task import SINGLE_AGENT_TASK, Task, TaskKind
from whyrl.envs.gym.adapters import adapt, is_vector_env
from whyrl.envs.gym.single_instance import SingleInstance
from whyrl.system.cpu import usable_threads

if TYPE_CHECKING:
    from whyrl.envs.games.game import Game

ENDLESS_EPISODE_STEPS = 10_000  # where an episode with no time limit is truncated, if it has to be


@dataclass(frozen=True)
class EnvTraits:
    """Facts that an environment declares for evaluation, search and explanations. False means not known."""

    has_few_starts: bool = False  # A greedy policy repeats whole episodes, so they are not independent.
    truncates_by_protocol: bool = False  # Published scores truncate too, so that needs no warning.
    is_unpredictable: bool = False  # It has hidden cards or unlisted dice, so a search would cheat.
    is_deterministic: bool = False  # After the reset, the actions alone determine an episode.
    start_is_observed: bool = False  # The reset samples nothing that stays hidden from the agent.
    renders_observation: bool = False  # A rendered frame lines up with the observed image.


@dataclass(frozen=True)
class VecEnvOptions:
    """How to run a vectorized environment. Each kind of environment reads the options that apply to it."""

    num_envs: int
    workers: int | None  # the user's `workers` setting; None leaves the choice to whyrl
    num_processes: int  # worker processes that step Python environments; 0 steps them in this process
    opening_moves: int  # A game begins with up to this many random moves.

    @property
    def num_threads(self) -> int:
        """The number of threads for an environment that steps its instances in native threads."""
        return self.workers or usable_threads()


Vectorize = Callable[["EnvFactory", Spaces, VecEnvOptions], VecEnv]
"""Makes the vectorized form of one kind of environment, without frame stacking."""


@dataclass(frozen=True)
class EnvFactory:
    """An environment's constructor and arguments, and what whyrl knows about how it can be run."""

    name: str
    constructor: Callable[..., Any]
    args: dict[str, Any] = field(default_factory=dict)
    max_episode_steps: int | None = None
    _: KW_ONLY
    vectorize: Vectorize
    task: Task = SINGLE_AGENT_TASK
    traits: EnvTraits = EnvTraits()

    # How it runs.
    is_compiled: bool = False  # One Numba call steps all instances.
    is_natively_vectorized: bool = False  # It steps many instances by its own means, as Atari does.
    takes_render_mode: bool = False  # The constructor has a `render_mode` argument.
    image_layout: str | None = None  # "chw", "hwc" or "flat", if the environment knows it
    training_info_keys: tuple[str, ...] = ()  # keys of `info` that an agent may learn from, but not act on
    max_envs: int | None = None  # in one process, if instances are heavy or only one can exist
    timeout: float | None = DEFAULT_TIMEOUT  # seconds for one call in this process
    stall_steps: int | None = None  # An episode is truncated after so many steps with no new highest reward.

    # For games and for search.
    game: "Game | None" = None
    rules: Rules | None = None  # Episodes are played by these: a game's rules, or restored snapshots.
    planning_rules: Rules | None = None  # A search looks ahead with these.

    # For the user's own environment.
    is_custom: bool = False  # It is neither whyrl's nor Gymnasium's, so it is diagnosed and fingerprinted.
    source: str | None = None  # the trusted name of the user's code
    may_be_game: bool = False  # The constructor returns something other than a Gym-style environment.
    user_instance: Any = None  # the user's instance, until `diagnose_env` has compared it with a deep copy
    single_instance: SingleInstance | None = None  # shared by all users, if only one instance can exist
    needs_reseeding: bool = False  # Its generators ignore reset's seed, so whyrl seeds them each episode.
    global_generators: tuple[str, ...] = ()  # those of "numpy", "random" and "torch" that it draws from
    problems: tuple[str, ...] = ()  # reasons why a score in it would be wrong

    @property
    def num_players(self) -> int:
        """The number of players that the agent moves for: 2 in a turn-based game, and otherwise 1."""
        return self.task.num_players

    @property
    def passes_on_info(self) -> bool:
        """Whether its vectorized form can report the `info` of each step."""
        has_own_batches = self.is_compiled or self.is_natively_vectorized or self.rules is not None
        return self.task.kind is TaskKind.SINGLE_AGENT and not has_own_batches

    def make(self, *, render: bool = False) -> Any:
        """Return a new environment with Gymnasium's spaces. With `render`, it can draw RGB frames."""
        return self.adapt(self.construct(render=render))

    def construct(self, *, render: bool = False) -> Any:
        """Call the constructor and return its result unchecked. Raise InputError if the call fails."""
        args = dict(self.args)
        if render and self.takes_render_mode:
            args["render_mode"] = "rgb_array"
        try:
            return self.constructor(**args)
        except InputError:
            raise
        except gymnasium.error.DependencyNotInstalled as error:
            hint = install_hint("box2d") if "box2d" in str(error).lower() else error
            raise InputError(f"{self.name} needs a package that is not installed. {hint}") from error
        except Exception as error:
            hint = " Constructor arguments go in --env-arg KEY=VALUE." if isinstance(error, TypeError) else ""
            raise InputError(f"Could not make {self.name}. {describe_exception(error)}.{hint}") from error

    def adapt(self, constructed: Any) -> Any:
        """Return the result of `construct` as a single environment with Gymnasium's spaces."""
        if is_vector_env(constructed) and hasattr(constructed, "env_fns"):
            constructed.close()  # Its sub-environments are made again from `env_fns` as they are needed.
        return adapt(constructed, self.name)

    def with_single_instance(self, single_instance: SingleInstance) -> "EnvFactory":
        """Return a factory whose users all take turns on one instance."""
        return replace(
            self, single_instance=single_instance, max_envs=1, user_instance=None, may_be_game=False
        )

    def with_problem(self, problem: str) -> "EnvFactory":
        """Return a factory with one more problem. New work refuses it, but an existing run still resumes."""
        return replace(self, problems=(*self.problems, problem))

    def require_no_problems(self) -> "EnvFactory":
        """Return this factory, or raise InputError if a score in its environment would be wrong."""
        if self.problems:
            self.close()
            raise InputError("\n".join(self.problems))
        return self

    def close(self) -> None:
        """Close the single instance, if there is one, so that the user's program can make its own."""
        if self.single_instance:
            self.single_instance.close()
