"""Starts, asks and stops the workers and the router, all on loopback."""

import json
import os
import random
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
POOL_TOKENS = 4096
CALL_TIMEOUT_SECS = 600
# A worker pauses only if it has an admin key, and then asks for it to flush and abort too.
WORKER_ADMIN_KEY = "key-of-the-trainer"
AS_WORKER_ADMIN = {"Authorization": f"Bearer {WORKER_ADMIN_KEY}"}

HERE = Path(__file__).resolve().parent
WORK = HERE.parent / ".cache" / "e2e"
WARMPATH = WORK / "warmpath"


class SetupError(Exception):
    """The check could not be run."""


def http_client() -> httpx.Client:
    """Return a client that ignores proxies and never reuses a connection.

    SGLang closes an idle connection after 5 s, which races with the next call.
    """
    return httpx.Client(timeout=CALL_TIMEOUT_SECS, trust_env=False, limits=httpx.Limits(max_keepalive_connections=0))


http = http_client()


@dataclass
class Process:
    name: str
    popen: subprocess.Popen[bytes]
    log: Path

    def wait_until(self, what: str, done: Callable[[], bool], timeout_secs: float) -> None:
        deadline = time.monotonic() + timeout_secs
        while self.popen.poll() is None:
            with suppress(httpx.TransportError):
                if done():
                    return
            if time.monotonic() > deadline:
                raise SetupError(f"{self.name} is not {what} after {timeout_secs} s; see {self.log}")
            time.sleep(0.25)
        raise SetupError(f"{self.name} exited with {self.popen.returncode}; see {self.log}")


def log_of(name: str) -> Path:
    return WORK / f"{name}.log"


@contextmanager
def spawn(name: str, command: Sequence[str], env: dict[str, str]) -> Iterator[Process]:
    log = log_of(name)
    with log.open("wb") as output:
        popen = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env=os.environ | env,
            start_new_session=True,
        )
    try:
        yield Process(name, popen, log)
    finally:
        # The whole group: a worker has children.
        with suppress(ProcessLookupError):
            os.killpg(popen.pid, signal.SIGKILL)
        popen.wait()


# A worker binds its ports minutes after they are chosen. These are below the
# range that the system hands out meanwhile, and each is tried only once.
_untried_ports = random.sample(range(20000, 29000), 9000)


def free_ports(count: int) -> list[int]:
    ports: list[int] = []
    while len(ports) < count:
        port = _untried_ports.pop()
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            ports.append(port)
    return ports


def unwind_on_signals(program: str) -> None:
    """Leave by an exception. The workers are in sessions of their own, so only unwinding stops them."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: sys.exit(f"{program}: interrupted"))


def start_workers(*more_flags: str) -> AbstractContextManager[list[str]]:
    """Run two SGLang workers as the router's checks need them, and give their URLs."""
    flags = ["--enable-cache-report", "--enable-response-store", *more_flags]
    return start_each("worker", flags, flags)


class Worker:
    """An SGLang worker on the CPU, which keeps its port and flags over restarts."""

    ready_path = "/ready"

    def __init__(self, name: str, port: int, flags: Sequence[str]) -> None:
        self.name, self.port, self.flags = name, port, flags
        self.url = f"http://127.0.0.1:{port}"
        # It leads a process group, which holds the scheduler too.
        self.pid = 0
        self._running = ExitStack()

    def launch(self) -> Process:
        command = f"""
            -m sglang.launch_server --model-path {MODEL} --host 127.0.0.1 --port {self.port}
            --device cpu --attention-backend torch_native --disable-overlap-schedule
            --sleep-on-idle --max-total-tokens {POOL_TOKENS}
        """.split()
        rendezvous = self._running.enter_context(tempfile.TemporaryDirectory())
        env = {
            "SGLANG_USE_CPU_ENGINE": "1",
            "PYTHONPATH": str(HERE / "engine"),
            "OMP_NUM_THREADS": "1",
            # Otherwise torch listens on every interface.
            "SGLANG_DISTRIBUTED_INIT_METHOD_OVERRIDE": f"file://{rendezvous}/store",
        }
        process = self._running.enter_context(spawn(self.name, [sys.executable, *command, *self.flags], env))
        self.pid = process.popen.pid
        return process

    def kill(self) -> None:
        self._running.close()


def restart(workers: Sequence[Worker]) -> None:
    """Kill those that are running, and return once all are ready."""
    for worker in workers:
        worker.kill()
    for worker, process in [(worker, worker.launch()) for worker in workers]:
        process.wait_until("ready", answers(f"{worker.url}{worker.ready_path}"), timeout_secs=600)


@contextmanager
def run_each(name: str, *flag_lists: Sequence[str], kind: type[Worker] = Worker) -> Iterator[list[Worker]]:
    """Run a worker for each list of flags."""
    with ExitStack() as stack:
        ports = free_ports(len(flag_lists))
        workers = [kind(f"{name}{at + 1}", ports[at], flags) for at, flags in enumerate(flag_lists)]
        for worker in workers:
            stack.callback(worker.kill)
        restart(workers)
        yield workers


