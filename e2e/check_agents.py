"""Times agents that outgrow the caches of two real SGLang workers, through warmpath and through sglang_router.

Each run has a new router with its default flags, flushed caches and no session header.
Exits with 1 if warmpath takes more than half of sglang_router's time.
"""

import argparse
import signal
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

import httpx
import openai

from check import Table, hit_rate, save_calls
from conversations import Call, Chat, connect
from servers import (
    WARMPATH,
    WORK,
    SetupError,
    flush,
    pool_tokens,
    start_router,
    start_sglang_router,
    start_workers,
    unwind_on_signals,
)

# An agent ends with about 830 tokens, so a worker has room for three.
POOL_TOKENS = 2560
FIRST_TURN_ENTRIES = 20  # about 550 tokens; a later turn's one entry adds about 40
ANSWER_TOKENS = 2
MAX_SHARE_OF_TIME = 0.5

# warmpath goes first, so whatever a worker's first requests cost counts against it.
ROUTERS = ("warmpath", "sglang_router")
MODES = ("streamed", "whole")


def run_agents(url: str, options: argparse.Namespace, *, stream: bool) -> tuple[list[Call], float]:
    """Return the calls and the seconds that they took. An agent takes its next turn as soon as it has an answer."""
    client = connect(url)
    model = client.models.list().data[0].id

    def run_agent(number: int) -> list[Call]:
        chat = Chat(number, client, model)
        return [
            chat.send(turn, chat.log(1 if turn else FIRST_TURN_ENTRIES), ANSWER_TOKENS, stream=stream)
            for turn in range(options.turns)
        ]

    executor = ThreadPoolExecutor(options.at_once or options.agents)
    try:
        began = time.monotonic()
        calls = [call for agent in executor.map(run_agent, range(options.agents)) for call in agent]
        return calls, time.monotonic() - began
    finally:
        executor.shutdown(wait=False, cancel_futures=True)


def measure(table: Table, workers: Sequence[str], router: str, mode: str, options: argparse.Namespace) -> float:
    name, ours = f"agents-{router}-{mode}", router == "warmpath"
    flush(workers)
    with start_router(name, workers, program=options.warmpath) if ours else start_sglang_router(name, workers) as fresh:
        calls, seconds = run_agents(fresh.url, options, stream=mode == "streamed")
    table.row(f"{router}: wall-clock time", f"{seconds:.1f} s")
    table.row(f"{router}: hit rate", f"{hit_rate(calls):.1%}")
    if ours:
        save_calls(name, calls)
    return seconds


def check(table: Table, workers: Sequence[str], options: argparse.Namespace) -> None:
    pools = [pool_tokens(url, "enable_cache_report") for url in workers]
    if set(pools) != {POOL_TOKENS}:
        raise SetupError(f"the workers' pools hold {pools} tokens; start them with --max-total-tokens {POOL_TOKENS}")
    for mode in options.modes:
        table.section(f"{options.agents} agents of {options.turns} turns, {mode} replies")
        seconds = {router: measure(table, workers, router, mode, options) for router in options.routers}
        if len(seconds) == len(ROUTERS):
            share, most = seconds["warmpath"] / seconds["sglang_router"], MAX_SHARE_OF_TIME
            table.row("warmpath's time over sglang_router's", f"{share:.3f}", f"at most {most}", passed=share <= most)


def count(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= 256:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 to 256")
    return int(text)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="e2e/agents", description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("--routers", nargs="+", choices=ROUTERS, default=ROUTERS, help="with only one, nothing is checked")
    add("--modes", nargs="+", choices=MODES, default=MODES, help="the kinds of reply to ask for")
    add("--warmpath", type=Path, default=WARMPATH, metavar="PATH", help="run this program instead of building one")
    add("--agents", type=count, default=16, metavar="N", help="default: %(default)s")
    add("--turns", type=count, default=8, metavar="N", help="default: %(default)s")
    add("--at-once", type=count, metavar="N", help="default: all; 4 fit the caches, and show the best time")
    workers = parser.add_mutually_exclusive_group().add_argument
    workers("--workers-only", action="store_true", help="start two workers, print their URLs and wait for Ctrl-C")
    workers(
        "--worker-urls",
        nargs=2,
        metavar="URL",
        type=lambda url: url.rstrip("/"),
        help="use these running workers instead of starting two; their caches are flushed",
    )
    options = parser.parse_args()
    if not options.warmpath.is_file():
        parser.error(f"--warmpath: there is no {options.warmpath}; a relative path starts at the repository's root")
    return options


def main() -> int:
    options = parse_options()
    unwind_on_signals("e2e/agents")

    table, given = Table(), options.worker_urls
    if not given:
        print("Starting two SGLang workers on the CPU; this takes about a minute", flush=True)
    try:
        with nullcontext(given) if given else start_workers("--max-total-tokens", str(POOL_TOKENS)) as workers:
            if options.workers_only:
                print("Ready for: e2e/agents --worker-urls", *workers, flush=True)
                signal.pause()
            check(table, workers, options)
    except SetupError as error:
        sys.exit(f"e2e/agents: {error}")
    except (httpx.RequestError, httpx.HTTPStatusError, openai.APIError) as error:
        sys.exit(f"e2e/agents: {error.request.url}: {error}; the logs are in {WORK}")
    print(f"\n{table.misses or 'No'} checks missed. The logs and warmpath's figures for each call are in {WORK}")
    return 1 if table.misses else 0


if __name__ == "__main__":
    sys.exit(main())
