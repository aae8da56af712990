"""Finding the primary among the servers that a URL names, and saying why none could be reached."""

import os
import re
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import TypeVar

import psycopg
from psycopg import pq
from psycopg.abc import ConnDict
from psycopg.conninfo import conninfo_attempts, conninfo_to_dict, make_conninfo, timeout_from_conninfo

from sharedosfs.errors import InvalidInput, SharedOSError, Unavailable
from sharedosfs.store.postgres.connection import PATIENCE, Connection, Lost, first_line

T = TypeVar("T")

#: For how many seconds one server may stay silent before the next is tried as well.
_HEAD_START = 0.25
_DEFAULT_CONNECT_TIMEOUT = 4
_ADDRESS = ("host", "hostaddr", "port")
_WHERE_PASSWORDS_GO = "put the password in ~/.pgpass, or in the file that PGPASSFILE names, or in PGPASSWORD"


class Servers:
    """libpq would try them one after the other for each connection, and wait out every silent one."""

    def __init__(self, url: str) -> None:
        self._options: ConnDict = {
            "connect_timeout": os.environ.get("PGCONNECT_TIMEOUT", _DEFAULT_CONNECT_TIMEOUT),
            "fallback_application_name": "sharedosfs",
            **_with_service(_parse(url)),
            # Even a read is audited, so a standby is of no use.
            "target_session_attrs": "read-write",
            "client_encoding": "UTF8",
        }
        try:
            connect_timeout = timeout_from_conninfo(self._options)
        except psycopg.Error:
            raise InvalidInput("the database's connect_timeout must be a number of seconds") from None
        #: For how many seconds a call waits for a connection.
        self.patience = max(PATIENCE, connect_timeout + 1.0)
        self._last_primary: ConnDict | None = None

    def connect(self, seconds: float) -> Connection:
        """All on threads, since looking up a name has no bound of its own."""
        deadline = time.monotonic() + seconds
        waiting = self._addresses(seconds)
        dialled: dict[Future[Connection], ConnDict] = {}
        pending: set[Future[Connection]] = set()
        winner = None
        try:
            while (waiting or pending) and (left := deadline - time.monotonic()) > 0:
                if waiting:
                    attempt = _on_thread(_dial, address := waiting.pop(0))
                    dialled[attempt] = address
                    pending.add(attempt)
                done, pending = wait(pending, _HEAD_START if waiting else left, FIRST_COMPLETED)
                if winner := next((each for each in done if not each.exception()), None):
                    self._last_primary = dialled[winner]
                    return winner.result()
            raise _explain(dialled)
        finally:
            for attempt in dialled.keys() - {winner}:
                attempt.add_done_callback(_hang_up)

    def _addresses(self, seconds: float) -> list[ConnDict]:
        """In the URL's order, but with the last primary first."""
        try:
            found = _on_thread(conninfo_attempts, self._options).result(seconds)
        except TimeoutError:
            raise Lost("the database's name could not be looked up in time; check the URL") from None
        except (psycopg.Error, UnicodeError) as error:
            raise Lost(f"cannot reach the database ({first_line(error)}); check the URL") from None
        return sorted(found, key=lambda address: address != self._last_primary)


def _parse(url: str) -> ConnDict:
    """The messages never repeat the URL, since it may hold a secret."""
    refusal = InvalidInput(
        f"the database URL holds a password, which others could read; {_WHERE_PASSWORDS_GO}"
    )
    if re.match(r"[^/]*//[^@?]*:[^?]*@", url):
        raise refusal
    try:
        options = conninfo_to_dict(url)
    except (psycopg.Error, UnicodeError):
        raise InvalidInput(
            "the database URL is malformed; write it as postgresql://USER@HOST:PORT/DATABASE"
        ) from None
    if options.keys() & {"password", "sslpassword", "oauth_client_secret"}:
        raise refusal
    return options


def _with_service(options: ConnDict) -> ConnDict:
    """Add the hosts and the timeout of a service, whose file only libpq reads."""
    if "service" not in options and "PGSERVICE" not in os.environ:
        return options
    # libpq fills in all options before it checks them, and this one stops it short of the network.
    attempt = pq.PGconn.connect_start(make_conninfo("", **{**options, "sslmode": "-"}).encode())
    try:
        found = {each.keyword.decode(): each.val.decode() for each in attempt.info if each.val}
    finally:
        attempt.finish()
    return {name: found[name] for name in (*_ADDRESS, "connect_timeout") if name in found} | options


def _on_thread(work: Callable[[ConnDict], T], options: ConnDict) -> Future[T]:
    """An executor's threads would keep the process from ending."""
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(work(options))
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name="postgres-connect", daemon=True).start()
    return outcome


def _dial(address: ConnDict) -> Connection:
    return Connection(psycopg.connect(make_conninfo("", **address), autocommit=True))


def _hang_up(attempt: Future[Connection]) -> None:
    if not attempt.exception():
        attempt.result().close()


def _explain(dialled: Mapping[Future[Connection], ConnDict]) -> SharedOSError:
    """Each server's reason, and advice for the one that got furthest."""
    errors = [attempt.exception() if attempt.done() else None for attempt in dialled]
    causes = "; ".join(map(_cause, dialled.values(), errors)) or "no answer"
    logins = (error.pgconn for error in errors if isinstance(error, psycopg.Error) and error.pgconn)
    if "password" in causes or any(login.needs_password for login in logins):
        return Unavailable(f"the database refused the login ({causes}); {_WHERE_PASSWORDS_GO}")
    if "certificate" in causes:
        return Unavailable(
            f"a certificate is missing or was refused ({causes}); sslmode=verify-full needs the server's own "
            "name as the host, and its authority's certificate in ~/.postgresql/root.crt or sslrootcert=FILE"
        )
    if "read-only" in causes:
        return Lost(
            f"no server takes writes ({causes}); the URL must name the primary, and the role must not have "
            "default_transaction_read_only"
        )
    return Lost(f"cannot reach the database ({causes}); check the URL, and that the server runs")


def _cause(address: ConnDict, error: BaseException | None) -> str:
    if error is None or isinstance(error, psycopg.errors.ConnectionTimeout):
        port = f", port {address['port']}," if address.get("port") else ""
        return f"the server at {address.get('host') or address.get('hostaddr')}{port} does not answer"
    return first_line(error).removeprefix("connection failed: ").removeprefix("connection is bad: ")
