"""Reads documents from whatever `register_ner` and `register_metaner` accept as a source."""

import hashlib
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import seqio
import tensorflow as tf

from twoiner_seqio.corpus.data_frames import iterate_records
from twoiner_seqio.corpus.documents import Document, Entity
from twoiner_seqio.corpus.reading import parse_records, read_labelled, read_texts
from twoiner_seqio.errors import UserError
from twoiner_seqio.tasks.tensorflow_setup import disable_tfds_bucket

Source = Any  # One of _SOURCE_KINDS.
_SOURCE_KINDS = (
    "a file name or pattern, a list of records or Documents, a data frame, a Hugging Face data "
    "set, a seqio.DataSource, or a function that returns one of them"
)
_SPLIT_ALIASES = {"validation": ("validation", "dev")}


def check_source(source: Source, name: str) -> Source:
    """Returns `source`, or its items if they could be read only once."""
    is_table = iterate_records(source) is not source
    is_valid = is_table or isinstance(source, os.PathLike | seqio.DataSource | Iterable)
    if isinstance(source, Mapping):  # A `DatasetDict`, and not one record.
        is_valid = all(hasattr(dataset, "features") for dataset in source.values())
    if not (is_valid or callable(source)) or isinstance(source, bytes):
        raise UserError(f"{name} must be {_SOURCE_KINDS}, not {source!r:.60}.")
    return list(source) if isinstance(source, Iterator) else source


def find_split(source: Source, split: str) -> str | None:
    """The source's own name for `split`, if it has splits and that one among them."""
    if isinstance(source, seqio.DataSource):
        with disable_tfds_bucket():
            source = dict.fromkeys(source.splits)
    names = _SPLIT_ALIASES.get(split, (split,)) if isinstance(source, Mapping) else ()
    return next((name for name in names if name in source), None)


def read_source(
    source: Source, name: str, split: str = "train", require_labels: bool = True
) -> list[Document]:
    """`name` is for messages. `split` picks one from a source that has several."""
    if callable(source):
        return read_source(
            check_source(source(), f"The result of {name}"), name, split, require_labels
        )
    if isinstance(source, str | os.PathLike):
        read_file = read_labelled if require_labels else read_texts
        return [document for path in _match_files(source) for document in read_file(path)]
    features = getattr(source, "features", None)
    if isinstance(source, Mapping):
        return read_source(
            source[_choose_split(source, [*source], name, split)], name, split, require_labels
        )
    if isinstance(source, seqio.DataSource):
        source, features = _read_data_source(source, name, split)
    elif isinstance(source, tf.data.Dataset):
        source = source.as_numpy_iterator()
    items = list(iterate_records(source))
    if all(isinstance(item, Document) for item in items):
        return [_check_document(item, f"{name}:{index}") for index, item in enumerate(items, 1)]
    records = [_decode_value(item, features) for item in items]
    return parse_records(records, name, require_labels=require_labels)


def compute_digest(documents: Sequence[Document]) -> str:
    records = [Document(document.text, document.entities).to_record() for document in documents]
    return hashlib.sha256(json.dumps(records).encode()).hexdigest()[:16]


def _match_files(pattern: str | os.PathLike[str]) -> list[str]:
    pattern = os.path.expanduser(pattern)
    if not re.search(r"[*?[]", pattern) or tf.io.gfile.exists(pattern):
        return [pattern]
    if not (paths := sorted(tf.io.gfile.glob(pattern))):
        raise UserError(f"No file matches {pattern}.")
    return paths


def _choose_split(source: Source, splits: Sequence[str], name: str, split: str) -> str:
    chosen = find_split(source, split) or (splits[0] if len(splits) == 1 else None)
    if chosen is None:
        raise UserError(f"{name} has no {split} split, only {', '.join(splits)}.")
    return chosen


def _read_data_source(source: seqio.DataSource, name: str, split: str) -> tuple[list[Any], Any]:
    """Its examples, and their TFDS features if it has them. A text line must be a JSON record."""
    try:
        with disable_tfds_bucket():
            dataset = source.get_dataset(
                _choose_split(source, source.splits, name, split), shuffle=False
            )
            is_tfds = isinstance(source, seqio.TfdsDataSource)
            features = source.tfds_dataset.info.features if is_tfds else None
        examples = dataset.as_numpy_iterator()
        return [json.loads(e) if isinstance(e, bytes) else e for e in examples], features
    except UserError:
        raise
    except Exception as error:  # TFDS, TensorFlow and the user's function share no narrower class.
        raise UserError(f"{name} cannot be read: {' '.join(str(error).split()):.300}") from error


def _decode_value(value: Any, feature: Any) -> Any:
    """To plain JSON values, with each `ClassLabel` of TFDS or Hugging Face by its name."""
    feature = feature[0] if isinstance(feature, list) else getattr(feature, "feature", feature)
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        children = dict(feature.items()) if hasattr(feature, "items") else {}
        return {key: _decode_field(v, children.get(key)) for key, v in value.items()}
    if isinstance(value, list | tuple):
        return [_decode_value(item, feature) for item in value]
    if isinstance(value, int) and 0 <= value < len(getattr(feature, "names", None) or ()):
        return feature.names[value]
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _decode_field(value: Any, feature: Any) -> Any:
    """Both libraries store a list of spans as one list for each of the spans' fields."""
    value = _decode_value(value, feature)
    if (
        isinstance(value, dict)
        and {"start", "end"} <= value.keys()
        and isinstance(value["start"], list)
    ):
        return [dict(zip(value, row, strict=True)) for row in zip(*value.values(), strict=True)]
    return value


def _check_document(document: Document, location: str) -> Document:
    try:
        is_valid = isinstance(document.text, str) and all(
            isinstance(entity.label, str) and 0 <= start < end <= len(document.text)
            for entity in document.entities
            for start, end in entity.fragments
        )
    except (TypeError, ValueError, AttributeError):
        is_valid = False
    if not is_valid:
        raise UserError(
            f"{location}: a Document takes a text, and entities within it such as "
            f"{Entity(((0, 4),), 'Person')!r}, not {document!r:.200}"
        )
    return document
