"""Who gets in. Agents, other users and other sites can all reach loopback, and none of them may.

A one-time secret buys a session, which the page keeps in its origin's storage and sends in a header. There is
no cookie, since a browser would send that to every port of this machine.
"""

import hashlib
import secrets
from collections.abc import Callable, Container

from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

#: On every response.
HEADERS = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    ),
    ("cache-control", "no-store"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("x-dns-prefetch-control", "off"),
    ("x-frame-options", "DENY"),
]
_SIGN_IN, _SIGN_OUT = "/session", "/session/end"
_SECRET_BYTES = 32


class Keys:
    """The unused secret and the sessions, as hashes. They end with the process."""

    def __init__(self) -> None:
        self._secrets: set[bytes] = set()
        self._sessions: set[bytes] = set()
        #: Called when a secret has been used.
        self.on_sign_in: Callable[[], object] = lambda: None

    def new_secret(self) -> str:
        """Any earlier one stops working."""
        secret = secrets.token_urlsafe(_SECRET_BYTES)
        self._secrets = {_digest(secret)}
        return secret

    def sign_in(self, secret: str) -> str | None:
        """A new session, once."""
        try:
            self._secrets.remove(_digest(secret))
        except KeyError:
            return None
        session = secrets.token_urlsafe(_SECRET_BYTES)
        self._sessions.add(_digest(session))
        self.on_sign_in()
        return session

    def is_session(self, session: str) -> bool:
        return _digest(session) in self._sessions

    def sign_out(self, session: str) -> None:
        self._sessions.discard(_digest(session))


def _digest(key: str) -> bytes:
    return hashlib.sha256(key.encode()).digest()


class Admission:
    """Stands before the screens. Without a session, all that can be had is the same for every store."""

    def __init__(
        self, screens: ASGIApp, keys: Keys, host: str, public: dict[str, Response], pages: Container[str]
    ) -> None:
        """`public` has the files that anyone may get. Its "/" is the empty page, which fetches `pages`."""
        self._screens = screens
        self._keys = keys
        self._host = host
        self._public = public
        self._pages = pages

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._answerer(scope["method"], scope["path"], Headers(scope=scope))(scope, receive, send)

    def _answerer(self, method: str, path: str, headers: Headers) -> ASGIApp:
        if headers.getlist("host") != [self._host]:
            return PlainTextResponse(f"The console answers only at http://{self._host}/", 403)
        is_reading = method in ("GET", "HEAD")
        if not self._is_from_our_page(headers, is_reading):
            return PlainTextResponse("The console answers only its own page.", 403)
        scheme, _, key = headers.get("authorization", "").partition(" ")
        if is_reading and not scheme and (path in self._public or path in self._pages):
            return self._public.get(path, self._public["/"])
        if (method, path, scheme) == ("POST", _SIGN_IN, "Bearer") and (session := self._keys.sign_in(key)):
            return PlainTextResponse(session)
        if scheme != "Bearer" or not self._keys.is_session(key):
            refusal = "Open the address that `mountctl console` printed."
            return PlainTextResponse(refusal, 401, {"www-authenticate": "Bearer"})
        if (method, path) == ("POST", _SIGN_OUT):
            self._keys.sign_out(key)
            return Response(status_code=204)
        return self._screens

    def _is_from_our_page(self, headers: Headers, is_reading: bool) -> bool:
        ours = [f"http://{self._host}"]
        if headers.getlist("origin") not in ((ours, []) if is_reading else (ours,)):
            return False
        # A link from anywhere may open the empty page in a window of its own.
        is_visit = is_reading and headers.get("sec-fetch-dest") == "document"
        return is_visit or headers.get("sec-fetch-site") in (None, "none", "same-origin")
