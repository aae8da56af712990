"""`mcp --http`, as the SDK's client sees it, and as a plain HTTP client with bad requests does."""

import json
import socket
import ssl
from contextlib import ExitStack, suppress
from pathlib import Path
from urllib.parse import urlsplit

import httpx2
import pytest
import trio
from mcp import types

from sharedosfs.admin.access import tokens
from tests.agents.clients import call, http_client, http_server, mountctl, new_token
from tests.world import World, eventually, sh

INITIALIZE = {
    "method": "initialize",
    "params": {
        "protocolVersion": "2025-11-25",
        "capabilities": {},
        "clientInfo": {"name": "t", "version": "1"},
    },
}
LIMITS = {
    "channels.MAX_SESSIONS_A_TOKEN": 3,
    "admission.STALL_SECONDS": 1.5,
    "listener.MAX_WAITING_CONNECTIONS": 20,
}


class Plain:
    """A client that sends just what it is told to."""

    def __init__(self, url, token):
        self.url, self.token = url, token
        self.headers = {"Accept": "application/json, text/event-stream", "Content-Type": "application/json"}
        if token:
            self.headers["Authorization"] = f"Bearer {token}"

    def send(self, method, content=None, **headers):
        with httpx2.Client(verify=False, trust_env=False, timeout=30) as http:
            return http.request(method, self.url, content=content, headers=self.headers | headers)

    def post(self, message, **headers):
        return self.send("POST", json.dumps({"jsonrpc": "2.0", "id": 1, **message}), **headers)

    def open(self):
        self.headers["Mcp-Session-Id"] = self.post(INITIALIZE).headers["Mcp-Session-Id"]
        self.send("POST", json.dumps({"jsonrpc": "2.0", "method": "notifications/initialized"}))
        return self

    def call(self, tool, **arguments):
        return self.post({"method": "tools/call", "params": {"name": tool, "arguments": arguments}})

    def works(self):
        return (
            self.call("files_read", path="Memory/a.md").json()["result"]["structuredContent"]["content"]
            == "a\n"
        )

    def head(self, length):
        lines = [f"{name}: {value}" for name, value in (self.headers | {"Content-Length": length}).items()]
        return "\r\n".join(["POST /mcp HTTP/1.1", "Host: localhost", *lines, "", ""]).encode()

    def connect(self):
        return socket.create_connection(("127.0.0.1", urlsplit(self.url).port), timeout=30)


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """One server with small limits, for the tests that leave it as they found it."""
    with World.on("local", tmp_path_factory.mktemp("http")) as world:
        world.put("Memory/a.md", "a\n")
        world.put("Memory/long.md", "a line of the log\n" * 5_000)
        for actor in ("agent:a", "agent:b"):
            world.grant(actor, "Memory", "editor")
        with http_server(world, "--allow-host", "Notes.Example", limits=LIMITS) as server:
            yield world, server


@pytest.fixture
def plain(shared):
    world, server = shared
    return lambda actor="agent:a": Plain(server.url, new_token(world, actor))


def test_the_token_is_the_actor_until_it_ends(world):
    world.put("Wiki/w.md", "for research")
    world.put("Raw/r.md", "for b")
    world.grant("agent:a", "Wiki", "reader", purposes=["research"])
    world.grant("agent:b", "Raw", "reader")
    secret = new_token(world, "agent:a", purpose="research")

    async def main(url):
        async with http_client(url, secret) as a, http_client(url, new_token(world, "agent:b")) as b:
            assert "agent:a" in a.instructions and "Raw" not in a.instructions
            assert (await call(a, "files_read", path="Wiki/w.md"))["content"] == "for research"
            assert (await call(a, "files_read", path="Raw/r.md"))["status"] == "denied"
            assert (await call(b, "files_read", path="Raw/r.md"))["content"] == "for b"

    with http_server(world) as server:
        trio.run(main, server.url)
        revoked = Plain(server.url, secret).open()
        brief = Plain(server.url, new_token(world, "agent:a", expires_ms=world.store.now_ms() + 1_500)).open()
        assert revoked.post({"method": "ping"}).status_code == 200
        token = tokens.verify(world.store, secret)
        with httpx2.stream("GET", server.url, headers=revoked.headers, trust_env=False, timeout=30) as events:
            tokens.revoke(world.store, token.id)
            assert revoked.post({"method": "ping"}).status_code == 401
            assert events.status_code == 200 and b"data:" not in events.read()
        eventually(lambda: tokens.verify(world.store, brief.token) is None)
        assert brief.post({"method": "ping"}).status_code == 401
        assert tokens.PREFIX not in Path(f"/proc/{server.process.pid}/cmdline").read_text()
    assert tokens.PREFIX not in repr(world.audit())
    assert {record.purpose for record in world.audit("agent:a")} == {"research"}


