"""Short chats, and what a router predicted of each against what its worker reported."""

import random
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from conversations import BOATS, CARGOES, SYSTEM, WEATHER
from servers import MODEL, Router, SetupError, http

TOLERANCE_TOKENS = 128

Chat = list[dict[str, str]]


def entries(name: str, count: int) -> str:
    """Return text of about 16 tokens an entry, which starts like no other name's."""
    draw = random.Random(name)
    lines = (
        f"{draw.choice(BOATS[:4])} brought {draw.randrange(99)} crates of {draw.choice(CARGOES)} "
        f"in {draw.choice(WEATHER)}."
        for _ in range(count)
    )
    return f"{draw.randrange(10**6)}: " + " ".join(lines)


def new_chat(name: str, count: int = 16) -> Chat:
    return [{"role": "system", "content": SYSTEM}, {"role": "user", "content": entries(name, count)}]


@dataclass(frozen=True)
class Reply:
    answer: str
    prompt_tokens: int
    reported: int
    # These two are empty for a chat that went straight to a worker.
    predicted: int
    worker: str

    @property
    def wrong(self) -> bool:
        return abs(self.predicted - self.reported) > TOLERANCE_TOKENS


def ask(url: str, chat: Chat, **more: str) -> Reply:
    body = {"model": MODEL, "messages": chat, "max_tokens": 2, "temperature": 0, **more}
    response = http.post(f"{url}/v1/chat/completions", json=body).raise_for_status()
    reply = response.json()
    return Reply(
        answer=reply["choices"][0]["message"]["content"],
        prompt_tokens=reply["usage"]["prompt_tokens"],
        reported=(reply["usage"]["prompt_tokens_details"] or {}).get("cached_tokens", 0),
        predicted=int(response.headers.get("x-warmpath-matched-tokens", 0)),
        worker=response.headers.get("x-warmpath-worker", ""),
    )


def describe(replies: Sequence[Reply]) -> str:
    pairs = " ".join(f"{reply.predicted}/{reply.reported}{'!' * reply.wrong}" for reply in replies)
    return f"{sum(reply.wrong for reply in replies)} of {len(replies)} mispredicted; predicted/reported: {pairs}"


def indexes(router: Router) -> list[dict[str, Any]]:
    return [worker["index"] for worker in router.state()["workers"]]


def wait_for(what: str, done: Callable[[], bool], timeout_secs: float = 60) -> None:
    deadline = time.monotonic() + timeout_secs
    while not done():
        if time.monotonic() > deadline:
            raise SetupError(f"after {timeout_secs} s, still waiting until {what}")
        time.sleep(0.1)


def await_source(router: Router, source: str) -> None:
    wait_for(f"the index is from {source}", lambda: all(index["source"] == source for index in indexes(router)))


def await_batch(router: Router, cause: Callable[[], object]) -> None:
    """Do something to a router's only worker, and wait until the router has heard of it."""
    before = indexes(router)[0]["events"]["batches"]
    cause()
    wait_for("the router has heard", lambda: indexes(router)[0]["events"]["batches"] > before)
