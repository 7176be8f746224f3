"""Checks warmpath in front of real vLLM workers, with no flag that names the engine."""

import json
import random
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import scenarios
from predictions import Reply, ask, await_source, describe, indexes, new_chat, wait_for
from scenarios import Finding
from servers import MODEL, WARMPATH, Router, http, restart, spawn_router, start_router
from vllm_training import training
from vllm_workers import ADAPTER, BLOCK_TOKENS, POOL_TOKENS, Fleet, adapter_flags, run_fleet

# About 9 fit the two pools.
EVICTION_CHATS, EVICTION_ENTRIES, EVICTION_REQUESTS = 16, 17, 40
# The router's index has a key for each 64 tokens.
TOLERANCE_TOKENS = 64

CHAT, MESSAGES, RESPONSES = "/v1/chat/completions", "/v1/messages", "/v1/responses"
SCHEMA = {"type": "object", "properties": {"port": {"type": "string"}}}
TOOLS = [
    {"type": "function", "function": {"parameters": SCHEMA, "name": "tides", "description": "Gezeiten, 潮汐"}},
    {"type": "function", "function": {"name": "fog"}},
]
QUESTION = {"role": "user", "content": "When is high tide?"}
PARTS = [{"type": "text", "text": "High tide:"}, {"type": "text", "text": "09:45"}]
CALL = {"id": "c1", "type": "function", "function": {"name": "tides", "arguments": '{"port":"Brest"}'}}
TOOL_TURNS = [
    QUESTION,
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "c1", "content": PARTS},
]
BODIES: dict[str, tuple[str, dict[str, Any]]] = {
    "text": ("/v1/completions", {"prompt": "Ferry 12 left at 09:45,  didn't it?\n\tGrüße 🙂"}),
    "a chat": (CHAT, {"messages": [QUESTION]}),
    "text parts": (CHAT, {"messages": [{"role": "user", "content": PARTS}]}),
    "tools": (CHAT, {"messages": [QUESTION], "tools": TOOLS}),
    "tools that may not be called": (CHAT, {"messages": [QUESTION], "tools": TOOLS, "tool_choice": "none"}),
    "a call, and its result in parts": (CHAT, {"messages": TOOL_TURNS, "tools": TOOLS}),
    "a developer's message": (CHAT, {"messages": [{"role": "developer", "content": "Be brief."}, QUESTION]}),
    "a final assistant's message": (CHAT, {"messages": [QUESTION, {"role": "assistant", "content": "At"}]}),
    "messages, with parts and a tool": (
        MESSAGES,
        {
            "system": "Be brief.",
            "messages": [{"role": "user", "content": PARTS}],
            "tools": [{"name": "tides", "description": "Look up the tides.", "input_schema": SCHEMA}],
        },
    ),
    "responses": (RESPONSES, {"instructions": "Be brief.", "input": "When is high tide?"}),
}


def worst_error(replies: Sequence[Reply]) -> int:
    return max(abs(reply.predicted - reply.reported) for reply in replies)


def discovery(fleet: Fleet) -> Iterator[Finding]:
    with start_router("vllm-router-discovery", fleet.urls) as router:
        await_source(router, "events")
        found = [(worker["engine"], worker["capacity_tokens"]) for worker in router.state()["workers"]]
        yield "the engine and its pool are found", set(found) == {("vllm", POOL_TOKENS)}, str(found)

        with ThreadPoolExecutor(1) as background:
            answer = background.submit(ask, router.url, new_chat("load"), max_tokens="16", min_tokens="16")
            wait_for("a load shows", lambda: answer.done() or load_of(router) > 0)
            load = load_of(router)
            yield "a running request shows as load", 0 < load <= answer.result().prompt_tokens + 64, f"{load} tokens"

    pair = ["--pd-disaggregation", "--prefill", fleet.urls[0], "--decode", fleet.urls[-1]]
    with spawn_router("vllm-router-pair", [str(WARMPATH), *pair], []) as (router, _):
        wait_for("both have answered", lambda: all(w.get("engine") for w in router.state()["workers"]))
        reasons = [worker["reason"] for worker in router.state()["workers"] if not worker["is_healthy"]]
        held = len(reasons) == 2 and all("prefill/decode" in reason for reason in reasons)
        yield "prefill/decode is refused", held, max(reasons, default="")


def flushes(fleet: Fleet) -> Iterator[Finding]:
    """The worker's own event for a flush comes only with the next request."""
    with start_router("vllm-router-flush", fleet.urls) as router:
        await_source(router, "events")
        chat = new_chat("flush", 8)
        ask(router.url, chat)
        flushed = http.post(f"{router.url}/flush_cache?timeout=30")
        replies = [ask(router.url, chat) for _ in range(2)]
        held = flushed.status_code == 200 and replies[0].predicted == replies[0].reported == 0 < replies[1].predicted
        yield "a flush empties the worker and the index", held, f"{flushed.json()['message']} {describe(replies)}"


def load_of(router: Router) -> int:
    return sum(worker["load"] for worker in http.get(f"{router.url}/get_loads").json()["workers"])


def doctor(fleet: Fleet) -> Iterator[Finding]:
    command = [str(WARMPATH), "doctor", "--json", "--timeout-secs", "300", "--worker-urls", *fleet.urls]
    report = json.loads(subprocess.run(command, capture_output=True, check=False).stdout)
    checks = [check for worker in report["workers"] for check in worker["checks"]]
    # One worker has no peer to be compared with.
    unproven = {check["check"] for check in checks if check["status"] != "pass"}
    held = not report["failed"] and unproven <= ({"rendering", "limits"} if len(fleet.urls) == 1 else set())
    seen = "\n     ".join(f"{c['status']} {c['check']}: {c['detail']}" for c in report["workers"][0]["checks"])
    yield "doctor passes the workers", held, seen


