"""A worker that cannot do what its peer can. The second worker is that one."""

import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager

import httpx

from generations import generate_body
from predictions import entries, wait_for
from routes import Json, events
from scenarios import Finding
from servers import AS_WORKER_ADMIN, MODEL, Router, Worker, http, start_router

CONTEXT_TOKENS = 256
PEER_FLAGS = ["--enable-return-hidden-states"]
LIMITED_FLAGS = f"--context-length {CONTEXT_TOKENS} --max-running-requests 1 --max-queued-requests 1".split()
REQUESTS, CLIENTS = 40, 4

Call = tuple[str, Json]


def send(url: str, calls: Sequence[Call]) -> list[httpx.Response]:
    """Send several at a time, so that the peer is busy and the other worker looks idle."""
    with ThreadPoolExecutor(CLIENTS) as clients:
        return list(clients.map(lambda call: http.post(url + call[0], json=call[1]), calls))


def served(reply: httpx.Response) -> bool:
    return reply.is_success and bool(events(reply)) and not any("error" in event for event in events(reply))


def calls_for(text: str, tokens: int) -> Iterator[Call]:
    # The pattern ends the answer long before its limit.
    sampling = {"regex": "yes|no"}
    for stream in (False, True):
        own = f"{stream} {text}"
        yield "/generate", {"text": own, "sampling_params": sampling | {"max_new_tokens": tokens}, "stream": stream}
        chat = {"model": MODEL, "messages": [{"role": "user", "content": own}], "max_tokens": tokens, "stream": stream}
        yield "/v1/chat/completions", chat | sampling


def small_context(workers: Sequence[Worker]) -> Iterator[Finding]:
    small = workers[1].url
    for name, count, tokens in (("long prompts", 20, 4), ("short prompts that allow long answers", 1, CONTEXT_TOKENS)):
        calls = [call for n in range(3) for call in calls_for(entries(f"{name} {n}", count), tokens)]
        refused = sum(not served(http.post(small + route, json=body)) for route, body in calls[:4])
        with start_router(f"router-context-{name.split()[0]}", [worker.url for worker in workers]) as router:
            replies = send(router.url, calls)
            retries = router.counters(len(calls))["retries"]
            attempts = attempts_on(router, small, replies)
            held = all(map(served, replies)) and attempts == retries == 0 and refused == 4
            seen = f"{sum(map(served, replies))} of {len(calls)} served, {attempts} attempts on it, {retries} retries"
            yield f"a small context gets no {name}", held, f"{seen}; asked directly, it refuses {refused} of 4"

    with start_router("router-context-fits", [worker.url for worker in workers]) as router:
        replies = send(router.url, [("/generate", generate_body(entries(f"fits {n}", 1), 8)) for n in range(12)])
        taken = sum(reply.headers["x-warmpath-worker"] == small for reply in replies)
        yield "it still gets what fits", taken > 0 and all(map(served, replies)), f"{taken} of {len(replies)}"


def attempts_on(router: Router, url: str, replies: Sequence[httpx.Response]) -> int:
    answered = sum(served(reply) and reply.headers["x-warmpath-worker"] == url for reply in replies)
    return answered + router.metric("worker_refusals_total", worker=url)


def refusals(name: str, workers: Sequence[Worker], status: int, **fields: object) -> Iterator[Finding]:
    refuser = workers[1].url
    for mode, stream in (("unstreamed", False), ("streamed", True)):
        what = f"{name}, {mode}"
        bodies = [generate_body(entries(f"{what} {n}", 1), 2, stream=stream, **fields) for n in range(REQUESTS)]
        with start_router(f"router-{status}-{mode}", [worker.url for worker in workers]) as router:
            replies = send(router.url, [("/generate", body) for body in bodies])
            router.counters(REQUESTS)
            outcomes = Counter("served" if served(reply) else reply.text[:200] for reply in replies)
            yield f"{what}: every client is served", outcomes["served"] == REQUESTS, str(dict(outcomes))

            attempts = attempts_on(router, refuser, replies)
            yield f"{what}: it gets no more than its share", attempts <= REQUESTS / 2, f"{attempts} of {REQUESTS}"

            reason = router.worker(refuser).get("reason", "")
            logged = len(router.logged("worker refuses", refuser, str(status)))
            flagged = [router.metric("worker_refusing", worker=worker.url) for worker in workers]
            counted = router.metric("worker_refusals_total", worker=refuser, status=status)
            held = str(status) in reason and logged > 0 and flagged == [0, 1] and counted > 0
            seen = f"{reason!r}; {logged} log lines; worker_refusing {flagged}; {counted} refusals counted"
            yield f"{what}: GET /workers, the log and the metrics say why", held, seen


def missing_feature(workers: Sequence[Worker]) -> Iterator[Finding]:
    return refusals("a missing feature", workers, 400, return_hidden_states=True)


@contextmanager
def kept_full(url: str) -> Iterator[None]:
    """Keep one request running and one queued."""
    done = threading.Event()

    def occupy() -> None:
        while not done.wait(0.01):
            http.post(f"{url}/generate", json=generate_body("Once upon a time", CONTEXT_TOKENS - 32))

    with ThreadPoolExecutor(2) as others:
        occupants = [others.submit(occupy) for _ in range(2)]
        try:
            wait_for("it is full", lambda: http.get(f"{url}/v1/loads").json()["loads"][0]["num_waiting_reqs"] > 0)
            yield
        finally:
            done.set()
            while wait(occupants, timeout=0.5).not_done:
                http.post(f"{url}/abort_request", json={"abort_all": True}, headers=AS_WORKER_ADMIN)


def full_queue(workers: Sequence[Worker]) -> Iterator[Finding]:
    """Its other clients bypass the router, to which it therefore looks idle."""
    with kept_full(workers[1].url):
        yield from refusals("a full queue", workers, 503)
