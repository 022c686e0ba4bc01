"""Episodes like typed or spoken queries: short, dense, and with plain words as entities.

Labelled corpora mark names and noun phrases, which a model finds without reading its examples. Here
sentence fragments keep some real types and gain synthetic ones, which only the examples explain.
"""

import collections
import itertools
import random
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from twoiner_seqio.corpus.documents import Document
from twoiner_seqio.corpus.segmentation import find_words
from twoiner_seqio.tasks.metaner.episodes import Episode, EpisodeSampler, LabelledCorpus
from twoiner_seqio.tokenization.windows import find_overlapping_words

_FRAGMENT_WORDS, _FUNCTION_WORDS, _MAX_RUN_WORDS = range(4, 16), 80, 4
_REAL_TYPES, _SYNTHETIC_TYPES, _MAX_ANCHORS = (1, 4), (3, 8), 3
_FRAGMENTS_PER_TYPE, _MIN_FRAGMENTS, _ATTEMPTS = 18, 6, 100
_LOWERCASE_PROBABILITY = 2 / 3


class Fragment(NamedTuple):
    words: Sequence[str]
    lowered: Sequence[str]
    mentions: Sequence[tuple[range, str]]


class Rule(NamedTuple):
    """A synthetic type: an anchor word, the run of content words on one side of it, or both."""

    anchors: Sequence[str]
    side: int  # -1 for the run before the anchor, 1 for the run after, and 0 for none.
    with_anchor: bool


