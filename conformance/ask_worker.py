"""Measures what SGLang's /tokenize would give and cost in place of rendering. Start it with conformance/run --ask."""

import argparse
import json
import resource
import statistics
import subprocess
import time
from collections.abc import Iterator

import families
import texts
from chats import Chats, Json
from sglang_reference import SGLangReference

FAMILIES = ("qwen3", families.KIMI, families.DEEPSEEK_V4, "mistral_v13")
CHATS, TURNS = 200, 40


def session(samples: list[str]) -> Iterator[Json]:
    """Yield each turn of one chat, which grows by about 3 KB a turn."""
    prose = [text for text in samples if text.isascii() and len(text) > 200]
    messages: list[Json] = []
    for turn in range(TURNS):
        messages.append({"role": "user", "content": " ".join(prose[turn * 15 : turn * 15 + 15])[:3000]})
        yield {"model": "model", "messages": messages}
        messages.append({"role": "assistant", "content": "Go on."})


def router_seconds(command: list[str], lines: list[str]) -> float:
    """Return the CPU time of one run of `warmpath tokenize`."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, input="\n".join(lines).encode(), capture_output=True, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def measure(family: str, warmpath: str) -> str:
    reference, samples = SGLangReference(family), texts.texts(1)
    chats = Chats(1, samples, quirks=False)
    served = ((line, reference.ids("chat", line)) for line in (json.dumps(chats.chat()) for _ in range(CHATS)))
    same = [reference.tokenized(line) == ids for line, ids in served if ids is not None]

    lines, seconds, counts = [json.dumps(body) for body in session(samples)], [], []
    for line in lines:
        start = time.process_time()
        counts.append(len(reference.tokenized(line) or ()))
        seconds.append(time.process_time() - start)
    # Each repeat has a text of its own in every message, so that it finds nothing of the last in the cache.
    repeats = [line.replace('"content": "', f'"content": "{repeat} ') for repeat in range(25) for line in lines]
    command = [warmpath, "tokenize", "--tokenizer-path", str(families.folder(family)), "--route", "chat"]
    ours = (router_seconds(command, repeats) - router_seconds(command, lines[:1])) / len(repeats)
    return (
        f"{family:12} {sum(same)} of {len(same)} chats as served; {statistics.mean(counts):.0f} tokens a turn take "
        f"{1000 * statistics.mean(seconds):.1f} ms of the worker's CPU, or {1000 * ours:.1f} ms of the router's"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--warmpath", required=True)
    parser.add_argument("--ask", action="store_true")
    binary = parser.parse_args().warmpath
    for name in FAMILIES:
        print(measure(name, binary), flush=True)
