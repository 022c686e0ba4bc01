"""T5 with a shared prompt. Shapes are as in `attention.py`; s inputs, t targets, v vocabulary.

A prompt attends only to itself. A sentence attends to its prompt and to itself, and its decoder
to both. Prompts take positions up to -1 and sentences from 0, so that each sentence continues
from its prompt's end. With no prompt, this is standard T5.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from twoiner_seqio.model.attention import Bias, KeyValues, PromptKeyValues, build_mask_bias
from twoiner_seqio.model.layers import (
    Block,
    DecoderLayer,
    Dense,
    EncoderLayer,
    Hidden,
    LayerNorm,
    RelativeBias,
)
from twoiner_seqio.model.matmul import project
from twoiner_seqio.model.span_head import SpanHead, Words, WordScores

Params = Mapping[str, Any]
Cache = Sequence[KeyValues]  # One for each layer.


class PackedSequences(NamedTuple):
    """Sequences packed side by side."""

    tokens: Int[Array, "r l n"]
    positions: Int[Array, "r l n"]
    segments: Int[Array, "r l n"]  # Which of the pack's sequences; 0 is padding.
    prompts: Int[Array, "r l n"]  # The segment of the row's prompt pack that the token may see.

    @classmethod
    def of_padded(cls, tokens: Int[Array, "r l n"], is_prompt: bool = False) -> "PackedSequences":
        """One sequence in each pack."""
        segments = (tokens > 0).astype(jnp.int32)
        positions = jnp.arange(tokens.shape[-1]) - is_prompt * segments.sum(-1, keepdims=True)
        return cls(tokens, positions, segments, segments)


class EncodedPrompt(NamedTuple):
    packs: PackedSequences
    for_encoder: Sequence[PromptKeyValues]
    for_decoder: Sequence[PromptKeyValues]
    features: Hidden  # The encoder's output.


def build_segment_bias(queries: Int[Array, "#r #l q"], keys: Int[Array, "#r #l k"]) -> Bias:
    """Lets a query see the keys of its segment."""
    return build_mask_bias(queries[..., :, None] == keys[..., None, :])


class Encoder(Block):
    def setup(self) -> None:
        layer = nn.remat(EncoderLayer) if self.runtime.rematerialize else EncoderLayer
        self.relpos_bias = RelativeBias(self.config)
        self.layers = [
            layer(self.config, self.runtime) for _ in range(self.config.num_encoder_layers)
        ]
        self.encoder_norm = LayerNorm()

    def __call__(
        self, embedded: Hidden, packs: PackedSequences, prompt: EncodedPrompt | None
    ) -> tuple[Hidden, Cache]:
        local_bias = self.relpos_bias.within(packs.tokens.shape[-1])
        local_bias += build_segment_bias(packs.segments, packs.segments)
        prompt_bias = None
        if prompt:
            prompt_bias = self.relpos_bias(packs.positions, prompt.packs.positions)
            prompt_bias += build_segment_bias(packs.prompts, prompt.packs.segments)
        hidden, cache = self.drop(embedded), []
        for index, layer in enumerate(self.layers):
            hidden, local_key_values = layer(
                hidden, local_bias, prompt and prompt.for_encoder[index], prompt_bias
            )
            cache.append(local_key_values)
        return self.drop(self.encoder_norm(hidden)), cache


class Decoder(Block):
    def setup(self) -> None:
        config = self.config
        layer = nn.remat(DecoderLayer) if self.runtime.rematerialize else DecoderLayer
        self.relpos_bias = RelativeBias(config, bidirectional=False)
        self.layers = [layer(config, self.runtime) for _ in range(config.num_decoder_layers)]
        self.decoder_norm = LayerNorm()
        if not config.logits_via_embedding:
            self.logits_dense = Dense((config.emb_dim, config.vocab_size), self.runtime.dtype)

    def project_memory(self, encoded: Hidden) -> Cache:
        return [layer.encoder_decoder_attention.key_values(encoded) for layer in self.layers]

    def __call__(
        self,
        embedded: Hidden,
        self_bias: Bias,
        memory: Cache,
        memory_bias: Bias,
        prompt: EncodedPrompt | None,
        prompt_bias: Bias | None,
        cache: Cache | None = None,
        cache_index: Int[Array, " l"] | None = None,
    ) -> tuple[Hidden, Cache]:
        hidden, new_cache = self.drop(embedded), []
        for index, layer in enumerate(self.layers):
            sources = memory[index], memory_bias, prompt and prompt.for_decoder[index], prompt_bias
            hidden, local_key_values = layer(
                hidden, self_bias, sources, cache[index] if cache else None, cache_index
            )
            new_cache += [local_key_values] if local_key_values else []
        hidden = self.drop(self.decoder_norm(hidden))
        if self.config.logits_via_embedding:
            hidden *= self.config.emb_dim**-0.5
        return hidden, new_cache


class T5(Block):
    def setup(self) -> None:
        self.token_embedder = nn.Embed(self.config.vocab_size, self.config.emb_dim)
        self.encoder = Encoder(self.config, self.runtime)
        if self.config.num_decoder_layers:
            self.decoder = Decoder(self.config, self.runtime)
        if self.config.span_head:
            self.span_head = SpanHead(self.config.span_head)

    def __call__(
        self, prompts: PackedSequences | None, inputs: PackedSequences, targets: PackedSequences
    ) -> Float[Array, "r l t v"]:
        """The logits of each target token, given those before it."""
        prompt = self.encode_prompt(prompts)
        return self.decode(prompt, inputs, self.encode(inputs, prompt), targets)

    def decode(
        self,
        prompt: EncodedPrompt | None,
        inputs: PackedSequences,
        features: Hidden,
        targets: PackedSequences,
    ) -> Float[Array, "r l t v"]:
        """As `__call__`, from the encoder's output."""
        previous = jnp.where(targets.positions > 0, jnp.roll(targets.tokens, 1, -1), 0)
        self_bias = self.decoder.relpos_bias.within(previous.shape[-1])
        self_bias += build_segment_bias(targets.segments, targets.segments)
        self_bias += build_mask_bias(jnp.tri(previous.shape[-1], dtype=bool)[None, None])
        hidden, _ = self.decoder(
            self._embed(previous),
            self_bias,
            self.decoder.project_memory(features),
            build_segment_bias(targets.segments, inputs.segments),
            prompt,
            prompt and build_segment_bias(targets.prompts, prompt.packs.segments),
        )
        return self.logits(hidden)

    def encode_prompt(self, prompts: PackedSequences | None) -> EncodedPrompt | None:
        if prompts is None:
            return None
        encoded, cache = self.encoder(self._embed(prompts.tokens), prompts, None)
        memory = self.decoder.project_memory(encoded) if self.config.num_decoder_layers else []
        stacks = cache, memory
        for_encoder, for_decoder = ([*map(PromptKeyValues.from_pack, stack)] for stack in stacks)
        return EncodedPrompt(prompts, for_encoder, for_decoder, encoded)

    def encode(self, inputs: PackedSequences, prompt: EncodedPrompt | None) -> Hidden:
        return self.encoder(self._embed(inputs.tokens), inputs, prompt)[0]

    def score_words(
        self, prompt: EncodedPrompt, label_ids: Int[Array, "r p"], features: Hidden, words: Words
    ) -> WordScores:
        segments = prompt.packs.segments[:, 0]
        return self.span_head(features, words, prompt.features[:, 0], segments, label_ids)

    def encode_memory(self, inputs: PackedSequences, prompt: EncodedPrompt | None) -> Cache:
        """The keys and values through which the decoder reads `inputs`."""
        return self.decoder.project_memory(self.encode(inputs, prompt))

    def decode_step(
        self,
        tokens: Int[Array, "1 l q"],
        positions: Int[Array, "1 l q"],
        cache: Cache,
        cache_index: Int[Array, " l"],
        cache_positions: Int[Array, " k"],
        cache_bias: Bias,
        memory: Cache,
        memory_bias: Bias,
        prompt: EncodedPrompt | None,
    ) -> tuple[Hidden, Cache]:
        """Writes each pack's `tokens` into its cache, from its `cache_index` on."""
        self_bias = cache_bias + self.decoder.relpos_bias(positions, cache_positions[None, None])
        prompt_bias = prompt and build_segment_bias(
            jnp.ones((1, 1, 1), jnp.int32), prompt.packs.segments
        )
        return self.decoder(
            self._embed(tokens),
            self_bias,
            memory,
            memory_bias,
            prompt,
            prompt_bias,
            cache,
            cache_index,
        )

    def logits(self, hidden: Hidden) -> Float[Array, "r l q v"]:
        if self.config.logits_via_embedding:
            return project(hidden, self.token_embedder.embedding.T, self.runtime.dtype)
        return self.decoder.logits_dense(hidden)

    def output_vectors(self, tokens: Int[Array, "*shape"]) -> Float[Array, "*shape e"]:
        """What a decoder output is multiplied by to give the logits of `tokens` alone."""
        if self.config.logits_via_embedding:
            return self._embed(tokens)
        return self.decoder.logits_dense.kernel.T[tokens].astype(jnp.float32)

    def _embed(self, tokens: Int[Array, "*shape"]) -> Float[Array, "*shape e"]:
        return jnp.asarray(self.token_embedder.embedding)[tokens].astype(jnp.float32)