def test_each_session_of_one_token_has_its_own_guard(shared):
    world, server = shared
    world.put("Memory/plan.md", "old")
    secret = new_token(world, "agent:a")

    async def main():
        async with http_client(server.url, secret) as one, http_client(server.url, secret) as other:
            for client in (one, other):
                await call(client, "files_read", path="Memory/plan.md")
            assert (await call(one, "files_replace", path="Memory/plan.md", content="one"))["revision"] == 2
            refused = await call(other, "files_replace", path="Memory/plan.md", content="other")
            assert refused["error"]["code"] == "version_conflict"

    trio.run(main)
    assert world.read("Memory/plan.md") == "one"


def test_a_client_without_sessions_is_guarded_and_hears_of_a_grant(shared):
    world, server = shared
    world.put("Wiki/late.md", "old")

    async def main():
        async with http_client(server.url, new_token(world, "agent:late"), mode="2026-07-28") as client:
            assert (await client.list_tools()).tools == []
            async with client.listen(tools_list_changed=True) as changes:
                world.grant("agent:late", "Wiki", "editor")
                with trio.fail_after(30):
                    await anext(aiter(changes))
            unread = await call(client, "files_replace", path="Wiki/late.md", content="new")
            assert unread["error"]["code"] == "version_conflict"
            await call(client, "files_read", path="Wiki/late.md")
            assert (await call(client, "files_replace", path="Wiki/late.md", content="new"))["revision"] == 2

    trio.run(main)


def test_a_session_hears_of_a_grant(shared):
    world, server = shared

    async def main():
        heard = trio.Event()

        async def listen(message):
            if isinstance(message, types.ToolListChangedNotification):
                heard.set()

        async with http_client(server.url, new_token(world, "agent:new"), message_handler=listen) as client:
            assert (await client.list_tools()).tools == []
            world.grant("agent:new", "Wiki", "list")
            with trio.fail_after(30):
                await heard.wait()
            assert [tool.name for tool in (await client.list_tools()).tools] == [
                "files_list",
                "files_request",
            ]

    trio.run(main)


def test_requests_that_are_refused(plain):
    good, other = plain().open(), plain("agent:b")
    nobody, newest = Plain(good.url, None), {"MCP-Protocol-Version": "2026-07-28"}
    session = {"Mcp-Session-Id": good.headers["Mcp-Session-Id"]}
    ping = {"method": "ping"}
    for status, answer in [
        (401, nobody.post(INITIALIZE)),
        (401, nobody.post(ping, **session)),
        (401, nobody.post(ping, **newest)),
        (401, nobody.send("GET", **session)),
        (401, Plain(good.url, good.token[:-1]).post(INITIALIZE)),
        (401, nobody.post(INITIALIZE, Authorization=f"Basic {good.token}")),
        (401, Plain(f"{good.url}?access_token={good.token}", None).post(INITIALIZE)),
        (404, other.post(ping, **session)),
        (404, other.send("DELETE", **session)),
        (404, plain().post(ping, **session)),
        (404, Plain(good.url.replace("/mcp", "/tokens"), good.token).send("GET")),
        (421, good.post(ping, Host="elsewhere.example")),
        (421, good.post(ping, Host="localhost.elsewhere.example")),
        (421, good.post(ping, Host="elsewhere.example@localhost")),
        (403, good.post(ping, Origin="https://elsewhere.example")),
        (403, good.post(ping, Origin="http://localhost:1")),
        (403, good.post(ping, Origin="null")),
        (400, other.post(ping)),
        (400, other.send("POST", "[" * 100_000)),
        (400, good.send("POST", "{")),
        (200, good.post(ping, Host="notes.example:443", Origin="https://notes.example")),
    ]:
        assert answer.status_code == status, answer.text
        assert good.token not in answer.text
    assert nobody.post(INITIALIZE).headers["WWW-Authenticate"].startswith("Bearer")
    assert good.works()


def test_the_largest_content_fits_and_a_larger_body_is_refused_unread(plain, shared):
    client = plain().open()
    with client.connect() as line:
        line.sendall(client.head(65 << 20))
        assert line.recv(4096).startswith(b"HTTP/1.1 413")
    assert client.send("POST", (b" " * (1 << 20) for _ in range(65))).status_code == 413
    made = client.call("files_create", path="Memory/big.bin", content="\n" * (16 << 20))
    assert made.json()["result"]["structuredContent"]["size"] == 16 << 20


