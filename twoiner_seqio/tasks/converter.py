"""The SeqIO feature converter for shared prompts."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar

import seqio
import tensorflow as tf

from twoiner_seqio.tokenization.packing import (
    MergePrompts,
    Row,
    RowShape,
    Sample,
    pack_rows,
    round_up,
)
from twoiner_seqio.tokenization.span_features import ANNOTATION_SHAPES, SpanAnnotation


class SharedPromptConverter(seqio.FeatureConverter):
    """Converts task features to the model's, and never trims.

    With `pack`, for training, an element is a row of `row_shape`: see `tokenization/packing.py`.
    Without, for inference, it is one window: its `prompt`, its own `inputs`, the `copy_table` of
    tokens that mentions may copy, its `word_lengths` and its `targets`, each padded to the longest
    in the data set.
    """

    TASK_FEATURES: ClassVar = {
        name: seqio.FeatureConverter.FeatureSpec(dtype=tf.int32) for name in ("inputs", "targets")
    }
    MODEL_FEATURES = TASK_FEATURES
    PACKING_FEATURE_DTYPES: ClassVar[dict[str, Any]] = {}

    def __init__(
        self,
        pack: bool = True,
        row_shape: RowShape | None = None,
        merge_prompts: MergePrompts | None = None,
        label_offsets: Mapping[int, int] | None = None,
        **options: Any,
    ) -> None:
        """`label_offsets` says, by prompt id, where a task's labels start among the span head's."""
        super().__init__(pack=pack, **options)
        self._row_shape, self._merge_prompts = row_shape, merge_prompts
        self._label_offsets = label_offsets or {}

    def __call__(self, ds: tf.data.Dataset, task_feature_lengths: Any = None) -> tf.data.Dataset:
        # The base class would check for one length a feature, which rows of packs do not have.
        return self._convert_features(ds, task_feature_lengths)

    def get_model_feature_lengths(
        self, task_feature_lengths: Mapping[str, int]
    ) -> Mapping[str, int]:
        return task_feature_lengths

    def _convert_features(self, ds: tf.data.Dataset, task_feature_lengths: Any) -> tf.data.Dataset:
        ds = ds.map(_split_prompt)
        return self._pack_rows(ds) if self.pack else _pad(ds)

    def _pack_rows(self, dataset: tf.data.Dataset) -> tf.data.Dataset:
        shape = self._row_shape
        if shape is None:
            raise ValueError("Packing needs a row_shape.")

        def build_sample(example: Mapping[str, Any]) -> Sample:
            prompt_id = int(example["prompt_id"])
            tokens = (example[name] for name in ("prompt", "inputs", "targets", "mentions"))
            annotation = SpanAnnotation(*(example[name].tolist() for name in ANNOTATION_SHAPES))
            return Sample(prompt_id, *tokens, annotation, self._label_offsets.get(prompt_id, 0))  # type: ignore[call-arg]

        def rows() -> Iterator[Row]:
            samples = map(build_sample, dataset.as_numpy_iterator())
            return pack_rows(samples, shape, self._merge_prompts)

        return build_row_dataset(rows, shape.feature_shapes())


def build_row_dataset(
    rows: Callable[[], Iterator[Row]], shapes: Mapping[str, tuple[int, ...]]
) -> tf.data.Dataset:
    signature = {name: tf.TensorSpec(shape, tf.int32) for name, shape in shapes.items()}
    return tf.data.Dataset.from_generator(rows, output_signature=signature)


def get_task_marker(prompt_id: int) -> str:
    """The name of a feature that tells a model, when it is traced, whose labels a batch needs."""
    return f"task_{prompt_id}"


def add_missing_features(example: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
    """Gives an example with only `inputs` and `targets` no prompt, mentions or words."""
    shapes = {"mentions": (-1,), **ANNOTATION_SHAPES}
    empty = {name: tf.zeros((0, *shape[1:]), tf.int32) for name, shape in shapes.items()}
    return {"prompt": tf.zeros(2, tf.int32), **empty, **example}


def _split_prompt(example: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
    example = add_missing_features(example)
    prompt_id, boundary = tf.unstack(example["prompt"])
    return {
        **{name: example[name] for name in ("targets", "mentions", *ANNOTATION_SHAPES)},
        "prompt_id": prompt_id,
        "prompt": example["inputs"][:boundary],
        "inputs": example["inputs"][boundary:],
        "copy_table": example.get("tape", tf.zeros((0, 3), tf.int32)),
    }


def _pad(dataset: tf.data.Dataset) -> tf.data.Dataset:
    names = ("prompt", "inputs", "targets", "copy_table", "word_lengths")
    lengths = dataset.map(lambda example: tf.stack([tf.shape(example[name])[0] for name in names]))
    max_lengths = lengths.reduce(tf.zeros(len(names), tf.int32), tf.maximum).numpy()
    sizes = {
        name: round_up(max(1, n), 8)
        for name, n in zip(names, max_lengths, strict=True)
        if n or name != "prompt"
    }

    def pad(tensor: tf.Tensor, size: int) -> tf.Tensor:
        padding = [(0, size - tf.shape(tensor)[0])] + [(0, 0)] * (tensor.shape.rank - 1)
        return tf.ensure_shape(tf.pad(tensor, padding), (size, *tensor.shape[1:]))

    markers = {get_task_marker(int(e["prompt_id"])): tf.zeros(1, tf.int32) for e in dataset.take(1)}
    return dataset.map(
        lambda example: {name: pad(example[name], size) for name, size in sizes.items()} | markers
    )
