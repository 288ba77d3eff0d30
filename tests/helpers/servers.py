"""Servers on loopback."""

import socket
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import unquote, urlsplit


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


@contextmanager
def web_server(answer, ranges=False, breaks=lambda: False):
    """Serves `answer(path)`, which is bytes, or None for 404, or (bytes, headers), on loopback. Yields its address."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            found = answer(unquote(urlsplit(self.path).path))
            body, headers = found if isinstance(found, tuple) else (found, {})
            status = 404 if body is None else headers.get("Status", 200)
            if body and ranges:
                headers = headers | {"Accept-Ranges": "bytes"}
                if wanted := self.headers.get("Range"):
                    first, _, last = wanted.removeprefix("bytes=").partition("-")
                    end = min(int(last or len(body)) + 1, len(body))
                    headers["Content-Range"] = f"bytes {first}-{end - 1}/{len(body)}"
                    status, body = 206, body[int(first) : end]
            self.send_response(status)
            for name, value in (headers | {"Content-Length": len(body or b"")}).items():
                self.send_header(name, value)
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(body[: len(body) // 2] if breaks() else body or b"")

        do_HEAD = do_POST = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.handle_error = lambda *_: None  # a client may hang up once it has the headers
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
