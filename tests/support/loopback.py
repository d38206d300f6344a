"""HTTP servers on loopback for channel tests: a folder, and a relay that misbehaves on request."""

import http.client
import threading
from contextlib import closing, contextmanager
from functools import partial
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler, ThreadingHTTPServer


@contextmanager
def serving(handler):
    """Yield the URL of a server that runs `handler`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.02,))
        thread.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
            thread.join()


class Handler(BaseHTTPRequestHandler):
    """Sends every method to `respond`."""

    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.respond(self.rfile.read(int(self.headers.get("Content-Length", 0))))

    do_HEAD = do_PUT = do_POST = do_DELETE = do_GET

    def reply(self, status, body=b"", headers=None):
        self.send_response_only(status)
        defaults = {"content-length": str(len(body))}
        for name, value in (defaults | (headers or {}) | {"connection": "close"}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def log_message(self, *_):
        pass


def serving_folder(folder, missing=404):
    """Serve a folder, and answer with the status `missing` for a file that it lacks."""

    class Quiet(SimpleHTTPRequestHandler):
        log_message = Handler.log_message

        def send_error(self, code, *details):
            super().send_error(missing if code == 404 else code, *details)

    return serving(partial(Quiet, directory=folder))


def relaying(upstream, fault):
    """Relay to `upstream`. `fault(method, path)` sees each request, and may answer with:

    an HTTP status; "drop" (hang up at once); "lose" (hang up once the server has done the work);
    or "cut" (send half of the answer).
    """

    class Relay(Handler):
        def respond(self, body):
            self.close_connection = True
            mishap = fault(self.command, self.path)
            if isinstance(mishap, int):
                self.reply(mishap)
            elif mishap != "drop":
                self.relay(body, mishap)

        def relay(self, body, mishap):
            with closing(http.client.HTTPConnection(upstream.removeprefix("http://"))) as link:
                link.request(self.command, self.path, body, dict(self.headers))
                response = link.getresponse()
                content = response.read()
            headers = {name.lower(): value for name, value in response.getheaders()}
            headers.pop("transfer-encoding", None)
            if mishap != "lose":
                sent = content[: len(content) // 2] if mishap == "cut" else content
                self.reply(response.status, sent, headers)

    return serving(Relay)
