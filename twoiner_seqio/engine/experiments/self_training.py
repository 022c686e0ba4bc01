"""Self-training: a first model labels the user's unlabelled text, and then learns from that too."""

import dataclasses
import json
import logging
import math
import random
import statistics
from collections.abc import Iterator, Sequence

import jax
from jax.experimental import multihost_utils

from twoiner_seqio.checkpoints.loading import load_config
from twoiner_seqio.checkpoints.locating import find_latest_checkpoint, find_model
from twoiner_seqio.checkpoints.manifest import Manifest
from twoiner_seqio.corpus.documents import Document
from twoiner_seqio.engine.experiments.base import Experiment
from twoiner_seqio.engine.experiments.twoiner import TwoinerExperiment
from twoiner_seqio.engine.run_directory import check_same_experiment, write_on_first_host
from twoiner_seqio.errors import UserError
from twoiner_seqio.extractor import Extractor
from twoiner_seqio.inference.postprocessing import apply_threshold
from twoiner_seqio.prompts.schema import Schema
from twoiner_seqio.tasks.registry import open_vocabulary
from twoiner_seqio.tasks.sources import compute_digest
from twoiner_seqio.tasks.twoiner.data import UNLABELLED, Corpus, CorpusData
from twoiner_seqio.tokenization.annotated import split_annotated_windows

_BATCH_FACTOR, _KEPT_FRACTION, _SUPPORT_FRACTION = 2, 0.5, 0.25
_DISTILLATION_STEP_FACTOR = 5
_log = logging.getLogger(__name__)


class SelfTrainingExperiment(TwoinerExperiment):
    stage_count = 2

    def iterate_stages(self) -> Iterator[Experiment]:
        teacher_directory = self.directory / "teacher"
        if self.resumed_run and not Manifest.read(teacher_directory):
            raise UserError(
                f"{self.directory} holds a run with no teacher/ in it. Choose another directory."
            )
        # The student's data exists only once its teacher is trained.
        check_same_experiment(self.directory, self.build_manifest(), ignore_data=True)
        teacher = Teacher(
            self.provider, self.settings.model_copy(update={"model_dir": str(teacher_directory)})
        )
        settings = self.settings
        if settings.student:
            load_config(find_model(settings.student))  # A wrong name fails before any training.
        texts = {
            member.name: sample_unlabelled(member.data, teacher.train_steps)
            for member in teacher.members
            if settings.self_training
            or settings.student
            or UNLABELLED in member.data.corpus.sources
        }
        if not find_latest_checkpoint(self.directory):  # Else the teacher's weights may be deleted.
            yield teacher
        yield (DistilledStudent if settings.student else Student)(self, teacher, texts)

    def delete_stage_checkpoints(self) -> None:
        while jax.process_index() == 0 and (
            path := find_latest_checkpoint(self.directory / "teacher")
        ):
            path.rmtree()


class Teacher(TwoinerExperiment):
    def find_split(self, required: str | None, *defaults: str) -> None:
        """Only the student is scored."""
        return None


class Student(TwoinerExperiment):
    """Continues from the teacher's weights, for as many steps again, with more rows in each."""

    def __init__(self, parent: Experiment, teacher: Teacher, texts: dict[str, list[str]]) -> None:
        super().__init__(parent.provider, parent.settings)
        self.origin, self._teacher, self._texts = parent, teacher, texts
        self._set_initial_model()

    def _set_initial_model(self) -> None:
        self.files = find_model(find_latest_checkpoint(self.directory) or self._teacher.directory)

    def _choose_sentences(
        self, labelled: Sequence[Document], support: Sequence[Document]
    ) -> list[Document]:
        return choose_confident(labelled, support)

    def build_data(self, corpus: Corpus) -> CorpusData:
        data, added = self._teacher.get_data(corpus), []
        if texts := self._texts.get(corpus.name):
            chosen = self._choose_sentences(
                _label_texts(self._teacher, corpus.name, texts), data.support
            )
            support_count = len(chosen) * _SUPPORT_FRACTION / (1 - _SUPPORT_FRACTION)
            repeats = max(1, round(support_count / len(data.get_windows("train"))))
            added = [*data.support] * (repeats - 1) + chosen
        return CorpusData(
            corpus, self.settings, self.vocabulary, self._adapt_schema(data.template.schema), added
        )

    def _adapt_schema(self, schema: Schema) -> Schema:
        return schema

    @property
    def train_steps(self) -> int:
        return self._teacher.train_steps

    @property
    def row_count(self) -> int:
        return _BATCH_FACTOR * super().row_count


