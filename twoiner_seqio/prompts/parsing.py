"""Reads entities out of generated text, for searches that do not report offsets."""

import unicodedata
from collections.abc import Iterator, Mapping, Sequence

import regex

from twoiner_seqio.corpus.documents import Entity, SpanConstraints, join_words
from twoiner_seqio.prompts.base import PromptTemplate
from twoiner_seqio.prompts.schema import Example
from twoiner_seqio.tokenization.windows import Window, get_target_rank

_Alignment = tuple[int, int, tuple[int, ...]]  # Fragments, minus the first position, all positions.


def parse_clauses(prediction: str, label_names: Mapping[str, str]) -> list[Example]:
    """Splits at each dot that follows a type's name, so that `U.S.` survives."""
    labels = {label_name: label for label, label_name in label_names.items()}
    label_suffix = regex.compile(r" is an? (\L<label_names>)(?:\.|$)", label_names=list(labels))
    clauses, start = [], 0
    for match in label_suffix.finditer(prediction):
        clauses.append((prediction[start : match.start()].strip(), labels[match[1]]))
        start = match.end()
    return clauses


def parse_as_paper(prediction: str, sentence: str, label_names: Mapping[str, str]) -> list[Example]:
    """Section 3.5 to the letter: split at every dot, then at `is a`, and check both halves."""
    labels = {label_name: label for label, label_name in label_names.items()}
    clauses = []
    for clause in prediction.split("."):
        halves = [half.strip() for half in regex.split(r" is an? ", clause)]
        if len(halves) == 2 and halves[0] and halves[0] in sentence and halves[1] in labels:
            clauses.append((halves[0], labels[halves[1]]))
    return clauses


def parse_entities(prediction: str, window: Window, template: PromptTemplate) -> list[Entity]:
    """The prediction's valid clauses, each on the earliest whole words that keep it in order.

    A clause that is out of order takes the earliest words that are still free.
    """
    schema = template.schema
    word_forms = [
        {
            _normalize_text(window.document_text[start:end]),
            _normalize_text(template.vocabulary.decode(ids)),
        }
        for (start, end), ids in zip(window.words, window.openings, strict=True)
    ]
    entities: list[Entity] = []
    for mention, label in parse_clauses(prediction, schema.label_names):
        # A clause with an unknown type runs on into the next one.
        for attempt in (mention, regex.sub(r"^.* is an? [^.]*\.", "", mention)):
            matches = [
                Entity(join_words(window.words, positions), label)
                for positions in _match_words(
                    _normalize_text(attempt), word_forms, schema.constraints
                )
            ]
            has_conflict = schema.constraints.has_conflict
            available = [
                match for match in matches if not any(has_conflict(match, e) for e in entities)
            ]
            if available:
                last = get_target_rank(entities[-1]) if entities else (-1, 0, 0)
                entities.append(
                    min(
                        available,
                        key=lambda e: (
                            get_target_rank(e) <= last,
                            len(e.fragments),
                            get_target_rank(e),
                        ),
                    )
                )
                break
    return entities


def _normalize_text(text: str) -> str:
    """Drops what the vocabulary does not keep: spacing, and the length of an unknown run."""
    return regex.sub(r"⁇+", "⁇", "".join(unicodedata.normalize("NFKC", text).split()))


def _match_words(
    mention: str, word_forms: Sequence[set[str]], constraints: SpanConstraints
) -> Iterator[tuple[int, ...]]:
    """Positions of words that spell `mention`: the tightest alignment that ends on each word."""
    # Partial alignments, by the characters that they spell and by their last word.
    alignments: list[dict[int, _Alignment]] = [{} for _ in mention + " "]
    for position, forms in enumerate(word_forms):
        for form in filter(None, forms):
            for matched_length in (
                m.start() for m in regex.finditer(regex.escape(form), mention, overlapped=True)
            ):
                options: list[_Alignment] = (
                    [(1, -position, (position,))] if matched_length == 0 else []
                )
                for last, (fragments, first, positions) in alignments[matched_length].items():
                    fragments += last != position - 1
                    if last < position and fragments <= constraints.max_fragments:
                        options.append((fragments, first, (*positions, position)))
                if options:
                    alignments[matched_length + len(form)][position] = min(options)
    return (positions for *_, positions in alignments[-1].values())
