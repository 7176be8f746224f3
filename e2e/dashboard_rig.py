"""Starts the browser, routers and simulated workers for the dashboard's tests and pictures."""

import json
import os
import random
import re
import ssl
import subprocess
import tempfile
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import httpx
from playwright.sync_api import Browser, sync_playwright

from servers import WORK, Process, free_ports, http, spawn

PATIENCE_SECS = 90
KEY = "the-admin-kéy"
# A browser takes loopback for secure, and says less about a request to any other plain address.
PLAIN_HOST = "router.test"
WITH_EVENTS = ("--kv-events-config", '{"publisher":"zmq","endpoint":"tcp://*:0","replay_endpoint":"tcp://*:0"}')


@contextmanager
def chromium() -> Iterator[Browser]:
    hosts = f"MAP {PLAIN_HOST} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    flags = ["--no-proxy-server", f"--host-resolver-rules={hosts}", "--disable-lcd-text"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=os.environ["CHROMIUM"], args=flags)


@contextmanager
def warmpath(name: str, *arguments: str) -> Iterator[Process]:
    WORK.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory() as folder,
        spawn(f"dashboard-{name}", [os.environ["WARMPATH"], *arguments], {"TMPDIR": folder}) as process,
    ):
        yield process


def printed(process: Process, pattern: str) -> list[str]:
    """Wait until the process says how to end it, and return what it has printed of this pattern."""
    process.wait_until("ready", lambda: "Ctrl-C" in process.log.read_text(), PATIENCE_SECS)
    return re.findall(pattern, process.log.read_text())


def sim_workers(name: str, count: int, *flags: str) -> AbstractContextManager[Process]:
    return warmpath(name, "sim-worker", "--port", "0", "--workers", str(count), "--stream-interval", "8", *flags)


def listening(process: Process) -> list[str]:
    return printed(process, r"listening on (\S+)")


@contextmanager
def workers(name: str, count: int, *flags: str) -> Iterator[list[str]]:
    with sim_workers(name, count, *flags) as process:
        yield listening(process)


def words(seed: object, count: int) -> str:
    """Return text of one token a word."""
    vocabulary = ["air", "bank", "cat", "dog", "east", "fire", "gold", "hand", "ice", "job", "key", "land"]
    return " ".join(random.Random(str(seed)).choices(vocabulary, k=count))


@dataclass
class Served:
    worker: str
    prompt_tokens: int
    cached_tokens: int
    predicted_tokens: int


@dataclass
class Router:
    process: Process
    port: int

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    def call(self, path: str, body: dict[str, Any] | None = None, method: str = "POST") -> Any:
        headers = {b"Authorization": f"Bearer {KEY}".encode()}
        reply = http.request("GET" if body is None else method, self.url + path, json=body, headers=headers)
        return reply.raise_for_status().json()

    def await_workers(self, status: str, count: int) -> None:
        def reached() -> bool:
            overview = self.call("/warmpath/overview")
            found = sum(worker["status"] == status for worker in overview["workers"])
            return found == count and (count == 0 or overview["token_exact"])

        self.process.wait_until(f"listing {count} {status} workers", reached, PATIENCE_SECS)

    def divide(self, worker_urls: Sequence[str], canary: str) -> None:
        """Make the last worker a group of its own beside the group "old", and cordon the first."""
        ids = {worker["url"]: worker["id"] for worker in self.call("/workers")["workers"]}
        for url in worker_urls:
            labels = {"version": canary if url == worker_urls[-1] else "old"}
            self.call(f"/workers/{ids[url]}", {"labels": labels, "cordoned": url == worker_urls[0]}, "PATCH")
        self.call("/warmpath/split", {"label": "version", "weights": {"old": 70, canary: 30}}, "PUT")

    def chat(
        self,
        system: str,
        client: str = "tests",
        request_id: str = "",
        output_tokens: int = 8,
        tenant: str = "",
        priority: str = "",
    ) -> Served:
        messages = [{"role": "system", "content": system}, {"role": "user", "content": "Why?"}]
        body = {"messages": messages, "max_tokens": output_tokens, "ignore_eos": True}
        streamed = {"stream": True, "stream_options": {"include_usage": True}}
        headers = {b"x-client-id": client.encode(), b"x-request-id": request_id.encode()}
        headers |= {b"x-smg-tenant-id": tenant.encode(), b"x-smg-priority": priority.encode()}
        reply = http.post(f"{self.url}/v1/chat/completions", json=body | streamed, headers=headers).raise_for_status()
        usage = json.loads(re.findall(r"^data: (\{.*)", reply.text, re.MULTILINE)[-1])["usage"]
        cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens", 0)
        predicted = int(reply.headers["x-warmpath-matched-tokens"])
        return Served(reply.headers["x-warmpath-worker"], usage["prompt_tokens"], cached, predicted)

    @contextmanager
    def endless_stream(self, request_id: str) -> Iterator[Iterator[str]]:
        """Yield the rest of a reply that has begun."""
        body = {"prompt": "Count.", "max_tokens": 100_000, "ignore_eos": True, "stream": True}
        headers = {"x-request-id": request_id}
        with http.stream("POST", f"{self.url}/v1/completions", json=body, headers=headers) as reply:
            lines = reply.raise_for_status().iter_lines()
            next(lines)
            yield lines

    def experiment(self, control: str, candidate: str) -> Any:
        """Run a short experiment on conversations that a cache helps, and return its report."""
        settings = {"control": control, "candidate": candidate, "period_secs": 0.4, "washout_secs": 0.05, "pairs": 7}
        # A busy machine's stalls must not end it.
        guardrails = {"max_latency_ratio": 100, "max_share_drop": 1}
        path = "/warmpath/experiments/" + self.call("/warmpath/experiments", settings | guardrails)["id"]

        def converse(user: int) -> None:
            for topic in range(1000):
                for turn in range(1, 5):
                    self.chat(words((path, user, topic), 300 * turn))
                if self.call(path)["status"] != "running":
                    return

        with ThreadPoolExecutor() as pool:
            list(pool.map(converse, range(3)))
        return self.call(path)


