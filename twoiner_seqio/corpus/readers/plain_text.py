"""Plain text: a document for each line, each paragraph, or the whole file."""

import itertools
import operator
import re
from collections.abc import Iterator, Sequence

from twoiner_seqio.corpus.documents import Document
from twoiner_seqio.corpus.readers.records import Lines, Record, Source
from twoiner_seqio.errors import UserError

_SENTENCE_END = re.compile(r"""[.!?][ "'”’)\]]*$""")
_FULL_STOP = re.compile(r"""(?<!\.\w)\.[ "'”’)\]]*$""")  # Not that of p.m.
_INCOMPLETE_END = re.compile(r"(,| (an?|the|of|and|or|but|its|their|than|which|whose))$")
_WRAP_WIDTHS = range(30, 133)
_MIN_WRAP_SCORE = 6


def read_lines(lines: Lines, source: Source) -> Iterator[Record]:
    for line_number, line in lines:
        yield Record(f"{source.name}:{line_number}", Document(line.rstrip("\r\n")), labelled=False)


def read_paragraphs(lines: Lines, source: Source) -> Iterator[Record]:
    for has_text, group in itertools.groupby(lines, lambda numbered: bool(numbered[1].strip())):
        if has_text:
            line_numbers, texts = zip(*group, strict=True)
            document = Document("".join(texts).rstrip("\r\n"))
            yield Record(f"{source.name}:{line_numbers[0]}", document, labelled=False)


def read_document(lines: Lines, source: Source) -> Iterator[Record]:
    yield Record(f"{source.name}:1", Document("".join(line for _, line in lines)), labelled=False)


def check_not_wrapped(head: Sequence[tuple[int, str]], name: str) -> None:
    """Raises if lines stop in mid-sentence because the next word did not fit."""
    texts = [line.rstrip() for _, line in head]
    lengths = sorted(len(text) for text in texts if text) or [0]
    # An address or a table may overrun the margin.
    width = max(n for n in lengths if n <= 1.15 * lengths[len(lengths) * 4 // 5])
    scores = list(_score_line_breaks(texts, width))
    if width in _WRAP_WIDTHS and sum(scores) >= _MIN_WRAP_SCORE:
        raise UserError(
            f"{name}:{head[scores.index(max(scores))][0]}: this is either prose wrapped at about "
            f"{width} columns, or a text on each line. Pass --format paragraphs or --format "
            "document for prose, or --format lines."
        )


def _score_line_breaks(texts: Sequence[str], width: int) -> Iterator[int]:
    """The evidence, roughly in log odds, that wrapping at `width` ended each line."""
    is_punctuated = any(map(_FULL_STOP.search, texts))  # Queries and titles are not.
    is_cased = False
    for previous, text, following in zip(["", *texts], texts, texts[1:], strict=False):
        if not previous:
            is_cased = next(filter(str.isalpha, text), "").isupper()
        words, next_words = text.split(), following.split()
        if not words or not next_words:
            yield 0
            continue
        joined_length = len(text) + 1 + len(next_words[0])
        is_full, is_nearly_full = joined_length > width, joined_length > 0.85 * width
        if _SENTENCE_END.search(text) or _share_template(words, next_words):
            yield 0 if is_full else -1
        elif _INCOMPLETE_END.search(text) or (is_cased and next_words[0].islower()):
            yield 3 + 3 * is_punctuated if is_full else 3 * is_punctuated if is_nearly_full else -1
        elif is_full:
            yield 1 + is_punctuated + next_words[0].islower()
        else:
            yield -1 if following[0].isspace() else -3  # An indent may start a paragraph.


def _share_template(words: Sequence[str], other_words: Sequence[str]) -> bool:
    """Generated lines have equal lengths too, and equal words at equal indices."""
    return 3 * sum(map(operator.eq, words, other_words)) > len(words)
