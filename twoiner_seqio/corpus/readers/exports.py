"""Reads one record that was parsed from JSON, a table row or Parquet."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from twoiner_seqio.corpus.documents import Document, Entity
from twoiner_seqio.corpus.readers import argilla, doccano, label_studio, spacy_formats
from twoiner_seqio.corpus.readers.fields import (
    END_KEYS,
    LABEL_KEYS,
    SPAN_KEYS,
    START_KEYS,
    TAG_KEYS,
    TEXT_KEYS,
    WORD_KEYS,
    contains_labels,
    get_first,
    is_list_of,
    is_span,
    normalize_key,
    select_keys,
    split_tags,
)
from twoiner_seqio.corpus.readers.nested_values import restore_lists
from twoiner_seqio.corpus.readers.offsets import (
    Annotation,
    OffsetUnit,
    build_entities,
    parse_integer,
    splits_word,
)
from twoiner_seqio.corpus.readers.records import (
    FlatRecord,
    InvalidRecordError,
    Record,
    Source,
    build_document,
    build_invalid_record,
)
from twoiner_seqio.corpus.readers.tag_names import resolve_tags
from twoiner_seqio.corpus.readers.tokenized import (
    align_entities,
    build_tagged_document,
    build_word_document,
)
from twoiner_seqio.corpus.tags import has_prefix, is_tag


def read_export(value: Any, origin: str, source: Source) -> Iterator[Record]:
    """The records of one parsed value: one, except for a spaCy v2 document."""
    try:
        if spacy_formats.is_v2_document(value):
            yield from spacy_formats.read_v2_document(value, origin)
        else:
            yield _read_record(_flatten_record(value, source), origin, source)
    except InvalidRecordError as error:
        yield build_invalid_record(origin, error)
    except (KeyError, TypeError, AttributeError, IndexError, RecursionError) as error:
        yield build_invalid_record(origin, f"the record has no known shape ({error!r})")


def _flatten_record(value: Any, source: Source) -> FlatRecord:
    if isinstance(value, str):
        return FlatRecord({"text": value})
    if isinstance(value, list) and len(value) == 2 and isinstance(value[0], str):  # spaCy's pairs
        text, labels = value
        value = {"text": text, **(labels if isinstance(labels, dict) else {"entities": labels})}
    if not isinstance(value, dict):
        raise InvalidRecordError(
            f'expected JSON records such as {{"text": …}}, not {str(value)[:40]}'
        )
    fields = restore_lists(value, source.options)
    for tool in (label_studio, argilla, spacy_formats):
        if flat := tool.flatten_record(fields, source.options):
            return flat
    return FlatRecord(fields, is_unlabelled=fields.get("answer") in ("reject", "ignore"))


def _read_record(flat: FlatRecord, origin: str, source: Source) -> Record:
    fields = flat.fields
    keys, text_column = tuple(fields), source.options.text_column
    text_keys = select_keys(keys, (normalize_key(text_column),) if text_column else TEXT_KEYS)
    word_keys = text_keys if text_column else select_keys(keys, WORD_KEYS)
    text_key = next((key for key in text_keys if isinstance(fields[key], str)), None)
    word_key = next((key for key in word_keys if is_list_of(fields[key], str)), None)
    if not (text_key or word_key):
        raise InvalidRecordError(
            f'the record has no "{text_column or "text"}" string, only {", ".join(keys) or "{}"}. '
            "Name the text's field with --text-column"
        )
    words = fields[word_key] if word_key else []
    text = fields[text_key] if text_key else " ".join(words)
    others = {key: value for key, value in fields.items() if key != (text_key or word_key)}
    document = Document(text, (), others)
    if flat.error:
        return build_invalid_record(origin, flat.error, document)
    if flat.is_unlabelled:
        return Record(origin, document, labelled=False)
    try:
        if flat.spans:
            annotations = [a for span in flat.spans for a in _parse_span(span, "the task", source)]
            return Record(origin, build_document(text, build_entities(text, annotations), others))
        if flat.spans is None and (
            key := _find_label_key(others, words, source.options.label_column)
        ):
            entities = _read_labels(fields, key, text if text_key else None, words, source)
            del others[key]
            return Record(origin, build_document(text, entities, others))
    except InvalidRecordError as error:
        return build_invalid_record(origin, error, document)
    # Prodigy and Label Studio omit the spans of a completed task that has none.
    is_completed = (
        flat.spans == [] or fields.get("answer") == "accept" or bool(fields.get("annotation_id"))
    )
    return Record(origin, document, is_completed, is_implicit_negative=is_completed)


def _find_label_key(
    fields: Mapping[str, Any], words: Sequence[str], label_column: str | None
) -> str | None:
    """The field that holds the labels, or None if the record is unlabelled."""
    keys = tuple(fields)
    if label_column:
        selected = select_keys(keys, (normalize_key(label_column),))
        return next((key for key in selected if fields[key] not in (None, "")), None)
    if is_list_of(fields.get("entities"), list | dict):
        return "entities"  # Even if empty: in a prediction, any other labels are the input's.
    span_keys = select_keys(keys, SPAN_KEYS)
    lists = [key for key in span_keys if fields[key] and is_list_of(fields[key], list | dict)]
    if len(lists) > 1:
        lists = [key for key in lists if is_span(fields[key][0])] or lists[:1]
        if other := next((key for key in lists if fields[key] != fields[lists[0]]), None):
            raise InvalidRecordError(
                f"{lists[0]} and {other} both hold spans. Choose one with --label-column"
            )
    tag_key = next(
        (k for k in select_keys(keys, TAG_KEYS) if _holds_tags(k, fields[k], bool(words))), None
    )
    if lists and (not tag_key or is_span(fields[lists[0]][0])):
        return lists[0]
    if tag_key:
        return tag_key
    for key, value in fields.items():
        if contains_labels(key, value) or _is_malformed(key, value, len(words)):
            raise InvalidRecordError(
                f"{key} is not a list of spans or tags under a known name. Name a list of spans "
                "with start, end and label, or of tags, with --label-column"
            )
    offset_keys = [
        k for k in select_keys(keys, START_KEYS + END_KEYS) if str(fields[k]).isdecimal()
    ]
    if len(offset_keys) == 2 and select_keys(keys, LABEL_KEYS):
        raise InvalidRecordError(
            f"{' and '.join(offset_keys)} hold one span. Write a record for each text, with its "
            "spans in a list"
        )
    return next((key for key in span_keys if fields[key] == []), None)


def _holds_tags(key: str, value: Any, has_words: bool) -> bool:
    """Without words, a list such as ["news"] classifies the whole text."""
    if isinstance(value, str):
        tags = split_tags(value)
        is_sequence = len(tags) > 1 or any(tag[0] == "B" and has_prefix(tag) for tag in tags)
        return is_sequence and all(map(is_tag, tags))
    if not value or not is_list_of(value, str | int):
        return False
    return (
        has_words or "ner" in key.lower() or "O" in value or all(is_tag(str(tag)) for tag in value)
    )


def _is_malformed(key: str, value: Any, word_count: int) -> bool:
    """Whether a field is named and shaped like labels, although it gave none."""
    name = normalize_key(key)
    if not value:
        return False
    if name not in (*SPAN_KEYS, "ner_tags"):
        is_numbered = is_list_of(value, int) and len(value) == word_count
        return is_numbered and bool(re.search(r"(^|_)(ner|bio|iob|label)", name))
    is_entity_key = name in ("entities", "ents", "ner", "ner_tags")
    if isinstance(value, dict):  # Mentions or offsets by label. A tweet's entities are objects.
        return any(
            (is_entity_key and isinstance(v, str))
            or (v and is_list_of(v, str | list))
            or (isinstance(v, dict) and _is_malformed(key, v, word_count))
            for v in value.values()
        )
    if isinstance(value, list) and len({isinstance(item, list | dict) for item in value}) == 2:
        return True
    return is_entity_key or (isinstance(value, str) and bool(re.search(r"[\[{]", value)))


def _read_labels(
    fields: Mapping[str, Any], key: str, text: str | None, words: Sequence[str], source: Source
) -> Iterable[Entity]:
    labels = fields[key]
    if isinstance(labels, str) and ("O" in (tags := split_tags(labels)) or all(map(is_tag, tags))):
        labels = tags or None
    if labels and is_list_of(labels, str | int):
        joined = build_tagged_document(
            words or (text or "").split(), resolve_tags(labels, key, source)
        )
    elif not is_list_of(labels, list | dict):
        raise InvalidRecordError(f"{key} is not a list of spans or tags")
    elif text is None or (words and any(_counts_words(span, key, fields) for span in labels)):
        joined = build_word_document(words, [_parse_word_span(span, len(words)) for span in labels])
    else:
        annotations = [
            annotation for span in labels for annotation in _parse_span(span, key, source)
        ]
        entities = build_entities(text, annotations, _get_offset_unit(fields, key))
        if all(e.end <= len(words) for e in entities) and any(
            splits_word(text, e.end) for e in entities
        ):
            raise InvalidRecordError(f"the offsets in {key} seem to count words, not characters")
        return entities
    return joined.entities if text is None else align_entities(joined, text)


def _get_offset_unit(fields: Mapping[str, Any], key: str) -> OffsetUnit | None:
    if doccano.matches_record(fields):
        return "UTF-16 units"
    return None if key in ("label", "labels") else "characters"


def _counts_words(span: Any, key: str, fields: Mapping[str, Any]) -> bool:
    if isinstance(span, dict):
        return isinstance(get_first(span, ("index", "offset")), list)
    return key == "ner" and "tokenized_text" in fields  # GLiNER


def _parse_span(span: Any, key: str, source: Source) -> list[Annotation]:
    if isinstance(span, list):
        if len(span) < 3:
            raise InvalidRecordError(f"the span {span} in {key} is not [start, end, label]")
        return [Annotation([span[:2]], span[2])]
    if span.get("answer") == "reject":
        return []
    fragments = [
        part["span"]
        if is_list_of(part.get("span"), int) and len(part["span"]) == 2
        else (get_first(part, START_KEYS), get_first(part, END_KEYS))
        for part in span.get("fragments") or [span]
    ]
    labels = get_first(span, LABEL_KEYS)
    if labels is None or None in fragments[0]:
        raise InvalidRecordError(
            f"{key} is not a list of spans with start, end and label: an item has "
            f"{', '.join(span)}. Convert the file to a format in docs/formats.md"
        )
    if type(labels) is int and source.load_tag_names(key):
        labels = resolve_tags([labels], key, source)
    quote_keys = ("text", "name") if "span" in span else ("text",)
    quote = None if span.get("fragments") else get_first(span, quote_keys)
    return [
        Annotation(fragments, label, quote, span.get("score"))
        for label in (labels if isinstance(labels, list) and labels else [labels])
    ]


def _parse_word_span(span: Any, word_count: int) -> tuple[Sequence[int], Any]:
    if isinstance(span, list) and len(span) == 3:  # GLiNER's end is inclusive.
        first, last = (max(-1, min(parse_integer(n), word_count)) for n in span[:2])
        return range(first, last + 1), span[2]
    if not isinstance(span, dict) or not (indices := get_first(span, ("index", "offset"))):
        raise InvalidRecordError(f'the span {span} needs a "text" to count characters in')
    return [parse_integer(n) for n in indices], get_first(span, ("type", "label"))
