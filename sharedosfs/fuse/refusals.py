"""The last refusals of a mount, which `/.sharedos/errors` shows, since an errno cannot say why."""

import errno
import logging
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from sharedosfs.errors import SharedOSError

log = logging.getLogger(__name__)

_REMEMBERED = 50


class Refusal(NamedTuple):
    time_ms: int
    code: str
    message: str


class Refusals:
    def __init__(self, now_ms: Callable[[], int]) -> None:
        self._now_ms = now_ms
        self._latest: deque[Refusal] = deque(maxlen=_REMEMBERED)

    def latest(self) -> list[Refusal]:
        """Oldest first."""
        return list(self._latest)

    def note(self, error: Exception) -> None:
        if not isinstance(error, SharedOSError | OSError):
            log.error("a request failed unexpectedly", exc_info=error)
        code = errno.errorcode.get(getattr(error, "errno", None) or errno.EIO, "EIO")
        if self._latest and (self._latest[-1].code, self._latest[-1].message) == (code, str(error)):
            self._latest.pop()
        self._latest.append(Refusal(self._now_ms(), code, str(error)))

    @contextmanager
    def noting(self) -> Iterator[None]:
        """For work whose failure no request is waiting to hear of."""
        try:
            yield
        except Exception as error:
            self.note(error)