class DistilledStudent(Student):
    """A span model from the backbone STUDENT, which learns all that the teacher extracts."""

    def _set_initial_model(self) -> None:
        name = str(self.settings.student)
        changes = {"initial_checkpoint_path": name, "predictor": "span", "attention": "shared"}
        self.settings = self.settings.model_copy(update=changes | {"examples_per_type": 0})
        self.files = find_model(name)
        self.vocabulary = open_vocabulary(self.files.vocabulary_path)

    def _choose_sentences(
        self, labelled: Sequence[Document], support: Sequence[Document]
    ) -> list[Document]:
        threshold = self._teacher.settings.min_score
        return [Document(d.text, apply_threshold(d.entities, threshold)) for d in labelled]

    def _adapt_schema(self, schema: Schema) -> Schema:
        return dataclasses.replace(schema, examples=(), attention="shared")

    @property
    def train_steps(self) -> int:
        return _DISTILLATION_STEP_FACTOR * self._teacher.train_steps


def choose_confident(labelled: Sequence[Document], support: Sequence[Document]) -> list[Document]:
    """The more confident half of the sentences with entities.

    An empty prediction has no score, so those are added only as far as the support set has them.
    """

    def compute_uncertainty(sentence: Document) -> float:
        return -statistics.fmean(math.log(entity.score or 1e-9) for entity in sentence.entities)

    ranked = sorted(
        (sentence for sentence in labelled if sentence.entities), key=compute_uncertainty
    )
    kept = ranked[: math.ceil(_KEPT_FRACTION * len(ranked))]
    positive_count = sum(bool(document.entities) for document in support)
    empty = [sentence for sentence in labelled if not sentence.entities]
    return kept + empty[: len(kept) * (len(support) - positive_count) // positive_count]


def sample_unlabelled(data: CorpusData, step_count: int) -> list[str]:
    """Distinct sentences, and no more than would fill the student's steps once."""
    per_step = _BATCH_FACTOR * data.settings.batch_size * (1 - _SUPPORT_FRACTION)
    max_count, texts = int(step_count * per_step / _KEPT_FRACTION), data.unlabelled_texts
    if not texts:
        raise UserError(
            "There is no unlabelled text that is not also labelled, so nothing to self-train on."
        )
    rng, sampled = random.Random(data.settings.random_seed), dict[str, None]()
    for text in rng.sample(texts, len(texts)):
        sentences = split_annotated_windows(Document(text), data.vocabulary)
        sampled |= dict.fromkeys(sentence.window.text for sentence in sentences)
        if len(sampled) >= max_count:
            _log.info(
                "Sampled %d sentences of the unlabelled text. More steps would use more.", max_count
            )
            break
    return rng.sample(list(sampled), min(max_count, len(sampled)))


def _label_texts(teacher: Teacher, member: str, texts: Sequence[str]) -> list[Document]:
    """Kept in a file, since another machine would round differently, and could not resume."""
    is_default = member == teacher.default_member.name
    digest = compute_digest([*map(Document, texts)])
    path = teacher.directory / f"labels-{digest if is_default else f'{member}-{digest}'}.jsonl"
    exists = path.exists()
    multihost_utils.sync_global_devices("labels looked for")
    if not exists:
        if not find_latest_checkpoint(teacher.directory):
            raise UserError(
                f"{teacher.directory.parent} holds a run on other unlabelled text. Choose another "
                "directory."
            )
        extractor = Extractor.load(
            teacher.directory, member=None if is_default else member, dtype=teacher.settings.dtype
        )
        records = extractor.stream(texts, threshold=0)
        write_on_first_host(path, "".join(f"{json.dumps(record)}\n" for record in records).encode())
    multihost_utils.sync_global_devices("labels written")
    return [Document.from_record(json.loads(line)) for line in path.read_bytes().splitlines()]
