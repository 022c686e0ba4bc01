"""Samples MetaNER's pre-training episodes from labelled corpora."""

import collections
import dataclasses
import itertools
import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from twoiner_seqio.config.settings import MetaNerSettings
from twoiner_seqio.corpus.documents import Document, SpanConstraints
from twoiner_seqio.prompts.metaner import MetaNerTemplate
from twoiner_seqio.prompts.schema import Schema
from twoiner_seqio.tokenization.annotated import AnnotatedWindow
from twoiner_seqio.tokenization.vocabulary import Vocabulary
from twoiner_seqio.tokenization.windows import MAX_WINDOW_TOKENS, tokenize_window

INDICATORS = 98
TYPE_LIST_DIVISOR = 4  # The type list takes at most this part of a prompt.
_SENTENCES_PER_TYPE, _MAX_EXTRA_TYPES, _ZERO_SHOT_TYPES = 6, 9, (2, 14)
_FRAGMENT_WORDS, _ATTEMPTS, _COVERAGE_CANDIDATES = (2, 12), 20, 4


class Episode(NamedTuple):
    template: MetaNerTemplate
    queries: Sequence[AnnotatedWindow]


class LabelledCorpus:
    """Sentences that are all labelled for the same types, and so are negatives for those alone."""

    def __init__(self, sentences: Sequence[Document], label_names: Mapping[str, str]) -> None:
        self.sentences, self.label_names = sentences, label_names
        self.sentence_indices_by_label = collections.defaultdict(list)
        for index, sentence in enumerate(sentences):
            for label in sorted({entity.label for entity in sentence.entities}):
                self.sentence_indices_by_label[label].append(index)

    def sample_labels(self, count: int, rng: random.Random) -> list[str]:
        """By the root of their frequency, so that rare types are seen but not learnt by heart."""
        keys = {
            label: rng.expovariate(len(indices) ** 0.5)
            for label, indices in self.sentence_indices_by_label.items()
        }
        return sorted(keys, key=keys.__getitem__)[:count]


