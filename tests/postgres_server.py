"""A private PostgreSQL server for tests and benchmarks, reached through a Unix socket."""

import atexit
import functools
import itertools
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

SUPERUSER = "postgres"


def programs():
    """The folder of the newest server that Debian's packages, or else PATH, offer."""
    found = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3]))
    initdb = found[-1] if found else shutil.which("initdb")
    return Path(initdb).resolve().parent if initdb else None


def missing():
    """Why no server can be started here; None if one can."""
    try:
        import psycopg  # noqa: F401
    except ImportError:
        return "psycopg is not installed"
    return None if programs() else "PostgreSQL is not installed"


def require():
    """Skip the calling test where there is no PostgreSQL; under CI, fail it."""
    if reason := missing():
        import pytest

        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Server:
    """`prefix` is a command to run the server under, such as one that enters a network namespace.

    With `standby_of`, it is a streaming replica of that server.
    """

    def __init__(
        self, *, fsync=False, listen="", port=5432, trusted="127.0.0.1/32", prefix=(), standby_of=None
    ):
        self.port = port
        self.folder = Path(tempfile.mkdtemp(prefix="sharedosfs-pg-", dir="/tmp"))
        self._data = self.folder / "data"
        self._numbers = itertools.count(1)
        self._process = None
        self._as_owner = []
        if os.geteuid() == 0:
            # PostgreSQL refuses to run as root.
            user = pwd.getpwnam("nobody")
            os.chown(self.folder, user.pw_uid, user.pw_gid)
            self._as_owner = [f"--reuid={user.pw_uid}", f"--regid={user.pw_gid}", "--clear-groups"]
        self.folder.chmod(0o755)
        if standby_of:
            source = f"--dbname={standby_of.url('postgres')}"
            self._make_data("pg_basebackup", source, "--write-recovery-conf", "--checkpoint=fast")
        else:
            self._make_data("initdb", "--no-locale", "--encoding=UTF8", f"--username={SUPERUSER}")
        (self._data / "pg_hba.conf").write_text(
            f"local all,replication {SUPERUSER} trust\nlocal all all scram-sha-256\n"
            f"host all {SUPERUSER} {trusted} trust\n"
        )
        settings = {
            "listen_addresses": listen,
            "port": port,
            "unix_socket_directories": self.folder,
            "fsync": "on" if fsync else "off",
            "max_connections": 200,
            "shared_buffers": "64MB",
        }
        # The server ends with the process that started it, however that ends.
        self._command = [*prefix, "setpriv", *self._as_owner, "--pdeathsig=QUIT", programs() / "postgres"]
        self._command += ["-D", self._data, *(f"--{name}={value}" for name, value in settings.items())]
        self.start()

    def _make_data(self, program, *options):
        command = [programs() / program, *options, "--no-sync", f"--pgdata={self._data}"]
        subprocess.run(["setpriv", *self._as_owner, *command], check=True, capture_output=True, cwd="/")

    def url(self, database, user=SUPERUSER):
        return f"postgresql://{user}@/{database}?host={self.folder}&port={self.port}"

    def execute(self, sql, url=None):
        import psycopg

        with psycopg.connect(url or self.url("postgres"), autocommit=True) as connection:
            cursor = connection.execute(sql)
            return cursor.fetchall() if cursor.description else None

    def new_database(self):
        name = f"store{next(self._numbers)}"
        self.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def configure(self, **settings):
        """Returns once new connections have the settings."""
        for name, value in settings.items():
            self.execute(f"ALTER SYSTEM SET {name} = '{value}'")
        self.execute("SELECT pg_reload_conf()")
        while any(self.execute(f"SHOW {name}") != [(str(value),)] for name, value in settings.items()):
            time.sleep(0.01)

    def start(self):
        """Call it from a thread that outlives the server."""
        import psycopg

        with (self.folder / "log").open("ab") as log:
            self._process = subprocess.Popen(self._command, stdout=log, stderr=log, cwd="/")
        deadline = time.monotonic() + 60
        while self._process.poll() is None and time.monotonic() < deadline:
            try:
                self.execute("SELECT 1")
            except psycopg.OperationalError:
                time.sleep(0.03)
            else:
                return
        raise RuntimeError("PostgreSQL did not start:\n" + (self.folder / "log").read_text())

    def stop(self, *, crash=False):
        """With `crash`, the server writes nothing more, and recovers from its log when it next starts."""
        if self._process:
            self._process.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
            self._process.wait(60)
            self._process = None

    def close(self):
        self.stop(crash=True)
        shutil.rmtree(self.folder, ignore_errors=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


@functools.cache
def shared_server():
    """This process's server. A test that stops or restarts one makes a Server of its own."""
    require()
    server = Server()
    atexit.register(server.close)
    return server


def new_database():
    """The URL of an empty database."""
    return shared_server().new_database()
