"""An OpenAI-compatible mock server on loopback, with injectable failures."""

import json
import threading
import time
import zlib
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np


def compute_vector(text, width=8):
    return np.random.default_rng(zlib.crc32(text.encode())).random(width, np.float32)


@dataclass
class Request:
    body: dict
    authorization: str
    time: float
    headers: dict


class MockServer(ThreadingHTTPServer):
    """Records requests, and serves embeddings and chat completions.

    `response_overrides` has a function for each of the next requests. It takes the correct response and returns another
    one, or (status, headers, response). `default_override` applies to all later requests.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), RequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.requests, self.response_overrides = [], []
        self.default_override = lambda response: response
        self.generate_reply = lambda prompt: prompt.partition("\n")[0].replace(" ", ", ")
        self.width = 8
        self.lock = threading.Lock()

    @property
    def inputs(self):
        return [text for request in self.requests for text in request.body["input"]]

    @property
    def prompts(self):
        return [request.body["messages"][0]["content"] for request in self.requests if "messages" in request.body]

    def build_response(self, path, body):
        if path == "/v1/chat/completions":
            content = self.generate_reply(body["messages"][0]["content"])
            return {"choices": [{"message": {"content": content}, "finish_reason": "stop"}]}
        if path != "/v1/embeddings":
            return 404, {}, {"error": {"message": "no such path"}}
        if not all(body["input"]) or len(body["input"]) > 2048:
            return 400, {}, {"error": {"message": "invalid input"}}
        vectors = [compute_vector(text, body.get("dimensions", self.width)).tolist() for text in body["input"]]
        data = [{"index": index, "embedding": vector} for index, vector in enumerate(vectors)]
        return {"data": data[::-1], "usage": {"total_tokens": sum(len(text.split()) for text in body["input"])}}

    def handle_error(self, request, client_address):
        """Ignore a client that disconnected after a timeout."""


class RequestHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with server.lock:
            server.requests.append(Request(body, self.headers["Authorization"], time.monotonic(), dict(self.headers)))
            override = server.response_overrides.pop(0) if server.response_overrides else server.default_override
        response = override(server.build_response(self.path, body))
        status, headers, response = response if isinstance(response, tuple) else (200, {}, response)
        content = response if isinstance(response, bytes) else json.dumps(response).encode()
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", "Content-Length": len(content), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *arguments):
        pass


@contextmanager
def serve_endpoint():
    with MockServer() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
