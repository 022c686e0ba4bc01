"""Excel workbooks. Each sheet is a table."""

import dataclasses
import io
import itertools
import zipfile
import zlib
from collections.abc import Iterator
from typing import Any

from twoiner_seqio.corpus.readers.records import Record, Source
from twoiner_seqio.corpus.readers.tables import build_header_error, read_grid
from twoiner_seqio.errors import UserError

_LOAD_ERRORS = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError),  # From the archive.
    *(KeyError, ValueError, TypeError, SyntaxError),  # From its XML.
)


def read_xlsx(content: bytes, source: Source) -> Iterator[Record]:
    import openpyxl

    try:
        workbook = openpyxl.load_workbook(io.BytesIO(content), data_only=True)
        formulas = openpyxl.load_workbook(io.BytesIO(content), read_only=True)
    except _LOAD_ERRORS as error:
        raise UserError(f"{source.name}:1: this is not a valid xlsx file.") from error
    sheets = workbook.worksheets
    for sheet in sheets:
        rows = [
            (line_number, [_format_cell(cell) for cell in cells])
            for line_number, cells in enumerate(sheet.iter_rows(), 1)
        ]
        # A library saves a text that starts with = as a formula, and stores no value for it.
        formulas[sheet.title].reset_dimensions()
        for cell in itertools.chain.from_iterable(formulas[sheet.title].iter_rows()):
            if cell.data_type == "f":
                stored = sheet.cell(cell.row, cell.column)
                if stored.value is None and stored.data_type == "n":
                    rows[cell.row - 1][1][cell.column - 1] = str(cell.value)
        if any(any(cells) for _, cells in rows):
            name = f"{source.name}[{sheet.title}]" if len(sheets) > 1 else source.name
            sheet_source = dataclasses.replace(source, name=name)
            if records := read_grid(rows, rows, sheet_source):
                yield from records
            else:
                error_message = str(build_header_error(sheet_source))
                yield Record(f"{name}:1", None, errors=(error_message,))


def _format_cell(cell: Any) -> str:
    """Excel writes a carriage return as `_x000D_`, and a date as its midnight."""
    from openpyxl.utils.escape import unescape

    text = "" if cell.value is None else str(cell.value)
    return text.removesuffix(" 00:00:00") if cell.is_date else unescape(text)
