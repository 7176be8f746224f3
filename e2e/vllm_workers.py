"""Real vLLM workers on the CPU, with a model whose template shows tools."""

import importlib
import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from servers import HERE, MODEL, WORK, Process, SetupError, Worker, free_ports, http, run_each, spawn

BLOCK_TOKENS = 32  # the least on a CPU
POOL_TOKENS = 1280
BYTES_PER_TOKEN = 30 * 2 * 3 * 64 * 4  # layers, keys and values, heads, their width, float32
MODEL_FOLDER = WORK / "vllm-model"
ADAPTER = "harbour"

# The model's own template leaves tools out.
TEMPLATE = """\
{%- if tools %}<|im_start|>system
{% for tool in tools %}{{ tool | tojson }}
{% endfor %}<|im_end|>
{% endif %}
{%- for message in messages %}<|im_start|>{{ message.role }}
{{ message.content }}
{%- for call in message.tool_calls or [] %}<call>{{ call.function | tojson }}</call>{% endfor %}<|im_end|>
{% endfor %}
{%- if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""


class VLLMWorker(Worker):
    ready_path = "/health"

    def launch(self) -> Process:
        # The engine keeps one block for itself.
        flags = f"""
            --served-model-name {MODEL} --host 127.0.0.1 --port {self.port} --enforce-eager --dtype float32
            --block-size {BLOCK_TOKENS} --max-model-len {POOL_TOKENS} --enable-prompt-tokens-details
            --kv-cache-memory-bytes {(POOL_TOKENS + BLOCK_TOKENS) * BYTES_PER_TOKEN}
            --enable-auto-tool-choice --tool-call-parser hermes
        """.split()
        env = {
            "VLLM_NO_USAGE_STATS": "1",
            "VLLM_HOST_IP": "127.0.0.1",
            "GLOO_SOCKET_IFNAME": "lo",
            "OMP_NUM_THREADS": "1",
            "VLLM_CPU_OMP_THREADS_BIND": "nobind",
            # That it is set at all lets two ranks share a NUMA node.
            "VLLM_CPU_SIM_MULTI_NUMA": "0",
            "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
            # Without it no cache can be flushed.
            "VLLM_SERVER_DEV_MODE": "1",
        }
        command = [sys.executable, str(HERE / "engine" / "vllm_cpu.py"), "serve", str(MODEL_FOLDER)]
        process = self._running.enter_context(spawn(self.name, [*command, *flags, *self.flags], env))
        self.pid = process.popen.pid
        return process


def write_model() -> None:
    hub: Any = importlib.import_module("huggingface_hub")
    snapshot = Path(hub.snapshot_download(MODEL, allow_patterns=["*config.json", "tokenizer.json", "model.safe*"]))
    MODEL_FOLDER.mkdir(parents=True, exist_ok=True)
    for name in "config.json", "generation_config.json", "tokenizer.json", "model.safetensors":
        (MODEL_FOLDER / name).unlink(missing_ok=True)
        (MODEL_FOLDER / name).symlink_to(snapshot / name)
    config = json.loads((snapshot / "tokenizer_config.json").read_text())
    (MODEL_FOLDER / "tokenizer_config.json").write_text(json.dumps(config | {"chat_template": TEMPLATE}))


def adapter_flags() -> list[str]:
    """Write a LoRA adapter that changes nothing, and return the flags that load it."""
    numpy: Any = importlib.import_module("numpy")
    safetensors: Any = importlib.import_module("safetensors.numpy")
    folder, rank, width = WORK / "vllm-adapter", 8, 576
    folder.mkdir(parents=True, exist_ok=True)
    config = {"peft_type": "LORA", "r": rank, "lora_alpha": rank, "target_modules": ["o_proj"]}
    (folder / "adapter_config.json").write_text(json.dumps(config))
    weights = {
        f"base_model.model.model.layers.0.self_attn.o_proj.lora_{part}.weight": numpy.zeros(shape, "float32")
        for part, shape in (("A", (rank, width)), ("B", (width, rank)))
    }
    safetensors.save_file(weights, str(folder / "adapter_model.safetensors"))
    return ["--enable-lora", "--max-lora-rank", str(rank), "--lora-modules", f"{ADAPTER}={folder}"]


@dataclass
class Fleet:
    workers: list[Worker]
    event_ports: list[int]

    @property
    def urls(self) -> list[str]:
        return [worker.url for worker in self.workers]

    def flush(self) -> None:
        for url in self.urls:
            if not http.post(f"{url}/reset_prefix_cache").raise_for_status().json()["success"]:
                raise SetupError(f"{url} is too busy to flush its cache; stop its other clients")


@contextmanager
def run_fleet(*flag_lists: Sequence[str]) -> Iterator[Fleet]:
    """Run a worker for each list of flags. All publish cache events, and replay them."""
    write_model()
    # A second rank takes the ports after the first's.
    ports = [free_ports(2) for _ in flag_lists]
    configs = [
        {
            "enable_kv_cache_events": True,
            "endpoint": f"tcp://127.0.0.1:{port}",
            "replay_endpoint": f"tcp://127.0.0.1:{replay}",
        }
        for port, replay in ports
    ]
    lists = [[*flags, "--kv-events-config", json.dumps(c)] for flags, c in zip(flag_lists, configs, strict=True)]
    with run_each("vllm-worker", *lists, kind=VLLMWorker) as workers:
        yield Fleet(workers, [port for port, _ in ports])
