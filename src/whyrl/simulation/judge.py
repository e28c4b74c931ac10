"""Reads named quantities from an episode, and says how it ended and whether that was a success."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from whyrl.config.env_settings import NO_SUCCESS
from whyrl.core.conditions import Condition
from whyrl.core.errors import InputError, did_you_mean, join_truncated, short_repr
from whyrl.evaluation.sample import ReturnSample
from whyrl.simulation.episodes import Trace
from whyrl.simulation.simulator import Simulator
from whyrl.simulation.vocabulary import EPISODE_QUANTITIES, Vocabulary, split_abs

TIME_LIMIT, UNFINISHED, TERMINATED = "time runs out", "it has not ended", "the environment ends it"
FINAL_REWARD, FINAL_PENALTY = "it ends with a final reward", "it ends with a final penalty"
_DEFAULT_SUCCESS = Condition("is_success")


class Judge:
    """Evaluates conditions on episodes. Making one tells the simulator which keys of `info` to record.

    A condition is only ever parsed into a name, a comparison and a number. It is never run as code.
    """

    def __init__(self, simulator: Simulator, vocabulary: Vocabulary) -> None:
        self._simulator, self._vocabulary, settings = simulator, vocabulary, simulator.eval_setup.settings
        self.success = settings.success_condition
        self._success_endings = vocabulary.success_endings if settings.success is None else []
        if not (self.success or self._success_endings or settings.success == NO_SUCCESS):
            self.success = _DEFAULT_SUCCESS
        conditions = [*vocabulary.endings.values(), *([self.success] if self.success else [])]
        simulator.final_keys += filter(None, map(vocabulary.info_key, conditions))
        self._ordinary_rewards = 0.0, 0.0  # the range of those before the last step of an episode

    def watch(self, condition: Condition) -> None:
        """Have whatever a condition reads recorded at every step."""
        if key := self._vocabulary.info_key(condition):
            self._simulator.step_keys.append(key)

    def note_ordinary_rewards(self, traces: Sequence[Trace]) -> None:
        """Learn what a step usually pays, in order to tell a final reward or penalty from that."""
        rewards = np.concatenate([[0.0], *(trace.rewards[:-1] for trace in traces)])
        self._ordinary_rewards = float(rewards.min()), float(rewards.max())

    def values(self, condition: Condition, trace: Trace) -> np.ndarray:
        """Return what a condition compares, at the start and after each step. NaN means not known."""
        vocabulary, (name, is_absolute) = self._vocabulary, split_abs(condition.name)
        if name in vocabulary.columns:
            values = vocabulary.state.read(trace.obs)[:, vocabulary.columns[name]]
        else:
            values = np.append(np.nan, self._step_values(name, trace))
        return np.abs(values) if is_absolute else values

    def require_known(self, condition: Condition, traces: Sequence[Trace], *, setting: str) -> None:
        """Raise InputError if none of the episodes has what a condition names."""
        if all(np.isnan(self.values(condition, trace)).all() for trace in traces):
            vocabulary, (name, _) = self._vocabulary, split_abs(condition.name)
            variables = [variable.name for variable in (*vocabulary.variables, *vocabulary.actions.variables)]
            keys = list(map(str, self._simulator.instance().info))
            raise InputError(
                f"{setting} names {short_repr(name)}, which is not a variable or a key of info."
                f"{did_you_mean(name, [*variables, *keys, *EPISODE_QUANTITIES])} "
                f"Variables: {join_truncated(variables)}. Keys of info: {join_truncated(keys) or 'none'}. "
                f"It can also name: {', '.join(EPISODE_QUANTITIES)}."
            )

    def ending(self, trace: Trace) -> str:
        """Return the name of the way in which an episode ended."""
        if not trace.has_ended:
            return UNFINISHED
        for name, condition in self._vocabulary.endings.items():
            if self._holds_at_end(condition, trace):
                return name
        if trace.truncated:
            return TIME_LIMIT
        low, high = self._ordinary_rewards
        if trace.rewards[-1] > high + (high - low) / 2:
            return FINAL_REWARD
        return FINAL_PENALTY if trace.rewards[-1] < low - (high - low) / 2 else TERMINATED

    def is_success(self, trace: Trace) -> bool | None:
        """Return whether an episode was a success, or None if nothing says."""
        if self.success:
            return self._holds_at_end(self.success, trace)
        return self.ending(trace) in self._success_endings if self._success_endings else None

    def endings(self, traces: Sequence[Trace]) -> dict[str, float]:
        """Return the fraction of the episodes with each ending, the most common first."""
        return {name: count / len(traces) for name, count in Counter(map(self.ending, traces)).most_common()}

    def sample(self, traces: Sequence[Trace]) -> ReturnSample:
        """Return the returns, lengths and successes of whole episodes."""
        returns = [trace.total_reward for trace in traces]
        return ReturnSample(
            returns,
            [trace.length for trace in traces],
            dict(enumerate(returns)),
            cut_episodes=sum(not trace.has_ended for trace in traces),
            truncated=[not trace.terminated for trace in traces],
            successes=list(map(self.is_success, traces)),
        )

    def _holds_at_end(self, condition: Condition, trace: Trace) -> bool | None:
        value = self.values(condition, trace._replace(obs=trace.obs[-1:]))[-1]
        return None if np.isnan(value) else bool(condition.holds(value))

    def _step_values(self, name: str, trace: Trace) -> np.ndarray:
        vocabulary = self._vocabulary
        if name in vocabulary.action_columns:
            return vocabulary.actions.raw_values(trace.actions)[:, vocabulary.action_columns[name]]
        if name not in EPISODE_QUANTITIES or not np.isnan(trace.info[name]).all():
            return trace.info[name]
        steps = np.arange(1.0, trace.length + 1)
        return {
            "reward": trace.rewards,
            "return": trace.rewards.cumsum(),
            "steps": trace.script.start + steps,
            "terminated": (steps == trace.length) * float(trace.terminated),
            "truncated": (steps == trace.length) * float(trace.truncated),
        }[name]