def token_counts(fleet: Fleet) -> Iterator[Finding]:
    with start_router("vllm-router-tokens", fleet.urls) as router:
        for name, (path, members) in BODIES.items():
            length = {"max_output_tokens" if path == RESPONSES else "max_tokens": 1}
            reply = http.post(router.url + path, json={"model": MODEL, **length, **members}).raise_for_status()
            usage = reply.json()["usage"]
            parts = ("prompt_tokens", "input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
            ours, theirs = int(reply.headers["x-warmpath-prompt-tokens"]), sum(usage.get(part) or 0 for part in parts)
            yield f"the count of {name}", ours == theirs, f"the router counts {ours} tokens, and the worker {theirs}"
        yield "no worker's ids are found to differ", not router.logged("token ids differ"), str(indexes(router))


def evictions(fleet: Fleet, source: str) -> Iterator[Finding]:
    fleet.flush()
    flags = ["--disable-cache-events"] if source == "estimates" else []
    with start_router(f"vllm-router-{source}", fleet.urls, *flags) as router:
        await_source(router, source)
        draw = random.Random(1)
        names = [f"evict {draw.randrange(EVICTION_CHATS)}" for _ in range(EVICTION_REQUESTS)]
        replies = [ask(router.url, new_chat(name, EVICTION_ENTRIES)) for name in names]
        repeats = [reply for at, reply in enumerate(replies) if names[at] in names[:at]]
        evicted = sum(reply.prompt_tokens - reply.reported > BLOCK_TOKENS for reply in repeats)
        held = worst_error(replies) <= TOLERANCE_TOKENS and 0 < evicted < len(repeats)
        held &= all(index["source"] == source for index in indexes(router))
        what = f"{source}: predictions under eviction, which {evicted} of {len(repeats)} repeats met"
        yield what, held, f"worst error {worst_error(replies)} tokens; {describe(replies)}"


def keeps_apart(fleet: Fleet, what: str, **members: str) -> Iterator[Finding]:
    with start_router("vllm-router-partitions", fleet.urls[:1]) as router:
        await_source(router, "events")
        chat = new_chat(what, 8)
        replies = [ask(router.url, chat, **more) for more in (members, {}, members)]
        held = replies[1].reported < 2 * BLOCK_TOKENS < replies[2].reported and worst_error(replies) <= TOLERANCE_TOKENS
        yield f"a chat with {what}, without it, and with it again", held, describe(replies)


def restarts(fleet: Fleet) -> Iterator[Finding]:
    with start_router("vllm-router-restart", fleet.urls[:1], "--disable-cache-events") as router:
        chat = new_chat("restart", 8)
        ask(router.url, chat)
        restart(fleet.workers[:1])
        wait_for("it is back", lambda: bool(router.logged("worker restarted")) and router.healthy_workers() > 0)
        replies = [ask(router.url, chat) for _ in range(2)]
        held = replies[0].predicted == 0 < replies[1].predicted and worst_error(replies) <= TOLERANCE_TOKENS
        yield "a restart empties the index", held, describe(replies)


def ranks(fleet: Fleet) -> Iterator[Finding]:
    with start_router("vllm-router-ranks", fleet.urls, "--dp-aware", ranks=2) as router:
        await_source(router, "events")
        chats = [new_chat(f"rank {n}", 8) for n in range(4)]
        with ThreadPoolExecutor(len(chats)) as together:
            first = list(together.map(lambda chat: ask(router.url, chat), chats))
        second = [ask(router.url, chat) for chat in reversed(chats)]
        used = sorted({reply.worker for reply in first})
        held = len(used) == 2 and worst_error(second) <= TOLERANCE_TOKENS
        held &= all(2 * reply.reported > reply.prompt_tokens for reply in second)
        yield "each of two ranks has its own cache and events", held, f"{used}; {describe(second)}"
    yield from doctor(fleet)


# The flags of the workers, and the scenarios that run on them.
Scenario = Callable[[Fleet], Iterator[Finding]]
GROUPS: list[tuple[Callable[[], list[list[str]]], dict[str, Scenario]]] = [
    (
        lambda: [[], []],
        {
            "discovery": discovery,
            "token_counts": token_counts,
            "events": lambda fleet: evictions(fleet, "events"),
            "estimates": lambda fleet: evictions(fleet, "estimates"),
            "salts": lambda fleet: keeps_apart(fleet, "a salt", cache_salt="pepper"),
            "doctor": doctor,
            "training": training,
        },
    ),
    (
        lambda: [adapter_flags()],
        {
            "flushes": flushes,
            "adapters": lambda fleet: keeps_apart(fleet, "an adapter", model=ADAPTER),
            "restarts": restarts,
        },
    ),
    (lambda: [["--data-parallel-size", "2", "--api-server-count", "1"]], {"ranks": ranks}),
]


def check(names: Sequence[str]) -> bool:
    all_held = True
    for flag_lists, group in GROUPS:
        if chosen := [name for name in names if name in group]:
            with run_fleet(*flag_lists()) as fleet:
                for name in chosen:
                    all_held &= scenarios.report(scenarios.to_its_end(name, group[name](fleet)))
    return all_held


if __name__ == "__main__":
    sys.exit(scenarios.run("e2e/vllm", __doc__, [name for _, group in GROUPS for name in group], check))
