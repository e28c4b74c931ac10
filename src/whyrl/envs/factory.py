"""How to make one copy of an environment, in this process or in a worker."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import gymnasium

from whyrl.config.settings import DEFAULT_TIMEOUT
from whyrl.core.errors import InputError, describe_exception, install_hint
from whyrl.core.protocols import VecEnv
from whyrl.core.rules import Rules
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.envs.gym.adapters import adapt, is_vector_env
from whyrl.envs.gym.single_instance import SingleInstance

if TYPE_CHECKING:
    from whyrl.envs.games.game import Game
    from whyrl.envs.simulators.physics import Physics

ENDLESS_EPISODE_STEPS = 10_000  # where an episode with no time limit is cut off, if it has to be


@dataclass(frozen=True)
class EnvFactory:
    name: str
    constructor: Callable[..., Any]
    args: dict[str, Any] = field(default_factory=dict)
    max_episode_steps: int | None = None
    takes_render_mode: bool = False  # the factory takes render_mode
    physics: "Physics | None" = None  # a compiled simulator, whose copies step in one call
    batch: Callable[[Spaces, int, int], VecEnv] | None = None  # of so many copies, on so many threads
    training_info_keys: tuple[
        str, ...
    ] = ()  # keys of a step's info that an agent may learn from, but not act on
    may_be_game: bool = False  # the user's code, which has to be called to see what it makes
    game: "Game | None" = None
    rules: Rules | None = None  # The copies are played by these: a game's, or by going back to snapshots.
    twin: Rules | None = None  # The copies run as usual, and looking ahead uses these.
    image_layout: str | None = None  # "chw" or "hwc", where the environment knows it
    max_envs: int | None = None  # in one process, where copies are heavy or there can be only one
    timeout: float | None = DEFAULT_TIMEOUT  # seconds for one call in this process
    is_custom: bool = False  # It is not whyrl's or Gymnasium's own, so it is probed and may be edited.
    source: str | None = None  # the trusted name of the user's code
    user_instance: Any = None  # the user's instance, until the probe has compared its deep copies with it
    single_instance: SingleInstance | None = None  # what every user shares, if there can be only one copy
    problems: tuple[str, ...] = ()  # why a score here would be wrong
    needs_reseeding: bool = (
        False  # Its generators do not follow the seed, so whyrl seeds them for each episode.
    )
    global_generators: tuple[str, ...] = ()  # those that it draws from

    @property
    def num_players(self) -> int:
        return self.game.players if self.game else 1

    @property
    def is_atari(self) -> bool:
        """Whether it is an Atari game, by whyrl's name or by ale-py's id."""
        spec = gymnasium.registry.get(self.name)
        return self.name.startswith("atari:") or (spec is not None and "ale_py" in str(spec.entry_point))

    @property
    def planning_rules(self) -> Rules | None:
        return self.twin or self.rules

    def make(self, *, render: bool = False) -> Any:
        """Return a new environment."""
        return self.adapt(self.construct(render=render))

    def adapt(self, made: Any) -> Any:
        """Return what the factory has made as one environment."""
        if is_vector_env(made) and hasattr(made, "env_fns"):  # Its members are made again as they are needed.
            made.close()
        return adapt(made, self.name)

    def with_single_instance(self, single: SingleInstance) -> "EnvFactory":
        """Return a recipe whose users all take turns on one instance."""
        return replace(self, single_instance=single, max_envs=1, user_instance=None, may_be_game=False)

    def with_problem(self, problem: str) -> "EnvFactory":
        """Return a recipe that new work refuses, and in which a run of an earlier release still resumes."""
        return replace(self, problems=(*self.problems, problem))

    def require_no_problems(self) -> "EnvFactory":
        """Return this recipe, or raise InputError if a score in it would be wrong."""
        if self.problems:
            self.close()
            raise InputError("\n".join(self.problems))
        return self

    def close(self) -> None:
        """Close the single instance, if there is one, so that the user's program can make its own."""
        if self.single_instance:
            self.single_instance.close()

    def construct(self, *, render: bool = False) -> Any:
        """Return whatever the factory gives, unchecked."""
        args = dict(self.args)
        if render:
            # Pygame then draws off screen, with no display or sound card.
            os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
            os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
            os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
            if self.takes_render_mode:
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
