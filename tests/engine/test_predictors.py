"""The span head, the ensemble, adapters and distillation, from training to extraction."""

import json
import shutil

import numpy as np
import pytest
from flax import traverse_util
from harness import (
    QUICKSTART,
    ROOT,
    build_experiment,
    build_settings,
    evaluate,
    parse_markup,
    read_metrics,
    read_weights,
    run_command,
    train,
)
from orbax import checkpoint as ocp

from twoiner_seqio import Document, Entity, Extractor, UserError, register_ner
from twoiner_seqio.checkpoints.locating import find_model
from twoiner_seqio.checkpoints.manifest import Manifest
from twoiner_seqio.corpus.reading import read_labelled
from twoiner_seqio.engine.training import build_training_batches

TEXTS = [document.text for document in read_labelled(QUICKSTART / "test.jsonl")]
NESTED = [
    Document(
        "the Bank of Oslo is shut", (Entity(((4, 16),), "Company"), Entity(((12, 16),), "City"))
    ),
    parse_markup("we fly to [Porto|City] today"),
    parse_markup("she said [one two three four five six seven eight nine ten eleven twelve|Quote]"),
]
DISCONTINUOUS = Document("left and right arm", (Entity(((0, 4), (15, 18)), "Part"),))
MEMORIZE = {"SWAP_SHARE": 0.0, "DROPOUT_RATE": 0.0, "THRESHOLD": 0.4, "LEARNING_RATE": 0.003}


def list_stored(run):
    tree = ocp.PyTreeCheckpointHandler().metadata(find_model(run).weights / "state")
    return set(
        traverse_util.flatten_dict({name: tree[name] for name in ("target", "state")}, sep="/")
    )


def extract_documents(run, documents, **options):
    records = Extractor.load(run, **options).extract([document.text for document in documents])
    return [{*Document.from_record(record).entities} for record in records]


@pytest.fixture(scope="module")
def span_macros(shallow_macros):
    name = register_ner("nested", NESTED)
    return shallow_macros | MEMORIZE | {"MIXTURE_OR_TASK_NAME": name, "PREDICTOR": "span"}


@pytest.fixture(scope="module")
def span_run(span_macros, tmp_path_factory):
    directory = tmp_path_factory.mktemp("span")
    train(build_settings(span_macros, MODEL_DIR=directory))
    return directory


def test_a_span_run_learns_nested_and_long_entities_with_no_decoder(span_run):
    assert extract_documents(span_run, NESTED) == [{*document.entities} for document in NESTED]
    assert not [name for name in list_stored(span_run) if "decoder" in name]
    assert extract_documents(span_run, [Document(""), Document(" \n")]) == [set(), set()]


def test_a_missing_part_is_named(span_run, span_macros, tmp_path):
    with pytest.raises(UserError, match="has no decoder, so its predictor must be span"):
        Extractor.load(span_run, predictor="ensemble")
    with pytest.raises(UserError, match="has no span head"):
        Extractor.load(ROOT / "tests/runs/format_3", predictor="span")
    with pytest.raises(UserError, match="is a span run with no decoder"):
        changes = {"INITIAL_CHECKPOINT_PATH": span_run, "PREDICTOR": "decoder"}
        train(build_settings(span_macros | changes, MODEL_DIR=tmp_path))
    with pytest.raises(UserError, match='PREDICTOR must be "decoder"'):
        build_experiment(span_macros, ATTENTION="full")


def test_discontinuous_labels_give_a_span_run_a_decoder(span_macros, tmp_path):
    documents = [DISCONTINUOUS, NESTED[1]]
    macros = {"MIXTURE_OR_TASK_NAME": register_ner("discontinuous", documents), "TRAIN_STEPS": 150}
    macros |= {"TRAIN_EMBEDDINGS": True, "LEARNING_RATE": 0.01, "CHECKPOINT_PERIOD": 150}
    train(build_settings(span_macros | macros, MODEL_DIR=tmp_path))
    assert extract_documents(tmp_path, documents) == [{*d.entities} for d in documents]


def test_label_ids_mark_each_name_and_tags_mark_each_mention(tiny_macros, t5_vocabulary):
    names = {"City": "town (or city)", "Price": "amount of money"}
    macros = {"INITIAL_CHECKPOINT_PATH": "google/flan-t5-small", "LABEL_WORDS": names}
    experiment = build_experiment(tiny_macros | macros)
    data, batch = experiment.default_member.data, next(build_training_batches(experiment))
    label_names, mentions = [*data.template.schema.label_names.values()], set()
    for row in range(len(batch["inputs"])):
        for label_id, name in enumerate(label_names, 1):
            tokens = batch["prompts"][row, 0, 0][batch["label_ids"][row] == label_id]
            assert t5_vocabulary.decode(tokens).rstrip(",") == name
        _, starts, ends = batch["word_tags"][row, ..., 0]
        for (pack, first), (_, last) in zip(np.argwhere(starts), np.argwhere(ends), strict=True):
            first_tokens, last_tokens = batch["words"][row, :2, pack]
            tokens = batch["inputs"][row, 0, pack, first_tokens[first] : last_tokens[last] + 1]
            label = data.template.schema.labels[starts[pack, first] - 1]
            mentions.add((t5_vocabulary.decode(tokens).lower(), label))
    known = {(e.mention(d.text).lower(), e.label) for d in data.support for e in d.entities}
    assert mentions and mentions <= known


