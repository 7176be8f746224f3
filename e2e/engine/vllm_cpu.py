"""Starts the released vLLM wheel on a CPU: plain PyTorch stands in for the CPU kernels that it lacks.

The server, the scheduler, the cache and its events are vLLM's own. Sampling is always greedy.
"""

import importlib
import os
from collections.abc import Callable
from typing import Any

# vLLM reads this as it is imported, and picks its runner by the architecture. That for OTHER needs no Triton.
os.environ["VLLM_TARGET_DEVICE"] = "cpu"
torch: Any = importlib.import_module("torch")
platforms: Any = importlib.import_module("vllm.platforms")
platform: Any = type(platforms.current_platform)
platform.get_cpu_architecture = classmethod(lambda _: platforms.CpuArchEnum.OTHER)
ops: Any = importlib.import_module("vllm._cpu_ops")
events: Any = importlib.import_module("vllm.distributed.kv_events")

# So that events can listen on loopback alone.
events.ZmqEventPublisher._is_bind_endpoint = staticmethod(lambda _: True)
torch.ops._C.init_cpu_memory_env = lambda _: None
ops.cpu_attn_get_scheduler_metadata = lambda **_: torch.empty(0)


def spans(rows: Any, starts: Any) -> list[tuple[int, int, int, int]]:
    """Return each request's place in the batch, its row, and where its tokens start and end."""
    offsets = starts.tolist()
    return [(i, row, offsets[i], offsets[i + 1]) for i, row in enumerate(rows.tolist())]


def op(function: Callable[..., Any]) -> Callable[..., Any]:
    setattr(ops, function.__name__, function)
    return function


@op
def cpu_attn_reshape_and_cache(k: Any, v: Any, keys: Any, values: Any, slots: Any, *_: Any, **__: Any) -> None:
    live = (slots >= 0).nonzero()[:, 0]
    block, at = slots[live] // keys.shape[2], slots[live] % keys.shape[2]
    keys[block, :, at], values[block, :, at] = k[live], v[live]


@op
def cpu_attention_with_kv_cache(
    query: Any,
    key_cache: Any,
    value_cache: Any,
    output: Any,
    query_start_loc: Any,
    seq_lens: Any,
    scale: float,
    block_table: Any,
    **_: Any,
) -> None:
    for i, n, a, b in spans(seq_lens[: len(query_start_loc) - 1], query_start_loc):
        blocks = block_table[i, : -(-n // key_cache.shape[2])]
        k, v = (c[blocks].transpose(0, 1).flatten(1, 2)[None, :, :n] for c in (key_cache, value_cache))
        mask = torch.ones(b - a, n, dtype=torch.bool).tril(n - (b - a))
        output[a:b] = torch.nn.functional.scaled_dot_product_attention(
            query[None, a:b].transpose(1, 2), k, v, mask, scale=scale, enable_gqa=True
        )[0].transpose(0, 1)


@op
def gather_block_table_cpu(table: Any, out: Any, rows: Any, *_: Any) -> None:
    out[: len(rows)] = table[rows]


@op
def compute_slot_mapping_cpu(
    table: Any, slots: Any, rows: Any, starts: Any, pos: Any, size: int, enabled: Any, pad: int
) -> None:
    slots.fill_(pad)
    for _, r, a, b in spans(rows, starts):
        slots[a:b] = table[r, pos[a:b] // size] * size + pos[a:b] % size


@op
def prepare_prefill_inputs_cpu(
    ids: Any, _next: Any, rows: Any, starts: Any, tokens: Any, prompt_len: Any, done: Any
) -> None:
    for _, r, a, b in spans(rows, starts):
        if done[r] < prompt_len[r]:
            ids[a:b] = tokens[r, done[r] : done[r] + b - a]


@op
def prepare_pos_seq_lens_cpu(rows: Any, starts: Any, done: Any, pos: Any, lens: Any) -> None:
    lens.zero_()
    for i, r, a, b in spans(rows, starts):
        pos[a:b], lens[i] = done[r] + torch.arange(b - a), done[r] + b - a


@op
def combine_sampled_and_draft_tokens_cpu(
    ids: Any, rows: Any, last: Any, starts: Any, lens: Any, prompt_len: Any, *_rest: Any
) -> Any:
    for i, r, _, b in spans(rows, starts):
        if lens[i] > prompt_len[r]:
            ids[b - 1] = last[r].item()
    return starts[1 : len(rows) + 1].long() - 1


@op
def apply_logit_bias_cpu(logits: Any, rows: Any, pos: Any, *state: Any) -> None:
    """Of all that the kernel does, this serves min_tokens."""
    allowed, _, biases, _, _, min_lens, stop_counts, _, stop_ids, _ = state
    for i, r in enumerate(rows.tolist()):
        if allowed[r] or biases[r]:
            raise NotImplementedError("allowed_token_ids and logit_bias need the CPU kernels")
        if pos[i] + 1 < min_lens[r]:
            logits[i, stop_ids[r, : stop_counts[r]].long()] = -torch.inf


@op
def gumbel_sample_cpu(logits: Any, *_: Any) -> Any:
    return logits.argmax(-1)


@op
def post_update_cpu(
    rows: Any,
    done: Any,
    last: Any,
    counts: Any,
    sampled: Any,
    n: Any,
    rejected: Any,
    starts: Any,
    tokens: Any,
    total: Any,
) -> None:
    for i, r, a, b in spans(rows, starts):
        done[r] += b - a
        if n[i]:
            last[r] = tokens[r, total[r]] = sampled[i, 0]
            total[r] += 1


if __name__ == "__main__":
    importlib.import_module("vllm.entrypoints.cli.main").main()
