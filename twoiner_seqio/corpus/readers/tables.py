"""Tables: finds the separator and the header, then reads a word or a text on each row."""

import collections
import itertools
import logging
import re
from collections.abc import Iterable, Iterator, Sequence

from twoiner_seqio.corpus.readers import label_studio
from twoiner_seqio.corpus.readers.column_layout import (
    ColumnLayout,
    find_headed_layout,
    find_headless_layout,
    is_blank,
    uses_prefixes,
)
from twoiner_seqio.corpus.readers.columns import read_columns
from twoiner_seqio.corpus.readers.delimited import SAMPLE_LINES, is_quoted, sample_rows, split_rows
from twoiner_seqio.corpus.readers.exports import read_export
from twoiner_seqio.corpus.readers.fields import (
    SPAN_KEYS,
    TAG_KEYS,
    TEXT_KEYS,
    WORD_KEYS,
    normalize_key,
)
from twoiner_seqio.corpus.readers.records import (
    Lines,
    NumberedCells,
    Record,
    Source,
    build_invalid_record,
)
from twoiner_seqio.corpus.tags import OUTSIDE, has_prefix, is_tag
from twoiner_seqio.errors import UserError

_MAX_TITLE_ROWS = 10
_MIN_BARE_TAG_ROWS = 20
_GLOBAL_COLUMNS = re.compile(r"#\s*global\.columns\s*=(.*)")
_log = logging.getLogger(__name__)


def build_header_error(source: Source) -> UserError:
    return UserError(
        f"{source.name}:1: no column is headed {source.options.text_column or 'text'}, and none "
        "holds tags such as O and B-PER (names, not numbers). Name the columns with --text-column "
        "and --label-column, or pass --format lines for a text on each line."
    )


def read_table(lines: Lines, source: Source, separators: str = "\t,;| ") -> Iterator[Record]:
    """Reads a file that its extension or --format declares to be a table."""
    lines = iter(lines)
    head = list(itertools.islice(lines, SAMPLE_LINES))
    if records := find_table(head, lines, source, separators, is_declared=True):
        return records
    if is_blank([line for _, line in head]):
        return iter(())
    raise build_header_error(source)


def find_table(
    head: Sequence[tuple[int, str]],
    rest: Lines,
    source: Source,
    separators: str = "\t,;| ",
    is_declared: bool = False,
) -> Iterator[Record] | None:
    """None, with `rest` unread, if `head` has no header and no column of tags."""
    present = [s for s in separators if any(s in line for _, line in head)]
    # A table of one column has no separator, so it is tried last.
    for separator, min_width in [*((s, 2) for s in present), *([("\t", 1)] if is_declared else [])]:
        quoted = is_quoted(head, separator) or (min_width == 1 and separators[0] == ",")
        sample, _ = sample_rows(head, separator, quoted)
        rows = split_rows(itertools.chain(head, rest), separator, quoted, source.name)
        if records := read_grid(
            sample,
            rows,
            source,
            words_only=separator == " ",
            is_declared=is_declared,
            min_width=min_width,
            may_be_prose=not is_declared and separator != "\t",
        ):
            return records
    return None


def read_grid(
    sample: Sequence[NumberedCells],
    rows: Iterable[NumberedCells],
    source: Source,
    *,
    words_only: bool = False,
    is_declared: bool = True,
    min_width: int = 1,
    may_be_prose: bool = False,
) -> Iterator[Record] | None:
    """Reads `rows`, which start with `sample`. None, with `rows` unread, if they are no table."""
    sample = list(_trim_cells(sample[:SAMPLE_LINES]))
    for index, (_, cells) in enumerate(sample[:_MAX_TITLE_ROWS]):
        if "O" in cells or any(map(has_prefix, cells)):
            break
        declared = _GLOBAL_COLUMNS.match(" ".join(cells))
        body, body_rows = sample[index + 1 :], itertools.islice(rows, index + 1, None)
        layout = find_headed_layout(declared[1].split() if declared else cells, body, source)
        if layout and (not may_be_prose or declared or _has_only_tags(body, layout)):
            return read_columns(_trim_cells(body_rows), layout, body, source.name)
        if (
            not words_only
            and len(cells) >= min_width
            and is_text_header(cells, source)
            and (is_declared or index == 0)
        ):
            return _read_texts(body_rows, cells, source)
    if not (layout := find_headless_layout(sample, source)) or (
        may_be_prose and _is_prose(sample, layout, source)
    ):
        return None
    title_count = _count_title_rows(sample, layout, source.name)
    body_rows = itertools.islice(rows, title_count, None)
    return read_columns(_trim_cells(body_rows), layout, sample[title_count:], source.name)


