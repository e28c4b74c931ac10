"""An answer together with its sentences and figures, as it is shown to the user."""

from dataclasses import dataclass
from typing import Annotated, Any

from whyrl.core.json_format import INLINE, JsonKey, to_json
from whyrl.explanations.answers import Answer, ImportantStep
from whyrl.explanations.board.answer import BoardAnswer
from whyrl.explanations.explainer import Explainer
from whyrl.explanations.render import board, rps, saliency, single_agent
from whyrl.explanations.render.figures import Figures
from whyrl.explanations.render.text import DECISION, Sections, sections_to_text
from whyrl.explanations.rps.answer import RPSAnswer
from whyrl.explanations.saliency.answer import SaliencyAnswer
from whyrl.explanations.single_agent.answer import SingleAgentAnswer
from whyrl.simulation.task_check import TaskCheck

# Each module has the functions `describe` and `draw`.
_RENDERERS = {SingleAgentAnswer: single_agent, SaliencyAnswer: saliency, BoardAnswer: board, RPSAnswer: rps}


@dataclass
class Report:
    """An answer, its sentences, and whatever else the user asked for."""

    answer: Annotated[Answer, INLINE]
    method: str
    sentences: Sections
    task: TaskCheck | None = None
    important_steps: Annotated[list[ImportantStep] | None, JsonKey("moments")] = None
    stale_values_warning: Annotated[str | None, JsonKey("stale_values")] = None
    picture: str | None = None  # the paths of the files that were written
    page: str | None = None

    @staticmethod
    def from_answer(answer: Answer, explainer: Explainer) -> "Report":
        """Return a report with the answer's own sentences. It leads with any doubt that the task is done."""
        sentences, task = _RENDERERS[type(answer)].describe(answer), explainer.task
        if task and task.doubt:
            sentences[DECISION].insert(0, task.doubt)
        return Report(answer, explainer.method, sentences, task)

    def figures(self) -> Figures:
        """Return the figures of the answer, by heading."""
        return _RENDERERS[type(self.answer)].draw(self.answer)

    def to_json(self) -> dict[str, Any]:
        """Return what `whyrl explain --json` prints."""
        return to_json(self)

    def to_text(self) -> str:
        """Return the sentences under their headings."""
        return sections_to_text(self.sentences)
