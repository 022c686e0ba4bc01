"""Scores words against the label names in the shared prompt.

A span's score is its first word's start score, its last word's end score and all its words'
inside scores. So no vector is built for a span, and its width needs no limit.
Shapes: r rows, l packs, n a pack's tokens or word slots, p prompt tokens, e width, y labels,
d tag sequences, v views.
"""

import math
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from twoiner_seqio.model.config import SpanHeadConfig
from twoiner_seqio.model.layers import Hidden, declare_param
from twoiner_seqio.model.matmul import contract

IMPOSSIBLE = -1e4
_VIEW_COUNT = 6  # Each of the three scores reads two tokens.
_INITIAL_LOG_ODDS = -2.0  # That an entity starts at a word.
_SIMILARITY_SCALE = 4.0  # The first score of a token that equals a label's name.


class Words(NamedTuple):
    """Each pack's words in order, and then padding."""

    first_tokens: Int[Array, "r l n"]
    last_tokens: Int[Array, "r l n"]
    segments: Int[Array, "r l n"]  # As in `PackedSequences`; 0 is padding.
    prompts: Int[Array, "r l n"]

    @classmethod
    def of_padded(cls, word_lengths: Int[Array, "r l n"]) -> "Words":
        """One sentence in each pack."""
        ends, segments = jnp.cumsum(word_lengths, -1), (word_lengths > 0).astype(jnp.int32)
        return cls(ends - word_lengths, ends - 1, segments, segments)


class WordScores(NamedTuple):
    inside: Float[Array, "r l n d y"]
    start: Float[Array, "r l n d y"]
    end: Float[Array, "r l n d y"]


class SpanHead(nn.Module):
    config: SpanHeadConfig

    @nn.compact
    def __call__(
        self,
        features: Hidden,
        words: Words,
        prompt_features: Float[Array, "r p e"],
        prompt_segments: Int[Array, "r p"],
        label_ids: Int[Array, "r p"],
    ) -> WordScores:
        """`label_ids` holds, at each token of a label's name, that label's index plus 1."""
        label_count, depth = self.config.label_count, self.config.depth
        is_name = jax.nn.one_hot(label_ids - 1, label_count)
        names = contract("rpy,rpe->rye", is_name, _normalize(prompt_features), "float32")
        kernel = self._build_kernel(_normalize(names))
        bias = declare_param(self, "label_bias", nn.initializers.zeros, (3, depth, label_count))
        views = contract("rlne,rvedy->vrlndy", _normalize(features), kernel, "float32")

        def gather(view: int, tokens: Int[Array, "r l n"]) -> Float[Array, "r l n d y"]:
            return jnp.take_along_axis(views[view], tokens[..., None, None], 2, mode="clip")

        first, last = words.first_tokens, words.last_tokens
        before = gather(3, first - 1) * find_continuations(words.segments)[..., None, None]
        label_prompts = (is_name * prompt_segments[..., None]).max(1)
        is_listed = words.prompts[..., None] == label_prompts[:, None, None]
        is_allowed = (is_listed & (words.segments > 0)[..., None])[..., None, :]
        prior = _INITIAL_LOG_ODDS - math.log(label_count)
        return WordScores(
            inside=jnp.where(is_allowed, gather(0, first) + gather(1, last) + bias[0], 0.0),
            start=jnp.where(is_allowed, gather(2, first) + before + bias[1] + prior, IMPOSSIBLE),
            end=jnp.where(is_allowed, gather(4, last) + gather(5, last + 1) + bias[2], IMPOSSIBLE),
        )

    def _build_kernel(self, labels: Float[Array, "r y e"]) -> Float[Array, "r v e d y"]:
        """Bilinear in token and label name, plus a shared part and each label's free vector."""
        config, width, zeros = self.config, labels.shape[-1], nn.initializers.zeros
        random = nn.initializers.normal(width**-0.5)
        # The two projections start equal, so the first score is a similarity.
        projections = declare_param(
            self,
            "projections",
            lambda key, shape: jnp.broadcast_to(random(key, shape[1:]), shape),
            (2, _VIEW_COUNT, width, config.rank),
        )
        shape = _VIEW_COUNT, width, config.depth
        shared = declare_param(self, "shared_kernel", zeros, (*shape, 1))
        free = declare_param(self, "label_kernel", zeros, (*shape, config.label_count))
        keys = contract("rye,vek->rvky", labels, projections[0], "float32")
        bilinear = contract("vek,rvky->rvey", projections[1], keys, "float32")
        return bilinear[..., None, :] * (_SIMILARITY_SCALE / config.rank) + shared + free


def find_continuations(segments: Int[Array, "r l n"]) -> Bool[Array, "r l n"]:
    """Whether each word follows another of its sentence."""
    previous = jnp.pad(segments[..., :-1], ((0, 0), (0, 0), (1, 0)))
    return (segments == previous) & (segments > 0)


def _normalize(vectors: Float[Array, "*batch e"]) -> Float[Array, "*batch e"]:
    return jax.nn.standardize(vectors, epsilon=1e-6)
