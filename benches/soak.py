#!/usr/bin/env python3
"""A long run of two proxies on one PostgreSQL, with mixed traffic, kills and restarts of the database.

    benches/soak.py [--foldlog PATH] [--minutes 60] [--rate 2]

It needs Linux, Python 3.11 and PostgreSQL's programs, and starts its own database and mock provider on loopback.
One proxy is killed again and again. The other runs throughout, and its memory is watched. It exits with 1 unless:

- every request succeeds, at once or when it is sent again;
- each request that the provider accepts pairs its calls, has its client's latest words and has nobody else's;
- memory is flat, and the metrics have no series for each credential;
- every log verifies.
"""

import argparse
import contextlib
import http.client
import http.server
import itertools
import json
import os
import random
import re
import secrets
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from loopback import BYTES_PER_TOKEN, Json, encode, free_port, serve

WINDOW = 16_000
WORDS = ["the", "river", "stone", "garden", "light", "north", "table", "paper", "cloud", "market", "and", "of"]
TOOLS = [{"name": "read", "description": "Reads a file.", "input_schema": {"type": "object", "properties": {}}}]
# Few keys, so that conversations of one tenant run side by side.
KEYS = ["made-up-key-1", "made-up-key-2"]
# Long enough that a kill often finds a reply under way.
REPLY_SECONDS = 0.5
# How often a request is sent, to the proxies in turn. The vendors' libraries make three attempts too.
ATTEMPTS = 3
# A proxy keeps a conversation for 15 minutes after its last request, so its memory rises for longer than that.
SETTLING_SECONDS = 20 * 60
# The median memory of the last third of the settled time may be this much above that of the first third.
FLAT_GROWTH = 1.1
# Shorter thirds than this say more about chance than about a leak.
LEAST_THIRD_SECONDS = 5 * 60


