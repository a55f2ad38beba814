"""Has real clients finish work of several windows, with recall, through `foldlog run` and a strict mock of each cloud.

The mock checks the path, the credential and the fields as its cloud does, and frames the reply as that cloud would.
What the reply says comes from a scripted model, whose file is the second argument.

    unshare -rn sh -c 'ip link set lo up && python3 .ci/clouds.py target/debug/foldlog model.mjs [WORD...]'
"""

import base64
import hashlib
import hmac
import http.client
import json
import os
import re
import struct
import subprocess
import sys
import tempfile
import threading
import zlib
from collections import Counter
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

KEY = "made-up-key"
FILES, FILE_WORDS, WINDOW = 64, 1200, 40_000
PROMPT = "Read the chain of files to its end. NEXT: part001.txt"
VERTEX = r"/v1(beta1)?/projects/p/locations/global/publishers"


@dataclass
class Route:
    """One endpoint of a cloud."""

    path: str
    # The scripted model's path for the same form.
    form: str
    key_header: str
    has_version: bool = False
    refused_fields: tuple[str, ...] = ()


ROUTES = [
    Route(r"/model/[^/]+/invoke(-with-response-stream)?", "/messages", "", True, ("model", "stream")),
    Route(r"/mantle/v1/messages(\?.*)?", "/messages", ""),
    Route(
        VERTEX + r"/anthropic/models/claude[^/]+:(streamR|r)awPredict",
        "/messages",
        "authorization",
        True,
        ("model",),
    ),
    Route(VERTEX + r"/google/models/[^/]+:generateContent", "/m:generateContent", "authorization"),
    Route(VERTEX + r"/google/models/[^/]+:streamGenerateContent\?alt=sse", "/m:streamGenerateContent", "authorization"),
    Route(r"/anthropic/v1/messages(\?.*)?", "/messages", "x-api-key"),
    Route(r"/openai/deployments/team/chat/completions\?api-version=[\w-]+", "/chat/completions", "api-key"),
]

CLAUDE = ["claude", "-p", PROMPT, "--allowedTools", "Bash(cat:*)"]
AWS = {"AWS_REGION": "us-east-1", "AWS_ACCESS_KEY_ID": "AKIAMADEUP", "AWS_SECRET_ACCESS_KEY": KEY}
ON_VERTEX = {"ANTHROPIC_VERTEX_BASE_URL": "MOCK/v1", "ANTHROPIC_VERTEX_PROJECT_ID": "p", "CLOUD_ML_REGION": "global"}
SDK = [sys.executable, str(Path(__file__).resolve().with_name("cloud_agents.py"))]
# Each client's command and variables. MOCK stands for the mock's URL.
CLIENTS: dict[str, tuple[list[str], dict[str, str]]] = {
    "Claude Code, Bedrock": (CLAUDE, AWS | {"CLAUDE_CODE_USE_BEDROCK": "1", "ANTHROPIC_BEDROCK_BASE_URL": "MOCK"}),
    "Claude Code, Bedrock's Messages": (
        CLAUDE,
        AWS | {"CLAUDE_CODE_USE_MANTLE": "1", "ANTHROPIC_BEDROCK_MANTLE_BASE_URL": "MOCK/mantle"},
    ),
    "Claude Code, Vertex": (
        CLAUDE,
        ON_VERTEX
        | {"CLAUDE_CODE_USE_VERTEX": "1", "CLAUDE_CODE_SKIP_VERTEX_AUTH": "1"}
        | {"ANTHROPIC_CUSTOM_HEADERS": f"Authorization: Bearer {KEY}"},
    ),
    "Claude Code, Foundry": (
        CLAUDE,
        {
            "CLAUDE_CODE_USE_FOUNDRY": "1",
            "ANTHROPIC_FOUNDRY_BASE_URL": "MOCK/anthropic",
            "ANTHROPIC_FOUNDRY_API_KEY": KEY,
        },
    ),
    "Anthropic's SDK, Vertex": ([*SDK, "anthropic", PROMPT], ON_VERTEX),
    "Google's SDK, Vertex": ([*SDK, "google", PROMPT], {"GOOGLE_VERTEX_BASE_URL": "MOCK"}),
    "OpenAI's SDK, Azure": ([*SDK, "azure", PROMPT], {"AZURE_OPENAI_ENDPOINT": "MOCK", "AZURE_OPENAI_API_KEY": KEY}),
}


def frame(event: str) -> bytes:
    """One of the model's events in AWS's binary event stream."""
    named = {b":event-type": b"chunk", b":content-type": b"application/json", b":message-type": b"event"}
    headers = b"".join(
        bytes([len(name)]) + name + struct.pack(">BH", 7, len(text)) + text for name, text in named.items()
    )
    payload = json.dumps({"bytes": base64.b64encode(event.encode()).decode()}).encode()
    prelude = struct.pack(">II", len(headers) + len(payload) + 16, len(headers))
    start = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + payload
    return start + struct.pack(">I", zlib.crc32(start))


class Cloud(ThreadingHTTPServer):
    def __init__(self, model: str) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.model = urlsplit(model).netloc
        self.faults: list[str] = []


