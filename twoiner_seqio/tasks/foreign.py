"""Adapts any SeqIO task with `inputs` and `targets`, so that it trains beside 2INER's."""

import functools
import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import seqio
import tensorflow as tf

from twoiner_seqio.errors import UserError
from twoiner_seqio.tasks.base import FEATURES, LazyTask, TaskData
from twoiner_seqio.tasks.converter import add_missing_features
from twoiner_seqio.tokenization.packing import Sample

MAX_SCANNED_EXAMPLES = 100_000


class ForeignTask(LazyTask[TaskData]):
    """Its examples have no shared prompt."""

    def __init__(self, task: seqio.Task, data: TaskData) -> None:
        super().__init__(task.name, lambda: data, source=task.source)
        self._task, self._settings = task, data.settings
        self.list_samples = functools.cache(self._scan_samples)
        for name in FEATURES:
            if name not in task.output_features or "train" not in task.splits:
                raise UserError(
                    f"The task {task.name} needs a train split with inputs and targets."
                )
            pieces, expected = (
                vocabulary.tokenizer.id_to_piece([*range(data.vocabulary.size)])
                if isinstance(vocabulary, seqio.SentencePieceVocabulary)
                and len(vocabulary.tokenizer) >= data.vocabulary.size
                else None
                for vocabulary in (task.output_features[name].vocabulary, data.seqio_vocabulary)
            )
            if pieces != expected:
                raise UserError(
                    f"The {name} of {task.name} do not use the model's vocabulary. Give them "
                    "twoiner_seqio.load_vocabulary(MODEL)."
                )

    def get_dataset(
        self, sequence_length: Any = None, split: str = "train", **options: Any
    ) -> tf.data.Dataset:
        use_cached = self._settings.use_cached_tasks and self._task.supports_caching
        options |= {"use_cached": use_cached, "trim_output_features": False}
        dataset = self._task.get_dataset(self._settings.task_feature_lengths, split, **options)
        return dataset.map(add_missing_features)

    def _scan_samples(self) -> list[Sample]:
        """The first examples, from which rows are sized."""
        dataset = self.get_dataset(shuffle=False, seed=0, num_epochs=1).take(MAX_SCANNED_EXAMPLES)
        samples = [Sample(0, (), e["inputs"], e["targets"]) for e in dataset.as_numpy_iterator()]
        if not samples:
            raise UserError(f"The task {self.name} has no training example.")
        if len(samples) == MAX_SCANNED_EXAMPLES and not self._settings.task_feature_lengths:
            raise UserError(
                f"{self.name} has {MAX_SCANNED_EXAMPLES:,} examples or more, which is too many to "
                "measure. Set TASK_FEATURE_LENGTHS to the most tokens that they have."
            )
        return samples

    def get_max_lengths(self, split: str) -> Mapping[str, int]:
        """A random preprocessor may make longer examples, up to TASK_FEATURE_LENGTHS."""
        limits: Mapping[Any, int] = self._settings.task_feature_lengths or {}
        return {
            name: max(limits.get(name, 1), *(len(getattr(s, name)) for s in self.list_samples()))
            for name in FEATURES
        }

    def compute_digest(self) -> str:
        tokens = b"".join(np.r_[s.inputs, s.targets].tobytes() for s in self.list_samples())
        return hashlib.sha256(tokens).hexdigest()[:16]
