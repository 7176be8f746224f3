"""Calls to /generate that run in the background, and note when and how they end."""

import json
import threading
import time
from collections.abc import Mapping

import httpx

from predictions import wait_for
from routes import Json
from servers import CALL_TIMEOUT_SECS, http


def generate_body(text: str, tokens: int, **fields: object) -> Json:
    return {"text": text, "sampling_params": {"max_new_tokens": tokens, "ignore_eos": True}, **fields}


class Generation:
    """Starts at once. Times are those of time.monotonic."""

    def __init__(self, url: str, body: Json, headers: Mapping[str, str] | None = None) -> None:
        self.body = body
        self.status, self.worker, self.broken = 0, "", ""
        # An unstreamed reply is one event.
        self.events: list[Json] = []
        self.began = self.ended = time.monotonic()
        self._thread = threading.Thread(target=self._run, args=(url, headers), daemon=True)
        self._thread.start()

    def _run(self, url: str, headers: Mapping[str, str] | None) -> None:
        try:
            with http.stream("POST", f"{url}/generate", json=self.body, headers=headers) as reply:
                self.status, self.worker = reply.status_code, reply.headers.get("x-warmpath-worker", "")
                for line in reply.iter_lines():
                    if line.startswith(("{", "data: {")):
                        self.events.append(json.loads(line.removeprefix("data: ")))
        except httpx.TransportError as error:
            self.broken = repr(error)
        self.ended = time.monotonic()

    @property
    def running(self) -> bool:
        return self._thread.is_alive()

    @property
    def meta(self) -> Json:
        return self.events[-1].get("meta_info", {}) if self.events else {}

    @property
    def error(self) -> str:
        return str(self.events[-1].get("error", "")) if self.events else ""

    @property
    def whole(self) -> bool:
        asked: int = self.body["sampling_params"]["max_new_tokens"]
        return self.status == httpx.codes.OK and not self.broken and self.meta.get("completion_tokens") == asked

    def started(self) -> "Generation":
        wait_for("a stream has its first token", lambda: bool(self.events))
        return self

    def finished(self, timeout_secs: float = CALL_TIMEOUT_SECS) -> "Generation":
        self._thread.join(timeout_secs)
        return self

    def __str__(self) -> str:
        if self.running:
            return "still running"
        outcome = f"{self.status} with {self.meta.get('completion_tokens', 0)} tokens"
        return f"{outcome} in {self.ended - self.began:.1f} s {self.error} {self.broken}".strip()
