"""Makes a cache hit save time on a CPU, and lets LoRA adapters run there.

SGLang's plain PyTorch backend pads the query back to the whole prompt, so it attends again over the cached part.
This puts in its place a routine that attends from the new tokens alone. It serves causal, full attention only.
"""

import importlib.abc
import importlib.machinery
import sys
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

BACKEND = "sglang.srt.layers.attention.torch_native_backend"
ADAPTERS = "sglang.srt.lora.lora_manager"


def attend_from_new_tokens(
    _backend: object,
    query: Any,
    output: Any,
    keys: Any,
    values: Any,
    slots_of: Any,
    rows: Any,
    lengths: Any,
    cached_lengths: Any,
    *_args: object,
    scaling: float | None = None,
    enable_gqa: bool = False,
    **_kwargs: object,
) -> Any:
    import torch

    attend = torch.nn.functional.scaled_dot_product_attention
    start = 0
    for row, length, cached in zip(rows.tolist(), lengths.tolist(), cached_lengths.tolist(), strict=True):
        end, slots = start + length - cached, slots_of[row, :length]
        q, k, v = (x.transpose(0, 1)[None] for x in (query[start:end], keys[slots], values[slots]))
        visible = torch.ones(length - cached, length, dtype=torch.bool).tril(cached)
        attended = attend(q, k, v, visible, scale=scaling, enable_gqa=enable_gqa)
        output[start:end], start = attended[0].transpose(0, 1), end
    return output


def never_pin(torch: Any) -> None:
    """The adapters' code pins memory for copies to a GPU, which fails without one."""

    def unpinned(make: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *args, pin_memory=False, **kwargs: make(*args, **kwargs)

    torch.tensor, torch.zeros = unpinned(torch.tensor), unpinned(torch.zeros)
    torch.Tensor.pin_memory = lambda tensor: tensor


class PatchingLoader(importlib.machinery.SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        if module.__name__ == BACKEND:
            module.TorchNativeAttnBackend._run_sdpa_forward_extend = attend_from_new_tokens
        elif "--enable-lora" in sys.argv:
            never_pin(module.torch)


class PatchOnImport(importlib.abc.MetaPathFinder):
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        spec = importlib.machinery.PathFinder.find_spec(name, path) if name in (BACKEND, ADAPTERS) else None
        if spec and spec.origin:
            spec.loader = PatchingLoader(name, spec.origin)
        return spec


sys.meta_path.insert(0, PatchOnImport())
