"""Checks the router's defaults on real SGLang workers that refuse, freeze and pause, and between tenants."""

import sys
from collections.abc import Callable, Iterator, Sequence

import refusing
import scenarios
import stalls
import tenants
from scenarios import Finding
from servers import WORKER_ADMIN_KEY, Worker, events_flags, free_ports, restart, run_each

Scenario = Callable[[Sequence[Worker]], Iterator[Finding]]

ON_EQUALS: list[Scenario] = [
    tenants.tenant_caches,
    tenants.tenant_responses,
    tenants.tenant_sessions,
    tenants.tenant_ids,
    tenants.tenant_aborts,
    stalls.frozen_worker,
    stalls.frozen_scheduler,
    stalls.paused,
    stalls.long_generation,
    stalls.long_prefill,
]
ON_A_LIMITED_WORKER: list[Scenario] = [refusing.small_context, refusing.missing_feature, refusing.full_queue]


def worker_flags() -> list[str]:
    reports = ["--enable-cache-report", "--enable-response-store", *events_flags(*free_ports(2))]
    # A CPU without bfloat16 takes minutes over a long prompt in that type. The prompt is one step, as on a large GPU.
    sizes = "--dtype float32 --max-total-tokens 16384 --chunked-prefill-size 8192 --mem-fraction-static 0.5"
    return [*reports, *sizes.split(), "--admin-api-key", WORKER_ADMIN_KEY]


def passes(chosen: Sequence[Scenario], workers: Sequence[Worker]) -> bool:
    return scenarios.report(
        finding for scenario in chosen for finding in scenarios.to_its_end(scenario.__name__, scenario(workers))
    )


def check(names: Sequence[str]) -> bool:
    on_equals = [scenario for scenario in ON_EQUALS if scenario.__name__ in names]
    on_limited = [scenario for scenario in ON_A_LIMITED_WORKER if scenario.__name__ in names]
    limited = [*worker_flags(), *refusing.LIMITED_FLAGS]
    first, second = [*worker_flags(), *refusing.PEER_FLAGS], worker_flags() if on_equals else limited
    with run_each("faults-worker", first, second) as workers:
        all_held = passes(on_equals, workers)
        if on_equals and on_limited:
            workers[1].name, workers[1].flags = "faults-worker-limited", limited
            restart(workers[1:])
        return passes(on_limited, workers) and all_held


if __name__ == "__main__":
    every = [scenario.__name__ for scenario in (*ON_EQUALS, *ON_A_LIMITED_WORKER)]
    sys.exit(scenarios.run("e2e/faults", __doc__, every, check))
