"""A trainer's commands, on real vLLM workers."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from predictions import TOLERANCE_TOKENS, ask, new_chat, wait_for
from scenarios import Finding
from servers import http, start_router
from vllm_workers import Fleet


def training(fleet: Fleet) -> Iterator[Finding]:
    with start_router("vllm-router-training", fleet.urls) as router, ThreadPoolExecutor(1) as background:

        def paused() -> list[bool]:
            return [http.get(f"{url}/is_paused").json()["is_paused"] for url in fleet.urls]

        chat = new_chat("training")
        ask(router.url, chat)
        for mode, keeps_cache in ("abort", True), ("in_place", True), ("retract", False):
            http.post(f"{router.url}/pause_generation", json={"mode": mode}).raise_for_status()
            waiting = background.submit(ask, router.url, chat)
            wait_for("it is held", lambda: router.metric("held_requests", reason="paused") == 1)
            were_paused = all(paused())
            http.post(f"{router.url}/continue_generation").raise_for_status()
            reply = waiting.result()
            held = were_paused and not reply.wrong and (reply.reported > TOLERANCE_TOKENS) == keeps_cache
            yield f"a pause in mode {mode} holds a request", held, f"predicted {reply.predicted}, got {reply.reported}"

        http.post(f"{router.url}/v1/rl/engine/pause").raise_for_status()
        reloaded = http.post(f"{router.url}/v1/rl/engine/collective_rpc", json={"method": "reload_weights"}).json()
        yield "every worker reloads its weights", reloaded["success"], reloaded["message"]
        waiting = background.submit(ask, router.url, chat)
        wait_for("it is held", lambda: router.metric("held_requests", reason="paused") == 1)
        for url in fleet.urls:
            http.post(f"{url}/resume").raise_for_status()
        reply = waiting.result()
        yield "workers that resume at their own addresses serve again", not reply.wrong, f"{reply.reported} cached"
