"""What every reader takes and yields."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from twoiner_seqio.corpus.documents import Document, Entity

Lines = Iterable[tuple[int, str]]  # Numbered from 1, with their line ends.
NumberedCells = tuple[int, list[str]]  # A table row and its line number.


class InvalidRecordError(ValueError):
    """An error in one record. The reader continues with the next."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """How to read a file. By default its extension and signature decide."""

    format: str | None = None
    text_column: str | None = None  # A field name, or a 1-based index if there is no header.
    label_column: str | None = None
    skip_invalid: bool = False
    keep_trailing_negatives: bool = False  # For test data: see `doccano.mark_unvisited`.


@dataclasses.dataclass(frozen=True)
class Source:
    """The input that a reader parses."""

    name: str
    options: ReadOptions
    load_tag_names: Callable[[str], Sequence[str] | Mapping[int, str]]  # By field name.


@dataclasses.dataclass(frozen=True)
class Record:
    """A record with invalid labels keeps its text, which is all that extraction needs."""

    origin: str  # FILE:LINE
    document: Document | None
    labelled: bool = True
    errors: tuple[str, ...] = ()  # Each starts with FILE:LINE.
    is_implicit_negative: bool = False  # A completed task with no spans, perhaps of another kind.


@dataclasses.dataclass(frozen=True)
class FlatRecord:
    """A tool's record as plain fields, with what the tool's own layout says of its labels."""

    fields: dict[str, Any]
    spans: list[Any] | None = None  # If None, the labels are sought in `fields`.
    is_unlabelled: bool = False
    error: str | None = None  # In the labels only: the text can still be read.


def build_invalid_record(origin: str, error: object, document: Document | None = None) -> Record:
    return Record(origin, document, errors=(f"{origin}: {error}",))


def build_document(text: str, entities: Iterable[Entity], fields: Mapping[str, Any]) -> Document:
    return Document(text, tuple(sorted(set(entities))), fields)
