"""The scenarios of MCP's official suite that need no tools of its own."""

import http.client
import threading
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest

from tests.agents.clients import http_server, new_token
from tests.world import sh


@contextmanager
def adding_token(url, token):
    """The suite cannot send a token. This proxy adds one, and passes `Host` and `Origin` on as they came."""

    class Handler(BaseHTTPRequestHandler):
        def forward(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            headers = {**self.headers, "Authorization": f"Bearer {token}"}
            with (
                closing(http.client.HTTPConnection(urlsplit(url).netloc)) as server,
                suppress(ConnectionError),
            ):
                server.request(self.command, self.path, body, headers)
                answer = server.getresponse()
                self.send_response_only(answer.status)
                for name, value in answer.getheaders():
                    if name.lower() not in ("transfer-encoding", "connection"):
                        self.send_header(name, value)
                self.end_headers()
                while piece := answer.read1():
                    self.wfile.write(piece)

        do_GET = do_POST = do_DELETE = forward

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            yield f"http://localhost:{proxy.server_port}/mcp"
        finally:
            proxy.shutdown()


@pytest.mark.parametrize("scenario", ["server-initialize", "ping", "tools-list", "dns-rebinding-protection"])
def test_conformance(local_world, scenario):
    local_world.grant("agent:a", "/", "*")
    with (
        http_server(local_world) as server,
        adding_token(server.url, new_token(local_world, "agent:a")) as url,
    ):
        done = sh('conformance server --url "$1" --scenario "$2"', url, scenario, cwd=local_world.folder)
    assert "SUCCESS" in done.stdout and " 0 failed, 0 warnings" in done.stdout, done.stdout
