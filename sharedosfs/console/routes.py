"""From a request to a screen's function, and from its failure to a message."""

from collections.abc import Awaitable, Callable, Iterable
from urllib.parse import parse_qs, urlencode

from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Route

from sharedosfs.admin.review import ReviewConflict
from sharedosfs.console.desk import Desk
from sharedosfs.console.pages import render
from sharedosfs.errors import (
    AlreadyExists,
    Busy,
    Conflict,
    Denied,
    InvalidInput,
    IsAFolder,
    IsALink,
    NoSpace,
    NotAFolder,
    NotFound,
    SharedOSError,
    TooLarge,
    Unavailable,
)
from sharedosfs.policy.addresses import Address, parse_address
from sharedosfs.policy.paths import StorePath, name_from_bytes, parse_path

MAX_FORM_BYTES = 16 << 20
_MAX_FIELDS = 1_000
_MAX_DIGITS = 15
# The first that fits gives the status and the heading.
_FAILURES: list[tuple[type[Exception] | tuple[type[Exception], ...], int, str]] = [
    (ReviewConflict, 409, "Someone else has changed the same thing"),
    (Conflict, 409, "This has changed since the page showed it"),
    (NotFound, 404, "That is not there"),
    (Denied, 403, "That is not allowed"),
    (TooLarge, 413, "That is too large"),
    ((InvalidInput, AlreadyExists, IsAFolder, IsALink, NotAFolder), 400, "That cannot be done"),
    (Busy, 503, "The store is busy"),
    (NoSpace, 507, "The disk is full"),
    (Unavailable, 503, "The store cannot be reached"),
    (Exception, 500, "That did not work"),
]


class Fields:
    """A request's query and form. Names that are not UTF-8 come through whole."""

    def __init__(self, *encoded: bytes) -> None:
        text = name_from_bytes(b"&".join(encoded))
        try:
            self._values = parse_qs(text, errors="surrogateescape", max_num_fields=_MAX_FIELDS)
        except ValueError:
            raise TooLarge(f"a request has at most {_MAX_FIELDS:,} fields") from None

    @property
    def encoded(self) -> str:
        return urlencode(self._values, doseq=True, errors="surrogateescape")

    def text(self, name: str, default: str = "") -> str:
        return self._values.get(name, [default])[-1]

    def lines(self, name: str) -> list[str]:
        return [line.strip() for line in self.text(name).splitlines() if line.strip()]

    def number(self, name: str) -> int | None:
        text = self.text(name)
        if text and not (text.isascii() and text.isdecimal() and len(text) <= _MAX_DIGITS):
            raise InvalidInput(f"the {name} must be a whole number")
        return int(text) if text else None

    def path(self, name: str = "path") -> StorePath:
        return parse_path(self.text(name))

    def actor(self, name: str = "actor") -> Address:
        return parse_address(self.text(name))

    def actors(self, name: str) -> list[Address]:
        return [parse_address(each) for each in self.text(name).split(",") if each.strip()]


#: Returns HTML, or a whole response.
Handler = Callable[[Desk, Fields], str | Response]


class Screen:
    """Collects a module's handlers. Only an `action` may change anything."""

    def __init__(self) -> None:
        self.pages: dict[str, Handler] = {}
        self.parts: dict[str, Handler] = {}
        self.actions: dict[str, Handler] = {}

    def page(self, path: str) -> Callable[[Handler], Handler]:
        """What the address bar can name."""
        return lambda handler: self.pages.setdefault(path, handler)

    def part(self, path: str) -> Callable[[Handler], Handler]:
        """What a page fetches into itself."""
        return lambda handler: self.parts.setdefault(path, handler)

    def action(self, path: str) -> Callable[[Handler], Handler]:
        return lambda handler: self.actions.setdefault(path, handler)


def done(
    message: str,
    *,
    details: str = "",
    decided: Iterable[str] = (),
    verdict: str = "",
    rest: str = "",
    then: str = "",
) -> Response:
    """An action's answer, after which the page is drawn again, or gives way to the address `then`.

    `details` is HTML that must be read. With a `verdict`, the page stays, and only marks the changes that are
    `decided`. `rest` is the id of what is left of one.
    """
    decision = {"decided": list(decided), "verdict": verdict, "rest": rest}
    return JSONResponse({"message": message, "details": details, "next": then, **decision})


def routes_of(desk: Desk, screens: Iterable[Screen]) -> list[Route]:
    return [
        Route(path, _endpoint(desk, handler), methods=[method])
        for screen in screens
        for method, handlers in (("GET", screen.pages), ("GET", screen.parts), ("POST", screen.actions))
        for path, handler in handlers.items()
    ]


def _endpoint(desk: Desk, handler: Handler) -> Callable[[Request], Awaitable[Response]]:
    async def answer(request: Request) -> Response:
        try:
            fields = Fields(request.scope["query_string"], await _body(request))
            with desk.serving():
                result = await run_in_threadpool(handler, desk, fields)
        except ClientDisconnect:
            return Response(status_code=400)
        except (SharedOSError, OSError) as error:
            status, heading = next((s, h) for kind, s, h in _FAILURES if isinstance(error, kind))
            skipped = error.skipped if isinstance(error, ReviewConflict) else None
            return HTMLResponse(render("problem.html", heading=heading, error=error, skipped=skipped), status)
        return HTMLResponse(result) if isinstance(result, str) else result

    return answer


def unexpected_failure(request: Request, error: Exception) -> Response:
    """The server goes on to print the traceback."""
    message = "the console met a fault of its own; the terminal where it runs says more"
    page = render("problem.html", heading="That did not work", error=message, skipped=None)
    return HTMLResponse(page, 500)


async def _body(request: Request) -> bytes:
    body = bytearray()
    async for piece in request.stream():
        body += piece
        if len(body) > MAX_FORM_BYTES:
            raise TooLarge(f"a form holds at most {MAX_FORM_BYTES >> 20} MiB")
    return bytes(body)
