#!/usr/bin/env python3
"""Measures `foldlog serve` against a mock of Anthropic's API on loopback. It needs Linux.

    benches/proxy.py latency [--peers FOLDER]    time added before the first byte, at 1 MB of history
    benches/proxy.py streams                     1,000 streams at once
    .ci/postgres benches/proxy.py kills          two proxies, one of them killed again and again

FOLDER has the programs `litellm` and `headroom`, as the `bin` of a virtual environment does.
"""

import argparse
import asyncio
import itertools
import json
import os
import random
import resource
import socket
import statistics
import subprocess
import tempfile
import time

MODEL = "claude-sonnet-4-6"
WORDS = "the river stone garden light north table paper cloud market seven window quiet bridge and of".split()
TOOL = {"name": "read", "description": "Reads a file.", "input_schema": {"type": "object", "properties": {}}}
# The peers are to call nothing but the mock.
QUIET = {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_TELEMETRY": "False",
    "HEADROOM_TELEMETRY": "off",
    "HEADROOM_UPDATE_CHECK": "off",
    "HF_HUB_OFFLINE": "1",
    "DO_NOT_TRACK": "1",
}


def text(size):
    lines = (" ".join(random.choices(WORDS, k=14)) for _ in range(size // 80 + 1))
    return "\n".join(lines)


def event(kind, **fields):
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n".encode()


def chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


async def read_head(reader):
    lines = (await reader.readuntil(b"\r\n\r\n")).decode().lower().split("\r\n")
    return lines[0], dict(line.split(": ", 1) for line in lines[1:] if line)


async def read_body(reader, headers):
    if "content-length" in headers or "transfer-encoding" not in headers:
        yield await reader.readexactly(int(headers.get("content-length", 0)))
        return
    while size := int(await reader.readline(), 16):
        yield (await reader.readexactly(size + 2))[:-2]
    await reader.readline()


class Mock:
    """Calls `read` in every reply, and parses no request. `pause` is awaited in the middle of each."""

    def __init__(self, pause=lambda: asyncio.sleep(0), window=float("inf")):
        self.pause, self.window = pause, window
        self.ids = itertools.count()
        self.overflows = 0

    async def start(self):
        self.server = await asyncio.start_server(self.serve, "127.0.0.1", 0, backlog=4096, limit=1 << 22)
        self.port = self.server.sockets[0].getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        return self

    async def serve(self, reader, writer):
        try:
            while True:
                _, headers = await read_head(reader)
                body = b"".join([part async for part in read_body(reader, headers)])
                await self.answer(writer, len(body) // 4, "x-foldlog-purpose" in headers)
        except (OSError, asyncio.IncompleteReadError, asyncio.CancelledError):
            writer.close()

    async def answer(self, writer, tokens, is_summary):
        if tokens > self.window:
            self.overflows += 1
            error = json.dumps({"error": {"message": f"prompt is too long: {tokens} tokens > {self.window} maximum"}})
            writer.write(f"HTTP/1.1 400 Bad Request\r\ncontent-length: {len(error)}\r\n\r\n{error}".encode())
            return
        usage = {"input_tokens": tokens, "output_tokens": 9}
        message = {"id": "msg", "type": "message", "role": "assistant", "model": MODEL, "content": [], "usage": usage}
        block = {"type": "tool_use", "id": f"toolu_{next(self.ids)}", "name": "read", "input": {}}
        if is_summary:
            block = {"type": "text", "text": "Files were read."}
        head = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
        writer.write(head + chunk(event("message_start", message=message)))
        await self.pause()
        end = event("content_block_start", index=0, content_block=block) + event("content_block_stop", index=0)
        end += event("message_delta", delta={"stop_reason": "end_turn" if is_summary else "tool_use"}, usage=usage)
        writer.write(chunk(end + event("message_stop")) + chunk(b""))


class Agent:
    def __init__(self, key="made-up-key", file_bytes=4000):
        self.key, self.file_bytes = key, file_bytes
        self.history = [{"role": "user", "content": "Read the files."}]
        self.connections = {}

    def add(self, call):
        result = {"type": "tool_result", "tool_use_id": call["id"], "content": text(self.file_bytes)}
        self.history += [{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]

    def fill(self, size):
        for step in range(size // self.file_bytes):
            self.add({"type": "tool_use", "id": f"toolu_old_{step}", "name": "read", "input": {}})
        return self

    async def step(self, port):
        """Takes a step, and returns the seconds until the first byte of the reply's body."""
        request = {"model": MODEL, "max_tokens": 1000, "stream": True, "tools": [TOOL], "messages": self.history}
        body = json.dumps(request, separators=(",", ":")).encode()
        head = (
            f"POST /v1/messages HTTP/1.1\r\nhost: 127.0.0.1:{port}\r\nx-api-key: {self.key}\r\n"
            f"anthropic-version: 2023-06-01\r\ncontent-type: application/json\r\ncontent-length: {len(body)}\r\n\r\n"
        )
        message = head.encode() + body
        reader, writer = self.connections.pop(port, (None, None))
        if reader is None or reader.at_eof():
            reader, writer = await asyncio.open_connection("127.0.0.1", port)
        start = time.perf_counter()
        writer.write(message)
        status, headers = await read_head(reader)
        first, reply = None, b""
        async for part in read_body(reader, headers):
            first = first or time.perf_counter()
            reply += part
        assert " 200 " in status and b"message_stop" in reply, (status, reply[:300])
        events = [json.loads(line[5:]) for line in reply.split(b"\n") if line.startswith(b"data:")]
        self.add(next(one["content_block"] for one in events if "content_block" in one))
        self.connections[port] = reader, writer
        return first - start


class Server:
    """A program that listens on `{port}`, with the current folder for its home."""

    started = []

    def __init__(self, *command):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.command = [word.replace("{port}", str(self.port)) for word in command]

    async def start(self):
        environment = {"PATH": os.environ["PATH"], "HOME": os.getcwd(), **QUIET}
        with open(f"{self.port}.log", "a") as log:
            self.process = subprocess.Popen(self.command, env=environment, stdout=log, stderr=log)
        Server.started.append(self.process)
        while self.process.poll() is None:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", self.port)) == 0:
                    return self
            await asyncio.sleep(0.02)
        raise RuntimeError(self.log())

    def log(self):
        with open(f"{self.port}.log") as log:
            return log.read()

    def failures(self):
        return sum(" WARN foldlog::proxy" in line for line in self.log().splitlines())

    def peak_megabytes(self):
        with open(f"/proc/{self.process.pid}/status") as status:
            return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) // 1024


def foldlog(args, mock, store, *flags):
    listen = ["--listen", "127.0.0.1:{port}"]
    return Server(args.foldlog, "serve", *listen, "--upstream", mock.url, "--store", store, *flags).start()


def peers(folder, mock):
    model = {"model": f"anthropic/{MODEL}", "api_base": mock.url, "api_key": "made-up-key"}
    with open("litellm.yaml", "w") as config:
        json.dump({"model_list": [{"model_name": MODEL, "litellm_params": model}]}, config)
    listen = ["--host", "127.0.0.1", "--port", "{port}"]
    return {
        "LiteLLM": Server(f"{folder}/litellm", *listen, "--config", "litellm.yaml"),
        "Headroom": Server(f"{folder}/headroom", "proxy", *listen, "--anthropic-api-url", mock.url),
    }


async def latency(args):
    mock = await Mock().start()
    ours = {"foldlog, SQLite": await foldlog(args, mock, "log.db"), "foldlog, memory": await foldlog(args, mock, ":memory:")}
    others = {name: await server.start() for name, server in (peers(args.peers, mock) if args.peers else {}).items()}
    servers = {"direct": mock, **ours, **others}
    agents = {name: Agent().fill(1_000_000) for name in servers}
    times = {name: [] for name in servers}
    warm_up = 3
    for _ in range(warm_up + 40):
        for name, server in servers.items():
            times[name].append(1000 * await agents[name].step(server.port))
            # What a proxy does after its reply is not to slow the next one down.
            await asyncio.sleep(0.1)
    direct = statistics.median(times.pop("direct")[warm_up:])
    print(f"direct: {direct:.1f} ms")
    for name, taken in times.items():
        deciles = statistics.quantiles(taken[warm_up:], n=10)
        print(f"{name}: adds {deciles[4] - direct:.1f} ms, p90 {deciles[8] - direct:.1f}; first request {taken[0]:.0f} ms")
    assert not any(server.failures() for server in ours.values())


async def streams(args):
    count, steps = 1000, 3
    barrier = asyncio.Barrier(count)
    mock = await Mock(barrier.wait).start()
    proxy = await foldlog(args, mock, "log.db")

    async def work(number):
        agent = Agent(f"made-up-key-{number % 100}").fill(20_000)
        agent.history[1]["content"].insert(0, {"type": "text", "text": f"This is agent {number}."})
        for _ in range(steps):
            await agent.step(proxy.port)

    start = time.perf_counter()
    await asyncio.wait_for(asyncio.gather(*map(work, range(count))), 600)
    print(f"{count} streams open at once, {steps} times: {time.perf_counter() - start:.1f} s, none failed")
    print(f"{proxy.failures()} passed through unfolded; peak memory {proxy.peak_megabytes()} MB")
    assert not proxy.failures()


async def kills(args):
    store, count, steps, window = os.environ["FOLDLOG_POSTGRES"], 8, 80, 20_000
    mock = await Mock(lambda: asyncio.sleep(0.1), window).start()
    proxies = [await foldlog(args, mock, store, "--window", str(window)) for _ in range(2)]
    killed = retries = 0

    async def work():
        nonlocal retries
        agent = Agent()
        while len(agent.history) <= 2 * steps:
            try:
                await agent.step(random.choice(proxies).port)
            except (OSError, ValueError, asyncio.IncompleteReadError):
                retries += 1

    working = asyncio.gather(*(work() for _ in range(count)))
    while not (await asyncio.wait([working], timeout=random.uniform(0.3, 1.5)))[0]:
        proxies[1].process.kill()
        proxies[1].process.wait()
        killed += 1
        await proxies[1].start()
    await working
    sessions = json.loads(subprocess.check_output([args.foldlog, "sessions", "--json", "--store", store]))
    print(f"{count} agents finished {steps} steps each, in {len(sessions)} sessions; {killed} kills, {retries} retries")
    print(f"{mock.overflows} overflows, {sum(proxy.failures() for proxy in proxies)} failures of a session")
    subprocess.run([args.foldlog, "verify", "--store", store], check=True)


def main():
    runs = {run.__name__: run for run in (latency, streams, kills)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", choices=runs)
    parser.add_argument("--foldlog", default="target/release/foldlog", type=os.path.abspath)
    parser.add_argument("--peers", type=os.path.abspath)
    args = parser.parse_args()
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    random.seed(1)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        try:
            asyncio.run(runs[args.run](args))
        finally:
            for process in Server.started:
                process.kill()
                process.wait()
    print(f"load average {os.getloadavg()[0]:.1f}, on {os.cpu_count()} cores")


if __name__ == "__main__":
    main()
