"""Serves an engine's own cache to the Go tests beside this file: a line of JSON in, a line out."""

import base64
import json
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol


@dataclass
class Config:
    pool: int
    page: int
    # "states" for Mamba layers, "window" for sliding ones, "eagle", or "" for none of them.
    layers: str = ""
    # How many states fit, or how many tokens of the window's layers.
    second_pool: int = 0
    # A state is saved only where an answer ends or a prompt branches, and not where a prompt ends.
    end_states_only: bool = False
    host: bool = False
    byte_hashes: bool = False
    # The unit of a match, if it is less than a page.
    unit: int = 0


@dataclass
class Call:
    prompt: list[int]
    answer: list[int]
    salt: str = ""
    adapter: str = ""
    # An image stands at this position, if it is not zero.
    image_at: int = 0


class Cache(Protocol):
    def serve(self, call: Call) -> tuple[int, int]:
        """Returns the tokens that were reused, and those that the full-attention layers held."""

    def evict_all(self) -> None: ...

    def take_events(self) -> bytes: ...


def run(make: Callable[[Config], Cache]) -> None:
    # The engines print their logs.
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    caches: dict[int, Cache] = {}
    for line in sys.stdin:
        order = json.loads(line)
        cached = held = 0
        if "config" in order:
            caches[order["worker"]] = make(Config(**order["config"]))
        cache = caches[order["worker"]]
        if "call" in order:
            cached, held = cache.serve(Call(**order["call"]))
        if order.get("evict_all"):
            cache.evict_all()
        events = cache.take_events()  # also when unwanted, or they would pile up
        reply = {"cached": cached, "held": held, "events": base64.b64encode(events * order["events"]).decode()}
        print(json.dumps(reply), file=replies, flush=True)
