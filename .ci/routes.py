"""Checks with the real agents that a request under `foldlog run` goes where it would have gone.

Each row of the table is one way of naming a destination. The agent is started alone and then under `run`, and its
first request must reach the same host and path, with the same key and the same fields. One mock stands for every
host: it is the HTTPS proxy of a company that inspects TLS, so each row also tests the agent's network variables.

    unshare -rn sh -c 'ip link set lo up && python3 .ci/routes.py target/debug/foldlog [--all] [WORD...]'

Without --all, only the quick rows run. Words choose the rows that have one of them in their name.
"""

import contextlib
import json
import os
import queue
import re
import signal
import ssl
import subprocess
import sys
import tempfile
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

KEY = "made-up-key"
WAIT_SECONDS = 90
STEP_PATH = re.compile(r"(/messages|/completions|/responses|enerateContent|awPredict|/invoke[a-z-]*)(\?|$)")
KEY_HEADERS = ["authorization", "x-api-key", "api-key", "x-goog-api-key"]
# Claude Code sends `diagnostics` only when it has no base URL. pi is refused its `thread`, which could not be folded.
ONLY_DIRECT = {"diagnostics", "thread"}
NEW_CERTIFICATE = [
    "openssl",
    "req",
    "-x509",
    "-newkey",
    "ec",
    "-pkeyopt",
    "ec_paramgen_curve:prime256v1",
    "-nodes",
    "-days",
    "2",
]


@dataclass
class Row:
    """In any text of a row, MOCK stands for the mock's own URL and HOME for the scratch home."""

    name: str
    command: str
    env: dict[str, str] = field(default_factory=dict)
    files: dict[str, object] = field(default_factory=dict)
    quick: bool = False
    # False for a route that `run` cannot be sure of, and must leave to the agent.
    proxied: bool = True


@dataclass
class Step:
    url: str
    keys: list[str]
    fields: list[str]
    sender: str = field(compare=False)


# Keeps the agents from updating themselves and from reporting home.
COMMON = dict.fromkeys(
    [
        "DISABLE_TELEMETRY",
        "DISABLE_AUTOUPDATER",
        "PI_OFFLINE",
        "OPENCODE_DISABLE_MODELS_FETCH",
        "OPENCODE_DISABLE_DEFAULT_PLUGINS",
        "OPENCODE_DISABLE_LSP_DOWNLOAD",
    ],
    "1",
) | {"GEMINI_CLI_TRUST_WORKSPACE": "true", "npm_config_offline": "true", "AWS_EC2_METADATA_DISABLED": "true"}
GATEWAY = "https://gateway.test/llm"
AWS_KEYS = {"AWS_ACCESS_KEY_ID": "MADEUPID", "AWS_SECRET_ACCESS_KEY": KEY}


def claude_rows() -> list[Row]:
    run, key, named = "claude -p hello", {"ANTHROPIC_API_KEY": KEY}, {"env": {"ANTHROPIC_BASE_URL": GATEWAY}}
    bedrock = {"CLAUDE_CODE_USE_BEDROCK": "1", "AWS_REGION": "eu-west-1"}
    vertex = {"CLAUDE_CODE_USE_VERTEX": "1", "CLAUDE_CODE_SKIP_VERTEX_AUTH": "1", "ANTHROPIC_VERTEX_PROJECT_ID": "p"}
    foundry = {"CLAUDE_CODE_USE_FOUNDRY": "1", "ANTHROPIC_FOUNDRY_API_KEY": KEY}
    profile: dict[str, object] = {
        ".aws/config": f"[profile work]\nregion=ap-south-1\naws_access_key_id=WORKID\naws_secret_access_key={KEY}",
        ".claude/settings.json": {"env": {"CLAUDE_CODE_USE_BEDROCK": "1", "AWS_PROFILE": "work"}},
    }
    return [
        Row("claude, by default", run, key),
        Row("claude, a variable", run, key | named["env"]),
        Row("claude, a local server", run, key | {"ANTHROPIC_BASE_URL": "MOCK/local"}),
        Row("claude, the user's settings", run, key | {"ANTHROPIC_BASE_URL": "MOCK"}, {".claude/settings.json": named}),
        Row("claude, the project's settings", run, key, {"project/.claude/settings.json": named}),
        Row("claude, --settings", run + " --settings HOME/own.json", key, {"own.json": named}),
        Row("claude, Bedrock with keys", run, bedrock | AWS_KEYS),
        Row("claude, Bedrock with a token", run, bedrock | {"AWS_BEARER_TOKEN_BEDROCK": KEY}),
        Row("claude, Bedrock with a profile", run, {}, profile),
        Row("claude, Mantle", run, {"CLAUDE_CODE_USE_MANTLE": "1", "AWS_REGION": "us-east-1"} | AWS_KEYS),
        Row("claude, Vertex in a region", run, vertex | {"CLOUD_ML_REGION": "europe-west1"}),
        Row("claude, Vertex, global", run, vertex | {"CLOUD_ML_REGION": "global"}),
        Row("claude, Foundry by resource", run, foundry | {"ANTHROPIC_FOUNDRY_RESOURCE": "team"}),
        Row("claude, Foundry by URL", run, foundry | {"ANTHROPIC_FOUNDRY_BASE_URL": GATEWAY}),
    ]


