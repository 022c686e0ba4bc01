"""A corpus as one experiment sees it: its splits, support set, schema and windows."""

import dataclasses
import functools
import logging
import random
from collections.abc import Mapping, Sequence

import seqio

from twoiner_seqio.config.settings import Settings
from twoiner_seqio.corpus.documents import Document, SpanConstraints
from twoiner_seqio.corpus.edge_symbols import find_edge_symbols
from twoiner_seqio.corpus.labels import verbalize_labels
from twoiner_seqio.corpus.letter_case import choose_case_folding
from twoiner_seqio.corpus.sampling import sample_held_out, sample_support
from twoiner_seqio.errors import UserError
from twoiner_seqio.prompts.schema import Schema
from twoiner_seqio.prompts.twoiner import TwoinerTemplate
from twoiner_seqio.tasks.base import TaskData
from twoiner_seqio.tasks.sources import Source, compute_digest, find_split, read_source
from twoiner_seqio.tasks.twoiner.examples import ExampleSampler, get_default_examples_per_type
from twoiner_seqio.tasks.twoiner.samples import SampleBuilder
from twoiner_seqio.tokenization.annotated import AnnotatedWindow, annotate_windows
from twoiner_seqio.tokenization.coverage import (
    check_vocabulary_coverage,
    report_unreachable_entities,
)
from twoiner_seqio.tokenization.span_features import ANNOTATION_SHAPES
from twoiner_seqio.tokenization.windows import fit_window_tokens

UNLABELLED = "unlabelled"  # A source beside the splits.
_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, eq=False)
class Corpus:
    name: str
    sources: Mapping[str, Source]  # By split.


class CorpusData(TaskData):
    """With `schema`, a trained run's, prompts are that run's whatever the settings say.

    `pseudo_labelled` documents are trained on, but are no part of the support set.
    Without `require_labels`, for inference, the splits hold every text and no entity.
    """

    def __init__(
        self,
        corpus: Corpus,
        settings: Settings,
        vocabulary: seqio.SentencePieceVocabulary,
        schema: Schema | None = None,
        pseudo_labelled: Sequence[Document] = (),
        require_labels: bool = True,
    ) -> None:
        super().__init__(settings, vocabulary)
        self.corpus, self._run_schema = corpus, schema
        self._pseudo_labelled, self._require_labels = pseudo_labelled, require_labels
        self._read_split = functools.cache(self._read_uncached_split)
        self.get_documents = functools.cache(self._choose_documents)
        self.compute_digest = functools.cache(
            lambda split: compute_digest(self.get_documents(split))
        )
        self._get_indexed_windows = functools.cache(self._split_windows)

    @property
    def extra_features(self) -> Sequence[str]:
        # A standard converter refuses features that it does not know, so full attention adds none.
        is_shared = self.template.schema.attention == "shared"
        return ("prompt", "mentions", *ANNOTATION_SHAPES) if is_shared else ()

    @functools.cached_property
    def splits(self) -> list[str]:
        return [split for split in ("train", "validation", "test") if self.get_documents(split)]

    @functools.cached_property
    def template(self) -> TwoinerTemplate:
        return TwoinerTemplate(self._run_schema or self._derive_schema(), self.vocabulary)

    @functools.cached_property
    def sample_builder(self) -> SampleBuilder:
        return SampleBuilder(
            self.template, self.settings, self.get_windows, lambda: self._example_sampler
        )

    @functools.cached_property
    def support(self) -> Sequence[Document]:
        documents, shots = self._training_documents, self.settings.shots
        if shots is None:
            return documents
        return [documents[index] for index in sample_support(documents, shots, self._support_seed)]

    @functools.cached_property
    def unlabelled_texts(self) -> list[str]:
        """The registered texts, or else the training split's, less all that are labelled here."""
        is_registered = UNLABELLED in self.corpus.sources
        documents = self._read_split(UNLABELLED) if is_registered else self._training_documents
        labelled = {d.text for split in self.splits for d in self.get_documents(split)}
        texts = [document.text for document in documents if document.text.strip()]
        if is_registered and (count := sum(text in labelled for text in texts)):
            _log.info("Left out %d unlabelled texts that are trained or scored on already.", count)
        return [text for text in texts if text not in labelled]

    def get_windows(self, split: str) -> Sequence[AnnotatedWindow]:
        return self._get_indexed_windows(split)[0]

    def get_document_indices(self, split: str) -> Sequence[int]:
        """For each window, the index of its document in the split."""
        return self._get_indexed_windows(split)[1]

    @functools.cached_property
    def _example_sampler(self) -> ExampleSampler:
        per_type = self.settings.examples_per_type
        if per_type is None:
            per_type = get_default_examples_per_type(
                len(self._labels), self.settings.examples_in_prompt
            )
        return ExampleSampler(self.support, per_type)

    @property
    def _labels(self) -> set[str]:
        if not (labels := {e.label for document in self.support for e in document.entities}):
            raise UserError(f"The training data of {self.corpus.name} holds no labelled entity.")
        return labels

    @property
    def _support_seed(self) -> int:
        seed = self.settings.support_seed
        return self.settings.random_seed if seed is None else seed

    def _derive_schema(self) -> Schema:
        support, vocabulary, settings = self.support, self.vocabulary, self.settings
        # The longest of a few samples, so that most samples in training fit in as many tokens.
        rng = random.Random(self._support_seed)
        samples = [self._example_sampler.sample(rng) for _ in range(4)]
        return Schema(
            label_names=verbalize_labels(self._labels, settings.label_words),
            examples=max(samples, key=lambda s: sum(len(vocabulary.encode(m)) for m, _ in s)),
            attention=settings.attention,
            constraints=SpanConstraints.of(support),
            window_tokens=fit_window_tokens(support, vocabulary),
            edge_symbols=find_edge_symbols(m for document in support for m in document.mentions),
            instructions=settings.instructions,
            agree_article=settings.agree_article,
            case_folding=choose_case_folding(d.text for d in support)
            if settings.fold_case
            else "none",
        )

    def _read_uncached_split(self, split: str) -> Sequence[Document]:
        """A training source that has other splits also stands for those."""
        sources = self.corpus.sources
        source = sources.get(split)
        if source is None and find_split(sources.get("train"), split):
            source = sources["train"]
        if source is None:
            return []
        is_sampled = split == "train" or (
            self.settings.train_on_validation and split == "validation"
        )
        require_labels = split != UNLABELLED and (self._require_labels or is_sampled)
        return read_source(source, f"{self.corpus.name}.{split}", split, require_labels)

    @functools.cached_property
    def _training_documents(self) -> Sequence[Document]:
        more = self._read_split("validation") if self.settings.train_on_validation else ()
        return [*self._read_split("train"), *more]

    def _choose_documents(self, split: str) -> Sequence[Document]:
        if split == "train":
            return [*self.support, *self._pseudo_labelled]
        if split == "test" or (self._read_split(split) and not self.settings.train_on_validation):
            return self._read_split(split)
        return sample_held_out(
            self._training_documents, self.support, self.settings.validation_size
        )

    def _split_windows(self, split: str) -> tuple[list[AnnotatedWindow], list[int]]:
        windows, indices, documents = (
            list[AnnotatedWindow](),
            list[int](),
            self.get_documents(split),
        )
        for index, document in enumerate(documents):
            parts = self.template.split_windows(document, keep_entities=split == "train")
            windows += annotate_windows(parts, document.entities)
            indices += [index] * len(parts)
        check_vocabulary_coverage(annotated.window for annotated in windows)
        if split == "train":
            report_unreachable_entities(documents)
        return windows, indices
