"""Maps a data set through a Python function that builds tokenized samples."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import seqio
import tensorflow as tf
from jaxtyping import Int, Shaped

from twoiner_seqio.prompts.base import EncoderInput, TokenizedText

Features = dict[str, Any]
_TEXTS = ("inputs_pretokenized", "targets_pretokenized")
_ARRAYS = {
    "inputs": (-1,),
    "targets": (-1,),
    "prompt": (2,),  # Its id, and its length within `inputs`.
}


def build_features(encoder_input: EncoderInput, target: TokenizedText, prompt_id: int) -> Features:
    return {
        "inputs_pretokenized": encoder_input.prompt.text + encoder_input.segment.text,
        "targets_pretokenized": target.text,
        "inputs": encoder_input.prompt.tokens + encoder_input.segment.tokens,
        "targets": target.tokens,
        "prompt": (prompt_id, len(encoder_input.prompt.tokens)),
    }


def map_in_python(
    dataset: tf.data.Dataset,
    build: Callable[[Features, int], Sequence[Features]],
    more_arrays: Mapping[str, tuple[int, ...]],
    more_texts: Sequence[str] = (),
) -> tf.data.Dataset:
    """Replaces each element by the samples that `build` makes of it and a seed."""
    names, texts = list(dataset.element_spec), (*_TEXTS, *more_texts)
    shapes = {**_ARRAYS, **more_arrays}

    def tabulate(seed: Int[np.ndarray, " 2"], *values: Any) -> Shaped[np.ndarray, "samples cells"]:
        """As bytes, since the samples' lengths differ."""
        samples = build(dict(zip(names, values, strict=True)), int.from_bytes(seed.tobytes()))
        table = [
            [sample[name].strip().encode(errors="replace") for name in texts]
            + [np.array(sample[name], "<i4").tobytes() for name in shapes]
            for sample in samples
        ]
        return np.array(table, object)

    @seqio.map_over_dataset(num_seeds=1, num_parallel_calls=None)
    def build_table(element: Mapping[str, tf.Tensor], seed: tf.Tensor) -> tf.Tensor:
        arguments = [seed, *(element[name] for name in names)]
        table = tf.numpy_function(tabulate, arguments, tf.string, stateful=False)
        return tf.ensure_shape(table, (None, len(texts) + len(shapes)))

    def read_sample(cells: tf.Tensor) -> dict[str, tf.Tensor]:
        features = dict(zip((*texts, *shapes), tf.unstack(cells), strict=True))
        return features | {
            name: tf.reshape(tf.io.decode_raw(features[name], tf.int32), shape)
            for name, shape in shapes.items()
        }

    return build_table(dataset).unbatch().map(read_sample)
