"""brat and PubTator, which list spans on lines apart from the text."""

import re
from collections.abc import Iterable, Iterator, Mapping

from twoiner_seqio.corpus.documents import Document, Entity
from twoiner_seqio.corpus.readers.offsets import Annotation, build_entities
from twoiner_seqio.corpus.readers.records import (
    InvalidRecordError,
    Lines,
    Record,
    Source,
    build_document,
)
from twoiner_seqio.errors import UserError

PUBTATOR_TITLE = re.compile(r"[^|\t]+\|t\|")
_PUBTATOR_PASSAGE = re.compile(r"([^|\t]+)\|[ta]\|(.*)")
_BRAT_SPAN = re.compile(r"T\S+\s+(\S+) (\d+ \d+(?:;\d+ \d+)*)(?:\s(.*))?")

_AnnotationLine = tuple[str, Annotation | None]  # FILE:LINE, and None if the line is malformed.


def read_brat(text: str, lines: Lines, name: str, identifier: str) -> Record:
    lines, fields = list(lines), {"id": identifier}
    if not any(line.strip() for _, line in lines):  # brat creates this file for an unvisited text.
        return Record(f"{name}:1", Document(text.replace("\r\n", "\n"), (), fields), labelled=False)
    annotations: list[_AnnotationLine] = []
    for line_number, line in lines:
        if line.startswith("T"):  # Other lines are relations, events and notes.
            annotation = None
            if match := _BRAT_SPAN.fullmatch(line.rstrip("\r\n")):
                annotation = Annotation(
                    [part.split() for part in match[2].split(";")], match[1], match[3]
                )
            annotations.append((f"{name}:{line_number}", annotation))
    # The text may have gained its carriage returns before it was labelled, or after.
    candidates = (
        _build_record(form, annotations, f"{name}:1", fields)
        for form in dict.fromkeys([text.replace("\r\n", "\n"), text])
    )
    return min(candidates, key=lambda record: len(record.errors))


def read_pubtator(lines: Lines, source: Source) -> Iterator[Record]:
    blocks: list[list[tuple[str, str]]] = []
    for line_number, line in lines:
        if PUBTATOR_TITLE.match(line):
            blocks.append([])
        if line.strip():
            if not blocks:
                raise UserError(f"{source.name}:{line_number}: expected ID|t|TITLE")
            blocks[-1].append((f"{source.name}:{line_number}", line.rstrip("\r\n")))
    for block in blocks:
        passages: list[re.Match[str]] = []
        annotations: list[_AnnotationLine] = []
        for origin, line in block:
            cells = line.split("\t")
            if match := _PUBTATOR_PASSAGE.match(line):
                passages.append(match)
            elif len(cells) < 4 or cells[1].isdecimal():  # A relation has its type there.
                annotation = Annotation([cells[1:3]], cells[4], cells[3]) if cells[4:] else None
                annotations.append((origin, annotation))
        text = " ".join(passage[2] for passage in passages)
        yield _build_record(text, annotations, block[0][0], {"id": passages[0][1]})


def _build_record(
    text: str, annotations: Iterable[_AnnotationLine], origin: str, fields: Mapping[str, str]
) -> Record:
    entities: list[Entity] = []
    errors = []
    for line_origin, annotation in annotations:
        try:
            if annotation is None:
                raise InvalidRecordError("the line is not a span with a label, offsets and text")
            entities += build_entities(text, [annotation])
        except InvalidRecordError as error:
            errors.append(f"{line_origin}: {error}")
    return Record(origin, build_document(text, entities, fields), errors=tuple(errors))