def codex_rows() -> list[Row]:
    run, key = "codex exec hello", {"CODEX_API_KEY": KEY, "OWN_KEY": "made-up-own-key"}
    own = f'[model_providers.own]\nname = "own"\nbase_url = "{GATEWAY}"\nenv_key = "OWN_KEY"\n'
    azure = own.replace(GATEWAY, "https://team.openai.azure.com/openai") + 'query_params = { api-version = "preview" }'
    chosen, config = 'model_provider = "own"\n', ".codex/config.toml"
    return [
        Row("codex, by default", run, key),
        Row("codex, a variable that it ignores", run, key | {"OPENAI_BASE_URL": GATEWAY}),
        Row("codex, openai_base_url", run, key, {config: f'openai_base_url = "{GATEWAY}"'}),
        Row("codex, a provider", run, key, {config: chosen + own}),
        Row("codex, Azure", run, key, {config: chosen + azure}),
        Row("codex, a profile", run + " -p work", key, {".codex/work.config.toml": chosen + own}),
        Row(
            "codex, a profile's URL", run + " -p work", key, {".codex/work.config.toml": f'openai_base_url="{GATEWAY}"'}
        ),
        Row("codex, -c", f"codex exec -c openai_base_url={GATEWAY} hello", key),
    ]


def gemini_rows() -> list[Row]:
    def signed_in(method: str) -> dict[str, object]:
        return {".gemini/settings.json": {"security": {"auth": {"selectedType": method}}}}

    run, key, by_key = "gemini -m gemini-3-pro-preview -p hello", {"GEMINI_API_KEY": KEY}, signed_in("gemini-api-key")
    return [
        Row("gemini, by default", run, key, by_key, quick=True),
        Row("gemini, a variable", run, key | {"GOOGLE_GEMINI_BASE_URL": GATEWAY}, by_key),
        Row("gemini, .env", run, key, by_key | {"project/.env": f"GOOGLE_GEMINI_BASE_URL={GATEWAY}"}, quick=True),
        Row("gemini, Vertex with a key", run, {"GOOGLE_API_KEY": KEY}, signed_in("vertex-ai")),
        Row("gemini, no method chosen", run, key, proxied=False),
    ]


def pi_rows() -> list[Row]:
    own = {"baseUrl": GATEWAY, "api": "openai-completions", "apiKey": KEY, "models": [{"id": "m", "reasoning": True}]}

    def with_provider(name: str, provider: object) -> dict[str, object]:
        return {".pi/agent/models.json": {"providers": {name: provider}}}

    anthropic, key = "pi --provider anthropic --model claude-sonnet-4-6 -p hello", {"ANTHROPIC_API_KEY": KEY}
    run_own = "pi --provider own --model m -p hello"
    return [
        Row("pi, a built-in provider", anthropic, key),
        Row("pi, a built-in provider's URL", anthropic, key, with_provider("anthropic", {"baseUrl": GATEWAY})),
        Row("pi, a provider", run_own, {}, with_provider("own", own), quick=True),
        Row("pi, a URL's dialect", run_own, {}, with_provider("own", own | {"baseUrl": "https://api.deepseek.com"})),
        Row("pi, OpenAI", "pi --provider openai --model gpt-5 -p hello", {"OPENAI_API_KEY": KEY}),
    ]


def opencode_rows() -> list[Row]:
    own = {"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": GATEWAY, "apiKey": KEY}, "models": {"m": {}}}
    # With a title given, its first request is the step.
    run, config = "opencode run --title t hello", {"model": "own/m", "provider": {"own": own}}
    return [
        Row("opencode, a built-in provider", run + " -m anthropic/claude-sonnet-4-6", {"ANTHROPIC_API_KEY": KEY}),
        Row("opencode, the user's provider", run, {}, {".config/opencode/opencode.json": config}),
        Row("opencode, the project's provider", run, {}, {"project/opencode.json": config}),
        Row("opencode, a variable", run, {"OPENCODE_CONFIG_CONTENT": json.dumps(config)}),
    ]


ROWS = claude_rows() + codex_rows() + gemini_rows() + pi_rows() + opencode_rows()


