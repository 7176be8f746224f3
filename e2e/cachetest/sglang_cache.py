"""SGLang's radix cache and event recorder, with one request at a time in place of its scheduler."""

import sys
from array import array
from importlib import import_module
from typing import Any
from unittest import mock

import msgspec
from cache_server import Call, Config, run

# The kit's base class for tests needs a package that a worker does not.
sys.modules["sglang.test.test_utils"] = mock.Mock(CustomTestCase=object)
kit = import_module("sglang.test.kits.unified_radix_cache.fixtures")
params = import_module("sglang.srt.mem_cache.base_prefix_cache")
events = import_module("sglang.srt.disaggregation.kv_events")

WINDOW_TOKENS = 128
STATE_GRID = 64
# An insert is given slots for its whole prompt, and frees those of the part that was cached.
SPARE_TOKENS = 16384


class SGLangCache:
    def __init__(self, config: Config) -> None:
        kinds = kit.ComponentType
        extra = {"states": (kinds.MAMBA,), "window": (kinds.SWA,)}.get(config.layers, ())
        layout = kit.CacheConfig(
            components=(kinds.FULL, *extra),
            page_size=config.page,
            kv_size=config.pool + SPARE_TOKENS,
            is_eagle=config.layers == "eagle",
            sliding_window_size=WINDOW_TOKENS if config.layers == "window" else None,
            mamba_cache_size=config.second_pool,
            enable_mamba_extra_buffer=config.page > 1 and config.layers == "states",
            # The tensors are never read.
            num_layers=2,
            full_attention_layer_ids=(1,),
            head_num=1,
            head_dim=8,
        )
        self.config = config
        self.tree, self.slots, requests = kit.build_fixture(
            layout, enable_kv_cache_events=True, tree_core_backend="python"
        )
        self.states = requests.mamba_allocator if config.layers == "states" else None
        if config.host:
            self.add_host_tier()

    def add_host_tier(self) -> None:
        """Writes through to a host of no size, whose copies take no time. HiCache's own needs a GPU."""
        tree = self.tree

        def transfer(_node: int, indices: Any, by_component: dict[Any, list[Any]], *_: Any, **__: Any) -> Any:
            for each in (each for transfers in by_component.values() for each in transfers):
                each.host_indices = each.device_indices.clone()
            return indices.clone()

        def write_through(action: Any) -> None:
            tree._execute_and_commit_kv_backup(action)
            while tree.ongoing_write_through:
                tree._finish_write_through_ack(next(iter(tree.ongoing_write_through)))

        tree.tree_core.enable_hicache, tree.tree_core.write_through_threshold = True, 1
        tree._execute_kv_backup, tree._queue_write_through_backup = transfer, write_through
        tree._build_backup_sidecar = mock.Mock(return_value=[])
        for component in tree.components.values():
            component.free_host_values = mock.Mock()

    def key(self, ids: list[int], salt: str) -> Any:
        return kit.RadixKey(array("q", ids), cache_salt=salt or None)

    def store(self, ids: list[int], salt: str) -> None:
        paired = int(self.config.layers == "eagle")
        length = (len(ids) - paired) // self.config.page * self.config.page
        if length == 0:
            return
        insert = params.InsertParams(key=self.key(ids[: length + paired], salt), value=self.slots.alloc(length))
        if self.states is not None:
            if self.states.available_size() == 0:
                self.tree.evict(params.EvictParams(mamba_num=1))
            insert.mamba_value = self.states.alloc(1)
        if self.tree.insert(insert).mamba_exist and self.states is not None:
            self.states.free(insert.mamba_value)
        if (excess := self.tree.full_evictable_size() - self.config.pool) > 0:
            self.tree.evict(params.EvictParams(num_tokens=excess))
        if self.config.layers == "window":
            excess = self.tree.window_evictable_size("swa") - self.config.second_pool
            self.tree.evict(params.EvictParams(window_num_tokens={"swa": max(0, excess)}))

    def match(self, ids: list[int], salt: str) -> Any:
        return self.tree.match_prefix(params.MatchPrefixParams(key=self.key(ids, salt)))

    def serve(self, call: Call) -> tuple[int, int]:
        found = self.match(call.prompt[:-1], call.salt)
        if self.states is not None:
            if found.mamba_branching_seqlen:
                self.store(call.prompt[: found.mamba_branching_seqlen], call.salt)
            if not self.config.end_states_only:
                self.store(call.prompt[: len(call.prompt) // STATE_GRID * STATE_GRID], call.salt)
        self.store(call.prompt + call.answer[:-1], call.salt)
        return found.device_prefix_len + found.host_hit_length, found.full_kv_hit_length

    def evict_all(self) -> None:
        self.tree.evict(params.EvictParams(num_tokens=sys.maxsize))
        if self.config.host:
            self.tree.evict_host(sys.maxsize)

    def take_events(self) -> bytes:
        return bytes(msgspec.msgpack.encode(events.KVEventBatch(ts=0, events=self.tree.take_events())))


if __name__ == "__main__":
    run(SGLangCache)
