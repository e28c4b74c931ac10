"""Evaluation during training: when it is due, and which policies it keeps."""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from whyrl.core.errors import InputError, RunError, notice
from whyrl.core.protocols import Policy
from whyrl.core.schedules import Progress
from whyrl.core.seeding import derive_seed
from whyrl.core.state import capture, restore, stateful
from whyrl.evaluation.sample import ReturnSample
from whyrl.evaluation.scorers import EpisodeScorer, Metrics, Scorer, ScoreResult
from whyrl.evaluation.video import VideoRecorder
from whyrl.runs.files import reading
from whyrl.runs.folder import RunFolder
from whyrl.runs.policy_file import SavedPolicy, read_policy, write_policy
from whyrl.runs.tensor_files import read_arrays, read_header
from whyrl.runs.trained_agent import TrainedAgent
from whyrl.training.run_setup import RunSetup
from whyrl.training.torch_rng import fork_torch_rng

_FIRST_INTERVAL = 10_000  # steps; it grows with the run, so that long runs are not mostly evaluation
_FINAL_EPISODES = 100
_FINAL_STEPS, _FINAL_SECONDS = 200_000, 60.0  # that the closing score may always take


@stateful("last_step", "last_clock_share", "last_return", "best_return")
class Evaluator:
    """Every evaluation plays the same episodes, so that a better score means a better policy."""

    def __init__(self, setup: RunSetup, folder: RunFolder, scorer: Scorer, stop: Callable[[], bool]) -> None:
        self._settings, self._folder, self._scorer, self._stop = setup.settings, folder, scorer, stop
        self._camera = (
            VideoRecorder(setup.env_factory, setup.env_spaces.observations) if setup.settings.render else None
        )
        self._first_seed = derive_seed(setup.settings.seed, "periodic evaluation")
        self._rules, self._has_window = setup.env_factory.planning_rules, True
        self.last_step = 0
        self.last_clock_share = 0.0
        self.last_return = self.best_return = -math.inf

    @property
    def reached_goal(self) -> bool:
        goal = self._settings.stop_at_return
        return goal is not None and self.last_return >= goal

    @property
    def gave_up(self) -> bool:
        is_over = self.last_step >= (self._settings.steps or math.inf)
        bars = (least for step, least in self._settings.stop_below_return if step <= self.last_step)
        return not is_over and any(self.best_return < least for least in bars)

    def is_due(self, progress: Progress) -> bool:
        if every := self._settings.eval_every:
            return progress.step // every > self.last_step // every
        overdue = progress.step - self.last_step >= max(_FIRST_INTERVAL, self.last_step / 10)
        return overdue or self._passed_a_mark(progress, marks=10)

    def evaluate(self, current: SavedPolicy, progress: Progress) -> Metrics | None:
        """None if an interrupt cut in."""
        scored = self._score(current.policy, self._first_seed)
        if scored is None:
            return None
        folder, mean_return = self._folder, scored.metrics["eval_return"]
        write = partial(write_policy, saved=current, evaluation=mean_return, run_id=folder.run_id())
        write(folder.latest_policy)
        # Of equals, the later has had more practice. A few games against fixed opponents soon stop
        # showing how a player improves, so luck would choose its best: it has only a latest.
        if isinstance(self._scorer, EpisodeScorer) and mean_return >= self._best_return():
            write(folder.best_policy)
        if self._passed_a_mark(progress, marks=self._settings.kept_policies):
            write(folder.kept_policy(current.steps))
        self.last_step, self.last_clock_share, self.last_return = (
            current.steps,
            progress.time_fraction,
            mean_return,
        )
        self.best_return = max(self.best_return, mean_return)
        self._render(current)
        return scored.metrics

    def rescore_best(self, current: SavedPolicy) -> bool:
        """Score the best policy in the environment as it is today. Return whether its score has changed."""
        path, recorded = self._folder.best_policy, self._best_return()
        if recorded == -math.inf:
            return False
        # In the training policy's place, it searches and rounds exactly as it did for its recorded score.
        own = {name: array.copy() for name, array in capture(current.policy).items()}
        arrays, header = read_arrays(path)
        try:
            with reading(path):
                restore(current.policy, arrays)
                best = replace(current, steps=int(header["steps"]), saw_masks=bool(header["saw_masks"]))
            scored = self._score(best.policy, self._first_seed)
            if scored is None or scored.sample.mean == recorded:
                return False
            write_policy(path, best, evaluation=scored.sample.mean, run_id=self._folder.run_id())
        finally:
            restore(current.policy, own)
        self.best_return = scored.sample.mean
        return True

    def forget_last_evaluation(self) -> None:
        """Make another evaluation due, since the environment has changed."""
        self.last_step, self.last_return = 0, -math.inf

    def final_score(self, *, steps: int, seconds: float) -> ReturnSample | None:
        """Score the policy that `load` returns, on episodes that had no part in choosing it.

        `steps` and `seconds` are what training took, of which slow episodes may take only a share.
        """
        settings = self._settings
        chosen = read_policy(self._folder.default_policy, encoder=settings.encoder)
        most_steps, most_seconds = max(_FINAL_STEPS, steps / 4), max(_FINAL_SECONDS, seconds / 10)
        first_seed, started = derive_seed(settings.seed, "final score"), time.monotonic()
        if isinstance(self._scorer, EpisodeScorer):
            self._scorer.begin_final_score()
        if (first := self._score(chosen.policy, first_seed)) is None:
            return None
        # The first round shows how many more are needed and can be afforded. They are played as one batch.
        sample, count = first.sample, len(first.sample.returns)
        rounds = -(-(settings.final_episodes or _FINAL_EPISODES) // count)
        if not settings.final_episodes:
            affordable = min(
                most_steps / sum(sample.lengths), most_seconds / max(time.monotonic() - started, 1e-3)
            )
            rounds = min(rounds, int(affordable))
        if rounds <= 1:
            return sample
        rest = self._score(chosen.policy, first_seed + count, rounds=rounds - 1)
        return None if rest is None else sample + rest.sample

    def _passed_a_mark(self, progress: Progress, *, marks: int) -> bool:
        """Whether one of `marks` even divisions of the run lies between the last evaluation and now."""
        last = Progress(self.last_step, progress.total_steps, self.last_clock_share)
        return int(progress.fraction * marks) > int(last.fraction * marks)

    def _score(self, policy: Policy, first_seed: int, *, rounds: int = 1) -> ScoreResult | None:
        try:
            with fork_torch_rng(self._settings.gpu):
                return self._scorer.score(policy, first_seed=first_seed, stop=self._stop, rounds=rounds)
        except (InputError, RunError) as error:
            raise type(error)(f"During evaluation: {error}") from error.__cause__

    def _best_return(self) -> float:
        """From the file, which after a kill can be ahead of the checkpoint."""
        path = self._folder.best_policy
        try:
            with reading(path):
                return float(read_header(path)["evaluation"])
        except InputError:
            return -math.inf

    def _render(self, current: SavedPolicy) -> None:
        if self._camera is None:
            return
        agent, seed, stop = TrainedAgent(current, self._rules), self._first_seed, self._stop
        try:
            with fork_torch_rng(self._settings.gpu):
                title = f"whyrl: step {current.steps:,}"
                if self._has_window and not self._camera.show(agent, seed=seed, title=title, stop=stop):
                    self._has_window = False
                    notice(f"No window can be opened, so the episodes are recorded in {self._folder.videos}.")
                if not self._has_window:
                    path = self._folder.videos / f"step-{current.steps:010d}.gif"
                    self._camera.record(path, agent, seed=seed, stop=stop)
        except Exception as error:
            self._camera = None
            notice(f"Rendering failed, and training goes on without it. {error}")
