"""Validates character spans, and recounts offsets that are in other units."""

import bisect
import re
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import regex

from twoiner_seqio.corpus.documents import Entity, Span
from twoiner_seqio.corpus.readers.records import InvalidRecordError

OffsetUnit = Literal["characters", "UTF-16 units"]
_ASTRAL = re.compile("[\U00010000-\U0010ffff]")
_INSIDE_WORD = regex.compile(
    r"[[\p{L}\p{M}\p{N}]--[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]]{2}", regex.VERSION1
)


class Annotation(NamedTuple):
    """A span as the file gives it, not yet validated."""

    fragments: Sequence[Sequence[Any]]
    label: Any
    quote: Any = None
    score: Any = None


def parse_integer(value: Any) -> int:
    """Spreadsheets and data frames also write 7 as "7" and 7.0."""
    try:
        if not isinstance(value, bool) and float(value).is_integer():
            return int(float(value))
    except (TypeError, ValueError, OverflowError):
        pass
    raise InvalidRecordError(f"the offset {value!r} is not an integer")


def build_entities(
    text: str, annotations: Sequence[Annotation], default_unit: OffsetUnit | None = "characters"
) -> list[Entity]:
    """Counts offsets in the unit that fits the quotes, or else the word boundaries.

    `default_unit` is the unit that the format specifies, if any. It breaks ties.
    """
    spans = [
        sorted((parse_integer(a), parse_integer(b)) for a, b in x.fragments) for x in annotations
    ]
    candidates, first_error = {}, None
    for unit, recounted in _recount_spans(text, spans).items():
        try:
            pairs = list(zip(recounted, annotations, strict=True))
            candidates[unit] = ([build_entity(text, *pair) for pair in pairs], pairs)
        except InvalidRecordError as error:
            first_error = first_error or error
    if not candidates:
        raise InvalidRecordError(first_error)
    if len(candidates) == 1:
        return next(iter(candidates.values()))[0]
    costs = {unit: _count_misfits(text, pairs) for unit, (_, pairs) in candidates.items()}
    min_cost = min(costs.values())
    best = {unit: candidates[unit][0] for unit in costs if costs[unit] == min_cost}
    if default_unit is not None and default_unit in best:
        return best[default_unit]
    first, *others = best.values()
    if all(other == first for other in others) and (not min_cost[1] or "characters" in best):
        return first
    alternatives = " or ".join(
        f"{unit} ({', '.join(repr(e.mention(text)) for e in entities[:3])})"
        for unit, (entities, _) in candidates.items()
    )
    raise InvalidRecordError(
        f'the offsets may count {alternatives}. Give each span its mention as "text"'
    )


def _recount_spans(text: str, spans: list[list[Span]]) -> dict[str, list[list[Span]]]:
    """The character offsets under each unit that differs from characters in `text`."""
    by_unit = {"characters": spans}
    astral = [(m.start(), 1) for m in _ASTRAL.finditer(text)] if spans else []
    line_ends = [(m.start(), -1) for m in re.finditer("\r\n", text)] if "\r" in text else []
    for unit, extra_widths, applies in (
        ("UTF-16 units", astral, astral),
        ("CRLF as one character", line_ends, line_ends),
        ("UTF-16 units with CRLF as one", astral + line_ends, astral and line_ends),
    ):
        if applies:
            starts, shifts = [], [0]
            for index, extra_width in sorted(extra_widths):
                starts.append(index + shifts[-1])
                shifts.append(shifts[-1] + extra_width)
            by_unit[unit] = [
                [
                    (
                        a - shifts[bisect.bisect_left(starts, a)],
                        b - shifts[bisect.bisect_left(starts, b)],
                    )
                    for a, b in fragments
                ]
                for fragments in spans
            ]
    return by_unit


def splits_word(text: str, offset: int) -> bool:
    return bool(offset and _INSIDE_WORD.match(text[offset - 1 : offset + 1]))


def _count_misfits(text: str, pairs: Sequence[tuple[list[Span], Annotation]]) -> tuple[int, ...]:
    """Inexact quotes, edges inside a word, and edges on white space, in order of weight."""
    inexact_count = split_count = space_count = 0
    for spans, annotation in pairs:
        mention = " ".join(text[start:end] for start, end in spans)
        if isinstance(annotation.quote, str) and mention.split() == annotation.quote.split():
            continue
        inexact_count += isinstance(annotation.quote, str)
        split_count += sum(splits_word(text, offset) for span in spans for offset in span)
        space_count += mention != mention.strip()
    return inexact_count, split_count, space_count


def build_entity(text: str, spans: Sequence[Span], annotation: Annotation) -> Entity:
    """Validates `spans`, the annotation's character offsets, and trims space at their edges."""

    def build_error(message: str) -> InvalidRecordError:
        offsets = ", ".join(f"{start}-{end}" for start, end in annotation.fragments)
        return InvalidRecordError(f"the span {offsets} {message}")

    _, label, quote, score = annotation
    if not isinstance(label, str) or not label.strip():
        raise build_error(f"needs a label name, not {label!r}")
    if isinstance(quote, str):
        mention = " ".join(text[start:end] for start, end in spans)
        if not matches_quote(mention, quote):
            raise build_error(f"is {mention!r} in the text, but {quote!r} in the label")
    trimmed: list[Span] = []
    for start, end in spans:
        if not 0 <= start < end <= len(text):
            raise build_error(f"is not a range within the text's {len(text)} characters")
        part = text[start:end]
        if part.isspace():
            raise build_error("holds only white space")
        start, end = end - len(part.lstrip()), start + len(part.rstrip())
        if trimmed and not text[trimmed[-1][1] : start].strip():  # Adjacent fragments are one.
            start, previous_end = trimmed.pop()
            end = max(end, previous_end)
        trimmed.append((start, end))
    return Entity(tuple(trimmed), label.strip(), score if isinstance(score, int | float) else None)


def matches_quote(mention: str, quote: str) -> bool:
    """Compares letters and digits only, since exports escape or drop the rest."""
    return mention == quote or list(filter(str.isalnum, mention)) in (
        list(filter(str.isalnum, form)) for form in (quote, quote.replace("\\n", ""))
    )