class Mock(ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self, folder: Path) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.folder = folder
        self.steps: queue.Queue[Step] = queue.Queue()
        self.making_certificate = threading.Lock()
        self.openssl("-subj /CN=made-up-authority -keyout ca.key -out ca.pem")

    def openssl(self, arguments: str) -> None:
        subprocess.run(NEW_CERTIFICATE + arguments.split(), cwd=self.folder, check=True, capture_output=True)

    def tls_for(self, host: str) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        with self.making_certificate:
            self.openssl(
                "-subj /CN=mock -keyout host.key -out host.pem -CA ca.pem -CAkey ca.key "
                f"-addext subjectAltName=DNS:{host} -addext basicConstraints=CA:FALSE"
            )
            context.load_cert_chain(self.folder / "host.pem", self.folder / "host.key")
        return context

    def handle_error(self, request: object, client_address: object) -> None:
        """An agent is ended in the middle of its requests."""


class Handler(BaseHTTPRequestHandler):
    server: Mock

    def do_CONNECT(self) -> None:
        self.send_response(200)
        self.end_headers()
        tls = self.server.tls_for(self.path.split(":")[0])
        Handler(tls.wrap_socket(self.connection, server_side=True), self.client_address, self.server)

    def do_GET(self) -> None:
        self.send_error(426 if "upgrade" in self.headers else 404)

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        # Claude Code first tries several models at once, with no tools.
        if not STEP_PATH.search(self.path) or (
            body.startswith(b"{") and b'"tools"' not in body and "/invoke" in self.path
        ):
            return self.send_error(404)
        # A signature differs each time, so only its scope is compared.
        keys = [f"{name}: {self.headers[name].split(',')[0]}" for name in KEY_HEADERS if name in self.headers]
        fields = sorted(json.loads(body).keys() - ONLY_DIRECT) if body.startswith(b"{") else []
        sockets = subprocess.check_output(["ss", "-Htnp", f"sport = :{self.client_address[1]}"], text=True)
        sender = "foldlog" if '"foldlog' in sockets else "the agent"
        self.server.steps.put(
            Step(self.headers["host"] + self.path.removeprefix(self.server.url), keys, fields, sender)
        )
        self.rfile.read()

    def log_message(self, format: str, *arguments: object) -> None:
        pass


def first_step(row: Row, mock: Mock, prefix: list[str]) -> Step | str:
    """The agent's first request to a model, or else all that the agent printed."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:

        def fill(text: str) -> str:
            return text.replace("MOCK", mock.url).replace("HOME", home)

        for name, content in {"project/.git/HEAD": "ref: refs/heads/main", **row.files}.items():
            Path(home, name).parent.mkdir(parents=True, exist_ok=True)
            Path(home, name).write_text(fill(content if isinstance(content, str) else json.dumps(content)))
        authority = str(mock.folder / "ca.pem")
        env = {"PATH": os.environ["PATH"], "HOME": home, "TMPDIR": f"{home}/project/.git", "HTTPS_PROXY": mock.url}
        env |= {"NODE_EXTRA_CA_CERTS": authority, "CODEX_CA_CERTIFICATE": authority, **COMMON}
        env |= {name: fill(value) for name, value in row.env.items()}
        mock.steps = queue.Queue()
        output = Path(home, "output")
        agent = subprocess.Popen(
            prefix + fill(row.command).split(),
            cwd=f"{home}/project",
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=output.open("w"),
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        try:
            for _ in range(WAIT_SECONDS):
                with contextlib.suppress(queue.Empty):
                    return mock.steps.get(timeout=1)
                if agent.poll() is not None:
                    break
            return output.read_text()
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(agent.pid, signal.SIGKILL)
            agent.wait()


def main(foldlog: str, *arguments: str) -> int:
    words = [word for word in arguments if word != "--all"]
    rows = [row for row in ROWS if any(word in row.name for word in words or [""])]
    failures = 0
    with tempfile.TemporaryDirectory() as folder:
        mock = Mock(Path(folder))
        threading.Thread(target=mock.serve_forever, daemon=True).start()
        for row in rows if arguments else [row for row in rows if row.quick]:
            alone = first_step(row, mock, [])
            under_run = first_step(row, mock, [os.path.abspath(foldlog), "run", "--store", ":memory:", "--"])
            if isinstance(under_run, Step) and alone == under_run and (under_run.sender == "foldlog") == row.proxied:
                print(f"ok    {row.name}: {under_run.url}, sent by {under_run.sender}", flush=True)
            else:
                print(f"FAIL  {row.name}\n  alone: {alone}\n  under run: {under_run}", flush=True)
                failures += 1
    return 1 if failures or not rows else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
