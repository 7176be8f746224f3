"""Writes 64k-token chats, and times transformers on them. Takes a family and a count, and prints JSON."""

import json
import random
import sys
import time
from typing import Any

import families
import texts

TOKENS = 64_000
MESSAGES = 51
TOOLS = 8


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


def measure(family: str, count: int) -> dict[str, Any]:
    tokenizer = families.load(family)
    writer = Writer(seed=1)
    # The trial chat sizes the others, and has transformers compile its template.
    trial = 4 * TOKENS
    characters = trial * TOKENS // len(transformers_ids(tokenizer, json.dumps(writer.chat(trial))))

    chats: list[dict[str, Any]] = []
    seconds = 0.0
    for _ in range(count):
        request = writer.chat(characters)
        body = json.dumps(request, ensure_ascii=False)
        start = time.process_time()
        ids = transformers_ids(tokenizer, body)
        seconds += (time.process_time() - start) / count
        earlier = json.dumps(request | {"messages": request["messages"][:-2]}, ensure_ascii=False)
        chats.append({"body": body, "earlier": earlier, "ids": ids})

    tokens = sum(len(chat["ids"]) for chat in chats) // count
    return {"folder": str(families.folder(family)), "tokens": tokens, "seconds": seconds, "chats": chats}


if __name__ == "__main__":
    json.dump(measure(sys.argv[1], int(sys.argv[2])), sys.stdout)