class Handler(BaseHTTPRequestHandler):
    server: Cloud

    def do_POST(self) -> None:
        raw = self.rfile.read(int(self.headers["content-length"]))
        route = next((route for route in ROUTES if re.fullmatch(route.path, self.path)), None)
        if route is None and re.search("count.?tokens", self.path):
            return self.send_error(404)
        body = json.loads(raw)
        fault = self.fault_in(route, raw, body) if route else "no such path"
        if fault or route is None:
            self.server.faults.append(f"{self.path}: {fault}")
            return self.send_error(403)

        is_framed = self.path.endswith("response-stream")
        purpose = {name: value for name, value in self.headers.items() if name.lower() == "x-foldlog-purpose"}
        model = http.client.HTTPConnection(self.server.model)
        model.request("POST", route.form, json.dumps(body | ({"stream": True} if is_framed else {})), purpose)
        answer = model.getresponse()
        kind, reply = answer.headers["content-type"], answer.read()
        if is_framed and answer.status == 200:
            kind = "application/vnd.amazon.eventstream"
            reply = b"".join(map(frame, re.findall("^data: (.*)$", reply.decode(), re.MULTILINE)))
        elif "/invoke" in self.path and answer.status != 200:
            reply = json.dumps(
                {"message": "Input is too long for requested model." if b"too long" in reply else reply.decode()}
            ).encode()
        self.send_response(answer.status)
        self.send_header("content-type", kind)
        self.send_header("content-length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    def fault_in(self, route: Route, raw: bytes, body: dict[str, Any]) -> str | None:
        if not (self.headers.get(route.key_header, "").endswith(KEY) if route.key_header else self.is_signed(raw)):
            return "a wrong credential"
        if ("anthropic_version" in body) != route.has_version:
            return "anthropic_version is missing, or has no place here"
        return next((f"the field {name}" for name in route.refused_fields if name in body), None)

    def is_signed(self, body: bytes) -> bool:
        """Checks the request's signature, by the steps of AWS's Signature Version 4."""
        pattern = r"AWS4-HMAC-SHA256 Credential=\w+/(\S+), ?SignedHeaders=(\S+), ?Signature=(\w+)"
        given = re.fullmatch(pattern, self.headers.get("authorization", ""))
        if not given:
            return False
        scope, names, signature = given.groups()
        url = urlsplit(self.path)
        headers = "".join(f"{name}:{' '.join(self.headers.get(name, '').split())}\n" for name in names.split(";"))
        request = "\n".join(["POST", quote(url.path), url.query, headers, names, hashlib.sha256(body).hexdigest()])
        text = ["AWS4-HMAC-SHA256", self.headers["x-amz-date"], scope, hashlib.sha256(request.encode()).hexdigest()]
        key = f"AWS4{KEY}".encode()
        for part in [*scope.split("/"), "\n".join(text)]:
            key = hmac.digest(key, part.encode(), "sha256")
        return key.hex() == signature and "host" in names.split(";")

    def log_message(self, format: str, *arguments: object) -> None:
        pass


def finishes(name: str, foldlog: str, scripted_model: str, home: Path) -> bool:
    project, log = home / "project", home / "requests.jsonl"
    project.mkdir()
    for number in range(1, FILES + 1):
        after = f"part{number + 1:03}.txt" if number < FILES else "END"
        (project / f"part{number:03}.txt").write_text("the quiet river\n" * (FILE_WORDS // 3) + f"NEXT: {after}\n")
    flags = ["--window", str(WINDOW), "--recall", "--log", str(log)]
    model = subprocess.Popen(["node", scripted_model, *flags], stdout=subprocess.PIPE, text=True)
    try:
        assert model.stdout
        cloud = Cloud(model.stdout.readline().strip())
        threading.Thread(target=cloud.serve_forever, daemon=True).start()
        command, own = CLIENTS[name]
        env = {name: value.replace("MOCK", f"http://127.0.0.1:{cloud.server_port}") for name, value in own.items()}
        env |= {"PATH": os.environ["PATH"], "HOME": str(home), "DISABLE_TELEMETRY": "1", "DISABLE_AUTOUPDATER": "1"}
        run = [foldlog, "run", "--window", str(WINDOW), "--", *command]
        ran = subprocess.run(
            run, cwd=project, env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=300, check=False
        )
    finally:
        model.kill()

    requests = [json.loads(line) for line in log.read_text().splitlines()] if log.exists() else []
    kinds = Counter(request["kind"] for request in requests)
    recalled = sum(bool(request.get("recalled")) for request in requests)
    is_right = (
        (ran.returncode, cloud.faults, kinds["step"], kinds["final"]) == (0, [], FILES, 1)
        and kinds["malformed"] + kinds["client_summary"] == 0
        and 0 < recalled == kinds["recall"]
    )
    print(f"{'ok  ' if is_right else 'FAIL'}  {name}: {dict(kinds)}", flush=True)
    if not is_right:
        print(*cloud.faults[:3], ran.stdout.decode(), ran.stderr.decode(), sep="\n")
    return is_right


def main(foldlog: str, scripted_model: str, *words: str) -> int:
    results = []
    for name in CLIENTS:
        if any(word in name for word in words or [""]):
            with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
                results.append(finishes(name, os.path.abspath(foldlog), os.path.abspath(scripted_model), Path(home)))
    return 0 if results and all(results) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
