"""Checks priority, and a canary with its rollback, on two real SGLang workers.

It measures wall-clock time, so keep two cores free. Exits with 1 if any check misses.
"""

import argparse
import itertools
import statistics
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import openai

from check import Table
from conversations import Call, Chat, connect
from servers import WORK, Router, SetupError, Worker, flush, http, run_each, start_router, unwind_on_signals

JOB_CLIENTS = 16
JOB_ENTRIES = 20  # about 550 tokens
QUESTIONS = 8
MAX_SHARE_OF_WAIT = 0.4
MIN_SHARE_OF_JOB = 0.6
CHATS = 12
ROLLBACK_SECS = 90

numbers = itertools.count()


def new_chat(router: Router, priority: str = "default") -> Chat:
    client = connect(router.url).with_options(default_headers={"x-smg-priority": priority})
    return Chat(next(numbers), client, "any")


def say(chat: Chat, entries: int = 1) -> Call:
    return chat.send(len(chat.messages) // 2, chat.log(entries), 2, stream=True)


@contextmanager
def job(router: Router, priority: str) -> Iterator[list[float]]:
    """Keep a job of cold prompts going, and give the times at which they end."""
    ends: list[float] = []
    over = threading.Event()

    def work() -> None:
        while not over.is_set():
            say(new_chat(router, priority), JOB_ENTRIES)
            ends.append(time.monotonic())

    with ThreadPoolExecutor(JOB_CLIENTS) as executor:
        clients = [executor.submit(work) for _ in range(JOB_CLIENTS)]
        try:
            time.sleep(10)
            yield ends
        finally:
            over.set()
        for client in clients:
            client.result()


def median_wait(router: Router, priority: str) -> float:
    waits = []
    for _ in range(QUESTIONS):
        time.sleep(2)
        chat, began = new_chat(router, priority), time.monotonic()
        say(chat)
        waits.append(time.monotonic() - began)
    return statistics.median(waits)


def check_priority(table: Table, urls: Sequence[str]) -> None:
    table.section(f"Short chats beside a job of {JOB_CLIENTS} clients")
    waits: list[float] = []
    rates: list[float] = []
    for name, job_class, own_class in (("no classes", "default", "default"), ("classes", "bulk", "interactive")):
        flush(urls)
        with start_router(f"shared-{job_class}", urls) as router:
            if not waits:
                table.row("alone: median wait", f"{median_wait(router, own_class):.2f} s")
            with job(router, job_class) as ends:
                began = time.monotonic()
                waits.append(median_wait(router, own_class))
                rates.append(sum(end > began for end in ends) / (time.monotonic() - began))
        table.row(f"{name}: median wait", f"{waits[-1]:.2f} s")
        table.row(f"{name}: the job's answers a second", f"{rates[-1]:.2f}")
    wait, rate = waits[1] / waits[0], rates[1] / rates[0]
    most, least = MAX_SHARE_OF_WAIT, MIN_SHARE_OF_JOB
    table.row("wait, over that without classes", f"{wait:.2f}", f"at most {most}", passed=wait <= most)
    table.row("the job's rate, likewise", f"{rate:.2f}", f"at least {least}", passed=rate >= least)


def check_split(table: Table, router: Router, old: Worker, new: Worker) -> None:
    table.section("A split by session, with no session header")
    for worker, version in ((old, "old"), (new, "new")):
        path = f"{router.url}/workers/{router.worker(worker.url)['id']}"
        http.patch(path, json={"labels": {"version": version}}).raise_for_status()
    split = {"label": "version", "weights": {"old": 50, "new": 50}}
    http.put(f"{router.url}/warmpath/split", json=split).raise_for_status()
    turns = [[say(chat, 4), say(chat)] for chat in (new_chat(router) for _ in range(CHATS))]
    canaries = sum(first.worker == new.url for first, _ in turns)
    table.row("chats in the new group", canaries, f"some of {CHATS}", passed=0 < canaries < CHATS)
    table.equal("chats that stayed in their group", sum(one.worker == two.worker for one, two in turns), CHATS)
    cached = sum(second.cached_tokens >= first.usage.prompt_tokens for first, second in turns)
    table.equal("second turns that found the first cached", cached, CHATS)


def check_rollback(table: Table, router: Router, old: Worker, new: Worker) -> None:
    table.section("A canary that dies in an experiment")
    settings = {"label": "version", "control": "old", "candidate": "new", "ttft_slo_secs": 30}
    report = http.post(f"{router.url}/warmpath/experiments", json=settings).raise_for_status().json()
    table.equal("groups that serve", len({say(new_chat(router)).worker for _ in range(CHATS)}), 2)
    new.kill()
    died, answers = time.monotonic(), 0
    while report["status"] == "running" and time.monotonic() < died + ROLLBACK_SECS:
        answers += say(new_chat(router)).worker == old.url  # a failure ends the run
        report = http.get(f"{router.url}/warmpath/experiments/{report['id']}").raise_for_status().json()
    table.row("answers from then on, with no failure", answers, "some", passed=answers > 0)
    table.row("seconds to the rollback", f"{time.monotonic() - died:.0f}")
    table.equal("the guardrail", report.get("guardrail"), "errors")
    table.equal("the arm that broke it", report.get("guardrail_arm"), "candidate")
    weights = http.get(f"{router.url}/warmpath/split").raise_for_status().json()["weights"]
    table.equal("the new group's weight", weights["new"], 0)


def main() -> int:
    argparse.ArgumentParser(prog="e2e/shared", description=__doc__).parse_args()
    unwind_on_signals("e2e/shared")
    table, flags = Table(), ["--enable-cache-report"]
    print("Starting two SGLang workers on the CPU; this takes about a minute", flush=True)
    try:
        with run_each("worker", flags, flags) as (old, new):
            check_priority(table, [old.url, new.url])
            with start_router("shared-canary", [old.url, new.url]) as router:
                check_split(table, router, old, new)
                check_rollback(table, router, old, new)
    except SetupError as error:
        sys.exit(f"e2e/shared: {error}")
    except (httpx.RequestError, httpx.HTTPStatusError, openai.APIError) as error:
        sys.exit(f"e2e/shared: {error.request.url}: {error}; the logs are in {WORK}")
    print(f"\n{table.misses or 'No'} checks missed. The logs are in {WORK}")
    return 1 if table.misses else 0


if __name__ == "__main__":
    sys.exit(main())