@contextmanager
def router(name: str, worker_urls: Sequence[str], *flags: str, port: int = 0) -> Iterator[Router]:
    free, metrics = free_ports(2)
    port = port or free
    addresses = ["--host", "127.0.0.1", "--port", str(port)]
    addresses += ["--prometheus-host", "127.0.0.1", "--prometheus-port", str(metrics)]
    fleet = ["--worker-urls", *worker_urls] if worker_urls else []
    with warmpath(name, "serve", *addresses, "--debug-headers", *fleet, *flags) as process:
        started = Router(process, port)
        started.await_workers("healthy", len(worker_urls))
        yield started


@contextmanager
def large_fleet(count: int, *flags: str) -> Iterator[tuple[Router, list[str]]]:
    """Yield a router with that many workers, and the URLs of the three among them that have stopped."""
    probes = ["--health-check-interval-secs", str(count // 100), "--health-failure-threshold", "1"]
    with ExitStack() as stack, ExitStack() as short_lived:
        living = stack.enter_context(workers("many", count - 3, *flags))
        stopped = short_lived.enter_context(workers("doomed", 3, *flags))
        large = stack.enter_context(router("large", living + stopped, *probes))
        short_lived.close()
        large.await_workers("unhealthy", len(stopped))
        yield large, stopped


def self_signed() -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with tempfile.TemporaryDirectory() as folder:
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", "key"]
        make = ["openssl", "req", "-x509", *key, "-subj", "/CN=proxy", "-out", "certificate"]
        subprocess.run(make, cwd=folder, check=True, capture_output=True)
        context.load_cert_chain(f"{folder}/certificate", f"{folder}/key")
    return context


@contextmanager
def proxy(
    target: str, prefix: str = "", tls: ssl.SSLContext | None = None, refusing: threading.Event | None = None
) -> Iterator[str]:
    """Serve the target under a path prefix, rewriting Host as an ingress may. Yield the prefixed URL.

    While refusing is set, each POST gets a 503 that quotes its body, as an engine's error can.
    """

    class Forward(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            if not self.path.startswith(prefix):
                self.send_error(404)
                return
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            del self.headers["Host"], self.headers["Accept-Encoding"]
            self.headers["Accept-Encoding"] = "identity"  # httpx would unpack the body, and leave its headers
            headers = [(name.encode(), value.encode("latin-1")) for name, value in self.headers.items()]
            if body and refusing and refusing.is_set():
                reply = httpx.Response(503, json={"error": {"message": body.decode()}})
            else:
                url = target + self.path.removeprefix(prefix)
                reply = http.request(self.command, url, headers=headers, content=body)
            self.send_response_only(reply.status_code)
            for name, value in reply.headers.items():
                if name != "transfer-encoding":
                    self.send_header(name, value)
            with suppress(OSError):  # the page was reloaded or closed
                self.end_headers()
                self.wfile.write(reply.content)

        def do_POST(self) -> None:
            self.do_GET()

    with ThreadingHTTPServer(("127.0.0.1", 0), Forward) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        try:
            yield f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}{prefix}"
        finally:
            server.shutdown()
