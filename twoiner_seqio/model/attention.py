"""Attention over a row's shared prompt and each pack's own tokens.

A row holds prompts and several packs; a pack holds sentences side by side. Every pack attends to
the one copy of its row's prompt keys. Shapes: r rows, l packs, h heads, d head size, q queries,
k a pack's keys, p prompt keys.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from twoiner_seqio.model.matmul import contract

_HIDDEN = -1e10


class KeyValues(NamedTuple):
    """Keys lie transposed: else a CPU takes five times as long to score a few queries.

    The decoding cache has one row, and no axis for it.
    """

    keys: Float[Array, "*r l h d k"]
    values: Float[Array, "*r l h k d"]


class PromptKeyValues(NamedTuple):
    keys: Float[Array, "r h d p"]
    values: Float[Array, "r h p d"]

    @classmethod
    def from_pack(cls, pack: KeyValues) -> "PromptKeyValues":
        return cls(pack.keys[:, 0], pack.values[:, 0])


Bias = Float[Array, "#r #l #h #q k"]


def build_mask_bias(visible: Bool[Array, "r l q k"]) -> Bias:
    return jnp.where(visible, 0.0, _HIDDEN)[:, :, None]


def relative_buckets(
    distance: Int[Array, "*shape"], bidirectional: bool, buckets: int, max_distance: int
) -> Int[Array, "*shape"]:
    """T5's bucket for each key position minus query position: exact nearby, logarithmic afar."""
    if bidirectional:
        buckets //= 2
    exact = buckets // 2
    far = np.arange(exact, max_distance + 1, dtype=np.float32)
    # Tabulated on the host, so that no device's logarithm rounds into the next bucket.
    scaled = np.log(far / exact) / np.float32(math.log(max_distance / exact)) * (buckets - exact)
    table = np.minimum([*range(exact), *(exact + scaled.astype(np.int32))], buckets - 1)
    magnitude = jnp.abs(distance) if bidirectional else jnp.maximum(-distance, 0)
    bucket = jnp.asarray(table, jnp.int32)[jnp.minimum(magnitude, max_distance)]
    return bucket + buckets * (distance > 0) if bidirectional else bucket


@jax.custom_jvp
def look_up_bias(table: Float[Array, "h b"], buckets: Int[Array, "r l q k"]) -> Bias:
    return jnp.moveaxis(jnp.take(table, buckets, 1, mode="clip"), 0, 2)


@look_up_bias.defjvp
def _bias_tangent(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Bias, Bias]:
    """A product, because the gradient of a look-up is a slow scatter."""
    table, buckets = primals
    one_hot = jax.nn.one_hot(buckets, table.shape[1])
    tangent = jnp.einsum("rlqkb,hb->rlhqk", one_hot, tangents[0], precision="highest")
    return look_up_bias(table, buckets), tangent


def attend(
    queries: Float[Array, "r l h q d"],
    local_key_values: KeyValues,
    local_bias: Bias,
    prompt: PromptKeyValues | None,
    prompt_bias: Bias | None,
) -> Float[Array, "r l h q d"]:
    """One softmax over both sets of keys, each multiplied in its own type. T5 scales no score."""
    dtype = local_key_values.keys.dtype.name
    local_scores = (
        contract("rlhqd,rlhdk->rlhqk", queries, local_key_values.keys, dtype) + local_bias
    )
    if prompt is None or prompt_bias is None:
        return contract(
            "rlhqk,rlhkd->rlhqd", jax.nn.softmax(local_scores), local_key_values.values, dtype
        )

    # Heads lead in the prompt's matmuls, so that all packs go through each as one matrix.
    prompt_dtype = prompt.keys.dtype.name
    prompt_scores = contract("rlhqd,rhdp->rhlqp", queries, prompt.keys, prompt_dtype)
    prompt_scores += prompt_bias.swapaxes(1, 2)
    max_score = jnp.maximum(local_scores.max(-1), prompt_scores.max(-1).swapaxes(1, 2))[..., None]
    max_score = jax.lax.stop_gradient(max_score)
    local_weights = jnp.exp(local_scores - max_score)
    prompt_weights = jnp.exp(prompt_scores - max_score.swapaxes(1, 2))
    total = local_weights.sum(-1) + prompt_weights.sum(-1).swapaxes(1, 2)
    from_local = contract("rlhqk,rlhkd->rlhqd", local_weights, local_key_values.values, dtype)
    from_prompt = contract("rhlqp,rhpd->rhlqd", prompt_weights, prompt.values, prompt_dtype)
    return (from_local + from_prompt.swapaxes(1, 2)) / total[..., None]