class Findings:
    """What all threads count, and the checks that have failed."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.counts: Counter[str] = Counter()
        self.failures: Counter[str] = Counter()

    def count(self, what: str) -> None:
        with self.lock:
            self.counts[what] += 1

    def require(self, holds: object, failure: str) -> None:
        if not holds:
            with self.lock:
                self.failures[failure] += 1


FINDINGS = Findings()


class Database:
    """A PostgreSQL server in a folder of its own. It refuses to run as root."""

    def __init__(self, programs: Path, folder: Path) -> None:
        self.programs, self.folder, self.port = programs, folder, free_port()
        self.user = "postgres" if os.getuid() == 0 else None
        password = secrets.token_hex(12)
        self.url = f"postgres://foldlog:{password}@127.0.0.1:{self.port}/postgres"
        (folder / "password").write_text(password)
        if self.user:
            shutil.chown(folder, self.user)
        flags = ["-Ddata", "-Ufoldlog", "-Apassword", "--pwfile=password", "-EUTF8", "--locale=C", "--no-sync"]
        if self.spawn("initdb", *flags).wait() != 0:
            raise RuntimeError((folder / "log").read_text())
        self.start()

    def spawn(self, program: str, *flags: str) -> subprocess.Popen[bytes]:
        with (self.folder / "log").open("a") as log:
            command = [str(self.programs / program), *flags]
            return subprocess.Popen(command, cwd=self.folder, user=self.user, stdout=log, stderr=log)

    def start(self) -> None:
        address = ["-h127.0.0.1", f"-p{self.port}"]
        self.server = self.spawn("postgres", "-Ddata", "-k", "", *address)
        while self.spawn("pg_isready", "-Ufoldlog", "-dpostgres", *address).wait() != 0:
            if self.server.poll() is not None:
                raise RuntimeError((self.folder / "log").read_text()[-1000:])
            time.sleep(0.2)

    def stop(self, how: signal.Signals = signal.SIGINT) -> None:
        """After SIGQUIT the server has to recover from its WAL, as after a crash."""
        self.server.send_signal(how)
        self.server.wait()


def prose(size: int) -> str:
    return " ".join(random.choices(WORDS, k=size // 6))


def blocks_of(message: Json, kind: str) -> list[Json]:
    content = message["content"]
    return [block for block in content if block["type"] == kind] if isinstance(content, list) else []


class Provider(http.server.BaseHTTPRequestHandler):
    """Speaks Anthropic's form and Chat Completions. Headers tell it whose request it has, and what that must hold."""

    def do_POST(self) -> None:
        length = int(self.headers["content-length"])
        body = self.rfile.read(length)
        # A proxy may be killed while it sends, or before it has read the answer.
        if len(body) == length:
            with contextlib.suppress(ConnectionError):
                self.answer(body.decode())

    def answer(self, body: str) -> None:
        request, tokens, speaker = json.loads(body), len(body) // BYTES_PER_TOKEN, self.headers["x-soak-speaker"]
        is_summary = "x-foldlog-purpose" in self.headers
        if tokens > WINDOW:
            FINDINGS.count("overflows, which the proxy had to mend")
            error = {"message": f"prompt is too long: {tokens} tokens > {WINDOW} maximum"}
            return self.send(400, "application/json", encode({"error": error}))
        FINDINGS.require(set(re.findall(r"speaker-[0-9a-f]{12}", body)) <= {speaker}, "a request had another's text")
        FINDINGS.require(is_summary or self.headers["x-soak-latest"] in body, "a request lacked the latest words")
        for before, after in itertools.pairwise([*request["messages"], {"content": ""}]):
            calls, results = blocks_of(before, "tool_use"), blocks_of(after, "tool_result")
            are_paired = [call["id"] for call in calls] == [result["tool_use_id"] for result in results]
            FINDINGS.require(are_paired, "a request had a call and a result that were not paired")

        text = f"{speaker} {prose(600)}"
        if self.path.endswith("/completions"):
            choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
            reply = {"choices": [choice], "usage": {"prompt_tokens": tokens, "completion_tokens": 150}}
            return self.send(200, "application/json", b"", encode(reply))
        tools = [tool["name"] for tool in request.get("tools", [])]
        if is_summary or "recall_search" in tools:
            FINDINGS.count("summaries" if is_summary else "folded requests")
        content: list[Json] = [{"type": "text", "text": text}]
        if tools and not is_summary and random.random() < 0.85:
            recalls = "recall_search" in tools and random.random() < 0.1
            name, arguments = ("recall_search", {"query": "river"}) if recalls else ("read", {})
            content.append(
                {"type": "tool_use", "id": f"toolu_{secrets.token_hex(12)}", "name": name, "input": arguments}
            )
        self.send_message(content, {"input_tokens": tokens, "output_tokens": 150}, request.get("stream", False))

    def send_message(self, content: list[Json], usage: Json, streams: bool) -> None:
        stop = {"stop_reason": "tool_use" if content[-1]["type"] == "tool_use" else "end_turn"}
        message = {"type": "message", "role": "assistant", "content": [], "usage": usage}
        if not streams:
            return self.send(200, "application/json", b"", encode(message | stop | {"content": content}))
        events: list[Json] = [{"type": "message_start", "message": message}]
        for index, block in enumerate(content):
            events.append({"type": "content_block_start", "index": index, "content_block": block})
            events.append({"type": "content_block_stop", "index": index})
        events += [{"type": "message_delta", "delta": stop, "usage": usage}, {"type": "message_stop"}]
        lines = [b"event: %s\ndata: %s\n\n" % (event["type"].encode(), encode(event)) for event in events]
        self.send(200, "text/event-stream", b"".join(lines[:2]), b"".join(lines[2:]))

    def send(self, status: int, kind: str, start: bytes, rest: bytes = b"") -> None:
        head = f"HTTP/1.0 {status} -\r\ncontent-type: {kind}\r\ncontent-length: {len(start + rest)}\r\n\r\n"
        self.wfile.write(head.encode() + start)
        time.sleep(REPLY_SECONDS if rest else 0)
        self.wfile.write(rest)


class Client:
    """One conversation. All of its text names its speaker."""

    def __init__(self, ports: list[int]) -> None:
        self.ports, self.key = ports, random.choice(KEYS)
        self.speaker, self.latest = f"speaker-{secrets.token_hex(6)}", ""

    def words(self, size: int) -> str:
        self.latest = secrets.token_hex(6)
        return f"{self.speaker} {self.latest} {prose(size)}"

    def question(self) -> Json:
        return {"role": "user", "content": self.words(200)}

    def ask(self, path: str, **fields: object) -> Json:
        """The reply. Raises `ConnectionError` if no attempt gets one."""
        body = encode({"model": "claude-sonnet-4-6", "max_tokens": 1000, **fields})
        FINDINGS.count("requests")
        for port in itertools.islice(itertools.cycle(random.sample(self.ports, len(self.ports))), ATTEMPTS):
            try:
                return self.post(port, path, body)
            except (OSError, http.client.HTTPException) as error:
                failure = str(error) if type(error) is ConnectionError else type(error).__name__
            FINDINGS.count(f"attempts that failed at proxy {self.ports.index(port) + 1}: {failure}")
            time.sleep(0.5)
        raise ConnectionError(failure)

    def post(self, port: int, path: str, body: bytes) -> Json:
        headers = {"x-api-key": self.key, "x-soak-speaker": self.speaker, "x-soak-latest": self.latest}
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
            connection.request("POST", path, body, headers | {"content-type": "application/json"})
            answer = connection.getresponse()
            text = answer.read().decode()
        if answer.status != 200:
            raise ConnectionError(f"status {answer.status}")
        if answer.getheader("content-type") == "application/json":
            whole = json.loads(text)
            content = whole["choices"][0]["message"]["content"] if "choices" in whole else whole["content"]
        else:
            events = [json.loads(line[5:]) for line in text.splitlines() if line.startswith("data:")]
            if not events or events[-1]["type"] != "message_stop":
                raise ConnectionError("a stream broke off")
            content = [event["content_block"] for event in events if "content_block" in event]
        FINDINGS.require(self.speaker in text and "recall_search" not in text, "a reply was not for its client")
        return {"role": "assistant", "content": content}


