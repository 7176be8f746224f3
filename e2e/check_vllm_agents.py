"""Times agents that outgrow the caches of two real vLLM workers, through warmpath and through vllm-router.

Each run has a new router and flushed caches. warmpath gets no hint from the client.
vllm-router gets a session header, and the settings that are named.
Exits with 1 if warmpath finds under half of the tokens cached, as it would without holding.
"""

import argparse
import json
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import openai

from check import Table, hit_rate
from check_agents import ANSWER_TOKENS, count
from conversations import Call, Chat, connect
from servers import MODEL, WORK, Router, SetupError, spawn_router, start_router, unwind_on_signals
from vllm_workers import BLOCK_TOKENS, POOL_TOKENS, Fleet, run_fleet

VLLM_ROUTER = WORK.parent / "peers" / "vllm-router" / "bin" / "vllm-router"
# Half the size of e2e/agents: an agent ends with about 420 tokens, so a worker has room for three.
FIRST_TURN_ENTRIES = 8

# Its own holding, told the pool's size, how many agents fit, and a CPU's pace. The rest is the best that was found.
PROGRAMS = {
    "program_scheduling_enable_key": "auto",
    "global_queue": True,
    "binding_strategy": "least_program_count",
    "token_capacity_per_dp_rank": POOL_TOKENS,
    "decode_buffer_tokens": ANSWER_TOKENS,
    "max_active_programs_per_target": 3,
    "max_acting_ttl_seconds": 1,
    "metrics_interval_seconds": 0.2,
    "stats_window_size": 1,
    "prefill_cost_model": {"intercept_seconds": 0.3, "linear_seconds_per_1k_tokens": 8},
}
SETTINGS = {
    "defaults": [],
    "cache_aware": f"--max-tree-size {4 * POOL_TOKENS} --eviction-interval-secs 1 --balance-abs-threshold 2 "
    "--balance-rel-threshold 1.1 --cache-threshold 0.7".split(),
    "sticky_least_loaded": ["--policy", "sticky_least_loaded"],
    "kv_aware": ["--policy", "kv_aware", "--kv-event-model", MODEL, "--kv-event-block-size", str(BLOCK_TOKENS)],
    "programs": ["--enable-program-scheduling", "--program-scheduling-config-json", json.dumps(PROGRAMS)],
}
OURS = {"warmpath": [], "warmpath_without_events": ["--disable-cache-events"]}
CONTENDERS = (*OURS, *SETTINGS)


@contextmanager
def start(contender: str, fleet: Fleet) -> Iterator[Router]:
    name = f"vllm-agents-{contender}"
    if contender in OURS:
        with start_router(name, fleet.urls, *OURS[contender]) as router:
            yield router
        return
    command = [str(VLLM_ROUTER), "--log-level", "warning", *SETTINGS[contender]]
    if contender == "kv_aware":
        for url, port in zip(fleet.urls, fleet.event_ports, strict=True):
            command += ["--kv-event-source", f"{url}=tcp://127.0.0.1:{port}"]
    with spawn_router(name, command, fleet.urls) as (router, _):
        yield router


def run_agents(url: str, options: argparse.Namespace, *, hinted: bool) -> tuple[list[Call], float]:
    """Return the calls and the seconds that they took. An agent takes its next turn as soon as it has an answer."""
    client = connect(url)

    def run_agent(number: int) -> list[Call]:
        headers = {"X-Session-ID": f"agent-{number}"} if hinted else {}
        chat = Chat(number, client.with_options(default_headers=headers), MODEL)
        return [
            chat.send(turn, chat.log(1 if turn else FIRST_TURN_ENTRIES), ANSWER_TOKENS, stream=True)
            for turn in range(options.turns)
        ]

    executor = ThreadPoolExecutor(options.agents)
    try:
        began = time.monotonic()
        calls = [call for agent in executor.map(run_agent, range(options.agents)) for call in agent]
        return calls, time.monotonic() - began
    finally:
        executor.shutdown(wait=False, cancel_futures=True)


def check(table: Table, fleet: Fleet, contenders: Sequence[str], options: argparse.Namespace) -> None:
    table.section(f"{options.agents} agents of {options.turns} turns, streamed replies")
    seconds = {}
    for contender in contenders:
        fleet.flush()
        with start(contender, fleet) as router:
            calls, seconds[contender] = run_agents(router.url, options, hinted=contender in SETTINGS)
        name = contender if contender in OURS else f"vllm-router, {contender}"
        table.row(f"{name}: wall-clock time", f"{seconds[contender]:.1f} s")
        want, passed = ("over 50%", hit_rate(calls) > 0.5) if contender in OURS else ("", None)
        table.row(f"{name}: hit rate", f"{hit_rate(calls):.1%}", want, passed=passed)
        table.row(f"{name}: tokens computed", sum(call.usage.prompt_tokens - call.cached_tokens for call in calls))
    theirs = [seconds[contender] for contender in contenders if contender in SETTINGS]
    if theirs and "warmpath" in seconds:
        table.row("warmpath's time over vllm-router's best", f"{seconds['warmpath'] / min(theirs):.2f}")


def main() -> int:
    parser = argparse.ArgumentParser(prog="e2e/vllm-agents", description=__doc__, allow_abbrev=False)
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=CONTENDERS, help="in this order")
    parser.add_argument("--agents", type=count, default=12, metavar="N", help="default: %(default)s")
    parser.add_argument("--turns", type=count, default=5, metavar="N", help="default: %(default)s")
    options = parser.parse_args()
    unwind_on_signals("e2e/vllm-agents")

    table = Table()
    print("Starting two vLLM workers on the CPU; this takes about two minutes", flush=True)
    try:
        # vllm-router asks the workers for a prompt's tokens, on a route that needs this flag.
        with run_fleet(["--enable-scale-out"], ["--enable-scale-out"]) as fleet:
            check(table, fleet, options.contenders, options)
    except SetupError as error:
        sys.exit(f"e2e/vllm-agents: {error}")
    except (httpx.RequestError, httpx.HTTPStatusError, openai.APIError) as error:
        sys.exit(f"e2e/vllm-agents: {error.request.url}: {error}; the logs are in {WORK}")
    return 1 if table.misses else 0


if __name__ == "__main__":
    sys.exit(main())
