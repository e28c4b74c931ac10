"""Evaluation during training: when it is due, and which policies it keeps."""

import math
from collections.abc import Callable

import torch

from whyrl.core.errors import InputError, RunError, notice
from whyrl.core.protocols import Policy
from whyrl.core.schedules import Progress
from whyrl.core.seeding import derive_seed
from whyrl.core.state import stateful
from whyrl.runs.files import read_header, reading
from whyrl.runs.folder import RunFolder
from whyrl.runs.policy_file import SavedPolicy, read_policy, write_policy
from whyrl.runs.trained_agent import TrainedAgent
from whyrl.training.configuration import Setup
from whyrl.training.filming import Camera
from whyrl.training.scoring import AnyScorer, Scorer, Scores

_FIRST_INTERVAL = 10_000  # steps; it grows with the run, so that long runs are not mostly evaluation


@stateful
class Examiner:
    """Every evaluation plays the same episodes, so that a better score means a better policy."""

    def __init__(self, setup: Setup, folder: RunFolder, scorer: AnyScorer, stop: Callable[[], bool]) -> None:
        self._settings, self._folder, self._scorer, self._stop = setup.settings, folder, scorer, stop
        self._camera = Camera(setup.recipe, setup.interface.observations) if setup.settings.render else None
        self._first_seed = derive_seed(setup.settings.seed, "periodic evaluation")
        self._rules, self._has_window = setup.recipe.planning_rules, True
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
        bars = (least for step, least in self._settings.give_up_below if step <= self.last_step)
        return not is_over and any(self.best_return < least for least in bars)

    def is_due(self, progress: Progress) -> bool:
        if every := self._settings.eval_every:
            return progress.step // every > self.last_step // every
        overdue = progress.step - self.last_step >= max(_FIRST_INTERVAL, self.last_step / 10)
        return overdue or self._passed_a_mark(progress, marks=10)

    def examine(self, current: SavedPolicy, progress: Progress) -> Scores | None:
        """None if an interrupt cut in."""
        scores = self._score(current.policy, self._first_seed)
        if scores is None:
            return None
        folder, mean_return = self._folder, scores["eval_return"]
        write_policy(folder.latest_policy, current, evaluation=mean_return)
        # Of equals, the later has had more practice. A few games against fixed opponents soon stop
        # showing how a player improves, so luck would choose its best: it has only a latest.
        if isinstance(self._scorer, Scorer) and mean_return >= self._best_return():
            write_policy(folder.best_policy, current, evaluation=mean_return)
        if self._passed_a_mark(progress, marks=self._settings.kept_policies):
            write_policy(folder.kept_policy(current.steps), current, evaluation=mean_return)
        self.last_step, self.last_clock_share, self.last_return = (
            current.steps,
            progress.clock_share,
            mean_return,
        )
        self.best_return = max(self.best_return, mean_return)
        self._render(current)
        return scores

    def final_score(self) -> float | None:
        """Of the policy that `load` returns, on episodes that had no part in choosing it."""
        chosen = read_policy(self._folder.chosen_policy, encoder=self._settings.encoder)
        scores = self._score(chosen.policy, derive_seed(self._settings.seed, "final score"))
        return None if scores is None else scores["eval_return"]

    def _passed_a_mark(self, progress: Progress, *, marks: int) -> bool:
        """Whether one of `marks` even divisions of the run lies between the last evaluation and now."""
        last = Progress(self.last_step, progress.total_steps, self.last_clock_share)
        return int(progress.share * marks) > int(last.share * marks)

    def _score(self, policy: Policy, first_seed: int) -> Scores | None:
        try:
            with torch.random.fork_rng(devices=[]):
                return self._scorer.score(policy, first_seed=first_seed, stop=self._stop)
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
            with torch.random.fork_rng(devices=[]):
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
