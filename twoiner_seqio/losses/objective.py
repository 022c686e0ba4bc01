"""The loss that both engines minimize: a weighted sum of named terms."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from twoiner_seqio.config.settings import OptimizerSettings, Settings
from twoiner_seqio.losses.cross_entropy import compute_cross_entropy
from twoiner_seqio.losses.forward import Batch, get_words, run_network
from twoiner_seqio.losses.meta_function import compute_meta_function_loss
from twoiner_seqio.model.network import T5, Params
from twoiner_seqio.model.parameters import (
    ParamName,
    get_param_name,
    is_backbone,
    is_vocabulary_table,
)
from twoiner_seqio.model.span_crf import compute_negative_log_likelihood

Losses = dict[str, Float[Array, ""]]  # `loss`, and each unweighted term as `loss/NAME`.


def compute_training_loss(
    network: T5,
    settings: Settings,
    params: Params,
    batch: Batch,
    dropout_key: Array | None,
    normalizer: Float[Array, ""] | float,
) -> tuple[Float[Array, ""], Losses]:
    """A microbatch's part in the loss of its step, which has `normalizer`."""
    params = jax.tree.map_with_path(
        lambda path, x: (
            x if is_trained(get_param_name(path), settings) else jax.lax.stop_gradient(x)
        ),
        params,
    )
    outputs = run_network(network, params, batch, dropout_key)
    terms = {}
    if outputs.logits is not None:
        cross_entropy = compute_cross_entropy(outputs.logits, batch, settings)
        terms["cross_entropy"] = 1.0, cross_entropy.sum() / normalizer
    if outputs.word_scores is not None:
        segments, tags = get_words(batch).segments, batch["word_tags"].swapaxes(0, 1)
        span_losses = compute_negative_log_likelihood(outputs.word_scores, segments, tags)
        terms["span"] = settings.span_loss_weight, span_losses.sum() / normalizer
    if "student_indices" in batch:
        key = None if dropout_key is None else jax.random.fold_in(dropout_key, 1)
        rate = settings.surrogate_learning_rate
        distance = compute_meta_function_loss(network, params, batch, outputs.features, rate, key)
        terms["meta_function"] = settings.meta_loss_weight, distance
    loss = jnp.asarray(sum(weight * term for weight, term in terms.values()))
    return loss, {"loss": loss} | {f"loss/{name}": term for name, (_, term) in terms.items()}


def is_trained(name: ParamName, settings: OptimizerSettings) -> bool:
    if settings.lora_rank:
        return not is_backbone(name)
    return settings.train_embeddings or not is_vocabulary_table(name)
