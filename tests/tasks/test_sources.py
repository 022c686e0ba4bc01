"""Each kind of source that `register_ner` accepts gives the same documents."""

import json

import datasets
import numpy as np
import pyarrow
import pytest
import seqio
import tensorflow as tf
import tensorflow_datasets as tfds
from harness import build_experiment, parse_markup

from twoiner_seqio import Document, Entity, UserError, register_ner

DOCUMENTS = [parse_markup(text) for text in ("[Ann Lee|PER] saw [Łódź|LOC]", "It rained")]
RECORDS = [document.to_record() for document in DOCUMENTS]
TAG_NAMES = ["O", "B-PER", "I-PER", "B-LOC"]
TAGGED = [
    {"tokens": ["Ann", "Lee", "saw", "Łódź"], "ner_tags": [1, 2, 0, 3]},
    {"tokens": ["It", "rained"], "ner_tags": [0, 0]},
]


@pytest.fixture
def read_splits(tiny_macros):
    def read(*sources, **named_sources):
        name = register_ner("sources", *sources, **named_sources)
        data = build_experiment(tiny_macros, MIXTURE_OR_TASK_NAME=name).default_member.data
        return {split: list(data.get_documents(split)) for split in data.splits}

    return read


def build_span_dataset(split, shuffle_files, seed=None):
    """Spans as TFDS stores them: a list for each of their fields."""
    columns = {"start": [[0, 12], []], "end": [[7, 16], []], "label": [["PER", "LOC"], []]}
    spans = {name: tf.ragged.constant(rows) for name, rows in columns.items()}
    return tf.data.Dataset.from_tensor_slices(
        {"text": [d.text for d in DOCUMENTS], "spans": spans}
    ).map(lambda x: x)


@pytest.mark.parametrize(
    "build_source",
    [
        lambda: DOCUMENTS,
        lambda: RECORDS,
        lambda: iter(RECORDS),
        lambda: lambda: RECORDS,
        lambda: pyarrow.Table.from_pylist(RECORDS),
        lambda: seqio.FunctionDataSource(build_span_dataset, ["train"]),
    ],
)
def test_in_memory_sources(build_source, read_splits):
    assert read_splits(build_source()) == {"train": DOCUMENTS}


def test_file_patterns_and_text_line_sources(read_splits, tmp_path):
    for index, record in enumerate(RECORDS):
        (tmp_path / f"part-{index}.jsonl").write_text(json.dumps(record) + "\n")
    pattern = str(tmp_path / "part-*.jsonl")
    assert read_splits(pattern) == {"train": DOCUMENTS}
    assert (
        read_splits(RECORDS, test=seqio.TextLineDataSource({"dev": pattern}))["test"] == DOCUMENTS
    )
    (tmp_path / "part-0.jsonl").rename(tmp_path / "labels[1].jsonl")
    assert read_splits(tmp_path / "labels[1].jsonl") == {"train": DOCUMENTS[:1]}


def test_hugging_face_data_sets_with_class_labels_and_splits(read_splits):
    tags = datasets.Sequence(datasets.ClassLabel(names=TAG_NAMES))
    dataset = datasets.Dataset.from_list(TAGGED).cast_column("ner_tags", tags)
    assert (
        read_splits(dataset) == read_splits(dataset.to_iterable_dataset()) == {"train": DOCUMENTS}
    )
    splits = datasets.DatasetDict(train=dataset, test=dataset.select([0]))
    assert read_splits(splits) == {"train": DOCUMENTS, "test": DOCUMENTS[:1]}


class TaggedSentences(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        tokens = tfds.features.Sequence(tfds.features.Text())
        tags = tfds.features.Sequence(tfds.features.ClassLabel(names=TAG_NAMES))
        features = tfds.features.FeaturesDict({"tokens": tokens, "ner": tags})
        return tfds.core.DatasetInfo(builder=self, features=features, disable_shuffling=True)

    def _split_generators(self, dl_manager):
        return {
            "train": self._generate_examples(TAGGED),
            "dev": self._generate_examples(TAGGED[:1]),
        }

    def _generate_examples(self, rows):
        return enumerate({"tokens": row["tokens"], "ner": row["ner_tags"]} for row in rows)


def test_tfds_with_class_labels_and_splits(read_splits, tmp_path, monkeypatch):
    monkeypatch.setattr(seqio.utils, "_TFDS_DATA_DIR_OVERRIDE", None)
    source = seqio.TfdsDataSource("tagged_sentences:1.0.0", tfds_data_dir=str(tmp_path))
    config = tfds.download.DownloadConfig(try_download_gcs=False)
    TaggedSentences(data_dir=tmp_path).download_and_prepare(download_config=config)
    assert read_splits(source) == {"train": DOCUMENTS, "validation": DOCUMENTS[:1]}


def test_a_source_with_no_entity_is_refused(tiny_macros):
    experiment = build_experiment(tiny_macros, MIXTURE_OR_TASK_NAME=register_ner("sources", []))
    with pytest.raises(UserError, match="holds no labelled entity"):
        experiment.check_data()


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (7, r"sources.train must be a file name or pattern, .* not 7"),
        (None, "sources.train must be"),
        (RECORDS[0], "sources.train must be"),
        (lambda: 7, "The result of sources.train must be"),
        ("no/such/*.jsonl", r"No file matches no/such/\*.jsonl"),
        ([RECORDS[0], {"text": "a", "label": [[0, 9, "X"]]}], "sources.train:2"),
        ([Document("a", (Entity(((0, 9),), "X"),))], "sources.train:1: a Document takes"),
        ([Document("a", (Entity(0, 1, "X"),))], "sources.train:1: a Document takes"),
        (np.arange(3), "sources.train:1"),
        (seqio.FunctionDataSource(build_span_dataset, ["a", "b"]), "no train split, only a, b"),
        (seqio.TextLineDataSource({"train": "/no/such/file"}), "sources.train cannot be read"),
        (seqio.TfdsDataSource("no_such_data_set:1.0.0"), "no_such_data_set"),
    ],
    ids=range(12),
)
def test_a_wrong_source_gets_a_message(source, message, read_splits):
    with pytest.raises(UserError, match=message):
        read_splits(source)
