"""Makes new training sentences, by swapping mentions for others of their type."""

import collections
import random
from collections.abc import Iterable

from twoiner_seqio.corpus.documents import Document, Entity, SpanConstraints
from twoiner_seqio.tasks.twoiner.examples import build_example


class MentionSwapper:
    """Sentences with nested or discontinuous mentions give and take none, since those share
    words."""

    def __init__(self, sentences: Iterable[Document], probability: float) -> None:
        self._probability = probability
        self._mentions = collections.defaultdict(list)
        for sentence in filter(_is_flat, sentences):
            for mention, label in (build_example(e, sentence.text) for e in sentence.entities):
                self._mentions[label].append(mention)

    def swap(self, sentence: Document, rng: random.Random) -> Document:
        text = sentence.text

        def new_mention(entity: Entity) -> str:
            # A word that touches a neighbour, as 5 in "$5", could run into it if it were another.
            around = text[: entity.start][-1:] + text[entity.end :][:1]
            if any(map(str.isalnum, around)) or rng.random() >= self._probability:
                return entity.mention(text)
            return rng.choice(self._mentions[entity.label])

        return sentence.replace_mentions(new_mention) if _is_flat(sentence) else sentence


def _is_flat(sentence: Document) -> bool:
    return SpanConstraints.of([sentence]) == SpanConstraints()
