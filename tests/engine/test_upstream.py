"""The same experiments on unmodified T5X, where it is installed."""

import os
import re
import shutil
import subprocess
import sys

import bucket_protocol
import jax
import numpy as np
import pytest
import transformers
from harness import (
    HAS_T5X,
    QUICKSTART,
    ROOT,
    assert_same_predictions,
    assert_same_training,
    build_command_line,
    build_macro_flags,
    build_metaner_flags,
    build_settings,
    evaluate,
    infer,
    needs_t5x,
    parse_json_lines,
    read_losses,
    read_metrics,
    read_predictions,
    run_command,
    strip_scores,
    train,
)
from transformers_oracle import compute_hf_loss

from twoiner_seqio import Extractor
from twoiner_seqio.checkpoints import huggingface
from twoiner_seqio.checkpoints.loading import load_config, load_params
from twoiner_seqio.checkpoints.locating import find_model
from twoiner_seqio.corpus.reading import read_labelled
from twoiner_seqio.engine.experiments.factory import open_experiment
from twoiner_seqio.engine.t5x_model import TwoinerModel
from twoiner_seqio.model.network import T5, PackedSequences
from twoiner_seqio.tasks.twoiner.metrics import collect_entities


def upstream(mode, *flags, **options):
    return run_command("t5x", mode, "--engine=upstream", *flags, **options)


@pytest.fixture(scope="module")
def without_dropout(tiny_macros):
    return tiny_macros | {"DROPOUT_RATE": 0.0, "CHECKPOINT_PERIOD": 30, "EVAL_PERIOD": 30}


