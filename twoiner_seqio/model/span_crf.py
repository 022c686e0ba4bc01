"""A semi-Markov CRF over the span head's scores, in which a word outside any entity scores 0.

A span's score is a sum over its words, so the forward algorithm takes linear time at any width.
Shapes are as in `span_head.py`; k is the candidates that start at one word.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from twoiner_seqio.model.span_head import IMPOSSIBLE, WordScores, find_continuations

CANDIDATES_PER_WORD = 4
_State = tuple[Float[Array, "r l d"], Float[Array, "r l d y"]]


def compute_negative_log_likelihood(
    scores: WordScores, segments: Int[Array, "r l n"], tags: Int[Array, "3 r l n d"]
) -> Float[Array, "r l"]:
    """`tags` holds, for each of the three scores, the gold label's index plus 1, or else 0."""
    is_gold = jax.nn.one_hot(tags - 1, scores.inside.shape[-1])
    gold = (jnp.stack(scores) * is_gold).sum((0, 3, 5))
    return (_run_forward(scores, segments)[:, :, -1] - gold).mean(-1)


def compute_log_marginals(
    scores: WordScores, segments: Int[Array, "r l n"]
) -> Float[Array, "r l n n y"]:
    """By first word, last word and label. It is the highest in any of the tag sequences."""
    prefixes = _run_forward(scores, segments)
    mirrored = WordScores(*(x[:, :, ::-1] for x in (scores.inside, scores.end, scores.start)))
    suffixes = _run_forward(mirrored, segments[..., ::-1])[:, :, ::-1]
    sums = jnp.cumsum(scores.inside, 2)
    opening = (prefixes[:, :, :-1] - prefixes[:, :, -1:])[..., None] + scores.start
    opening -= sums - scores.inside
    closing = sums + scores.end + suffixes[:, :, 1:, :, None]
    is_span = jnp.triu(segments[..., :, None] == segments[..., None, :])
    marginals = (opening[:, :, :, None] + closing[:, :, None]).max(4)
    return jnp.where(is_span[..., None], marginals, IMPOSSIBLE)


def find_candidates(
    scores: WordScores, segments: Int[Array, "r l n"]
) -> tuple[Int[Array, "r l n k 3"], Float[Array, "r l n k"]]:
    """The likeliest spans from each word, as first word, last word and label, and their
    probabilities."""
    marginals = compute_log_marginals(scores, segments)
    best, indices = jax.lax.top_k(jax.lax.collapse(marginals, 3), CANDIDATES_PER_WORD)
    last, labels = jnp.divmod(indices, marginals.shape[-1])
    first = jax.lax.broadcasted_iota(jnp.int32, last.shape, 2)
    return jnp.stack([first, last, labels], -1), jnp.exp(jnp.minimum(best, 0.0))


def _run_forward(scores: WordScores, segments: Int[Array, "r l n"]) -> Float[Array, "r l n+1 d"]:
    """The log partition function of each prefix of a pack's words."""

    def add_word(state: _State, word: tuple[WordScores, Array]) -> tuple[_State, Array]:
        (closed, opened), ((inside, start, end), continues) = state, word
        opened = jnp.where(continues[..., None, None], opened, closed[..., None] + IMPOSSIBLE)
        opened = jnp.logaddexp(opened, closed[..., None] + start) + inside
        closed = jnp.logaddexp(closed, jax.nn.logsumexp(opened + end, -1))
        return (closed, opened), closed

    by_word = jax.tree.map(lambda x: jnp.moveaxis(x, 2, 0), (scores, find_continuations(segments)))
    zeros = jnp.zeros_like(scores.inside[:, :, 0])
    _, totals = jax.lax.scan(add_word, (zeros[..., 0], zeros), by_word)
    return jnp.moveaxis(jnp.concatenate([zeros[None, ..., 0], totals]), 0, 2)
