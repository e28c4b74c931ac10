"""Evaluation during training: when it is due, which policies are saved, and the final score."""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from whyrl.config.settings import Settings
from whyrl.core.errors import InputError, RunError, notice
from whyrl.core.protocols import Policy
from whyrl.core.schedules import Progress
from whyrl.core.seeding import derive_seed
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.state import capture, restore, stateful
from whyrl.envs.factory import EnvFactory
from whyrl.evaluation.ranking import Rank, checked_rank
from whyrl.evaluation.sample import ReturnSample
from whyrl.evaluation.scorer import Metrics, Scorer, ScoreResult
from whyrl.evaluation.video import VideoRecorder
from whyrl.runs.files import reading
from whyrl.runs.folder import RunFolder
from whyrl.runs.policy_file import SavedPolicy, read_policy, write_policy
from whyrl.runs.tensor_files import read_arrays, read_header
from whyrl.training.plateau import Plateau
from whyrl.training.torch_rng import fork_torch_rng

_MIN_EVALUATIONS = 10
# The interval grows with the run, so that a long run is not mostly evaluation.
_FIRST_INTERVAL_STEPS = 10_000
_MAX_EVALUATION_SHARE = 0.08  # of the training steps; beyond it, only the milestones are evaluated
_FREE_COMPILED_STEPS = 1_000_000  # may be played in any case, since they take under a second
_COST_CHECK_SHARE = 0.5  # of the steps since the last evaluation, for a cost that is still in doubt
_NO_RANK = Rank(-math.inf, 0.0, -math.inf)
_FINAL_EPISODES = 100
# The final score may always take this much, however short the training was.
_FINAL_STEPS = 200_000
_FINAL_SECONDS = 60.0


