"""Files with a word on each row: CoNLL and its relatives, CoNLL-U Plus, and token-per-row CSV."""

import collections
import re
from collections.abc import Iterable, Iterator, Sequence

from twoiner_seqio.corpus.readers.column_layout import (
    MISC_TAG,
    ColumnLayout,
    is_blank,
    uses_prefixes,
)
from twoiner_seqio.corpus.readers.records import NumberedCells, Record
from twoiner_seqio.corpus.readers.tokenized import build_tagged_record
from twoiner_seqio.corpus.tags import OUTSIDE, has_prefix, is_tag


def read_columns(
    rows: Iterable[NumberedCells], layout: ColumnLayout, sample: Sequence[NumberedCells], name: str
) -> Iterator[Record]:
    """`sample`, the first rows, shows whether tags are prefixed, and which bare ones are in use."""
    tag_counts = collections.Counter(
        cells[layout.tag]
        for _, cells in sample
        if len(cells) >= layout.width and cells[0][:1] != "#"
    )
    prefixed = uses_prefixes(tag_counts)
    for sentence in _group_sentences(rows, layout, set(tag_counts) - OUTSIDE):
        words, tags, errors = [], [], []
        for line_number, cells in sentence:
            if error_message := _check_row(cells, layout, prefixed):
                errors.append(f"{name}:{line_number}: {error_message}")
            else:
                words.append(cells[layout.word])
                tags.append(_get_tag(cells, layout))
        origin = f"{name}:{sentence[0][0]}"
        yield (
            Record(origin, None, errors=tuple(errors))
            if errors
            else build_tagged_record(words, tags, origin)
        )


def _group_sentences(
    rows: Iterable[NumberedCells], layout: ColumnLayout, known_tags: set[str]
) -> Iterator[list[NumberedCells]]:
    """The rows of each sentence, without comments, and without empty cells past the last column."""
    sentence: list[NumberedCells] = []
    group_ids: dict[int, str] = {}
    width = layout.width
    for line_number, cells in rows:
        if len(cells) > width:
            if not any(cells[width:]):
                cells = cells[:width]
            elif cells[1:3] == ["-X-", "_"] and has_prefix(cells[3]):  # Label Studio's CoNLL.
                cells = [*cells[:3], " ".join(cells[3:])]
        is_complete, is_gap = len(cells) == width, is_blank(cells) or "-DOCSTART-" in cells[:2]
        if cells[0][:1] == "#" and re.match(r"#( |$)" if sentence else "#", cells[0]):
            tag = cells[layout.tag] if is_complete else ""
            if not is_tag(tag) and tag not in known_tags:
                continue
        if layout.word == 1 and not layout.groups and re.fullmatch(r"\d+[-.]\d+", cells[0]):
            continue  # CoNLL-U's multiword tokens and empty nodes are not words of the text.
        ends_sentence = is_gap and not layout.has_sentence_ids
        for index in layout.groups if is_complete else ():
            if cells[index] not in ("", group_ids.get(index)):
                group_ids[index], ends_sentence = cells[index], True
        if ends_sentence and sentence:
            yield sentence
            sentence = []
        if not is_gap:
            sentence.append((line_number, cells))
    if sentence:
        yield sentence


def _get_tag(cells: Sequence[str], layout: ColumnLayout) -> str:
    if not layout.tag_in_misc:
        return cells[layout.tag]
    return match[1] if (match := MISC_TAG.search(cells[layout.tag])) else "O"


def _check_row(cells: Sequence[str], layout: ColumnLayout, prefixed: bool) -> str | None:
    if len(cells) != layout.width:
        return f"the row has {len(cells)} column(s), and the others have {layout.width}"
    if "\n" in cells[layout.word] and cells[layout.word].strip():
        return 'a quotation mark is not closed on this line. Write the word " as """"'
    tag = _get_tag(cells, layout)
    if tag.isdecimal() and not (tag == "0" and prefixed):
        return f"the tag {tag} is a number; write its name, such as B-PER"
    if tag in ("", "B-", "I-") or (prefixed and tag not in OUTSIDE and not is_tag(tag)):
        return f"{tag!r} is not a tag such as O, B-PER or I-PER"
    return None
