"""The listening socket, the address that opens the console, and the life of the process."""

import asyncio
import logging
import os
import signal
import socket
import threading
import webbrowser
from collections.abc import Callable
from contextlib import ExitStack, suppress
from html import escape
from importlib.resources import files
from pathlib import Path

import h11
import uvicorn
from starlette.applications import Starlette
from starlette.responses import HTMLResponse, Response
from starlette.types import ASGIApp
from uvicorn.protocols.http.h11_impl import H11Protocol

from sharedosfs.console import admission
from sharedosfs.console.desk import Desk
from sharedosfs.console.pages import render
from sharedosfs.console.routes import Screen, routes_of, unexpected_failure
from sharedosfs.console.screens import access, activity, notes, review, sharing
from sharedosfs.errors import SharedOSError
from sharedosfs.store.store import Store

_SCREENS: tuple[Screen, ...] = (review.screen, access.screen, sharing.screen, activity.screen, notes.screen)
_STATIC = {"console.css": "text/css", "console.js": "text/javascript", "icon.svg": "image/svg+xml"}
_LOOPBACK = "127.0.0.1"
_LAST_ANSWERS_SECONDS = 10


def serve(store: Store, port: int, announce: Callable[[str], object], *, open_browser: bool) -> None:
    """Serve until a signal comes. `announce` is given the address, and a new one for each Enter typed."""
    with ExitStack() as cleanup:
        listener = cleanup.enter_context(_listen(port))
        host = f"{_LOOPBACK}:{listener.getsockname()[1]}"
        desk, keys = cleanup.enter_context(Desk(store)), admission.Keys()
        server = _Server(_application(desk, keys, host))

        def new_address() -> str:
            address = f"http://{host}/#secret={keys.new_secret()}"
            announce(address)
            return address

        address = new_address()
        if open_browser:
            # The store's own folder is closed to other users, and hidden from `mountctl run`.
            launcher = store.state / f"console-{listener.getsockname()[1]}.html"
            keys.on_sign_in = lambda: launcher.unlink(missing_ok=True)
            cleanup.callback(keys.on_sign_in)
            _open_browser(launcher, address)
        _on_each_enter(new_address)
        asyncio.run(server.serve([listener]))


def _application(desk: Desk, keys: admission.Keys, host: str) -> ASGIApp:
    public: dict[str, Response] = {"/": HTMLResponse(render("shell.html"))}
    for name, kind in _STATIC.items():
        content = files("sharedosfs.console").joinpath("static", name).read_bytes()
        public[f"/static/{name}"] = Response(content, media_type=kind)
    screens = Starlette(routes=routes_of(desk, _SCREENS), exception_handlers={500: unexpected_failure})
    return admission.Admission(screens, keys, host, public, {path for s in _SCREENS for path in s.pages})


def _listen(port: int) -> socket.socket:
    try:
        listener = socket.create_server((_LOOPBACK, port))
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise SharedOSError(f"cannot listen on port {port} ({cause}); choose another, or give none") from None
    # An answer's head and body are written apart, and the second must not wait for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return listener


def _open_browser(launcher: Path, address: str) -> None:
    """Anyone can read a browser's command line, so that names a private file which leads to the address."""
    # Without a screen, `webbrowser` would start a text browser over the terminal.
    if not any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER"))):
        return
    launcher.unlink(missing_ok=True)
    launcher.touch(0o600, exist_ok=False)
    launcher.write_text(f'<!doctype html><meta http-equiv="refresh" content="0;url={escape(address)}">')
    threading.Thread(target=webbrowser.open, args=[launcher.as_uri()], daemon=True).start()


def _on_each_enter(action: Callable[[], object]) -> None:
    def listen() -> None:
        with suppress(OSError):
            while os.read(0, 4096):
                action()

    if os.isatty(0):
        # A job in the background would be stopped for reading.
        signal.signal(signal.SIGTTIN, signal.SIG_IGN)
        threading.Thread(target=listen, daemon=True).start()


class _Server(uvicorn.Server):
    def __init__(self, application: ASGIApp) -> None:
        config = uvicorn.Config(
            application,
            http=_Connection,
            ws="none",
            lifespan="off",
            headers=admission.HEADERS,
            access_log=False,
            log_config=None,
            # Anyone can send a bad request, and must not be able to fill the owner's terminal.
            log_level=logging.ERROR,
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=_LAST_ANSWERS_SECONDS,
        )
        super().__init__(config)
        # uvicorn raises the signal again when it has stopped, which would skip the cleaning up.
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, self.handle_exit)


class _Connection(H11Protocol):
    def send_400_response(self, msg: str) -> None:
        """uvicorn's own answer to what is not HTTP lacks the configured headers."""
        headers = [*admission.HEADERS, ("connection", "close"), ("content-length", "0")]
        with suppress(h11.LocalProtocolError):
            self.transport.write(self.conn.send(h11.Response(status_code=400, headers=headers)))
        self.transport.close()
