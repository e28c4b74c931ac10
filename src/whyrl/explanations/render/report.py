"""An answer together with its sentences and figures, as it is shown to the user."""

from dataclasses import dataclass
from typing import Annotated, Any

from whyrl.explanations.answers import Answer, ImportantStep
from whyrl.explanations.board.answer import BoardAnswer
from whyrl.explanations.render import board, rps, saliency, world_model
from whyrl.explanations.render.figures import Figures
from whyrl.explanations.render.json_format import INLINE, JsonKey, to_json
from whyrl.explanations.render.text import Sections, sections_to_text
from whyrl.explanations.rps.answer import RPSAnswer
from whyrl.explanations.saliency.answer import SaliencyAnswer
from whyrl.explanations.world_model.answer import WorldModelAnswer

# Each module has the functions `describe` and `draw`.
_RENDERERS = {WorldModelAnswer: world_model, SaliencyAnswer: saliency, BoardAnswer: board, RPSAnswer: rps}


@dataclass
class Report:
    """An answer, its sentences, and whatever else the user asked for."""

    answer: Annotated[Answer, INLINE]
    sentences: Sections
    important_steps: Annotated[list[ImportantStep] | None, JsonKey("moments")] = None
    stale_values_warning: Annotated[str | None, JsonKey("stale_values")] = None
    picture: str | None = None  # the paths of the files that were written
    page: str | None = None

    @staticmethod
    def from_answer(answer: Answer) -> "Report":
        """Return a report with the answer's own sentences, which say nothing that its data does not hold."""
        return Report(answer, _RENDERERS[type(answer)].describe(answer))

    def figures(self) -> Figures:
        """Return the figures of the answer, by heading."""
        return _RENDERERS[type(self.answer)].draw(self.answer)

    def to_json(self) -> dict[str, Any]:
        """Return what `whyrl explain --json` prints."""
        return to_json(self)

    def to_text(self) -> str:
        """Return the sentences under their headings."""
        return sections_to_text(self.sentences)
