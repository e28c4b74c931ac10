"""Assembles the web app from its views, its static files and its guard."""

import contextlib
from collections.abc import AsyncIterator

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from whyrl.core.errors import InputError, RunError
from whyrl.studio.context import Page, Studio
from whyrl.studio.guard import Guard, Tokens
from whyrl.studio.views import analysis, compare, downloads, episodes, jobs, play, run, runs, train
from whyrl.studio.workspace import Workspace


def make_app(workspace: Workspace, tokens: Tokens) -> Guard:
    """Return the studio as an ASGI application."""
    studio = Studio(workspace)

    @contextlib.asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with contextlib.closing(studio.jobs):
            yield

    app = FastAPI(openapi_url=None, lifespan=lifespan)
    app.state.studio = studio
    for view in (runs, compare, train, run, episodes, analysis, play, downloads, jobs):
        app.include_router(view.router)
    app.mount("/static", StaticFiles(packages=[("whyrl.studio", "static")]))
    for error_class in (InputError, RunError, OSError, RequestValidationError, HTTPException):
        app.add_exception_handler(error_class, _show_error)
    return Guard(app, tokens)


def _show_error(request: Request, error: Exception) -> Response:
    """Return a page with the message, or for a form the message alone."""
    status, message = 400, str(error)
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        message = f"The {first['loc'][-1]} in this address is not valid. {first['msg']}."
    elif isinstance(error, HTTPException):
        status, message = error.status_code, "The studio has no such page."
    if request.method == "POST" and isinstance(error, InputError | RunError | OSError):
        return JSONResponse({"error": message.encode(errors="replace").decode()})
    page, agent = Page(request), None
    with contextlib.suppress(InputError, OSError, KeyError):
        agent = page.agent(request.query_params["agent"])
    return page.render("error", status=status, message=message, agent=agent)