def test_too_many_sessions(plain):
    greedy = plain()
    assert [greedy.post(INITIALIZE, Accept="text/html").status_code for _ in range(4)] == [406] * 4
    answers = [greedy.post(INITIALIZE) for _ in range(4)]
    assert [answer.status_code for answer in answers] == [200, 200, 200, 429]
    assert plain("agent:b").open().works()
    assert (
        greedy.send("DELETE", **{"Mcp-Session-Id": answers[0].headers["Mcp-Session-Id"]}).status_code == 200
    )
    assert greedy.open().works()


def test_abandoned_sessions_make_room(local_world):
    limits = {"channels.MAX_SESSIONS": 2, "channels.ABANDONED_SECONDS": 1}
    with http_server(local_world, limits=limits) as server:
        first, second, third = (Plain(server.url, new_token(local_world, f"agent:{name}")) for name in "abc")
        first.open(), second.open()
        statuses = []

        def admitted():
            second.post({"method": "ping"})
            statuses.append(third.post(INITIALIZE).status_code)
            return statuses[-1] == 200

        eventually(admitted)
        assert set(statuses[:-1]) <= {503}
        assert [each.post({"method": "ping"}).status_code for each in (first, second)] == [404, 200]


def rest_of(line):
    """All that arrives until the server closes the connection."""
    received = b""
    with suppress(ConnectionResetError):
        while piece := line.recv(1 << 20):
            received += piece
    return received


def test_clients_that_stall_are_cut_off_while_others_are_served(plain):
    slow, good = plain().open(), plain("agent:b").open()
    with ExitStack() as stack:
        silent = [stack.enter_context(slow.connect()) for _ in range(30)]
        half_head, half_body = (stack.enter_context(slow.connect()) for _ in range(2))
        half_head.sendall(slow.head(2)[:40])
        half_body.sendall(slow.head(2) + b"{")
        assert good.works()
        assert [rest_of(line) for line in (*silent, half_head)] == [b""] * 31
        assert rest_of(half_body).startswith(b"HTTP/1.1 408")


def test_a_client_that_reads_nothing_is_cut_off(plain):
    deaf, good = plain().open(), plain("agent:b").open()
    params = {"name": "files_read", "arguments": {"path": "Memory/long.md"}}
    body = json.dumps({"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": params}).encode()
    with deaf.connect() as line:
        line.sendall((deaf.head(len(body)) + body) * 200)
        assert good.works()
        with pytest.raises(ConnectionError):
            eventually(lambda: not line.send(b"\r\n"), 30)


def test_tls_and_stopping_with_a_client_connected(local_world):
    world = local_world
    world.grant("agent:a", "Memory", "reader")
    names = "-subj /CN=localhost -addext subjectAltName=DNS:localhost"
    key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key"
    sh(f"openssl req -x509 {key} -out cert {names}", cwd=world.folder)
    trust = ssl.create_default_context(cafile=world.folder / "cert")
    tls = ("--tls-cert", world.folder / "cert", "--tls-key", world.folder / "key")

    async def main(server):
        async with http_client(server.url, new_token(world, "agent:a"), verify=trust) as client:
            assert (await call(client, "files_list", path="Memory"))["entries"] == []
            server.process.terminate()
            assert await trio.to_thread.run_sync(server.process.wait, 30) == 0

    with http_server(world, *tls, address="localhost:0") as server:
        assert server.url.startswith("https://localhost:")
        trio.run(main, server)
    assert "list" in [record.action for record in world.audit("agent:a")]


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (("--http", "0.0.0.0:0"), "is not loopback"),
        (("--http", "65536"), "takes a port"),
        (("--http", "0", "--as", "agent:a"), "each token has its actor"),
        (("--http", "0", "--tls-cert", __file__), "together"),
        (("--http", "0", "--tls-cert", __file__, "--tls-key", __file__), "in PEM"),
        (("--http", "0", "--allow-host", "*"), "one name"),
        (("--as", "agent:a", "--behind-proxy"), "need --http"),
    ],
)
def test_options_that_are_refused(local_world, options, said):
    assert said in mountctl(local_world, "mcp", *options, status=2).stderr


def test_a_port_that_is_taken(shared):
    world, server = shared
    assert "cannot listen" in mountctl(world, "mcp", "--http", urlsplit(server.url).port, status=1).stderr
