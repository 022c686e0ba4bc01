"""spaCy: `Doc.to_json()` with span groups, v2 training JSON, and binary `DocBin` files."""

import dataclasses
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

from twoiner_seqio.corpus.readers.fields import is_list_of
from twoiner_seqio.corpus.readers.records import FlatRecord, ReadOptions, Record
from twoiner_seqio.corpus.readers.tokenized import build_tagged_record
from twoiner_seqio.errors import UserError


def flatten_record(record: Mapping[str, Any], options: ReadOptions) -> FlatRecord | None:
    """Entities take precedence over span groups, unless `label_column` names a group."""
    fields = dict(record)
    groups = fields.pop("spans", None)
    if not isinstance(groups, dict) or not all(is_list_of(g, list | dict) for g in groups.values()):
        return None
    if options.label_column:
        return FlatRecord(groups | fields)
    if not groups or record.get("ents") or "entities" in record:
        return None
    fields.pop("ents", None)
    if len(names := [name for name, spans in groups.items() if spans]) > 1:
        error = f"the span groups {' and '.join(names)} hold spans. Choose one with --label-column"
        return FlatRecord(fields, error=error)
    return FlatRecord(fields | {"spans": groups[names[0]] if names else []})


def is_v2_document(value: Any) -> bool:
    paragraphs = (
        value.get("paragraphs") if isinstance(value, dict) and "text" not in value else None
    )
    return (
        bool(paragraphs) and is_list_of(paragraphs, dict) and "sentences" in value["paragraphs"][0]
    )


def read_v2_document(document: Mapping[str, Any], origin: str) -> Iterator[Record]:
    for paragraph in document["paragraphs"]:
        for sentence in paragraph["sentences"]:
            words = [token["orth"] for token in sentence["tokens"]]
            tags = [token.get("ner") or "-" for token in sentence["tokens"]]  # "-" is missing.
            record = build_tagged_record(words, tags, origin)
            yield dataclasses.replace(record, labelled=set(tags) != {"-"})


def load_doc_bin(content: bytes, name: str) -> Iterator[dict[str, Any]]:
    """Each `Doc` as a record. A `DocBin` is MessagePack, so loading it runs no code."""
    try:
        from spacy.tokens import DocBin
        from spacy.vocab import Vocab
    except ImportError as error:
        raise UserError(f"{name}: reading it needs spaCy: pip install 'twoiner[spacy]'") from error
    try:
        docs = list(DocBin().from_bytes(content).get_docs(Vocab()))
    except (ValueError, KeyError, TypeError, zlib.error) as error:
        raise UserError(f"{name}:1: this is not a valid spaCy DocBin file.") from error
    for doc in docs:
        yield {
            key: value for key, value in doc.to_json().items() if key in ("text", "ents", "spans")
        }
