"""Gives e2e/monitoring a router with tenants, classes and a split, which the demo's lacks."""

import json
import socket
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

Fetch = Callable[..., bytes]


def command(work: Path, demo: str, fetch: Fetch) -> tuple[list[str], str, str]:
    """Return the command for a second router on the demo's workers, its URL and its metrics' address."""
    with ExitStack() as stack:
        port, metrics = (stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(2))
    flags = ["--host", "127.0.0.1", "--port", str(port), "--prometheus-host", "127.0.0.1"]
    flags += ["--prometheus-port", str(metrics), "--trust-tenant-header", "--tenant-requests-per-minute", "greedy:2"]
    urls = [worker["url"] for worker in workers(demo, fetch)]
    serve = [str(work / "warmpath"), "serve", *flags, "--worker-urls", *urls]
    return serve, f"http://127.0.0.1:{port}", f"127.0.0.1:{metrics}"


def workers(router: str, fetch: Fetch) -> list[Any]:
    return list(json.loads(fetch(f"{router}/workers"))["workers"])


def divide(router: str, fetch: Fetch) -> None:
    for i, worker in enumerate(workers(router, fetch)):
        fetch(f"{router}/workers/{worker['id']}", {"labels": {"version": "new" if i == 0 else "old"}}, method="PATCH")
    fetch(f"{router}/warmpath/split", {"label": "version", "weights": {"old": 50, "new": 50}}, method="PUT")


def send_turn(router: str, fetch: Fetch, body: dict[str, Any]) -> None:
    for tenant, priority in (('a "quoted" \\ {id}', "interactive"), ("batch", "bulk"), ("greedy", "default")):
        fetch(f"{router}/v1/chat/completions", body, {"x-smg-tenant-id": tenant, "x-smg-priority": priority})
