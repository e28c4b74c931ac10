"""Refuses every request that does not come from the user's own browser, on the studio's own pages."""

import contextlib
import hashlib
import hmac
import os
import re
import secrets
from pathlib import Path

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from whyrl.system.home import data_dir

_KEY_BYTES = 32
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost)(:\d{1,5})?")
_COOKIE_SECONDS = 30 * 24 * 3600
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; style-src 'self' 'unsafe-inline'; "
    "object-src 'none'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class Tokens:
    """The secrets that admit a browser to the studio of one folder.

    The `lasting` token is the same after a restart. It derives from a key in the user's data folder, since
    the folder of runs may be shared, or a stranger's.
    """

    def __init__(self, folder: Path) -> None:
        self.lasting = hmac.new(_user_key(), os.fsencode(folder), "sha256").hexdigest()[:40]
        # Browsers share cookies among ports, so each folder's has its own name.
        self.cookie_name = f"whyrl-{hashlib.sha256(self.lasting.encode()).hexdigest()[:12]}"
        self._once = ""

    def issue_once(self) -> str:
        """Return a token for one request. Other users can see the command line that starts a browser."""
        self._once = secrets.token_hex(20)
        return self._once

    def admit(self, token: str) -> bool:
        """Return whether a token is valid, and use it up if it is good only once."""
        if self._once and hmac.compare_digest(token.encode(), self._once.encode()):
            self._once = ""
            return True
        return hmac.compare_digest(token.encode(), self.lasting.encode())


class Guard:
    """ASGI middleware that checks the host, the origin and the token, and adds the security headers."""

    def __init__(self, app: ASGIApp, tokens: Tokens) -> None:
        self._app, self._tokens = app, tokens

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Pass on an HTTP request or refuse it. The studio has no WebSocket, so each one is refused."""
        if scope["type"] != "http":
            await (self._app if scope["type"] == "lifespan" else WebSocketClose(1008))(scope, receive, send)
            return
        request, tokens = HTTPConnection(scope), self._tokens
        refusal = self._refusal(request)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
                if not refusal and "token" in request.query_params:
                    flags = f"Max-Age={_COOKIE_SECONDS}; Path=/; HttpOnly; SameSite=Strict"
                    headers.append("Set-Cookie", f"{tokens.cookie_name}={tokens.lasting}; {flags}")
            await send(message)

        await (PlainTextResponse(refusal, 403) if refusal else self._app)(scope, receive, send_with_headers)

    def _refusal(self, request: HTTPConnection) -> str:
        """Return why a request is refused, or "" if it is not."""
        host = request.headers.get("host", "")
        if not _LOOPBACK.fullmatch(host):
            return "The studio answers only at 127.0.0.1 and localhost."
        token = request.query_params.get("token")
        # A page on another port counts as the same site, so the browser would add the cookie to its requests.
        is_from_elsewhere = request.headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
        if request.headers.get("origin", f"http://{host}") != f"http://{host}" or (
            is_from_elsewhere and not token
        ):
            return "The studio does not answer other sites."
        if not self._tokens.admit(
            request.cookies.get(self._tokens.cookie_name, "") if token is None else token
        ):
            return "Open the whole address that `whyrl studio` printed, with its token."
        return ""


def _user_key() -> bytes:
    """Return the user's secret key, made on first use. If it cannot be saved, it is new each time."""
    path, key = data_dir() / "studio-key", secrets.token_bytes(_KEY_BYTES)
    with contextlib.suppress(OSError):
        if path.exists() and len(saved := path.read_bytes()) == _KEY_BYTES:
            return saved
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(0o600)
        path.write_bytes(key)
    return key
