"""One connection, which sends several statements in a round trip and never waits without a bound.

It drives psycopg's libpq wrapper, since cursors offer no timeout on a server that has gone silent.
"""

import select
import struct
import time
from collections.abc import Sequence
from typing import Any

import psycopg
from psycopg import pq

from sharedosfs.errors import Busy, Damaged, NoSpace, SharedOSError, Unavailable

#: For how many seconds a server may be silent, or away, before calls fail.
PATIENCE = 5.0

Parameter = bytes | str | int | Sequence[bytes | None] | None
#: SQL, then its parameters.
Statement = tuple[str, *tuple[Parameter, ...]]
#: Each row's columns, in binary form.
Rows = list[tuple[Any, ...]]

_SESSION = {
    # A writer that is stopped or cut off loses the write lock before those who wait for it give up.
    "idle_in_transaction_session_timeout": "3s",
    "lock_timeout": "4s",
    # Waits are bounded here. A role's own limits would cut off a wait for the lock, or an idle connection.
    "statement_timeout": "0",
    "transaction_timeout": "0",
    "idle_session_timeout": "0",
    "tcp_keepalives_idle": "3",
    "tcp_keepalives_interval": "1",
    "tcp_keepalives_count": "3",
    "tcp_user_timeout": "6000",
    # Each statement after the lock must see the commit that released it.
    "default_transaction_isolation": "read committed",
    # Every statement walks a primary key. A plan made while a table was small must not say otherwise.
    "plan_cache_mode": "force_generic_plan",
    "enable_seqscan": "off",
    "enable_bitmapscan": "off",
    "jit": "off",
}
# An older server lacks some of these.
_CONFIGURE = (
    "SELECT set_config(name, value, false) FROM (VALUES "
    + ", ".join(f"('{name}', '{value}')" for name, value in _SESSION.items())
    + ") AS wanted (name, value) WHERE current_setting(name, true) IS NOT NULL"
)
_NO_LOST_COMMITS = (
    "SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'"
)
_BYTEA = 17
_LONG_PARAMETERS = 32 << 10


class Lost(Unavailable):
    """The connection broke, or the server went silent. Whether the last statement ran is unknown."""


def number(column: bytes) -> int:
    return int.from_bytes(column, "big", signed=True)


class Connection:
    """For one thread at a time. Any failure closes it, and so rolls its transaction back."""

    def __init__(self, owner: psycopg.Connection[Any]) -> None:
        self._owner = owner
        self._libpq = self._owner.pgconn
        self._libpq.enter_pipeline_mode()
        self._prepared: dict[str, bytes] = {}
        self._poller = select.poll()
        self.socket = self._libpq.socket
        self.last_used = time.monotonic()
        self.run((_CONFIGURE,), (_NO_LOST_COMMITS,))

    @property
    def closed(self) -> bool:
        return self._owner.closed

    @property
    def in_transaction(self) -> bool:
        return self._libpq.transaction_status == pq.TransactionStatus.INTRANS

    def run(self, *statements: Statement, patience: float = PATIENCE) -> list[Rows]:
        """Each statement's rows. Outside BEGIN and COMMIT, the statements commit when the last ends."""
        try:
            results = self._receive(self._send(statements), patience)
        except BaseException as error:
            self.close()
            if isinstance(error, psycopg.Error):
                raise Lost(f"the connection to the database was lost: {first_line(error)}") from None
            raise
        self.last_used = time.monotonic()
        return results

    def notifications(self) -> list[bytes]:
        """The payloads that have arrived. Never waits."""
        try:
            self._libpq.consume_input()
            return [notification.extra for notification in iter(self._libpq.notifies, None)]
        except psycopg.Error as error:
            self.close()
            raise Lost(f"the connection to the database was lost: {first_line(error)}") from None

    def close(self) -> None:
        self._owner.close()

    def _send(self, statements: Sequence[Statement]) -> list[bool]:
        """Returns, for each result to come, whether it is a statement's."""
        libpq, expected = self._libpq, []
        for sql, *parameters in statements:
            name = self._prepared.get(sql)
            if name is None:
                name = self._prepared[sql] = b"s%d" % len(self._prepared)
                libpq.send_prepare(name, sql.encode())
                expected.append(False)
            values = [_encode(parameter) for parameter in parameters]
            if sum(len(value) for value in values if value) > _LONG_PARAMETERS:
                # Only after a sync does the server time out a writer that stops halfway through a message.
                libpq.pipeline_sync()
                expected.append(False)
            libpq.send_query_prepared(name, values, [pq.Format.BINARY] * len(values), pq.Format.BINARY)
            expected.append(True)
        libpq.pipeline_sync()
        return [*expected, False]

    def _receive(self, expected: list[bool], patience: float) -> list[Rows]:
        libpq, results = self._libpq, []
        for wanted in expected:
            result = None
            while result is None:
                while libpq.is_busy():
                    self._poller.register(self.socket, select.POLLIN | (select.POLLOUT * libpq.flush()))
                    if not self._poller.poll(patience * 1000):
                        raise Lost(f"the database has not answered for {patience:.0f} seconds")
                    libpq.consume_input()
                result = libpq.get_result()
                if result is None and libpq.status != pq.ConnStatus.OK:
                    raise Lost("the connection to the database was lost")
            if result.status == pq.ExecStatus.FATAL_ERROR:
                raise _explain_failure(result)
            if wanted:
                value, columns = result.get_value, range(result.nfields)
                results.append([tuple([value(row, at) for at in columns]) for row in range(result.ntuples)])
        return results


def _encode(parameter: Parameter) -> bytes | None:
    if parameter is None or isinstance(parameter, bytes):
        return parameter
    if isinstance(parameter, int):
        return parameter.to_bytes(8, "big", signed=True)
    if isinstance(parameter, str):
        return parameter.encode()
    items = (b"\xff" * 4 if item is None else len(item).to_bytes(4, "big") + item for item in parameter)
    return struct.pack("!5i", 1, 1, _BYTEA, len(parameter), 1) + b"".join(items)


def first_line(error: BaseException) -> str:
    return str(error).partition("\n")[0]


def _explain_failure(result: pq.abc.PGresult) -> SharedOSError:
    state = (result.error_field(pq.DiagnosticField.SQLSTATE) or b"08").decode()
    cause = (result.error_field(pq.DiagnosticField.MESSAGE_PRIMARY) or b"no reason").decode(errors="replace")
    if state.startswith(("08", "57P", "25P03")):
        return Lost(f"the connection to the database was lost: {cause}")
    if state == "55P03":
        return Busy("another process has been writing to the store for a long time; try again")
    if state == "53100":
        return NoSpace(f"the database's disk is full; free some space, or run `mountctl gc` ({cause})")
    if state == "25006":
        # Connecting again finds the new primary.
        return Lost(f"the server no longer takes writes: {cause}")
    if state == "42501":
        return SharedOSError(
            f"the database role lacks a right ({cause}); it needs CREATE on the database to make a store, "
            "and USAGE, SELECT, INSERT, UPDATE and DELETE in the schema sharedosfs to use one"
        )
    if state.startswith(("XX", "42P01", "3F000")):
        return Damaged(f"the store's tables are missing or damaged ({cause}); restore them from a backup")
    return Unavailable(f"the database refused a statement: {cause}")
