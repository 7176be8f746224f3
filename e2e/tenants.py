"""Two tenants, a and b, who share workers and must share nothing else."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import httpx

from generations import Generation, generate_body
from predictions import TOLERANCE_TOKENS, await_source, entries, indexes, wait_for
from routes import Json, events
from scenarios import Finding
from servers import MODEL, Router, Worker, flush, http, start_router

FLAGS = ["--tenant-api-key", "a:key-of-a", "--tenant-api-key", "b:key-of-b"]
TAG = re.compile(r"wp[0-9a-f]{20}")


@dataclass
class Tenant:
    name: str
    router: Router
    replies: list[httpx.Response] = field(default_factory=list)

    @property
    def headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer key-of-{self.name}"}

    def call(self, route: str, body: Json | None = None) -> httpx.Response:
        method = "GET" if body is None else "POST"
        self.replies.append(http.request(method, self.router.url + route, json=body, headers=self.headers))
        return self.replies[-1]

    def respond(self, text: str, **fields: object) -> httpx.Response:
        return self.call("/v1/responses", {"model": MODEL, "input": text, "max_output_tokens": 4, **fields})

    def turn(self, text: str, session: str, earlier: str | None = None, **fields: object) -> httpx.Response:
        return self.call("/generate", generate_body(text, 4, session_params={"id": session, "rid": earlier}, **fields))

    def open_session(self, **fields: object) -> httpx.Response:
        return self.call("/open_session", {"capacity_of_str_len": 4096, **fields})


@contextmanager
def tenants(name: str, workers: Sequence[Worker], *flags: str) -> Iterator[tuple[Tenant, Tenant]]:
    urls = [worker.url for worker in workers]
    with start_router(f"router-tenants-{name}", urls, *FLAGS, *flags, admin_key="key-of-the-operator") as router:
        await_source(router, "events")
        yield Tenant("a", router), Tenant("b", router)


def no_tag(what: str, *callers: Tenant) -> Finding:
    replies = [reply for caller in callers for reply in caller.replies]
    tagged = [reply for reply in replies if TAG.search(f"{reply.headers.multi_items()} {reply.text}")]
    seen = "".join(f"; {reply.url.path}: {reply.text[:300]}" for reply in tagged)
    return f"{what}: no reply shows the router's tag", not tagged, f"{len(tagged)} of {len(replies)} do{seen}"


def calls_for(text: str) -> dict[str, Json]:
    chat = {"model": MODEL, "messages": [{"role": "user", "content": text}], "max_tokens": 2}
    return {
        "/generate": generate_body(text, 2),
        "/v1/chat/completions": chat,
        "/v1/completions": {"model": MODEL, "prompt": text, "max_tokens": 2},
        "/v1/messages": chat,
        "/v1/responses": {"model": MODEL, "input": text, "max_output_tokens": 2},
    }


def cached_tokens(reply: httpx.Response) -> int:
    body = reply.raise_for_status().json()
    usage = body.get("meta_info") or body["usage"]
    details = usage.get("prompt_tokens_details") or usage.get("input_tokens_details") or usage
    return int(details.get("cached_tokens") or details.get("cache_read_input_tokens") or 0)


def tenant_caches(workers: Sequence[Worker]) -> Iterator[Finding]:
    # One worker, so that b cannot miss by going elsewhere.
    for name, flags in (("apart", []), ("shared", ["--share-cache-between-tenants"])):
        with tenants(name, workers[:1], *flags) as (a, b):
            for route, body in calls_for(entries(name, 16)).items():
                flush([workers[0].url])
                wait_for("the router has heard", lambda: not a.router.worker(workers[0].url)["cached_tokens"])
                replies = [caller.call(route, body) for caller in (a, a, b, b)]
                cached = [cached_tokens(reply) for reply in replies]
                predicted = [int(reply.headers["x-warmpath-matched-tokens"]) for reply in replies]
                hit = int(replies[0].headers["x-warmpath-prompt-tokens"]) - 1
                held = cached == [0, hit, hit if flags else 0, hit]
                # A worker computes the last token of a prompt again.
                held &= all(abs(ours - theirs) <= 1 for ours, theirs in zip(predicted, cached, strict=True))
                yield f"caches {name}, {route}: a, a, b, b", held, f"cached {cached}, predicted {predicted}"

    # Only the events can tell the second router what the first one sent.
    body = generate_body(entries("heard of", 16), 2)
    with tenants("first", workers) as (a, _), tenants("second", workers) as (a2, b2):
        before = batches(a2.router)
        a.call("/generate", body).raise_for_status()
        wait_for("the second router has heard", lambda: batches(a2.router) > before)
        replies = [caller.call("/generate", body) for caller in (b2, a2)]
        cached = [cached_tokens(reply) for reply in replies]
        predicted = [int(reply.headers["x-warmpath-matched-tokens"]) for reply in replies]
        held = cached[0] == predicted[0] == 0 and predicted[1] > 0 and abs(cached[1] - predicted[1]) <= TOLERANCE_TOKENS
        yield "a's prompt through a second router: b, a", held, f"cached {cached}, predicted {predicted}"


def batches(router: Router) -> int:
    return sum(index["events"]["batches"] for index in indexes(router))


def statuses(replies: Sequence[httpx.Response]) -> list[int]:
    return [reply.status_code for reply in replies]


def tenant_responses(workers: Sequence[Worker]) -> Iterator[Finding]:
    with tenants("first", workers) as (a, b), tenants("second", workers) as (a2, b2):
        for where, owner, other in (("one router", a, b), ("a second router", a2, b2)):
            for chosen in ({}, {"request_id": f"resp_{where[0]}"}):
                stored = a.respond("Name a boat.", **chosen).raise_for_status().json()
                name, path = stored["id"], f"/v1/responses/{stored['id']}"
                tries = [other.call(path), other.respond("More.", previous_response_id=name)]
                tries.append(other.call(f"{path}/cancel", {}))
                other.respond("Say something else, at more length.", request_id=name).raise_for_status()
                read, more = owner.call(path), owner.respond("More.", previous_response_id=name)
                held = all(reply.is_client_error for reply in tries) and statuses([read, more]) == [200, 200]
                held = held and name == chosen.get("request_id", name) == more.json()["previous_response_id"]
                held = held and all(read.json()[key] == stored[key] for key in ("id", "output"))
                seen = f"b reads, continues, cancels: {statuses(tries)}; then a: {statuses([read, more])}"
                yield f"{where}: response {name!r} is a's alone", held, seen

            started = a.respond("Count from 1 to 1000: 1, 2, 3,", background=True, max_output_tokens=2000)
            path = f"/v1/responses/{started.raise_for_status().json()['id']}"
            refused = other.call(f"{path}/cancel", {}).status_code
            states = [reply.json().get("status") for reply in (owner.call(path), owner.call(f"{path}/cancel", {}))]
            held = refused == httpx.codes.NOT_FOUND and states in (
                ["queued", "cancelled"],
                ["in_progress", "cancelled"],
            )
            yield f"{where}: only a cancels its background response", held, f"b gets {refused}; a sees {states}"
        yield no_tag("responses", a, b, a2, b2)


def tenant_sessions(workers: Sequence[Worker]) -> Iterator[Finding]:
    with tenants("first", workers) as (a, b), tenants("second", workers) as (a2, b2):
        for where, owner, other in (("one router", a, b), ("a second router", a2, b2)):
            for chosen in ({}, {"session_id": f"chat {where[0]}"}):
                session = a.open_session(**chosen).raise_for_status().json()
                first = a.turn(entries(where, 4), session).raise_for_status().json()["meta_info"]
                used = other.turn(" And?", session, first["id"])
                other.call("/close_session", {"session_id": session})
                turns = [owner.turn(" Then?", session, first["id"], rid="second")]
                turns.append(owner.turn(" And then?", session, "second"))
                lengths = [
                    first["prompt_tokens"],
                    *(t.json().get("meta_info", {}).get("prompt_tokens", 0) for t in turns),
                ]
                owner.call("/close_session", {"session_id": session}).raise_for_status()
                closed = a.turn(" Still there?", session)
                held = used.is_client_error and lengths[0] < lengths[1] < lengths[2] and closed.is_client_error
                held &= session == chosen.get("session_id", session)
                seen = (
                    f"b's turn: {used.status_code}; after b's close, a's turns: {statuses(turns)}, "
                    f"with prompts of {lengths} tokens; after a's close: {closed.status_code}"
                )
                yield f"{where}: session {session!r} is a's alone", held, seen
        yield no_tag("sessions", a, b, a2, b2)


def ids_in(reply: httpx.Response) -> set[str]:
    bodies = (event.get("meta_info") or event.get("response") or event for event in events(reply.raise_for_status()))
    return {body["id"] for body in bodies if "id" in body}


def tenant_ids(workers: Sequence[Worker]) -> Iterator[Finding]:
    with tenants("ids", workers) as (a, b):
        for route, body in calls_for("Name a boat.").items():
            # A message has no id of the client's choosing.
            key = {"/v1/responses": "request_id", "/v1/messages": ""}.get(route, "rid")
            for stream in (False, True):
                name = f"mine-{len(a.replies)}"
                ids = ids_in(a.call(route, body | {"stream": stream} | ({key: name} if key else {})))
                if key:
                    yield f"{route}{', streamed' * stream}: {key} comes back as it was sent", ids == {name}, str(ids)
        batch = a.call("/generate", generate_body("", 2) | {"text": ["One", "Two"], "rid": ["x", "y"]})
        names = [result["meta_info"]["id"] for result in batch.raise_for_status().json()]
        yield "a batch's ids come back as they were sent", names == ["x", "y"], str(names)
        yield no_tag("ids", a, b)


def tenant_aborts(workers: Sequence[Worker]) -> Iterator[Finding]:
    # A worker aborts every id that starts with the one it is given.
    with tenants("aborts", workers[:1]) as (a, b):
        # It also aborts a stream's id 2 s after the stream's end, so no id is used twice.
        for stream, job in ((True, "job-1"), (False, "job-2")):
            ours = Generation(a.router.url, generate_body("Once", 100, rid=f"{job}0", stream=True), a.headers).started()
            theirs = Generation(b.router.url, generate_body("Twice", 4000, rid=job, stream=stream), b.headers)
            wait_for("both run", lambda: running_on(workers[0]) == 2)
            found = [b.call("/abort_request", {"rid": rid}).json()["found"] for rid in (f"{job}0", job)]
            outlived = not theirs.finished(10).running and ours.running
            held = found == [False, True] and outlived and ours.finished().whole
            wait_for("the worker has dropped b's", lambda: running_on(workers[0]) == 0, 30)
            what = f"b's abort of its {'streamed' if stream else 'unstreamed'} {job} leaves a's {job}0 running"
            yield what, held, f"a: {ours}; b: {theirs}"


def running_on(worker: Worker) -> int:
    return int(http.get(f"{worker.url}/v1/loads").raise_for_status().json()["loads"][0]["num_running_reqs"])
