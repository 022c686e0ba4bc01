"""Finds words, the units that a mention is made of, and sentence boundaries in raw text."""

import itertools
from collections.abc import Iterator, Sequence

import regex
import sentencex

from twoiner_seqio.corpus.documents import Span

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_LETTER = rf"[[\p{{L}}\p{{N}}]--[{_UNSPACED}]]"
# A run of letters and digits, or any other one visible character. `1.5` and `10,000` stay whole.
# The bound on a run keeps a pasted hash or data blob from outgrowing a window.
_WORD = regex.compile(
    rf"{_LETTER}(?:{_LETTER}|\p{{M}}|\xad(?={_LETTER})|(?<=\d)[.,](?=\d)){{0,47}}"
    r"|[^\s\p{Cc}\p{Cf}](?:[\p{M}\p{Emoji_Modifier}]|\u200d\p{Extended_Pictographic}){0,15}",
    regex.VERSION1,
)
# The segmenter never splits inside quotation marks or brackets, however many sentences they hold.
_MASKED = regex.compile(r"""[\s"\p{Pi}\p{Pf}\p{Ps}\p{Pe}\p{Cs}]|\B'|'\B""")
_OPENING_MARKS = regex.compile(r"""(?r)(?<=\s)["'\p{Pi}\p{Ps}]*+|[\p{Pi}\p{Ps}]*+""")
_PUNCTUATION_BREAK = regex.compile(r"[.!?。！？।؟…][^\p{L}\p{N}]*+[\p{L}\p{N}]")
_LAST_WORD = regex.compile(r"(?r)(?P<word>\p{L}*+)(?P<space>\s?)(?P<mark>[^\s\w]++)\s*+")
_MAX_ABBREVIATION_LENGTH, _MIN_ORDINARY_WORD_LENGTH = 6, 4

_LINE = regex.compile(r"[^\n\r\v\f\x85\u2028\u2029]++")
_LIST_MARKER = regex.compile(r"(?:[-–—*+•·‣◦▪●○■□>#]++|\(?\d{1,2}[.)]|\(?[a-z]\))\s")
_FINAL_PUNCTUATION = regex.compile(r"(?r)[.!?][\"'\p{Pf}\p{Pe}]*+")
_MIN_WRAP_WIDTH = 30
_FULL_LINE_FRACTION = 0.85  # Proportional fonts wrap at uneven character counts.


def find_words(text: str) -> list[Span]:
    return [match.span() for match in _WORD.finditer(text)]


def find_line_boundaries(text: str) -> dict[int, bool]:
    """The offset of each line that does not continue a wrapped one, and whether it still might."""
    boundaries = {}
    for paragraph in _split_paragraphs(text):
        boundaries[paragraph[0][0]] = False
        lines = [text[start:end] for start, end in paragraph]
        width = max(map(len, lines))
        # A line was wrapped only if the next word did not fit on it.
        fills = [(len(a) + 1 + len(b.split()[0])) / width for a, b in itertools.pairwise(lines)]
        is_wide, is_prose = width >= _MIN_WRAP_WIDTH, _is_prose(lines)
        is_capitalized_list = len(lines) > 2 and not any(line[0].islower() for line in lines)
        may_be_wrapped = is_prose or (is_wide and not is_capitalized_list and min([2, *fills]) > 1)
        for (start, _), line, fill in zip(paragraph[1:], lines, fills, strict=False):
            is_full = fill > _FULL_LINE_FRACTION and " " in line
            if not (is_full and is_prose and is_wide):
                boundaries[start] = is_full and may_be_wrapped
    return boundaries


def find_sentence_boundaries(text: str) -> dict[int, bool]:
    """The offset of each sentence after the first, and whether a name might cross it."""
    if not _PUNCTUATION_BREAK.search(text):
        return {}
    boundaries = {}
    sentences = sentencex.get_sentence_boundaries("en", _MASKED.sub(" ", text))
    for previous, sentence in itertools.pairwise(sentences):
        first_letter = sentence["text"][:1]
        start = sentence["start_index"]
        start = _OPENING_MARKS.match(text, 0, start).start()
        ending = _LAST_WORD.match(previous["text"])
        if ending is None or not ending["mark"].isascii():
            boundaries[start] = False
        elif ending["space"]:  # Pre-tokenized text also has `E . coli` and `0 . 05`.
            boundaries |= {start: True} if first_letter.isupper() else {}
        else:
            word = ending["word"]
            is_ordinary = word.islower() and len(word) >= _MIN_ORDINARY_WORD_LENGTH
            is_long = len(word) > _MAX_ABBREVIATION_LENGTH and ending["mark"] == "."
            if is_long or not word or not first_letter.isdigit():  # Not as in `Tues. 3 May`.
                boundaries[start] = not (is_long or (is_ordinary and first_letter.isupper()))
    return boundaries


def _split_paragraphs(text: str) -> Iterator[list[Span]]:
    """Each paragraph's lines, without their indentation. A list item is a paragraph."""
    paragraph: list[Span] = []
    for match in _LINE.finditer(text):
        if not (line := match[0].strip()):
            continue
        start = match.end() - len(match[0].lstrip())
        if paragraph and (
            _LIST_MARKER.match(line) or len(f"{text[paragraph[-1][1] : start]}.".splitlines()) > 2
        ):
            yield paragraph
            paragraph = []
        paragraph.append((start, start + len(line)))
    if paragraph:
        yield paragraph


def _is_prose(lines: Sequence[str]) -> bool:
    """Whether sentences run on from one line to the next."""
    *inner, last = (bool(_FINAL_PUNCTUATION.match(line)) for line in lines)
    continues_in_lower_case = lines[0][0].isupper() and any(line[0].islower() for line in lines)
    return continues_in_lower_case or (last and 2 * sum(inner) < len(lines))