def is_text_header(cells: Sequence[str], source: Source) -> bool:
    """A header names the text's column, and none of its cells ends like a sentence."""
    names = {normalize_key(cell) for cell in cells}
    if source.options.text_column:
        return normalize_key(source.options.text_column) in names
    is_sentence = len(cells[-1].split()) > 1 and cells[-1].endswith((".", "!", "?"))
    has_extension = source.name.lower().endswith((".csv", ".tsv", ".xlsx"))
    return not names.isdisjoint((*TEXT_KEYS, *WORD_KEYS, "annotation_id")) and (
        has_extension or not is_sentence
    )


def _count_tags(rows: Sequence[NumberedCells], layout: ColumnLayout) -> collections.Counter[str]:
    return collections.Counter(cells[layout.tag] for _, cells in rows if len(cells) >= layout.width)


def _has_only_tags(body: Sequence[NumberedCells], layout: ColumnLayout) -> bool:
    counts = _count_tags(body, layout)
    return (
        layout.tag_in_misc
        or 4 * sum(n for tag, n in counts.items() if is_tag(tag) or tag.isdecimal())
        >= counts.total()
    )


def _is_prose(sample: Sequence[NumberedCells], layout: ColumnLayout, source: Source) -> bool:
    """Whether a column of tags is a coincidence, as in lines that end in `blood group O`."""
    counts = _count_tags(sample, layout)
    if (
        source.options.label_column
        or layout.tag_in_misc
        or ("O" in counts and uses_prefixes(counts))
    ):
        return False
    if "O" not in counts:
        return 0 < layout.tag < layout.width - 1
    if any(len(tag) == 1 and tag not in "BI" for tag in counts.keys() - OUTSIDE):
        return True
    if layout.width > 2 and counts.total() < _MIN_BARE_TAG_ROWS:
        raise UserError(
            f"{source.name}:1: this is either a text on each line, or words with tags in column "
            f"{layout.tag + 1}. Pass --format lines or --format conll."
        )
    return False


def _trim_cells(rows: Iterable[NumberedCells]) -> Iterator[NumberedCells]:
    """For words, tags and headers. A text keeps its spaces, because offsets count them."""
    return ((line_number, [cell.strip(" ") for cell in cells]) for line_number, cells in rows)


def _count_title_rows(sample: Sequence[NumberedCells], layout: ColumnLayout, name: str) -> int:
    """Rows above the data that hold no tag, and are not a word that has lost one."""
    title_count = 0
    for index, (line_number, cells) in enumerate(sample[:_MAX_TITLE_ROWS]):
        if any(map(is_tag, cells)) or layout.tag_in_misc:
            break
        if is_blank(cells) or cells[0].startswith("#"):
            continue
        precedes_blank = index + 1 < len(sample) and is_blank(sample[index + 1][1])
        if len(cells) >= layout.width and (tag := cells[layout.tag]):
            counts = _count_tags(sample, layout)
            is_bare_tag = counts[tag] > 1 or tag.isupper() or not precedes_blank
            if is_bare_tag and not any(t[:2] in ("B-", "I-", "B_", "I_") for t in counts):
                break
        elif len(cells) == 1 and " " not in cells[0] and not precedes_blank:
            break
        _log.warning(
            "%s:%d is taken as a title, and skipped: %s", name, line_number, " ".join(cells).strip()
        )
        title_count = index + 1
    return title_count


def _read_texts(
    rows: Iterable[NumberedCells], header: Sequence[str], source: Source
) -> Iterator[Record]:
    keys: list[str] = []
    named = (source.options.text_column or "text", source.options.label_column or "text")
    for index, key in enumerate(label_studio.normalize_header(header)):
        if key in keys and normalize_key(key) in (
            *map(normalize_key, named),
            *TAG_KEYS,
            *SPAN_KEYS,
        ):
            raise UserError(f"{source.name}:1: two columns are headed {key}. Rename one.")
        keys.append(f"{key}.{index + 1}" if key and key in keys else key)
    for line_number, cells in rows:
        origin = f"{source.name}:{line_number}"
        if is_blank(cells):
            continue
        if any(cells[len(header) :]) or len(cells) < len(header):
            error_message = f"the row has {len(cells)} column(s), and the header has {len(header)}"
            yield build_invalid_record(origin, error_message)
            continue
        fields = {key: cell for key, cell in zip(keys, cells, strict=False) if key}
        if "annotation_id" in fields:
            fields = {key: label_studio.unescape_formula(cell) for key, cell in fields.items()}
        yield from read_export(fields, origin, source)
