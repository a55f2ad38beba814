#!/usr/bin/env python3
"""Measures how many bytes `foldlog serve` stores on SQLite for each byte of conversation. It needs Python 3.11.

    benches/storage.py [--foldlog PATH] [TRANSCRIPT...]

The conversations are made of this repository's own source and manual, and no text is used twice. A TRANSCRIPT is
a recorded conversation to measure as well: a log of Claude Code's (.jsonl or .jsonl.gz).

A conversation's bytes are the JSON of its messages, its tools and its system prompt, each counted once. The stored
bytes are the size of the database once the proxy has stopped, less that of an empty one. The reserve beside a
database of over 1 MiB is a fixed 256 KiB, and is not counted.
"""

import argparse
import gzip
import http.client
import http.server
import json
import os
import secrets
import tempfile
import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from loopback import BYTES_PER_TOKEN, Json, encode, free_port, serve

ROOT = Path(__file__).resolve().parent.parent
MODEL = "claude-sonnet-4-6"
STEPS = 100


@dataclass
class Conversation:
    messages: list[Json]
    tools: list[Json] = field(default_factory=list)
    system: str = "You are an agent."
    has_clock: bool = False
    # How many of the latest turns the client sends, if not all.
    kept_turns: int | None = None
    window: int = 200_000


class Text:
    """Hands out the text of some files, a piece at a time."""

    def __init__(self, *patterns: str) -> None:
        self.rest = "".join(path.read_text() for pattern in patterns for path in sorted(ROOT.glob(pattern)))

    def take(self, size: int) -> str:
        assert len(self.rest) >= size, "the text has run out"
        piece, self.rest = self.rest[:size], self.rest[size:]
        return piece


def prose() -> Text:
    """The manual and the comments of the source."""
    text = Text("README.md", "docs/*.md")
    lines = (line.strip() for line in Text("src/**/*.rs").rest.splitlines())
    text.rest += " ".join(line.lstrip("/! ") for line in lines if line.startswith("//"))
    return text


def tools(text: Text, count: int, size: int) -> list[Json]:
    schema = {"type": "object", "properties": {"path": {"type": "string"}}}
    names = ["read", *(f"tool{number}" for number in range(1, count))]
    return [{"name": name, "description": text.take(size), "input_schema": schema} for name in names]


def chat(text: Text) -> list[Json]:
    def turn() -> list[Json]:
        answer = {"role": "assistant", "content": [{"type": "text", "text": text.take(1500)}]}
        return [{"role": "user", "content": text.take(500)}, answer]

    return [message for _ in range(STEPS) for message in turn()]


def reading(text: Text, steps_per_turn: int) -> list[Json]:
    """An agent says a sentence and reads a source file at each step, and answers at the end of each turn."""
    messages: list[Json] = []
    for step, path in enumerate(sorted(ROOT.glob("src/**/*.rs"))[:STEPS]):
        if step % steps_per_turn == 0:
            messages.append({"role": "user", "content": text.take(300)})
        call_id, name = f"toolu_01{secrets.token_urlsafe(16)}", str(path.relative_to(ROOT))
        call = {"type": "tool_use", "id": call_id, "name": "read", "input": {"path": name}}
        result = {"type": "tool_result", "tool_use_id": call_id, "content": path.read_text()}
        messages.append({"role": "assistant", "content": [{"type": "text", "text": text.take(200)}, call]})
        messages.append({"role": "user", "content": [result]})
        if (step + 1) % steps_per_turn == 0:
            messages.append({"role": "assistant", "content": [{"type": "text", "text": text.take(600)}]})
    return messages


def made_up() -> Iterator[tuple[str, Conversation]]:
    text = prose()
    yield "an agent", Conversation(reading(text, 10), tools(text, 10, 500))
    yield "a sliding window: a chat's last 20 turns", Conversation(chat(prose()), kept_turns=20)
    text = prose()
    sliding = Conversation(reading(text, 1), tools(text, 10, 500), kept_turns=20, window=32_000)
    yield "a sliding window: an agent's last 20 turns, which overflow", sliding
    text = prose()
    yield "a clock in the prompt", Conversation(chat(text), tools(text, 30, 1600), text.take(8000), has_clock=True)


