"""Splits a document into the tokenized windows that the model reads."""

import bisect
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence

from twoiner_seqio.corpus.documents import Document, Entity, Span, join_words
from twoiner_seqio.corpus.segmentation import (
    find_line_boundaries,
    find_sentence_boundaries,
    find_words,
)
from twoiner_seqio.errors import UserError
from twoiner_seqio.tokenization.vocabulary import UNKNOWN, Tokens, Vocabulary

MAX_DOCUMENT_CHARACTERS = 5_000_000
MIN_WINDOW_TOKENS, MAX_WINDOW_TOKENS = 63, 127


@dataclasses.dataclass(frozen=True)
class Window:
    """A sentence, or one of a long sentence's overlapping parts. Offsets are the document's.

    A window outputs the entities that start in its `output_span`; those spans partition the text.
    A bridging window covers a doubtful sentence boundary. Its `output_span` is the empty span at
    that boundary, and it outputs the entities that cross it.
    """

    document_text: str = dataclasses.field(repr=False)
    words: Sequence[Span]
    pieces: Sequence[Tokens]  # Each word's tokens, as it stands in the text.
    openings: Sequence[Tokens]  # And as the first word of a mention, which follows a space.
    output_span: Span

    @property
    def text(self) -> str:
        return self.document_text[self.words[0][0] : self.words[-1][1]] if self.words else ""

    @functools.cached_property
    def tokens(self) -> Tokens:
        return tuple(itertools.chain.from_iterable(self.pieces))

    @property
    def word_lengths(self) -> list[int]:
        return [*map(len, self.pieces)]

    def slice(self, first: int, end: int, output_span: Span) -> "Window":
        openings = self.openings[first:end]
        pieces = [openings[0], *self.pieces[first + 1 : end]]
        return Window(self.document_text, self.words[first:end], pieces, openings, output_span)

    @property
    def is_bridge(self) -> bool:
        return 0 < self.output_span[0] == self.output_span[1]

    def outputs(self, entity: Entity) -> bool:
        start, end = self.output_span
        return entity.start < start < entity.end if self.is_bridge else start <= entity.start < end

    def positions(self, entity: Entity) -> list[int]:
        """The positions of the words that `entity` touches."""
        return sorted(
            {p for part in entity.fragments for p in find_overlapping_words(self.words, part)}
        )

    def mention_tokens(self, entity: Entity) -> Tokens:
        positions = self.positions(entity)
        return tuple(
            token
            for position in positions
            for token in (self.pieces if position - 1 in positions else self.openings)[position]
        )

    def select(self, entities: Iterable[Entity]) -> list[Entity]:
        """Those of `entities` that lie inside, widened to whole words, in the target's order."""
        if not self.words:
            return []
        before, after = self.words[0][0], self.words[-1][1]
        inside = {
            Entity(join_words(self.words, positions), entity.label)
            for entity in entities
            if before <= entity.start and entity.end <= after
            if (positions := self.positions(entity))
        }
        return sorted(inside, key=lambda entity: (get_target_rank(entity), entity.label))


def get_target_rank(entity: Entity) -> tuple[int, int, int]:
    """Text order, with an inner mention before the one around it.

    Were the outer one first, a repeat of the inner words could mean either occurrence.
    """
    return entity.end, -entity.start, sum(map(sum, entity.fragments))


def check_document_size(text: str) -> None:
    if len(text) > MAX_DOCUMENT_CHARACTERS:
        raise UserError(
            f"A document has {len(text):,} characters; the limit is {MAX_DOCUMENT_CHARACTERS:,}. "
            "Split it into several."
        )


def tokenize_window(text: str, vocabulary: Vocabulary) -> Window:
    words = find_words(text)
    return Window(text, words, *_encode_words(text, words, vocabulary, str), (0, len(text)))


def lowercase_window(window: Window, vocabulary: Vocabulary) -> Window:
    """The same text and offsets, with the tokens of the words in lower case."""
    pieces, openings = _encode_words(window.document_text, window.words, vocabulary, str.lower)
    return dataclasses.replace(window, pieces=pieces, openings=openings)


