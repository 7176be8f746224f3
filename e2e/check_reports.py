"""Checks what the router learns from one real SGLang worker that lacks --enable-cache-report."""

import argparse
import re
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from check import Table
from servers import MODEL, WORK, Router, SetupError, http, start_each, start_router, unwind_on_signals

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
# SGLang updates weights only for the holder of such a key.
ADMIN_KEY = "e2e-admin"
TEMPLATE = (
    "{% if tools %}{{ tools | tojson }}\n{% endif %}"
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}<|im_start|>assistant\n"
)
# What differs between any two replies, whoever relays them.
VARYING = re.compile(r'"id":"[^"]*"|"created":\d+')


def body(path: str, name: str, **fields: object) -> dict[str, object]:
    text = f"{name}. " + "A router sends each request to the worker that holds the start of its prompt. " * 12
    prompt = {"messages": [{"role": "user", "content": text}]} if path == CHAT else {"prompt": text}
    return {"model": "default", "max_tokens": 2, "temperature": 0, **prompt, **fields}


def post(url: str, content: dict[str, object]) -> str:
    return http.post(url, json=content).raise_for_status().text


def alike(one: str, other: str) -> bool:
    return VARYING.sub("", one) == VARYING.sub("", other)


def operate(url: str, content: dict[str, object]) -> None:
    http.post(url, json=content, headers={"Authorization": f"Bearer {ADMIN_KEY}"}).raise_for_status()


def state(router: Router) -> Any:
    return http.get(f"{router.url}/workers").raise_for_status().json()["workers"][0]


def soon(holds: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + 60
    while not holds():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.25)
    return True


def check_details(table: Table, router: Router, worker: str) -> None:
    for path in (CHAT, COMPLETIONS):
        for stream in (False, True):
            table.section(f"{path}, {'streamed' if stream else 'not streamed'}")
            request = body(path, f"{path} {stream}", stream=stream)
            # Each salt has a cache of its own, so both are misses.
            missed = post(router.url + path, request), post(worker + path, request | {"cache_salt": "direct"})
            table.equal("a miss has the worker's bytes", alike(*missed), True)
            before = router.counters(0)
            routed = post(router.url + path, request)
            counted = router.counters(0)["cached_tokens"] - before["cached_tokens"]
            direct = post(worker + path, request)
            table.equal("a hit has the worker's bytes", alike(routed, direct), True)
            detailed = post(router.url + path, request | {"return_cached_tokens_details": True})
            shown = " ".join(re.findall(r'"device":(\d+)', detailed))
            table.equal("cached tokens counted, and shown to a client that asks", str(counted), shown)
            too_long = body(path, "Too long. " * 4000, stream=stream)
            refusals = [http.post(url + path, json=too_long) for url in (router.url, worker)]
            same = refusals[0].status_code == refusals[1].status_code and alike(refusals[0].text, refusals[1].text)
            table.equal("a refusal has the worker's bytes", same and "context length" in refusals[0].text, True)


def mispredictions(router: Router) -> int:
    counts = router.counters(0)
    return counts["predictions"] - counts["accurate_predictions"]


def check_predictions(table: Table, router: Router, worker: str) -> None:
    table.section("Predictions")
    requests = [body(COMPLETIONS, f"{number} flushed") for number in range(6)]
    for request in requests:
        post(router.url + COMPLETIONS, request)
    post(router.url + COMPLETIONS, requests[0] | {"echo": True, "logprobs": 1, "stream": True})
    post(router.url + COMPLETIONS, requests[0] | {"n": 2})
    table.equal("wrong, with a scored prompt and two samples", mispredictions(router), 0)
    other_chats: dict[str, dict[str, object]] = {
        "/v1/messages": {"messages": body(CHAT, "Messages")["messages"], "max_tokens": 2},
        "/v1/responses": {"input": body(CHAT, "Responses")["messages"], "max_output_tokens": 16, "store": False},
    }
    before = router.counters(0)
    for route, chat in other_chats.items():
        for stream in (False, False, True, True):
            post(router.url + route, chat | {"model": MODEL, "stream": stream})
    table.equal("wrong, with repeats on the other chat APIs", mispredictions(router), 0)
    # Even the first is a hit, on the template's opening.
    table.equal("those compared: the hits on /v1/responses", (router.counters(0) - before)["predictions"], 4)
    operate(f"{worker}/flush_cache?timeout=60", {})
    for request in reversed(requests):
        post(router.url + COMPLETIONS, request)
    wrong = mispredictions(router)
    table.row("wrong after a silent flush", wrong, "1 to 3", passed=1 <= wrong <= 3)
    table.equal("the worker's counters are read", soon(lambda: router.counters(0)["engine_cached_tokens"] > 0), True)


