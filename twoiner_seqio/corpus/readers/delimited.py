"""Splits lines into cells."""

import csv
import itertools
import re
from collections.abc import Iterator, Sequence

from twoiner_seqio.corpus.readers.records import Lines, NumberedCells
from twoiner_seqio.errors import UserError

SAMPLE_LINES = 2000


def split_rows(lines: Lines, separator: str, quoted: bool, name: str) -> Iterator[NumberedCells]:
    if not quoted:
        split_spaces = re.compile(r"[ \t]+").split
        for line_number, line in lines:
            line = line.rstrip("\r\n")
            yield (
                line_number,
                split_spaces(line.strip(" \t")) if separator == " " else line.split(separator),
            )
        return
    csv.field_size_limit(2**31 - 1)
    texts = (line for _, line in lines)
    first = next(texts, "")
    padded = first.count(separator) == first.count(f"{separator} ") > 0
    reader = csv.reader(
        itertools.chain([first], texts), delimiter=separator, skipinitialspace=padded, strict=True
    )
    line_number = 1
    try:
        for cells in reader:
            yield line_number, cells or [""]
            line_number = reader.line_num + 1
    except csv.Error as error:
        raise UserError(
            f"{name}:{line_number}: a quotation mark opens a cell, but none closes it at the "
            'end of that cell. Close it, and write a quotation mark inside a cell as "".'
        ) from error


def sample_rows(head: Lines, separator: str, quoted: bool) -> tuple[list[NumberedCells], bool]:
    """The rows before any quoting error, and whether there was none."""
    rows = []
    try:
        for row in split_rows(head, separator, quoted, ""):
            rows.append(row)
    except UserError:
        return rows, False
    return rows, True


def is_quoted(head: Sequence[tuple[int, str]], separator: str) -> bool:
    """Spreadsheets quote whole cells. In other tab-separated files a quotation mark is text."""
    if separator != "\t":
        return separator in ",;"
    cells = [cell for _, line in head if '"' in line for cell in line.rstrip("\r\n").split("\t")]
    if '"' in cells or not any(re.fullmatch(r'"(""|[^"])+"?', cell) for cell in cells):
        return False
    rows, is_valid = sample_rows(head, separator, True)
    # A full sample may end inside a cell of several lines.
    return is_valid or (len(head) >= SAMPLE_LINES and bool(rows) and rows[-1][0] > 0.9 * len(head))
