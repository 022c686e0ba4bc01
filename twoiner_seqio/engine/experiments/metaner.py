"""MetaNER's pre-training. Its run knows no types: it takes them from examples."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import seqio

from twoiner_seqio.config.settings import MetaNerSettings, Settings
from twoiner_seqio.corpus.documents import SpanConstraints
from twoiner_seqio.engine.episode_table import evaluate_episodes, format_table
from twoiner_seqio.engine.experiments.base import Experiment
from twoiner_seqio.engine.optimizer import count_warmup_steps
from twoiner_seqio.errors import UserError
from twoiner_seqio.prompts.schema import Schema
from twoiner_seqio.tasks.metaner.converter import EpisodeConverter
from twoiner_seqio.tasks.metaner.data import EpisodeData
from twoiner_seqio.tasks.metaner.episodes import get_type_list_tokens
from twoiner_seqio.tasks.metaner.packing import MetaShape
from twoiner_seqio.tasks.metaner.tasks import MAX_SAMPLE_TOKENS, EpisodeTask
from twoiner_seqio.tokenization.packing import RowShape, round_up
from twoiner_seqio.tokenization.windows import MAX_WINDOW_TOKENS

_DEFAULT_STEPS, _TRIAL_EPISODES, _QUERIES_PER_PACK = 2000, 40, 8


class MetaNerExperiment(Experiment):
    settings_group = MetaNerSettings
    extraction_arguments = "FILE --examples LABELS"

    @functools.cached_property
    def data(self) -> EpisodeData:
        sources, *others = {getattr(task, "sources", None) for task in self.registered_rates}
        if others or not sources:
            raise UserError("Give all the corpora to one register_metaner, which mixes them.")
        return EpisodeData(sources, self.settings, self.vocabulary)

    def choose_defaults(self, settings: Settings) -> dict[str, Any]:
        if "predictor" in settings.model_fields_set and settings.predictor != "decoder":
            raise UserError('MetaNER trains no span head, so PREDICTOR must be "decoder".')
        return {"predictor": "decoder"}

    def build_task(self, registered: seqio.Task) -> EpisodeTask:
        data = self.data
        return EpisodeTask(registered.sources, registered.kind, lambda: data)

    @property
    def schemas(self) -> dict[str, Schema]:
        schema = Schema({}, (), self.settings.attention, SpanConstraints(), MAX_WINDOW_TOKENS)
        return {self.provider.name: schema}

    @property
    def train_steps(self) -> int:
        return self.settings.train_steps or _DEFAULT_STEPS

    @functools.cached_property
    def row_shape(self) -> RowShape:
        queries, prompt = self.settings.row_sentences, self.settings.prompt_tokens
        if self.settings.attention == "full":
            return RowShape(queries, 0, queries, prompt + MAX_SAMPLE_TOKENS, MAX_SAMPLE_TOKENS)
        means = [self._measure_mean_lengths(task) for task in self.registered_rates]
        needed = queries * np.average(means, 0, [*self.registered_rates.values()])
        packs = max(1, queries // _QUERIES_PER_PACK)
        inputs, targets = (round_up(max(MAX_SAMPLE_TOKENS, n / packs), 16) for n in needed)
        return RowShape(queries, round_up(prompt, 8), packs, inputs, targets)

    @property
    def meta_shape(self) -> MetaShape | None:
        settings = self.settings
        if not settings.meta_loss_weight or all(
            task.kind != "in_context" for task in self.registered_rates
        ):
            return None
        count, type_list_length = settings.demonstrations, get_type_list_tokens(settings)
        if settings.attention == "full":
            surrogate_shape = RowShape(
                count, 0, count, type_list_length + MAX_SAMPLE_TOKENS, MAX_SAMPLE_TOKENS
            )
        else:  # Demonstrations that fit in a prompt fit in a pack of that length.
            surrogate_shape = RowShape(
                count, type_list_length, 1, settings.prompt_tokens, settings.prompt_tokens
            )
        return MetaShape(surrogate_shape, self.row_shape)

    def build_converter(
        self, pack: bool = True, readers: int = 1, **options: bool
    ) -> EpisodeConverter:
        warmup_steps = count_warmup_steps(self.settings, self.train_steps)

        def is_meta_row(index: int) -> bool:
            step, row = divmod(index, max(1, self.row_count // readers))
            is_due = step >= warmup_steps and (step + 1) % self.settings.meta_loss_period == 0
            return is_due and row == 0

        return EpisodeConverter(self.row_shape, self.meta_shape, is_meta_row, **options)

    def describe_data(self) -> str:
        corpora = self.data.corpora
        sentence_count = sum(len(corpus.sentences) for corpus in corpora)
        label_count = len({label for corpus in corpora for label in corpus.label_names})
        return f"{sentence_count} labelled sentences in {len(corpora)} corpora, {label_count} types"

    def compute_training_digests(self) -> list[str]:
        return self.data.digests

    def evaluate(self) -> dict[str, Any]:
        return evaluate_episodes(self.settings)

    def format_metrics(self, metrics: Mapping[str, Any]) -> str:
        return format_table(metrics)

    def _measure_mean_lengths(self, task: EpisodeTask) -> tuple[float, ...]:
        episodes = (self.data.sample_episode(task.kind, seed) for seed in range(_TRIAL_EPISODES))
        lengths = [
            (
                len(template.build_encoder_input(query.window).segment.tokens),
                len(template.build_target(query).tokens),
            )
            for template, queries in episodes
            for query in queries
        ]
        return tuple(np.mean(lengths, 0))
