"""Chooses a reader from --format, the file's extension, or a format's signature."""

import functools
import itertools
import re
from collections.abc import Callable, Iterable, Iterator

from twoiner_seqio.corpus.readers import atis, json_files, plain_text, standoff, tables, webanno
from twoiner_seqio.corpus.readers.delimited import SAMPLE_LINES
from twoiner_seqio.corpus.readers.formats import FORMAT_BY_EXTENSION
from twoiner_seqio.corpus.readers.in_memory import read_objects
from twoiner_seqio.corpus.readers.parquet import read_parquet
from twoiner_seqio.corpus.readers.records import Lines, Record, Source
from twoiner_seqio.corpus.readers.spacy_formats import load_doc_bin
from twoiner_seqio.corpus.readers.xlsx import read_xlsx
from twoiner_seqio.corpus.tags import has_prefix
from twoiner_seqio.errors import UserError

TEXT_READERS: dict[str, Callable[[Lines, Source], Iterable[Record]]] = {
    "lines": plain_text.read_lines,
    "paragraphs": plain_text.read_paragraphs,
    "document": plain_text.read_document,
    "json": json_files.read_json,
    "csv": functools.partial(tables.read_table, separators=",;\t| "),
    "tsv": tables.read_table,
    "conll": functools.partial(tables.read_table, separators="\t |,;"),
    "atis": atis.read_atis,
    "pubtator": standoff.read_pubtator,
    "webanno": webanno.read_webanno,
}
BINARY_READERS: dict[str, Callable[[bytes, Source], Iterable[Record]]] = {
    "parquet": read_parquet,
    "xlsx": read_xlsx,
    "spacy": lambda content, source: read_objects(load_doc_bin(content, source.name), source),
}
_PIPE_SAMPLE_LINES = 50


def read_text_stream(
    lines: Lines, source: Source, extension: str, streaming: bool, is_document: bool
) -> Iterable[Record]:
    """With `streaming`, plain text is known by its first line, so that a pipe never blocks.

    With `is_document`, plain text is one record.
    """
    if source.options.format:
        return TEXT_READERS[source.options.format](lines, source)
    rest, head = iter(lines), []
    for numbered_line in rest:
        head.append(numbered_line)
        if numbered_line[1].strip():
            break
    first_line = head[-1][1] if head else ""
    format_name = FORMAT_BY_EXTENSION.get(extension)
    if format_name != "json":
        format_name = _match_signature(first_line) or format_name
    if not format_name and extension != ".txt" and first_line.strip().strip('"').lower() == "text":
        format_name = "csv"
    if format_name:
        return TEXT_READERS[format_name](itertools.chain(head, rest), source)
    if streaming and not _starts_table(first_line, source):
        return plain_text.read_lines(_check_pipe(itertools.chain(head, rest), source), source)
    head += itertools.islice(rest, SAMPLE_LINES)
    if extension in (".yml", ".yaml") and any(line.startswith("nlu:") for _, line in head):
        raise UserError(
            f"{source.name}:1: nlu holds Rasa examples, which are not supported. Convert the file "
            "to a format in docs/formats.md."
        )
    is_declared = (
        bool(source.options.text_column or source.options.label_column) and extension != ".txt"
    )
    if records := tables.find_table(head, rest, source, is_declared=is_declared):
        return records
    if is_document:
        return plain_text.read_document(itertools.chain(head, rest), source)
    plain_text.check_not_wrapped(head, source.name)
    return plain_text.read_lines(itertools.chain(head, rest), source)


def _match_signature(first_line: str) -> str | None:
    if first_line.startswith(webanno.SIGNATURE):
        return "webanno"
    if json_files.has_json_signature(first_line):
        return "json"
    if standoff.PUBTATOR_TITLE.match(first_line):
        return "pubtator"
    if first_line.startswith("-DOCSTART-"):
        return "conll"
    return "atis" if atis.is_tagged_sentence(first_line) else None


def _starts_table(line: str, source: Source) -> bool:
    """Whether a pipe's first line is a CoNLL comment, a header, or a word with its tag."""
    cells = [cell.strip('"') for cell in re.split(r"[\t,;|]", line.strip())]
    words = cells if len(cells) > 1 else line.split()
    is_compact = not any(cell.startswith(" ") for cell in cells)
    tags = words if "\t" in line else (words[0], words[-1]) if 1 < len(words) <= 4 else ()
    return (
        bool(re.match(r"#\s*[\w. ]+=|# newdoc", line))
        or any(tag == "O" or has_prefix(tag) for tag in tags)
        or (is_compact and tables.is_text_header(cells, source))
        or (is_compact and len(cells) > 1 and bool({"word", "token"} & set(map(str.lower, cells))))
    )


def _check_pipe(lines: Iterator[tuple[int, str]], source: Source) -> Lines:
    """Passes each line on at once, and checks for wrapped prose when enough have arrived."""
    head = []
    for numbered_line in itertools.islice(lines, _PIPE_SAMPLE_LINES):
        head.append(numbered_line)
        yield numbered_line
    plain_text.check_not_wrapped(head, source.name)
    yield from lines
