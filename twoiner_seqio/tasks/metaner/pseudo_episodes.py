"""Pseudo extraction language modelling: episodes from plain text, where a type is an n-gram."""

import collections
import random
from collections.abc import Sequence

from twoiner_seqio.corpus.documents import Document, Entity, Span
from twoiner_seqio.corpus.segmentation import find_words
from twoiner_seqio.tasks.metaner.episodes import INDICATORS, Episode, EpisodeSampler, LabelledCorpus

_NEIGHBOURS, _MAX_NGRAM_WORDS, _MAX_TYPES = 150, 4, 14
_COMMON_WORD_FRACTION = 0.05  # A word in more of the sentences than this opens or ends no n-gram.


def sample_pseudo_in_context(texts: Sequence[str], sampler: EpisodeSampler) -> Episode:
    """The demonstrations hide each n-gram. The model fills the blank, and finds it in the query."""
    corpus = _label_ngrams(texts, sampler.rng)
    if sampler.rng.random() < sampler.config.pseudo_masked_share:
        return sampler.sample_in_context(corpus, 1.0, lambda sentence: _mask(sentence, sampler.rng))
    return sampler.sample_in_context(corpus, 1.0)


def sample_pseudo_zero_shot(texts: Sequence[str], sampler: EpisodeSampler) -> Episode:
    """The list holds the n-grams, and the target says which each mask hides."""
    corpus = _label_ngrams(texts, sampler.rng)
    return sampler.sample_zero_shot(
        LabelledCorpus([_mask(s, sampler.rng) for s in corpus.sentences], corpus.label_names)
    )


def _label_ngrams(texts: Sequence[str], rng: random.Random) -> LabelledCorpus:
    """Neighbouring sentences, labelled with some n-grams that several of them share."""
    start = rng.randrange(max(1, len(texts) - _NEIGHBOURS + 1))
    texts = texts[start : start + _NEIGHBOURS]
    spans = [find_words(text) for text in texts]
    words = [
        [text[a:b].lower() for a, b in items] for text, items in zip(texts, spans, strict=True)
    ]
    document_frequency = collections.Counter(word for items in words for word in set(items))
    max_frequency = max(4, _COMMON_WORD_FRACTION * len(texts))

    occurrences: dict[str, list[tuple[int, Span]]] = collections.defaultdict(list)
    for index, items in enumerate(words):
        is_edge = [
            1 < document_frequency[word] <= max_frequency and len(word) > 2 for word in items
        ]
        for first in (position for position, edge in enumerate(is_edge) if edge):
            for last in range(first, min(first + _MAX_NGRAM_WORDS, len(items))):
                if not items[last].isalnum():
                    break
                if is_edge[last]:
                    span = spans[index][first][0], spans[index][last][1]
                    occurrences[" ".join(items[first : last + 1])].append((index, span))

    repeated = [ngram for ngram, matches in occurrences.items() if matches[0][0] != matches[-1][0]]
    repeated.sort(key=lambda ngram: rng.expovariate(len(occurrences[ngram]) * len(ngram.split())))
    entities: list[list[Entity]] = [[] for _ in texts]
    label_names: dict[str, str] = {}
    taken: set[str] = set()
    for ngram in repeated:
        # With no word in common, and none twice, no two mentions overlap.
        items = ngram.split()
        if len(label_names) < _MAX_TYPES and len(set(items) - taken) == len(items):
            label_names[ngram] = ngram
            taken.update(items)
            for index, span in occurrences[ngram]:
                entities[index].append(Entity((span,), ngram))
    sentences = [
        Document(t, tuple(sorted(items))) for t, items in zip(texts, entities, strict=True)
    ]
    return LabelledCorpus(sentences, label_names)


def _mask(sentence: Document, rng: random.Random) -> Document:
    return sentence.replace_mentions(lambda _: f"mask{rng.randint(1, INDICATORS)}")
