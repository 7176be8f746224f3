"""Runs Dynamo in front of SGLang, vLLM or simulated workers that are already serving over HTTP.

Dynamo's own programs do all the routing: its frontend and, with --thunderagent, its program scheduler.
They get every flag that is not listed here. This file only stands in for Dynamo's engine backends. For each worker
a process registers it, hands its cache events to Dynamo's publisher, and relays token ids in both directions.
"""

import argparse
import asyncio
import ctypes
import importlib
import json
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

WORKERS = "dynamo.backend.generate"
PR_SET_PDEATHSIG = 1
# SGLang's. Dynamo's queue threshold is a share of it.
PREFILL_BATCH_TOKENS = 8192


def parse_options() -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("--port", required=True)
    add("--worker-urls", nargs="+", required=True)
    add("--work-dir", type=Path, required=True, help="an empty folder")
    add("--tokenizer-path", type=Path, required=True)
    add("--pool-tokens", type=int, required=True)
    add("--kv-event-model", dest="model", required=True)
    add("--kv-event-block-size", dest="block_tokens", type=int, required=True)
    add("--kv-event-source", dest="events", action="append", default=[], metavar="URL=ENDPOINT")
    add("--thunderagent", action="store_true")
    add("--relay", metavar="URL", help="be the process of this worker")
    return parser.parse_known_args()


def write_model(options: argparse.Namespace) -> Path:
    """Dynamo wants a config.json beside the tokenizer, which a simulated model lacks."""
    folder: Path = options.work_dir / "model"
    shutil.copytree(options.tokenizer_path, folder, ignore=shutil.ignore_patterns("*.safetensors"))
    if not (folder / "config.json").exists():
        last = json.loads((folder / "tokenizer.json").read_text())["added_tokens"][-1]["id"]
        config = {"architectures": ["Simulated"], "model_type": "llama", "eos_token_id": last, "vocab_size": last + 1}
        (folder / "config.json").write_text(json.dumps(config | {"max_position_embeddings": 1 << 20}))
    return folder


def launch(options: argparse.Namespace, dynamo_flags: list[str]) -> int:
    """Run until one of the processes ends. All talk over loopback, and find each other through files."""
    hosts = ("DYN_TCP_RPC_HOST", "DYN_TCP_RESPONSE_STREAM_HOST", "DYN_EVENT_PLANE_HOST", "DYN_SYSTEM_HOST")
    os.environ |= dict.fromkeys(hosts, "127.0.0.1") | {
        "DYN_DISCOVERY_BACKEND": "file",
        "DYN_FILE_KV": str(options.work_dir / "discovery"),
        "DYN_REQUEST_PLANE": "tcp",
        "DYN_EVENT_PLANE": "zmq",
        "DYN_LOG": "warn,request_span=warn",
        "DYN_TOKENIZER_CACHE": "1",
        "DYN_TOKEN_IDS_AS_BYTES": "1",
    }
    model = write_model(options)
    frontend = ["-m", "dynamo.frontend", "--http-host", "127.0.0.1", "--http-port", options.port]
    frontend += ["--tokenizer", "fastokens"]
    commands = [frontend, *([*sys.argv, "--relay", url] for url in options.worker_urls)]
    if not options.events:
        dynamo_flags.append("--no-router-kv-events")
    if options.thunderagent:
        scheduler = ["-m", "dynamo.thunderagent_router", "--endpoint", WORKERS, "--model-name", options.model]
        scheduler += ["--model-path", str(model), "--router-block-size", str(options.block_tokens)]
        commands.append(scheduler + dynamo_flags)
    else:
        frontend += ["--router-mode", "kv", *dynamo_flags]
    prctl = ctypes.CDLL(None).prctl
    for command in commands:
        subprocess.Popen([sys.executable, *command], preexec_fn=lambda: prctl(PR_SET_PDEATHSIG, signal.SIGKILL))
    os.wait()
    return 1


