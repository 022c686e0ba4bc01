"""The names and shapes of the fields that hold a record's text, words and labels."""

import functools
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from twoiner_seqio.corpus.tags import has_prefix, is_tag

TEXT_KEYS = ("text", "sentence", "content", "data", "document", "sentences")
WORD_KEYS = ("tokens", "tokenized_text", "words", "sentence")
TAG_KEYS = ("ner_tags", "tags", "labels", "ner", "ner_labels", "bio_tags", "label", "tag")
SPAN_KEYS = (
    *("entities", "spans", "ents", "label", "labels", "annotations", "annotation", "ner"),
    *("entity_offsets", "entity"),
)
START_KEYS = ("start", "start_offset", "start_char", "begin")
END_KEYS = ("end", "end_offset", "end_char")
LABEL_KEYS = ("label", "labels", "type", "entity_group", "entity", "tag")
# Model output, earlier versions, and other annotation layers.
_NON_LABEL_KEY = re.compile(
    r"predictions?|suggestions|.*[-.]suggestion|drafts|versions|history|relations|chunk_tags"
)
_OFFSET_PREFIXES = (
    "start",
    "begin",
    "span",
    "offset",
    "index",
    "points",
    "char_start",
    "token_start",
)
_SPAN_LITERAL = re.compile(r"""\[.*['"]start['"]:.*""", re.DOTALL)


@functools.lru_cache(maxsize=1024)
def normalize_key(key: str) -> str:
    return key.strip().lower().replace(" ", "_")


@functools.lru_cache(maxsize=1024)
def select_keys(keys: tuple[str, ...], names: tuple[str, ...]) -> tuple[str, ...]:
    """The `keys` that spell one of `names`, in the order of `names`."""
    return tuple(key for name in names for key in keys if normalize_key(key) == name)


def get_first(values: Mapping[str, Any], names: Iterable[str]) -> Any:
    for name in names:
        if name in values:
            return values[name]
    return None


def is_list_of(value: Any, item_type: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, item_type) for item in value)


def split_tags(tags: str) -> list[str]:
    return tags.replace(",", " ").split()


def transpose_columns(value: Any) -> Any:
    """Hugging Face Datasets stores a list of objects as an object of lists."""
    columns = list(value.values()) if isinstance(value, dict) else []
    if not is_list_of(columns, list) or len(set(map(len, columns))) != 1:
        return value
    return [dict(zip(value, row, strict=True)) for row in zip(*columns, strict=True)]


def is_span(value: Any) -> bool:
    """Whether `value` has offsets and a label, in a layout that we read or not."""
    if isinstance(value, list):
        types = [type(item) for item in value[:3]]
        return types.count(str) == 1 and types.count(int) + types.count(float) == 2
    if not isinstance(value, dict):
        return False
    keys = [str(key).lower() for key in value]
    return any(key.startswith(_OFFSET_PREFIXES) and "time" not in key for key in keys) and any(
        key.startswith(("label", "type", "entity", "tag", "category", "class")) for key in keys
    )


def contains_labels(key: str, value: Any) -> bool:
    """Whether a field holds spans or BIO tags, at any depth."""
    if _NON_LABEL_KEY.fullmatch(normalize_key(str(key))):
        return False
    value = transpose_columns(value) if is_span(value) else value
    if isinstance(value, dict):
        return any(contains_labels(*item) for item in value.items())
    if isinstance(value, str):  # Perhaps nested NumPy arrays, which are not parsed.
        is_spans = bool(_SPAN_LITERAL.fullmatch(value)) and "label" in value
        return is_spans or _is_tag_sequence(split_tags(value))
    if not isinstance(value, list):
        return False
    rows = [i.values() if isinstance(i, dict) else i if isinstance(i, list) else [i] for i in value]
    return any(map(_is_tag_sequence, zip(*rows, strict=False))) or any(
        is_span(item) or contains_labels(key, item) for item in value
    )


def _is_tag_sequence(values: Sequence[Any]) -> bool:
    return (
        "O" in values
        and all(isinstance(value, str) and is_tag(value) for value in values)
        and any(map(has_prefix, values))
    )
