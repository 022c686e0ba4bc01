"""`twoiner convert`."""

import argparse
import json
from collections.abc import Mapping
from typing import Any

from twoiner_seqio.cli.read_flags import build_read_options
from twoiner_seqio.corpus.reading import read_valid_records


def print_record(record: Mapping[str, Any]) -> None:
    line = json.dumps(record, ensure_ascii=False, default=str)  # Parquet has dates and decimals.
    # Some programs take these for line ends.
    print(line.replace("\u2028", "\\u2028").replace("\u2029", "\\u2029").replace("\x85", "\\u0085"))


def run(options: argparse.Namespace) -> None:
    for record in read_valid_records(options.file, build_read_options(options, "file")):
        if record.document:
            fields = record.document.to_record()
            if not record.labelled:  # An empty list would say that the text has no entity.
                del fields["entities"]
            print_record(fields)
