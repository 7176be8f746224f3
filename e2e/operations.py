"""Checks the routes that act on a worker's state: flush, loads, metrics, aborts and sessions."""

import json
import time
from collections.abc import Sequence
from typing import Any

import httpx

from check import Table
from servers import Router, http

PROMPT = "A router sends each request to the worker that already holds the start of its prompt. " * 8


def generate(url: str, text: str, **fields: object) -> httpx.Response:
    body = {"text": text, "sampling_params": {"max_new_tokens": 4, "ignore_eos": True}, **fields}
    return http.post(f"{url}/generate", json=body).raise_for_status()


def meta(reply: httpx.Response) -> Any:
    return reply.json()["meta_info"]


def check_flush(table: Table, router: Router, workers: Sequence[str]) -> None:
    table.section("POST /flush_cache")
    for url in (router.url, *workers):
        generate(url, PROMPT)
    warm = generate(router.url, PROMPT)
    counts = meta(warm)["cached_tokens"], int(warm.headers["x-warmpath-matched-tokens"])
    table.row("tokens cached and predicted before", counts, "over 0", passed=min(counts) > 0)
    reply = http.post(f"{router.url}/flush_cache?timeout=60").raise_for_status()
    table.equal("workers flushed", reply.json()["workers_flushed"], len(workers))
    cold = generate(router.url, PROMPT)
    table.equal("tokens cached after", meta(cold)["cached_tokens"], 0)
    table.equal("tokens predicted after", int(cold.headers["x-warmpath-matched-tokens"]), 0)


def check_engine_metrics(table: Table, router: Router, workers: Sequence[str]) -> None:
    table.section("GET /engine_metrics")
    lines = http.get(f"{router.url}/engine_metrics").raise_for_status().text.splitlines()
    counters = [line for line in lines if line.startswith("sglang_prompt_tokens_total{")]
    labelled = sum(any(f'worker_addr="{url}"' in line for line in counters) for url in workers)
    table.equal("workers in sglang_prompt_tokens_total", labelled, len(workers))
    types = [line for line in lines if line.startswith("# TYPE ")]
    table.equal("families declared twice", len(types) - len(set(types)), 0)


def await_load(router: Router, busy: str) -> dict[str, int]:
    """Return the loads once that worker reports some. Its report is a few decode steps old."""
    deadline = time.monotonic() + 20
    while True:
        entries = http.get(f"{router.url}/get_loads").raise_for_status().json()["workers"]
        loads = {entry["worker"]: entry["load"] for entry in entries}
        if loads[busy] > 0 or time.monotonic() > deadline:
            return loads
        time.sleep(0.1)


def check_loads_and_abort(table: Table, router: Router) -> None:
    table.section("/get_loads and /abort_request, during a long stream")
    sampling = {"max_new_tokens": 2000, "ignore_eos": True}
    body = {"text": PROMPT, "rid": "to-abort", "stream": True, "sampling_params": sampling}
    with http.stream("POST", f"{router.url}/generate", json=body) as stream:
        busy = stream.raise_for_status().headers["x-warmpath-worker"]
        loads = await_load(router, busy)
        table.row("tokens on its worker", loads[busy], "over 0", passed=loads[busy] > 0)
        table.equal("workers whose load is unknown", list(loads.values()).count(-1), 0)
        reply = http.post(f"{router.url}/abort_request", json={"rid": "to-abort"}).raise_for_status()
        table.equal("workers told", reply.json()["workers_told"], 1)
        events = [line.removeprefix("data: ") for line in stream.iter_lines() if line.startswith("data: {")]
    finish = json.loads(events[-1]).get("meta_info", {}).get("finish_reason") or {}
    table.equal("the stream's finish reason", finish.get("type"), "abort")


def check_sessions(table: Table, router: Router) -> None:
    table.section("Sessions: open, three turns, close")
    for number in (1, 2):
        opened = http.post(f"{router.url}/open_session", json={"capacity_of_str_len": 4096}).raise_for_status()
        session, home = opened.json(), opened.headers["x-warmpath-worker"]
        turns: list[httpx.Response] = []
        for text in (PROMPT, " Then what?", " And after that?"):
            earlier = meta(turns[-1])["id"] if turns else None
            turns.append(generate(router.url, text, session_params={"id": session, "rid": earlier}))
        closed = http.post(f"{router.url}/close_session", json={"session_id": session}).raise_for_status()
        at_home = sum(reply.headers["x-warmpath-worker"] == home for reply in (*turns, closed))
        table.equal(f"session {number}: calls on the worker that opened it", at_home, 4)
        first, last = meta(turns[0])["prompt_tokens"], meta(turns[-1])["prompt_tokens"]
        table.row(f"session {number}: tokens in the last prompt", last, f"over {first}", passed=last > first)


def check_operations(table: Table, router: Router, workers: Sequence[str]) -> None:
    check_flush(table, router, workers)
    check_engine_metrics(table, router, workers)
    check_loads_and_abort(table, router)
    check_sessions(table, router)