def agent(client: Client, has_clock: bool = False) -> Iterator[None]:
    """Reads several windows of files. Now and then it asks for a reply again, or for a title with no tools."""
    history, streams = [client.question()], random.random() < 0.8
    for _ in range(random.randint(10, 60)):
        system = f"You are an agent. It is {time.ctime()}." if has_clock else "You are an agent."
        reply = client.ask("/v1/messages", system=system, tools=TOOLS, messages=history, stream=streams)
        yield
        if random.random() < 0.05:
            continue
        calls = blocks_of(reply, "tool_use")
        if not calls and random.random() < 0.3:
            client.ask("/v1/messages", system=system, messages=[*history, reply, client.question()])
            yield
        results = [{"type": "tool_result", "tool_use_id": call["id"], "content": client.words(4000)} for call in calls]
        history += [reply, {"role": "user", "content": results} if results else client.question()]


def agent_with_a_clock(client: Client) -> Iterator[None]:
    return agent(client, has_clock=True)


def sliding_chat(client: Client) -> Iterator[None]:
    history: list[Json] = []
    for _ in range(random.randint(5, 40)):
        history = [*history[-20:], client.question()]
        history.append(client.ask("/v1/chat/completions", messages=history))
        yield


def visitor(client: Client) -> Iterator[None]:
    """Has a credential that is never seen again, as a login has after each refresh."""
    client.key, history = f"made-up-key-{secrets.token_hex(8)}", []
    FINDINGS.count("credentials that were used for one conversation")
    for _ in range(random.randint(1, 3)):
        history.append(client.question())
        history.append(client.ask("/v1/messages", messages=history))
        yield


Kind = Callable[[Client], Iterator[None]]
# What runs side by side.
TRAFFIC: list[Kind] = [agent, agent, agent, agent_with_a_clock, sliding_chat, visitor]


def converse(kind: Kind, ports: list[int], seconds_per_request: float, done: threading.Event) -> None:
    while True:
        try:
            for _ in kind(Client(ports)):
                if done.wait(random.uniform(0, 2) * max(0, seconds_per_request - REPLY_SECONDS)):
                    return
        except ConnectionError as error:
            FINDINGS.require(False, f"a request failed {ATTEMPTS} times, at last with {error}")
            if done.is_set():
                return


def megabytes(process: subprocess.Popen[bytes]) -> float:
    """The memory that it has allocated, without the pages of its program."""
    resident = re.search(r"RssAnon:\s*(\d+) kB", Path(f"/proc/{process.pid}/status").read_text())
    if resident is None:
        raise RuntimeError("the proxy that is never killed has died")
    return int(resident[1]) / 1024


def judge_memory(samples: list[tuple[float, float]]) -> None:
    """Each sample is a time in seconds, and the megabytes then."""
    third = (samples[-1][0] - SETTLING_SECONDS) / 3
    if third < LEAST_THIRD_SECONDS:
        least = (SETTLING_SECONDS + 3 * LEAST_THIRD_SECONDS) // 60
        print(f"memory: {samples[-1][1]:.0f} MB at the end. Not judged, since that takes over {least} minutes.")
        return
    first = statistics.median(size for at, size in samples if 0 <= at - SETTLING_SECONDS < third)
    last = statistics.median(size for at, size in samples if at - SETTLING_SECONDS >= 2 * third)
    print(f"memory: {first:.1f} MB once it had settled, and {last:.1f} MB at the end")
    FINDINGS.require(last <= FLAT_GROWTH * first, "memory grew")


