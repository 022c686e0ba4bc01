"""Finds the word, tag and sentence columns of a file with a word on each row."""

import collections
import dataclasses
import itertools
import re
from collections.abc import Mapping, Sequence

from twoiner_seqio.corpus.readers.records import NumberedCells, Source
from twoiner_seqio.corpus.tags import OUTSIDE, has_prefix, is_tag
from twoiner_seqio.errors import UserError

MISC_TAG = re.compile(r"(?:^|\|)(?:ner?|name)=([^|]+)", re.IGNORECASE)
_WORD_NAMES = ("word", "token", "form", "words", "tokens", "text", "orth")
_TAG_NAMES = (
    *("ner", "nertag", "nertags", "ne", "necoarselit", "namedentity", "iob", "bio", "biotag"),
    *("entity", "tag", "tags", "label", "labels"),
)
_GROUP_NAME = re.compile(r"(sent|sentence|doc|document)(id|idx|index|no|nr|num|number)?")
_CHUNK_LABELS = {"NP", "VP", "PP"}


@dataclasses.dataclass(frozen=True)
class ColumnLayout:
    width: int
    word: int
    tag: int
    groups: tuple[int, ...] = ()  # A change in any of these columns ends a sentence.
    has_sentence_ids: bool = False  # If so, a blank row does not end one.
    tag_in_misc: bool = False


def is_blank(cells: Sequence[str]) -> bool:
    return not "".join(cells).strip()


def uses_prefixes(tag_counts: Mapping[str, int]) -> bool:
    prefixed_count = sum(n for tag, n in tag_counts.items() if has_prefix(tag))
    return prefixed_count > sum(
        n for tag, n in tag_counts.items() if not is_tag(tag) and tag not in OUTSIDE
    )


def _transpose_rows(
    rows: Sequence[NumberedCells], width: int | None = None
) -> list[tuple[str, ...]]:
    """The columns of the rows that have `width` cells, if most rows do."""
    filled = [c for _, c in rows if not is_blank(c) and c[0] != "#" and c[0][:2] != "# "]
    widths = [len(c) if c[-1] else max(i for i, cell in enumerate(c) if cell) + 1 for c in filled]
    if width is None:
        width = collections.Counter(widths).most_common(1)[0][0] if widths else 0
        matching = [c[:width] for c, n in zip(filled, widths, strict=True) if n == width]
    else:
        matching = [c[:width] for c, n in zip(filled, widths, strict=True) if n <= width <= len(c)]
    return list(zip(*matching, strict=True)) if 2 * len(matching) >= len(filled) else []


def find_headed_layout(
    header: Sequence[str], body: Sequence[NumberedCells], source: Source
) -> ColumnLayout | None:
    """None unless `header` names a column of words, and another column holds their tags."""

    def normalize_name(name: str) -> str:
        return re.sub(r"^\w+:|[\W_]", "", name.lower())

    names = [normalize_name(cell) for cell in header]

    def find_columns(override: str | None, defaults: Sequence[str]) -> list[int]:
        expected = [normalize_name(override)] if override else defaults
        return [names.index(name) for name in expected if name in names]

    options = source.options
    word_columns = find_columns(options.text_column, _WORD_NAMES)
    if not word_columns or not (columns := _transpose_rows(body, len(header))):
        return None
    word = word_columns[0]
    phrase_count = sum(" " in cell or cell[:2] in ("['", '["') for cell in columns[word])
    if 2 * phrase_count >= len(columns[word]):
        return None
    named = [
        index
        for index in find_columns(options.label_column, _TAG_NAMES)
        if any(is_tag(cell) or cell.isdecimal() for cell in columns[index])
    ]
    groups = tuple(index for index, name in enumerate(names) if _GROUP_NAME.fullmatch(name))
    has_sentence_ids = any(names[index].startswith("sent") for index in groups)
    if not named and "misc" in names and any(map(MISC_TAG.search, columns[names.index("misc")])):
        return ColumnLayout(len(header), word, names.index("misc"), groups, has_sentence_ids, True)
    if not named and not options.label_column and names[word] != "text":
        named = [i for i, cells in enumerate(columns) if i != word and _holds_tags(cells)]
    tag = _select_tag_column(named, columns, header, source)
    return None if tag is None else ColumnLayout(len(header), word, tag, groups, has_sentence_ids)


def find_headless_layout(rows: Sequence[NumberedCells], source: Source) -> ColumnLayout | None:
    """Finds the tags by their form, and takes the first other column that is not a counter."""
    columns = _transpose_rows(rows)
    width, options = len(columns), source.options
    overrides = {str(index + 1): index for index in range(width)}
    if width < 2 or any(
        name and name not in overrides for name in (options.text_column, options.label_column)
    ):
        return None
    tag = overrides.get(options.label_column or "")
    if tag is None:
        if width == 10 and any(map(MISC_TAG.search, columns[9])):
            return ColumnLayout(width, 1, 9, tag_in_misc=True)
        tagged = [index for index, cells in enumerate(columns) if _holds_tags(cells)]
        if (tag := _select_tag_column(tagged, columns, list(overrides), source)) is None:
            return None
    others = [index for index in range(width) if index != tag]
    counters = [
        i for i in others if all(re.fullmatch(r"\d+([-.]\d+)?|", cell) for cell in columns[i])
    ]
    if len(counters) == len(others) > 1 and not options.text_column:
        return None  # There are only ids, and no words.
    word = overrides.get(
        options.text_column or "", next((i for i in others if i not in counters), others[0])
    )
    groups = tuple(index for index in counters if index < word and _mostly_repeats(columns[index]))
    return ColumnLayout(width, word, tag, groups, bool(groups))


def _holds_tags(cells: Sequence[str]) -> bool:
    if len(cells) < 2:
        return False
    if "O" not in cells:
        return all(map(has_prefix, cells)) and any(c[0] in "BI" and c[2].isupper() for c in cells)
    return sum(map(is_tag, cells)) >= len(cells) / 4


def _select_tag_column(
    candidates: Sequence[int],
    columns: Sequence[Sequence[str]],
    names: Sequence[str],
    source: Source,
) -> int | None:
    """Passes over syntactic chunks and columns with no entity. Two entity columns are an error."""
    unchunked = [
        i for i in candidates if not _CHUNK_LABELS & {c[2:] for c in columns[i]}
    ] or candidates[-1:]
    filled = [index for index in unchunked if set(columns[index]) - OUTSIDE]
    prefixed = [index for index in filled if uses_prefixes(collections.Counter(columns[index]))]
    best = prefixed or filled or unchunked
    if other := next((i for i in prefixed if columns[i] != columns[best[0]]), None):
        raise UserError(
            f"{source.name}:1: columns {names[best[0]]} and {names[other]} both hold tags. Choose "
            "one with --label-column."
        )
    return max(best, key=lambda index: sum(map(is_tag, columns[index])), default=None)


def _mostly_repeats(cells: Sequence[str]) -> bool:
    """True of sentence numbers, and not of word numbers."""
    return 2 * sum(b in ("", a) for a, b in itertools.pairwise(cells)) >= len(cells)
