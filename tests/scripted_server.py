"""A loopback HTTP server that stands in for a model, and keeps what it was sent."""

import contextlib
import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.requests.append(
            json.loads(self.rfile.read(int(self.headers["content-length"])))
        )
        self.server.headers.append({name.lower(): value for name, value in self.headers.items()})
        self.server.paths.append(self.path)
        step = self.server.script.pop(0) if self.server.script else http(500, b"the script ended")
        with contextlib.suppress(ConnectionError):  # A client at one of its limits hangs up.
            (step if callable(step) else http(200, json.dumps(step).encode()))(self)

    def begin(self, status, **headers):
        self.send_response(status)
        for name, value in {"content_type": "application/json", **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def scripted(*script):
    """Each step answers one request. It is a JSON value, or a function of the handler."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.script, server.requests, server.headers, server.paths = list(script), [], [], []
        server.origin = f"http://127.0.0.1:{server.server_port}"
        server.url = f"{server.origin}/v1"
        server.closing = threading.Event()
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()
            thread.join()


def http(status, body=b"", **headers):
    def answer(handler):
        handler.begin(status, content_length=len(body), **headers)
        handler.wfile.write(body)

    return answer


def completion(content=None, *calls, finish_reason=None):
    """A chat completion. A call is (tool, arguments); arguments given as text are sent as is."""
    message = {"role": "assistant", "content": content}
    for number, (name, arguments) in enumerate(calls):
        text = arguments if isinstance(arguments, str) else json.dumps(arguments)
        function = {"name": name, "arguments": text}
        call = {"id": f"call_{number}", "type": "function", "function": function}
        message.setdefault("tool_calls", []).append(call)
    reason = finish_reason or ("tool_calls" if calls else "stop")
    return {"choices": [{"index": 0, "message": message, "finish_reason": reason}]}


def note(filename, content="tea"):
    return "create_note", {"filename": filename, "content": content}


def environment(**added):
    """Without the proxies, endpoints and keys of whoever runs the tests."""
    return {name: value for name, value in os.environ.items() if not is_ambient(name)} | added


def is_ambient(name):
    prefixes = ("OPENAI_", "ANTHROPIC_", "FUMEHOOD_")
    return name.startswith(prefixes) or name.upper().endswith("_PROXY")
