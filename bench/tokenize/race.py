"""Times a 64k-token chat from body to ids, in warmpath and in transformers. Start it with bench/tokenize/run."""

import argparse
import json
import random
import subprocess
import sys
import time
from typing import Any

import families
import texts

TOKENS = 64_000
MESSAGES = 51
TOOLS = 8
COLD_TARGET = 15
CACHED_TARGET = 100


class Writer:
    """Writes chats that share no message: lines of English and of code, in random order."""

    def __init__(self, seed: int) -> None:
        self._rng = random.Random(seed)
        self._english = [line.strip() for line in texts.english().splitlines() if len(line.strip()) > 40]
        self._code = [line for line in texts.code().splitlines() if line.strip()]

    def chat(self, characters: int) -> dict[str, Any]:
        messages = [{"role": "system", "content": self._prose(1000)}]
        for turn in range(MESSAGES):
            size = characters // MESSAGES
            text = f"{self._prose(size * 3 // 4)}\n\n```python\n{self._lines(self._code, size // 4)}\n```"
            messages.append({"role": "assistant" if turn % 2 else "user", "content": text})
        return {"model": "model", "messages": messages, "tools": [self._tool(n) for n in range(TOOLS)], "stream": True}

    def _prose(self, characters: int) -> str:
        return "\n\n".join(self._lines(self._english, characters // 4).replace("\n", " ") for _ in range(4))

    def _lines(self, source: list[str], characters: int) -> str:
        lines = []
        while characters > 0:
            lines.append(self._rng.choice(source))
            characters -= len(lines[-1]) + 1
        return "\n".join(lines)

    def _tool(self, number: int) -> dict[str, Any]:
        names = ("path", "query", "limit")
        properties = {name: {"type": "string", "description": self._rng.choice(self._english)} for name in names}
        parameters = {"type": "object", "properties": properties, "required": ["path"]}
        function = {"name": f"tool_{number}", "description": self._rng.choice(self._english), "parameters": parameters}
        return {"type": "function", "function": function}


def transformers_ids(tokenizer: Any, body: str) -> list[int]:
    request = json.loads(body)
    text = tokenizer.apply_chat_template(
        request["messages"], tools=request["tools"], add_generation_prompt=True, tokenize=False
    )
    ids: list[int] = tokenizer.encode(text, add_special_tokens=False)
    return ids


def race(family: str, options: argparse.Namespace) -> bool:
    tokenizer = families.load(family)
    writer = Writer(seed=1)
    # The trial chat sizes the others, and has transformers compile its template.
    trial = 4 * TOKENS
    characters = trial * TOKENS // len(transformers_ids(tokenizer, json.dumps(writer.chat(trial))))

    chats: list[dict[str, Any]] = []
    peer = 0.0
    for _ in range(options.chats):
        request = writer.chat(characters)
        body = json.dumps(request, ensure_ascii=False)
        start = time.process_time()
        ids = transformers_ids(tokenizer, body)
        peer += (time.process_time() - start) / options.chats
        earlier = json.dumps(request | {"messages": request["messages"][:-2]}, ensure_ascii=False)
        chats.append({"body": body, "earlier": earlier, "ids": ids})

    command = [options.timer, str(families.folder(family))]
    done = subprocess.run(command, input=json.dumps(chats).encode(), stdout=subprocess.PIPE, check=False)
    if done.returncode != 0:
        return False
    ours: dict[str, float] = json.loads(done.stdout)

    tokens = sum(len(chat["ids"]) for chat in chats) // len(chats)
    cells = [f"{ours[case] * 1000:6.2f} ms {peer / ours[case]:4.0f}x" for case in ("first", "cold", "cached")]
    met = peer / ours["cold"] >= COLD_TARGET and peer / ours["cached"] >= CACHED_TARGET
    print(f"{family:12} {tokens:7} {peer * 1000:9.1f} ms   {'   '.join(cells)}{'' if met else '   MISSED'}", flush=True)
    return met


def main() -> int:
    parser = argparse.ArgumentParser(prog="bench/tokenize/run", description=__doc__)
    parser.add_argument("--timer", required=True, help=argparse.SUPPRESS)
    parser.add_argument("--family", nargs="+", choices=families.FAMILIES, default=families.FAMILIES)
    parser.add_argument("--chats", type=int, default=30, help="different chats for each family, 2 to 60 (default 30)")
    options = parser.parse_args()
    if not 2 <= options.chats <= 60:
        parser.error("--chats must be from 2 to 60, so that the earlier turns fit in the cache")

    print("CPU time for one chat, on one thread. Ids are checked against those of transformers.")
    print("first:  the first chat after loading, with every cache empty")
    print(f"cold:   a chat with no turn seen before; target {COLD_TARGET}x")
    print(f"cached: a chat whose last two messages are new; target {CACHED_TARGET}x\n")
    print(f"{'family':12} {'tokens':>7} {'transformers':>12}   {'first':>15}   {'cold':>15}   {'cached':>15}")
    results = [race(family, options) for family in options.family]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
