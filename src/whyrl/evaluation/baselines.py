"""What a single-agent environment pays without learning: for random, zero and constant actions."""

import contextlib
import math
import time
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from pydantic import TypeAdapter

from whyrl.config.env_settings import EnvSettings
from whyrl.core.errors import InputError, RunError, notice
from whyrl.core.protocols import Policy
from whyrl.core.seeding import derive_seed
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.envs.factory import ENDLESS_EPISODE_STEPS, EnvFactory
from whyrl.envs.vector.vectorization import make_vec_env
from whyrl.evaluation.constant_search import Score, expected_trials, search_constant, zero_action
from whyrl.evaluation.episode_limit import with_time_limit
from whyrl.evaluation.sample import EpisodeSummary, ReturnSample, sample_from_episodes
from whyrl.players.baselines import ConstantPolicy, RandomPolicy
from whyrl.rollout.episodes import play_episodes
from whyrl.rollout.measures import EpisodeMeasures

_MIN_STEPS, _MAX_STEPS = 20_000, 100_000
_MIN_SECONDS, _MAX_SECONDS = 5.0, 30.0
_SCORED_EPISODES, _MAX_TRIAL_EPISODES = 100, 30
_COMPILED_STEP_COST = 5  # One step of a whole batch of compiled simulators counts as this many.
# The fraction of the budget by which each stage starts no further episode. At the last, one is abandoned.
_RANDOM_END, _ZERO_END, _SEARCH_END, _CONSTANT_END, _HARD_END = 0.15, 0.3, 0.8, 1.0, 1.5


