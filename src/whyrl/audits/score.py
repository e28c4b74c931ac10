"""Whether the policy does the task: its score and its endings, beside those of players that know nothing."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from whyrl.audits.context import AuditContext
from whyrl.core.json_format import INLINE
from whyrl.evaluation.baselines import Baselines, Budget
from whyrl.players.baselines import ConstantPolicy
from whyrl.simulation.actor import Actor
from whyrl.simulation.episodes import Trace
from whyrl.simulation.judge import Judge
from whyrl.simulation.simulator import until
from whyrl.simulation.task_check import check_task, find_baselines

_SEARCH_SHARE, _BASELINE_SHARE, _SEARCH_STEPS, _MAX_BASELINE_EPISODES = 0.05, 0.02, 50_000, 100


@dataclass(frozen=True)
class Score:
    """The results of some episodes."""

    episodes: int
    mean_return: float
    interval: tuple[float, float] | None  # 95%; None with fewer than 30 episodes
    success_rate: float | None
    endings: dict[str, float]

    @staticmethod
    def of(judge: Judge, traces: Sequence[Trace]) -> "Score":
        """Return the score of whole episodes."""
        sample, endings = judge.sample(traces), judge.endings(traces)
        return Score(len(traces), sample.mean, sample.interval, sample.summary.success_rate, endings)


@dataclass(frozen=True)
class TaskResult:
    """The policy's score, and those of the baselines on the first of the same episodes."""

    score: Annotated[Score, INLINE]
    doubt: str | None  # a sentence, if it fails most episodes or is no better than a baseline
    random: Score
    constant: Score | None  # None if there was no time to search for the best constant action
    constant_action: str | None

    @property
    def gain(self) -> float:
        """How far the policy's mean return is from that of random actions. It is the scale of a return."""
        return abs(self.score.mean_return - self.random.mean_return)


def check_score(context: AuditContext) -> TaskResult:
    """Return the result of the scored episodes, beside random actions and the best constant action."""
    eval_setup, actions, judge = context.eval_setup, context.vocabulary.actions, context.judge

    def play(actor: Actor) -> list[Trace]:
        indices = until(
            context.deadline(_BASELINE_SHARE), range(min(len(context.episodes), _MAX_BASELINE_EPISODES))
        )
        # One at a time, so that each episode's random actions do not depend on the size of a batch.
        traces = context.simulator.try_playing(
            map(context.script, indices), actor=actor, record=False, num_envs=1
        )
        return list(filter(None, traces))

    context.simulator.release_instances()  # The search makes an instance of its own.
    found = find_baselines(eval_setup, Budget(_SEARCH_STEPS, _SEARCH_SHARE * 60 * context.options.minutes))
    random, constant, name = play(Actor.random(eval_setup, context.options.seed)), None, None
    if found.constant_action is not None:
        action = actions.layout.from_env_values(np.array([found.constant_action]))[0]
        constant = play(Actor(eval_setup, policy=ConstantPolicy(actions.layout, action)))
        name = actions.name(action)
    traces = [episode.trace for episode in context.episodes]
    baselines = Baselines(
        judge.sample(random).summary, found.zero, judge.sample(constant).summary if constant else None
    )
    return TaskResult(
        Score.of(judge, traces),
        check_task(judge, traces, lambda: baselines).doubt,
        Score.of(judge, random),
        Score.of(judge, constant) if constant else None,
        name,
    )