def sglang_call(prompt: list[int], most: int) -> tuple[str, dict[str, Any]]:
    sampling = {"max_new_tokens": most, "ignore_eos": True, "temperature": 0}
    return "/generate", {"input_ids": prompt, "sampling_params": sampling}


def vllm_call(prompt: list[int], most: int) -> tuple[str, dict[str, Any]]:
    sampling = {"max_tokens": most, "ignore_eos": True, "temperature": 0}
    replies = {"return_token_ids": True, "stream_options": {"include_usage": True}}
    return "/v1/completions", {"prompt": prompt, **sampling, **replies}


def read_event(event: dict[str, Any], sent: int) -> tuple[list[int], int | None]:
    """Return the new tokens of either engine's event and, from the last one, the count of cached tokens."""
    if meta := event.get("meta_info"):
        return event["output_ids"][sent:], meta["cached_tokens"] if meta["finish_reason"] else None
    if event["choices"]:
        return event["choices"][0]["token_ids"], None
    return [], (event["usage"].get("prompt_tokens_details") or {}).get("cached_tokens", 0)


async def relay(options: argparse.Namespace) -> None:
    # They are only in Dynamo's environment, where types are not checked.
    names = "aiohttp", "msgspec", "dynamo.llm", "dynamo.runtime", "dynamo.common.utils.token_ids"
    aiohttp, msgspec, llm, runtime, token_ids = map(importlib.import_module, names)

    url = options.relay
    # A connection is not kept, since a worker that closes an idle one would race with the next call.
    connector = aiohttp.TCPConnector(limit=0, force_close=True)
    http = aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout(), read_bufsize=1 << 20)
    async with http.get(f"{url}/v1/models") as listing:
        call = vllm_call if (await listing.json())["data"][0]["owned_by"] == "vllm" else sglang_call

    async def generate(request: dict[str, Any]) -> AsyncIterator[dict[str, Any]]:
        prompt, sent = token_ids.token_ids_to_list(request["token_ids"]), 0
        path, fields = call(prompt, request["stop_conditions"]["max_tokens"])
        body, headers = msgspec.json.encode(fields | {"stream": True}), {"Content-Type": "application/json"}
        async with http.post(url + path, data=body, headers=headers, raise_for_status=True) as reply:
            async for line in reply.content:
                if not line.startswith(b"data: {"):
                    continue
                tokens, cached = read_event(msgspec.json.decode(line[6:]), sent)
                sent += len(tokens)
                chunk: dict[str, Any] = {"token_ids": tokens, "index": 0}
                if cached is not None:
                    usage: dict[str, Any] = {"prompt_tokens": len(prompt), "completion_tokens": sent}
                    usage |= {"total_tokens": len(prompt) + sent, "prompt_tokens_details": {"cached_tokens": cached}}
                    chunk |= {"finish_reason": "length", "completion_usage": usage}
                yield chunk

    endpoint = runtime.DistributedRuntime(asyncio.get_running_loop(), "file", "tcp").endpoint(WORKERS)
    config = llm.ModelRuntimeConfig()
    config.total_kv_blocks = options.pool_tokens // options.block_tokens
    config.max_num_batched_tokens = PREFILL_BATCH_TOKENS
    source = dict(text.split("=") for text in options.events).get(url)
    config.enable_local_indexer = config.kv_event_publishing_enabled = bool(source)
    _publisher = source and llm.KvEventPublisher(
        endpoint, kv_block_size=options.block_tokens, zmq_endpoint=source, enable_local_indexer=True
    )
    await llm.register_model(
        llm.ModelInput.Tokens,
        # The scheduler offers the model in the workers' place.
        llm.ModelType.Empty if options.thunderagent else llm.ModelType.Chat,
        endpoint,
        str(options.work_dir / "model"),
        options.model,
        worker_type=llm.WorkerType.Aggregated,
        kv_cache_block_size=options.block_tokens,
        runtime_config=config,
    )
    await endpoint.serve_endpoint(generate)


if __name__ == "__main__":
    own, others = parse_options()
    sys.exit(asyncio.run(relay(own)) if own.relay else launch(own, others))