@contextmanager
def start_each(name: str, *flag_lists: Sequence[str]) -> Iterator[list[str]]:
    """Run a worker for each list of flags, and give their URLs."""
    with run_each(name, *flag_lists) as workers:
        yield [worker.url for worker in workers]


def events_flags(port: int, replay_port: int | None = None, *, bind: bool = True) -> list[str]:
    """Return the flags with which a worker publishes its cache events on loopback."""
    config = {"publisher": "zmq", "bind": bind, "endpoint": f"tcp://127.0.0.1:{port}"}
    if replay_port:
        config["replay_endpoint"] = f"tcp://127.0.0.1:{replay_port}"
    return ["--kv-events-config", json.dumps(config)]


def answers(url: str) -> Callable[[], bool]:
    return lambda: http.get(url).is_success


def pool_tokens(worker_url: str, *needed_options: str) -> int:
    info = http.get(f"{worker_url}/server_info").raise_for_status().json()
    for option in needed_options:
        if not info.get(option, True):
            raise SetupError(f"start {worker_url} with --{option.replace('_', '-')}")
    return int(info["max_total_num_tokens"])


def flush(worker_urls: Sequence[str]) -> None:
    for url in worker_urls:
        # A worker flushes only when idle; the timeout lets it wait for that.
        if not http.post(f"{url}/flush_cache?timeout=60", headers=AS_WORKER_ADMIN).is_success:
            raise SetupError(f"{url} is too busy to flush its cache; stop its other clients")


@dataclass
class Router:
    url: str
    metrics_url: str
    log: Path
    admin_key: str = ""

    def state(self) -> Any:
        """Return what GET /workers says."""
        headers = {"Authorization": f"Bearer {self.admin_key}"} if self.admin_key else {}
        return http.get(f"{self.url}/workers", headers=headers).raise_for_status().json()

    def healthy_workers(self) -> int:
        return sum(worker["is_healthy"] for worker in self.state()["workers"])

    def worker(self, url: str) -> dict[str, Any]:
        workers: list[dict[str, Any]] = self.state()["workers"]
        return next(worker for worker in workers if worker["url"] == url)

    def metric(self, name: str, **labels: object) -> int:
        """Sum the family's series that have these labels."""
        wanted = [f'{label}="{value}"' for label, value in labels.items()]
        lines = http.get(self.metrics_url).raise_for_status().text.splitlines()
        family = (line for line in lines if line.startswith((f"sgl_router_{name}{{", f"sgl_router_{name} ")))
        return sum(int(float(line.split()[-1])) for line in family if all(label in line for label in wanted))

    def logged(self, *phrases: str) -> list[str]:
        return [line for line in self.log.read_text().splitlines() if all(phrase in line for phrase in phrases)]

    def counters(self, requests: int) -> Counter[str]:
        """Sum each family over its labels, once that many requests are counted.

        A request is counted just after its last byte is sent.
        """
        deadline = time.monotonic() + 10
        while True:
            totals: Counter[str] = Counter()
            for line in http.get(self.metrics_url).raise_for_status().text.splitlines():
                series, _, value = line.rpartition(" ")
                name = series.partition("{")[0]
                if name.startswith("sgl_router_") and name.endswith("_total"):
                    totals[name.removeprefix("sgl_router_").removesuffix("_total")] += int(float(value))
            if totals["requests"] >= requests or time.monotonic() > deadline:
                return totals
            time.sleep(0.05)


@contextmanager
def spawn_router(
    name: str, command: Sequence[str], worker_urls: Sequence[str], admin_key: str = "", ranks: int = 1
) -> Iterator[tuple[Router, Process]]:
    """Run a program that takes sglang_router's flags, once all its workers are healthy."""
    port, metrics_port = free_ports(2)
    router = Router(f"http://127.0.0.1:{port}", f"http://127.0.0.1:{metrics_port}/metrics", log_of(name), admin_key)
    flags = f"--host 127.0.0.1 --port {port} --prometheus-host 127.0.0.1 --prometheus-port {metrics_port}".split()
    if worker_urls:
        flags += ["--worker-urls", *worker_urls]
    with spawn(name, [*command, *flags], {}) as process:
        process.wait_until("routing to every worker", lambda: router.healthy_workers() >= ranks * len(worker_urls), 120)
        yield router, process


@contextmanager
def start_router(
    name: str,
    worker_urls: Sequence[str],
    *more_flags: str,
    admin_key: str = "",
    program: Path = WARMPATH,
    ranks: int = 1,
) -> Iterator[Router]:
    """Run a router that is told nothing but its workers and any more flags, once it has their tokenizer."""
    command = [str(program.absolute()), *more_flags, "--debug-headers"]
    if admin_key:
        command += ["--admin-api-key", admin_key]
    with spawn_router(name, command, worker_urls, admin_key, ranks) as (router, process):
        process.wait_until("routing on tokens", lambda: router.state()["tokenizer"]["status"] == "ready", 120)
        yield router
