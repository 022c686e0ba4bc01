"""Tells the user of text and labels that the model cannot take as they are."""

import logging
from collections.abc import Iterable, Sequence

from twoiner_seqio.corpus.documents import Document
from twoiner_seqio.corpus.segmentation import find_words
from twoiner_seqio.errors import UserError
from twoiner_seqio.tokenization.vocabulary import UNKNOWN
from twoiner_seqio.tokenization.windows import Window

_MULTILINGUAL_ADVICE = (
    "Train from a multilingual backbone, such as google/mt5-base "
    "(--backbone, or INITIAL_CHECKPOINT_PATH)."
)
_log = logging.getLogger(__name__)


def _has_low_vocabulary_coverage(windows: Iterable[Window]) -> bool:
    """Whether over half of the words, punctuation and emoji aside, hold an unknown character."""
    unknown = [
        UNKNOWN in piece
        for window in windows
        for (start, _), piece in zip(window.words, window.pieces, strict=True)
        if window.document_text[start].isalpha()
    ]
    return 2 * sum(unknown) > len(unknown)


def check_vocabulary_coverage(windows: Iterable[Window]) -> None:
    if _has_low_vocabulary_coverage(windows):
        raise UserError(
            f"The backbone's vocabulary does not cover most of this text. {_MULTILINGUAL_ADVICE}"
        )


def warn_of_low_coverage(documents: Iterable[Sequence[Window]]) -> bool:
    """Warns of the first document that the vocabulary does not cover. Returns whether one
    exists."""
    windows = next(filter(_has_low_vocabulary_coverage, documents), None)
    if windows:
        message = "The model's vocabulary does not cover most of %.40r. %s"
        _log.warning(message, windows[0].text, _MULTILINGUAL_ADVICE)
    return bool(windows)


def report_unreachable_entities(documents: Sequence[Document]) -> None:
    """Warns of labelled entities that no prediction can return exactly."""
    inside_words, doubled = [], []
    for document in documents:
        edges = {offset for word in find_words(document.text) for offset in word}
        seen = set()
        for entity in document.entities:
            if not edges.issuperset(offset for part in entity.fragments for offset in part):
                inside_words.append(entity.mention(document.text))
            if entity.fragments in seen:
                doubled.append(entity.mention(document.text))
            seen.add(entity.fragments)
    if inside_words:
        _log.warning(
            "%d labelled entities, such as %r, start or end inside a word. They are learnt as "
            "whole words.",
            len(inside_words),
            inside_words[0],
        )
    if doubled:
        _log.warning(
            "%d spans, such as %r, have more than one label. Extraction gives a span one label.",
            len(doubled),
            doubled[0],
        )