class Budget(NamedTuple):
    """What the baselines may take. Their result is deterministic unless the seconds run out first."""

    steps: int
    seconds: float = math.inf

    @classmethod
    def after_training(cls, steps: int, seconds: float) -> "Budget":
        """Return a small share of what training took."""
        return cls(
            min(max(steps // 10, _MIN_STEPS), _MAX_STEPS), min(max(seconds / 6, _MIN_SECONDS), _MAX_SECONDS)
        )

    @classmethod
    def before_training(cls, step_seconds: float) -> "Budget":
        """Return the steps that fit in a few seconds, if one takes `step_seconds`."""
        return cls(min(int(_MIN_SECONDS / max(step_seconds, 1e-9)), _MAX_STEPS), _MAX_SECONDS)


@dataclass(frozen=True)
class Baselines:
    """The scores of policies that have learned nothing. Each is None if it was not measured."""

    random: EpisodeSummary | None = None
    zero: EpisodeSummary | None = None  # doing nothing, where the action has such a value
    constant: EpisodeSummary | None = None  # on other episodes than those that chose it
    constant_action: list[float] | None = None  # [entries], in the environment's units

    def to_json(self) -> dict[str, Any]:
        """Return the three mean returns as plain numbers, and everything else under `details`."""
        summaries = {"random": self.random, "zero": self.zero, "constant": self.constant}
        returns = {name: summary and summary.mean_return for name, summary in summaries.items()}
        return returns | {"details": asdict(self)}

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> "Baselines":
        """Return the baselines in a run.json. If it has none, or damaged ones, none of them is measured."""
        with contextlib.suppress(LookupError, TypeError, ValueError):
            details = record["baselines"]["details"]
            return TypeAdapter(cls).validate_python(details)
        return cls()


def measure_baselines(
    env_factory: EnvFactory,
    env_spaces: Spaces,
    settings: EnvSettings,
    budget: Budget,
    *,
    stop: Callable[[], bool] = lambda: False,
) -> Baselines:
    """Return as many of the baselines as fit in the budget, or were measured before `stop` became true.

    They are scored on the episodes of the run's final score. If the environment fails, there is only a note.
    """
    baselines, actions = Baselines(), env_spaces.actions
    if budget.steps <= 0:
        return baselines
    try:
        with contextlib.closing(
            _BudgetedEpisodes(env_factory, env_spaces, settings, budget, stop)
        ) as episodes:
            rng = np.random.default_rng(derive_seed(settings.seed, "random baseline"))
            baselines = Baselines(random=episodes.score(RandomPolicy(actions, rng), until=_RANDOM_END))
            if (zero := zero_action(actions)) is not None:
                baselines = replace(
                    baselines, zero=episodes.score(ConstantPolicy(actions, zero), until=_ZERO_END)
                )
            return _with_best_constant(baselines, episodes, env_spaces, settings)
    except (InputError, RunError) as error:
        notice(
            f"Some baselines are not measured, since the environment failed. {str(error).splitlines()[-1]}"
        )
        return baselines


def _with_best_constant(
    baselines: Baselines, episodes: "_BudgetedEpisodes", env_spaces: Spaces, settings: EnvSettings
) -> Baselines:
    """Search for the constant with the highest return, among those nearest to keeping any cost limit."""
    actions, limit, zero = env_spaces.actions, settings.cost_limit, zero_action(env_spaces.actions)
    lengths = [summary.mean_length for summary in (baselines.random, baselines.zero) if summary]
    if not lengths:
        return baselines
    steps_per_trial = (_SEARCH_END - _ZERO_END) * episodes.affordable_steps / expected_trials(actions)
    trial_episodes = int(np.clip(steps_per_trial / max(lengths), 1, _MAX_TRIAL_EPISODES))
    first_seed = derive_seed(settings.seed, "constant search")

    def merit(summary: EpisodeSummary) -> Score:
        # A learner aims at the budget itself, so a constant may not spend the tolerance either.
        excess = limit.excess(summary.mean_cost or 0.0, tolerance=0.0) if limit else 0.0
        return -excess, summary.mean_return

    def trial(action: np.ndarray) -> Score | None:
        if episodes.spent >= _SEARCH_END:
            return None
        summary = episodes.play(ConstantPolicy(actions, action), trial_episodes, first_seed)
        return None if summary is None else merit(summary)

    action = search_constant(actions, trial)
    if action is None:
        return baselines
    is_zero = zero is not None and np.array_equal(action, zero)
    constant = (
        baselines.zero if is_zero else episodes.score(ConstantPolicy(actions, action), until=_CONSTANT_END)
    )
    if constant is None:
        return baselines
    if baselines.zero and merit(baselines.zero) >= merit(constant):  # Doing nothing is a constant too.
        return replace(baselines, constant=baselines.zero, constant_action=[0.0] * actions.bounds.shape[1])
    values = actions.to_env_values(action.astype(actions.dtype)[None])[0]
    return replace(baselines, constant=constant, constant_action=values.tolist())


class _BudgetedEpisodes:
    """Plays episodes, in one instance or one compiled batch, and keeps count of what they take."""

    def __init__(
        self,
        env_factory: EnvFactory,
        env_spaces: Spaces,
        settings: EnvSettings,
        budget: Budget,
        stop: Callable[[], bool],
    ) -> None:
        self._env_factory, self._budget, self._stop = env_factory, budget, stop
        self._measures = EpisodeMeasures.of(env_factory, env_spaces, settings)
        self._scored_seed = derive_seed(settings.seed, "final score")
        self._step_cost = _COMPILED_STEP_COST if env_factory.is_compiled else 1
        self._env = make_vec_env(
            with_time_limit(env_factory, ENDLESS_EPISODE_STEPS),
            self._measures.recorded_in(env_spaces),
            settings,
            num_envs=_SCORED_EPISODES if env_factory.is_compiled else 1,
        )
        self._steps, self._start_time = 0, time.monotonic()

    @property
    def spent(self) -> float:
        """The fraction of the budget's steps or of its seconds that is used up, whichever is greater."""
        return max(
            self._steps / self._budget.steps, (time.monotonic() - self._start_time) / self._budget.seconds
        )

    @property
    def affordable_steps(self) -> float:
        """The number of steps that the whole budget pays for, at the speed so far."""
        return round(self._steps / self.spent)

    def score(self, policy: Policy, *, until: float) -> EpisodeSummary | None:
        """Return the means of the final score's episodes, or of those that begin before `until` is spent."""
        return self.play(policy, _SCORED_EPISODES, self._scored_seed, until=until)

    def play(
        self, policy: Policy, episodes: int, first_seed: int, *, until: float = _HARD_END
    ) -> EpisodeSummary | None:
        """Return the means of up to `episodes` episodes, or None if the budget ran out in the first."""
        sample, batch = ReturnSample([], [], {}), self._env.num_envs
        for seed in range(first_seed, first_seed + episodes, batch):
            results = play_episodes(
                self._env,
                policy,
                episodes=batch,
                first_seed=seed,
                stop=self._count_step,
                measures=self._measures,
            )
            if results is None:
                break
            sample += sample_from_episodes(
                results, self._env_factory, first_seed=seed, limit=ENDLESS_EPISODE_STEPS
            )
            if self.spent >= until:
                break
        return sample.summary if sample.returns else None

    def close(self) -> None:
        self._env.close()

    def _count_step(self) -> bool:
        self._steps += self._step_cost
        return self.spent > _HARD_END or self._stop()
