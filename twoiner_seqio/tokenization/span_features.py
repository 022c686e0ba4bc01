"""The span head's features. A row has these, for packs of n tokens and d tag sequences:

words       (4, packs, n)       the fields of `model.span_head.Words`
word_tags   (3, packs, n, d)    a label's index plus 1: inside its entities, at their first words,
                                and at their last words
label_ids   (prompt tokens,)    a label's index plus 1, at the tokens of its name
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from twoiner_seqio.corpus.documents import Span
from twoiner_seqio.tokenization.annotated import AnnotatedWindow

WordSpan = tuple[int, int, int]  # The first word, the last word and the label's index.


class SpanAnnotation(NamedTuple):
    """One sample's SeqIO features. They are empty outside the main task."""

    word_lengths: Sequence[int] = ()  # In tokens.
    word_spans: Sequence[WordSpan] = ()
    label_token_spans: Sequence[Span] = ()  # Each label's name, in the sample's prompt.


ANNOTATION_SHAPES = {"word_lengths": (-1,), "word_spans": (-1, 3), "label_token_spans": (-1, 2)}


def find_word_spans(sentence: AnnotatedWindow, labels: Sequence[str]) -> list[WordSpan]:
    """The continuous entities that have one of `labels`."""
    continuous = (e for e in sentence.entities if len(e.fragments) == 1 and e.label in labels)
    positions = ((sentence.window.positions(e), labels.index(e.label)) for e in continuous)
    return [(words[0], words[-1], label) for words, label in positions]


def split_flat_sequences(spans: Iterable[WordSpan], min_depth: int = 1) -> list[list[WordSpan]]:
    """Sets without overlap that together hold `spans`: the outermost, and then the innermost.

    Each is filled up with spans that an earlier one has, so that each has all the data to learn
    from. Of several labels on one span, the first stays.
    """
    by_words = {span[:2]: span for span in sorted(map(tuple, spans), reverse=True)}
    distinct: list[WordSpan] = sorted(by_words.values(), key=lambda s: (s[1] - s[0], s))  # type: ignore[arg-type]
    remaining, sequences = set(distinct), list[list[WordSpan]]()
    while remaining or len(sequences) < min_depth:
        sequence: list[WordSpan] = []
        for span in sorted(
            distinct if sequences else distinct[::-1], key=lambda s: s not in remaining
        ):
            if all(span[1] < other[0] or other[1] < span[0] for other in sequence):
                sequence.append(span)
        remaining -= {*sequence}
        sequences.append(sequence)
    return sequences


def build_words(
    packs: Sequence[Sequence[tuple[Sequence[int], int, int]]], length: int
) -> Int[np.ndarray, "4 packs length"]:
    """From each sequence's word lengths, token count and prompt index."""
    fields = np.zeros((4, len(packs), length), np.int32)
    for pack, sequences in enumerate(packs):
        word = token = 0
        for segment, (word_lengths, token_count, prompt) in enumerate(sequences, 1):
            ends = token + np.cumsum(word_lengths)
            slots = fields[:, pack, word : word + len(ends)]
            slots[:2], slots[2:] = (ends - word_lengths, ends - 1), [[segment], [prompt]]
            word, token = word + len(ends), token + token_count
    return fields


def build_word_tags(
    packs: Sequence[Sequence[tuple[SpanAnnotation, int]]], length: int, depth: int
) -> Int[np.ndarray, "3 packs length depth"]:
    """From each sample's annotation and label offset."""
    tags = np.zeros((3, len(packs), length, depth), np.int32)
    for pack, samples in enumerate(packs):
        word = 0
        for annotation, label_offset in samples:
            for index, sequence in enumerate(split_flat_sequences(annotation.word_spans, depth)):
                inside, start, end = tags[:, pack, word:, index]
                for first, last, label in sequence:
                    inside[first : last + 1] = start[first] = end[last] = label_offset + label + 1
            word += len(annotation.word_lengths)
    return tags


def build_label_ids(
    label_token_spans: Sequence[Span], label_offset: int, length: int
) -> Int[np.ndarray, " length"]:
    label_ids = np.zeros(length, np.int32)
    for label_id, (start, end) in enumerate(label_token_spans, label_offset + 1):
        label_ids[start:end] = label_id
    return label_ids
