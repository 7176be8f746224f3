"""Checks the router's predictions against real SGLang workers that evict, flush and restart."""

import random
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from pathlib import Path

import scenarios
from predictions import Reply, ask, await_batch, await_source, describe, entries, indexes, new_chat, wait_for
from relay import Relay
from scenarios import Finding
from servers import (
    Router,
    Worker,
    events_flags,
    flush,
    free_ports,
    http,
    restart,
    run_each,
    start_router,
)

# About seven chats fit.
POOL_TOKENS = 2048
EVICTION_CHATS, EVICTION_REQUESTS = 10, 40
MOST_WRONG_AFTER_LOSS = 3
OTHER_TEMPLATE = "{% for message in messages %}[{{ message['role'] }}] {{ message['content'] }}{% endfor %}[assistant]"


@dataclass
class Fleet:
    # The first has replay and pages of 16 tokens. The second has SGLang's defaults: neither.
    workers: list[Worker]
    event_ports: list[int]
    replay_port: int

    @property
    def urls(self) -> list[str]:
        return [worker.url for worker in self.workers]

    @property
    def modes(self) -> list["Mode"]:
        return [
            Mode("events with replay", self.urls[0], "events"),
            Mode("events without replay", self.urls[1], "events"),
            Mode("estimates", self.urls[1], "estimates"),
        ]


@dataclass
class Mode:
    name: str
    worker_url: str
    source: str

    @contextmanager
    def router(self) -> Iterator[Router]:
        flags = ["--disable-cache-events"] if self.source == "estimates" else []
        with start_router(f"router-{self.name.replace(' ', '-')}", [self.worker_url], *flags) as router:
            await_source(router, self.source)
            yield router


def wrong(replies: Sequence[Reply]) -> int:
    return sum(reply.wrong for reply in replies)


def clear_of_the_edge(names: Sequence[str], replies: Sequence[Reply]) -> list[Reply]:
    """Leave out the repeats of a chat that was next to be evicted, or had just been.

    The engine keeps such a chat one time and not the next, which only events can tell.
    """
    newest_first: dict[str, int] = {}
    clear = []
    for name, reply in zip(names, replies, strict=True):
        depths = dict(zip(newest_first, accumulate(newest_first.values()), strict=True))
        if name not in depths or abs(depths[name] - POOL_TOKENS) >= reply.prompt_tokens:
            clear.append(reply)
        newest_first.pop(name, None)
        newest_first = {name: reply.prompt_tokens, **newest_first}
    return clear


def evictions_and_flushes(fleet: Fleet) -> Iterator[Finding]:
    for mode in fleet.modes:
        # The router starts late: the worker already holds the template and the system prompt.
        flush([mode.worker_url])
        early = new_chat("early")
        ask(mode.worker_url, early)
        with mode.router() as router:
            if mode.worker_url == fleet.urls[0]:
                reply = ask(router.url, early)
                yield f"{mode.name}: a chat from before the router", not reply.wrong, describe([reply])
            draw = random.Random(1)
            names = [f"evict {draw.randrange(EVICTION_CHATS)}" for _ in range(EVICTION_REQUESTS)]
            replies = [ask(router.url, new_chat(name)) for name in names]
            evicted = sum(2 * reply.reported < reply.prompt_tokens for reply in replies) - len(set(names))
            judged = replies if mode.source == "events" else clear_of_the_edge(names, replies)
            held = not wrong(judged) and evicted > 0 and indexes(router)[0]["source"] == mode.source
            yield f"{mode.name}: eviction, which {evicted} repeats met", held, describe(replies)

            newest_first = list(dict.fromkeys(reversed(names)))[:6]
            flush([mode.worker_url])
            replies = [ask(router.url, new_chat(name)) for name in newest_first]
            yield f"{mode.name}: a silent flush", wrong(replies) <= MOST_WRONG_AFTER_LOSS, describe(replies)


def adoption(fleet: Fleet) -> Iterator[Finding]:
    mode = fleet.modes[1]
    ask(mode.worker_url, new_chat("before the router"))
    with mode.router() as router:
        await_batch(router, partial(ask, router.url, new_chat("the router's own")))
        await_batch(router, partial(ask, mode.worker_url, new_chat("another client's")))
        reply = ask(router.url, new_chat("another client's"))
        yield "a late router without replay learns of another client's chat", not reply.wrong, describe([reply])


def restarts(fleet: Fleet) -> Iterator[Finding]:
    with ExitStack() as stack:
        routers = [(mode, stack.enter_context(mode.router())) for mode in fleet.modes]
        # Two of the routers share a worker, so these are shorter.
        chats = {mode.name: [new_chat(f"{mode.name} {n}", 10) for n in range(5)] for mode, _ in routers}
        for mode, router in routers:
            for chat in chats[mode.name]:
                ask(router.url, chat)
        restart(fleet.workers)
        for mode, router in routers:
            wait_for("the router has its worker back", partial(is_ready, router))
            replies = [ask(router.url, chat) for chat in reversed(chats[mode.name])]
            replies.append(ask(router.url, chats[mode.name][0]))
            held = wrong(replies) <= MOST_WRONG_AFTER_LOSS and indexes(router)[0]["source"] == mode.source
            yield f"{mode.name}: a restart, and then one repeat", held and not replies[-1].wrong, describe(replies)


