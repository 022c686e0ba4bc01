"""Opens a file, a directory or standard input, and passes it to its reader."""

import contextlib
import dataclasses
import functools
import io
import logging
import re
import sys
from collections.abc import Iterator
from typing import IO, Any

from etils import epath

from twoiner_seqio.corpus.readers.detection import BINARY_READERS, read_text_stream
from twoiner_seqio.corpus.readers.formats import FORMAT_BY_EXTENSION
from twoiner_seqio.corpus.readers.records import Lines, ReadOptions, Record, Source
from twoiner_seqio.corpus.readers.standoff import read_brat
from twoiner_seqio.corpus.readers.tag_names import load_tag_names
from twoiner_seqio.errors import UserError

_NOT_TEXT = re.compile("[\0\udc80-\udcff]")
_log = logging.getLogger(__name__)


def read_file(
    path: epath.Path | None,
    name: str,
    options: ReadOptions,
    streaming: bool = False,
    is_document: bool = False,
) -> Iterator[Record]:
    """`path` is None for standard input."""
    extension = path.suffix.lower() if path else ""
    format_name = options.format or FORMAT_BY_EXTENSION.get(extension)
    load_names = functools.cache(lambda: load_tag_names(path))
    source = Source(name, options, lambda _: load_names())
    if format_name == "brat" or (not format_name and path and _has_annotations(path)):
        if path is None:
            raise UserError("brat is a pair of files, so it cannot be read from standard input.")
        yield _read_brat_pair(path.with_suffix(".ann"))
    elif format_name in BINARY_READERS:
        yield from BINARY_READERS[format_name](
            path.read_bytes() if path else sys.stdin.buffer.read(), source
        )
    else:
        with _open_lines(path, name) as lines:
            yield from read_text_stream(lines, source, extension, streaming, is_document)


def read_directory(directory: epath.Path, options: ReadOptions) -> Iterator[Record]:
    """A file of plain text is one document. Any other gives its records. All get a `path`."""
    paths = list(_list_files(directory))
    is_brat = any(path.suffix == ".ann" for path in paths)
    skipped = {
        p for p in paths if p.name.startswith(".") or (is_brat and p.suffix not in (".txt", ".ann"))
    }
    if skipped:
        _log.warning("Skipping hidden and non-brat files: %s", ", ".join(sorted(map(str, skipped))))
    for path in paths:
        if path in skipped or _has_annotations(path):
            continue
        format_name = FORMAT_BY_EXTENSION.get(path.suffix.lower())
        try:
            for record in read_file(path, str(path), options, is_document=True):
                if document := record.document:
                    text_path = path.with_suffix(".txt") if format_name == "brat" else path
                    fields = {"path": str(text_path), **document.fields}
                    record = dataclasses.replace(
                        record, document=dataclasses.replace(document, fields=fields)
                    )
                yield record
        except UserError as error:
            yield Record(f"{path}:1", None, errors=(str(error),))


def _list_files(directory: epath.Path) -> Iterator[epath.Path]:
    for path in sorted(directory.iterdir(), key=str):
        if path.is_dir() and not path.name.startswith("."):
            yield from _list_files(path)
        else:
            yield path


def _has_annotations(path: epath.Path) -> bool:
    return path.suffix == ".txt" and path.with_suffix(".ann").exists()


def _read_brat_pair(annotation_path: epath.Path) -> Record:
    text_path, name = annotation_path.with_suffix(".txt"), str(annotation_path)
    for path in (text_path, annotation_path):
        if not path.exists():
            raise UserError(f"{name}:1: brat needs {path.name}, which does not exist.")
    with (
        _open_lines(text_path, str(text_path)) as text_lines,
        _open_lines(annotation_path, name) as lines,
    ):
        return read_brat("".join(line for _, line in text_lines), lines, name, annotation_path.stem)


@contextlib.contextmanager
def _open_lines(path: epath.Path | None, name: str) -> Iterator[Lines]:
    def enumerate_lines(stream: IO[str]) -> Lines:
        for line_number, line in enumerate(stream, 1):
            if _NOT_TEXT.search(line):
                raise UserError(
                    f"{name}:{line_number}: this is not UTF-8 text. Save the file as UTF-8, or "
                    "name its format with --format."
                )
            yield line_number, line

    with contextlib.ExitStack() as stack:
        raw: IO[Any]
        if path is None:  # Unbuffered, so that a thread blocked on it holds no lock at exit.
            raw = stack.enter_context(open(sys.stdin.fileno(), "rb", buffering=0, closefd=False))
        elif "://" in str(path):  # A bucket's file objects cannot be wrapped.
            raw = io.BytesIO(path.read_bytes())
        else:
            raw = stack.enter_context(path.open("rb"))
        yield enumerate_lines(
            io.TextIOWrapper(raw, "utf-8-sig", errors="surrogateescape", newline="")
        )