def _encode_words(
    text: str, words: Sequence[Span], vocabulary: Vocabulary, convert: Callable[[str], str]
) -> tuple[list[Tokens], list[Tokens]]:
    """A window's `pieces` and `openings`."""
    openings = [vocabulary.encode(convert(text[start:end])) for start, end in words]
    pieces = openings.copy()
    for index, ((before, gap), (start, end)) in enumerate(itertools.pairwise(words), 1):
        # After an unknown symbol, such as an emoji, a word is tokenized as if after a space.
        follows_unknown = openings[index - 1][-1] == UNKNOWN and not text[before].isalnum()
        if gap == start and not follows_unknown:
            pieces[index] = vocabulary.encode(convert(text[start:end]), False)
    return pieces, openings


def split_windows(
    document: Document, vocabulary: Vocabulary, max_tokens: int, keep_entities: bool = False
) -> list[Window]:
    """At least one window. With `keep_entities`, for training, cuts avoid the labelled entities,
    so no bridging window is needed."""
    text = document.text
    check_document_size(text)
    document_window = tokenize_window(text, vocabulary)
    words = document_window.words
    offsets = [0, *itertools.accumulate(map(len, document_window.pieces))]
    boundaries = find_sentence_boundaries(text) | find_line_boundaries(text)

    uncut: set[int] = set()
    for entity in document.entities if keep_entities else ():
        uncut.update(find_overlapping_words(words, (entity.start, entity.end))[1:])
    is_doubtful = {bisect.bisect_left(words, (o,)): d for o, d in boundaries.items()}
    starts = [0, *sorted(is_doubtful.keys() - {0, len(words)} - uncut), len(words)]
    ranges = [
        word_range
        for first, end in itertools.pairwise(starts)
        for word_range in _split_sentence(offsets, first, end, max_tokens, uncut)
    ]
    if len(ranges) == 1:
        return [document_window]
    # An entity needs more context after its first word than before it.
    cuts = [
        words[first + (end - first) // 3][0] for (_, end), (first, _) in itertools.pairwise(ranges)
    ]
    output_spans = itertools.pairwise([0, *cuts, len(text)])
    windows = [
        document_window.slice(*r, span) for r, span in zip(ranges, output_spans, strict=True)
    ]
    for before, start, after in zip(starts, starts[1:], starts[2:], strict=False):
        if is_doubtful[start] and not keep_entities:
            first = bisect.bisect_left(offsets, offsets[start] - max_tokens // 3, before, start - 1)
            end = bisect.bisect_left(offsets, offsets[start] + max_tokens // 3, start + 1, after)
            windows.append(document_window.slice(first, end, (words[start][0],) * 2))
    return windows


def fit_window_tokens(documents: Iterable[Document], vocabulary: Vocabulary) -> int:
    """A little over the longest training sentence: a model misses entities in much longer text."""
    max_length = max(
        len(window.tokens)
        for document in documents
        for window in split_windows(document, vocabulary, MAX_WINDOW_TOKENS, keep_entities=True)
    )
    return min(MAX_WINDOW_TOKENS, max(MIN_WINDOW_TOKENS, max_length * 3 // 2))


def _split_sentence(
    offsets: Sequence[int], first: int, last: int, max_tokens: int, uncut: set[int]
) -> Iterator[Span]:
    """Ranges of words that cover `first` to `last` and overlap by a third."""
    while offsets[last] - offsets[first] > max_tokens:
        end = max(first + 1, bisect.bisect_right(offsets, offsets[first] + max_tokens) - 1)
        end = next((p for p in range(end, first, -1) if p not in uncut), None) or next(
            p for p in range(end, last + 1) if p not in uncut
        )
        if end == last:
            break
        yield first, end
        first = next(p for p in range(end - (end - first) // 3, end + 1) if p not in uncut)
    yield first, last


def find_overlapping_words(words: Sequence[Span], span: Span) -> range:
    return range(
        bisect.bisect_right(words, span[0], key=lambda word: word[1]),
        bisect.bisect_left(words, span[1], key=lambda word: word[0]),
    )
