"""MetaNER's pre-training corpora as one experiment sees them."""

import dataclasses
import functools
import random
from collections.abc import Iterable, Sequence

import seqio

from twoiner_seqio.config.settings import EpisodeKind, Settings
from twoiner_seqio.corpus.documents import Document
from twoiner_seqio.corpus.labels import check_label_overrides, verbalize_labels
from twoiner_seqio.errors import UserError
from twoiner_seqio.tasks.base import TaskData
from twoiner_seqio.tasks.metaner.episodes import Episode, EpisodeSampler, LabelledCorpus
from twoiner_seqio.tasks.metaner.pseudo_episodes import (
    sample_pseudo_in_context,
    sample_pseudo_zero_shot,
)
from twoiner_seqio.tasks.metaner.query_episodes import FragmentIndex
from twoiner_seqio.tasks.sources import Source, compute_digest, read_source
from twoiner_seqio.tokenization.annotated import extract_sentence, split_annotated_windows
from twoiner_seqio.tokenization.coverage import check_vocabulary_coverage
from twoiner_seqio.tokenization.windows import tokenize_window

_SIZE_EXPONENT = 0.25  # A small corpus still brings its own domain and conventions.
_COVERAGE_SAMPLE_SIZE = 200


@dataclasses.dataclass(frozen=True, eq=False)
class PretrainingSources:
    name: str
    labelled: Sequence[Sequence[Source]]  # Each group labels one set of types.
    texts: Sequence[Source]


class EpisodeData(TaskData):
    def __init__(
        self,
        sources: PretrainingSources,
        settings: Settings,
        vocabulary: seqio.SentencePieceVocabulary,
    ) -> None:
        super().__init__(settings, vocabulary)
        self._sources = sources
        self._get_fragment_index = functools.cache(FragmentIndex)

    @property
    def extra_features(self) -> Sequence[str]:
        is_used = self.settings.attention == "shared" or self.settings.meta_loss_weight
        return ("prompt", "demonstration_span", "lessons") if is_used else ()

    @property
    def block_length(self) -> int:
        """An episode's queries. Under full attention nothing is shared, so it has one."""
        return self.settings.row_sentences if self.settings.attention == "shared" else 1

    @functools.cached_property
    def corpora(self) -> list[LabelledCorpus]:
        overrides, corpora = self.settings.label_words, []
        for index, documents in enumerate(self._labelled_documents, 1):
            sentences = self._split_sentences(documents)
            labels = {entity.label for sentence in sentences for entity in sentence.entities}
            if len(sentences) < 2 or not labels:
                raise UserError(f"Corpus {index} needs two sentences or more, and an entity.")
            corpora.append(LabelledCorpus(sentences, verbalize_labels(labels, overrides)))
        check_label_overrides(overrides, {label for c in corpora for label in c.label_names})
        return corpora

    @functools.cached_property
    def texts(self) -> list[list[str]]:
        """The sentences of each unlabelled text. By default, those of the labelled corpora."""
        groups: list[Sequence[Document]] = [*map(self._split_sentences, self._unlabelled_documents)]
        return [[s.text for s in group] for group in groups or [c.sentences for c in self.corpora]]

    @functools.cached_property
    def digests(self) -> list[str]:
        return [*map(compute_digest, self._labelled_documents + self._unlabelled_documents)]

    def sample_episode(self, kind: EpisodeKind, seed: int) -> Episode:
        rng = random.Random(f"{kind} {seed}")
        sampler = EpisodeSampler(self.settings, self.vocabulary, self.block_length, rng)
        if kind.startswith("pseudo"):
            [text] = rng.choices(self.texts, [len(text) ** _SIZE_EXPONENT for text in self.texts])
            sample = sample_pseudo_zero_shot if kind == "pseudo_plain" else sample_pseudo_in_context
            return sample(text, sampler)
        weights = [len(corpus.sentences) ** _SIZE_EXPONENT for corpus in self.corpora]
        [corpus] = rng.choices(self.corpora, weights)
        if kind == "plain":
            return sampler.sample_zero_shot(corpus)
        if kind == "slots":
            return self._get_fragment_index(corpus).sample_episode(sampler)
        exhaustive = rng.random() < self.settings.exhaustive_share
        return sampler.sample_in_context(
            corpus, self.settings.anonymized_share, exhaustive=exhaustive
        )

    @functools.cached_property
    def _labelled_documents(self) -> list[list[Document]]:
        return [
            [d for source in group for d in read_source(source, f"{self._sources.name}.corpora")]
            for group in self._sources.labelled
        ]

    @functools.cached_property
    def _unlabelled_documents(self) -> list[list[Document]]:
        name = f"{self._sources.name}.texts"
        return [read_source(source, name, require_labels=False) for source in self._sources.texts]

    def _split_sentences(self, documents: Iterable[Document]) -> list[Document]:
        windows = (
            w for document in documents for w in split_annotated_windows(document, self.vocabulary)
        )
        sentences = list(map(extract_sentence, windows))
        sample = sentences[:: max(1, len(sentences) // _COVERAGE_SAMPLE_SIZE)]
        check_vocabulary_coverage(tokenize_window(s.text, self.vocabulary) for s in sample)
        return sentences
