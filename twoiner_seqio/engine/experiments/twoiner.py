"""2INER: fine-tuning on the labels of one corpus or several."""

import dataclasses
import functools
import itertools
import logging
import math
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import seqio

from twoiner_seqio.checkpoints.loading import load_config
from twoiner_seqio.checkpoints.manifest import Manifest
from twoiner_seqio.config.settings import DecodingSettings, Mode, Settings, TwoinerSettings
from twoiner_seqio.corpus.labels import check_label_overrides
from twoiner_seqio.engine.evaluation import evaluate_checkpoint
from twoiner_seqio.engine.experiments.base import Experiment, Member, Provider
from twoiner_seqio.errors import UserError
from twoiner_seqio.inference.predictors import check_predictor, needs_decoder
from twoiner_seqio.model.config import SpanHeadConfig
from twoiner_seqio.prompts.schema import Schema
from twoiner_seqio.prompts.twoiner import MAIN
from twoiner_seqio.scoring.tables import format_member_scores
from twoiner_seqio.tasks.base import LazyTask, TaskData
from twoiner_seqio.tasks.converter import SharedPromptConverter
from twoiner_seqio.tasks.foreign import ForeignTask
from twoiner_seqio.tasks.twoiner.data import Corpus, CorpusData
from twoiner_seqio.tasks.twoiner.tasks import NerTask
from twoiner_seqio.tokenization.packing import RowShape, Sample, fit_row_shape
from twoiner_seqio.tokenization.span_features import find_word_spans, split_flat_sequences

_MIN_STEPS, _EPOCHS_OF_ONE_SENTENCE = 60, 80
_log = logging.getLogger(__name__)