@stateful("last_step", "last_time_fraction", "last_return", "best_return", "steps_played", "plateau")
class Evaluator:
    """Evaluates the policy periodically, and saves the latest, the best and some earlier ones.

    Every evaluation plays the same seeded episodes, so that scores can be compared. `is_interrupted` is
    polled during the episodes. A run on a log may have no environment and no scorer, and is not evaluated.
    """

    def __init__(
        self,
        settings: Settings,
        env_factory: EnvFactory | None,
        env_spaces: Spaces,
        folder: RunFolder,
        scorer: Scorer | None,
        is_interrupted: Callable[[], bool],
    ) -> None:
        self._settings, self._folder = settings, folder
        self._scorer, self._is_interrupted = scorer, is_interrupted
        self._first_seed = derive_seed(settings.seed, "periodic evaluation")
        self._recorder: VideoRecorder | None = None
        if settings.render and env_factory:
            self._recorder = VideoRecorder(env_factory, env_spaces, encode=True)
        self._can_open_window = True
        self._free_steps = _FREE_COMPILED_STEPS if env_factory and env_factory.is_compiled else 0
        self.last_step = 0
        self.last_time_fraction = 0.0
        self.last_return = -math.inf
        self.best_return = -math.inf
        self.plateau = Plateau()
        self.steps_played = 0  # by the evaluations so far

    @property
    def reached_goal(self) -> bool:
        """Whether the last evaluation reached `stop_at_return`, within any limit on a cost."""
        goal = self._settings.stop_at_return
        return goal is not None and self.last_return >= goal

    @property
    def gave_up(self) -> bool:
        """Whether the best return has missed a threshold of `stop_below_return` before the run's end."""
        if self.last_step >= (self._settings.steps or math.inf):
            return False
        return any(
            step <= self.last_step and self.best_return < threshold
            for step, threshold in self._settings.stop_below_return
        )

    @property
    def has_plateaued(self) -> bool:
        """Whether the evaluations have stopped rising for longer than the setting `patience` allows."""
        patience = self._settings.patience
        return patience is not None and self.plateau.is_reached(self.last_step, patience)

    @property
    def should_stop(self) -> bool:
        """Whether the evaluations call for stopping early."""
        gave_up = bool(self._settings.stop_below_return) and self.gave_up
        return self.reached_goal or gave_up or self.has_plateaued

    @property
    def best_rank(self) -> Rank:
        """The rank in the best policy's file, which after a kill can be newer than the checkpoint."""
        path = self._folder.best_policy
        try:
            with reading(path):
                header = read_header(path)
                return Rank(*map(float, header.get("rank") or (0, 0, header["evaluation"])))
        except InputError:
            return _NO_RANK

    def is_due(self, progress: Progress) -> bool:
        """Return whether it is time for an evaluation."""
        if self._scorer is None:
            return False
        if self.last_step < 0:
            return True
        if interval := self._settings.eval_every:
            return progress.step // interval > self.last_step // interval
        is_overdue = progress.step - self.last_step >= max(_FIRST_INTERVAL_STEPS, self.last_step / 10)
        is_affordable = self.steps_played <= max(self._free_steps, _MAX_EVALUATION_SHARE * progress.step)
        return (is_overdue and is_affordable) or self._crossed_milestone(progress, _MIN_EVALUATIONS)

    def evaluate(self, current: SavedPolicy, progress: Progress) -> Metrics | None:
        """Score the policy and save it. Return its metrics, or None if that was interrupted."""
        if self._scorer is None:
            return None
        result = self._score(current.policy, self._first_seed)
        best_rank = self.best_rank
        ranked = result and self._rank(current, result.sample, to_beat=best_rank)
        if result is None or ranked is None:
            return None
        rank, steps_played = ranked
        folder, mean_return = self._folder, result.metrics["eval_return"]
        save_as = partial(
            write_policy, saved=current, evaluation=mean_return, rank=rank, run_id=folder.run_id()
        )
        save_as(folder.latest_policy)
        # A tie goes to the later policy, which has trained for longer.
        if self._scorer.selects_best_policy and rank >= best_rank:
            save_as(folder.best_policy)
        if self._crossed_milestone(progress, self._settings.kept_policies):
            save_as(folder.kept_policy(current.steps))
        self.last_step = current.steps
        self.last_time_fraction = progress.time_fraction
        self.steps_played += steps_played
        self.last_return = -math.inf if rank.cost_margin else mean_return
        self.best_return = max(self.best_return, mean_return)
        self.plateau.update(rank, current.steps)
        self._render(current)
        return result.metrics

    def rescore_best(self, current: SavedPolicy) -> bool:
        """Score the saved best policy again, and return whether its score has changed."""
        path, recorded_return = self._folder.best_policy, self.best_rank.mean_return
        if recorded_return == -math.inf:
            return False
        # Its weights are swapped into the training policy, which has the search budget and the precision
        # that gave the recorded score.
        current_weights = {name: array.copy() for name, array in capture(current.policy).items()}
        best_weights, header = read_arrays(path)
        try:
            with reading(path):
                restore(current.policy, best_weights)
                best = replace(current, steps=int(header["steps"]), saw_masks=bool(header["saw_masks"]))
            result = self._score(best.policy, self._first_seed)
            if result is None or result.sample.mean == recorded_return:
                return False
            if (ranked := self._rank(best, result.sample, to_beat=_NO_RANK)) is None:
                return False
            write_policy(
                path, best, evaluation=result.sample.mean, rank=ranked[0], run_id=self._folder.run_id()
            )
        finally:
            restore(current.policy, current_weights)
        self.best_return = result.sample.mean
        return True

    def evaluate_before_first_step(self) -> None:
        """Make an evaluation due at step 0, for a policy that has been trained by then."""
        self.last_step = -1

    def forget_last_evaluation(self) -> None:
        """Make another evaluation due, since the environment has changed."""
        self.last_step, self.last_return, self.plateau = 0, -math.inf, Plateau()

    def final_score(self, *, steps: int, seconds: float) -> ReturnSample | None:
        """Score the policy that `whyrl.load` returns on fresh episodes. Return None if interrupted.

        `steps` and `seconds` are what training took. Slow episodes may take only a fraction of that.
        """
        settings = self._settings
        policy = read_policy(self._folder.default_policy, encoder=settings.encoder).policy
        first_seed, start_time = derive_seed(settings.seed, "final score"), time.monotonic()
        assert self._scorer is not None
        self._scorer.begin_final_score()
        first_round = self._score(policy, first_seed)
        if first_round is None:
            return None
        # The first round shows how many more are needed and can be afforded. They are played as one batch.
        sample = first_round.sample
        episodes_per_round = len(sample.returns)
        rounds = math.ceil((settings.final_episodes or _FINAL_EPISODES) / episodes_per_round)
        if not settings.final_episodes:
            round_seconds = max(time.monotonic() - start_time, 1e-3)
            rounds_by_steps = max(_FINAL_STEPS, steps / 4) / sum(sample.lengths)
            rounds_by_time = max(_FINAL_SECONDS, seconds / 10) / round_seconds
            rounds = min(rounds, int(rounds_by_steps), int(rounds_by_time))
        if rounds <= 1:
            return sample
        other_rounds = self._score(policy, first_seed + episodes_per_round, rounds=rounds - 1)
        return None if other_rounds is None else sample + other_rounds.sample

    def _crossed_milestone(self, progress: Progress, num_milestones: int) -> bool:
        """Return whether one of the evenly spaced milestones lies between the last evaluation and now."""
        last = Progress(self.last_step, progress.total_steps, self.last_time_fraction)
        return int(progress.fraction * num_milestones) > int(last.fraction * num_milestones)

    def _score(self, policy: Policy, first_seed: int, *, rounds: int = 1) -> ScoreResult | None:
        assert self._scorer is not None
        try:
            with fork_torch_rng(self._settings.gpu):
                return self._scorer.score(
                    policy, first_seed=first_seed, stop=self._is_interrupted, rounds=rounds
                )
        except (InputError, RunError) as error:
            raise type(error)(f"During evaluation: {error}") from error.__cause__

    def _rank(self, saved: SavedPolicy, sample: ReturnSample, *, to_beat: Rank) -> tuple[Rank, int] | None:
        """Return an evaluated policy's rank and the steps that it played in all, or None if interrupted."""
        first_seed = derive_seed(self._settings.seed, f"cost check at {saved.steps}")
        lengths = list(sample.lengths)

        def play_more(episodes: int) -> ReturnSample | None:
            result = self._score(saved.policy, first_seed + episodes, rounds=episodes // len(sample.returns))
            lengths.extend(result.sample.lengths if result else ())
            return None if result is None else result.sample

        max_steps = _COST_CHECK_SHARE * (saved.steps - self.last_step)
        limit = self._settings.cost_limit
        rank = checked_rank(sample, limit, to_beat=to_beat, play_more=play_more, max_steps=max_steps)
        return None if rank is None else (rank, sum(lengths))

    def _render(self, current: SavedPolicy) -> None:
        """With `render`, show an episode in a window, or record it if no window can be opened."""
        if self._recorder is None:
            return
        seed, stop = self._first_seed, self._is_interrupted
        try:
            with fork_torch_rng(self._settings.gpu):
                title = f"whyrl: step {current.steps:,}"
                if self._can_open_window and not self._recorder.show(
                    current.fork(None), seed=seed, title=title, stop=stop
                ):
                    self._can_open_window = False
                    notice(f"No window can be opened, so the episodes are recorded in {self._folder.videos}.")
                if not self._can_open_window:
                    path = self._folder.videos / f"step-{current.steps:010d}.gif"
                    self._recorder.record(path, current.fork(None), seed=seed, stop=stop)
        except Exception as error:
            self._recorder = None
            notice(f"Rendering failed, and training continues without it. {error}")
