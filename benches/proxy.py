#!/usr/bin/env python3
"""Measures `foldlog serve` against a mock of Anthropic's API on loopback. It needs Linux and Python 3.11.

    .ci/postgres benches/proxy.py [--peers FOLDER] [RUN...]

    latency    time added before the first content, at 1 MB of history
    large      CPU for a first request of 60 MB, against one of 10 MB
    chats      CPU for a short chat after many others, and for a request that rewinds one session again and again
    bodies     peak memory for large bodies of several shapes
    streams    1,000 streams at once
    kills      two proxies on the PostgreSQL in FOLDLOG_POSTGRES, one of them killed again and again

With no RUN, all are made. FOLDER has any of the programs `cliff` (CliffCompaction), `litellm` and `headroom`.
"""

import argparse
import asyncio
import gzip
import itertools
import json
import os
import random
import resource
import secrets
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import Any, ClassVar, Self

Json = dict[str, Any]
Connection = tuple[asyncio.StreamReader, asyncio.StreamWriter]

MODEL = "claude-sonnet-4-6"
# The mock takes any key. LiteLLM wants a strong one of its own.
KEY = f"sk-{secrets.token_hex(32)}"
WORDS = ["the", "river", "stone", "garden", "light", "north", "table", "paper", "cloud", "market", "and", "of"]
TOOL = {"name": "read", "description": "Reads a file.", "input_schema": {"type": "object", "properties": {}}}
FILE_BYTES = 4000
BYTES_PER_TOKEN = 4
MEGABYTE = 1_000_000
# The peers are to call nothing but the mock.
QUIET = {
    "DO_NOT_TRACK": "1",
    "HEADROOM_OFFLINE": "1",
    "HEADROOM_TELEMETRY": "off",
    "HEADROOM_UPDATE_CHECK": "off",
    "HF_HUB_OFFLINE": "1",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_LOCAL_BLOG_POSTS": "True",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_POLICY_TEMPLATES": "True",
    "LITELLM_TELEMETRY": "False",
}


def file_text() -> str:
    text = ""
    while len(text) < FILE_BYTES:
        text += " ".join(random.choices(WORDS, k=14)) + "\n"
    return text


def event(kind: str, **fields: object) -> bytes:
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n".encode()


def chunk(data: bytes) -> bytes:
    return b"%x\r\n%s\r\n" % (len(data), data)


async def read_head(reader: asyncio.StreamReader) -> tuple[str, dict[str, str]]:
    lines = (await reader.readuntil(b"\r\n\r\n")).decode().lower().split("\r\n")
    return lines[0], dict(line.split(": ", 1) for line in lines[1:] if line)


async def read_body(reader: asyncio.StreamReader, headers: dict[str, str]) -> AsyncIterator[bytes]:
    if "transfer-encoding" not in headers:
        yield await reader.readexactly(int(headers.get("content-length", 0)))
        return
    while size := int(await reader.readuntil(b"\r\n"), 16):
        yield (await reader.readexactly(size + 2))[:-2]
    await reader.readline()


