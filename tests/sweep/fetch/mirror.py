"""A web server on loopback with faults to order, and a fence that keeps a process to it."""

import io
import socket
import sys
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

HOST = "127.0.0.1"


class Mirror(ThreadingHTTPServer):
    """`cuts` lists, by name, after how many bytes the next replies break. With `stall` they hang there first."""

    def __init__(self):
        super().__init__((HOST, 0), _Handler)
        self.url = f"http://{HOST}:{self.server_port}"
        self.files, self.cuts, self.asked = {}, {}, []
        self.ranges, self.stall = True, False
        self.stalled, self.release = threading.Event(), threading.Event()

    @property
    def names(self):
        return {name for name, _ in self.asked}

    def handle_error(self, request, client_address):
        """Clients hang up on purpose."""


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, name = self.server, self.path.lstrip("/")
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if server.ranges else 0
        server.asked.append((name, start))
        if name not in server.files:
            return self.send_error(404)
        content = server.files[name]
        if start and start >= len(content):
            return self.send_error(416)
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(content) - start))
        if start:
            self.send_header("Content-Range", f"bytes {start}-{len(content) - 1}/{len(content)}")
        self.end_headers()
        cut = server.cuts[name].pop(0) if server.cuts.get(name) else len(content)
        self.wfile.write(content[start:cut])
        if server.stall and cut < len(content):
            server.stalled.set()
            server.release.wait(60)
            self.wfile.write(content[cut:])
        return None

    def log_message(self, *_):
        pass


def confine(port, patch=setattr):
    """No name is looked up and no connection is made, except to this port on loopback."""
    resolve, connect = socket.getaddrinfo, socket.socket.connect

    def allow(address):
        if tuple(address[:2]) != (HOST, port):
            raise AssertionError(f"The test tried to reach {address}.")

    patch(socket, "getaddrinfo", lambda *address, **options: allow(address) or resolve(*address, **options))
    patch(socket.socket, "connect", lambda self, address: allow(address) or connect(self, address))


def zipped(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


if __name__ == "__main__":
    from hamo.cli import main

    confine(int(sys.argv.pop(1)))
    main()
