"""vLLM's cache manager and block pool, with one request at a time in place of its scheduler."""

import os
from itertools import count
from typing import Any

import msgspec
import torch
from cache_server import Call, Config, run
from vllm.distributed.kv_events import KVEventBatch
from vllm.lora.request import LoRARequest
from vllm.multimodal.inputs import MultiModalFeatureSpec, PlaceholderRange
from vllm.sampling_params import SamplingParams
from vllm.utils.hashing import sha256
from vllm.v1 import kv_cache_interface as layouts
from vllm.v1.core import single_type_kv_cache_manager as managers
from vllm.v1.core.kv_cache_manager import KVCacheManager
from vllm.v1.core.kv_cache_utils import get_request_block_hasher, init_none_hash
from vllm.v1.request import Request

WINDOW_TOKENS = 128
IMAGE_TOKENS = 40


def groups_of(config: Config) -> list[Any]:
    attention = layouts.AttentionSpec(block_size=config.page, num_kv_heads=1, head_size=8, dtype=torch.float32)
    layers = [(managers.FullAttentionManager.config(), attention)]
    # The other layers come first, as in Gemma, so that the group to follow is not number 0.
    if config.layers == "window":
        layers.insert(0, (managers.SlidingWindowManager.config(sliding_window=WINDOW_TOKENS), attention))
    if config.layers == "states":
        state = layouts.MambaSpec(block_size=config.page, shapes=((1,),), dtypes=(torch.float32,))
        layers.insert(0, (managers.MambaManager.config(enable_prefix_caching=True), state))
    return [
        layouts.KVCacheGroup.from_layers({f"layer{number}": layouts.KVCacheLayerConfig(*layer)})
        for number, layer in enumerate(layers)
    ]


class VLLMCache:
    def __init__(self, config: Config) -> None:
        os.environ["VLLM_KV_EVENTS_USE_INT_BLOCK_HASHES"] = "0" if config.byte_hashes else "1"
        init_none_hash(sha256)
        self.config, self.names, self.unit = config, count(), config.unit or config.page
        layout = layouts.KVCacheConfig(
            num_blocks=config.pool // config.page + 1,
            kv_cache_tensors=[],
            kv_cache_groups=groups_of(config),
            prefix_cache_retention_interval=0,
            hash_block_size=self.unit,
            cache_hit_alignment_tokens=self.unit,
        )
        self.manager = KVCacheManager(
            layout,
            max_model_len=config.pool,
            scheduler_block_size=config.page,
            hash_block_size=self.unit,
            enable_kv_cache_events=True,
        )

    def request(self, call: Call) -> Any:
        place = PlaceholderRange(offset=call.image_at, length=IMAGE_TOKENS)
        image = MultiModalFeatureSpec(data=None, modality="image", identifier="image", mm_position=place)
        return Request(
            str(next(self.names)),
            call.prompt,
            SamplingParams(max_tokens=len(call.answer)),
            None,
            mm_features=[image] if call.image_at else None,
            lora_request=LoRARequest(call.adapter, 1, "path") if call.adapter else None,
            cache_salt=call.salt or None,
            block_hasher=get_request_block_hasher(self.unit, sha256),
        )

    def held(self, request: Any) -> int:
        step, group = self.config.page // self.unit, self.manager.num_kv_cache_groups - 1
        pages = 0
        for name in request.block_hashes[step - 1 :: step][: (request.num_tokens - 1) // self.config.page]:
            if not self.manager.block_pool.get_cached_block(name, [group]):
                break
            pages += 1
        return pages * self.config.page

    def compute(self, request: Any, end: int, cached: int = 0, blocks: Any = None) -> None:
        self.manager.new_step_starts()
        tokens = end - request.num_computed_tokens - cached
        if self.manager.allocate_slots(request, tokens, cached, blocks) is None:
            raise ValueError("the request does not fit the pool")
        request.num_computed_tokens = end

    def serve(self, call: Call) -> tuple[int, int]:
        request, page = self.request(call), self.config.page
        held = self.held(request)
        self.manager.new_step_starts()
        blocks, cached, request.shared_prefix_boundary = self.manager.get_computed_blocks(request)
        ends = {len(call.prompt)}
        if self.config.layers == "states":
            # A state is saved only where a step ends.
            ends |= {request.shared_prefix_boundary // page * page, (len(call.prompt) - 1) // page * page}
        first, *rest = sorted(end for end in ends if end > cached)
        self.compute(request, first, cached, blocks)
        for end in rest:
            self.compute(request, end)
        if len(call.answer) > 1:
            request.append_output_token_ids(call.answer[:-1])
            self.compute(request, request.num_tokens)
        self.manager.free(request)
        return cached, held

    def evict_all(self) -> None:
        pool = self.manager.block_pool
        pool.free_blocks(pool.get_new_blocks(pool.get_num_free_blocks()))

    def take_events(self) -> bytes:
        return bytes(msgspec.msgpack.encode(KVEventBatch(ts=0, events=self.manager.take_events())))


if __name__ == "__main__":
    run(VLLMCache)