def check_weights(table: Table, router: Router, worker: str) -> None:
    table.section("New weights")
    request = body(COMPLETIONS, "weights")
    for _ in range(2):
        post(router.url + COMPLETIONS, request)
    table.equal("the index holds the prompt", state(router)["cached_tokens"] > 0, True)
    operate(f"{worker}/update_weights_from_disk", {"model_path": MODEL, "weight_version": "second"})
    table.equal("an update empties it", soon(lambda: state(router)["cached_tokens"] == 0), True)
    before = router.counters(0)
    post(router.url + COMPLETIONS, request)
    added = router.counters(0) - before
    table.equal("the next prediction holds", added["accurate_predictions"], 1)
    table.equal("its cached tokens", added["cached_tokens"], 0)


def check_load(table: Table, router: Router, worker: str) -> None:
    table.section("Requests from elsewhere")
    post(router.url + CHAT, body(CHAT, "load"))
    request = {"text": "Hello", "stream": True, "sampling_params": {"max_new_tokens": 600, "ignore_eos": True}}
    with ExitStack() as streams:
        for _ in range(3):
            streams.enter_context(http.stream("POST", f"{worker}/generate", json=request))
        table.equal("three show in the load report", soon(lambda: state(router)["other_routers_load"] == 3), True)


def check_template(table: Table, worker: str, template: Path, cause: str) -> None:
    with start_router("reports-template", [worker], "--chat-template", str(template)) as router:
        for _ in range(3):
            post(router.url + CHAT, body(CHAT, "Odd"))
        table.equal(cause, soon(lambda: cause in state(router)["index"].get("token_ids_differ", "")), True)
        warnings = [line for line in (WORK / "reports-template.log").read_text().splitlines() if "ids differ" in line]
        table.equal("  warnings that name it", sum(cause in line for line in warnings), 1)
        reply = http.post(router.url + CHAT, json=body(CHAT, "Odd")).raise_for_status()
        matched, counted = (int(reply.headers[f"x-warmpath-{name}-tokens"]) for name in ("matched", "prompt"))
        table.row("  tokens of a repeat that are matched", matched, f"about {counted}", passed=counted - matched <= 64)


def check(table: Table, folder: Path) -> None:
    def template(name: str, old: str, new: str) -> Path:
        path = folder / f"{name}.jinja"
        path.write_text(TEMPLATE.replace(old, new))
        return path

    flags = ["--enable-metrics", "--admin-api-key", ADMIN_KEY, "--chat-template", str(template("right", "", ""))]
    with start_each("reports-worker", flags) as (worker,):
        with start_router("reports", [worker]) as router:
            check_details(table, router, worker)
            check_predictions(table, router, worker)
            table.equal("token ids differ", state(router)["index"].get("token_ids_differ"), None)
            check_load(table, router, worker)
        table.section("The cause that a router with another template names")
        check_template(table, worker, template("wrong", "m.role }}", "m.role }} says"), "the chat template")
        odd = template("odd", "m.content", "m.content | replace('Odd', 'A b c')")
        check_template(table, worker, odd, "only some requests")
        with start_router("reports-weights", [worker]) as router:
            check_weights(table, router, worker)


def main() -> int:
    argparse.ArgumentParser(prog="e2e/reports", description=__doc__).parse_args()
    unwind_on_signals("e2e/reports")
    table = Table()
    try:
        with tempfile.TemporaryDirectory() as folder:
            check(table, Path(folder))
    except SetupError as error:
        sys.exit(f"e2e/reports: {error}")
    print(f"\n{table.misses or 'No'} checks missed")
    return 1 if table.misses else 0


if __name__ == "__main__":
    sys.exit(main())