def recorded(path: Path) -> Conversation:
    """Claude Code logs each block of a message as a record of its own."""
    messages: list[Json] = []
    lines = (gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()).splitlines()
    for message in filter(None, (json.loads(line).get("message") for line in lines if line.strip())):
        content = message["content"]
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
        if messages and messages[-1]["role"] == message["role"]:
            messages[-1]["content"] += blocks
        else:
            messages.append({"role": message["role"], "content": blocks})
    return Conversation(messages, tools(prose(), 1, 100), window=1_000_000)


class Provider(http.server.ThreadingHTTPServer):
    """Answers a step with `reply`, and a call for a summary with new prose."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.reply: list[Json] = []
        self.summaries = prose()


class Handler(http.server.BaseHTTPRequestHandler):
    server: Provider

    def do_POST(self) -> None:
        tokens = len(self.rfile.read(int(self.headers["content-length"]))) // BYTES_PER_TOKEN
        is_summary = "x-foldlog-purpose" in self.headers
        content = [{"type": "text", "text": self.server.summaries.take(1000)}] if is_summary else self.server.reply
        stop = "tool_use" if content[-1]["type"] == "tool_use" else "end_turn"
        usage = {"input_tokens": tokens, "output_tokens": len(encode(content)) // BYTES_PER_TOKEN}
        body = encode({"type": "message", "role": "assistant", "content": content, "stop_reason": stop, "usage": usage})
        head = f"HTTP/1.0 200 OK\r\ncontent-type: application/json\r\ncontent-length: {len(body)}\r\n\r\n"
        self.wfile.write(head.encode() + body)


def requests(conversation: Conversation) -> Iterable[tuple[Json, list[Json]]]:
    """Each request, with the blocks of its reply."""
    for index, message in enumerate(conversation.messages):
        if message["role"] == "assistant" and index > 0:
            history = conversation.messages[:index]
            if conversation.kept_turns:
                questions = [place for place, said in enumerate(history) if isinstance(said["content"], str)]
                history = history[questions[-conversation.kept_turns :][0] :]
            clock = f"It is second {index} of the day. " if conversation.has_clock else ""
            body = {"model": MODEL, "max_tokens": 4000, "system": clock + conversation.system, "messages": history}
            yield body | ({"tools": conversation.tools} if conversation.tools else {}), message["content"]


def stored_bytes(foldlog: str, provider: Provider, conversation: Conversation) -> int:
    with tempfile.TemporaryDirectory() as home:
        port, store = free_port(), Path(home, "log.db")
        proxy = serve(foldlog, port, provider, Path(home), str(store), conversation.window)
        try:
            client = http.client.HTTPConnection("127.0.0.1", port, timeout=120)
            for body, provider.reply in requests(conversation):
                headers = {"content-type": "application/json", "x-api-key": "made-up-key"}
                client.request("POST", "/v1/messages", encode(body), headers)
                answer = client.getresponse()
                assert (answer.status, json.load(answer).get("role")) == (200, "assistant")
            client.close()
        finally:
            proxy.terminate()
            proxy.wait()
        if os.environ.get("KEEP"):
            Path(
                os.environ["KEEP"]
                + str(conversation.window)
                + str(conversation.kept_turns)
                + str(conversation.has_clock)
            ).write_bytes(store.read_bytes())
        return store.stat().st_size


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("transcripts", nargs="*", type=Path, metavar="TRANSCRIPT")
    parser.add_argument("--foldlog", default="target/release/foldlog", type=os.path.abspath)
    parser.add_argument("--only-transcripts", action="store_true", help="leave out the made-up conversations")
    args = parser.parse_args()
    provider = Provider()
    threading.Thread(target=provider.serve_forever, daemon=True).start()
    empty = stored_bytes(args.foldlog, provider, Conversation([]))
    conversations = [] if args.only_transcripts else list(made_up())
    for name, conversation in conversations + [(path.name, recorded(path)) for path in args.transcripts]:
        said = len(encode([conversation.system, conversation.tools, conversation.messages]))
        stored = stored_bytes(args.foldlog, provider, conversation) - empty
        print(f"{stored / said:6.2f}  {name} ({said:,} bytes said, {stored:,} stored)", flush=True)


if __name__ == "__main__":
    main()
