"""WebAnno TSV 3, which INCEpTION also exports."""

import collections
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from twoiner_seqio.corpus.documents import Document
from twoiner_seqio.corpus.readers.offsets import Annotation, build_entities
from twoiner_seqio.corpus.readers.records import (
    InvalidRecordError,
    Lines,
    Record,
    Source,
    build_document,
    build_invalid_record,
)
from twoiner_seqio.errors import UserError

SIGNATURE = "#FORMAT=WebAnno TSV 3"
_ENTITY_FEATURE = "NamedEntity.value"
_VALUE = re.compile(r"((?:\\.|[^\\|\[])+)(?:\[(\d+)\])?")
_ESCAPES = {"t": "\t", "n": "\n", "r": "\r", "f": "\f", "b": "\b"}


class _Sentence(NamedTuple):
    origin: str
    text_lines: list[str]
    rows: list[list[str]]


def read_webanno(lines: Lines, source: Source) -> Iterator[Record]:
    features: list[tuple[str, str]] = []
    sentences: list[_Sentence] = []
    for line_number, raw_line in lines:
        line, origin = raw_line.rstrip("\r\n"), f"{source.name}:{line_number}"
        if line.startswith("#T_SP="):
            layer, *names = line.removeprefix("#T_SP=").split("|")
            features += [(layer, name) for name in names or [""]]
        elif line.startswith("#Text="):
            if not sentences or sentences[-1].rows:
                sentences.append(_Sentence(origin, [], []))
            sentences[-1].text_lines.append(_unescape(line.removeprefix("#Text=")))
        elif line.strip() and line[0] != "#":
            cells = line.split("\t")
            if not sentences or not re.match(r"\S+\t\d+-\d+\t", line):
                raise UserError(f"{origin}: expected a token with its offsets, after #Text=")
            sentences[-1].rows.append(cells)
    try:
        column = _find_label_column(features, sentences, source.options.label_column)
    except InvalidRecordError as error:  # Reported once. It implies that there is a sentence.
        column, text = None, "\n".join(sentences.pop(0).text_lines)
        yield build_invalid_record(f"{source.name}:1", error, Document(text))
    if column is None:
        for origin, text_lines, _ in sentences:
            yield Record(origin, Document("\n".join(text_lines)), labelled=False)
        return
    layer, feature = features[column - 3]
    default_label = None if feature else layer.rpartition(".")[2]
    for origin, text_lines, rows in _join_sentences(sentences, column):
        text = "\n".join(text_lines)
        try:
            entities = build_entities(
                text, _parse_rows(rows, column, default_label), "UTF-16 units"
            )
            yield Record(origin, build_document(text, entities, {}))
        except InvalidRecordError as error:
            yield build_invalid_record(origin, error, Document(text))


def _find_label_column(
    features: Sequence[tuple[str, str]], sentences: Sequence[_Sentence], label_column: str | None
) -> int | None:
    """None if the document has no annotation that could be an entity."""
    names = [f"{layer.rpartition('.')[2]}.{name}".rstrip(".") for layer, name in features]
    rows = [row for sentence in sentences for row in sentence.rows]
    used = [i for i in range(len(names)) if any(row[3 + i : 4 + i] != ["_"] for row in rows)]
    # DKPro's other layers hold parts of speech, lemmas and the like.
    filled = [
        names[i] for i in used if names[i] == _ENTITY_FEATURE or ".dkpro." not in features[i][0]
    ]
    if (names.index(label_column or "") not in used) if label_column in names else not filled:
        return None
    is_only_choice = len(filled) == 1 and _ENTITY_FEATURE not in names
    name = label_column or (filled[0] if is_only_choice else _ENTITY_FEATURE)
    if name not in (names if label_column else filled):
        raise InvalidRecordError(
            f"there is no span in {name}. Name one of [{', '.join(filled)}] with --label-column"
        )
    return 3 + names.index(name)


def _join_sentences(sentences: Sequence[_Sentence], column: int) -> list[_Sentence]:
    """Sentences that share a span are one text. Spaces stand for whatever lay between them."""
    joined: list[_Sentence] = []
    previous_ids: set[str] = set()
    for sentence in sentences:
        cells = "|".join(cell for row in sentence.rows for cell in row[column : column + 1])
        span_ids = {span_id for _, span_id in _VALUE.findall(cells) if span_id}
        if span_ids & previous_ids:
            origin, text_lines, rows = joined.pop()
            text = "\n".join(text_lines)
            offset = _parse_offsets(sentence.rows[0])[0] - _parse_offsets(rows[0])[0]
            text += " " * (offset - len(text.encode("utf-16-le")) // 2)
            text += "\n".join(sentence.text_lines)
            joined.append(_Sentence(origin, [text], rows + sentence.rows))
        else:
            joined.append(sentence)
        previous_ids = span_ids
    return joined


def _parse_offsets(row: Sequence[str]) -> list[int]:
    return [int(offset) for offset in row[1].split("-")]


def _parse_rows(
    rows: Sequence[list[str]], column: int, default_label: str | None
) -> list[Annotation]:
    rows_by_span: dict[tuple[str, str | int], list[list[str]]] = collections.defaultdict(list)
    for row_index, cells in enumerate(rows):
        if len(cells) <= column:
            raise InvalidRecordError(f"the row {cells[0]} lacks its label column")
        for value, span_id in _VALUE.findall(cells[column]) if cells[column] != "_" else ():
            if not (label := default_label if value == "*" else _unescape(value)):
                raise InvalidRecordError(f"the span at {cells[0]} has no label")
            rows_by_span[label, span_id or row_index].append(cells)
    annotations = []
    for (label, _), span_rows in rows_by_span.items():
        text_start = _parse_offsets(rows[0])[0]
        offsets = [n - text_start for row in span_rows for n in _parse_offsets(row)]
        quote = " ".join(_unescape(row[2]) for row in span_rows)
        annotations.append(Annotation([(min(offsets), max(offsets))], label, quote))
    return annotations


def _unescape(value: str) -> str:
    return re.sub(r"\\(.)", lambda match: _ESCAPES.get(match[1], match[1]), value)