class FragmentIndex:
    """A corpus cut at its punctuation, and indexed by word and by type."""

    def __init__(self, corpus: LabelledCorpus) -> None:
        self._example_sampler = corpus
        self._fragments = [
            fragment for sentence in corpus.sentences for fragment in _split_fragments(sentence)
        ]
        self._by_word, self._by_label = collections.defaultdict(list), collections.defaultdict(list)
        for index, fragment in enumerate(self._fragments):
            for word in dict.fromkeys(fragment.lowered):
                self._by_word[word].append(index)
            for label in dict.fromkeys(label for _, label in fragment.mentions):
                self._by_label[label].append(index)
        ranked = sorted(self._by_word, key=lambda word: -len(self._by_word[word]))
        count = min(_FUNCTION_WORDS, len(ranked) // 10)
        self._function_words, self._content_words = set(ranked[:count]), ranked[count:]

    def sample_episode(self, sampler: EpisodeSampler) -> Episode:
        rng, corpus = sampler.rng, self._example_sampler
        real = corpus.sample_labels(rng.randint(*_REAL_TYPES), rng)
        indices = [
            n
            for label in real
            for n in _sample_at_most(self._by_label[label], _FRAGMENTS_PER_TYPE, rng)
        ]
        if len(set(indices)) < 2:  # Too few fragments, so the sentences stay whole.
            return sampler.sample_in_context(corpus, sampler.config.anonymized_share)

        label_names = {label: corpus.label_names[label] for label in real}
        rules: dict[str, Rule] = {}
        for rule in itertools.islice(
            self._sample_rules(indices, rng), rng.randint(*_SYNTHETIC_TYPES)
        ):
            name = rng.choice(self._content_words)  # A name that tells nothing.
            if name not in label_names:
                label_names[name], rules[name] = name, rule
                for anchor in rule.anchors:
                    quota = _FRAGMENTS_PER_TYPE // len(rule.anchors)
                    indices += _sample_at_most(self._by_word[anchor], quota, rng)

        is_lowered = rng.random() < _LOWERCASE_PROBABILITY
        distinct = {tuple(self._fragments[n].lowered): self._fragments[n] for n in indices}
        sentences = [
            Document.from_words(
                c.lowered if is_lowered else c.words, self._label_fragment(c, real, rules)
            )
            for c in distinct.values()
        ]
        synthetic = LabelledCorpus(sentences, label_names)
        return sampler.sample_in_context(
            synthetic, sampler.config.anonymized_share, exhaustive=True
        )

    def _sample_rules(self, indices: Sequence[int], rng: random.Random) -> Iterator[Rule]:
        """Anchors come from the clauses at hand, so that types meet in one clause."""
        taken: set[str] = set()
        for _ in range(_ATTEMPTS):
            fragment = self._fragments[rng.choice(indices)]
            position, side = rng.randrange(len(fragment.words)), rng.choice((-1, 0, 0, 1))
            word = fragment.lowered[position]
            is_content = word not in self._function_words and len(word) > 2
            rule = Rule([word], side, with_anchor=not side or rng.random() < 0.5)
            if (
                word in taken
                or len(self._by_word[word]) < _MIN_FRAGMENTS
                or any(position in span for span, _ in fragment.mentions)
                or not (is_content or side == 1)
                or not self._apply_rule(fragment, position, rule)
            ):
                continue
            if not side:
                similar = (
                    w for w in self._find_similar_words(fragment, position, rng) if w not in taken
                )
                anchors = list(dict.fromkeys([word, *similar]))[: rng.randint(1, _MAX_ANCHORS)]
                rule = rule._replace(anchors=anchors)
            taken.update(rule.anchors)
            yield rule

    def _find_similar_words(
        self, fragment: Fragment, position: int, rng: random.Random
    ) -> Iterator[str]:
        """Content words that elsewhere stand between the same two neighbours."""
        if 0 < position < len(fragment.words) - 1:
            left, _, right = fragment.lowered[position - 1 : position + 2]
            candidates = min(self._by_word[left], self._by_word[right], key=len)
            for index in _sample_at_most(candidates, 3 * _ATTEMPTS, rng):
                words = self._fragments[index].lowered
                for before, word, after in zip(words, words[1:], words[2:], strict=False):
                    if (before, after) == (left, right) and word not in self._function_words:
                        yield word

    def _apply_rule(self, fragment: Fragment, position: int, rule: Rule) -> list[int]:
        """The words that `rule` labels from an anchor. With no run, or a long one, none."""
        if not rule.side:
            return [position]
        onward = range(
            position + rule.side, len(fragment.words) if rule.side > 0 else -1, rule.side
        )
        is_content = [fragment.lowered[p] not in self._function_words for p in onward]
        run = list(onward[: [*is_content, False].index(False)])
        return [position] * rule.with_anchor + run if 0 < len(run) <= _MAX_RUN_WORDS else []

    def _label_fragment(
        self, fragment: Fragment, real: Sequence[str], rules: dict[str, Rule]
    ) -> list[tuple[Sequence[int], str]]:
        mentions: list[tuple[Sequence[int], str]] = [m for m in fragment.mentions if m[1] in real]
        for position, word in enumerate(fragment.lowered):
            for name, rule in rules.items():
                positions = (
                    self._apply_rule(fragment, position, rule) if word in rule.anchors else []
                )
                if positions and all(set(positions).isdisjoint(span) for span, _ in mentions):
                    mentions.append((positions, name))
        return mentions


def _sample_at_most(indices: Sequence[int], count: int, rng: random.Random) -> list[int]:
    return rng.sample(indices, min(count, len(indices)))


def _split_fragments(sentence: Document) -> Iterator[Fragment]:
    """The fragments between punctuation marks that are no part of an entity."""
    spans = find_words(sentence.text)
    words = [sentence.text[start:end] for start, end in spans]
    mentions = [
        (find_overlapping_words(spans, (e.start, e.end)), e.label) for e in sentence.entities
    ]
    inside = {position for positions, _ in mentions for position in positions}
    marks = [p for p, word in enumerate(words) if not word.isalnum() and p not in inside]
    for before, end in itertools.pairwise([-1, *marks, len(words)]):
        items = words[(first := before + 1) : end]
        if len(items) in _FRAGMENT_WORDS:
            yield Fragment(
                items,
                [word.lower() for word in items],
                [
                    (range(positions[0] - first, positions[-1] + 1 - first), label)
                    for positions, label in mentions
                    if first <= positions[0] < end
                ],
            )
