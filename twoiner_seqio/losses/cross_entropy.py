"""Cross-entropy on packed rows, with T5X's smoothing, z-loss and normalizers."""

import math

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from twoiner_seqio.config.settings import LossSettings
from twoiner_seqio.errors import UserError
from twoiner_seqio.losses.forward import Batch, get_sequences, run_network
from twoiner_seqio.model.network import T5, Params


def compute_cross_entropy(
    logits: Float[Array, "r l t v"], batch: Batch, settings: LossSettings
) -> Float[Array, "r l t"]:
    """Each target token's weighted loss; 0 at padding."""
    targets = get_sequences(batch, "targets").tokens
    losses = optax.softmax_cross_entropy_with_integer_labels(logits, targets)
    if smoothing := settings.label_smoothing:
        # The other tokens share `smoothing`. The target's entropy is subtracted, so the least is 0.
        other = smoothing / (logits.shape[-1] - 1)
        entropy = -(1 - smoothing) * math.log(1 - smoothing) - smoothing * math.log(other)
        losses = (
            (1 - smoothing - other) * losses - other * jax.nn.log_softmax(logits).sum(-1) - entropy
        )
    if settings.z_loss:
        losses += settings.z_loss * jax.nn.logsumexp(logits, -1) ** 2
    weights = _compute_weights(batch, settings)
    return jnp.where(weights > 0, weights * losses, 0.0)


def compute_normalizer(batch: Batch, settings: LossSettings) -> Float[Array, ""] | float:
    """What the summed loss of a step's rows is divided by."""
    factor, weights = settings.loss_normalizing_factor, _compute_weights(batch, settings)
    if factor == "NUM_TOTAL_TARGET_TOKENS":
        return weights.size
    return jnp.maximum(1, weights.sum()) if isinstance(factor, str) else factor or 1


def compute_token_losses(
    network: T5, params: Params, batch: Batch, dropout_key: Array | None = None
) -> Float[Array, "r l t"]:
    """Each target token's negative log-likelihood; 0 at padding."""
    logits = run_network(network, params, batch, dropout_key).logits
    if logits is None:
        raise UserError("A span run has no decoder, so it gives no likelihood of target text.")
    return compute_cross_entropy(logits, batch, LossSettings())


def _compute_weights(batch: Batch, settings: LossSettings) -> Float[Array, "r l t"]:
    segments = get_sequences(batch, "targets").segments
    weights = (segments > 0).astype(jnp.float32)
    if settings.loss_normalizing_factor == "AVERAGE_PER_SEQUENCE":
        return weights / (segments[..., :, None] == segments[..., None, :]).sum(-1)
    return weights
