"""Runs other projects' tools through warmpath, unchanged, and its operator's routes against real workers.

Every stream is full of keep-alives. Exits with 1 if any check misses.
"""

import argparse
import json
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

import httpx

from check import Table
from operations import check_operations
from relay import Relay
from servers import HERE, MODEL, WORK, Router, SetupError, spawn, start_router, start_workers, unwind_on_signals

TOOLS = WORK.parent / "tools"
RESULTS = WORK / "tools"
TOOL_TIMEOUT_SECS = 600
REQUESTS = 6
OUTPUT_TOKENS = 8
# Short enough to pass before a worker's first event, and between two tokens.
KEEP_ALIVE_SECS = 0.002
# Two empty lines, as a chunk of their own.
KEEP_ALIVE = b"\r\n2\r\n\n\n"


def run(table: Table, router: Router, name: str, command: list[str], *, requests: int | None = None) -> bool:
    """Run a tool, and check that the router saw its requests and no error."""
    before = router.counters(0)
    with spawn(name, command, {}) as tool:
        status = tool.popen.wait(TOOL_TIMEOUT_SECS)
    table.equal("exit status", status, 0)
    seen = router.counters(before["requests"] + (requests or 0)) - before
    if requests is None:
        table.row("requests that the router counted", seen["requests"], "some", passed=seen["requests"] > 0)
    else:
        table.equal("requests that the router counted", seen["requests"], requests)
    table.equal("errors that the router counted", seen["request_errors"], 0)
    return status == 0


def check_aiperf(table: Table, router: Router) -> None:
    table.section("aiperf, streamed chats")
    folder = RESULTS / "aiperf"
    # Without --no-gpu-telemetry it looks for DCGM exporters on ports of its own choosing.
    arguments = f"""
        profile --model {MODEL} --url {router.url} --endpoint-type chat --streaming --request-count {REQUESTS}
        --concurrency 2 --isl 64 --osl {OUTPUT_TOKENS} --extra-inputs ignore_eos:true --use-server-token-count
        --workers-max 1 --record-processors 1 --ui none --no-gpu-telemetry --artifact-dir
    """.split()
    if not run(table, router, "aiperf", [str(TOOLS / "aiperf/bin/aiperf"), *arguments, str(folder)], requests=REQUESTS):
        return
    report = json.loads((folder / "profile_export_aiperf.json").read_text())
    table.equal("requests that it completed", report["request_count"]["avg"], REQUESTS)
    table.equal("output tokens of each", report["output_sequence_length"]["avg"], OUTPUT_TOKENS)
    scraped = "sgl_router_" in (folder / "server_metrics_export.json").read_text()
    table.equal("it found the router's metrics", scraped, True)


def check_load_tool(table: Table, router: Router, backend: str) -> None:
    table.section(f"SGLang's load tool, --backend {backend}")
    result = RESULTS / f"{backend}.jsonl"
    # It asks the router for the model's name. Of its data sets, random-ids is one that needs no download.
    arguments = f"""
        -m sglang.benchmark.serving --backend {backend} --base-url {router.url} --dataset-name random-ids
        --num-prompts {REQUESTS} --max-concurrency 2 --random-input-len 64 --random-output-len {OUTPUT_TOKENS}
        --random-range-ratio 1 --warmup-requests 1 --flush-cache --disable-tqdm --output-file
    """.split()
    command = [str(TOOLS / "sglang/bin/python"), *arguments, str(result)]
    if not run(table, router, backend, command, requests=REQUESTS + 1):
        return
    report = json.loads(result.read_text())
    table.equal("requests that it completed", report["completed"], REQUESTS)
    table.equal("output tokens", report["total_output_tokens"], REQUESTS * OUTPUT_TOKENS)
    table.equal("it read the server's settings", "max_total_num_tokens" in (report["server_info"] or {}), True)