class Mock:
    """Calls `read` in every reply, and parses no request. `pause` is awaited in the middle of each."""

    def __init__(self, pause: Callable[[], Awaitable[object]], window: int = sys.maxsize) -> None:
        self.pause, self.window = pause, window
        self.ids = itertools.count()
        self.overflows = 0
        self.last_bytes = 0

    async def start(self) -> Self:
        self.server = await asyncio.start_server(self.serve, "127.0.0.1", 0, backlog=4096, limit=1 << 22)
        self.port: int = self.server.sockets[0].getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        return self

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            while True:
                request, headers = await read_head(reader)
                if request.startswith("get "):
                    writer.write(b"HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\n\r\n")
                    continue
                self.last_bytes = sum([len(part) async for part in read_body(reader, headers)])
                await self.answer(writer, self.last_bytes // BYTES_PER_TOKEN, "x-foldlog-purpose" in headers)
        except (OSError, asyncio.IncompleteReadError, asyncio.CancelledError):
            writer.close()

    async def answer(self, writer: asyncio.StreamWriter, tokens: int, is_summary: bool) -> None:
        if tokens > self.window:
            self.overflows += 1
            error = json.dumps({"error": {"message": f"prompt is too long: {tokens} tokens > {self.window} maximum"}})
            writer.write(f"HTTP/1.1 400 Bad Request\r\ncontent-length: {len(error)}\r\n\r\n{error}".encode())
            return
        usage = {"input_tokens": tokens, "output_tokens": 9}
        message = {"id": "msg", "type": "message", "role": "assistant", "model": MODEL, "content": [], "usage": usage}
        block: Json = {"type": "tool_use", "id": f"toolu_{next(self.ids)}", "name": "read", "input": {}}
        if is_summary:
            block = {"type": "text", "text": "The agent is reading files, one at a time. " * 8}
        head = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
        writer.write(head + chunk(event("message_start", message=message)))
        await self.pause()
        end = event("content_block_start", index=0, content_block=block) + event("content_block_stop", index=0)
        end += event("message_delta", delta={"stop_reason": "end_turn" if is_summary else "tool_use"}, usage=usage)
        writer.write(chunk(end + event("message_stop")) + chunk(b""))


def encode(messages: list[Json], **fields: object) -> bytes:
    request = {"model": MODEL, "max_tokens": 1000, "stream": True, "tools": [TOOL], "messages": messages, **fields}
    return json.dumps(request, separators=(",", ":")).encode()


def exchange(call: Json, result: str) -> list[Json]:
    answer = {"type": "tool_result", "tool_use_id": call["id"], "content": result}
    return [{"role": "assistant", "content": [call]}, {"role": "user", "content": [answer]}]


def new_call(**arguments: object) -> Json:
    return {"type": "tool_use", "id": f"toolu_{random.getrandbits(64):x}", "name": "read", "input": arguments}


class Client:
    """Keeps one connection to each port."""

    def __init__(self, key: str = KEY) -> None:
        self.key = key
        self.connections: dict[int, Connection] = {}

    async def post(self, port: int, body: bytes, headers: str = "") -> tuple[float, Json]:
        """Returns the milliseconds until the reply's first block of content, and that block."""
        head = (
            f"POST /v1/messages HTTP/1.1\r\nhost: 127.0.0.1:{port}\r\nx-api-key: {self.key}\r\n{headers}"
            f"anthropic-version: 2023-06-01\r\ncontent-type: application/json\r\ncontent-length: {len(body)}\r\n\r\n"
        )
        message = head.encode() + body
        connection = self.connections.pop(port, None)
        if connection is None or connection[0].at_eof():
            connection = await asyncio.open_connection("127.0.0.1", port)
        reader, writer = connection
        start = time.perf_counter()
        writer.write(message)
        status, reply_headers = await read_head(reader)
        parts = [(time.perf_counter(), part) async for part in read_body(reader, reply_headers)]
        reply = b"".join(part for _, part in parts)
        if " 200 " not in status or b"message_stop" not in reply:
            raise RuntimeError(f"{status}: {reply[:300]!r}")
        self.connections[port] = connection
        events = [json.loads(line[5:]) for line in reply.split(b"\n") if line.startswith(b"data:")]
        first_content = next(arrival for arrival, part in parts if b"content_block" in part)
        return 1000 * (first_content - start), next(one["content_block"] for one in events if "content_block" in one)


class Agent(Client):
    """Sends its whole history at each step. It starts with `size` bytes of files read."""

    def __init__(self, size: int = 0, key: str = KEY, read_file: Callable[[], str] = file_text) -> None:
        super().__init__(key)
        self.read_file = read_file
        self.history: list[Json] = [{"role": "user", "content": f"Read the files of task {random.getrandbits(64)}."}]
        for _ in range(size // FILE_BYTES):
            self.history += exchange(new_call(), read_file())

    async def step(self, port: int) -> float:
        """Takes a step, and returns the milliseconds until the reply's first content."""
        taken, call = await self.post(port, encode(self.history))
        self.history += exchange(call, self.read_file())
        return taken


class Server:
    """A program that listens on `{port}`, with the current folder for its home."""

    started: ClassVar[list[subprocess.Popen[bytes]]] = []

    def __init__(self, *command: str) -> None:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port: int = probe.getsockname()[1]
        self.command = [word.replace("{port}", str(self.port)) for word in command]
        self.log = Path(f"{self.port}.log")

    def spawn(self) -> None:
        environment = {"PATH": os.environ["PATH"], "HOME": os.getcwd(), **QUIET}
        with self.log.open("a") as log:
            self.process = subprocess.Popen(self.command, env=environment, stdout=log, stderr=log)
        Server.started.append(self.process)

    async def start(self) -> Self:
        self.spawn()
        while self.process.poll() is None:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", self.port)) == 0:
                    return self
            await asyncio.sleep(0.02)
        raise RuntimeError(self.log.read_text())

    def failures(self) -> list[str]:
        """foldlog's warnings of requests that it could not fold, and of replies that it could not log."""
        return [line for line in self.log.read_text().splitlines() if " WARN foldlog::proxy" in line]

    def peak_megabytes(self) -> int:
        lines = Path(f"/proc/{self.process.pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) // 1024

    def cpu_milliseconds(self) -> float:
        """The time on a core so far, also that of threads which have ended."""
        process_clock = (~self.process.pid << 3) | 2  # As Linux's clock_getcpuclockid(3) gives it.
        return 1000 * time.clock_gettime(process_clock)

    async def settle(self) -> float:
        """Waits until it is idle, and returns its CPU time."""
        while True:
            before = self.cpu_milliseconds()
            await asyncio.sleep(0.2)
            if self.cpu_milliseconds() - before < 5:
                return self.cpu_milliseconds()

    @classmethod
    def stop_all(cls) -> None:
        while cls.started:
            process = cls.started.pop()
            process.kill()
            process.wait()


def foldlog(args: argparse.Namespace, mock: Mock, store: str, *flags: str) -> Server:
    listen = ["--listen", "127.0.0.1:{port}"]
    return Server(args.foldlog, "serve", *listen, "--upstream", mock.url, "--store", store, *flags)


def peers(folder: str, mock: Mock) -> dict[str, Server]:
    model = {"model": f"anthropic/{MODEL}", "api_base": mock.url, "api_key": KEY}
    config = {"model_list": [{"model_name": MODEL, "litellm_params": model}], "general_settings": {"master_key": KEY}}
    Path("litellm.yaml").write_text(json.dumps(config))
    listen = ["--host", "127.0.0.1", "--port", "{port}"]
    upstreams = [f"--{vendor}-api-url={mock.url}" for vendor in ("anthropic", "openai", "gemini")]
    quiet = ["--no-telemetry", "--no-subscription-tracking", "--no-rate-limit"]
    cliff_upstreams = [f"--{vendor}-upstream={mock.url}" for vendor in ("anthropic", "openai")]
    known = {
        "CliffCompaction": Server(f"{folder}/cliff", "serve", *listen, *cliff_upstreams),
        "LiteLLM": Server(f"{folder}/litellm", *listen, "--config", "litellm.yaml"),
        "Headroom": Server(f"{folder}/headroom", "proxy", *listen, *upstreams, *quiet),
    }
    return {name: server for name, server in known.items() if Path(server.command[0]).exists()}


def files_in(folder: str) -> Callable[[], str]:
    """Reads the source files of a folder a piece at a time, and starts again at their end."""
    paths = sorted(path for path in Path(folder).rglob("*") if path.suffix in (".rs", ".py", ".md"))
    text = "".join(path.read_text(errors="replace") for path in paths)
    return itertools.cycle(text[start : start + FILE_BYTES] for start in range(0, len(text), FILE_BYTES)).__next__


async def latency(args: argparse.Namespace) -> None:
    warm_up, rounds, later_agents = 3, 40, 5
    # No model has content in the instant that it begins its reply.
    mock = await Mock(lambda: asyncio.sleep(0.01)).start()
    Path("unfolded.toml").write_text("auto = false")
    ours = {
        "foldlog": foldlog(args, mock, "log.db"),
        "foldlog, store in memory": foldlog(args, mock, ":memory:"),
        "foldlog, folding nothing": foldlog(args, mock, "unfolded.db", "--config", "unfolded.toml", "--window=1000000"),
    }
    servers = ours | (peers(args.peers, mock) if args.peers else {})
    ports = {"direct": mock.port} | {name: (await server.start()).port for name, server in servers.items()}
    for server in servers.values():
        await server.settle()
    readers = {name: files_in(args.text) if args.text else file_text for name in ports}
    sent = {}

    async def in_turns(steps: int) -> dict[str, list[float]]:
        agents = {name: Agent(MEGABYTE, read_file=readers[name]) for name in ports}
        times: dict[str, list[float]] = {name: [] for name in ports}
        for _, (name, port) in itertools.product(range(steps), ports.items()):
            times[name].append(await agents[name].step(port))
            sent[name] = mock.last_bytes
            # What a proxy does after its reply is not to slow the next one down.
            await asyncio.sleep(0.05)
        return times

    times = await in_turns(warm_up + rounds)
    last_sent = dict(sent)
    later_firsts = [await in_turns(1) for _ in range(later_agents)]
    direct = statistics.median(times.pop("direct")[warm_up:])
    print(f"direct: {direct:.1f} ms to the first content. Each proxy adds, in ms:")
    print(f"{'':26}{'step':>8}{'p90':>8}{'first request':>15}{'of a later agent':>18}{'bytes sent on':>15}")
    rows = {}
    for name, taken in times.items():
        steps = [one - direct for one in taken[warm_up:]]
        later_first = statistics.median(firsts[name][0] for firsts in later_firsts) - direct
        step, p90, first = statistics.median(steps), statistics.quantiles(steps, n=10)[-1], taken[0] - direct
        print(f"{name:26}{step:8.1f}{p90:8.1f}{first:15.1f}{later_first:18.1f}{last_sent[name]:15,}")
        rows[name] = (step, first, later_first)
    if cliff := rows.get("CliffCompaction"):
        ratios = [own / theirs for own, theirs in zip(rows["foldlog"], cliff, strict=True)]
        print(
            "foldlog over CliffCompaction: step {:.2f}, first request {:.2f}, of a later agent {:.2f}".format(*ratios)
        )
    assert not any(server.failures() for server in ours.values())


async def warm_proxy(args: argparse.Namespace, mock: Mock) -> Server:
    """A proxy on a new SQLite file, which has loaded all that it loads once."""
    proxy = await foldlog(args, mock, f"{secrets.token_hex(4)}.db").start()
    await Agent(MEGABYTE).step(proxy.port)
    await proxy.settle()
    return proxy


async def large(args: argparse.Namespace) -> None:
    mock = await Mock(lambda: asyncio.sleep(0)).start()
    used = []
    for megabytes in 10, 60:
        proxy = await warm_proxy(args, mock)
        before = proxy.cpu_milliseconds()
        await Agent(megabytes * MEGABYTE * 95 // 100).step(proxy.port)
        used.append(await proxy.settle() - before)
        print(f"{megabytes} MB: {used[-1]:.0f} ms of CPU; sends {mock.last_bytes:,} B")
        assert not proxy.failures(), proxy.failures()[0]
    print(f"ratio: {used[1] / used[0]:.1f}")


async def chats(args: argparse.Namespace) -> None:
    mock = await Mock(lambda: asyncio.sleep(0)).start()
    sample, clients = 300, [Client() for _ in range(4)]
    examples: list[Json] = [{"role": "user", "content": "Sort: it is broken."}, {"role": "assistant", "content": "bug"}]
    conversation = f"session-id: {secrets.token_hex(16)}\r\n"

    async def chat(client: Client, port: int) -> None:
        words = [f"Question {random.getrandbits(64)}", "An answer.", "And then?"]
        roles = "user", "assistant", "user"
        await client.post(
            port, encode([{"role": role, "content": text} for role, text in zip(roles, words, strict=True)])
        )

    async def ticket(client: Client, port: int) -> None:
        question = {"role": "user", "content": f"Sort: ticket {random.getrandbits(64)}"}
        await client.post(port, encode([*examples, question]), conversation)

    for ask, counts, senders in (chat, (4000, args.chats), clients), (ticket, (1000,), clients[:1]):
        busy, made = await warm_proxy(args, mock), 0
        for count in counts:
            while made < count:
                await asyncio.gather(*(ask(client, busy.port) for client in senders))
                made += len(senders)
            # The two are measured in turns, so that other work on the machine weighs on both.
            new = await warm_proxy(args, mock)
            before = new.cpu_milliseconds(), busy.cpu_milliseconds()
            for proxy in [new, busy] * sample:
                await ask(clients[0], proxy.port)
            few, many = (new.cpu_milliseconds() - before[0]) / sample, (busy.cpu_milliseconds() - before[1]) / sample
            print(f"a {ask.__name__}: {few:.2f} ms of CPU at first, {many:.2f} ms after {made:,}", end="; ")
            print(f"ratio {many / few:.2f}; peak memory {busy.peak_megabytes()} MB")
        assert not busy.failures(), busy.failures()[0]


async def bodies(args: argparse.Namespace) -> None:
    size = args.body_megabytes * MEGABYTE
    mock = await Mock(lambda: asyncio.sleep(0)).start()
    ask: list[Json] = [{"role": "user", "content": "Read the files."}]
    short, last = ask + exchange(new_call(), "Done."), exchange(new_call(), "Done.")
    said: list[Json] = [{"role": role, "content": "Yes."} for role in ("assistant", "user")]

    def text() -> str:
        return file_text() * int(size * 95 // 100 // FILE_BYTES)

    shapes: dict[str, Callable[[], bytes]] = {
        "an agent's history": lambda: encode(Agent(size * 95 // 100).history),
        "one old result": lambda: encode(ask + exchange(new_call(), text()) + last),
        "one unread result": lambda: encode(ask + exchange(new_call(), text())),
        "one message of the user's": lambda: encode([{"role": "user", "content": text()}, *last]),
        "one word": lambda: encode(ask + exchange(new_call(), "a" * size)),
        "a field of text": lambda: encode(short, x=text()),
        "a field of numbers": lambda: encode(short, x=[0] * (size // 2)),
        "a call of numbers": lambda: encode(ask + exchange(new_call(x=[0] * (size // 2)), "Done.")),
        "tiny messages": lambda: encode(ask + said * (size // 72)),
        "short messages": lambda: encode(
            ask + [{**one, "content": file_text()[:600]} for one in said] * (size // 1300)
        ),
    }
    for name, make in shapes.items():
        proxy, body = await warm_proxy(args, mock), make()
        memory, cpu = proxy.peak_megabytes(), proxy.cpu_milliseconds()
        await Client().post(proxy.port, gzip.compress(body, 1), "content-encoding: gzip\r\n")
        cpu, added = await proxy.settle() - cpu, proxy.peak_megabytes() - memory
        print(
            f"{name}, {len(body) >> 20} MB: adds {added} MB to {memory}, {(added << 20) / len(body):.1f} times", end=""
        )
        print(f" its size; {cpu:.0f} ms of CPU; sends {mock.last_bytes:,} B")
        Server.stop_all()


async def streams(args: argparse.Namespace) -> None:
    count, steps, keys = 1000, 3, 100
    # No reply ends until all have begun.
    mock = await Mock(asyncio.Barrier(count).wait).start()
    proxy = await foldlog(args, mock, "log.db").start()

    async def work(agent: Agent) -> None:
        for _ in range(steps):
            await agent.step(proxy.port)

    agents = [Agent(args.stream_bytes, f"{KEY}-{number % keys}") for number in range(count)]
    start = time.perf_counter()
    await asyncio.wait_for(asyncio.gather(*map(work, agents)), 600)
    print(f"{count} streams open at once, {steps} times: {time.perf_counter() - start:.1f} s, none failed")
    print(f"{len(proxy.failures())} were not folded or not logged; peak memory {proxy.peak_megabytes()} MB")
    assert not proxy.failures(), proxy.failures()[0]


async def kills(args: argparse.Namespace) -> None:
    store, count, steps, window = os.environ["FOLDLOG_POSTGRES"], 8, 200, 20_000
    mock = await Mock(lambda: asyncio.sleep(0.1), window).start()
    proxies = [await foldlog(args, mock, store, f"--window={window}").start() for _ in range(2)]
    killed = broken = 0

    async def work(agent: Agent) -> None:
        nonlocal broken
        while len(agent.history) <= 2 * steps:
            try:
                await agent.step(random.choice(proxies).port)
            except ConnectionRefusedError:
                pass
            except (OSError, asyncio.IncompleteReadError):
                broken += 1

    working = asyncio.gather(*(work(Agent()) for _ in range(count)))
    while not (await asyncio.wait([working], timeout=random.uniform(0.3, 1.5)))[0]:
        proxies[1].process.kill()
        proxies[1].process.wait()
        killed += 1
        await proxies[1].start()
    await working
    failures = [line for proxy in proxies for line in proxy.failures()]
    print(f"{count} agents finished {steps} steps each; {killed} kills broke {broken} requests, which were sent again")
    print(f"{mock.overflows} overflows; {len(failures)} were not folded or not logged", *failures[:3], sep="\n")
    verify = await asyncio.create_subprocess_exec(args.foldlog, "verify", "--store", store)
    assert await verify.wait() == 0


def main() -> None:
    runs = {run.__name__: run for run in (latency, large, chats, bodies, streams, kills)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", nargs="*", default=list(runs), metavar="RUN")
    parser.add_argument("--foldlog", default="target/release/foldlog", type=os.path.abspath)
    parser.add_argument("--peers", type=os.path.abspath, metavar="FOLDER")
    parser.add_argument("--stream-bytes", default=100_000, type=int, help="the history of each of the 1,000 streams")
    parser.add_argument("--chats", default=100_000, type=int, help="how many short chats come before the last sample")
    parser.add_argument("--body-megabytes", default=60, type=int, help="the size of each of the large bodies")
    parser.add_argument("--text", type=os.path.abspath, metavar="FOLDER", help="real files for the agents of latency")
    args = parser.parse_args()
    if unknown := set(args.runs) - set(runs):
        parser.error(f"no such run: {', '.join(unknown)}")
    if "kills" in args.runs and "FOLDLOG_POSTGRES" not in os.environ:
        parser.error("kills needs a database: start this under .ci/postgres")
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    for name in args.runs:
        print(f"== {name}, at a load of {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores", flush=True)
        random.seed(1)
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            try:
                asyncio.run(runs[name](args))
            finally:
                Server.stop_all()
                os.chdir("/")


if __name__ == "__main__":
    main()
