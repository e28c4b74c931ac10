"""A series of questions about one agent: sets up its explainer, gets answers and writes their files."""

import contextlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from whyrl.config.names import NamesLike
from whyrl.config.validation import validate_fields
from whyrl.core.errors import InputError, short_repr
from whyrl.core.json_format import to_json
from whyrl.evaluation.setup import EvalSetup
from whyrl.evaluation.staleness import EnvChangeDetector
from whyrl.explanations.dispatch import ExplainRequest, make_explainer
from whyrl.explanations.render import text
from whyrl.explanations.render.files import check_output_paths, write_page, write_picture
from whyrl.explanations.render.report import Report
from whyrl.explanations.render.single_agent import describe_model_quality
from whyrl.explanations.settings import ExplainSettings, Question
from whyrl.explanations.single_agent.explainer import SingleAgentExplainer
from whyrl.nets.threads import inference_threads
from whyrl.runs.players import PlayerLike, load_player
from whyrl.runs.trained_agent import TrainedAgent, saved_policy_of
from whyrl.simulation.actions import IllegalAction
from whyrl.viz.progress import ProgressDisplay


class ExplainSession:
    """An agent, its environment and its explainer, ready for questions.

    It takes the arguments of `whyrl.explain`, and the number of `simulations` for an agent that searches. A
    bad question is refused here, before any slow work. Close it after use.
    """

    @inference_threads()
    def __init__(
        self,
        agent: PlayerLike,
        env: Any = None,
        *,
        names: NamesLike | None = None,
        html: str | os.PathLike[str] | None = None,
        picture: str | os.PathLike[str] | None = None,
        env_args: Mapping[str, Any] | None = None,
        settings: Mapping[str, Any] | None = None,
        allow_import: bool = False,
        progress: bool | TextIO = True,
        simulations: int | None = None,
        **question: Any,
    ) -> None:
        self.question = validate_fields(Question, question, owner="explain")
        valid_settings = validate_fields(ExplainSettings, settings or {}, owner="explain")
        self._page_path = None if html is None else Path(html)
        self._picture_path = None if picture is None else Path(picture)
        check_output_paths(page=self._page_path, picture=self._picture_path)

        question_has_episode = self.question.step is not None or self.question.moments or html is not None
        if self.question.observation is not None and question_has_episode:
            raise InputError(
                "A typed observation belongs to no episode, so leave out --step, --moments and --html."
            )

        player = load_player(agent, simulations=simulations, allow_import=allow_import)
        # Built-in baselines are given by name, and an agent with `refresh` plays without observing.
        if isinstance(player, str) or (isinstance(player, TrainedAgent) and saved_policy_of(player).refresh):
            raise InputError(
                f"{short_repr(agent)} cannot be explained. Give a run, a policy file or a function."
            )
        time_limit = valid_settings.max_episode_steps
        overrides = {"max_episode_steps": time_limit} if time_limit else {}
        eval_setup = EvalSetup(player, env, env_args or {}, overrides, allow_import=allow_import)
        detector = EnvChangeDetector(player, eval_setup)
        self._stale_values_warning, self._progress = detector.stale_values_warning, progress
        with contextlib.ExitStack() as resources:
            request = ExplainRequest(
                player,
                eval_setup,
                detector,
                self.question,
                valid_settings,
                settings or {},
                names=(valid_settings.names or None) if names is None else names,
                is_thorough=self.question.moments or html is not None,
                progress=progress,
                resources=resources,
            )
            self.explainer = make_explainer(request)
            self._resources = resources.pop_all()

    def close(self) -> None:
        """Close the instances of the environment."""
        self._resources.close()

    @inference_threads()
    def explain(self, question: Question) -> Report:
        """Answer the `step`, `why_not`, `verify` and `moments` of a question, and write any picture and page.

        The page is written only for the first question.
        """
        explainer = self.explainer
        step = explainer.default_step if question.step is None else question.step
        lists_important_steps = question.moments or step is None or self._page_path is not None
        if step is None:
            step = self._most_important_step(question.why_not)
        report = Report.from_answer(
            explainer.answer(step, question.why_not, verify=question.verify), explainer
        )
        if lists_important_steps:
            importance = explainer.importance()
            report.important_steps = importance.top_steps()
            report.sentences[text.MOMENTS] = text.describe_importance(importance)
        if self._stale_values_warning:
            report.stale_values_warning = self._stale_values_warning
            report.sentences[text.TRUST].append(f"Warning: {self._stale_values_warning}")
        if self._picture_path:
            write_picture(self._picture_path, explainer, report)
            report.picture = str(self._picture_path)
        if self._page_path:
            with contextlib.closing(ProgressDisplay.on(self._progress)) as display:
                write_page(self._page_path, explainer, report, question, display)
            report.page, self._page_path = str(self._page_path), None
        return report

    def describe_model(self) -> tuple[dict[str, Any], str]:
        """Return the quality and the files of the world model, as JSON and as text."""
        from whyrl.explanations.world_model.method import ModelMethod

        source = self.explainer.source if isinstance(self.explainer, SingleAgentExplainer) else None
        if not isinstance(source, ModelMethod):
            raise InputError("This agent is explained without a world model, so there is none to fit.")
        quality, files = source.fitted.quality, source.files
        data, lines = to_json(quality), [describe_model_quality(quality)]
        if files:
            data |= {"model": str(files.model), "graph_file": str(files.graph)}
            lines += [f"For explain-env-model.nn: {files.model}", f"The graph: {files.graph}"]
        return data, "\n".join(lines)

    def _most_important_step(self, why_not: Any) -> int:
        """Return the most important step at which `why_not` is legal, and if possible was not chosen."""
        steps_where_chosen, errors = [], []
        for step in np.argsort(-self.explainer.importance().by_step, kind="stable").tolist():
            try:
                if why_not is None or not self.explainer.is_chosen(step, why_not):
                    return step
                steps_where_chosen.append(step)
            except IllegalAction as error:
                errors.append(error)
        if not steps_where_chosen:
            raise errors[0]
        return steps_where_chosen[0]
