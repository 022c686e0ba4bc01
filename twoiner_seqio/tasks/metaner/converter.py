"""The SeqIO feature converter for MetaNER's episodes."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from twoiner_seqio.tasks.converter import SharedPromptConverter, build_row_dataset
from twoiner_seqio.tasks.metaner.packing import MetaShape, TokenizedEpisode, pack_episodes
from twoiner_seqio.tokenization.packing import RowShape, Sample
from twoiner_seqio.tokenization.vocabulary import EOS


class EpisodeConverter(SharedPromptConverter):
    """An element is a row: see `tasks/metaner/packing.py`. `is_meta_row` takes a row's index."""

    def __init__(
        self,
        row_shape: RowShape,
        meta_shape: MetaShape | None,
        is_meta_row: Callable[[int], bool],
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self._shapes, self._is_meta_row = (row_shape, meta_shape), is_meta_row

    def _convert_features(self, ds: tf.data.Dataset, task_feature_lengths: Any) -> tf.data.Dataset:
        row_shape, meta_shape = self._shapes
        return build_row_dataset(
            lambda: pack_episodes(
                group_episodes(ds.as_numpy_iterator()),
                *self._shapes,
                map(self._is_meta_row, itertools.count()),
            ),
            row_shape.feature_shapes() | (meta_shape.feature_shapes() if meta_shape else {}),
        )


def group_episodes(examples: Iterable[Mapping[str, np.ndarray]]) -> Iterator[TokenizedEpisode]:
    """Examples with only `inputs` and `targets` are each an episode."""
    counter = itertools.count()
    groups = itertools.groupby(
        examples, lambda e: e["prompt"][0] if "prompt" in e else next(counter)
    )
    for index, (_, group) in enumerate(groups):
        queries = []
        for example in group:
            tokens, boundary = example["inputs"].tolist(), example.get("prompt", (0, 0))[1]
            targets = example["targets"].tolist()
            queries.append(Sample(index, tokens[:boundary], tokens[boundary:], targets))
        flat = example.get("lessons", np.zeros(0))
        parts = [part.tolist() for part in np.split(flat, np.flatnonzero(flat == EOS) + 1)[:-1]]
        start, end = example.get("demonstration_span", (0, 0))
        yield TokenizedEpisode(
            queries, (start, end), list(zip(parts[::2], parts[1::2], strict=True))
        )
