"""Seeded choice of support and held-out sentences."""

import collections
import random
from collections.abc import Sequence

from twoiner_seqio.corpus.documents import Document


def sample_support(documents: Sequence[Document], shots: int, seed: int) -> list[int]:
    """Positions of a greedy k-shot support set (Yang and Katiyar, 2020).

    From the rarest type on, documents are sampled until the type has `shots` mentions or runs out.
    A document counts for all of its types.
    """
    rng = random.Random(seed)
    sentence_indices_by_label = collections.defaultdict(list)
    frequency: collections.Counter[str] = collections.Counter()
    for index, document in enumerate(documents):
        labels = [entity.label for entity in document.entities]
        frequency.update(labels)
        for label in set(labels):
            sentence_indices_by_label[label].append(index)

    chosen: set[int] = set()
    mentions: collections.Counter[str] = collections.Counter()
    for label in sorted(frequency, key=lambda label: (frequency[label], label)):
        candidates = [index for index in sentence_indices_by_label[label] if index not in chosen]
        rng.shuffle(candidates)
        while candidates and mentions[label] < shots:
            index = candidates.pop()
            chosen.add(index)
            mentions.update(entity.label for entity in documents[index].entities)
    return sorted(chosen)


def sample_held_out(
    documents: Sequence[Document], support: Sequence[Document], count: int
) -> list[Document]:
    """Up to `count` documents with no text of `support`: nearly the same ones for every seed."""
    seen = {document.text for document in support}
    shuffled = random.Random(0).sample(list(documents), len(documents))
    return [document for document in shuffled if document.text not in seen][:count]
