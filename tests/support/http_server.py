"""A web server on loopback that serves a folder, resumes, and misbehaves on request."""

import base64
import re
import socket
import ssl
import subprocess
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
    "no ranges", "part", "part of an unknown length", "stall", "drip" or "drip headers"."""
    blocked: str | None = None
    """Paths that contain this are refused."""
    headers: dict = field(default_factory=dict)
    login: str | None = None
    """USER:PASSWORD, without which every request is refused."""
    ended: threading.Event = field(default_factory=threading.Event)


class _Handler(SimpleHTTPRequestHandler):
    def __init__(self, state, *arguments, **options):
        self.state = state
        super().__init__(*arguments, **options)

    def do_GET(self):
        state, file = self.state, Path(self.translate_path(self.path))
        if self.path.endswith("/"):
            file /= "index.html"
        state.requests.append((self.path, self.headers))
        fault = state.faults.pop(0) if state.faults else None
        if state.blocked and state.blocked in self.path:
            fault = 403
        if state.login and self.headers["Authorization"] != _basic(state.login):
            self.send_response(401)
            self.send_header("WWW-Authenticate", 'Basic realm="test"')
            self.end_headers()
        elif fault in ("stall", "drip", "drip headers"):
            self._dawdle(fault)
        elif isinstance(fault, tuple):
            self.send_response(fault[0])
            self.send_header("Retry-After", fault[1])
            self.end_headers()
        elif isinstance(fault, int) or not file.is_file():
            self.send_error(fault if isinstance(fault, int) else 404)
        elif fault != "hang up":
            self._send(file.read_bytes(), fault)

    def _dawdle(self, fault):
        if fault != "stall":
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 999999\r\nX-Padding: ")
            self.wfile.write(b"\r\n\r\n" if fault == "drip" else b"")
        while not self.state.ended.wait(0.05):
            self.wfile.write(b"" if fault == "stall" else b" ")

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


def _basic(login):
    return f"Basic {base64.b64encode(login.encode()).decode()}"


def site_certificate(folder):
    """Return a certificate for loopback that no system trusts, and the `tls` that serves it."""
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    request += " -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE"
    files = ["-keyout", key, "-out", certificate]
    subprocess.run([*request.split(), *files], capture_output=True, check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    return certificate, tls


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
            state.ended.set()
            http.shutdown()
            thread.join()


@contextmanager
def unreachable():
    """Yield the URL of a loopback port that is reserved, and refuses every connection."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{reserved.getsockname()[1]}"
