"""The network's forward pass on packed rows."""

from collections.abc import Mapping
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from twoiner_seqio.model.layers import Hidden
from twoiner_seqio.model.network import T5, PackedSequences, Params
from twoiner_seqio.model.span_head import Words, WordScores

# `prompts` (under shared attention only), `inputs` and `targets`: each a stacked `PackedSequences`.
# `tokenization/span_features.py` describes the span head's features.
Batch = Mapping[str, Int[Array, "r ..."]]


class Outputs(NamedTuple):
    prompt_features: Hidden | None
    input_features: Hidden
    logits: Float[Array, "r l t v"] | None  # If the network has a decoder.
    word_scores: WordScores | None  # If it has a span head, and the batch has `words`.

    @property
    def features(self) -> Float[Array, "r n e"]:
        """The encoder's output for a row's prompt pack and input packs, end to end."""
        parts = (part for part in (self.prompt_features, self.input_features) if part is not None)
        return jnp.concatenate([jax.lax.collapse(part, 1, 3) for part in parts], 1)


def run_network(
    network: T5, params: Params, batch: Batch, dropout_key: Array | None = None
) -> Outputs:
    """The compiler removes whatever only feeds an unused output."""

    def forward(network: T5) -> Outputs:
        prompt = network.encode_prompt(
            get_sequences(batch, "prompts") if "prompts" in batch else None
        )
        inputs = get_sequences(batch, "inputs")
        features = network.encode(inputs, prompt)
        logits = word_scores = None
        if network.config.num_decoder_layers:
            logits = network.decode(prompt, inputs, features, get_sequences(batch, "targets"))
        if prompt and "words" in batch:
            words = get_words(batch)
            word_scores = network.score_words(prompt, batch["label_ids"], features, words)
        return Outputs(prompt and prompt.features, features, logits, word_scores)

    rngs = None if dropout_key is None else {"dropout": dropout_key}
    return cast(Outputs, network.apply({"params": params}, method=forward, rngs=rngs))


def get_words(batch: Batch) -> Words:
    return Words(*batch["words"].swapaxes(0, 1))


def get_sequences(batch: Batch, name: str) -> PackedSequences:
    return PackedSequences(*batch[name].swapaxes(0, 1))
