import os
import threading
from contextlib import closing

import pytest

from sharedosfs.store.engine import Message, Peer
from tests import postgres_server
from tests.engines.relay import Relay


class Mount:
    """Joins an engine's peers, and notes what it is told."""

    def __init__(self, engine, silent_for=(), actor="agent:a"):
        self.engine = engine
        self.peer = Peer(os.urandom(8).hex(), "host", os.getpid(), "/mnt/\udcff", actor, "general", 0)
        self.heard = []
        self.on_message = lambda message: None
        self.silent_for = set(silent_for)
        self.unanswered = []
        engine.peers.join(self.peer, self._answer)

    def _answer(self, message, done):
        self.on_message(message)
        self.heard.append(message)
        if message in self.silent_for:
            self.unanswered.append(done)
        elif message == Message.BARRIER:
            threading.Thread(target=done).start()
        else:
            done()


@pytest.fixture
def mount():
    return Mount


@pytest.fixture
def connect(tmp_path):
    """Opens engines on a database, each as a machine of its own would."""
    engines = []

    def connect(url):
        from sharedosfs.store.postgres.engine import PostgresEngine

        engines.append(PostgresEngine(tmp_path / f"machine{len(engines)}", url, create=True))
        return engines[-1]

    yield connect
    for engine in engines:
        engine.close()


@pytest.fixture
def url():
    return postgres_server.new_database()


@pytest.fixture
def relay(url):
    with closing(Relay(postgres_server.shared_server(), url)) as relay:
        yield relay
