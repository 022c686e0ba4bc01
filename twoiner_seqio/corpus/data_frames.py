"""Iterates over the rows of in-memory tables, whose own iterators yield columns."""

import itertools
from collections.abc import Iterable
from typing import Any

import narwhals

_BATCH_ROWS = 1024


def iterate_records(items: Any) -> Iterable[Any]:
    """A record for each row of a pandas, Polars or Arrow table. Anything else is returned as is."""
    frame = narwhals.from_native(items, eager_only=True, pass_through=True)
    if not isinstance(frame, narwhals.DataFrame):
        return items
    batches = (frame[start : start + _BATCH_ROWS] for start in range(0, len(frame), _BATCH_ROWS))
    return itertools.chain.from_iterable(batch.iter_rows(named=True) for batch in batches)
