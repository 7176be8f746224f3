"""Ids from vLLM's own render service, which is its request handlers without an engine."""

# vLLM is not installed where types are checked.
# mypy: disable-error-code="import-not-found"

import asyncio
import json
import logging
from types import SimpleNamespace
from typing import Any

from vllm.config import VllmConfig
from vllm.engine.arg_utils import AsyncEngineArgs
from vllm.entrypoints.anthropic.protocol import AnthropicMessagesRequest
from vllm.entrypoints.common.cli_args import make_arg_parser
from vllm.entrypoints.launchers.render.app_state import init_render_app_state
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.entrypoints.openai.completion.protocol import CompletionRequest
from vllm.entrypoints.openai.responses.protocol import ResponsesRequest
from vllm.exceptions import VLLMValidationError
from vllm.platforms import CpuArchEnum, current_platform
from vllm.utils.argparse_utils import FlexibleArgumentParser

import families
import stand_ins

# On x86, vLLM asks for Triton, which rendering does not need.
type(current_platform).get_cpu_architecture = classmethod(lambda _: CpuArchEnum.OTHER)


class VLLMReference:
    """One worker's front end, for a small text model with the family's tokenizer."""

    def __init__(self, family: str, **worker_flags: Any) -> None:
        logging.disable(logging.CRITICAL)
        argv = ["--model", str(families.folder("smollm2")), "--tokenizer", str(families.folder(family))]
        model: dict[str, Any] = {"max_position_embeddings": 1_000_000, "vocab_size": 300_000}
        if family == "gptoss":
            stand_ins.provide_harmony_vocabulary(families.folder(family))
            model["model_type"] = "gpt_oss"
        parser = "openai" if family == "gptoss" else "pythonic"
        argv += ["--served-model-name", "model", "--hf-overrides", json.dumps(model)]
        argv += ["--enable-auto-tool-choice", "--tool-call-parser", parser, *families.as_arguments(worker_flags)]
        argv += ["--trust-remote-code"] * (family == families.KIMI)
        args = make_arg_parser(FlexibleArgumentParser()).parse_args(argv)
        config = VllmConfig(model_config=AsyncEngineArgs.from_cli_args(args).create_model_config())
        state: Any = SimpleNamespace()
        self._loop = asyncio.new_event_loop()
        self._loop.run_until_complete(init_render_app_state(config, state, args))
        render = state.serving_render
        self._routes: dict[str, tuple[Any, Any]] = {
            "chat": (ChatCompletionRequest, render.render_chat_request),
            "completions": (CompletionRequest, render.render_completion_request),
            "messages": (AnthropicMessagesRequest, render.render_messages_request),
            "responses": (ResponsesRequest, render.render_responses_request),
        }

    def ids(self, route: str, line: str) -> list[int] | None:
        """Return the ids of a body's first prompt, or None if vLLM refuses it."""
        model, handle = self._routes[route]
        try:
            result = self._loop.run_until_complete(handle(model.model_validate(json.loads(line))))
        except (ValueError, AttributeError, TypeError, VLLMValidationError):  # the middle two would be a 500
            return None
        ids: list[int] | None = getattr(result[0] if isinstance(result, list) else result, "token_ids", None)
        return ids
