"""What `auto` finds out before it trains, and the setup of a run from a list of choices."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from whyrl.catalog.algorithms import ALGORITHMS, DEFAULT_ALGORITHM
from whyrl.catalog.environments import find_environment
from whyrl.config.env_settings import EnvSettings
from whyrl.config.train_flags import train_command
from whyrl.config.validation import validate_fields
from whyrl.core.profile import Choice, EnvProfile
from whyrl.core.task import TaskKind
from whyrl.presets import NO_PRESET, named_presets_of
from whyrl.training.auto.algorithm_choice import candidates_for_game, candidates_for_profile
from whyrl.training.auto.budget import MAX_MINUTES
from whyrl.training.auto.finite_horizon import choose_for_end, has_finite_horizon, with_monte_carlo_first
from whyrl.training.run_setup import RunSetup, resolve_setup

_MAIN_SETTINGS = ("gamma", "num_envs", "epochs", "updates_per_rollout", "updates_per_step")


@dataclass(frozen=True)
class Plan:
    """The algorithms that suit an environment and the user's settings, best first.

    Attributes:
        user_settings: The user's own settings, without the algorithm.
        algorithms: A choice of each algorithm that could be tried.
        profile: What probing found. None for a game, and for an environment that failed under the probe.
        shared: The choices that hold for every algorithm.
    """

    user_settings: Mapping[str, Any]
    algorithms: list[Choice]
    profile: EnvProfile | None = None
    shared: list[Choice] = field(default_factory=list)

    def allows(self, choices: Sequence[Choice]) -> bool:
        """Return whether these choices leave all of the user's own settings as they are."""
        return not any(choice.gives_way_to(self.user_settings) for choice in choices)

    def setup(self, choices: Sequence[Choice], **budget: Any) -> RunSetup:
        """Return the setup of a run with these choices, of which the first is the algorithm."""
        choices = [*choices, *self.shared]
        chosen = {key: value for choice in choices for key, value in choice.settings.items()}
        setup = resolve_setup({**chosen, **self.user_settings, **budget}, profile=self.profile)
        return replace(setup, choices=(*choices, *setup.choices))

    def command(self, setup: RunSetup) -> str:
        """Return the command that trains the same run without `auto`."""
        keys = [*self.user_settings, *(key for choice in setup.choices for key in choice.settings)]
        settings = setup.settings.to_dict()
        budget = {key: settings[key] for key in ("steps", "minutes") if settings[key] is not None}
        return train_command({key: settings[key] for key in ("seed", *keys)} | budget)


def make_plan(user_settings: Mapping[str, Any]) -> Plan:
    """Open the environment, probe it unless it is a game, and return the algorithms that suit it."""
    own = {key: value for key, value in user_settings.items() if key != "algorithm"}
    env_keys = own.keys() & EnvSettings.model_fields.keys()
    env = validate_fields(EnvSettings, {key: own[key] for key in env_keys}, owner="auto")
    env_factory = find_environment(env.env, env.env_args, env.max_episode_steps)
    if algorithms := candidates_for_game(env_factory):
        is_open_ended = env_factory.is_natively_vectorized and env_factory.task.kind is TaskKind.SINGLE_AGENT
        limit = Choice({"minutes": MAX_MINUTES}, "no budget was given, and the score would go on rising")
        needs_limit = is_open_ended and own.keys().isdisjoint(("steps", "minutes"))
        return Plan(own, _accepting(algorithms, own), shared=[limit] if needs_limit else [])

    # PPO takes every space, so its setup shows the environment as it is.
    general = {key: own[key] for key in env_keys} | {"algorithm": DEFAULT_ALGORITHM, "preset": NO_PRESET}
    setup = resolve_setup(general)
    setup.env_factory.close()
    if setup.profile is None:
        return Plan(own, [Choice({"algorithm": DEFAULT_ALGORITHM}, "the environment failed under the probe")])
    algorithms = list(candidates_for_profile(setup.env_spaces, setup.profile))
    shared = [] if "preset" in own else [Choice({"preset": NO_PRESET}, "auto goes by behaviour, not by name")]
    if has_finite_horizon(setup.env_spaces, setup.profile, own):
        shared += choose_for_end(setup.profile)
        algorithms = with_monte_carlo_first(algorithms, setup.profile, own)
    return Plan(own, _accepting(algorithms, own), setup.profile, shared)


def describe_workers(setup: RunSetup) -> Choice:
    """Return the number of workers and its reason. It has no effect on what is learned."""
    workers = setup.num_workers
    if not workers:
        reason = "another process would not speed it up"
    elif setup.recommended_workers:
        reason = "slow steps can run in parallel"
    else:
        reason = "the environments can step while the networks learn"
    return Choice({"workers": workers}, reason)


def describe_defaults(setup: RunSetup, user_settings: Mapping[str, Any]) -> list[Choice]:
    """Return the main settings that neither the user nor a rule has changed, as a choice if there are any."""
    decided = {key for choice in setup.choices for key in choice.settings} | user_settings.keys()
    settings = setup.settings.to_dict()
    defaults = {key: settings[key] for key in _MAIN_SETTINGS if key in settings and key not in decided}
    return [Choice(defaults, "nothing that was found calls for another value")] if defaults else []


def _accepting(algorithms: list[Choice], user_settings: Mapping[str, Any]) -> list[Choice]:
    """Return the algorithms that have all the user's settings, or else one that will say what is wrong."""

    def accepts(name: str) -> bool:
        preset = str(user_settings.get("preset") or NO_PRESET).lower()
        has_preset = preset in (NO_PRESET, "default", *named_presets_of(name))
        return has_preset and user_settings.keys() <= ALGORITHMS[name].settings.model_fields.keys()

    if accepting := [choice for choice in algorithms if accepts(choice.settings["algorithm"])]:
        return accepting
    # An algorithm that the action space rules out names that cause, which the first would not.
    ruled_out = [name for name, each in ALGORITHMS.items() if each.needs_continuous_action and accepts(name)]
    return [Choice({"algorithm": name}, "it has the settings given") for name in ruled_out] or algorithms[:1]
