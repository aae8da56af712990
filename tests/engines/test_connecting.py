"""Reaching the primary: standbys, silent hosts, a role's timeouts, certificates and a failover."""

import os
import socket
import sys
import threading
import time
from contextlib import ExitStack, contextmanager, suppress

import pytest

from sharedosfs.errors import SharedOSError
from sharedosfs.store.store import Store
from tests import postgres_server
from tests.engines.test_contract import get, put
from tests.postgres_server import Server, free_port
from tests.world import World, eventually, sh

LOOPBACK = "127.0.0.1"


@contextmanager
def primary_and_standby():
    postgres_server.require()
    with Server(listen=LOOPBACK, port=free_port()) as primary:
        primary.execute("CREATE DATABASE notes")
        with Server(listen=LOOPBACK, port=free_port(), standby_of=primary) as standby:
            yield primary, standby


@pytest.fixture(scope="module")
def servers():
    with primary_and_standby() as pair:
        yield pair


@pytest.fixture
def primary(servers):
    return servers[0]


@pytest.fixture
def standby(servers):
    return servers[1]


@pytest.fixture
def silent_port():
    """Makes listeners that accept a connection and never answer."""
    with ExitStack() as listeners:
        yield lambda: listeners.enter_context(socket.create_server((LOOPBACK, 0))).getsockname()[1]


def url_of(*ports, options=""):
    return f"postgresql://postgres@{','.join(f'{LOOPBACK}:{port}' for port in ports)}/notes?{options}"


def mountctl(*arguments):
    return sh('"$@"', sys.executable, "-m", "mountctl", *arguments, check=False)


@pytest.mark.parametrize("first", ["a standby", "two silent hosts", "a closed port"])
def test_the_primary_is_found_behind(first, primary, standby, silent_port, tmp_path):
    ahead = {
        "a standby": [standby.port],
        "two silent hosts": [silent_port(), silent_port()],
        "a closed port": [free_port()],
    }[first]
    with World(tmp_path, Store.create(tmp_path / "store", engine=url_of(*ahead, primary.port))) as world:
        world.mount().sh('echo saved > "Wiki/$1.md"', first)
        assert world.read(f"Wiki/{first}.md") == "saved\n"


def test_a_services_hosts_are_tried_as_a_urls_are(
    primary, standby, silent_port, connect, tmp_path, monkeypatch
):
    ports = [silent_port(), silent_port(), standby.port, primary.port]
    (tmp_path / "services").write_text(
        f"[notes]\nhost={','.join([LOOPBACK] * 4)}\nport={','.join(map(str, ports))}\n"
        "user=postgres\ndbname=notes\n"
    )
    monkeypatch.setenv("PGSERVICEFILE", str(tmp_path / "services"))
    put(connect("postgresql:///?service=notes"), b"service", b"found")
    assert get(connect(url_of(primary.port)), b"service") == b"found"
    with pytest.raises(SharedOSError, match='service "absent" not found'):
        connect("postgresql:///?service=absent")


def test_without_a_primary_each_server_is_named(primary, standby, tmp_path):
    Store.create(tmp_path / "store", engine=url_of(primary.port)).close()
    settings, closed = tmp_path / "store/.sharedosfs/settings.json", free_port()
    settings.write_text(settings.read_text().replace(url_of(primary.port), url_of(standby.port, closed)))
    done = mountctl("--store", tmp_path / "store", "mount", tmp_path / "mount", "--as", "agent:a")
    assert done.returncode and "Traceback" not in done.stderr
    for part in (f"port {standby.port} failed: session is read-only", f"port {closed} failed", "the primary"):
        assert part in done.stderr


def test_a_mount_that_gets_only_one_connection_says_so(url, tmp_path, monkeypatch):
    server = postgres_server.shared_server()
    Store.create(tmp_path / "admin", engine=url).close()
    server.execute("CREATE ROLE limited LOGIN PASSWORD 'secret' IN ROLE pg_read_all_data, pg_write_all_data")
    monkeypatch.setenv("PGPASSWORD", "secret")
    Store.create(tmp_path / "store", engine=url.replace("postgres@", "limited@")).close()
    server.execute("ALTER ROLE limited CONNECTION LIMIT 1")
    done = sh(
        '"$@"',
        sys.executable,
        "-m",
        "sharedosfs.fuse",
        tmp_path / "store",
        tmp_path / "at",
        "actor=agent:a",
        check=False,
    )
    assert done.returncode and "too many connections" in done.stderr and "Traceback" not in done.stderr
    assert not os.path.ismount(tmp_path / "at")


