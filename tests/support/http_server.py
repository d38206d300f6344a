"""A web server on loopback that serves a folder, resumes, and misbehaves on request."""

import re
import socket
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


@dataclass
class Server:
    url: str = ""
    requests: list = field(default_factory=list)
    """(path, headers) of each request so far."""
    faults: list = field(default_factory=list)
    """What the next requests meet: a status code, one with a Retry-After, "hang up", "half",
    "no ranges", "part" or "part of an unknown length"."""
    blocked: str | None = None
    """Paths that contain this are refused."""
    headers: dict = field(default_factory=dict)


class _Handler(SimpleHTTPRequestHandler):
    def __init__(self, state, *arguments, **options):
        self.state = state
        super().__init__(*arguments, **options)

    def do_GET(self):
        state, file = self.state, Path(self.translate_path(self.path))
        state.requests.append((self.path, self.headers))
        fault = state.faults.pop(0) if state.faults else None
        if state.blocked and state.blocked in self.path:
            fault = 403
        if isinstance(fault, tuple):
            self.send_response(fault[0])
            self.send_header("Retry-After", fault[1])
            self.end_headers()
        elif isinstance(fault, int) or not file.is_file():
            self.send_error(fault if isinstance(fault, int) else 404)
        elif fault != "hang up":
            self._send(file.read_bytes(), fault)

    def _send(self, content, fault):
        wanted = re.fullmatch(r"bytes=(\d+)-", self.headers.get("Range", ""))
        start = int(wanted[1]) if wanted and fault != "no ranges" else 0
        if start and start >= len(content):
            self.send_error(416)
            return
        self.send_response(206 if start else 200)
        body = content[start:]
        if start:
            body = body[: len(content) // 8] if "part" in str(fault) else body
            length = "*" if "unknown" in str(fault) else len(content)
            self.send_header("Content-Range", f"bytes {start}-{start + len(body) - 1}/{length}")
        for name, value in {"Content-Length": len(body), **self.state.headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if fault == "half" else body)

    def log_message(self, *arguments):
        pass


@contextmanager
def serve(folder, tls=None):
    """Yield a `Server` for `folder`. With `tls`, an `ssl.SSLContext`, it speaks https."""
    state = Server()
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(_Handler, state, directory=folder)) as http:
        http.handle_error = lambda *_: None  # a client that leaves early is no fault
        if tls:
            http.socket = tls.wrap_socket(http.socket, server_side=True)
        state.url = f"http{'s' if tls else ''}://127.0.0.1:{http.server_port}"
        thread = threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True)
        thread.start()
        try:
            yield state
        finally:
            http.shutdown()
            thread.join()


@contextmanager
def unreachable():
    """Yield the URL of a loopback port that is reserved, and refuses every connection."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{reserved.getsockname()[1]}"
