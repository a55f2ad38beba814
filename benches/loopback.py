"""What the scripts that run `foldlog serve` against a mock on loopback have in common."""

import http.server
import json
import socket
import subprocess
import time
from pathlib import Path
from typing import Any

Json = dict[str, Any]

BYTES_PER_TOKEN = 4


def encode(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False).encode(errors="replace")


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def serve(
    foldlog: str, port: int, mock: http.server.HTTPServer, home: Path, store: str, window: int
) -> subprocess.Popen[bytes]:
    """Starts a proxy, and returns once it listens. It logs to `PORT.log` in its home."""
    flags = [f"--listen=127.0.0.1:{port}", f"--upstream=http://127.0.0.1:{mock.server_port}"]
    flags += [f"--store={store}", f"--window={window}"]
    log = home / f"{port}.log"
    with log.open("a") as output:
        proxy = subprocess.Popen([foldlog, "serve", *flags], env={"HOME": str(home)}, stdout=output, stderr=output)
    while not is_listening(port):
        if proxy.poll() is not None:
            raise RuntimeError(f"the proxy did not start: {log.read_text()[-1000:]}")
        time.sleep(0.05)
    return proxy
