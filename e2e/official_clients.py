"""Streams with one of the official clients, and prints its results as JSON.

The arguments are the server's URL, the model, and chat, responses or messages.
Anthropic's client has an environment of its own, so each is imported where it is used.
"""

import json
import sys

PROMPT = "Tell me about the sea."
TOKENS = 16


def chat(url: str, model: str) -> tuple[list[str], str | None]:
    from openai import OpenAI

    create = OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0).chat.completions.create
    stream = create(
        model=model, messages=[{"role": "user", "content": PROMPT}], max_tokens=TOKENS, temperature=0, stream=True
    )
    pieces = [choice.delta.content or "" for chunk in stream for choice in chunk.choices]
    whole = create(model=model, messages=[{"role": "user", "content": PROMPT}], max_tokens=TOKENS, temperature=0)
    return pieces, whole.choices[0].message.content


def responses(url: str, model: str) -> tuple[list[str], str | None]:
    from openai import OpenAI

    client = OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0)
    pieces, whole = [], None
    for event in client.responses.create(
        model=model, input=PROMPT, max_output_tokens=TOKENS, temperature=0, stream=True
    ):
        if event.type == "response.output_text.delta":
            pieces.append(event.delta)
        elif event.type == "response.completed" or event.type == "response.incomplete":
            whole = event.response.output_text
    return pieces, whole


def messages(url: str, model: str) -> tuple[list[str], str | None]:
    from anthropic import Anthropic  # type: ignore[import-not-found,unused-ignore]

    client = Anthropic(base_url=url, api_key="none", max_retries=0)
    with client.messages.stream(
        model=model, messages=[{"role": "user", "content": PROMPT}], max_tokens=TOKENS
    ) as stream:
        pieces = list(stream.text_stream)
        message = stream.get_final_message()
    return pieces, message.stop_reason and "".join(block.text for block in message.content if block.type == "text")


if __name__ == "__main__":
    url, model, route = sys.argv[1:]
    pieces, whole = {"chat": chat, "responses": responses, "messages": messages}[route](url, model)
    print(json.dumps({"pieces": pieces, "whole": whole}))
