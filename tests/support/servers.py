"""A scripted OpenAI-compatible server on this machine."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Scripted(ThreadingHTTPServer):
    """`answer` gives the text for a request's body. It may instead give a status, headers and a body to send."""

    def __init__(self, answer, models):
        super().__init__(("127.0.0.1", 0), Handler)
        self.answer, self.models, self.bodies, self.keys = answer, models, [], set()
        self.url, self.lock = f"http://127.0.0.1:{self.server_port}/v1", threading.Lock()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def handle_error(self, *_):
        """A client closes a stream at a stop string."""

    def close(self):
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send(200, {}, {"object": "list", "data": [{"id": name} for name in self.server.models]})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with self.server.lock:
            self.server.bodies.append(body)
            self.server.keys.add(self.headers["Authorization"])
        if not isinstance(text := self.server.answer(body), str):
            return self.send(*text)
        # A word is a token here, and a text that ends in BREAK is a stream that breaks off.
        words = text.split(" ")
        reason, kept = "length" if len(words) > body["max_tokens"] else "stop", " ".join(words[: body["max_tokens"]])
        if "messages" in body:
            usage = {"prompt_tokens": 10, "completion_tokens": len(kept.split(" "))}
            return self.send(
                200, {}, {"choices": [{"message": {"content": kept}, "finish_reason": reason}], "usage": usage}
            )
        chunks = [{"text": letter} for letter in kept] + [{"text": "", "finish_reason": reason}] * ("BREAK" not in text)
        events = "".join(f"data: {json.dumps({'choices': [chunk]})}\n\n" for chunk in chunks)
        return self.send(200, {"Content-Type": "text/event-stream"}, events)

    def send(self, status, headers, body):
        self.send_response(status)
        for name, value in ({"Content-Type": "application/json"} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

    def log_message(self, *_):
        pass


SUMS = [{"question": f"What is {n} + {n}?", "answer": 2 * n} for n in range(1, 13)]


def solve(body):
    """Right if the sum is below 13."""
    n = int(re.findall(r"What is (\d+)", body.get("prompt") or body["messages"][-1]["content"])[-1])
    return f" The answer is {min(12, 2 * n)}."
