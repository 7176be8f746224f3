"""Ids from SGLang's own request handlers, stopped where they would call the engine."""

import asyncio
import functools
import importlib
import logging
from types import SimpleNamespace
from typing import Any, NoReturn

import meteorjson
import sglang
from sglang.srt.entrypoints.anthropic.protocol import AnthropicMessagesRequest
from sglang.srt.entrypoints.anthropic.serving import AnthropicServing
from sglang.srt.entrypoints.openai import protocol
from sglang.srt.entrypoints.openai.serving_chat import OpenAIServingChat
from sglang.srt.entrypoints.openai.serving_completions import OpenAIServingCompletion
from sglang.srt.entrypoints.openai.serving_embedding import OpenAIServingEmbedding
from sglang.srt.entrypoints.openai.serving_responses import OpenAIServingResponses
from sglang.srt.entrypoints.openai.serving_tokenize import OpenAIServingTokenize
from sglang.srt.parser.template_manager import TemplateManager
from sglang.srt.runtime_context import publish
from sglang.srt.server_args import ServerArgs

import families
import stand_ins

VERSION: str = sglang.__version__
_PACKAGE = "sglang.srt.utils" if VERSION.startswith("0.") else "sglang.srt"
get_tokenizer = importlib.import_module(f"{_PACKAGE}.hf_transformers.tokenizer").get_tokenizer


class _ReachedEngine(BaseException):
    """Carries a request out through handlers that catch every Exception."""

    def __init__(self, request: Any) -> None:
        self.request = request


class _Engine:
    """Stands in for the TokenizerManager."""

    served_model_name = "model"
    model_path = "model"
    processor = None
    mm_processor = None
    num_reserved_tokens = 0

    def __init__(self, family: str, server_args: Any) -> None:
        self.server_args = server_args
        self.tokenizer = get_tokenizer(str(families.folder(family)), trust_remote_code=family == families.KIMI)
        self.request_logger = SimpleNamespace(log_requests=False)
        self.model_config = SimpleNamespace(
            hf_config=SimpleNamespace(
                model_type=family.replace("gptoss", "gpt_oss"),
                architectures=[families.architecture(family)],
                to_dict=dict,
            ),
            is_multimodal=bool(server_args.enable_multimodal),
            context_len=1 << 20,
            vocab_size=len(self.tokenizer),
            get_default_sampling_params=dict,
        )

    def config_value(self, name: str) -> Any:
        return getattr(self.server_args, name)

    def generate_request(self, request: Any, *_: Any, **__: Any) -> NoReturn:
        raise _ReachedEngine(request)


class SGLangReference:
    """One worker's front end. Making another reconfigures SGLang for the whole process."""

    def __init__(self, family: str, **worker_flags: Any) -> None:
        logging.disable(logging.CRITICAL)  # SGLang logs a traceback for each body that it refuses
        if family == "gptoss":
            stand_ins.provide_harmony_vocabulary(families.folder(family))
        server_args = ServerArgs(model_path="dummy", served_model_name="model", **worker_flags)
        publish(server_args, role="tokenizer")
        self._engine = engine = _Engine(family, server_args)
        self._templates = templates = TemplateManager()
        templates.initialize_templates(engine, engine.model_path, server_args.chat_template)

        chat = OpenAIServingChat(engine, templates)
        self._routes: dict[str, tuple[Any, Any]] = {
            "chat": (protocol.ChatCompletionRequest, chat.handle_request),
            "completions": (protocol.CompletionRequest, OpenAIServingCompletion(engine, templates).handle_request),
            "embeddings": (protocol.EmbeddingRequest, OpenAIServingEmbedding(engine, templates).handle_request),
            "messages": (AnthropicMessagesRequest, AnthropicServing(chat).handle_messages),
            "responses": (protocol.ResponsesRequest, OpenAIServingResponses(engine, templates).create_responses),
        }

    def ids(self, route: str, line: str) -> list[int] | None:
        """Return the ids of a body's first prompt, or None if SGLang refuses it."""
        model, handle = self._routes[route]
        try:
            request = model.model_validate(meteorjson.loads(line))
        except ValueError:
            return None
        sent = asyncio.run(_send(handle, request))
        if sent is None:
            return None
        if sent.input_ids is not None:
            return list(sent.input_ids[0] if isinstance(sent.input_ids[0], list) else sent.input_ids)
        return list(self._engine.tokenizer.encode(sent.text if isinstance(sent.text, str) else sent.text[0]))

    @functools.cached_property
    def _tokenize(self) -> Any:
        return OpenAIServingTokenize(self._engine, self._templates)

    def tokenized(self, line: str) -> list[int] | None:
        """Return what /tokenize answers to a chat's body."""
        request = protocol.TokenizeRequest.model_validate(meteorjson.loads(line))
        tokens: list[int] | None = getattr(asyncio.run(self._tokenize.handle_request(request, None)), "tokens", None)
        return tokens


async def _send(handle: Any, request: Any) -> Any:
    try:
        await handle(request, None)
    except _ReachedEngine as reached:
        return reached.request
    return None
