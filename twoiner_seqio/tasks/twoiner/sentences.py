"""The SeqIO data source of a corpus's sentences, and the format of its examples.

text      "Tom Hanks in Big"
spans     [[0, 0, 9], [1, 13, 16]]    each fragment's entity index, start and end, in characters
labels    ["ACTOR", "TITLE"]          each fragment's label
training  True                        whether preprocessors may augment it
split, window                         where the metric finds it again
"""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import seqio
import tensorflow as tf

from twoiner_seqio.corpus.documents import Document, Entity
from twoiner_seqio.tasks.twoiner.data import CorpusData
from twoiner_seqio.tokenization.annotated import extract_sentence

_UTF8 = "utf-8", "surrogatepass"  # JSON can hold half of a surrogate pair.


class SentenceSource(seqio.DataSource):
    """One example for each window. Unshuffled, `train` is read to be scored."""

    def __init__(self, load_data: Callable[[], CorpusData]) -> None:
        super().__init__(splits=(), caching_permitted=False)
        self._load_data = load_data

    @property
    def splits(self) -> Sequence[str]:
        return self._load_data().splits

    @property
    def supports_arbitrary_sharding(self) -> bool:
        return True

    def list_shards(self, split: str) -> Sequence[str]:
        return [split]

    def num_input_examples(self, split: str) -> int:
        return len(self._load_data().get_windows(split))

    def get_dataset(
        self,
        split: str = "train",
        shuffle: bool = True,
        seed: int | None = None,
        shard_info: seqio.ShardInfo | None = None,
        **unused: Any,
    ) -> tf.data.Dataset:
        data = self._load_data()
        indices = list_shard_windows(data, split, shard_info, by_document=not shuffle)
        if shuffle and not indices:  # A few-shot support set can be smaller than a pod.
            indices = list_shard_windows(data, split)
        sentences = [extract_sentence(data.get_windows(split)[index]) for index in indices]
        columns = _encode_sentences(sentences) | {"window": tf.constant(indices, tf.int32)}
        constants = {"split": split, "training": shuffle and split == "train"}
        rows = tf.data.Dataset.range(len(indices))
        rows = rows.shuffle(len(indices), seed) if shuffle else rows
        return rows.map(lambda row: {name: c[row] for name, c in columns.items()} | constants)


def list_shard_windows(
    data: CorpusData, split: str, shard: seqio.ShardInfo | None = None, by_document: bool = True
) -> list[int]:
    """The indices of a shard's windows. Inference needs all of a document's in one shard."""
    keys = data.get_document_indices(split)
    keys = keys if by_document else range(len(keys))
    return [i for i, key in enumerate(keys) if not shard or key % shard.num_shards == shard.index]


def decode_sentence(example: Mapping[str, Any]) -> Document:
    """From NumPy values. Empty spans, which batching adds as padding, are ignored."""
    fragments = zip(example["spans"].tolist(), example["labels"], strict=True)
    groups = itertools.groupby(fragments, lambda pair: (pair[0][0], pair[1]))
    entities = (
        Entity(tuple((start, end) for (_, start, end), _ in group), label.decode(*_UTF8))
        for (_, label), group in groups
        if label
    )
    return Document(example["text"].decode(*_UTF8), tuple(entities))


def _encode_sentences(sentences: Sequence[Document]) -> dict[str, tf.Tensor | tf.RaggedTensor]:
    spans, labels, counts = [], [], []
    for sentence in sentences:
        for index, entity in enumerate(sentence.entities):
            spans += [(index, *fragment) for fragment in entity.fragments]
            labels += [entity.label.encode(*_UTF8)] * len(entity.fragments)
        counts.append(len(spans))
    splits = tf.constant([0, *counts], tf.int64)
    return {
        "text": tf.constant([sentence.text.encode(*_UTF8) for sentence in sentences], tf.string),
        "spans": tf.RaggedTensor.from_row_splits(np.array(spans, np.int32).reshape(-1, 3), splits),
        "labels": tf.RaggedTensor.from_row_splits(tf.constant(labels, tf.string), splits),
    }