@pytest.mark.parametrize("place", ["url", "environment"])
def test_connect_timeout_is_the_users(place, connect, monkeypatch, url):
    import psycopg

    asked, real_connect = [], psycopg.connect
    monkeypatch.setattr(
        psycopg, "connect", lambda info, **how: asked.append(info) or real_connect(info, **how)
    )
    monkeypatch.setenv("PGCONNECT_TIMEOUT", "17")
    connect(f"{url}&connect_timeout=19" if place == "url" else url)
    assert f"connect_timeout={19 if place == 'url' else 17}" in asked[0]


def test_a_long_connect_timeout_waits_for_a_server_that_is_slow_to_wake(connect, relay):
    relay.flowing.clear()
    threading.Timer(5.5, relay.flowing.set).start()
    put(connect(f"{relay.url}&connect_timeout=30"), b"k", b"awake")


def test_a_silent_host_is_named_and_a_bad_timeout_refused(connect, silent_port):
    port = silent_port()
    with pytest.raises(SharedOSError, match=f"port {port}, does not answer"):
        connect(url_of(port, options="connect_timeout=2"))
    with pytest.raises(SharedOSError, match="connect_timeout must be a number"):
        connect(url_of(port, options="connect_timeout=soon"))


def test_a_roles_timeouts_cut_off_no_wait(connect, url):
    server, database = postgres_server.shared_server(), url.partition("@/")[2].partition("?")[0]
    holder = connect(url)
    for name in ("statement_timeout", "lock_timeout", "idle_session_timeout"):
        server.execute(f"ALTER ROLE postgres IN DATABASE {database} SET {name} = '300ms'")
    waiter = connect(url)
    with holder.write() as writer:
        writer.put("uses", b"k", b"first")
        waiting = threading.Thread(target=put, args=(waiter, b"k", b"second"))
        waiting.start()
        time.sleep(0.8)
    waiting.join()
    assert get(holder, b"k") == b"second"


def test_verify_full_says_what_it_lacks_and_then_works(primary, connect, tmp_path, monkeypatch):
    def certificate(name):
        key, public = primary.folder / f"{name}.key", primary.folder / f"{name}.crt"
        sh(
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN=notes "
            '-addext "subjectAltName=IP:$3" -keyout "$1" -out "$2"',
            *(key, public, LOOPBACK),
        )
        os.chown(key, primary.folder.stat().st_uid, -1)
        return key, public

    (key, ours), (_, strangers) = certificate("server"), certificate("stranger")
    primary.configure(ssl_key_file=key, ssl_cert_file=ours, ssl="on")
    monkeypatch.setenv("HOME", str(tmp_path))
    verified = url_of(primary.port, options="sslmode=verify-full")
    with pytest.raises(SharedOSError, match=r"root.crt\" does not exist.*sslrootcert=FILE"):
        connect(verified)
    with pytest.raises(SharedOSError, match=r"certificate verify failed.*sslrootcert=FILE"):
        connect(f"{verified}&sslrootcert={strangers}")
    engine, large = connect(f"{verified}&sslrootcert={ours}"), os.urandom(1 << 20)
    put(engine, b"large", large)
    assert get(connect(f"{verified}&sslrootcert={ours}"), b"large") == large


@pytest.mark.parametrize("old_primary", ["crashes", "turns read-only"])
def test_a_mount_follows_a_failover(old_primary, tmp_path):
    with primary_and_standby() as (primary, standby):
        primary.configure(synchronous_standby_names="*")
        store = Store.create(tmp_path / "store", engine=url_of(primary.port, standby.port))
        with World(tmp_path, store) as world:
            grant = world.grant("agent:scout", "Wiki", "editor")
            mounted = world.mount("agent:scout")
            mounted.sh("echo before >> Wiki/log.md && sync Wiki/log.md")
            if old_primary == "crashes":
                primary.stop(crash=True)
            else:
                primary.configure(default_transaction_read_only="on")
            standby.execute("SELECT pg_promote()")

            def is_served():
                with suppress(OSError):
                    os.mkdir(mounted / "Wiki/after")
                    return True

            eventually(is_served, 30)
            mounted.sh("echo after >> Wiki/log.md")
            world.put("Wiki/owners.md", "from a command")
            assert (mounted / "Wiki/owners.md").read_text() == "from a command"
            assert world.read("Wiki/log.md") == "before\nafter\n"
            assert world.revoke(grant) == []
            assert not (mounted / "Wiki/log.md").exists()
