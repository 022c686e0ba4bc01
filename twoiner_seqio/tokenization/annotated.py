"""Windows with their labelled entities."""

import bisect
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from twoiner_seqio.corpus.documents import Document, Entity
from twoiner_seqio.tokenization.vocabulary import Vocabulary
from twoiner_seqio.tokenization.windows import (
    MAX_WINDOW_TOKENS,
    Window,
    split_windows,
)


class AnnotatedWindow(NamedTuple):
    """A window and its entities, as `Window.select` gives them."""

    window: Window
    entities: Sequence[Entity]

    @property
    def labels(self) -> set[str]:
        return {entity.label for entity in self.entities}

    def keep_labels(self, labels: Iterable[str]) -> "AnnotatedWindow":
        kept_labels = set(labels)
        return AnnotatedWindow(self.window, [e for e in self.entities if e.label in kept_labels])


def extract_sentence(annotated: AnnotatedWindow) -> Document:
    """A sentence of a document, with offsets of its own."""
    shift = annotated.window.words[0][0] if annotated.window.words else 0
    entities = (
        Entity(tuple((start - shift, end - shift) for start, end in e.fragments), e.label)
        for e in annotated.entities
    )
    return Document(annotated.window.text, tuple(entities))


def annotate_windows(
    windows: Iterable[Window], entities: Iterable[Entity]
) -> list[AnnotatedWindow]:
    """`Window.select` for each window of a document, without trying every entity on every one."""
    ordered = sorted(entities)
    starts = [entity.start for entity in ordered]
    annotated = []
    for window in windows:
        first, last = (window.words[0][0], window.words[-1][1]) if window.words else (0, 0)
        nearby = ordered[bisect.bisect_left(starts, first) : bisect.bisect(starts, last)]
        annotated.append(AnnotatedWindow(window, window.select(nearby)))
    return annotated


def split_annotated_windows(document: Document, vocabulary: Vocabulary) -> list[AnnotatedWindow]:
    """The non-empty sentences of a labelled document."""
    windows = split_windows(document, vocabulary, MAX_WINDOW_TOKENS, keep_entities=True)
    return annotate_windows((window for window in windows if window.words), document.entities)
