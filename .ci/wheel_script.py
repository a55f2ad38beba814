"""Holds a chat of several windows through the wheel's proxy, with OpenAI's SDK and a mock on loopback."""

import json
import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any

import foldlog
import openai

WINDOW, BYTES_PER_TOKEN = 4000, 4
RULE = "Never push to main."


class Model(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        request = self.rfile.read(int(self.headers["content-length"]))
        tokens = len(request) // BYTES_PER_TOKEN
        if tokens > WINDOW or RULE.encode() not in request:
            return self.send_error(400)
        message = {"role": "assistant", "content": "The river runs under the bridge. " * 40}
        usage = {"prompt_tokens": tokens, "completion_tokens": 300}
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(
            json.dumps({"choices": [{"message": message, "finish_reason": "stop"}], "usage": usage}).encode()
        )

    def log_message(self, format: str, *arguments: object) -> None:
        pass


mock = HTTPServer(("127.0.0.1", 0), Model)
threading.Thread(target=mock.serve_forever, daemon=True).start()
os.environ["OPENAI_BASE_URL"] = f"http://127.0.0.1:{mock.server_port}/v1"

history: list[Any] = [{"role": "user", "content": RULE}]
with foldlog.proxy("--window", str(WINDOW)) as urls:
    client = openai.OpenAI(base_url=urls.openai, api_key="made-up-key")
    for _ in range(40):
        reply = client.chat.completions.create(model="a-model", messages=history).choices[0].message
        history += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": "Go on."}]
assert len(json.dumps(history)) > 3 * WINDOW * BYTES_PER_TOKEN