def test_an_ensemble_scores_the_mean_and_reports_each_predictor(tiny_macros, tiny_run, tmp_path):
    def extract_scores(predictor):
        records = Extractor.load(tiny_run, predictor=predictor, dtype="float32").extract(TEXTS)
        documents = enumerate(map(Document.from_record, records))
        return {(index, e): e.score for index, document in documents for e in document.entities}

    decoder, span, ensemble = map(extract_scores, ("decoder", "span", "ensemble"))
    compared = ensemble.keys() & span.keys()
    assert compared
    for key in compared:
        assert ensemble[key] == pytest.approx((span[key] + decoder.get(key, 0)) / 2, abs=1e-3)

    metrics = read_metrics(tiny_run)
    assert metrics["f1"] == metrics["predictors/ensemble/f1"]
    for predictor in ("decoder", "span"):
        macros = {"PREDICTOR": predictor, "EVAL_OUTPUT_DIR": tmp_path / predictor}
        scores = evaluate(build_settings(tiny_macros | macros, CHECKPOINT_PATH=tiny_run))
        assert scores["f1"] == metrics[f"predictors/{predictor}/f1"]


def test_a_sentences_scores_do_not_depend_on_its_pack(tiny_run):
    extractor = Extractor.load(tiny_run, predictor="span", dtype="float32")
    for together, text in zip(extractor.extract(TEXTS, threshold=0.1), TEXTS, strict=True):
        [alone] = extractor.extract([text], threshold=0.1)
        expected = [e | {"score": pytest.approx(e["score"], abs=1e-3)} for e in alone["entities"]]
        assert together["entities"] == expected


def test_adapters_alone_are_trained_stored_and_resumed(span_macros, shallow_backbone, tmp_path):
    backbone, run = shutil.copytree(shallow_backbone, tmp_path / "backbone"), tmp_path / "run"
    macros = span_macros | {"INITIAL_CHECKPOINT_PATH": backbone, "LORA_RANK": 2, "MODEL_DIR": run}
    macros |= {"LEARNING_RATE": 0.001, "FINAL_SPLIT": "train"}
    metrics = train(build_settings(macros))
    assert all("lora_" in n or "span_head" in n for n in list_stored(run) if n.startswith("target"))
    expected = read_weights(run)
    shutil.rmtree(run / "checkpoint_60")
    assert train(build_settings(macros)) == metrics
    np.testing.assert_array_equal(read_weights(run), expected)

    # Extraction merges the adapters into the kernels, and training does not.
    lines = (run / "inference_eval/nested_main-000060.jsonl").read_text().splitlines()
    for line, entities in zip(lines, extract_documents(run, NESTED), strict=True):
        best_score = max(json.loads(line)["aux_head_scores"])
        assert max(e.score for e in entities) == pytest.approx(best_score, abs=1e-3)

    weights = bytearray((backbone / "model.safetensors").read_bytes())
    weights[len(weights) // 4 * 3 :] = bytes(len(weights) - len(weights) // 4 * 3)
    (backbone / "model.safetensors").write_bytes(weights)
    with pytest.raises(UserError, match="were trained on other weights"):
        Extractor.load(run)
    shutil.rmtree(backbone)
    with pytest.raises(UserError, match="holds only adapters for"):
        Extractor.load(run)


def test_fit_distils_a_student_and_keeps_only_its_weights(
    tiny_backbone, shallow_backbone, tmp_path
):
    (tmp_path / "more.txt").write_text("\n".join(TEXTS))
    run = tmp_path / "run"
    arguments = ["fit", QUICKSTART / "train.jsonl", "--backbone", tiny_backbone, "--steps", 2]
    arguments += ["--predictor", "decoder", "--student", shallow_backbone, "--out", run]
    assert "needs --unlabelled" in run_command("twoiner", *arguments, status=2).stderr
    arguments += ["--unlabelled", tmp_path / "more.txt"]
    run_command("twoiner", *arguments)
    manifest = Manifest.read(run)
    assert (manifest.predictor, manifest.network.num_encoder_layers) == ("span", 1)
    assert [*run.rglob("checkpoint_*")] == [run / "checkpoint_10"]
    assert not [name for name in list_stored(run) if "param_states" in name]
    assert "has finished its 10 steps" in run_command("twoiner", *arguments).stderr
    assert len(Extractor.load(run).extract(TEXTS)) == len(TEXTS)