def judge_metrics(port: int) -> None:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"http://127.0.0.1:{port}/foldlog/metrics") as answer:
        series = [line for line in answer.read().decode().splitlines() if line.startswith("foldlog")]
    print(f"metrics: {len(series)} series")
    FINDINGS.require(
        len(set(re.findall(r'tenant="(.*?)"', "".join(series)))) == 1, "credentials do not share one label"
    )


def judge_logs(foldlog: str, url: str) -> None:
    verify = subprocess.run([foldlog, "verify", "--store", url], capture_output=True, text=True, check=False)
    print("verify:", *verify.stdout.splitlines()[-1:], verify.stderr[-2000:])
    FINDINGS.require(verify.returncode == 0, "a log does not verify")
    listed = subprocess.run([foldlog, "sessions", "--json", "--store", url], capture_output=True, check=True)
    FINDINGS.require(json.loads(listed.stdout), "nothing was stored")


def soak(args: argparse.Namespace, stack: contextlib.ExitStack) -> None:
    home, data = (Path(stack.enter_context(tempfile.TemporaryDirectory())) for _ in range(2))
    database = Database(args.postgres, data)
    stack.callback(database.stop)
    provider = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Provider)
    threading.Thread(target=provider.serve_forever, daemon=True).start()
    ports: list[int] = []
    proxies: list[subprocess.Popen[bytes]] = []
    for number in range(2):
        ports.append(free_port())
        proxies.append(serve(args.foldlog, ports[number], provider, home, database.url, WINDOW))
        stack.callback(lambda number: proxies[number].kill(), number)

    def kill_a_proxy() -> None:
        FINDINGS.require(proxies[1].poll() is None, "a proxy died by itself")
        proxies[1].kill()
        proxies[1].wait()
        proxies[1] = serve(args.foldlog, ports[1], provider, home, database.url, WINDOW)
        FINDINGS.count("kills of proxy 2")

    def restart_the_database() -> None:
        database.stop(random.choice([signal.SIGINT, signal.SIGQUIT]))
        time.sleep(random.uniform(0, 8))
        database.start()
        FINDINGS.count("restarts of the database")

    began, done, samples = time.monotonic(), threading.Event(), []
    with ThreadPoolExecutor(len(TRAFFIC)) as pool:
        clients = [pool.submit(converse, kind, ports, len(TRAFFIC) / args.rate, done) for kind in TRAFFIC]
        try:
            for fault in itertools.cycle([kill_a_proxy, restart_the_database]):
                time.sleep(args.fault_every)
                samples.append((time.monotonic() - began, megabytes(proxies[0])))
                at, size = samples[-1]
                print(f"{at / 60:5.1f} min: {FINDINGS.counts['requests']} requests, {size:.1f} MB", flush=True)
                if at >= 60 * args.minutes:
                    break
                fault()
        finally:
            done.set()
    for client in clients:
        client.result()

    judge_memory(samples)
    judge_metrics(ports[0])
    for proxy, port in zip(proxies, ports, strict=True):
        proxy.terminate()
        FINDINGS.require(proxy.wait() == 0, "a proxy did not stop cleanly")
        FINDINGS.require("panicked" not in (home / f"{port}.log").read_text(), "a proxy panicked")
    judge_logs(args.foldlog, database.url)
    FINDINGS.require(FINDINGS.counts["folded requests"], "nothing was folded")


def main() -> None:
    installed = sorted(Path("/usr/lib/postgresql").glob("*/bin"))
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--foldlog", default="target/release/foldlog", type=os.path.abspath)
    parser.add_argument("--minutes", default=60, type=float)
    parser.add_argument("--rate", default=2, type=float, help="requests a second, up to 12")
    parser.add_argument("--fault-every", default=20, type=float, metavar="SECONDS")
    parser.add_argument("--postgres", default=installed[-1] if installed else None, type=Path, metavar="FOLDER")
    args = parser.parse_args()
    if args.postgres is None:
        parser.error("name the folder of PostgreSQL's programs with --postgres")
    if min(args.minutes, args.rate, args.fault_every) <= 0:
        parser.error("--minutes, --rate and --fault-every must be above 0")
    # Exiting stops the database and the proxies.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    began = time.monotonic()
    with contextlib.ExitStack() as stack:
        soak(args, stack)
    print(f"processor time, in all: {sum(os.times()[:4]) / (time.monotonic() - began):.0%} of one core")
    for what, count in sorted(FINDINGS.counts.items()):
        print(f"{count:7,}  {what}")
    for failure, count in FINDINGS.failures.items():
        print(f"FAILED ({count}): {failure}")
    sys.exit(1 if FINDINGS.failures else 0)


if __name__ == "__main__":
    main()
