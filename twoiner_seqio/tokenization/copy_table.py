"""The tables that tell the search which tokens a prediction may hold."""

import collections
from collections.abc import Iterable

import numpy as np
from jaxtyping import Int

from twoiner_seqio.tokenization.packing import round_up
from twoiner_seqio.tokenization.vocabulary import PAD, Tokens
from twoiner_seqio.tokenization.windows import Window

# A copy table entry's flags: it begins its word at the start of a mention or after a gap; it begins
# its word straight after the word before; it ends its word. Padding has none.
OPENS, CONTINUES, ENDS_WORD = 1, 2, 4


def build_copy_table(window: Window) -> Int[np.ndarray, "entries 3"]:
    """The token, word position and flags of each token that a mention can copy.

    A word that no space precedes appears twice, since it gains a space when it opens a mention.
    """
    entries = []
    for word, (piece, opening) in enumerate(zip(window.pieces, window.openings, strict=True)):
        forms = {piece: CONTINUES}
        forms[opening] = forms.get(opening, 0) | OPENS
        for tokens, first_flags in forms.items():
            for index, token in enumerate(tokens):
                flags = first_flags * (index == 0) | ENDS_WORD * (index == len(tokens) - 1)
                entries.append((token, word, flags))
    return np.array(entries, np.int32).reshape(-1, 3)


def build_trie(label_suffixes: Iterable[Tokens]) -> Int[np.ndarray, "nodes 4"]:
    """The token, parent, finished label and busiest child of each node of `is a ….`, or -1.

    Unreachable nodes pad it, so that other labels seldom need another compilation.
    """
    node_indices: dict[Tokens, int] = {(): -1}
    nodes: list[list[int]] = []
    visits = collections.Counter[int]()
    for label, tokens in enumerate(label_suffixes):
        for length in range(1, len(tokens) + 1):
            if tokens[:length] not in node_indices:
                node_indices[tokens[:length]] = len(nodes)
                nodes.append([tokens[length - 1], node_indices[tokens[: length - 1]], -1, -1])
            visits[node_indices[tokens[:length]]] += 1
        nodes[node_indices[tokens]][2] = label
    for node, _ in reversed(visits.most_common()):
        if (parent := nodes[node][1]) >= 0:
            nodes[parent][3] = node
    nodes += [[PAD, node, -1, -1] for node in range(len(nodes), round_up(len(nodes), 32))]
    return np.array(nodes, np.int32)


def get_max_target_length(copy_table_length: int, label_suffixes: Iterable[Tokens]) -> int:
    """Tokens enough to make every word an entity, and to end."""
    return copy_table_length * (1 + max(map(len, label_suffixes))) + 1