@pytest.fixture(scope="module")
def upstream_run(without_dropout, tmp_path_factory):
    directory = tmp_path_factory.mktemp("upstream")
    flags = build_macro_flags(without_dropout, MODEL_DIR=directory)
    result = subprocess.run(
        [sys.executable, "-m", "t5x.train", "--gin_file=t5x_configs/finetune.gin", *flags],
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr[-4000:]
    return directory


@pytest.mark.skipif(HAS_T5X, reason="upstream T5X is installed")
def test_missing_t5x_is_explained(tmp_path):
    (tmp_path / "own.gin").write_text("from t5x import utils\n")
    for flags in (
        ["--engine=upstream", *build_macro_flags({})],
        [f"--gin_file={tmp_path}/own.gin"],
    ):
        assert (
            "github.com/google-research/t5x" in run_command("t5x", "train", *flags, status=2).stderr
        )


def test_model_class_predicts_as_the_built_in_engine(tiny_macros, tiny_run, tmp_path):
    settings = build_settings(tiny_macros, CHECKPOINT_PATH=tiny_run, INFER_OUTPUT_DIR=tmp_path)
    lines = parse_json_lines(infer(settings).read_text())
    experiment = open_experiment(settings, "infer")
    model, params = TwoinerModel(experiment), load_params(experiment.files, experiment.config)
    examples = model.FEATURE_CONVERTER_CLS(pack=False)(
        experiment.default_member.main_task.get_dataset(None, "test", shuffle=False)
    )
    batch = next(examples.batch(30).as_numpy_iterator())
    tokens, aux = jax.device_get(jax.jit(model.predict_batch_with_aux)(params, batch))
    texts = [*map(experiment.files.vocabulary.decode, tokens)]
    assert texts == [line["prediction"] for line in lines]
    predictions = [(text, {n: v[row] for n, v in aux.items()}) for row, text in enumerate(texts)]
    entities = collect_entities(experiment.default_member.data, "test", enumerate(predictions))
    actual = [[(e.start, e.end, e.label) for e in found] for found in entities.values()]
    assert actual == strip_scores(lines)
    huggingface.write_checkpoint(tmp_path, experiment.config, params)
    oracle = transformers.T5ForConditionalGeneration.from_pretrained(tmp_path)
    for index, score in enumerate(model.score_batch(params, batch)[:3]):
        sample = (
            np.trim_zeros(batch[name][index]).tolist() for name in ("prompt", "inputs", "targets")
        )
        assert -score == pytest.approx(compute_hf_loss(oracle, *sample).item(), rel=1e-4)


@needs_t5x
@pytest.mark.parametrize("predictor", ["ensemble", "span"])
def test_engines_take_the_same_steps(predictor, without_dropout, tmp_path):
    macros = without_dropout | {
        "PREDICTOR": predictor,
        "TRAIN_STEPS": 3,
        "EVAL_PERIOD": 1,
        "CHECKPOINT_PERIOD": 1,
        "LEARNING_RATE": 0.001,
    }
    train(build_settings(macros, MODEL_DIR=tmp_path / "ours"))
    upstream("train", *build_macro_flags(macros, MODEL_DIR=tmp_path / "theirs"))
    assert_same_training(tmp_path / "theirs", tmp_path / "ours")


@needs_t5x
def test_engines_pretrain_alike(metaner_macros, metaner_run, tmp_path):
    flags = build_metaner_flags(metaner_macros, MODEL_DIR=tmp_path, EVAL_PERIOD=1, NUM_PARTITIONS=2)
    upstream("train", *flags, env={"JAX_NUM_CPU_DEVICES": "4"})
    assert_same_training(tmp_path, metaner_run)


@needs_t5x
def test_upstream_run_opens_in_the_built_in_engine_and_extractor(
    upstream_run, tiny_macros, tmp_path
):
    scores = evaluate(
        build_settings(tiny_macros, CHECKPOINT_PATH=upstream_run, EVAL_OUTPUT_DIR=tmp_path)
    )
    assert scores["f1"] == pytest.approx(read_metrics(upstream_run)["f1"], abs=0.5)
    assert_same_predictions(tmp_path, upstream_run)
    texts = [document.text for document in read_labelled(QUICKSTART / "test.jsonl")]
    lines = infer(
        build_settings(tiny_macros, CHECKPOINT_PATH=upstream_run, INFER_OUTPUT_DIR=tmp_path)
    )
    extracted = strip_scores(Extractor.load(upstream_run, dtype="float32").extract(texts))
    assert any(extracted) and extracted == strip_scores(parse_json_lines(lines.read_text()))


@needs_t5x
def test_a_run_resumes_on_the_other_engine(upstream_run, without_dropout, tmp_path):
    directory = shutil.copytree(upstream_run, tmp_path / "run")
    shutil.rmtree(directory / "checkpoint_60")
    train(build_settings(without_dropout, MODEL_DIR=directory, CHECKPOINT_PERIOD=15))
    shutil.rmtree(directory / "checkpoint_60")
    upstream("train", *build_macro_flags(without_dropout, MODEL_DIR=directory))
    assert find_model(directory).step == 60 == read_metrics(directory)["step"]


@needs_t5x
def test_upstream_deletes_only_its_checkpoints_in_a_bucket_and_verifies_them(
    upstream_run, without_dropout, tmp_path
):
    directory = shutil.copytree(upstream_run, tmp_path / "run")
    (directory / "checkpoint_60/commit_success.txt").unlink()
    bucket_protocol.add_user_directories(directory)
    (tmp_path / "on_a_bucket.py").write_text("import bucket_protocol\nbucket_protocol.enable()")
    flags = build_macro_flags(without_dropout, MODEL_DIR=directory)
    flags.append("--gin_bindings=import on_a_bucket")
    environment = {"PYTHONPATH": os.pathsep.join([*sys.path, str(tmp_path)])}
    upstream("train", *flags, env=environment)
    bucket_protocol.assert_user_directories_remain(directory)
    assert find_model(directory).step == 60

    metadata = directory / "checkpoint_60/_CHECKPOINT_METADATA"
    metadata.write_text(re.sub(r'(encoder_norm/scale": )\d+', r"\g<1>1", metadata.read_text()))
    result = subprocess.run(
        build_command_line("t5x", "train", "--engine=upstream", *flags[:-1]),
        capture_output=True,
        text=True,
    )
    assert result.returncode and "checkpoint_60 is damaged" in result.stderr


@needs_t5x
def test_built_in_run_opens_upstream_on_a_sharded_mesh(tiny_run, tiny_macros, tmp_path):
    macros = tiny_macros | {
        "CHECKPOINT_PATH": tiny_run,
        "EVAL_OUTPUT_DIR": tmp_path / "e",
        "INFER_OUTPUT_DIR": tmp_path / "i",
    }
    upstream(
        "eval",
        *build_macro_flags(macros, NUM_PARTITIONS=2, SHARD_PARAMETERS=True),
        env={"JAX_NUM_CPU_DEVICES": "4"},
    )
    assert read_metrics(tmp_path / "e")["f1"] == pytest.approx(
        read_metrics(tiny_run)["f1"], abs=0.5
    )
    assert_same_predictions(tmp_path / "e", tiny_run)
    upstream("infer", *build_macro_flags(macros))
    actual = infer(build_settings(macros, INFER_OUTPUT_DIR=tmp_path / "ours"))
    expected = parse_json_lines((tmp_path / "i" / actual.name).read_text())
    lines = parse_json_lines(actual.read_text())
    assert strip_scores(expected) == strip_scores(lines)
    assert [line | {"entities": 0} for line in expected] == [
        line | {"entities": 0} for line in lines
    ]


@needs_t5x
def test_quickstart_learns_upstream(tmp_path):
    upstream("train", "--gin_file=gin/quickstart.gin", f"--gin.MODEL_DIR={tmp_path}/run")
    expected = read_metrics(tmp_path / "run")["f1"]
    actual = evaluate(
        build_settings(
            {"MIXTURE_OR_TASK_NAME": "quickstart"},
            CHECKPOINT_PATH=tmp_path / "run",
            EVAL_OUTPUT_DIR=tmp_path / "e",
        )
    )
    assert expected > 70 and actual["f1"] == pytest.approx(expected, abs=0.5)


@needs_t5x
def test_upstream_scores_a_hugging_face_model(tiny_backbone, tiny_macros, tmp_path):
    upstream(
        "eval",
        *build_macro_flags(tiny_macros, CHECKPOINT_PATH=tiny_backbone, EVAL_OUTPUT_DIR=tmp_path),
    )
    assert read_metrics(tmp_path)["support"] > 0


@needs_t5x
@pytest.mark.parametrize("orbax", [True, False])
def test_standard_t5_learns_our_mixture_and_its_checkpoint_reads(orbax, tiny_macros, tmp_path):
    (tmp_path / "format.gin").write_text(
        "from __gin__ import dynamic_registration\nimport __main__ as "
        f"train_script\ntrain_script.train.use_orbax = {orbax}\n"
    )
    flags = build_macro_flags(
        tiny_macros, MODEL_DIR=tmp_path / "run", CHECKPOINT_PERIOD=30, EVAL_PERIOD=30
    )
    run_command(
        "t5x",
        "train",
        "--gin_file=t5x_configs/finetune_stock.gin",
        f"--gin_file={tmp_path}/format.gin",
        *flags,
    )
    first, last = read_losses(tmp_path / "run")
    assert last < first
    assert (tmp_path / "run/checkpoint_60/checkpoint").is_file() != orbax
    expected = read_metrics(tmp_path / "run")
    actual = evaluate(
        build_settings(
            tiny_macros, CHECKPOINT_PATH=tmp_path / "run", EVAL_OUTPUT_DIR=tmp_path / "e"
        )
    )
    assert actual["support"] == expected["support"]
    # T5X's search favours longer predictions, so a few differ.
    assert (
        np.equal(read_predictions(tmp_path / "e")[0], read_predictions(tmp_path / "run")[0]).mean()
        > 0.6
    )
    config = load_config(find_model(tmp_path / "run"))
    (tmp_path / "run/twoiner.json").unlink()  # Now it is any T5X checkpoint.
    assert load_config(find_model(tmp_path / "run/checkpoint_60")) == config


@needs_t5x
def test_a_users_own_t5x_config_trains_on_our_mixture(tiny_backbone, tmp_path):
    (tmp_path / "own.gin").write_text(f"""
from __gin__ import dynamic_registration
import seqio
import twoiner_seqio.tasks
from t5x import adafactor
from t5x import models
from t5x import utils
from t5x.examples.t5 import network
include "t5x/configs/runs/finetune.gin"
VOCABULARY = @seqio.SentencePieceVocabulary()
seqio.SentencePieceVocabulary.sentencepiece_model_file = "{tiny_backbone}/spiece.model"
MODEL = @models.EncoderDecoderModel()
models.EncoderDecoderModel:
  module = @network.Transformer()
  input_vocabulary = %VOCABULARY
  output_vocabulary = %VOCABULARY
  optimizer_def = @adafactor.Adafactor()
adafactor.Adafactor.logical_factor_rules = @adafactor.standard_logical_factor_rules()
network.Transformer.config = @network.T5Config()
network.T5Config:
  vocab_size = 640
  emb_dim = 8
  mlp_dim = 8
  head_dim = 4
  num_encoder_layers = 1
  num_decoder_layers = 1
utils.CheckpointConfig.restore = None
MIXTURE_OR_TASK_NAME = "quickstart"
TASK_FEATURE_LENGTHS = {{"inputs": 512, "targets": 128}}
INITIAL_CHECKPOINT_PATH = None
MODEL_DIR = "{tmp_path}/run"
SHOTS = 3
EXAMPLES_PER_TYPE = 1
TRAIN_STEPS = 2
EVAL_STEPS = 1
BATCH_SIZE = 2
""")
    result = run_command("t5x", "train", f"--gin_file={tmp_path}/own.gin")
    assert result.stderr.startswith("Engine: upstream")
    [scores] = parse_json_lines(
        (tmp_path / "run/inference_eval/quickstart_main-metrics.jsonl").read_text()
    )
    assert scores["support"] > 0


@needs_t5x
def test_t5x_loads_an_export_with_the_same_logits(tiny_backbone, tmp_path):
    from t5x import partitioning, utils
    from t5x.examples.t5 import network

    from twoiner_seqio.engine.upstream import build_standard_t5_config

    run_command("twoiner", "export", tiny_backbone, "--to", "t5x", "--out", tmp_path / "out")
    files = find_model(tiny_backbone)
    config = load_config(files)
    inputs, targets = np.array([[9, 8, 7, 6, 1]]), np.array([[5, 6, 7, 1]])

    class StandardT5:
        module = network.Transformer(build_standard_t5_config(config, 0.0))
        arguments = (inputs, np.array([[0, 5, 6, 7]]), targets)

        def initialize(self, rng, **_):
            return self.module.init(rng, *self.arguments, enable_dropout=False)

    partitioner = partitioning.PjitPartitioner(num_partitions=1)
    initializer = utils.TrainStateInitializer(None, StandardT5().initialize, {}, partitioner)
    restore = utils.RestoreCheckpointConfig(str(tmp_path / "out/checkpoint_0"), strict=False)
    state, _ = utils.create_checkpoint_manager_and_restore(
        initializer, partitioner, restore, restore.path, None, use_orbax=True
    )
    expected = StandardT5.module.apply(
        {"params": jax.device_get(state.params)}, *StandardT5.arguments, enable_dropout=False
    )
    actual = T5(config).apply(
        {"params": load_params(files, config)},
        None,
        *(PackedSequences.of_padded(x[None]) for x in (inputs, targets)),
    )
    assert np.abs(actual[0] - expected).max() < 1e-3
