"""Checks warmpath in front of two real llama.cpp servers, with no flag that names the engine."""

import argparse
import json
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import scenarios
from predictions import ask, describe, new_chat, wait_for
from scenarios import Finding
from servers import (
    MODEL,
    WARMPATH,
    Process,
    SetupError,
    Worker,
    http,
    restart,
    run_each,
    spawn,
    spawn_router,
    start_router,
    unwind_on_signals,
)

CONTEXT_TOKENS = 4096


class LlamaServer(Worker):
    """Its flags begin with the program."""

    ready_path = "/health"

    def launch(self) -> Process:
        flags = f"--alias {MODEL} --ctx-size {CONTEXT_TOKENS} --threads 1 --host 127.0.0.1 --port {self.port}".split()
        return self._running.enter_context(spawn(self.name, [*self.flags, *flags], {}))


def on_bytes(workers: Sequence[Worker]) -> Iterator[Finding]:
    urls = [worker.url for worker in workers]
    with spawn_router("llamacpp-router-bytes", [str(WARMPATH), "--debug-headers"], urls) as (router, _):
        found = [(worker["engine"], worker["capacity_tokens"]) for worker in router.state()["workers"]]
        yield "the kind and its pool are found", set(found) == {("openai", CONTEXT_TOKENS)}, str(found)

        chats = [new_chat(f"bytes {n}") for n in range(4)]
        first, second = ([ask(router.url, chat) for chat in chats] for _ in range(2))
        held = [reply.worker for reply in first] == [reply.worker for reply in second]
        held &= all(2 * min(reply.reported, reply.predicted) > reply.prompt_tokens for reply in second)
        yield "on bytes, a repeated chat finds its cache", held, describe(second)

        body = {"model": MODEL, "messages": chats[0], "max_tokens": 2, "stream": True}
        lines = http.post(f"{router.url}/v1/chat/completions", json=body).raise_for_status().text.splitlines()
        chunks = [json.loads(line.removeprefix("data:")) for line in lines if line.startswith("data: {")]
        held = "timings" in chunks[-1] and all(chunk["choices"] and "usage" not in chunk for chunk in chunks)
        yield "a stream keeps its timings, without the usage that the router asked for", held, str(chunks[-1])

        restart(workers)
        wait_for("both restarts are seen", lambda: is_empty(router.url))
        reply = ask(router.url, chats[0])
        yield "a restart empties the index", reply.predicted == reply.reported == 0, describe([reply])


def is_empty(router_url: str) -> bool:
    workers = http.get(f"{router_url}/workers").json()["workers"]
    return all(worker["is_healthy"] and not worker["cached_tokens"] for worker in workers)


def on_tokens(urls: Sequence[str]) -> Iterator[Finding]:
    with start_router("llamacpp-router-tokens", urls, "--tokenizer-path", MODEL) as router:
        body = {"model": MODEL, "messages": new_chat("tokens"), "max_tokens": 1}
        reply = http.post(f"{router.url}/v1/chat/completions", json=body).raise_for_status()
        ours, theirs = int(reply.headers["x-warmpath-prompt-tokens"]), reply.json()["usage"]["prompt_tokens"]
        yield "with a tokenizer, a chat is counted exactly", ours == theirs, f"{ours} tokens, and the worker's {theirs}"
    run = subprocess.run([WARMPATH, "doctor", "--worker-urls", *urls], capture_output=True, text=True, check=False)
    yield "doctor passes the workers", run.returncode == 0, run.stdout.replace("\n", "\n     ").strip()


def main() -> int:
    parser = argparse.ArgumentParser(prog="e2e/llamacpp", description=__doc__)
    parser.add_argument("--server", default="llama-server", metavar="PATH", help="default: %(default)s")
    parser.add_argument("--gguf", type=Path, required=True, metavar="FILE", help=f"{MODEL}, converted")
    options = parser.parse_args()
    unwind_on_signals("e2e/llamacpp")
    flags = [options.server, "--model", str(options.gguf)]
    try:
        with run_each("llamacpp-worker", flags, flags, kind=LlamaServer) as workers:
            held = scenarios.report(scenarios.to_its_end("on_bytes", on_bytes(workers)))
            held &= scenarios.report(scenarios.to_its_end("on_tokens", on_tokens([worker.url for worker in workers])))
    except (SetupError, FileNotFoundError) as error:
        sys.exit(f"e2e/llamacpp: {error}")
    return 0 if held else 1


if __name__ == "__main__":
    sys.exit(main())
