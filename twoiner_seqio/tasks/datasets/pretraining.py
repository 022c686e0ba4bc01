"""The public corpora that `gin/metaner.gin` pre-trains on."""

import functools
import re
from collections.abc import Callable, Sequence

from twoiner_seqio.corpus.documents import Document, Entity
from twoiner_seqio.corpus.reading import read_labelled
from twoiner_seqio.tasks.datasets.benchmarks import find_local_file

# Few-NERD is two corpora, since its files label different types.
_FILES = (
    ("fewnerd/dev.txt", "fewnerd/test.txt"),
    ("fewnerd/big_test.txt",),
    ("bionlp13cg/train.tsv", "bionlp13cg/devel.tsv", "bionlp13cg/test.tsv"),
    ("re3d/re3d-train.conll", "re3d/re3d-test.conll"),
    ("wikigold/wikigold.conll.txt",),
)
_MIN_WORDS = 6  # Shorter sentences, such as a date, occur in the benchmarks too.
_GUM_FILES = "gum/gum-train.conll", "gum/gum-test.conll"
_DETERMINER = re.compile(r"(the|an?|this|that|these|those|my|your|his|her|its|our|their) ", re.I)
_PRONOUN = re.compile(
    r"i|me|my|you|your|he|him|his|she|her|its?|we|us|our|they|them|their|this|that|t?here", re.I
)


def _read(names: Sequence[str]) -> list[Document]:
    paths = [find_local_file(f"pretrain/{name}", "docs/metaner.md") for name in names]
    documents = (document for path in paths for document in read_labelled(path))
    return [document for document in documents if len(document.text.split()) >= _MIN_WORDS]


def _read_gum() -> list[Document]:
    """It labels pronouns and determiners, for coreference. Users do not, and a model copies it."""

    def trimmed(entity: Entity, text: str) -> Entity:
        determiner = _DETERMINER.match(text, entity.start, entity.end)
        return Entity(((determiner.end(), entity.end),), entity.label) if determiner else entity

    return [
        Document(
            d.text,
            tuple(
                trimmed(e, d.text) for e in d.entities if not _PRONOUN.fullmatch(e.mention(d.text))
            ),
        )
        for d in _read(_GUM_FILES)
    ]


CORPORA: list[Callable[[], list[Document]]] = [
    *(functools.partial(_read, names) for names in _FILES),
    _read_gum,
]
