"""Multi-turn chats, sent with the official OpenAI client."""

import random
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import httpx
from openai import OpenAI
from openai.types import CompletionUsage
from openai.types.chat import ChatCompletionMessageParam

from servers import CALL_TIMEOUT_SECS, SetupError, http_client

TURNS = 3
IN_FLIGHT = 2
SHORT_ANSWER_TOKENS = 8
# Longer than the error allowed in a prediction, so the router cannot pass by
# ignoring the answers that a worker caches.
LONG_ANSWER_TOKENS = 160
LONG_ANSWERS = {(0, 0), (1, 0), (1, 1)}  # (chat, turn)
# A finished chat has about 720 tokens, so this asks for 1.4 pools.
POOL_TOKENS_PER_CHAT = 512

SYSTEM = (
    "You keep the log of a small harbour. The user pastes entries from the log and asks about them. "
    "Answer from those entries alone, in plain words."
)
BOATS = ("Heron", "Kestrel", "Marigold", "Northern Star", "Søstjerne", "Tern", "海鸥", "Wren")
CARGOES = ("salt", "timber", "wool", "apples", "slate", "rope", "barley", "lamp oil")
WEATHER = ("thick fog", "light rain", "a flat calm", "a rising wind", "clear frost")


@dataclass(frozen=True)
class Call:
    """One turn, as the worker and, if it went through one, the router saw it."""

    chat: int
    turn: int
    usage: CompletionUsage
    headers: httpx.Headers

    @property
    def cached_tokens(self) -> int:
        details = self.usage.prompt_tokens_details
        return (details.cached_tokens or 0) if details else 0

    @property
    def worker(self) -> str:
        return self.headers["x-warmpath-worker"]

    @property
    def counted_tokens(self) -> int:
        return int(self.headers["x-warmpath-prompt-tokens"])

    @property
    def matched_tokens(self) -> int:
        return int(self.headers["x-warmpath-matched-tokens"])


class Chat:
    """A conversation whose questions depend only on its number."""

    def __init__(self, number: int, client: OpenAI, model: str) -> None:
        self.number = number
        self.client = client
        self.model = model
        self.random = random.Random(number)
        self.messages: list[ChatCompletionMessageParam] = [{"role": "system", "content": SYSTEM}]

    def take_turn(self, turn: int, *, stream: bool) -> Call:
        long_answer = (self.number, turn) in LONG_ANSWERS
        question = "Tell the story of these days at length." if long_answer else "Which boat came last?"
        tokens = LONG_ANSWER_TOKENS if long_answer else SHORT_ANSWER_TOKENS
        return self.send(turn, f"{self.log(16 if turn == 0 else 3)}\n{question}", tokens, stream=stream)

    def send(self, turn: int, text: str, tokens: int, *, stream: bool) -> Call:
        self.messages.append({"role": "user", "content": text})
        answer, usage, headers = self.ask_streamed(tokens) if stream else self.ask(tokens)
        if not answer or usage is None:
            raise SetupError(f"turn {turn} of chat {self.number} came back without text or usage")
        self.messages.append({"role": "assistant", "content": answer})
        return Call(self.number, turn, usage, headers)

    def log(self, entries: int) -> str:
        return f"Log {self.number}. " + " ".join(self.log_entry() for _ in range(entries))

    def log_entry(self) -> str:
        pick, number = self.random.choice, self.random.randrange
        return (
            f"On day {number(1, 366)} the {pick(BOATS)} came in through {pick(WEATHER)} "
            f"with {number(2, 900)} crates of {pick(CARGOES)}."
        )

    def ask(self, tokens: int) -> tuple[str, CompletionUsage | None, httpx.Headers]:
        raw = self.client.chat.completions.with_raw_response.create(
            model=self.model,
            messages=self.messages,
            temperature=0,
            max_tokens=tokens,
            extra_body={"min_tokens": tokens},
        )
        reply = raw.parse()
        return reply.choices[0].message.content or "", reply.usage, raw.headers

    def ask_streamed(self, tokens: int) -> tuple[str, CompletionUsage | None, httpx.Headers]:
        stream = self.client.chat.completions.create(
            model=self.model,
            messages=self.messages,
            temperature=0,
            max_tokens=tokens,
            extra_body={"min_tokens": tokens},
            stream=True,
            stream_options={"include_usage": True},
        )
        chunks = list(stream)
        answer = "".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices)
        return answer, chunks[-1].usage if chunks else None, stream.response.headers


def connect(url: str) -> OpenAI:
    # No retries: one would hide a failure of the router's.
    return OpenAI(
        base_url=f"{url}/v1", api_key="none", max_retries=0, timeout=CALL_TIMEOUT_SECS, http_client=http_client()
    )


def run_chats(urls: Sequence[str], count: int, *, stream: bool) -> list[Call]:
    """Deal the chats out to the URLs, and let them all take each turn in order.

    That order is the worst for a cache too small for them all.
    """
    clients = [connect(url) for url in urls]
    model = clients[0].models.list().data[0].id
    chats = [Chat(number, clients[number % len(clients)], model) for number in range(count)]
    calls: list[Call] = []
    executor = ThreadPoolExecutor(IN_FLIGHT)
    try:
        for turn in range(TURNS):
            pending = [executor.submit(chat.take_turn, turn, stream=stream) for chat in chats]
            calls += [call.result() for call in pending]
    finally:
        executor.shutdown(wait=False, cancel_futures=True)
    return calls