def is_ready(router: Router) -> bool:
    return all(worker["is_healthy"] for worker in http.get(f"{router.url}/workers").json()["workers"])


def lost_batches(fleet: Fleet) -> Iterator[Finding]:
    for worker, port, mode in zip(fleet.workers, fleet.event_ports, fleet.modes, strict=False):
        with (
            Relay(worker.port),
            Relay(fleet.replay_port) as replay,
            Relay(port) as events,
            start_router("router-cut", [f"http://127.0.0.2:{worker.port}"]) as router,
        ):
            await_source(router, "events")
            await_batch(router, partial(flush, [worker.url]))
            await_batch(router, partial(ask, worker.url, new_chat("x")))
            events.cut()
            replay.cut()
            await_source(router, "estimates")
            for n in range(8):
                ask(worker.url, new_chat(f"pushes x out {n}"))
            replay.mend()
            events.mend()
            wait_for("the gap is counted", partial(has_gap, router, worker.url))
            reply = ask(router.url, new_chat("x"))
            seen = f"{describe([reply])}; {indexes(router)[0]['events']}"
            held = not reply.wrong and 2 * reply.reported < reply.prompt_tokens
            yield f"{mode.name}: the batch that removes a chat is lost", held, seen


def has_gap(router: Router, worker_url: str) -> bool:
    # Without replay, only a later batch shows it.
    ask(worker_url, new_chat(str(random.random()), 0))
    return bool(indexes(router)[0]["events"]["gaps"])


def extra_key(fleet: Fleet) -> Iterator[Finding]:
    """Events leave out an extra key, as older releases leave out an adapter."""
    flush(fleet.urls)
    with start_router("router-extra-key", fleet.urls) as router:
        await_source(router, "events")
        chat = new_chat("keyed")
        replies = [ask(router.url, chat, extra_key="adapter") for _ in range(2)] + [ask(router.url, chat)]
        held = replies[0].worker == replies[1].worker and not wrong(replies)
        yield "an extra key twice, and then the same chat without it", held, describe(replies)


def converse(routers: Sequence[Router], name: str) -> tuple[float, int]:
    """Deal the turns of some chats across the routers. Return the hit rate, and how often a chat moved."""
    chats = [new_chat(f"{name} {n}", 10) for n in range(4)]
    turns: list[list[Reply]] = []
    for turn in range(3):
        turns.append([ask(routers[(n + turn) % len(routers)].url, chat) for n, chat in enumerate(chats)])
        for chat, reply in zip(chats, turns[-1], strict=True):
            chat.append({"role": "assistant", "content": reply.answer})
            chat.append({"role": "user", "content": entries(f"turn {turn}", 3)})
    replies = [reply for turn in turns for reply in turn]
    moves = sum(before.worker != after.worker for before, after in zip(replies, replies[len(chats) :], strict=False))
    return sum(reply.reported for reply in replies) / sum(reply.prompt_tokens for reply in replies), moves


def wrong_template(fleet: Fleet) -> Iterator[Finding]:
    flush(fleet.urls)
    with tempfile.TemporaryDirectory() as folder:
        template = Path(folder) / "other.jinja"
        template.write_text(OTHER_TEMPLATE)
        with start_router("router-template", fleet.urls, "--chat-template", str(template)) as router:
            hit_rate, moves = converse([router], "template")
            causes = [index.get("token_ids_differ", "") for index in indexes(router)]
            held = moves == 0 and any("template" in cause for cause in causes)
            yield "a template that only the router has", held, f"hit rate {hit_rate:.1%}, {moves} moves; {max(causes)}"


def replicas(fleet: Fleet) -> Iterator[Finding]:
    def run(count: int) -> tuple[float, int]:
        flush(fleet.urls)
        for url in fleet.urls:
            ask(url, new_chat("the system prompt is on both", 0))
        with ExitStack() as stack:
            routers = [stack.enter_context(start_router(f"replica{n}", fleet.urls)) for n in range(count)]
            for router in routers:
                await_source(router, "events")
            return converse(routers, "replicas")

    (alone, _), (hit_rate, moves) = run(1), run(4)
    seen = f"hit rate {hit_rate:.1%}, {moves} moves; one router has {alone:.1%}"
    yield "four routers that share nothing but the events", hit_rate >= alone - 0.02, seen


SCENARIOS = {
    scenario.__name__: scenario
    for scenario in (evictions_and_flushes, adoption, lost_batches, extra_key, wrong_template, replicas, restarts)
}


def check(names: Sequence[str]) -> bool:
    first, replay, second = free_ports(3)
    flags = ["--enable-cache-report", "--max-total-tokens", str(POOL_TOKENS)]
    with run_each(
        "events-worker",
        [*flags, "--page-size", "16", *events_flags(first, replay)],
        [*flags, *events_flags(second)],
    ) as workers:
        fleet = Fleet(workers, [first, second], replay)
        return scenarios.report(
            finding for name in names for finding in scenarios.to_its_end(name, SCENARIOS[name](fleet))
        )


if __name__ == "__main__":
    sys.exit(scenarios.run("e2e/events", __doc__, list(SCENARIOS), check))
