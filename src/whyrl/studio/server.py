"""Starts the studio's server on the loopback interface."""

import contextlib
import socket
import threading
import webbrowser
from pathlib import Path

import uvicorn

from whyrl.core.errors import InputError
from whyrl.studio.app import make_app
from whyrl.studio.guard import Tokens
from whyrl.studio.workspace import Workspace

_HOST = "127.0.0.1"
_DEFAULT_PORTS = range(8470, 8490)


def serve(folder: Path, *, port: int | None, open_browser: bool) -> str:
    """Serve the runs under a folder until Ctrl-C, and return the address that was printed."""
    workspace = Workspace(folder)
    with _listen(port) as listener:
        tokens, port = Tokens(workspace.real_root), listener.getsockname()[1]
        prefix = f"http://{_HOST}:{port}/?token="
        config = uvicorn.Config(
            make_app(workspace, tokens),
            log_level="warning",
            ws="none",
            proxy_headers=False,
            timeout_graceful_shutdown=2,
        )
        print(f"The studio for {folder} is at {prefix}{tokens.lasting}", flush=True)
        print("Press Ctrl-C to close it. Its runs go on training.", flush=True)
        if open_browser:  # A text browser would block.
            threading.Thread(
                target=webbrowser.open, args=(prefix + tokens.issue_once(),), daemon=True
            ).start()
        with contextlib.suppress(KeyboardInterrupt):
            uvicorn.Server(config).run([listener])
    return prefix + tokens.lasting


def _listen(port: int | None) -> socket.socket:
    """Return a socket on that port, or else on the first default one that is free."""
    for candidate in _DEFAULT_PORTS if port is None else (port,):
        try:
            return socket.create_server((_HOST, candidate))
        except OSError as error:
            reason = error.strerror
    raise InputError(f"Cannot listen on port {candidate}: {reason}. Choose another with --port.")
