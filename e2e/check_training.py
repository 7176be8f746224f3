"""Checks the router in front of a real SGLang worker with two ranks, an adapter and both keys, and trains it.

Then it does so with the Rust front end, which has a port for each rank.
"""

import json
import os
import socket
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx

import scenarios
from checkpoints import write_adapter, write_other_weights
from generations import Generation
from predictions import TOLERANCE_TOKENS, await_source, entries, wait_for
from routes import Json
from scenarios import Finding
from servers import AS_WORKER_ADMIN, MODEL, WORKER_ADMIN_KEY, Router, Worker, events_flags, http, restart, start_router

RANKS = 2
WORKER_KEY = "key-of-the-clients"
ADAPTER = "tiny"
# Longer than a silent worker is given.
PAUSE_SECS = 25


@dataclass
class Rig:
    router: Router
    folder: Path

    def start(self, name: str, tokens: int = 4, **fields: object) -> Generation:
        sampling = {"max_new_tokens": tokens, "ignore_eos": True, "temperature": 0}
        return Generation(self.router.url, {"text": entries(name, 14), "sampling_params": sampling, **fields})

    def run(self, name: str, **fields: object) -> Generation:
        return self.start(name, 4, **fields).finished()

    def command(self, route: str, **body: object) -> httpx.Response:
        return http.post(f"{self.router.url}/{route}", json=body)

    def workers(self) -> list[Json]:
        workers: list[Json] = self.router.state()["workers"]
        return workers

    def indexed(self) -> int:
        return sum(worker["cached_tokens"] for worker in self.workers())

    def paused(self) -> int:
        return sum(worker["paused"] for worker in self.workers())


def cached(generation: Generation) -> int:
    return int(generation.meta.get("cached_tokens", -1))


def answer(generation: Generation) -> str:
    return str(generation.events[-1].get("text", generation))


def ranks(rig: Rig) -> Iterator[Finding]:
    await_source(rig.router, "events")
    names = [f"rank-{number}" for number in range(4)]
    first = [generation.finished() for generation in [rig.start(name) for name in names]]
    rank_of = {worker["url"]: rank for rank, worker in enumerate(rig.workers())}
    pairs = [(rank_of.get(generation.worker), generation.meta.get("dp_rank")) for generation in first]
    held = all(chosen == served for chosen, served in pairs) and len(set(pairs)) == RANKS
    yield "both ranks serve, each what was meant for it", held, f"chosen and served: {pairs}"

    again = [rig.run(name) for name in names]
    held = all(cached(each) > TOLERANCE_TOKENS for each in again)
    yield "a prompt goes back to its rank", held, f"cached: {[cached(each) for each in again]}"
    sources = [worker["index"]["source"] for worker in rig.workers()]
    wrong = rig.router.metric("predictions_total") - rig.router.metric("accurate_predictions_total")
    yield "each rank's events predict its hits", set(sources) == {"events"} and not wrong, f"{sources}, {wrong} wrong"
    statuses = [http.get(f"{worker['base_url']}/ready").status_code for worker in rig.workers()]
    yield "each base_url can be dialled", statuses == [httpx.codes.OK] * RANKS, str(statuses)


def adapter(rig: Rig) -> Iterator[Finding]:
    base = rig.run("adapter")
    cold, warm = (rig.run("adapter", lora_path=ADAPTER) for _ in range(2))
    yield "the adapter changes the answer", cold.whole and answer(cold) != answer(base), ascii(answer(cold))
    wrong = rig.router.metric("predictions_total") - rig.router.metric("accurate_predictions_total")
    held = cached(cold) == 0 and cached(warm) > TOLERANCE_TOKENS and not wrong
    yield "it has a cache of its own, as predicted", held, f"cached: {cached(cold)}, {cached(warm)}; {wrong} wrong"
    listed = [model["id"] for model in http.get(f"{rig.router.url}/v1/models").json()["data"]]
    chat = {"model": f"{MODEL}:{ADAPTER}", "messages": [{"role": "user", "content": "Hello"}], "max_tokens": 2}
    status = http.post(f"{rig.router.url}/v1/chat/completions", json=chat).status_code
    yield "it is listed, and a chat can name it", ADAPTER in listed and status == httpx.codes.OK, f"{listed}, {status}"


def keys(rig: Rig) -> Iterator[Finding]:
    stream = rig.start("abort", 1000, stream=True, rid="to-abort").started()
    status = rig.command("abort_request", rid="to-abort").status_code
    stream.finished(60)
    yield "an abort is taken", status == httpx.codes.OK and not stream.running and not stream.whole, str(stream)
    flushed = http.post(f"{rig.router.url}/flush_cache?timeout=60")
    yield "a flush is taken", flushed.status_code == httpx.codes.OK and not rig.indexed(), flushed.text.strip()

    path = f"{rig.router.url}/workers/{rig.workers()[0]['id']}"
    http.patch(path, json={"admin_api_key": WORKER_KEY}).raise_for_status()
    refused = rig.command("pause_generation")
    http.patch(path, json={"admin_api_key": WORKER_ADMIN_KEY}).raise_for_status()
    held = refused.is_server_error and "--worker-admin-api-key" in refused.text and not rig.paused()
    yield "the first key pauses nothing, and the error names the fix", held, refused.json()["message"]
    routes = ("workers", "v1/rl/workers", "server_info")
    shown = rig.router.log.read_text() + "".join(http.get(f"{rig.router.url}/{route}").text for route in routes)
    yield "neither key is logged or shown", WORKER_KEY not in shown and WORKER_ADMIN_KEY not in shown, ", ".join(routes)


