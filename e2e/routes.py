"""One call to each other relayed route that a chat model supports."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import httpx

from conversations import connect
from servers import Router, http

Json = dict[str, Any]

TEXT = "Naïve question, in 中文 or English: when is high tide?"


@dataclass(frozen=True)
class Comparison:
    """The router's and the worker's figure for one thing."""

    name: str
    router: object
    worker: object


def openai_count(event: Json) -> int | None:
    return (event.get("usage") or {}).get("prompt_tokens")


def generate_count(event: Json) -> int | None:
    return (event.get("meta_info") or {}).get("prompt_tokens")


def messages_count(event: Json) -> int | None:
    usage = event.get("message", event).get("usage", {})
    if "input_tokens" not in usage:
        return None
    return int(usage["input_tokens"] + usage.get("cache_read_input_tokens", 0))


def responses_count(event: Json) -> int | None:
    return (event.get("response", event).get("usage") or {}).get("input_tokens")


def events(reply: httpx.Response) -> list[Json]:
    """Return a stream's events, or a whole reply as one."""
    if not reply.headers["content-type"].startswith("text/event-stream"):
        return [reply.json()]
    lines = reply.text.split("\n")
    return [json.loads(line.removeprefix("data: ")) for line in lines if line.startswith("data: {")]


class RouteCheck:
    """Must be the router's only client, as it reads the router's counters."""

    def __init__(self, router: Router) -> None:
        self.router = router
        self.model = connect(router.url).models.list().data[0].id
        self.requests = router.counters(0)["requests"]

    def post(self, route: str, body: Json) -> httpx.Response:
        self.requests += 1
        return http.post(self.router.url + route, json=body).raise_for_status()

    def compare(self, route: str, body: Json, count: Callable[[Json], int | None]) -> Comparison:
        reply = self.post(route, body)
        counts = [n for n in map(count, events(reply)) if n]
        return Comparison(
            f"{route}{', streamed' if body.get('stream') else ''}: prompt tokens",
            int(reply.headers["x-warmpath-prompt-tokens"]),
            counts[-1] if counts else None,
        )

    def prompt_counts(self) -> Iterator[Comparison]:
        model = {"model": self.model}
        messages = model | {"system": "Be brief.", "messages": [{"role": "user", "content": TEXT}]}
        completion = model | {"prompt": TEXT, "max_tokens": 3}
        for stream in (False, True):
            mode: Json = {"stream": stream}
            usage: Json = {"stream_options": {"include_usage": True}} if stream else {}
            generate: Json = {"text": TEXT, "sampling_params": {"max_new_tokens": 3}}
            response: Json = {"instructions": "Be brief.", "input": TEXT, "max_output_tokens": 8}
            yield self.compare("/generate", generate | mode, generate_count)
            yield self.compare("/v1/completions", completion | mode | usage, openai_count)
            yield self.compare("/v1/messages", messages | mode | {"max_tokens": 3}, messages_count)
            yield self.compare("/v1/responses", model | response | mode, responses_count)
        yield self.compare("/v1/messages/count_tokens", messages, lambda event: event.get("input_tokens"))
        # The router counts only the query, which all items share, so the item is empty.
        score: Json = {"query": TEXT, "items": [""], "label_token_ids": [100, 200]}
        yield self.compare("/v1/score", model | score, openai_count)

    def stream_without_usage(self) -> Iterator[Comparison]:
        """Check that the router counts such a stream, and that its client cannot tell."""
        body = {"model": self.model, "messages": [{"role": "user", "content": TEXT}], "max_tokens": 3}
        prompt_tokens = openai_count(self.post("/v1/chat/completions", body).json())
        before = self.router.counters(self.requests)["prompt_tokens"]
        chunks = events(self.post("/v1/chat/completions", body | {"stream": True}))
        counted = self.router.counters(self.requests)["prompt_tokens"] - before
        yield Comparison("stream that asks for no usage: counted tokens", counted, prompt_tokens)
        yield Comparison("stream that asks for no usage: usage chunks", sum(bool(c.get("usage")) for c in chunks), 0)

    def stored_response(self) -> Iterator[Comparison]:
        """Check that a response's id leads back to the one worker that holds it."""
        responses = connect(self.router.url).responses.with_raw_response
        first = responses.create(model=self.model, input="Name a boat.", max_output_tokens=8)
        response_id = first.parse().id
        later = responses.create(
            model=self.model, input="And another.", max_output_tokens=8, previous_response_id=response_id
        )
        for name, reply in (("previous_response_id", later), ("GET by id", responses.retrieve(response_id))):
            yield Comparison(
                f"/v1/responses, {name}: worker's port",
                httpx.URL(reply.headers["x-warmpath-worker"]).port,
                httpx.URL(first.headers["x-warmpath-worker"]).port,
            )


def compare_routes(router: Router) -> list[Comparison]:
    check = RouteCheck(router)
    return [*check.prompt_counts(), *check.stream_without_usage(), *check.stored_response()]
