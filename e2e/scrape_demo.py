"""Has Prometheus scrape the demo, and asks it every query of the dashboard and the manual. Run by e2e/monitoring."""

import json
import math
import re
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar
from urllib.error import HTTPError, URLError
from urllib.parse import urlencode
from urllib.request import ProxyHandler, Request, build_opener

import monitoring_shared as shared

ROOT = Path(__file__).resolve().parent.parent
PATIENCE_SECS = 300
T = TypeVar("T")

http = build_opener(ProxyHandler({}))


def fetch(
    url: str, body: dict[str, Any] | None = None, headers: dict[str, str] | None = None, method: str | None = None
) -> bytes:
    """Return the reply's body, whatever its status."""
    headers = {"Content-Type": "application/json"} | (headers or {})
    request = Request(url, None if body is None else json.dumps(body).encode(), headers, method=method)
    try:
        with http.open(request, timeout=PATIENCE_SECS) as reply:
            return bytes(reply.read())
    except HTTPError as refusal:
        return refusal.read()


@contextmanager
def running(command: list[str], log: Path) -> Iterator[subprocess.Popen[bytes]]:
    with log.open("wb") as output, subprocess.Popen(command, stdout=output, stderr=output) as process:
        try:
            yield process
        finally:
            process.terminate()


def wait_for(process: subprocess.Popen[bytes], log: Path, found: Callable[[], T | None]) -> T:
    deadline = time.monotonic() + PATIENCE_SECS
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(URLError, json.JSONDecodeError):
            result = found()
            if result:
                return result
        time.sleep(0.25)
    sys.exit(f"{log.stem} exited or did not get ready; see {log}")


def start_prometheus(stack: ExitStack, work: Path, *targets: str) -> str:
    """Run the shipped configuration with these targets alone, and return the URL of the API."""
    shipped = ROOT / "deploy" / "prometheus"
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    config = (shipped / "prometheus.yaml").read_text().partition("  - job_name: warmpath-sglang")[0]
    config = config.replace('"router:29000", "router-2:29000"', json.dumps(targets)[1:-1])
    (folder / "prometheus.yaml").write_text(config.replace(": 5s", ": 1s"))
    (folder / "alerts.yaml").symlink_to(shipped / "alerts.yaml")
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    flags = [f"--config.file={folder}/prometheus.yaml", f"--storage.tsdb.path={folder}/data"]
    log, api = work / "prometheus.log", f"http://{address}/api/v1"
    process = stack.enter_context(running(["prometheus", *flags, f"--web.listen-address={address}"], log))
    wait_for(process, log, lambda: values(api, f"sum(up) == {len(targets)}"))
    return api


def values(api: str, query: str) -> list[float]:
    """Return the numbers that Grafana could draw."""
    reply = json.loads(fetch(f"{api}/query?{urlencode({'query': query})}"))
    if reply["status"] != "success":
        sys.exit(f"{query}: {reply['error']}")
    return list(filter(math.isfinite, (float(series["value"][1]) for series in reply["data"]["result"])))


def send_traffic(router: str, shared_router: str) -> None:
    """Send good and bad requests over several scrapes, so that every rate has two samples."""
    for turn in range(16):
        question = {"role": "user", "content": f"Question {turn % 4}. " + "Why is the sky blue? " * 40}
        fetch(f"{router}/v1/chat/completions", {"messages": [question], "max_tokens": 64, "stream": True})
        fetch(f"{router}/v1/chat/completions", {"messages": [question], "max_tokens": -1})
        shared.send_turn(shared_router, fetch, {"messages": [question], "max_tokens": 64, "stream": True})
        time.sleep(0.4)


def queries() -> Iterator[tuple[str, str]]:
    dashboard = json.loads((ROOT / "deploy" / "grafana" / "dashboards" / "warmpath.json").read_text())
    for variable in dashboard["templating"]["list"]:
        source = re.fullmatch(r"label_values\((\w+), (\w+)\)", variable["query"])
        if source:
            yield f"variable {variable['name']}", f'{source[1]}{{{source[2]}!=""}}'
    for panel in (panel for top in dashboard["panels"] for panel in top.get("panels", [top])):
        for target in panel.get("targets", []):
            query = target["expr"].replace("$job", "warmpath").replace("$__rate_interval", "1m")
            yield f"{panel['title']}: {target['legendFormat']}", query
    manual = (ROOT / "docs" / "reference" / "metrics.md").read_text()
    yield from re.findall(r"^\| ([^|]*\?[^|]*) \| `(.+)` \|$", manual, re.MULTILINE)


def check(api: str, metrics: str) -> Iterator[tuple[bool, str]]:
    for name, query in queries():
        found = values(api, query)
        yield bool(found), f"{name}: " + (f"{len(found)} series, up to {max(found):.4g}" if found else query)
    for group in json.loads(fetch(f"{api}/rules"))["data"]["groups"]:
        for rule in group["rules"]:
            yield rule["health"] == "ok", f"rule {rule['name']}: {rule['health']}, {rule['state']}"
    lint = subprocess.run(["promtool", "check", "metrics"], input=fetch(f"http://{metrics}/metrics"), check=False)
    yield lint.returncode == 0, "promtool check metrics"
    yield not values(api, "min_over_time(up[5m]) == 0"), "every scrape succeeded"


def main() -> int:
    work = Path(sys.argv[1])
    with ExitStack() as stack:
        log = work / "demo.log"
        demo = stack.enter_context(running([str(work / "warmpath"), "demo", "--keep", "--duration-secs", "5"], log))
        invitation = re.compile(r"Workers: (\S+)/workers\nMetrics: http://(\S+)/metrics")
        router, metrics = wait_for(demo, log, lambda: invitation.search(log.read_text())).groups()
        command, shared_router, shared_metrics = shared.command(work, router, fetch)
        log = work / "shared.log"
        second = stack.enter_context(running(command, log))
        wait_for(second, log, lambda: all(worker["is_healthy"] for worker in shared.workers(shared_router, fetch)))
        shared.divide(shared_router, fetch)
        api = start_prometheus(stack, work, metrics, shared_metrics)
        send_traffic(router, shared_router)
        results = list(check(api, shared_metrics))
    for passed, text in results:
        print("ok  " if passed else "FAIL", text)
    failures = sum(not passed for passed, _ in results)
    print(f"{len(results) - failures} of {len(results)} checks passed")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