def pause(rig: Rig) -> Iterator[Finding]:
    running = rig.start("running", 60, stream=True).started()
    rig.command("pause_generation", mode="in_place").raise_for_status()
    new = rig.start("new")
    time.sleep(PAUSE_SECS)
    held = rig.router.metric("held_requests", reason="paused")
    yield "a pause holds a new request", new.running and running.running and held == 1, f"{held} held"
    states = [(worker["status"], worker["paused"]) for worker in rig.workers()]
    yield "both ranks are paused and healthy", states == [("healthy", True)] * RANKS, str(states)
    rig.command("continue_generation").raise_for_status()
    yield "both requests then finish", running.finished().whole and new.finished().whole, f"{running}; {new}"

    rig.command("pause_generation").raise_for_status()
    new = rig.start("after")
    wait_for("it is held", lambda: rig.router.metric("held_requests", reason="paused") == 1)
    for url in {worker["base_url"] for worker in rig.workers()}:
        http.post(f"{url}/continue_generation", json={}, headers=AS_WORKER_ADMIN).raise_for_status()
    yield "a worker that is continued at its own address serves again", new.finished(60).whole, str(new)


def update(rig: Rig) -> Iterator[Finding]:
    weights = write_other_weights(rig.folder / "weights")
    before, running = rig.run("weights"), rig.start("retracted", 60, stream=True).started()
    rig.command("pause_generation", mode="retract").raise_for_status()
    after, indexed = rig.start("weights"), rig.indexed()
    updated = rig.command("update_weights_from_disk", model_path=str(weights), weight_version="2")
    yield "an update has the worker's result", updated.is_success, json.dumps(list(updated.json()["results"].values()))
    yield "it empties the index", indexed > 0 and not rig.indexed(), f"{indexed} tokens, then {rig.indexed()}"
    rig.command("continue_generation?selector=weight_version=2").raise_for_status()
    held = after.finished().whole and cached(after) == 0 and answer(after) != answer(before)
    yield "a held request gets the new weights", held, f"{answer(before)!a}, then {answer(after)!a}"
    yield "a retracted one finishes", running.finished().whole, str(running)
    again, counters = rig.run("weights"), rig.router.counters(0)
    held = cached(again) > TOLERANCE_TOKENS and again.worker == after.worker and not counters["retries"]
    yield "the cache fills again, and nothing was retried", held, f"cached: {cached(again)}"


Scenario = Callable[[Rig], Iterator[Finding]]

# The update comes last, since it renames the model and spoils its answers. The Rust front end takes no adapters.
SCENARIOS: dict[str, list[Scenario]] = {
    "python": [ranks, adapter, keys, pause, update],
    "rust": [ranks, keys, pause, update],
}


def free_runs(count: int) -> list[int]:
    """Each rank adds its number to a port. These are above those of servers.free_ports."""
    firsts: list[int] = []
    for first in range(29000, 30000, RANKS):
        with suppress(OSError), ExitStack() as stack:
            for rank in range(RANKS):
                stack.enter_context(socket.create_server(("127.0.0.1", first + rank)))
            firsts.append(first)
        if len(firsts) == count:
            break
    return firsts


@contextmanager
def rig_for(front_end: str) -> Iterator[Rig]:
    # Otherwise each rank wants a NUMA node of its own.
    os.environ["SGLANG_CPU_OMP_THREADS_BIND"] = "|".join([str(min(os.sched_getaffinity(0)))] * RANKS)
    os.environ["SGLANG_RUST_SERVER"] = str(int(front_end == "rust"))
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        port, *event_ports = free_runs(3)
        flags = f"""
            --dp-size {RANKS} --api-key {WORKER_KEY} --admin-api-key {WORKER_ADMIN_KEY} --mem-fraction-static 0.5
        """.split()
        if adapter in SCENARIOS[front_end]:
            path = write_adapter(folder / ADAPTER)
            flags += ["--enable-lora", "--lora-backend", "torch_native", "--lora-paths", f"{ADAPTER}={path}"]
        worker = Worker(f"training-worker-{front_end}", port, [*flags, *events_flags(*event_ports)])
        stack.callback(worker.kill)
        restart([worker])
        listed = folder / "workers.json"
        entry = {"url": worker.url, "api_key": WORKER_KEY, "admin_api_key": WORKER_ADMIN_KEY}
        listed.write_text(json.dumps({"workers": [entry]}))
        with start_router(f"router-training-{front_end}", [], "--dp-aware", "--discovery-file", str(listed)) as router:
            wait_for("both ranks are healthy", lambda: router.healthy_workers() == RANKS)
            yield Rig(router, folder)


def findings(front_end: str) -> Iterator[Finding]:
    with rig_for(front_end) as rig:
        for scenario in SCENARIOS[front_end]:
            for what, held, seen in scenarios.to_its_end(scenario.__name__, scenario(rig)):
                yield f"{front_end}: {what}", held, seen


def check(front_ends: Sequence[str]) -> bool:
    return scenarios.report(finding for front_end in front_ends for finding in findings(front_end))


if __name__ == "__main__":
    sys.exit(scenarios.run("e2e/training", __doc__, list(SCENARIOS), check))