class TwoinerExperiment(Experiment):
    """In evaluation and inference, a run's prompts and attention win over the settings, and its
    search is the default."""

    settings_group = TwoinerSettings

    def __init__(self, provider: Provider, settings: Settings, mode: Mode = "train") -> None:
        super().__init__(provider, settings, mode)
        self._scored_run = run = None if mode == "train" else self.files.fine_tuned_run
        if run:
            # The run's shots and seeds keep its support set out of a sampled validation split.
            inherited = {n: run.experiment[n] for n in ("shots", "random_seed", "support_seed")}
            decoding = {name: getattr(run, name) for name in DecodingSettings.model_fields}
            if run.predictor == "ensemble" and not self.settings.constrained:
                decoding["predictor"] = "decoder"
            self.settings = self.settings.with_defaults(decoding).model_copy(update=inherited)
        self.get_data = functools.cache(self.build_data)
        settings = self.settings
        if mode != "train":
            check_predictor(
                settings.predictor, self.config, settings.constrained, settings.checkpoint_path
            )
        elif settings.predictor != "decoder" and settings.attention == "full":
            raise UserError(
                'The span head reads the labels in the shared prompt. With ATTENTION = "full", '
                'PREDICTOR must be "decoder".'
            )

    def choose_defaults(self, settings: Settings) -> dict[str, Any]:
        stored = load_config(self.files)
        if not stored.num_decoder_layers:
            return settings.choose_predictor_defaults("span")
        lacks_head = self.mode != "train" and not stored.span_head
        return settings.choose_predictor_defaults("decoder" if lacks_head else None)

    @property
    def trains_decoder(self) -> bool:
        return any(needs_decoder(self.settings.predictor, s) for s in self.schemas.values())

    def build_span_head_config(self) -> SpanHeadConfig | None:
        if self.settings.predictor == "decoder":
            return None
        depths = (
            len(split_flat_sequences(find_word_spans(sentence, schema.labels)))
            for member, schema in zip(self.members, self.schemas.values(), strict=True)
            if schema.constraints.overlapping
            for sentence in member.data.get_windows("train")
        )
        return SpanHeadConfig(sum(len(s.labels) for s in self.schemas.values()), max([1, *depths]))

    def build_data(self, corpus: Corpus) -> CorpusData:
        run = self._scored_run or self.resumed_run
        schema = run.schemas.get(corpus.name) if run else None
        if self._scored_run:
            schema = schema or self._scored_run.get_schema()
        require_labels = self.mode != "infer"
        return CorpusData(
            corpus, self.settings, self.vocabulary, schema, require_labels=require_labels
        )

    def build_task(self, registered: seqio.Task) -> LazyTask[Any]:
        if not isinstance(registered, NerTask):
            if self.settings.predictor == "span":
                raise UserError(
                    f'The task {registered.name} needs a decoder, so PREDICTOR cannot be "span".'
                )
            return ForeignTask(registered, TaskData(self.settings, self.vocabulary))
        data = self.get_data(registered.corpus)
        return NerTask(registered.corpus, registered.spec, lambda: data)

    @functools.cached_property
    def members(self) -> list[Member]:
        members, rates = list[Member](), self.registered_rates
        for registered in sorted(rates, key=lambda task: (-rates[task], task.name)):
            if isinstance(registered, NerTask) and registered.spec is MAIN:
                task = self.build_task(registered)
                data = task.load_data()
                if self._scored_run and (
                    reason := self._find_label_mismatch(data, self._scored_run)
                ):
                    if not members:
                        raise UserError(reason)
                    _log.warning("%s It is not scored.", reason)
                    continue
                members.append(Member(data.corpus.name, data, task))  # type: ignore[arg-type]
        if not members:
            raise UserError(
                f"{self.provider.name} holds no main task from register_ner, so it has no labels "
                "to extract."
            )
        return members

    @property
    def schemas(self) -> dict[str, Schema]:
        return {member.name: member.data.template.schema for member in self.members}

    @property
    def train_steps(self) -> int:
        sentence_count = sum(len(member.data.get_windows("train")) for member in self.members)
        epochs = max(2, _EPOCHS_OF_ONE_SENTENCE / math.sqrt(sentence_count))
        steps = math.ceil(epochs * sentence_count / self.settings.batch_size)
        return self.settings.train_steps or max(_MIN_STEPS, steps)

    @functools.cached_property
    def row_shape(self) -> RowShape:
        """Fitted to each task's samples, in the mixture's proportions."""
        tasks: dict[Any, float] = self.task_rates
        main_rate = sum(rate for task, rate in tasks.items() if task.metric_fns)
        samples = {task: task.list_samples() for task in tasks}
        groups: list[list[Sample]] = [[] for _ in range(max(map(len, samples.values())))]
        for task, rate in tasks.items():
            count = math.ceil(len(groups) * rate / main_rate)
            for index, sample in zip(range(count), itertools.cycle(samples[task])):
                groups[index * len(groups) // count].append(sample)
        prompts = [len(task_samples[0].prompt) for task_samples in samples.values()]
        lengths = np.array([[*task.get_max_lengths("train").values()] for task in tasks])
        lengths[:, 0] -= prompts
        sample_count = round(self.settings.row_sentences * sum(tasks.values()) / main_rate)
        shape = fit_row_shape(groups, sample_count, sum(prompts), lengths.max(0).tolist())
        head = self.config.span_head
        return dataclasses.replace(shape, span_depth=head.depth if head else 0)

    def build_converter(
        self, pack: bool = True, readers: int = 1, **options: bool
    ) -> SharedPromptConverter:
        label_offsets = {m.main_task.prompt_id: self.get_label_offset(m) for m in self.members}
        return SharedPromptConverter(
            pack, self.row_shape if pack else None, self._merge_prompts, label_offsets, **options
        )

    def check_data(self) -> None:
        super().check_data()
        check_predictor(self.settings.predictor, self.config, self.settings.constrained, "The run")
        labels = {label for schema in self.schemas.values() for label in schema.labels}
        check_label_overrides(self.settings.label_words, labels)
        run = self.files.fine_tuned_run
        earlier = (
            {label for schema in run.schemas.values() for label in schema.labels} if run else set()
        )
        if lost := sorted(earlier - labels):
            _log.warning(
                "The new run will not extract %s, which %s does: the training data has no such "
                "label. To keep a label, add sentences that have it.",
                ", ".join(lost),
                self.settings.initial_checkpoint_path,
            )

    def describe_data(self) -> str:
        sentence_count = sum(len(member.data.get_windows("train")) for member in self.members)
        label_count = sum(len(schema.labels) for schema in self.schemas.values())
        return f"{sentence_count} labelled sentences, {label_count} types"

    def compute_training_digests(self) -> list[str]:
        tasks: Any = self.task_rates
        return sorted({task.compute_digest() for task in tasks})

    def evaluate(self) -> dict[str, Any]:
        return evaluate_checkpoint(self)

    def format_metrics(self, metrics: Mapping[str, Any]) -> str:
        return format_member_scores(metrics)

    def _merge_prompts(self, samples: Sequence[Sample]) -> Sequence[int]:
        """New Examples, which avoid the mentions of all `samples`."""
        tasks = (task for task in self.task_rates if isinstance(task, NerTask))
        task = next(task for task in tasks if task.prompt_id == samples[0].prompt_id)
        mentions = {int(index) for sample in samples for index in sample.mentions}
        seed = zlib.crc32(np.concatenate([sample.prompt for sample in samples]).tobytes())
        return task.load_data().sample_builder.sample_prompt(task.spec, mentions, seed).tokens

    def _find_label_mismatch(self, data: CorpusData, run: Manifest) -> str | None:
        """Why `data` cannot be scored with the schema that the run has for it, if it cannot."""
        name, known = data.corpus.name, data.template.schema.labels
        if "train" not in data.corpus.sources:
            return None
        # Each member has its labels. Run formats 1 to 3 stored only one member's.
        is_guess = name not in run.schemas and len(run.experiment["training_data"]) > 1
        if self.mode == "infer" and not is_guess:
            return None
        labels = {entity.label for d in data.get_documents("train") for entity in d.entities}
        if labels.isdisjoint(known) or (is_guess and not labels.issubset(known)):
            advice = " Repeat its training command to add this member." * (
                len(run.schemas) == 1 and is_guess
            )
            return (
                f"{name} has the labels {', '.join(sorted(labels))}, but "
                f"{self.settings.checkpoint_path} extracts {', '.join(known)}.{advice}"
            )
        return None
