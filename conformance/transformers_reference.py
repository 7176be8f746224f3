"""Ids from transformers alone, for raw text and for chats without SGLang's quirks."""

import json
from typing import Any

import jinja2

import families
from chats import Json


class TransformersReference:
    """Does the little that SGLang does to a plain chat, and leaves the rest to transformers."""

    def __init__(self, family: str) -> None:
        self._tokenizer = families.load(family)
        template = self._tokenizer.chat_template
        self._takes_parts = any(word in template for word in ("image", "audio", "video", "vision"))

    def ids(self, route: str, line: str) -> list[int] | None:
        """Return a body's ids, or None if the template refuses it."""
        body = json.loads(line)
        if route == "completions":
            return list(self._tokenizer.encode(body["prompt"]))
        try:
            text = self._tokenizer.apply_chat_template(
                [self._message(message) for message in body["messages"]],
                tools=body.get("tools"),
                add_generation_prompt=True,
                tokenize=False,
                **body.get("chat_template_kwargs", {}),
            )
        except (jinja2.TemplateError, TypeError):
            return None
        return list(self._tokenizer.encode(text, add_special_tokens=False))

    def _message(self, message: Json) -> Json:
        content: Any = message["content"] or ""
        if isinstance(content, list) and (message["role"] == "tool" or not self._takes_parts):
            content = " ".join(part["text"] for part in content)
        for call in message.get("tool_calls", []):
            call["function"]["arguments"] = json.loads(call["function"]["arguments"])
        return message | {"content": content}
