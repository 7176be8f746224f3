"""Deals the turns of chats across four routers that share a nats-server, in front of real SGLang workers."""

import secrets
import socket
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property

import scenarios
from predictions import Reply, ask, await_source, describe, entries, new_chat, wait_for
from servers import (
    WORK,
    Router,
    events_flags,
    flush,
    free_ports,
    http,
    spawn,
    start_each,
    start_router,
)

ROUTERS, CHATS, TURNS = 4, 6, 4
MOST_HIT_RATE_LOST = 0.02

# What was checked, whether it held, and what was seen.
Finding = tuple[str, bool, str]


class Nats:
    """A nats-server that wants a password, and keeps its port over restarts."""

    def __init__(self) -> None:
        (self.port,) = free_ports(1)
        self.password = secrets.token_hex()
        self.router_flags = ["--nats-url", f"nats://warmpath:{self.password}@127.0.0.1:{self.port}"]
        self._running = ExitStack()

    def start(self) -> None:
        flags = ["--addr", "127.0.0.1", "--port", str(self.port), "--user", "warmpath", "--pass", self.password]
        process = self._running.enter_context(spawn("nats", [str(WORK / "nats-server"), *flags], {}))
        process.wait_until("listening", self._listens, timeout_secs=60)

    def kill(self) -> None:
        self._running.close()

    def _listens(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


def metric(router: Router, name: str) -> float:
    lines = http.get(router.metrics_url).raise_for_status().text.splitlines()
    return sum(float(line.split()[-1]) for line in lines if line.startswith(f"sgl_router_{name} "))


class Replicas:
    """Routers with the same flags, any of which can be killed and replaced."""

    def __init__(self, worker_urls: Sequence[str], source: str, flags: Sequence[str]) -> None:
        self.worker_urls, self.source = worker_urls, source
        self.flags = [*flags, *(["--disable-cache-events"] if source == "estimates" else [])]
        self.routers: list[Router] = []
        self._running: list[ExitStack] = []

    def add(self) -> None:
        self._running.append(running := ExitStack())
        router = running.enter_context(start_router(f"replica{len(self._running)}", self.worker_urls, *self.flags))
        await_source(router, self.source)
        self.routers.append(router)

    def replace_last(self) -> None:
        self._running[-1].close()
        self.routers.pop()
        self.add()
        self.await_indexes(self.routers[-1], 0)

    def await_peers(self, count: int) -> None:
        wait_for(f"each has {count} peers", lambda: {metric(r, "replica_peers") for r in self.routers} == {count})

    def await_indexes(self, router: Router, earlier: float) -> None:
        wait_for("the indexes have come", lambda: fetched(router) >= earlier + len(self.worker_urls))

    def kill(self) -> None:
        for running in self._running:
            running.close()


def fetched(router: Router) -> float:
    return metric(router, "replica_indexes_fetched_total")


@dataclass(frozen=True)
class Result:
    hit_rate: float
    # How many turns went to another worker than the turn before.
    moves: int

    def __str__(self) -> str:
        return f"hit rate {self.hit_rate:.1%}, {self.moves} of {CHATS * (TURNS - 1)} later turns moved"


def converse(routers: Sequence[Router], halfway: Callable[[], None] = lambda: None) -> Result:
    """Send each turn of a chat to the router after that of the turn before."""
    chats = [new_chat(f"replicas {n}", 10) for n in range(CHATS)]
    replies: list[Reply] = []
    for turn in range(TURNS):
        if turn == TURNS // 2:
            halfway()
        for n, chat in enumerate(chats):
            replies.append(ask(routers[(n + turn) % len(routers)].url, chat))
            chat.append({"role": "assistant", "content": replies[-1].answer})
            chat.append({"role": "user", "content": entries(f"turn {turn}", 2)})
    return Result(
        hit_rate=sum(reply.reported for reply in replies) / sum(reply.prompt_tokens for reply in replies),
        moves=sum(before.worker != after.worker for before, after in zip(replies, replies[CHATS:], strict=False)),
    )


@dataclass
class Fleet:
    worker_urls: list[str]
    nats: Nats

    @contextmanager
    def replicas(self, count: int, source: str, *, shared: bool) -> Iterator[Replicas]:
        """Start routers in front of workers that hold only the system prompt."""
        flush(self.worker_urls)
        for url in self.worker_urls:
            ask(url, new_chat("the system prompt is on both", 0))
        replicas = Replicas(self.worker_urls, source, self.nats.router_flags if shared else [])
        try:
            for _ in range(count):
                replicas.add()
            replicas.await_peers(count - 1 if shared else 0)
            yield replicas
        finally:
            replicas.kill()

    @cached_property
    def alone(self) -> Result:
        with self.replicas(1, "estimates", shared=False) as replicas:
            return converse(replicas.routers)

    def compare(self, what: str, result: Result, *, as_good: bool) -> Finding:
        held = as_good == (result.hit_rate >= self.alone.hit_rate - MOST_HIT_RATE_LOST)
        return what, held, f"{result}; one router: {self.alone}"


def restart(fleet: Fleet) -> Iterator[Finding]:
    for source in ("estimates", "events"):
        with fleet.replicas(ROUTERS, source, shared=True) as replicas:
            result = converse(replicas.routers, replicas.replace_last)
        yield fleet.compare(f"{source}: four routers with NATS, one killed and replaced halfway", result, as_good=True)


def apart(fleet: Fleet) -> Iterator[Finding]:
    with fleet.replicas(ROUTERS, "estimates", shared=False) as replicas:
        result = converse(replicas.routers)
    yield fleet.compare("the same chats defeat four routers with neither NATS nor events", result, as_good=False)


def outage(fleet: Fleet) -> Iterator[Finding]:
    with fleet.replicas(ROUTERS, "estimates", shared=True) as replicas:
        first, *others = replicas.routers
        fleet.nats.kill()
        chats = [new_chat(f"outage {n}", 10) for n in range(CHATS)]
        homes = [ask(first.url, chat).worker for chat in chats]
        replicas.await_peers(0)
        earlier = [fetched(router) for router in others]
        fleet.nats.start()
        for router, count in zip(others, earlier, strict=True):
            replicas.await_indexes(router, count)
        replies = [ask(others[n % len(others)].url, chat) for n, chat in enumerate(chats)]
    held = [reply.worker for reply in replies] == homes and not any(reply.wrong for reply in replies)
    yield "one router serves chats while NATS is dead, and the others learn of them after", held, describe(replies)

    leaks = [log.name for log in WORK.glob("replica[0-9].log") if fleet.nats.password in log.read_text()]
    yield "no router has logged the password", not leaks, f"logs that have it: {leaks}"


SCENARIOS = {scenario.__name__: scenario for scenario in (restart, apart, outage)}


def check(names: Sequence[str]) -> bool:
    flag_lists = [["--enable-cache-report", *events_flags(port)] for port in free_ports(2)]
    with ExitStack() as stack:
        fleet = Fleet(stack.enter_context(start_each("replicas-worker", *flag_lists)), Nats())
        stack.callback(fleet.nats.kill)
        fleet.nats.start()
        return scenarios.report(finding for name in names for finding in SCENARIOS[name](fleet))


if __name__ == "__main__":
    sys.exit(scenarios.run("e2e/replicas", __doc__, list(SCENARIOS), check))
