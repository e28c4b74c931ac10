"""The demonstration that a run starts from: the steps of the user's controller, played now or logged."""

import contextlib
import itertools
import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from whyrl.catalog.variables import declared_variables
from whyrl.config import user_code
from whyrl.config.demonstration_settings import DemonstrationSettings
from whyrl.config.log_settings import DATA_FRAME, declare_log, names_log
from whyrl.core.errors import InputError, RunError, short_repr
from whyrl.core.records import Demonstration, View
from whyrl.core.seeding import derive_seed
from whyrl.core.spaces.actions import ActionLayout
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.envs.factory import EnvFactory
from whyrl.envs.gym.checked_env import CheckedEnv
from whyrl.envs.inspection.probe import probe_env
from whyrl.players.noisy import add_noise
from whyrl.players.user_function import UserFunction
from whyrl.rollout.episodes import play_episode
from whyrl.rollout.single_env import SingleEnv
from whyrl.runs.policy_file import locate_policy
from whyrl.runs.trained_agent import TrainedAgent, load, saved_policy_of
from whyrl.system.memory import require_memory
from whyrl.training.run_setup import RunSetup

_MAX_LOGGED_STEPS = 10**6


def declare_controller(controller: object) -> str:
    """Trust a controller that the user has just given, and return the name of its code or its policy file."""
    if names_log(controller):
        return declare_log(controller)
    if isinstance(controller, TrainedAgent):
        controller = saved_policy_of(controller).path
    if callable(controller) or (isinstance(controller, str) and user_code.names_code_not_a_file(controller)):
        return user_code.declare(controller)
    if not isinstance(controller, str | os.PathLike):
        raise InputError(
            "demonstrations should be a function, file.py:function, a run, a policy file or a log, "
            f"not {short_repr(controller)}."
        )
    return str(locate_policy(controller).resolve())


def with_logged_demonstration(setup: RunSetup, frame: object, *, is_whole: bool) -> RunSetup:
    """Return the setup with its demonstration read, if that is a log. `frame` is the DataFrame that it names.

    With `is_whole`, `demonstration_steps` becomes the length of the log, within a limit.
    """
    settings = setup.settings
    if not isinstance(settings, DemonstrationSettings) or not names_log(settings.demonstrations):
        return setup
    from whyrl.training.logged_demonstration import read_demonstration  # pandas is slow to import

    if settings.demonstrations == DATA_FRAME and frame is None:
        raise InputError(
            "The demonstration was a DataFrame. Give it again, as whyrl.train(demonstrations=...)."
        )
    data = frame if settings.demonstrations == DATA_FRAME else settings.demonstrations
    max_steps = _MAX_LOGGED_STEPS if is_whole else settings.demonstration_steps
    demonstration = read_demonstration(data, setup.env_factory, setup.env_spaces, settings, max_steps)
    settings = settings.model_copy(update={"demonstration_steps": len(demonstration[0].label)})
    return replace(setup, settings=settings, demonstration=demonstration)


def record_demonstration(
    env_factory: EnvFactory, env_spaces: Spaces, settings: DemonstrationSettings
) -> tuple[Demonstration, list[float]]:
    """Play the settings' controller, and return its steps and the returns of its episodes without noise.

    Noise begins half-way. It shows the agent how the controller recovers from states that a slightly wrong
    copy of it would reach (Laskey et al. 2017).
    """
    steps, seed = settings.demonstration_steps, derive_seed(settings.seed, "demonstration")
    what = f"A demonstration of {steps:,} steps"
    require_memory(steps * env_spaces.transition_bytes, what=what, fix="Lower demonstration_steps.")
    rows, returns = env_spaces.empty_experience(steps, 1), list[float]()
    try:
        policy = _Demonstrator(_load_controller(settings, env_factory, env_spaces), env_spaces.actions, seed)
        with contextlib.closing(CheckedEnv(env_factory)) as checked:
            env = SingleEnv(
                checked, env_spaces.actions, env_spaces.observations, outcomes=env_spaces.outcomes
            )
            episodes = (play_episode(env, policy, seed + episode) for episode in itertools.count())
            transitions = itertools.islice(itertools.chain.from_iterable(episodes), steps)
            for time, (view, action, step) in enumerate(transitions):
                rows.first[time] = checked.elapsed == 1
                rows.obs[time], rows.legal[time] = view.obs, view.legal
                rows.action[time], rows.reward[time] = action, step.reward
                rows.terminated[time] = step.terminated | (step.truncated & settings.terminal_on_time_limit)
                rows.final_obs[time], rows.final_legal[time] = step.final_obs, step.final_legal
                if step.outcomes is not None:
                    rows.outcomes[time] = step.outcomes
                if env.has_ended and not policy.noise:
                    returns.append(float(rows.reward[time + 1 - checked.elapsed : time + 1].sum()))
                if time + 1 == steps // 2:
                    policy.noise = settings.demonstration_noise
    except (InputError, RunError) as error:
        raise type(error)(f"The demonstration cannot be used. {error}") from error.__cause__
    if settings.clip_rewards:
        rows.reward.clip(-1, 1, out=rows.reward)
    return Demonstration(rows, np.concatenate(policy.labels)), returns


class _Demonstrator:
    """A policy that adds `noise` to a controller's actions, and keeps the actions themselves in `labels`."""

    def __init__(
        self, controller: TrainedAgent | Callable[..., Any], actions: ActionLayout, seed: int
    ) -> None:
        self._controller, self._actions, self._rng = controller, actions, np.random.default_rng(seed)
        function = controller.act if isinstance(controller, TrainedAgent) else controller
        self._function = UserFunction(function, actions.space)
        self.noise = 0.0
        self.labels: list[np.ndarray] = []

    def act(self, view: View) -> np.ndarray:
        assert view.raw is not None
        assert view.elapsed is not None
        actions, rng = self._actions, self._rng
        if view.elapsed[0] == 0 and isinstance(self._controller, TrainedAgent):
            self._controller.reset(seed=len(self.labels))
        elif view.elapsed[0] == 0:
            self._function.begin_episode()
        chosen = self._function(*view.raw)
        label = actions.from_env_values(actions.flatten(chosen)[None])
        if not actions.is_legal(label, view.legal)[0]:
            raise InputError(
                f"The player chose {short_repr(chosen)}, which is not legal there. "
                "Give the function a parameter action_mask, and choose an action that it allows."
            )
        self.labels.append(label)
        return add_noise(actions, label, view.legal, self.noise, rng) if self.noise else label


def _load_controller(
    settings: DemonstrationSettings, env_factory: EnvFactory, env_spaces: Spaces
) -> TrainedAgent | Callable[..., Any]:
    """Return the controller, without trusting its name, which may come from a stranger's run."""
    assert settings.demonstrations is not None
    if user_code.names_code_not_a_file(settings.demonstrations):
        function: Callable[..., Any] = user_code.resolve(settings.demonstrations)
        return function
    agent = load(settings.demonstrations)
    if agent.settings.policy_columns:
        declared = declared_variables(env_factory, probe_env(env_factory, time_steps=False))
        own_spaces = agent.settings.make_spaces(env_spaces.observations.space, env_spaces.actions.space)
        return TrainedAgent(saved_policy_of(agent).bound_to(own_spaces, declared, settings.env))
    env_spaces.require_compatible(saved_policy_of(agent).env_spaces, settings.env)
    return agent
