"""Serves HTTP and DNS on every address of its network namespace, and logs each request."""

import socket
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

NAMES = {"inner.test": "192.168.77.2", "loop.test": "127.0.0.1"}
OTHER_NAMES = "203.0.113.10"


def log(line):
    with open(sys.argv[1], "a") as file:
        print(line, file=file)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        log(f"GET {self.headers['Host']} {self.path}")
        self.send_response(302 if self.path == "/redirect" else 200)
        self.send_header("Location", "http://inner.test/")
        self.end_headers()
        megabytes = self.path.partition("/megabytes/")[2]
        self.wfile.writelines([bytes(10**6)] * int(megabytes) if megabytes else [b"reached"])

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    address_family = socket.AF_INET6

    def server_bind(self):
        self.socket.bind(self.server_address)


def answer(query):
    end, labels = 12, []
    while length := query[end]:
        labels.append(query[end + 1 : end + 1 + length].decode())
        end += 1 + length
    log(f"DNS {'.'.join(labels)}")
    wants_ipv4 = query[end + 1 : end + 3] == b"\0\1"
    address = socket.inet_aton(NAMES.get(".".join(labels), OTHER_NAMES))
    record = b"\xc0\x0c\0\1\0\1\0\0\0\1\0\4" + address
    return query[:2] + b"\x81\x80\0\1\0%c\0\0\0\0" % wants_ipv4 + query[12 : end + 5] + record * wants_ipv4


if __name__ == "__main__":
    for port in (80, 8080):
        threading.Thread(target=Server(("::", port), Handler).serve_forever, daemon=True).start()
    with socket.socket(type=socket.SOCK_DGRAM) as dns:
        dns.bind(("", 53))
        print("ready", flush=True)
        while True:
            query, sender = dns.recvfrom(512)
            dns.sendto(answer(query), sender)