@dataclasses.dataclass
class EpisodeSampler:
    """Samples episodes of `queries` queries each, from one stream of random numbers."""

    config: MetaNerSettings
    vocabulary: Vocabulary
    queries: int
    rng: random.Random

    def __post_init__(self) -> None:
        self._lowercase = self.rng.random() < self.config.lowercase_share

    def sample_in_context(
        self,
        corpus: LabelledCorpus,
        anonymized_share: float,
        transform_demonstration: Callable[[Document], Document] = lambda sentence: sentence,
        exhaustive: bool = False,
    ) -> Episode:
        """`transform_demonstration` is applied to the demonstrations.

        An `exhaustive` episode is like a user's own labels: it lists the types that its
        demonstrations hold, and its queries have many entities of those and few of any other.
        """
        rng, config = self.rng, self.config
        labels = corpus.sample_labels(rng.randint(1, config.episode_types), rng)
        sampled: list[int] = []
        for label_indices in map(corpus.sentence_indices_by_label.__getitem__, labels):
            # Half of a rare type's sentences are left for queries.
            count = min(rng.randint(1, _SENTENCES_PER_TYPE), -(-len(label_indices) // 2))
            sampled += rng.sample(label_indices, count)
        indices = list(dict.fromkeys(sampled))
        rng.shuffle(indices)
        indices = indices[: min(config.demonstrations, len(corpus.sentences) // 2)]
        candidates = [
            self._annotate_sentence(transform_demonstration(corpus.sentences[index]))
            for index in indices
        ]

        extra = sorted(
            {label for demonstrated in candidates for label in demonstrated.labels} - set(labels)
        )
        count = _MAX_EXTRA_TYPES if exhaustive else rng.randint(0, _MAX_EXTRA_TYPES)
        labels += rng.sample(extra, min(len(extra), count))
        indicators = rng.sample(range(1, INDICATORS + 1), len(labels))
        empty_template = self._list_types(
            {
                label: f"type {index}"
                if rng.random() < anonymized_share
                else corpus.label_names[label]
                for label, index in zip(labels, indicators, strict=True)
            }
        )

        remaining_tokens, kept = config.prompt_tokens - len(empty_template.prefix.tokens), []
        for annotated in (
            candidate.keep_labels(empty_template.label_suffixes) for candidate in candidates
        ):
            length = len(empty_template.tokenize_demonstration(annotated).tokens)
            if length <= remaining_tokens and _fits(annotated, empty_template):
                kept.append(annotated)
                remaining_tokens -= length
        # A type that is listed, but that no demonstration shows, is not to be extracted.
        demonstrated = sorted({label for annotated in kept for label in annotated.labels})
        template = MetaNerTemplate(empty_template.schema, self.vocabulary, kept)
        return Episode(
            template, self._sample_queries(corpus, demonstrated, set(indices), template, exhaustive)
        )

    def sample_zero_shot(self, corpus: LabelledCorpus) -> Episode:
        """Real names, and no demonstrations."""
        labels = corpus.sample_labels(self.rng.randint(*_ZERO_SHOT_TYPES), self.rng)
        template = self._list_types({label: corpus.label_names[label] for label in labels})
        return Episode(
            template, self._sample_queries(corpus, list(template.label_suffixes), set(), template)
        )

    def _list_types(self, label_names: Mapping[str, str]) -> MetaNerTemplate:
        """As many of the first types as fit in the list, in a random order."""
        labels = list(
            {self.vocabulary.encode(w): label for label, w in label_names.items()}.values()
        )
        while True:
            listed = {label: label_names[label] for label in self.rng.sample(labels, len(labels))}
            schema = Schema(listed, (), self.config.attention, SpanConstraints(), MAX_WINDOW_TOKENS)
            template = MetaNerTemplate(schema, self.vocabulary)
            if not labels or len(template.prefix.tokens) <= get_type_list_tokens(self.config):
                return template
            labels.pop()

    def _sample_queries(
        self,
        corpus: LabelledCorpus,
        labels: Sequence[str],
        demonstrated: set[int],
        template: MetaNerTemplate,
        exhaustive: bool = False,
    ) -> list[AnnotatedWindow]:
        rng, used = self.rng, set(demonstrated)
        weights = [len(corpus.sentence_indices_by_label[label]) ** 0.5 for label in labels]

        def candidates() -> Iterable[int]:
            """A new sentence if there is one, and else any but a demonstration."""
            if labels and rng.random() < self.config.positive_query_share:
                for label in rng.choices(labels, weights, k=_ATTEMPTS):
                    if (index := rng.choice(corpus.sentence_indices_by_label[label])) not in used:
                        yield index
            for excluded in [used] * _ATTEMPTS + [demonstrated] * 100 * _ATTEMPTS:
                if (index := rng.randrange(len(corpus.sentences))) not in excluded:
                    yield index

        def best_covered() -> Iterable[int]:
            def coverage(index: int) -> int:
                return sum(1 if e.label in labels else -2 for e in corpus.sentences[index].entities)

            sampled = list(itertools.islice(candidates(), _COVERAGE_CANDIDATES))
            return itertools.chain(sorted(sampled, key=coverage, reverse=True), candidates())

        queries = []
        for _ in range(self.queries):
            query = AnnotatedWindow(tokenize_window("", self.vocabulary), ())
            for index in best_covered() if exhaustive else candidates():
                used.add(index)
                sampled = self._annotate_sentence(
                    corpus.sentences[index], may_crop=True
                ).keep_labels(labels)
                if _fits(sampled, template):
                    query = sampled
                    break
            queries.append(query)
        return queries

    def _annotate_sentence(self, sentence: Document, may_crop: bool = False) -> AnnotatedWindow:
        text, lowered = sentence.text, sentence.text.lower()
        text = lowered if self._lowercase and len(lowered) == len(text) else text
        window = tokenize_window(text, self.vocabulary)
        annotated = AnnotatedWindow(window, window.select(sentence.entities))
        if may_crop and self.rng.random() < self.config.fragment_share:
            return self._crop(annotated)
        return annotated

    def _crop(self, annotated: AnnotatedWindow) -> AnnotatedWindow:
        """A few words, about an entity if there is one, as in a headline or a typed query."""
        window, entities = annotated
        spans = [window.positions(entity) for entity in entities]
        centre = self.rng.choice(spans)[0] if spans else self.rng.randrange(len(window.words))
        count = self.rng.randint(*_FRAGMENT_WORDS)
        first = max(0, centre - self.rng.randrange(count))
        last = min(len(window.words), first + count) - 1
        for _ in spans:  # Widening to one entity can reach into another.
            touched = [span for span in spans if span[0] <= last and first <= span[-1]]
            first = min([first, *(span[0] for span in touched)])
            last = max([last, *(span[-1] for span in touched)])
        part = window.slice(first, last + 1, window.output_span)
        return AnnotatedWindow(part, part.select(entities))


def get_type_list_tokens(config: MetaNerSettings) -> int:
    return config.prompt_tokens // TYPE_LIST_DIVISOR


def _fits(annotated: AnnotatedWindow, template: MetaNerTemplate) -> bool:
    max_length = max(len(annotated.window.tokens), len(template.build_target(annotated).tokens) - 1)
    return max_length <= MAX_WINDOW_TOKENS
