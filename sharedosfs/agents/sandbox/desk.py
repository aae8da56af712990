"""What a running sandbox asks of the store: the hosts that the owner allows, and what the agent has done."""

import shlex
import threading
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING

from sharedosfs.admin.sandbox import allowances
from sharedosfs.admin.sandbox.hosts import Host
from sharedosfs.agents.sandbox.destinations import Refused, hosts_in
from sharedosfs.agents.sandbox.terms import Run
from sharedosfs.errors import SharedOSError

if TYPE_CHECKING:
    from sharedosfs.gateway.session.session import Session

#: Past so many different hosts, a run's refusals are no longer recorded.
_MOST_REFUSALS = 200


class Desk:
    def __init__(self, request: Run, stack: ExitStack) -> None:
        self._request, self._stack = request, stack
        self._silent = hosts_in(request.client.silent_hosts if request.client else ())
        self._opened: Session | None = None
        self._lock = threading.RLock()
        self.refused: set[Host] = set()

    @property
    def session(self) -> "Session":
        from sharedosfs.gateway.session.session import Session
        from sharedosfs.store.store import Store

        with self._lock:
            if self._opened is None:
                store = self._stack.enter_context(Store.open(self._request.store))
                self._opened = self._stack.enter_context(
                    Session(store, self._request.actor, self._request.purpose)
                )
            return self._opened

    def named_hosts(self) -> Sequence[Host]:
        """As of now, so that allowing one takes effect at once."""
        from sharedosfs.admin.review.requests import allowed_hosts

        request = self._request
        kept = allowances.kept(request.store, request.actor).plus(request.allowances)
        return hosts_in((*kept.allow_host, *allowed_hosts(self.session.store, str(request.actor))))

    def explain(self, asked: Host, refusal: Refused) -> str:
        """Audit the refusal, and ask the owner. Returns words that a model can pass on."""
        from sharedosfs.gateway.requests import ask_for_host, log_refused_host

        host, said = refusal.host, f"The sandbox does not allow {asked.name}: {refusal}."
        command = shlex.join(["mountctl", "sandbox", str(self._request.actor), "--allow-host", str(host)])
        if any(each.covers(asked) for each in self._silent):
            return said
        with self._lock, suppress(SharedOSError):
            if host not in self.refused and len(self.refused) < _MOST_REFUSALS:
                self.refused.add(host)
                log_refused_host(self.session, str(asked))
            request = ask_for_host(self.session, str(host))
            if request["state"] == "denied":
                return f"{said} The owner has denied it; do not ask again."
            command = f"mountctl requests allow {request['id']}"
        return f"{said} Ask the owner to run `{command}`; it takes effect at once, so then try again."
