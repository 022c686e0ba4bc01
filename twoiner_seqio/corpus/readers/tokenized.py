"""Builds documents from words, with a tag for each word or spans by word index."""

from collections.abc import Iterable, Sequence
from typing import Any

from twoiner_seqio.corpus.documents import Document, Entity
from twoiner_seqio.corpus.readers.offsets import Annotation, build_entity
from twoiner_seqio.corpus.readers.records import (
    InvalidRecordError,
    Record,
    build_document,
    build_invalid_record,
)
from twoiner_seqio.corpus.tags import parse_tags


def build_tagged_record(words: Sequence[str], tags: Sequence[str], origin: str) -> Record:
    try:
        return Record(origin, build_tagged_document(words, tags))
    except InvalidRecordError as error:
        return build_invalid_record(origin, error, Document(" ".join(words)))


def build_tagged_document(words: Sequence[str], tags: Sequence[str]) -> Document:
    if len(words) != len(tags):
        raise InvalidRecordError(f"there are {len(words)} words but {len(tags)} tags")
    return build_word_document(words, parse_tags(tags))


def build_word_document(
    words: Sequence[str], mentions: Sequence[tuple[Sequence[int], Any]]
) -> Document:
    for indices, label in mentions:
        if not indices or min(indices) < 0 or max(indices) >= len(words):
            raise InvalidRecordError(
                f"a span labelled {label} is not within the {len(words)} words"
            )
        if not isinstance(label, str):
            raise InvalidRecordError(f"a span needs a label name, not {label!r}")
    document = Document.from_words(words, mentions)
    entities = (
        build_entity(document.text, e.fragments, Annotation(e.fragments, e.label))
        for e in document.entities
    )
    return build_document(document.text, entities, {})


def align_entities(joined: Document, text: str) -> Iterable[Entity]:
    """Maps the entities of words joined by one space to offsets in `text`."""
    if joined.text == text:
        return joined.entities
    if "".join(joined.text.split()) != "".join(text.split()):
        raise InvalidRecordError("the words do not spell the record's text")
    visible = ([n for n, c in enumerate(form) if not c.isspace()] for form in (joined.text, text))
    offsets = dict(zip(*visible, strict=True))
    return [
        Entity(tuple((offsets[start], offsets[end - 1] + 1) for start, end in e.fragments), e.label)
        for e in joined.entities
    ]
