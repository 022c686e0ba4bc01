"""doccano, which exports an unvisited text exactly as it exports one with no entity."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from twoiner_seqio.corpus.readers.records import Record

_MIN_UNVISITED = 10


def matches_record(fields: Mapping[str, Any]) -> bool:
    return "Comments" in fields


def mark_unvisited(records: Sequence[Record]) -> list[Record]:
    """Marks as unlabelled a trailing run of empty texts that is far longer than any before it."""
    run_lengths = [0]
    for record in records:
        document = record.document
        if document and not document.entities and matches_record(document.fields):
            run_lengths[-1] += 1
        else:
            run_lengths.append(0)
    *earlier, last = run_lengths
    if not earlier or last < max(_MIN_UNVISITED, 4 * max(earlier)):
        return list(records)
    return [*records[:-last], *(dataclasses.replace(r, labelled=False) for r in records[-last:])]
