"""A series of questions about one agent: sets up its explainer, gets answers and writes their files."""

import contextlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from whyrl.config.validation import validate_fields
from whyrl.core.errors import InputError, short_repr
from whyrl.evaluation.setup import EvalSetup
from whyrl.evaluation.staleness import EnvChangeDetector
from whyrl.explanations.actions import IllegalAction
from whyrl.explanations.dispatch import ExplainRequest, make_explainer
from whyrl.explanations.render import text
from whyrl.explanations.render.files import check_output_paths, write_page, write_picture
from whyrl.explanations.render.json_format import to_json
from whyrl.explanations.render.report import Report
from whyrl.explanations.render.world_model import describe_model_quality
from whyrl.explanations.settings import ExplainSettings, Question
from whyrl.explanations.world_model.explainer import WorldModelExplainer
from whyrl.nets.threads import inference_threads
from whyrl.runs.players import PlayerLike, load_player
from whyrl.runs.trained_agent import TrainedAgent, saved_policy_of
from whyrl.viz.progress import ProgressDisplay


class ExplainSession:
    """An agent, its environment and its explainer, ready for questions.

    The arguments are those of `whyrl.explain`, with the fields of `Question` gathered in `question`. `step`
    and `why_not` are given here only so that bad ones are refused before a world model is fitted.
    """

    @inference_threads()
    def __init__(
        self,
        agent: PlayerLike,
        env: Any = None,
        *,
        question: Mapping[str, Any] | None = None,
        step: Any = None,
        why_not: Any = None,
        moves: str | None = None,
        html: str | os.PathLike[str] | None = None,
        picture: str | os.PathLike[str] | None = None,
        env_args: Mapping[str, Any] | None = None,
        settings: Mapping[str, Any] | None = None,
        refit: bool = False,
        allow_import: bool = False,
        progress: bool | TextIO = True,
        simulations: int | None = None,
    ) -> None:
        valid_question = validate_fields(Question, question or {}, owner="explain")
        valid_settings = validate_fields(ExplainSettings, settings or {}, owner="explain")
        self._page_path = None if html is None else Path(html)
        self._picture_path = None if picture is None else Path(picture)
        check_output_paths(page=self._page_path, picture=self._picture_path)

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
        self.explainer = make_explainer(
            ExplainRequest(
                player=player,
                eval_setup=eval_setup,
                detector=detector,
                question=valid_question,
                settings=valid_settings,
                user_settings=settings or {},
                step=step,
                why_not=why_not,
                moves=moves,
                refit=refit,
                progress=progress,
            )
        )

    @inference_threads()
    def explain(
        self, step: int | None, why_not: Any, *, verify: bool = False, moments: bool = False
    ) -> Report:
        """Explain `step`, or by default the most important one, and write the picture and the page if asked.

        `moments` adds the list of the most important steps. The page is written only for the first question.
        """
        explainer = self.explainer
        if step is None:
            step = explainer.default_step
        important_steps = explainer.important_steps() if moments or step is None or self._page_path else None
        if step is None:
            step = self._most_important_step(why_not)
        report = Report.from_answer(explainer.answer(step, why_not, verify=verify))
        if important_steps is not None:
            report.important_steps = important_steps
            report.sentences[text.MOMENTS] = explainer.describe_important_steps()
        if self._stale_values_warning:
            report.stale_values_warning = self._stale_values_warning
            report.sentences[text.TRUST].append(f"Warning: {self._stale_values_warning}")
        if self._picture_path:
            write_picture(self._picture_path, explainer, report)
            report.picture = str(self._picture_path)
        if self._page_path:
            with contextlib.closing(ProgressDisplay.on(self._progress)) as display:
                write_page(self._page_path, explainer, report, display, why_not=why_not, verify=verify)
            report.page, self._page_path = str(self._page_path), None
        return report

    def describe_model(self) -> tuple[dict[str, Any], str]:
        """Return the quality and the files of the world model, as JSON and as text."""
        if not isinstance(self.explainer, WorldModelExplainer):
            raise InputError("This agent is explained without a world model, so there is none to fit.")
        quality, files = self.explainer.fitted.quality, self.explainer.model_files
        data, lines = to_json(quality), [describe_model_quality(quality)]
        if files:
            data |= {"model": str(files.model), "graph_file": str(files.graph)}
            lines += [f"For explain-env-model.nn: {files.model}", f"The graph: {files.graph}"]
        return data, "\n".join(lines)

    def _most_important_step(self, why_not: Any) -> int:
        """Return the most important step at which `why_not` is legal, and if possible was not chosen."""
        steps_where_chosen, errors = [], []
        for step in np.argsort(-self.explainer.importance(), kind="stable").tolist():
            try:
                if why_not is None or not self.explainer.is_chosen(step, why_not):
                    return step
                steps_where_chosen.append(step)
            except IllegalAction as error:
                errors.append(error)
        if not steps_where_chosen:
            raise errors[0]
        return steps_where_chosen[0]
