"""Chooses the static shapes in which a search runs. Few shapes mean few compilations."""

import dataclasses

import jax
import jax.numpy as jnp
from jax.sharding import Mesh

from twoiner_seqio.decoding.search import Search
from twoiner_seqio.tokenization.packing import round_up

_MIN_SLOT_SIZE, _FEW_SLOTS = 32, 8
_CPU_PREFILL_TOKENS = 256  # Enough for a CPU's matmuls to run at full speed.


@dataclasses.dataclass(frozen=True)
class Shape:
    slots: int
    input_length: int
    copy_table_length: int
    target_length: int
    prefill_size: int  # At most this many sentences are encoded at once,
    packs: int  # packed in this many packs
    pack_length: int  # of this many tokens.


def get_slot_size(tokens: int) -> int:
    return max(_MIN_SLOT_SIZE, 1 << (tokens - 1).bit_length())


def choose_shape(
    search: Search, mesh: Mesh, size: int, count: int, unshared_length: int | None
) -> tuple[Search, Shape]:
    """`search` with the draft tokens that suit `count` sentences of one `get_slot_size`, and their
    shape.

    Full attention gives `unshared_length`.
    """
    on_cpu, devices = jax.default_backend() == "cpu", mesh.shape["data"]
    input_length = round_up(unshared_length, 32) if unshared_length else size

    config = search.network.config
    element_bytes = jnp.dtype(search.network.runtime.attention_dtype).itemsize
    token_bytes = 2 * element_bytes * config.num_decoder_layers * config.num_heads * config.head_dim
    slot_bytes = token_bytes * (input_length + 2 * size * search.beam_size)
    slots_in_memory = max(1, _get_cache_bytes() * mesh.shape["model"] // slot_bytes)
    max_slots = min(128 if on_cpu else 512, 1 << slots_in_memory.bit_length() - 1)
    count_per_device = count / devices
    slots = min(
        max_slots,
        1 if count_per_device <= 2 else _FEW_SLOTS if count_per_device <= 64 else max_slots,
    )

    prefill_size = max(1, slots // 4)
    pack_length = input_length if unshared_length else min(prefill_size, 4) * size
    prefill_tokens = prefill_size * (input_length if unshared_length else size // 2)
    packs = max(
        1, (min(prefill_tokens, _CPU_PREFILL_TOKENS) if on_cpu else prefill_tokens) // pack_length
    )
    # Rejected draft tokens are free while a pass waits on memory, but not once it fills the cores.
    fills_cores = on_cpu and not unshared_length and slots > _FEW_SLOTS
    search = search.with_drafting(2) if fills_cores else search.with_drafting()
    return search, Shape(
        slots=slots * devices,
        input_length=input_length,
        copy_table_length=size,
        target_length=2 * size - search.tokens_per_pass,  # A ragged cache slows attention.
        prefill_size=prefill_size * devices,
        packs=packs * devices,
        pack_length=pack_length,
    )


def _get_cache_bytes() -> int:
    """For one set of slots on one device: an eighth of an accelerator's memory."""
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", 8 << 30) // 8
