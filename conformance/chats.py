"""Seeded request bodies for the three chat APIs.

With quirks off, a chat has only the shapes that SGLang hands to a template nearly as they are.
"""

import json
import random
from collections.abc import Sequence
from typing import Any

Json = dict[str, Any]

_NAMES = ("get_weather", "search", "run_sql", "read-file", "查询", "b", "A")
_KEYS = ("city", "query", "limit", "Zone", "items", "type", "größe", "a b", "description")
_NUMBERS = (0, -1, 7, 2.0, 0.1, -3.5, 1.5e-5, 1e-7, 1e16, 1.5e300, 2**53 + 1, 2**63 - 1)
_TYPE_ALIASES = ("varchar(255)", "int", "Int32", "float", "list[str]", "dict", "BOOL", ["str", "text", "null"])
_EFFORTS = ("low", "medium", "high")


class Chats:
    """Draws bodies whose strings come from the given texts."""

    def __init__(self, seed: int, texts: Sequence[str], *, quirks: bool) -> None:
        self._rng = random.Random(seed)
        self._texts = [text[:400] for text in texts]
        self._quirks = quirks

    def chat(self) -> Json:
        """Return a body for /v1/chat/completions."""
        tools = [self._tool(name) for name in self._tool_names()]
        messages: list[Json] = []
        if self._chance(0.5):
            messages.append({"role": self._odd("system", "developer", "System"), "content": self._system()})
        for turn in range(self._rng.randint(1, 4)):
            if turn:
                messages.append(self._answer())
            messages.append({"role": "user", "content": self._content(), **self._odd({}, {"name": "ada"})})
            if self._chance(0.35 if tools else 0.05):
                messages += self._tool_round()
            if self._quirk(0.04):
                messages.append({"role": "system", "content": self._text()})

        body: Json = {"model": "model", "messages": messages}
        if tools:
            body["tools"] = tools
        if self._chance(0.3):
            kwargs = {"enable_thinking": self._chance(0.5), "date_string": "1 May 2031", "model_identity": self._text()}
            body["chat_template_kwargs"] = self._some(kwargs | {"reasoning_effort": self._rng.choice(_EFFORTS)})
        return body | self._chat_quirks(messages, tools)

    def vllm_chat(self) -> Json:
        """Return a chat with the fields and shapes that only vLLM takes."""
        body = self.chat()
        messages = body["messages"]
        odd: list[Json] = [
            {"role": "developer", "content": self._content()},
            {"role": "assistant", "content": None, "refusal": self._text()},
            {"role": "user", "content": [self._text(), {"type": "text", "text": ""}, self._text_part("input_text")]},
        ]
        for message in odd:
            at = self._rng.randint(0, len(messages))
            messages[at:at] = self._maybe(message, 0.1)
        for call in (call for message in messages for call in message.get("tool_calls") or ()):
            call["function"] |= self._some({"arguments": self._rng.choice(("", "{", "[1]"))}, 0.1)
        if body.get("continue_final_message"):
            body["add_generation_prompt"] = False
        fields = {"add_generation_prompt": False, "add_special_tokens": True, "documents": [{"text": self._text()}]}
        unset = {"enable_thinking": self._rng.choice((None, "auto"))}
        return body | self._some(fields | {"chat_template_kwargs": unset}, 0.1)

    def agent_chat(self) -> Json:
        """Return a chat with more of what DeepSeek V3.2's format treats in its own way."""
        body = self.chat()
        messages = body["messages"]
        for _ in range(self._rng.randint(0, 2)):
            messages += self._tool_round()
            if self._chance(0.15):
                messages.pop()  # a call without a result
        if self._chance(0.1):
            image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA=="}}
            messages.append({"role": "user", "content": [self._text_part(), image, self._text_part()]})
        messages += self._maybe({"role": "developer", "content": self._content()}, 0.15)
        messages += self._maybe(self._answer(), 0.25)
        schema = {"type": "json_schema", "json_schema": {"name": "reply", "schema": self._parameters()}}
        for message in messages:
            if message["role"] in ("system", "developer"):
                tools = [self._tool("own_" + name) for name in self._tool_names()]
                message |= self._some({"tools": tools, "response_format": schema}, 0.4)
        kwargs = {"thinking": self._rng.choice((True, True, True, False, None, "no", 0))}
        body |= self._some({"chat_template_kwargs": kwargs})
        return body | self._some({"response_format": schema, "continue_final_message": True}, 0.15)

    def recipe_chat(self) -> Json:
        """Return an agent's chat with what DeepSeek's own library adds to V4's format."""
        body = self.agent_chat()
        for role in self._rng.choices(("user", "latest_reminder"), k=self._rng.randint(0, 2)):
            at = self._rng.randint(0, len(body["messages"]))
            body["messages"].insert(at, {"role": role, "content": self._text()})
        fields = {"reasoning_effort": "max", "response_format": {"type": "json_object"}}
        return body | self._some(fields, 0.1)

    def thinking_messages(self) -> Json:
        """Return a body for /v1/messages that switches thinking, and quotes some."""
        thought = {"type": "thinking", "thinking": self._text(), "signature": "s"}
        question = {"role": "user", "content": "?"}
        turns = [question, {"role": "assistant", "content": [thought, self._text_part()]}, question]
        return {"max_tokens": 8, "messages": turns, "thinking": {"type": self._rng.choice(("adaptive", "disabled"))}}

    def v4_chat(self) -> Json:
        """Return an agent's chat with what DeepSeek V4's format adds, and no effort that warmpath leaves to bytes."""
        body = self.agent_chat()
        messages = body["messages"]
        for holder in (body, body.get("reasoning", {}), body.get("chat_template_kwargs", {})):
            holder |= {key: "low" for key in ("effort", "reasoning_effort") if holder.get(key) == "high"}
        for role in self._rng.choices(("user", "developer", "latest_reminder"), k=self._rng.randint(0, 2)):
            messages.insert(self._rng.randint(0, len(messages)), {"role": role, "content": self._content()})
        places = [at for at, message in enumerate(messages) if message["role"] == "tool"]
        for at, other in zip(places, self._rng.sample(places, len(places)), strict=True):
            messages[at], messages[other] = messages[other], messages[at]
        return body

    def messages(self) -> Json:
        """Return a body for /v1/messages."""
        turns: list[Json] = []
        for turn in range(self._rng.randint(1, 3)):
            if turn:
                turns.append({"role": "assistant", "content": self._blocks(thinking=True)})
            turns.append({"role": "user", "content": self._blocks(thinking=False)})
            if self._chance(0.35):
                id_ = "toolu0001"  # Mistral takes only nine letters and digits
                use = {"type": "tool_use", "id": id_, "name": self._rng.choice(_NAMES), "input": self._object(2)}
                result = {"type": "tool_result", "tool_use_id": id_, **self._some({"content": self._blocks(False)})}
                turns.append({"role": "assistant", "content": [*self._maybe(self._text_part()), use]})
                turns.append({"role": "user", "content": [result, *self._maybe(self._text_part())]})
            if self._chance(0.1):
                cleared = self._some({"clear_at": "next_user_message"})
                turns.append({"role": "system", "content": self._text(), **cleared})

        tools: list[Json] = [
            {"name": name, "input_schema": self._parameters(), **self._some({"description": self._text()})}
            for name in self._tool_names()
        ]
        body: Json = {"model": "model", "max_tokens": 8, "messages": turns}
        if tools:
            choices = [{"type": "auto"}, {"type": "any"}, {"type": "none"}, {"type": "tool", "name": tools[0]["name"]}]
            body |= self._some({"tool_choice": self._rng.choice(choices)})
            body["tools"] = tools + self._maybe({"type": "web_search_20250305", "name": "web_search"})
        thinking = self._rng.choice(({"type": "adaptive"}, {"type": "disabled"}))
        optional: Json = {"thinking": thinking, "output_config": {"effort": self._rng.choice((*_EFFORTS, "xhigh"))}}
        self._add_format(optional["output_config"])
        return body | self._some({"system": self._system()}) | self._some(optional, 0.2)

    def response(self) -> Json:
        """Return a body for /v1/responses."""
        items: list[Json] = self._maybe(self._item(self._rng.choice(("system", "developer"))))
        for turn in range(self._rng.randint(1, 3)):
            if turn:
                items += [*self._maybe(self._reasoning_item()), self._item("assistant")]
                items += self._maybe(self._item("assistant"), 0.2)
            items.append(self._item("user"))
            if self._chance(0.35):
                items += [*self._maybe(self._reasoning_item()), *self._call_items()]
            items += self._maybe(self._item("developer"), 0.1)

        tools: list[Json] = [
            {"type": "function", **self._tool(name)["function"]} if self._chance(0.8) else self._custom_tool(name)
            for name in self._tool_names()
        ]
        body: Json = {"model": "model", "input": items if self._chance(0.9) else self._text(), "tools": tools}
        if tools:
            named = {"type": tools[0]["type"], "name": tools[0]["name"]}
            body |= self._some({"tool_choice": self._rng.choice(("auto", "none", named))})
        reasoning = self._some({"effort": self._rng.choice((*_EFFORTS, "none"))}, 0.8)
        optional = {"reasoning": reasoning, "chat_template_kwargs": {"enable_thinking": self._chance(0.5)}}
        body |= self._some({"text": self._add_format({})}, 0.2)
        return body | self._some({"instructions": self._text()}) | self._some(optional, 0.25)

    def _add_format(self, holder: Json) -> Json:
        holder |= self._some({"format": {"type": "json_schema", "name": "reply", "schema": self._parameters()}}, 0.3)
        return holder

    def _chance(self, probability: float) -> bool:
        return self._rng.random() < probability

    def _quirk(self, probability: float) -> bool:
        return self._quirks and self._chance(probability)

    def _odd(self, usual: Any, *unusual: Any) -> Any:
        return self._rng.choice(unusual) if self._quirk(0.15) else usual

    def _some(self, members: Json, probability: float = 0.5) -> Json:
        return {key: value for key, value in members.items() if self._chance(probability)}

    def _maybe(self, item: Json, probability: float = 0.4) -> list[Json]:
        return [item] if self._chance(probability) else []

    def _shuffled(self, members: Json) -> Json:
        return dict(self._rng.sample(list(members.items()), len(members)))

    def _text(self) -> str:
        return self._rng.choice(self._texts)

    def _text_part(self, kind: str = "text") -> Json:
        return {"type": kind, "text": self._text()}

    def _content(self, kind: str = "text") -> str | list[Json]:
        if self._chance(0.75):
            return self._text()
        return [self._text_part(kind) for _ in range(self._rng.randint(1, 3))]

    def _system(self) -> str | list[Json]:
        line = "x-anthropic-billing-header: cch=1;" + self._rng.choice(("", "\n", "\n" + self._text()))
        block = {"type": "text", "text": line}
        content: str | list[Json] = self._odd(self._content(), line, [block, self._text_part()])
        return content

    def _value(self, depth: int) -> Any:
        if depth and self._chance(0.15):
            return self._object(depth - 1)
        if depth and self._chance(0.15):
            return [self._value(depth - 1) for _ in range(self._rng.randint(0, 3))]
        return self._rng.choice((self._text()[:60], self._text()[:60], self._rng.choice(_NUMBERS), True, False, None))

    def _object(self, depth: int) -> Json:
        return {key: self._value(depth) for key in self._rng.sample(_KEYS, self._rng.randint(0, 3))}

    def _tool_names(self) -> list[str]:
        return self._rng.sample(_NAMES, self._rng.choice((0, 0, 1, 2, 3)))

    def _tool(self, name: str) -> Json:
        function = {"name": name, "description": self._text(), "parameters": self._parameters()}
        function = self._shuffled(function | self._some({"strict": self._chance(0.5)}, 0.2))
        if self._quirk(0.15):
            del function[self._rng.choice(("description", "parameters"))]
        function |= self._odd({}, {"invented": 1})
        return {"type": "function", "function": function, **self._odd({}, {"defer_loading": False})}

    def _parameters(self, depth: int = 2) -> Json:
        names = self._rng.sample(_KEYS, self._rng.randint(0, 3))
        properties = {name: self._schema(depth) for name in names}
        if self._quirk(0.1):
            definitions = {"Used": self._schema(0), "Unused": self._schema(0)}
            properties["nested"] = {"type": "array", "items": {"$ref": "#/$defs/Used"}, "$defs": definitions}
        return self._shuffled({"type": "object", "properties": properties, **self._some({"required": names[:2]})})

    def _schema(self, depth: int) -> Json:
        schemas: list[Json] = [
            {"type": "string", **self._some({"default": self._text()[:20], "nullable": True}, 0.2)},
            {"type": "string", "enum": ["°C", 'say "hi"', "<b>"]},
            {"type": "number", "default": self._rng.choice(_NUMBERS)},
            {"type": "integer", "minimum": 0, "maximum": 2**64 - 1},
            {"type": self._odd(["boolean", "null"], *_TYPE_ALIASES)},
            {"type": self._odd("boolean", *_TYPE_ALIASES)},
            {"type": "array"},
        ]
        if depth:
            schemas += [
                {"type": "array", "items": self._schema(depth - 1)},
                {self._rng.choice(("oneOf", "anyOf")): [self._schema(depth - 1), self._schema(0)]},
                self._parameters(depth - 1),
            ]
        notes = {"title": "Name", "examples": ["a", 1], "default": "°C", "nullable": True}
        return self._rng.choice(schemas) | self._some({"description": self._text()[:80]}) | self._some(notes, 0.05)

    def _answer(self) -> Json:
        answer: Json = {"role": "assistant", "content": self._content()}
        if self._chance(0.25):
            answer[self._odd("reasoning_content", "reasoning")] = self._text()
        elif self._chance(0.2):
            answer["content"] = f"<think>\n{self._text()}\n</think>\n\n{self._text()}"
        elif self._quirk(0.1):
            answer["content"] = [{"type": "thinking", "thinking": self._text()}, self._text_part()]
        answer |= self._odd({}, {"tool_calls": None}, {"tool_calls": []}, {"refusal": None})
        return answer

    def _tool_round(self) -> list[Json]:
        ids = [f"call0000{n}" for n in range(self._rng.choice((1, 1, 1, 2)))]
        calls = []
        for call_id in ids:
            arguments = self._object(2)
            spelled = json.dumps(arguments, ensure_ascii=self._chance(0.5), indent=self._rng.choice((None, 1)))
            function = {"name": self._rng.choice(_NAMES), "arguments": self._odd(spelled, arguments)}
            calls.append({"id": call_id, "type": "function", "function": function})
        asking = {"role": "assistant", "content": self._rng.choice((None, "", self._text())), "tool_calls": calls}
        results = [{"role": "tool", "tool_call_id": call_id, "content": self._content()} for call_id in ids]
        self._rng.shuffle(results)
        return [asking | self._some({"reasoning_content": self._text()}, 0.3), *results]

    def _chat_quirks(self, messages: list[Json], tools: list[Json]) -> Json:
        if not self._quirks:
            return {}
        fields: Json = {
            "reasoning_effort": self._rng.choice((*_EFFORTS, "none", "off", 0.5, 0)),
            "reasoning": self._some({"effort": self._rng.choice((*_EFFORTS, "none")), "enabled": self._chance(0.5)}),
            "thinking": self._some({"type": self._rng.choice(("enabled", "disabled")), "effort": "low"}),
        }
        fields = self._some(fields, 0.15) | self._some({"input_ids": [5, 6, 7]}, 0.01)
        if self._chance(0.2):
            messages.append(self._answer())
            fields |= self._some({"continue_final_message": True})
        if tools and self._chance(0.3):
            named = {"type": "function", "function": {"name": tools[-1]["function"]["name"]}}
            fields["tool_choice"] = self._rng.choice(("none", "auto", "required", named))
        return fields

    def _blocks(self, thinking: bool) -> str | list[Json]:
        content = self._content()
        if isinstance(content, str) and self._chance(0.7):
            return content
        blocks = [self._text_part() | {"cache_control": {"type": "ephemeral"}}] if isinstance(content, str) else content
        if thinking:
            return [*self._maybe({"type": "thinking", "thinking": self._text(), "signature": "s"}), *blocks]
        found = {"type": "search_result", "title": self._text(), "source": "a/b", "content": [self._text_part()]}
        return blocks + self._maybe(found, 0.2)

    def _item(self, role: str) -> Json:
        content = self._content("output_text" if role == "assistant" else "input_text")
        phase = self._some({"phase": self._rng.choice(("commentary", "final_answer"))}, 0.2 * (role == "assistant"))
        return {"role": role, "content": content, **self._some({"type": "message"}), **phase}

    def _reasoning_item(self) -> Json:
        texts = {"summary": [self._text_part("summary_text")], "content": [self._text_part("reasoning_text")]}
        return {"type": "reasoning", **self._some(texts, 0.7)}

    def _call_items(self) -> list[Json]:
        call = {"call_id": "call00001", "name": self._rng.choice(_NAMES)}
        output = {"call_id": "call00001", "output": self._content("input_text")}
        if self._chance(0.2):
            custom = {"type": "custom_tool_call", "input": self._text()}
            return [custom | call, {"type": "custom_tool_call_output"} | output]
        arguments = json.dumps(self._object(2)) if self._chance(0.9) else ""
        return [{"type": "function_call", "arguments": arguments} | call, {"type": "function_call_output"} | output]

    def _custom_tool(self, name: str) -> Json:
        grammar = {"type": "grammar", "syntax": "regex", "definition": "[0-9]+"}
        return {"type": "custom", "name": name, **self._some({"description": self._text(), "format": grammar})}
