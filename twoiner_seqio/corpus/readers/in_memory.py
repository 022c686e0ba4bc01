"""Records that are Python objects already."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from twoiner_seqio.corpus.readers.exports import read_export
from twoiner_seqio.corpus.readers.records import Record, Source


def read_objects(values: Iterable[Any], source: Source) -> Iterator[Record]:
    for record_number, value in enumerate(values, 1):
        yield from read_export(_convert_to_builtin(value), f"{source.name}:{record_number}", source)


def _convert_to_builtin(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _convert_to_builtin(item) for key, item in value.items()}
    if hasattr(value, "tolist"):  # NumPy arrays and scalars.
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [_convert_to_builtin(item) for item in value]
    return None if isinstance(value, float) and value != value else value  # NaN is a missing cell.
