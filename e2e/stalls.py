"""Workers that fall silent: frozen, paused, or only busy."""

import os
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from generations import Generation, generate_body
from predictions import await_source, entries, wait_for
from routes import Json
from scenarios import Finding
from servers import AS_WORKER_ADMIN, Router, SetupError, Worker, flush, http, start_router

LIMIT_SECS = 30
PAUSE_SECS, RESUME_GAP_SECS = 50, 5
LONG_PROMPT_TOKENS = 7000


@contextmanager
def router_for(name: str, workers: Sequence[Worker]) -> Iterator[Router]:
    urls = [worker.url for worker in workers]
    flush(urls)
    with start_router(f"router-{name}", urls) as router:
        await_source(router, "events")
        yield router


def processes(worker: Worker) -> list[int]:
    tasks = Path(f"/proc/{worker.pid}/task").glob("*/children")
    return [worker.pid, *(int(pid) for task in tasks for pid in task.read_text().split())]


def scheduler(worker: Worker) -> list[int]:
    pids = [pid for pid in processes(worker) if b"sglang::scheduler" in Path(f"/proc/{pid}/cmdline").read_bytes()]
    if not pids:
        raise SetupError(f"{worker.name} has no process named sglang::scheduler")
    return pids


@contextmanager
def stopped(pids: Sequence[int]) -> Iterator[float]:
    try:
        for pid in pids:
            os.kill(pid, signal.SIGSTOP)
        yield time.monotonic()
    finally:
        for pid in pids:
            os.kill(pid, signal.SIGCONT)


def freeze(
    workers: Sequence[Worker], name: str, pids_of: Callable[[Worker], list[int]], *, streamed: bool
) -> Iterator[Finding]:
    # Long enough for the cache to draw its requests to the worker that freezes. A peer
    # that computes a much longer one shows no life meanwhile, and then nothing may move.
    prompt = entries(name, 30)
    with router_for(f"frozen-{name}", workers) as router:
        stream = Generation(router.url, generate_body(prompt, 2000, stream=True)).started()
        victim = next(worker for worker in workers if worker.url == stream.worker)
        wait_for("its prefill no longer counts as silence", lambda: is_in_service(router, victim))
        with stopped(pids_of(victim)) as since:
            # Only one, since the router gives a second to the idle peer.
            waiting = Generation(router.url, generate_body(prompt, 2, stream=streamed))
            wait_for("it is silent", lambda: router.metric("worker_silent", worker=victim.url) == 1, LIMIT_SECS)
            noticed = time.monotonic() - since
            fresh = Generation(router.url, generate_body(prompt, 2)).finished(LIMIT_SECS)
            # Had it gone to the frozen worker first, it would have moved only with the others.
            held = fresh.whole and fresh.worker != victim.url and not router.logged("frozen")
            yield f"{name} frozen: a new request avoids it", held, f"from {noticed:.1f} s; {fresh}"

            for generation in (waiting, stream):
                generation.finished(since + 2 * LIMIT_SECS - time.monotonic())
            moved, retries = waiting.ended - since, router.counters(3)["retries"]
            held = waiting.whole and retries == 1 and moved < LIMIT_SECS
            what = f"{name} frozen: the peer serves its waiting {'streamed' if streamed else 'unstreamed'} request"
            yield what, held, f"at {moved:.1f} s, after {retries} retries; {waiting}"
            held = not stream.running and bool(stream.error) and stream.ended - since < LIMIT_SECS
            yield f"{name} frozen: its stream ends with an error", held, f"at {stream.ended - since:.1f} s; {stream}"
            reason = router.worker(victim.url).get("reason", "")
            held = "frozen" in reason and bool(router.logged(victim.url, "frozen"))
            yield f"{name} frozen: GET /workers and the log say so", held, reason

        since = time.monotonic()
        wait_for("it is back", lambda: is_in_service(router, victim))
        back = time.monotonic() - since
        # Concurrent prompts that neither has cached should spread over both.
        others, all_whole = router.worker(victim.url)["other_routers_load"], True
        taken: list[int] = []
        while not any(taken) and time.monotonic() - since < LIMIT_SECS:
            later = [Generation(router.url, generate_body(entries(f"{n} {len(taken)}", 8), 8)) for n in range(6)]
            taken.append(sum(generation.finished().worker == victim.url for generation in later))
            all_whole &= all(generation.whole for generation in later)
        seen = f"back after {back:.1f} s, with {others} requests of others; of each 6 requests it took {taken}"
        yield f"{name} thawed: it serves again", any(taken) and all_whole, seen


def is_in_service(router: Router, worker: Worker) -> bool:
    state = router.worker(worker.url)
    return state["is_healthy"] and not state.get("reason") and not router.metric("worker_silent", worker=worker.url)


def frozen_worker(workers: Sequence[Worker]) -> Iterator[Finding]:
    return freeze(workers, "worker", processes, streamed=False)


def frozen_scheduler(workers: Sequence[Worker]) -> Iterator[Finding]:
    """The HTTP front goes on answering."""
    return freeze(workers, "scheduler", scheduler, streamed=True)


def no_freeze(what: str, router: Router, body: Json) -> Finding:
    before = router.counters(0)["requests"]
    generation = Generation(router.url, body).finished()
    retries, avoided = router.counters(before + 1)["retries"], len(router.logged("worker is silent"))
    held = generation.whole and not retries and not router.logged("frozen")
    return f"{what} is no freeze", held, f"{generation}; {retries} retries; called silent {avoided} times"


def long_generation(workers: Sequence[Worker]) -> Iterator[Finding]:
    with router_for("long-generation", workers) as router:
        yield no_freeze("a long unstreamed generation", router, generate_body("Once upon a time", 600))


def long_prefill(workers: Sequence[Worker]) -> Iterator[Finding]:
    body = {"input_ids": list(range(1000, 1000 + LONG_PROMPT_TOKENS)), "sampling_params": {"max_new_tokens": 1}}
    with router_for("long-prefill-timed", workers) as router:
        Generation(router.url, generate_body(entries("to be timed", 20), 1, stream=True)).finished()
        yield no_freeze("a long prefill after a short one", router, body)
    with router_for("long-prefill-first", workers) as router:
        yield no_freeze("a long prefill as a router's first request", router, body)


def command(worker: Worker, route: str, **body: str) -> None:
    http.post(worker.url + route, json=body, headers=AS_WORKER_ADMIN).raise_for_status()


def paused(workers: Sequence[Worker]) -> Iterator[Finding]:
    with router_for("paused", workers) as router:
        bodies = [generate_body(entries(f"paused {n}", 2), 100, stream=n < 4) for n in range(8)]
        generations = [Generation(router.url, body) for body in bodies]
        for generation in generations[:4]:
            generation.started()
        try:
            for worker in workers:
                command(worker, "/pause_generation", mode="in_place")
            loads = [router.worker(worker.url)["load"] for worker in workers]
            generations.append(Generation(router.url, generate_body("Sent during the pause", 8)))
            time.sleep(PAUSE_SECS)
            kept = sum(generation.running for generation in generations)
        finally:
            for worker in workers:
                command(worker, "/continue_generation")
                time.sleep(RESUME_GAP_SECS)
        whole = sum(generation.finished().whole for generation in generations)
        retries = router.counters(len(generations))["retries"]
        held = min(loads) > 0 and kept == whole == len(generations) and not retries
        seen = f"loads {loads}; {kept} outlasted it, {whole} ended whole, {retries} retries"
        yield f"both workers pause for {PAUSE_SECS} s, and go on {RESUME_GAP_SECS} s apart", held, seen
