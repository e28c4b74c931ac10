"""The form that starts a run."""

from urllib.parse import urlencode

from fastapi import APIRouter, Response

from whyrl.catalog.algorithms import ALGORITHMS, AUTO
from whyrl.catalog.environments import ENVIRONMENTS
from whyrl.studio.context import Fields, ThisPage, url
from whyrl.studio.settings_form import SettingsForm
from whyrl.system import shell

router = APIRouter()

_SUMMARIES = {AUTO: "Probe the environment, and choose the algorithm and its settings"}
_SUMMARIES |= {name: algorithm.summary for name, algorithm in ALGORITHMS.items()}


@router.get("/train")
def train(page: ThisPage) -> Response:
    """Show the form with the values in the address, their errors, and the equivalent command."""
    typed = dict(page.request.query_params)
    is_blank = not typed.keys() - {"token"}
    form = SettingsForm({"env": "cartpole"} if is_blank else typed, page.workspace, page.studio.launches)
    return page.render(
        "train",
        form=form,
        command=shell.join(["whyrl", *form.arguments]),
        algorithms=_SUMMARIES,
        environments=ENVIRONMENTS,
    )


@router.post("/train")
def start(page: ThisPage, fields: Fields) -> dict[str, str]:
    """Start the run and go to its page, or else go back to the form's errors."""
    form = SettingsForm(fields, page.workspace, page.studio.launches)
    if form.errors:
        return {
            "go": url("/train", **form.values | {"algorithm": form.algorithm}),
            "focus": f"field-{next(iter(form.errors))}",
        }
    page.studio.launches.start(form.name, form.arguments)
    return {"go": url("/run", agent=form.name, form=urlencode(form.values, errors="replace"))}
