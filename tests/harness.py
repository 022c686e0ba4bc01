"""Constants, and builders for the documents, settings and commands that tests share."""

import importlib.util
import json
import os
import pathlib
import re
import subprocess
import sys

import jax
import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.util.tensor_util import make_ndarray

from twoiner_seqio.checkpoints.loading import load_config, load_params
from twoiner_seqio.checkpoints.locating import find_model
from twoiner_seqio.config.settings import Settings
from twoiner_seqio.corpus.documents import Document, Entity, SpanConstraints
from twoiner_seqio.corpus.edge_symbols import find_edge_symbols
from twoiner_seqio.corpus.labels import verbalize_labels
from twoiner_seqio.engine import inference, training
from twoiner_seqio.engine.experiments.factory import open_experiment
from twoiner_seqio.model.config import T5Config
from twoiner_seqio.prompts.schema import Schema
from twoiner_seqio.prompts.twoiner import TwoinerTemplate

ROOT = pathlib.Path(__file__).parent.parent
QUICKSTART = ROOT / "twoiner_seqio/quickstart"
SHARED_DATA = pathlib.Path(os.environ.get("TWOINER_DATA_DIR", ROOT.parent / "shared/data"))
HAS_T5X = importlib.util.find_spec("t5x") is not None
needs_t5x = pytest.mark.skipif(not HAS_T5X, reason="upstream T5X is not installed")
TINY = T5Config(
    vocab_size=640,
    emb_dim=32,
    num_heads=4,
    head_dim=8,
    mlp_dim=64,
    num_encoder_layers=2,
    num_decoder_layers=2,
    mlp_activations=("gelu", "linear"),
    logits_via_embedding=False,
)
TINY_MACROS = {
    "MIXTURE_OR_TASK_NAME": "quickstart",
    "TRAIN_STEPS": 60,
    "CHECKPOINT_PERIOD": 10,
    "BATCH_SIZE": 4,
    "SENTENCES_PER_ROW": 2,
    "EXAMPLES_PER_TYPE": 1,
    "LEARNING_RATE": 0.01,
    "THRESHOLD": 0.0,  # Its scores are all low.
    "DTYPE": "float32",
}
# MetaNER's pre-training on the quickstart's two files. `build_metaner_flags` registers it for
# commands.
TINY_METANER = {
    "MIXTURE_OR_TASK_NAME": "tiny_metaner",
    "TRAIN_STEPS": 3,
    "BATCH_SIZE": 4,
    "SENTENCES_PER_ROW": 2,
    "PROMPT_TOKENS": 192,
    "META_LOSS_PERIOD": 2,
    "META_LOSS_WEIGHT": 1.0,
    "LEARNING_RATE": 0.001,
    "DROPOUT_RATE": 0.0,
    "DTYPE": "float32",
}
TINY_CORPORA = [str(QUICKSTART / "train.jsonl"), str(QUICKSTART / "test.jsonl")]


def parse_markup(text):
    """A document from text in which each entity is written `[mention|label]`."""
    plain_text, entities = "", []
    for part in re.split(r"(\[[^\[\]|]+\|[^\[\]]+\])", text):
        if match := re.fullmatch(r"\[(.+)\|(.+)\]", part, re.DOTALL):
            entities.append(Entity(((len(plain_text), len(plain_text) + len(match[1])),), match[2]))
        plain_text += match[1] if match else part
    return Document(plain_text, tuple(entities))


def build_template(documents, vocabulary, **fields):
    labels = {entity.label for document in documents for entity in document.entities}
    defaults = {
        "examples": (),
        "attention": "shared",
        "constraints": SpanConstraints.of(documents),
        "window_tokens": 127,
        "edge_symbols": find_edge_symbols(m for document in documents for m in document.mentions),
    }
    return TwoinerTemplate(
        Schema(verbalize_labels(labels or {"thing"}), **defaults | fields), vocabulary
    )


def build_settings(macros, **more):
    return Settings.from_macros(
        {name: _to_literal(value) for name, value in (macros | more).items()}
    )


def build_experiment(macros, mode="train", **more):
    return open_experiment(build_settings(macros, **more), mode)


def train(settings):
    return training.train(open_experiment(settings))


def evaluate(settings):
    return open_experiment(settings, "eval").evaluate()


def infer(settings, shard_index=0):
    return inference.infer(open_experiment(settings, "infer"), shard_index)


def build_macro_flags(macros, gin_file="gin/quickstart.gin", **more):
    values = {"SHOW_SENTENCES": 0} | macros | more
    return [
        f"--gin_file={gin_file}",
        *(f"--gin.{name}={_to_literal(v)!r}" for name, v in values.items()),
    ]


def build_registration_flags(function, **arguments):
    """Flags that have a command register its mixture."""
    return [
        f"--gin.MIXTURE_OR_TASK_NAME=@twoiner_seqio.{function}()",
        *(f"--gin.twoiner_seqio.{function}.{name}={v!r}" for name, v in arguments.items()),
    ]


def build_metaner_flags(macros, **more):
    mixture = build_registration_flags(
        "register_metaner", name="tiny_metaner", corpora=TINY_CORPORA
    )
    return [*build_macro_flags(macros, **more), *mixture]


def _to_literal(value):
    return str(value) if isinstance(value, os.PathLike) else value


def build_command_line(name, *arguments):
    return [
        sys.executable,
        "-P",
        "-c",
        f"from twoiner_seqio.cli.{name} import main; main()",
        *map(str, arguments),
    ]


def run_command(name, *arguments, status=0, env=None, **options):
    result = subprocess.run(
        build_command_line(name, *arguments),
        capture_output=True,
        text=True,
        timeout=900,
        env=os.environ | (env or {}),
        **options,
    )
    assert result.returncode == status, result.stderr[-4000:]
    assert "Traceback" not in result.stderr
    return result


def parse_json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def read_metrics(directory):
    return json.loads((directory / "metrics.json").read_text())


def read_predictions(directory):
    """The last evaluation's predictions, and their log-probabilities."""
    lines = parse_json_lines(max(directory.glob("inference_eval/*-[0-9]*.jsonl")).read_text())
    return [line["output"] for line in lines], [line["aux_scores"] for line in lines]


def assert_same_predictions(directory, other):
    """The tiny model's F1 is too near 0 to tell two runs apart."""
    (predictions, scores), (other_predictions, other_scores) = (
        read_predictions(directory),
        read_predictions(other),
    )
    assert predictions == other_predictions
    np.testing.assert_allclose(scores, other_scores, atol=1e-3)


def read_losses(directory, tag="loss"):
    events = EventAccumulator(str(directory / "train"), {"tensors": 0}).Reload().Tensors(tag)
    return [float(make_ndarray(event.tensor_proto)) for event in events]


def read_weights(model):
    files = find_model(model)
    return np.concatenate(
        [leaf.ravel() for leaf in jax.tree.leaves(load_params(files, load_config(files)))]
    )


def assert_same_training(directory, expected):
    np.testing.assert_allclose(read_losses(directory), read_losses(expected), rtol=1e-5)
    assert np.mean(np.abs(read_weights(directory) - read_weights(expected)) < 1e-5) > 0.999


def strip_scores(records):
    return [[(e["start"], e["end"], e["label"]) for e in record["entities"]] for record in records]
