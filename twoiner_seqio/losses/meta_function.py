"""MetaNER's meta-function loss: reading demonstrations should do what training on them does.

The batch's features are described in `tasks/metaner/packing.py`. Shapes: r rows, n the tokens of a
row's prompt and input packs, m those of the surrogate's, e width.
"""

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int

from twoiner_seqio.config.settings import LossSettings
from twoiner_seqio.losses.cross_entropy import compute_normalizer, compute_token_losses
from twoiner_seqio.losses.forward import Batch, run_network
from twoiner_seqio.model.network import T5, Params

_WEIGHT_DECAY = 0.01


def compute_meta_function_loss(
    network: T5,
    params: Params,
    batch: Batch,
    student: Float[Array, "r n e"],
    surrogate_rate: float,
    dropout_key: Array | None,
) -> Float[Array, ""]:
    """The mean distance from `student` to the surrogate's features. 0 if no row asks for it."""
    has_meta_loss = batch["student_indices"].any(-1)
    row = jnp.argmax(has_meta_loss)
    episode = {name: feature[row, None] for name, feature in batch.items()}
    indices: Int[Array, " m"] = episode["student_indices"][0]

    def compute_teacher_features(params: Params) -> Float[Array, "m e"]:
        names = (name for name in episode if name.startswith("surrogate_"))
        surrogate_batch = {name.removeprefix("surrogate_"): episode[name] for name in names}
        surrogate = train_surrogate(network, params, surrogate_batch, surrogate_rate, dropout_key)
        queries = surrogate_batch | {
            "inputs": episode["teacher_inputs"],
            "targets": episode["targets"],
        }
        return run_network(network, surrogate, queries).features[0]

    zeros = jnp.zeros((len(indices), student.shape[-1]))
    teacher = jax.lax.cond(
        has_meta_loss.any(),
        compute_teacher_features,
        lambda _: zeros,
        jax.lax.stop_gradient(params),
    )
    distances = optax.safe_norm(student[row, indices - 1] - teacher, 0.0, axis=-1)
    return jnp.where(indices > 0, distances, 0.0).sum() / jnp.maximum(1, (indices > 0).sum())


def train_surrogate(
    network: T5, params: Params, surrogate_batch: Batch, rate: float, dropout_key: Array | None
) -> Params:
    """`params`, with the encoder one step of a new AdamW further. That is about `rate * sign`."""

    def loss(encoder: Params) -> Float[Array, ""]:
        losses = compute_token_losses(
            network, {**params, "encoder": encoder}, surrogate_batch, dropout_key
        )
        return losses.sum() / compute_normalizer(surrogate_batch, LossSettings())

    encoder, adamw = params["encoder"], optax.adamw(rate, weight_decay=_WEIGHT_DECAY)
    updates, _ = adamw.update(jax.grad(loss)(encoder), adamw.init(encoder), encoder)
    return {**params, "encoder": optax.apply_updates(encoder, updates)}
