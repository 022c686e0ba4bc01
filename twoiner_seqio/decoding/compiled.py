"""The compiled programs that the scheduler calls, laid out on the mesh."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import Mesh
from jaxtyping import Array, Bool, Float, Int

from twoiner_seqio.decoding.search import Context, Predictions, Search, Slots
from twoiner_seqio.decoding.shapes import Shape
from twoiner_seqio.model.attention import KeyValues
from twoiner_seqio.model.network import T5, EncodedPrompt, PackedSequences, Params
from twoiner_seqio.model.parameters import get_param_name, is_vocabulary_table
from twoiner_seqio.model.sharding import get_replicated_sharding, shard_packs


class PrefillBatch(NamedTuple):
    packs: Int[Array, "4 l n"]
    slots: Int[Array, " i"]  # Out of range where there is no sentence.
    pack: Int[Array, " i"]
    start: Int[Array, " i"]
    length: Int[Array, " i"]
    copy_table: Int[Array, "i n 3"]


@functools.partial(jax.jit, static_argnums=0)
def round_kernels(dtype: str, params: Params) -> Params:
    """Rounds the layers' kernels once, as each product would."""

    def round_kernel(path: jax.tree_util.KeyPath, value: Array) -> Array:
        name = get_param_name(path)
        is_kernel = name[-1] == "kernel" and not is_vocabulary_table(name)
        return value.astype(dtype) if is_kernel else value

    return jax.tree.map_with_path(round_kernel, params)


@functools.partial(jax.jit, static_argnums=0)
def encode_prompt(network: T5, params: Params, prompt: PackedSequences) -> EncodedPrompt:
    encoded: Any = network.apply({"params": params}, prompt, method="encode_prompt")
    dtype = network.runtime.dtype
    return encoded._replace(
        for_encoder=jax.tree.map(lambda x: x.astype(dtype), encoded.for_encoder),
        for_decoder=jax.tree.map(lambda x: x.astype(dtype), encoded.for_decoder),
    )


def _shard(slots: Slots, mesh: Mesh) -> Slots:
    rest = jax.lax.with_sharding_constraint(
        slots._replace(memory=[], cache=[]), get_replicated_sharding(mesh)
    )
    return rest._replace(
        memory=shard_packs(slots.memory, mesh), cache=shard_packs(slots.cache, mesh)
    )


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def build_empty_slots(search: Search, mesh: Mesh, shape: Shape, context: Context) -> Slots:
    is_input = jnp.zeros((shape.slots, shape.input_length), bool)
    copy_table = jnp.zeros((shape.slots, shape.copy_table_length, 3), jnp.int32)
    memory = jax.tree.map(
        lambda x: x[None], search.build_empty_cache(shape.slots, shape.input_length)
    )
    slots = search.start(context, memory, is_input, copy_table, shape.target_length)
    progress = slots.sentences.progress
    progress = progress._replace(beams=progress.beams._replace(ended=~progress.beams.ended))
    return _shard(slots._replace(sentences=slots.sentences._replace(progress=progress)), mesh)


@functools.partial(jax.jit, static_argnums=(0, 1, 2), donate_argnums=4)
def prefill_slots(
    search: Search, mesh: Mesh, shape: Shape, context: Context, slots: Slots, batch: PrefillBatch
) -> Slots:
    packed = search.encode(context, shard_packs(PackedSequences(*batch.packs[:, None]), mesh))

    def unpack(packs: Float[Array, "1 l h _ _"], axis: int) -> Float[Array, "i h _ _"]:
        """A slot's worth of tokens from each sentence's start. Those past its end are masked."""
        padding = [(0, shape.input_length * (a == axis), 0) for a in range(packs.ndim)]
        packs = jax.lax.pad(packs, jnp.zeros((), packs.dtype), padding)
        sizes = [1, 1, *packs.shape[2:]]
        sizes[axis] = shape.input_length
        starts = jnp.zeros((shape.prefill_size, packs.ndim), jnp.int32)
        starts = starts.at[:, 1].set(batch.pack).at[:, axis].set(batch.start)
        return jax.vmap(lambda start: jax.lax.dynamic_slice(packs, start, sizes)[0, 0])(starts)

    memory = [KeyValues(unpack(keys, 4), unpack(values, 3)) for keys, values in packed]
    is_input = jnp.arange(shape.input_length) < batch.length[:, None]
    new = search.start(context, memory, is_input, batch.copy_table, shape.target_length)
    slots = slots._replace(
        memory=jax.tree.map(
            lambda old, x: old.at[0, batch.slots].set(x, mode="drop"), slots.memory, memory
        ),
        sentences=jax.tree.map(
            lambda old, x: old.at[batch.slots].set(x, mode="drop"), slots.sentences, new.sentences
        ),
    )
    return _shard(slots, mesh)


@functools.partial(jax.jit, static_argnums=(0, 1, 2), donate_argnums=4)
def run_search(
    search: Search, mesh: Mesh, shape: Shape, context: Context, slots: Slots, required_slots: int
) -> tuple[Slots, tuple[Bool[Array, " b"], Predictions]]:
    slots = _shard(search.run(context, slots, required_slots), mesh)
    return slots, jax.lax.with_sharding_constraint(
        (slots.done, search.get_predictions(slots)), get_replicated_sharding(mesh)
    )
