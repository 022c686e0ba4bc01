"""The grammar of targets, as an automaton that runs on the device, one hypothesis at a time.

A target is `<mention> is a <type>.` clauses in text order, where a mention is whole words of the
sentence. A token can have several alignments: a word may occur twice, and `is` may belong to the
mention. So the state keeps every live alignment, and a clause is settled by its final dot.

Shapes: n copy table entries, m trie nodes (see `tokenization/copy_table.py`), f fragments. A
mention is the first and last word of each fragment, latest fragment first, and -1 for those that it
does not have.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from twoiner_seqio.corpus.documents import SpanConstraints
from twoiner_seqio.tokenization.copy_table import CONTINUES, ENDS_WORD, OPENS
from twoiner_seqio.tokenization.vocabulary import EOS

Mention = Int[Array, "f 2"]
CopyTable = Int[Array, "n 3"]
Trie = Int[Array, "m 4"]
_WORDS = 1 << 12  # More than a window has.
_NEVER = jnp.iinfo(jnp.int32).max


class GrammarState(NamedTuple):
    copying: Int[
        Array, "n f 2"
    ]  # The mention that each copy table entry would extend, if it came next.
    typing: Int[Array, "m f 2"]  # The mention that each trie node would type.
    previous: Mention
    between_clauses: Bool[Array, ""]


def get_candidate_tokens(copy_table: CopyTable, trie: Trie) -> Int[Array, " n+m+1"]:
    return jnp.concatenate([copy_table[:, 0], trie[:, 0], jnp.array([EOS])])


def get_likely_successors(copy_table: CopyTable, trie: Trie) -> Int[Array, " n+m+1"]:
    """The draft candidate after each: the rest of its word, then the commonest label suffix."""
    root, end = len(copy_table), len(copy_table) + len(trie)
    in_copy_table = jnp.where(
        copy_table[:, 2] & ENDS_WORD > 0, root, jnp.arange(len(copy_table)) + 1
    )
    in_trie = jnp.where(trie[:, 3] >= 0, root + trie[:, 3], end)
    return jnp.concatenate([in_copy_table, in_trie, jnp.array([end])])


def get_allowed_candidates(state: GrammarState) -> Bool[Array, " n+m+1"]:
    live = jnp.concatenate([_is_live(state.copying), _is_live(state.typing)])
    return jnp.append(live, state.between_clauses | ~live.any())


def start_target(copy_table: CopyTable, trie: Trie, constraints: SpanConstraints) -> GrammarState:
    return _start_clause(
        jnp.full((constraints.max_fragments, 2), -1), copy_table, trie, constraints
    )


def advance(
    state: GrammarState,
    token: Int[Array, ""],
    copy_table: CopyTable,
    trie: Trie,
    constraints: SpanConstraints,
) -> tuple[GrammarState, Mention, Int[Array, ""]]:
    """The state after `token`, and the mention and label that it completes (else label -1)."""
    copied = _mask_mentions(copy_table[:, 0] == token, state.copying)
    typed = _mask_mentions(trie[:, 0] == token, state.typing)
    ends_word = copy_table[:, 2] & ENDS_WORD > 0
    completed = _mask_mentions(ends_word, copied)
    within_word = jnp.roll(_mask_mentions(~ends_word, copied), 1, 0)
    copying = jnp.maximum(within_word, _extend_to_next_words(completed, copy_table, constraints))

    closable = _mask_mentions(_is_after(completed, state.previous), completed)
    earliest = _count_fragments(closable) * _WORDS + _get_last_word(closable)
    closed = closable[jnp.argmin(jnp.where(_is_live(closable), earliest, _NEVER))]
    typing = jnp.concatenate([typed, closed[None]])[trie[:, 1]]  # Parent -1 takes the last.

    finished_labels = jnp.where(_is_live(typed), trie[:, 2], -1)
    node = jnp.argmax(finished_labels)
    mention, label = typed[node], finished_labels[node]
    continued = GrammarState(copying, typing, state.previous, jnp.array(False))
    restarted = _start_clause(mention, copy_table, trie, constraints)
    fields = (jnp.where(label >= 0, *pair) for pair in zip(restarted, continued, strict=True))
    return GrammarState(*fields), mention, label


def _start_clause(
    previous: Mention, copy_table: CopyTable, trie: Trie, constraints: SpanConstraints
) -> GrammarState:
    word = copy_table[:, 1]
    may_open = word > _get_last_word(previous)
    if constraints.overlapping:
        may_open |= (word < _get_first_word(previous)) | (word.max() > _get_last_word(previous))
    empty_mentions = jnp.full((len(copy_table), *previous.shape), -1)
    copying = _mask_mentions(
        may_open & (copy_table[:, 2] & OPENS > 0), empty_mentions.at[:, 0].set(word[:, None])
    )
    typing = jnp.full((len(trie), *previous.shape), -1)
    return GrammarState(copying, typing, previous, jnp.array(True))


def _extend_to_next_words(
    completed: Int[Array, "n f 2"], copy_table: CopyTable, constraints: SpanConstraints
) -> Int[Array, "n f 2"]:
    """Extends mentions that have just finished a word. Where alignments meet, the tightest wins."""
    word, flags = copy_table[:, 1], copy_table[:, 2]
    gap = word[:, None] - word[None, :]  # [to, from]
    adjacent = (gap == 1) & (flags & CONTINUES > 0)[:, None]
    fragments = _count_fragments(completed)
    jump = (gap > 1) & (flags & OPENS > 0)[:, None] & (fragments < constraints.max_fragments)
    cost = (fragments + jump) * _WORDS - _get_first_word(completed)
    cost = jnp.where((adjacent | jump) & _is_live(completed), cost, _NEVER)
    source = jnp.argmin(cost, 1)
    extended = completed[source].at[:, 0, 1].set(word)
    discontinuous = jnp.roll(completed[source], 1, 1).at[:, 0].set(word[:, None])
    mentions = jnp.where((word - word[source] == 1)[:, None, None], extended, discontinuous)
    return _mask_mentions(cost.min(1) < _NEVER, mentions)


def _is_after(mentions: Int[Array, "n f 2"], previous: Mention) -> Bool[Array, " n"]:
    """The order of `tokenization.windows.get_target_rank`."""
    here, before = (_get_last_word(m) * _WORDS - _get_first_word(m) for m in (mentions, previous))
    later_inside = jnp.maximum(mentions, 0).sum((1, 2)) > jnp.maximum(previous, 0).sum()
    return ~_is_live(previous) | (here > before) | ((here == before) & later_inside)


def _mask_mentions(mask: Bool[Array, " n"], mentions: Int[Array, "n f 2"]) -> Int[Array, "n f 2"]:
    return jnp.where(mask[:, None, None], mentions, -1)


def _is_live(mentions: Int[Array, "*n f 2"]) -> Bool[Array, "*n"]:
    return mentions[..., 0, 0] >= 0


def _count_fragments(mentions: Int[Array, "*n f 2"]) -> Int[Array, "*n"]:
    return (mentions[..., 0] >= 0).sum(-1)


def _get_first_word(mentions: Int[Array, "*n f 2"]) -> Int[Array, "*n"]:
    starts = mentions[..., 0]
    return jnp.where(starts >= 0, starts, starts[..., :1]).min(-1)


def _get_last_word(mentions: Int[Array, "*n f 2"]) -> Int[Array, "*n"]:
    return mentions[..., 0, 1]
