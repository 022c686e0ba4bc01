"""2INER's four tasks, as SeqIO preprocessors.

Each maps examples with `text`, `spans` and `labels` (see `sentences.py`) to examples with `inputs`
and `targets`. The docstrings show them for `Tom Hanks in Big`.
"""

import zlib
from collections.abc import Callable

import tensorflow as tf

from twoiner_seqio.prompts import twoiner
from twoiner_seqio.tasks.python_map import Features, build_features, map_in_python
from twoiner_seqio.tasks.twoiner.data import CorpusData
from twoiner_seqio.tasks.twoiner.sentences import decode_sentence
from twoiner_seqio.tokenization.copy_table import build_copy_table
from twoiner_seqio.tokenization.span_features import ANNOTATION_SHAPES

LoadData = Callable[[], CorpusData]
_ARRAY_SHAPES = {"window": (), "tape": (-1, 3), "mentions": (-1,)}  # `tape` is the copy table.


def main_task(dataset: tf.data.Dataset, load_data: LoadData) -> tf.data.Dataset:
    """Finds mentions and their types, given the labels and some Examples of each.

    targets: Tom Hanks is an actor. Big is a title.
    """
    return build_task_samples(dataset, load_data, twoiner.MAIN)


def entity_extraction(dataset: tf.data.Dataset, load_data: LoadData) -> tf.data.Dataset:
    """Finds mentions, with no types.

    targets: Tom Hanks is an entity word. Big is an entity word.
    """
    return build_task_samples(dataset, load_data, twoiner.ENTITY_EXTRACTION)


def entity_typing(dataset: tf.data.Dataset, load_data: LoadData) -> tf.data.Dataset:
    """Gives each mention its type, given the labels and the mentions.

    targets: Tom Hanks is an actor. Big is a title.
    """
    return build_task_samples(dataset, load_data, twoiner.ENTITY_TYPING)


def type_extraction(dataset: tf.data.Dataset, load_data: LoadData) -> tf.data.Dataset:
    """Lists the types that occur, with no mentions.

    targets: actor type exists in the sentence. title type exists in the sentence.
    """
    return build_task_samples(dataset, load_data, twoiner.TYPE_EXTRACTION)


def build_task_samples(
    dataset: tf.data.Dataset, load_data: LoadData, spec: twoiner.TaskSpec
) -> tf.data.Dataset:
    """Works a row at a time, since a row's sentences share one prompt."""
    data = load_data()
    builder, prompt_id = data.sample_builder, get_prompt_id(data.corpus.name, spec)

    def build_row(row: Features, seed: int) -> list[Features]:
        examples = [
            dict(zip(row, values, strict=True)) for values in zip(*row.values(), strict=True)
        ]
        sentences = [data.template.annotate_sentence(decode_sentence(e)) for e in examples]
        if examples[0]["training"]:
            samples = builder.build_training_row(sentences, spec, seed)
        else:
            samples = [(s, builder.build_sample(s, spec), []) for s in sentences]
        return [
            build_features(*sample, prompt_id)
            | {"split": example["split"].decode(), "window": example["window"]}
            | {"tape": build_copy_table(sentence.window), "mentions": mentions}
            | builder.build_annotation(sentence, spec)._asdict()
            for example, (sentence, sample, mentions) in zip(examples, samples, strict=True)
        ]

    is_shared = data.template.schema.attention == "shared"
    rows = dataset.padded_batch(data.settings.row_sentences if is_shared else 1)
    return map_in_python(rows, build_row, _ARRAY_SHAPES | ANNOTATION_SHAPES, ["split"])


def get_prompt_id(corpus_name: str, spec: twoiner.TaskSpec) -> int:
    return zlib.crc32(f"{corpus_name}_{spec.name}".encode()) >> 1