def check_program(table: Table, router: Router) -> None:
    table.section("An sgl.function program, in a batch and streamed")
    if not run(table, router, "program", [sys.executable, str(HERE / "sgl_program.py"), router.url]):
        return
    lines = (WORK / "program.log").read_text().splitlines()
    results = json.loads(next(line for line in lines if line.startswith('{"errors"')))
    table.equal("runs that failed", len(results["errors"]), 0)
    table.equal("choices made", sum(kind in ("mammal", "bird") for kind in results["kinds"]), 2)
    table.equal("runs that reached their last gen", sum(map(bool, results["summaries"])), 3)
    table.equal("the stream's pieces make up its text", results["stream_is_whole"], True)


def check_client(table: Table, router: Router, route: str) -> None:
    table.section(f"{'Anthropic' if route == 'messages' else 'OpenAI'}'s client, streamed {route}")
    python = str(TOOLS / "anthropic/bin/python") if route == "messages" else sys.executable
    if not run(table, router, route, [python, str(HERE / "official_clients.py"), router.url, MODEL, route]):
        return
    results = json.loads((WORK / f"{route}.log").read_text().splitlines()[-1])
    pieces = results["pieces"]
    table.equal("the stream's pieces make up its text", len(pieces) > 1 and "".join(pieces) == results["whole"], True)


def check_keep_alives(table: Table, router: Router, check: Callable[[Table, Router], None]) -> None:
    """Run a check through a relay that shows what its tool had to skip."""
    port = httpx.URL(router.url).port
    assert port
    with Relay(port) as relay:
        check(table, replace(router, url=f"http://127.0.0.2:{port}"))
    replies = [reply for connection in relay.received for reply in connection.split(b"HTTP/1.1 ")]
    streams = [reply for reply in replies if b"text/event-stream" in reply]
    before = sum(stream[: stream.find(b"data:")].count(KEEP_ALIVE) for stream in streams)
    between = sum(stream[stream.find(b"data:") : stream.rfind(b"data:")].count(KEEP_ALIVE) for stream in streams)
    table.row("keep-alives before a first event", before, "some", passed=before > 0)
    table.row("keep-alives between events", between, "some", passed=between > 0)


def check_all(table: Table, workers: Sequence[str]) -> None:
    streamers: list[Callable[[Table, Router], None]] = [
        check_aiperf,
        *(partial(check_load_tool, backend=backend) for backend in ("sglang", "sglang-oai-chat")),
        *(partial(check_client, route=route) for route in ("chat", "responses", "messages")),
        check_program,
    ]
    with start_router("tools-keep-alive", workers, "--sse-keepalive-secs", str(KEEP_ALIVE_SECS)) as router:
        for check in streamers:
            check_keep_alives(table, router, check)
    with start_router("tools", workers) as router:
        check_operations(table, router, workers)


def main() -> int:
    parser = argparse.ArgumentParser(prog="e2e/tools", description=__doc__)
    parser.add_argument(
        "--worker-urls",
        nargs=2,
        metavar="URL",
        type=lambda url: url.rstrip("/"),
        help=f"use these running workers, which serve {MODEL} with --enable-metrics; their caches are flushed",
    )
    given: list[str] | None = parser.parse_args().worker_urls
    unwind_on_signals("e2e/tools")
    shutil.rmtree(RESULTS, ignore_errors=True)
    RESULTS.mkdir()

    table = Table()
    if not given:
        print("Starting two SGLang workers on the CPU; this takes about a minute", flush=True)
    try:
        with nullcontext(given) if given else start_workers("--enable-metrics") as workers:
            check_all(table, workers)
    except (SetupError, subprocess.TimeoutExpired) as error:
        sys.exit(f"e2e/tools: {error}")
    except (httpx.RequestError, httpx.HTTPStatusError) as error:
        sys.exit(f"e2e/tools: {error.request.url}: {error}; the logs are in {WORK}")
    print(f"\n{table.misses or 'No'} checks missed. The logs and the tools' reports are in {WORK}")
    return 1 if table.misses else 0


if __name__ == "__main__":
    sys.exit(main())
