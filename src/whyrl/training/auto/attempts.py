"""`whyrl train auto`: trains with the likeliest choices, and tries others if nothing is learned."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from whyrl.catalog.algorithms import ALGORITHMS
from whyrl.core.profile import Choice, EnvProfile
from whyrl.evaluation.baselines import Budget, measure_baselines
from whyrl.runs.folder import RunFolder
from whyrl.runs.tensor_files import read_header
from whyrl.training.auto import stuck
from whyrl.training.auto.budget import MAX_MINUTES, open_ended_budget, patience
from whyrl.training.auto.plan import Plan, describe_defaults, describe_workers, make_plan
from whyrl.training.callbacks import Callback
from whyrl.training.result import Run
from whyrl.training.run_setup import RunSetup
from whyrl.viz.progress import ProgressDisplay

_MAX_ATTEMPTS = 3
_MIN_BUDGET_LEFT = 0.2  # of the whole, for another attempt to be worth starting
_MIN_TRIAL = 0.25  # of an algorithm's patience, before an attempt may be given up

StartRun = Callable[[RunSetup, Sequence[Callback]], Run]
"""Trains a new run in the folder, with some callbacks beside the user's."""


def train_auto(
    user_settings: Mapping[str, Any], folder: RunFolder, start_run: StartRun, display: ProgressDisplay
) -> Run:
    """Train in `folder`, and return the best attempt. The others are moved to `attempts/` inside it."""
    plan = make_plan(user_settings)
    attempts = _Attempts(plan, folder, start_run, display)
    if plan.profile is None:
        return attempts.train(plan.setup(plan.algorithms[:1]), ())
    display.print(_describe(plan.profile))
    return attempts.train_until_learned(plan.profile)


class _Attempts:
    """The runs that `auto` trains one after another, within one budget."""

    def __init__(self, plan: Plan, folder: RunFolder, start_run: StartRun, display: ProgressDisplay) -> None:
        self._plan, self._folder, self._start_run, self._display = plan, folder, start_run, display
        self._has_budget = not plan.user_settings.keys().isdisjoint(("steps", "minutes"))
        self._left: dict[str, float] = {}  # of the budget; empty before the first attempt
        self._earlier: list[Run] = []

    def train(self, setup: RunSetup, callbacks: Sequence[Callback]) -> Run:
        """Train one attempt, which first prints its choices and the command that repeats it."""
        setup = replace(setup, choices=(*setup.choices, *describe_defaults(setup, self._plan.user_settings)))
        command = self._plan.command(setup)
        workers = () if "workers" in self._plan.user_settings else (describe_workers(setup),)
        return self._start_run(replace(setup, choices=(*setup.choices, *workers), command=command), callbacks)

    def train_until_learned(self, profile: EnvProfile) -> Run:
        """Train attempts until one beats the baselines, or no remedy or budget is left."""
        setup = self._setup(self._plan.algorithms[:1], profile)
        first = setup.settings
        steps = first.baseline_steps
        budget = Budget.before_training(profile.step_seconds) if steps is None else Budget(steps)
        baselines = measure_baselines(setup.env_factory, setup.env_spaces, first, budget)
        to_beat = stuck.baselines_to_beat(baselines, first)
        remedies = [
            choices
            for choices in stuck.remedies(profile, first, self._plan.algorithms)
            if self._plan.allows(choices)
        ][: _MAX_ATTEMPTS - 1]
        limits = {"minutes": first.minutes, "steps": first.steps if self._has_budget else None}
        whole = self._left = {key: limit for key, limit in limits.items() if limit is not None}
        while True:
            watches = []
            if to_beat and remedies:
                min_steps = int(_MIN_TRIAL * patience(setup.algorithm, profile))
                watches.append(stuck.StuckWatch(setup.settings, to_beat, min_steps=min_steps))
            run = self.train(replace(setup, baselines=baselines), watches)
            was_given_up = any(watch.is_stuck for watch in watches)
            if not was_given_up and stuck.has_learned(run, to_beat):
                return self._keep_best(run)
            self._spend(run)
            fraction_left = min(self._left[key] / whole[key] for key in whole)
            # An attempt is given up in order to try another, so then any time that is left is used.
            may_retry = (
                fraction_left > 0
                if was_given_up
                else self._has_plateaued() and fraction_left >= _MIN_BUDGET_LEFT
            )
            cause = stuck.likely_cause(profile, setup.settings, is_first=not self._earlier)
            if not (remedies and may_retry):
                best = self._keep_best(run)
                if stuck.has_learned(best, to_beat):
                    return best
                return self._with_remark(best, self._conclusion(run, setup, profile, cause))
            self._display.print(f"Nothing is being learned: the policy is at a constant's level. {cause}")
            self._earlier.append(replace(run, path=self._folder.set_aside()))
            setup = self._setup(remedies.pop(0), profile)

    def _setup(self, choices: Sequence[Choice], profile: EnvProfile) -> RunSetup:
        if self._has_budget:
            return self._plan.setup(choices, **self._left)
        algorithm = ALGORITHMS[choices[0].settings["algorithm"]]
        budget = open_ended_budget(algorithm, profile, self._left.get("minutes", MAX_MINUTES))
        return self._plan.setup([*choices, *(choice for choice in budget if self._plan.allows([choice]))])

    def _spend(self, run: Run) -> None:
        spent = {"steps": run.steps, "minutes": read_header(self._folder.checkpoint)["seconds"] / 60}
        self._left = {key: round(left - spent[key], 2) for key, left in self._left.items()}

    def _has_plateaued(self) -> bool:
        """Return whether the run ended for want of progress, and not by a limit or callback of the user's."""
        return bool(self._folder.read_record().get("plateaued"))

    def _conclusion(self, run: Run, setup: RunSetup, profile: EnvProfile, cause: str) -> str:
        if not self._earlier and run.steps < _MIN_TRIAL * patience(setup.algorithm, profile):
            return f"Nothing has been learned yet. {run.steps:,} steps may be too few."
        attempts = f" in {len(self._earlier) + 1} attempts" if self._earlier else ""
        return f"Nothing was learned{attempts}. {cause}"

    def _keep_best(self, last: Run) -> Run:
        """Return the best attempt, after moving it into the folder if it is an earlier one."""
        best = max(
            [last, *self._earlier], key=lambda run: (run.keeps_limit, run.success_rate or 0, run.mean_return)
        )
        if best is not last:
            self._folder.set_aside()
            self._folder.bring_back(best.path)
        return replace(best, path=self._folder.path)

    def _with_remark(self, run: Run, remark: str) -> Run:
        run = replace(run, remarks=(*run.remarks, remark))
        self._folder.update(remarks=run.remarks)
        return run


def _describe(profile: EnvProfile) -> str:
    """Return a sentence on what the probe found."""
    lowest, highest = profile.reward_range
    length = profile.episode_length
    episodes = f"episodes last {length:,.0f} steps" if length else "no episode ended"
    facts = [profile.describe_speed(), episodes, f"rewards lie between {lowest:z.3g} and {highest:z.3g}"]
    if profile.is_sparse:
        facts.append("rewards are sparse")
    if profile.has_masks:
        facts.append("some actions are masked")
    return f"In {profile.steps:,} random steps, {', '.join(facts[:-1])}, and {facts[-1]}."
