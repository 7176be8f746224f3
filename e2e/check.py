"""Checks warmpath against two real SGLang workers, with the official OpenAI client.

The same chats run pinned to one worker each, then through the router streamed,
then through it unstreamed. Exits with 1 if any check misses.
"""

import argparse
import sys
from collections import Counter
from collections.abc import Sequence
from contextlib import nullcontext

import httpx
import openai

from conversations import POOL_TOKENS_PER_CHAT, TURNS, Call, run_chats
from routes import compare_routes
from servers import (
    POOL_TOKENS,
    WORK,
    Router,
    SetupError,
    flush,
    pool_tokens,
    start_router,
    start_workers,
    unwind_on_signals,
)

MAX_PREDICTION_ERROR_TOKENS = 128
MIN_SHARE_OF_PINNED_HIT_RATE = 0.97


class Table:
    """Prints each check as it is made."""

    def __init__(self) -> None:
        self.misses = 0

    def section(self, title: str) -> None:
        print(f"\n{title:<58}{'got':>10}  {'want':<16}", flush=True)

    def row(self, name: str, got: object, want: object = "", *, passed: bool | None = None) -> None:
        self.misses += passed is False
        verdict = {None: "", True: "ok", False: "MISS"}[passed]
        print(f"  {name:<56}{got!s:>10}  {want!s:<16}{verdict}".rstrip(), flush=True)

    def equal(self, name: str, got: object, want: object) -> None:
        self.row(name, got, want, passed=got == want)


def hit_rate(calls: Sequence[Call]) -> float:
    return sum(call.cached_tokens for call in calls) / sum(call.usage.prompt_tokens for call in calls)


def check_workload(table: Table, calls: Sequence[Call], pools: Sequence[int]) -> None:
    """Check that the chats are a fair test: too big for one cache, and not for two."""
    shared_prefix = max(call.cached_tokens for call in calls if call.turn == 0)
    held = sum(call.usage.total_tokens - shared_prefix for call in calls if call.turn == TURNS - 1)
    table.row("tokens to cache", held, f"{max(pools)} to {sum(pools)}", passed=max(pools) < held < sum(pools))
    longest = max(call.usage.completion_tokens for call in calls if call.turn < TURNS - 1)
    limit = MAX_PREDICTION_ERROR_TOKENS
    table.row("longest answer quoted later, tokens", longest, f"over {limit}", passed=longest > limit)
    table.row("hit rate", f"{hit_rate(calls):.1%}", "over 50%", passed=hit_rate(calls) > 0.5)


def check_routed(table: Table, router: Router, calls: Sequence[Call], pinned_hit_rate: float) -> None:
    exact = sum(call.counted_tokens == call.usage.prompt_tokens for call in calls)
    table.equal("calls whose token count equals the worker's", exact, len(calls))

    error = max(abs(call.matched_tokens - call.cached_tokens) for call in calls)
    limit = MAX_PREDICTION_ERROR_TOKENS
    table.row("worst error in the predicted match, tokens", error, f"at most {limit}", passed=error <= limit)

    share, least = hit_rate(calls) / pinned_hit_rate, MIN_SHARE_OF_PINNED_HIT_RATE
    table.row("hit rate", f"{hit_rate(calls):.1%}")
    table.row("as a share of the pinned chats'", f"{share:.1%}", f"at least {least:.0%}", passed=share >= least)
    table.row("calls on each worker", ", ".join(map(str, Counter(call.worker for call in calls).values())))

    counters = router.counters(len(calls))
    for name, total in {
        "prompt_tokens": sum(call.usage.prompt_tokens for call in calls),
        "cached_tokens": sum(call.cached_tokens for call in calls),
        "predicted_prompt_tokens": sum(call.counted_tokens for call in calls),
        "predicted_cached_tokens": sum(call.matched_tokens for call in calls),
    }.items():
        table.equal(f"sgl_router_{name}_total", counters[name], total)


def save_calls(name: str, calls: Sequence[Call]) -> None:
    lines = ["chat\tturn\tworker\tprompt\tcounted\tcached\tmatched\tanswer"]
    lines += [
        f"{c.chat}\t{c.turn}\t{c.worker}\t{c.usage.prompt_tokens}\t{c.counted_tokens}"
        f"\t{c.cached_tokens}\t{c.matched_tokens}\t{c.usage.completion_tokens}"
        for c in calls
    ]
    (WORK / f"{name}.tsv").write_text("\n".join(lines) + "\n")


def check(table: Table, workers: Sequence[str]) -> None:
    pools = [pool_tokens(url, "enable_cache_report", "enable_response_store") for url in workers]
    chats = 2 * round(min(pools) / POOL_TOKENS_PER_CHAT / 2)  # Even, so that pinning splits them equally.
    if not POOL_TOKENS <= min(pools) <= max(pools) <= 16 * POOL_TOKENS:
        raise SetupError(f"the workers' pools hold {pools} tokens; start them with --max-total-tokens {POOL_TOKENS}")

    table.section("Other routes")
    with start_router("routes", workers) as router:
        for comparison in compare_routes(router):
            table.equal(comparison.name, comparison.router, comparison.worker)

    table.section(f"{chats} chats of {TURNS} turns, pinned to one worker each")
    flush(workers)
    pinned = run_chats(workers, chats, stream=False)
    check_workload(table, pinned, pools)

    for name, stream in (("streamed", True), ("unstreamed", False)):
        table.section(f"The same chats through the router, {name}")
        flush(workers)
        # A new router each time, so that its index is as empty as the caches.
        with start_router(name, workers) as router:
            calls = run_chats([router.url], chats, stream=stream)
            save_calls(name, calls)
            check_routed(table, router, calls, hit_rate(pinned))


def main() -> int:
    parser = argparse.ArgumentParser(prog="e2e/run", description=__doc__)
    parser.add_argument(
        "--worker-urls",
        nargs=2,
        metavar="URL",
        type=lambda url: url.rstrip("/"),
        help="use these running workers instead of starting two; their caches are flushed",
    )
    given: list[str] | None = parser.parse_args().worker_urls
    unwind_on_signals("e2e/run")

    table = Table()
    if not given:
        print("Starting two SGLang workers on the CPU; this takes about a minute", flush=True)
    try:
        with nullcontext(given) if given else start_workers() as workers:
            check(table, workers)
    except SetupError as error:
        sys.exit(f"e2e/run: {error}")
    except (httpx.RequestError, httpx.HTTPStatusError, openai.APIError) as error:
        sys.exit(f"e2e/run: {error.request.url}: {error}; the logs are in {WORK}")
    print(f"\n{table.misses or 'No'} checks missed. The logs and each call's figures are in {WORK}")
    return 1 if table.misses else 0


if __name__ == "__main__":
    sys.exit(main())
