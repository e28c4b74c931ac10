"""The interface of an explainer, which the command, the interactive prompt and the HTML page all use."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from whyrl.core.errors import InputError, short_repr
from whyrl.evaluation.setup import EvalSetup
from whyrl.evaluation.video import VideoRecorder
from whyrl.explanations.answers import Answer, Importance, StepOutline
from whyrl.players.raw_actions import ReplayPolicy
from whyrl.runs.trained_agent import TrainedAgent
from whyrl.simulation.task_check import TaskCheck


class Explainer(Protocol):
    """Plays one episode of an agent, and answers questions about its steps."""

    method: str  # where its verdicts come from: "simulator", "model", "search" or "attention"
    task: TaskCheck | None  # whether the player does its task, if it plays alone
    title: str
    page_note: str  # a sentence for the top of the HTML page; may be empty
    default_step: int | None  # the step to explain if none is asked for; None means the most important

    @property
    def episode_length(self) -> int:
        """The number of steps that can be explained."""

    def reset(self, seed: int) -> None:
        """Play the episode of another seed."""

    def describe_step(self, step: int) -> str:
        """Return a short summary of the observation and the action at `step`, in rich's markup."""

    def outline(self, step: int) -> StepOutline:
        """Return the variables, the action and the reward at `step`."""

    def alternatives(self, step: int) -> list[str]:
        """Return other legal actions at `step`, each as `answer` takes it for `why_not`."""

    def importance(self) -> Importance:
        """Return how much the choice of action matters at each step."""

    def is_chosen(self, step: int, action: Any) -> bool:
        """Return whether the agent chose `action` at `step`. Raise InputError if it is unknown or illegal."""

    def answer(self, step: int, why_not: Any = None, *, verify: bool = False) -> Answer:
        """Explain `step`, and compare the chosen action with `why_not` if that is given.

        `verify` also plays both actions in the real environment. Without `why_not`, it takes the agent's
        second-best action as the alternative.
        """

    def answers(self, steps: Sequence[int], why_not: Any = None) -> Iterator[Answer]:
        """Explain many steps for a page. Where `why_not` cannot be asked, use the second-best action."""

    def frames(self) -> tuple[Iterator[np.ndarray], float]:
        """Return an RGB frame from before each step, and the frames per second."""


def episode_title(eval_setup: EvalSetup) -> str:
    """Return a title such as "The ppo agent in cartpole"."""
    player, env_name = eval_setup.player, Path(eval_setup.settings.env).name
    if isinstance(player, TrainedAgent):
        return f"The {player.settings.algorithm_label} agent in {env_name}"
    return f"The policy in {env_name}"


def replay_frames(
    eval_setup: EvalSetup, seed: int, raw_actions: Sequence[Any]
) -> tuple[Iterator[np.ndarray], float]:
    """Return a frame from before each of the actions of the episode of `seed`, and the frames per second."""
    recorder = VideoRecorder(eval_setup.env_factory, eval_setup.env_spaces)
    return recorder.frames(ReplayPolicy(raw_actions), seed, max_frames=len(raw_actions)), recorder.fps


def require_step(step: Any, episode_length: int) -> int:
    """Return `step` as an int, or raise InputError if the episode has no such step."""
    if isinstance(step, bool) or not isinstance(step, int | np.integer) or not 0 <= step < episode_length:
        raise InputError(
            f"This episode has no step {short_repr(step)}. Its steps are 0 to {episode_length - 1}."
        )
    return int(step)
