"""From what the user asked to an explainer that is ready, and from its answers to files."""

import contextlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TextIO

from whyrl.config.validation import validate_fields
from whyrl.core.errors import InputError, notice, short_repr
from whyrl.envs.rps.game import RPS
from whyrl.evaluation.setup import EvalSetup
from whyrl.explanations.actions import IllegalAction
from whyrl.explanations.board.explainer import BoardExplainer
from whyrl.explanations.explainer import Answer, Explainer
from whyrl.explanations.render import files as drawings
from whyrl.explanations.render import text
from whyrl.explanations.rps.explainer import RPSExplainer
from whyrl.explanations.saliency.explainer import SaliencyExplainer
from whyrl.explanations.settings import ExplainSettings, Question
from whyrl.explanations.staleness import EnvCheck
from whyrl.explanations.world_model.explainer import SoloEpisode, WorldModelExplainer
from whyrl.explanations.world_model.fitting.cache import ModelCache
from whyrl.nets.threads import inference_threads
from whyrl.runs.players import PlayerLike, contender_for, load_player
from whyrl.runs.trained_agent import TrainedAgent, saved_policy_of
from whyrl.viz.progress import ProgressDisplay

_Path = str | os.PathLike[str] | None
_NOTHING: Mapping[str, Any] = {}


class ExplainSession:
    """`step` and `why_not` are given here only to be refused, if they must be, before a model is fitted."""

    @inference_threads()
    def __init__(
        self,
        agent: PlayerLike,
        env: Any = None,
        *,
        question: Mapping[str, Any] = _NOTHING,
        step: Any = None,
        why_not: Any = None,
        moves: str | None = None,
        html: _Path = None,
        picture: _Path = None,
        env_args: Mapping[str, Any] = _NOTHING,
        settings: Mapping[str, Any] = _NOTHING,
        refit: bool = False,
        allow_import: bool = False,
        progress: bool | TextIO = True,
        simulations: int | None = None,
    ) -> None:
        asked = validate_fields(Question, question, owner="explain")
        chosen = validate_fields(ExplainSettings, settings, owner="explain")
        limit = chosen.max_episode_steps
        self._html, self._picture = (None if path is None else Path(path) for path in (html, picture))
        self._progress, self._keeper = progress, None
        drawings.require_writable(page=self._html, picture=self._picture)
        player = load_player(agent, simulations=simulations, allow_import=allow_import)
        if isinstance(player, str) or (isinstance(player, TrainedAgent) and saved_policy_of(player).refresh):
            raise InputError(
                f"{short_repr(agent)} cannot be explained. Give a run, a policy file or a function."
            )
        eval_setup = EvalSetup(
            player, env, env_args, {"max_episode_steps": limit} if limit else {}, allow_import=allow_import
        )
        check = EnvCheck(player, eval_setup)
        self._stale = check.stale_values
        self._usual_step: int | None = None
        self.explainer: Explainer
        if eval_setup.env_factory.num_players == 2:
            if not isinstance(player, TrainedAgent):
                raise InputError(
                    "In a game of two, the answers come from a search. Give alphazero or muzero."
                )
            if asked.rewards or asked.minimal or refit or set(settings) - {"max_episode_steps"}:
                notice(
                    "A board agent answers from its search, so what shapes a model or a chain has no effect."
                )
            contender, name = (
                contender_for(player, eval_setup.env_factory, seed=0),
                f"The {player.settings.algorithm} agent",
            )
            self.explainer = board = BoardExplainer(
                contender, eval_setup, asked, name=name, moves=moves, stale=self._stale
            )
            self._usual_step = board.first_free_step
            return
        if moves:
            raise InputError(
                f"{eval_setup.settings.env} has one player, so it takes no moves. Choose a seed instead."
            )
        is_agent, layout = isinstance(player, TrainedAgent), eval_setup.env_spaces.observations
        if eval_setup.env_factory.name == RPS or (
            is_agent
            and (
                eval_setup.settings.is_recurrent
                or layout.images
                or any(leaf.convert for leaf in layout.leaves)
            )
        ):
            is_in_rps = eval_setup.env_factory.name == RPS
            if not isinstance(player, TrainedAgent) or (
                is_in_rps and player.settings.algorithm != "attention-dqn"
            ):
                raise InputError("In rps, the answers come from an agent's attention. Give attention-dqn.")
            if asked.rewards or asked.minimal or refit or set(settings) - {"max_episode_steps", "gamma"}:
                notice("This agent needs no world model, so what shapes one or a chain has no effect.")
            self.explainer = (
                RPSExplainer(TrainedAgent(saved_policy_of(player)), eval_setup, asked)
                if is_in_rps
                else SaliencyExplainer(player, eval_setup, asked, chosen, step)
            )
            return
        self._keeper = ModelCache(player, eval_setup, check, settings, refit=refit)
        played = SoloEpisode(self._keeper.subject, asked, step)
        played.check(step, why_not)
        with contextlib.closing(ProgressDisplay.on(progress)) as display:
            self._knowledge = self._keeper.knowledge(played.episode, display)
        self.explainer = WorldModelExplainer(played, self._knowledge)

    @inference_threads()
    def answer(
        self, step: int | None, why_not: Any, *, verify: bool = False, moments: bool = False
    ) -> Answer:
        """It also writes the files that were asked for."""
        explainer, step = self.explainer, self._usual_step if step is None else step
        listed = explainer.moments() if moments or step is None or self._html else None
        answer = (
            explainer.answer(step, why_not, verify=verify)
            if step is not None
            else self._decisive(why_not, verify)
        )
        if listed is not None:
            answer["moments"] = listed
            answer["sentences"][text.MOMENTS] = explainer.describe_moments()
        if self._stale:
            answer["stale_values"] = self._stale
            answer["sentences"].setdefault(text.TRUST, []).append(f"Warning: {self._stale}")
        if self._picture:
            drawings.write_picture(self._picture, explainer, answer)
            answer["picture"] = str(self._picture)
        if self._html:
            with contextlib.closing(ProgressDisplay.on(self._progress)) as display:
                drawings.write_page(self._html, explainer, answer, why_not, display)
            answer["page"], self._html = str(self._html), None
        return answer

    def describe_model(self) -> tuple[dict[str, Any], str]:
        if self._keeper is None:
            raise InputError("This agent is explained with no world model, so there is none to fit.")
        knowledge, files = self._knowledge, self._keeper.files
        paths = {"model": str(files.model), "graph_file": str(files.graph)} if files else {}
        lines = text.of_trust(knowledge.as_data() | {"cautions": []}, list(knowledge.errors))
        lines += [f"For explain-env-model.nn: {files.model}", f"The graph: {files.graph}"] if files else []
        return knowledge.as_data() | paths, "\n".join(lines)

    def _decisive(self, why_not: Any, verify: bool) -> Answer:
        """The most decisive step at which `why_not` is legal, and if possible not the agent's own choice."""
        explainer, refusal, legal = self.explainer, None, []
        for step in (-explainer.stakes()).argsort(kind="stable").tolist():
            try:
                if why_not is None or not explainer.chooses(step, why_not):
                    return explainer.answer(step, why_not, verify=verify)
                legal.append(step)
            except IllegalAction as error:
                refusal = refusal or error
        if refusal and not legal:
            raise refusal
        return explainer.answer(legal[0], why_not, verify=verify)
