"""Parquet, with the `ClassLabel` names that Hugging Face Datasets stores in the schema."""

import dataclasses
import json
from collections.abc import Iterator, Mapping
from typing import Any

from twoiner_seqio.corpus.readers.fields import LABEL_KEYS, get_first
from twoiner_seqio.corpus.readers.in_memory import read_objects
from twoiner_seqio.corpus.readers.records import Record, Source
from twoiner_seqio.corpus.readers.tables import read_grid
from twoiner_seqio.errors import UserError


def read_parquet(content: bytes, source: Source) -> Iterator[Record]:
    import pyarrow
    import pyarrow.parquet

    try:
        table = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(content)).read()
        rows = table.to_pylist()
        metadata = json.loads((table.schema.metadata or {}).get(b"huggingface", "{}"))
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise UserError(f"{source.name}:1: this is not a valid Parquet file.") from error
    features = metadata.get("info", {}).get("features", {})
    names = {key: _find_names(feature) for key, feature in features.items()}
    if not any(pyarrow.types.is_nested(field.type) for field in table.schema):  # A word a row?
        cells = ([_format_cell(v, names.get(key, {})) for key, v in row.items()] for row in rows)
        grid = [(0, table.column_names), *enumerate(cells, 1)]
        if records := read_grid(grid, grid, source, words_only=True):
            return records
    return read_objects(
        rows,
        dataclasses.replace(
            source, load_tag_names=lambda key: names.get(key) or source.load_tag_names(key)
        ),
    )


def _format_cell(value: Any, names: Mapping[int, str]) -> str:
    return "" if value is None else names.get(value, str(value))


def _find_names(feature: Any) -> dict[int, str]:
    """The names of a `ClassLabel`, of a list of them, or of the label in a list of spans."""
    if isinstance(feature, list) and feature:
        return _find_names(feature[0])
    if not isinstance(feature, dict):
        return {}
    if isinstance(feature.get("names"), list):
        return dict(enumerate(feature["names"]))
    return _find_names(get_first(feature, ("feature", *LABEL_KEYS)))
