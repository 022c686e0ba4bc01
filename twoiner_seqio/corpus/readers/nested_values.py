"""Restores the lists that tables and data frames store as strings or as columns."""

import ast
import json
import re
from collections.abc import Mapping
from typing import Any

from twoiner_seqio.corpus.readers import label_studio
from twoiner_seqio.corpus.readers.fields import (
    SPAN_KEYS,
    TAG_KEYS,
    TEXT_KEYS,
    WORD_KEYS,
    contains_labels,
    is_list_of,
    is_span,
    normalize_key,
    transpose_columns,
)
from twoiner_seqio.corpus.readers.records import ReadOptions

# The end of a list item, and the space that NumPy writes after it instead of a comma.
_LIST_ITEM_END = re.compile(
    r"""('(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|[\d}\]])(\s+(?=[-'"\d{\[]))?"""
)


def restore_lists(record: Mapping[str, Any], options: ReadOptions) -> dict[str, Any]:
    """Changes only the fields of words and labels, so that the others pass through."""
    fields = dict(record)
    for key, stored in record.items():
        is_literal = isinstance(stored, str) and stored.lstrip().startswith(("[", "{"))
        if not is_literal and not is_span(stored):
            continue
        value = _parse_literal(stored) if is_literal else stored
        if is_span(value):
            value = transpose_columns(value)
        name = normalize_key(key)
        if name in (*WORD_KEYS, normalize_key(options.text_column or "")):
            is_expected = name != "text" and is_list_of(value, str)
        else:
            is_expected = name in (*TAG_KEYS, *SPAN_KEYS, normalize_key(options.label_column or ""))
        is_other_labels = is_literal and name not in TEXT_KEYS and contains_labels(key, value)
        if is_expected or is_other_labels or label_studio.is_control(value):
            fields[key] = value
    return fields


def _parse_literal(cell: str) -> Any:
    """A value as JSON, Python or NumPy writes it. Any other cell is returned unchanged."""
    try:
        return json.loads(cell)
    except (ValueError, RecursionError):
        literal = _LIST_ITEM_END.sub(lambda match: match[1] + ("," if match[2] else ""), cell)
    try:
        return json.loads(json.dumps(ast.literal_eval(literal.strip())))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return cell
