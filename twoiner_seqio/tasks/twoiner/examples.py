"""Samples the prompt's in-context Examples from the support set."""

import itertools
import random
from collections.abc import Collection, Iterable

from twoiner_seqio.corpus.documents import Document, Entity
from twoiner_seqio.prompts.schema import Example


def get_default_examples_per_type(type_count: int, in_prompt: int) -> int:
    """Five, or fewer where types are many. 80 gives the paper's 5 for MIT's sets and 1 for ATIS."""
    return min(5, max(1, in_prompt // type_count))


def build_example(entity: Entity, text: str) -> Example:
    return " ".join(entity.mention(text).split()), entity.label


class ExampleSampler:
    def __init__(self, support: Iterable[Document], per_type: int) -> None:
        examples = {build_example(e, d.text) for d in support for e in d.entities}
        ordered = sorted(examples, key=lambda example: example[::-1])
        self.indices = {example: index for index, example in enumerate(ordered)}
        self._by_type = [list(group) for _, group in itertools.groupby(ordered, lambda e: e[1])]
        self._per_type = per_type

    def sample(self, rng: random.Random, avoided: Collection[int] = ()) -> tuple[Example, ...]:
        """The same number for each type. A mention repeats only if its type has too few, and has
        an index in `avoided` only if its type has no other."""
        sampled: list[Example] = []
        for examples in self._by_type:
            shuffled = rng.sample(examples, min(self._per_type + len(avoided), len(examples)))
            distinct = [e for e in shuffled if self.indices[e] not in avoided] or shuffled
            sampled += itertools.islice(itertools.cycle(distinct), self._per_type)
        return tuple(sampled)
