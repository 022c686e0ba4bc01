"""Extraction from examples, and MetaNER's runs."""

import json
import random
import shutil

import numpy as np
import pytest
from harness import (
    QUICKSTART,
    ROOT,
    assert_same_training,
    build_metaner_flags,
    build_settings,
    parse_json_lines,
    parse_markup,
    read_metrics,
    read_weights,
    run_command,
    strip_scores,
)

from twoiner_seqio import Extractor, UserError
from twoiner_seqio.checkpoints.locating import find_model
from twoiner_seqio.corpus.documents import Document, Entity, SpanConstraints
from twoiner_seqio.corpus.reading import ReadOptions, read_examples, read_labelled
from twoiner_seqio.engine import episode_table
from twoiner_seqio.engine.experiments.factory import open_experiment
from twoiner_seqio.inference.loaded_model import LoadedModel
from twoiner_seqio.inference.voting import merge_by_vote
from twoiner_seqio.prompts.demonstrations import build_prompts
from twoiner_seqio.prompts.schema import Schema

EXAMPLES = read_labelled(QUICKSTART / "train.jsonl")
RECORDS = [document.to_record() for document in EXAMPLES]
TEXTS = ["Omar is in Oslo", "", "Ana left"]


def demonstrated(prompts):
    return sorted(annotated.window.text for p in prompts for annotated in p.demonstrations)


@pytest.mark.parametrize("tokens", [128, 400, 4000])
def test_every_example_is_shown_once_in_prompts_that_fit(tokens, t5_vocabulary):
    prompts = build_prompts(EXAMPLES, t5_vocabulary, "shared", tokens)
    whole = build_prompts(EXAMPLES, t5_vocabulary, "shared", 10**6)
    assert demonstrated(prompts) == demonstrated(whole) and len(whole) == 1
    assert all(len(prompt.shared_prompt) <= tokens for prompt in prompts)
    assert len(prompts) <= 1.5 * len(whole[0].shared_prompt) / tokens + 1
    for prompt in prompts:
        assert set(prompt.label_suffixes) == {
            label for i in prompt.demonstrations for label in i.labels
        }
        assert tokens < 400 or len(prompt.label_suffixes) == 5
    shuffled = build_prompts(random.Random(0).sample(EXAMPLES, 40), t5_vocabulary, "shared", tokens)
    assert [p.shared_prompt for p in shuffled] == [p.shared_prompt for p in prompts]


def test_a_long_document_with_one_entity_gives_every_prompt_its_type(t5_vocabulary):
    text = " ".join(f"Nothing happened on day {n}." for n in range(80))
    prompts = build_prompts(
        [parse_markup(f"{text} Then [Ana|PER] came.")], t5_vocabulary, "shared", 128
    )
    assert len(prompts) > 5 and all(list(prompt.label_suffixes) == ["PER"] for prompt in prompts)
    assert len(set(demonstrated(prompts))) == 81


def test_votes_need_half_of_the_prompts_that_list_the_type():
    def actual(*entities):
        return tuple(Entity(((a, b),), label, score) for a, b, label, score in entities)

    votes = [
        actual((0, 3, "A", 0.9), (4, 9, "A", 0.9), (20, 22, "A", 1.0)),
        actual((0, 3, "A", 0.6), (4, 9, "A", 0.3)),
        actual((6, 12, "B", 0.5)),
    ]
    for overlapping, more in ((False, []), (True, [(4, 9, "A", 0.4)])):
        lists = [{"A": "a"}, {"A": "a"}, {"A": "a", "B": "b"}]
        schemas = [Schema(w, (), "shared", SpanConstraints(overlapping), 127) for w in lists]
        merged = [(e.start, e.end, e.label, e.score) for e in merge_by_vote(votes, schemas)]
        assert merged == [(0, 3, "A", 0.5), *more, (6, 12, "B", 0.5)]


def test_the_command_and_the_api_agree_on_a_run_of_other_types(tmp_path):
    tiny_run = ROOT / "tests/runs/format_1"  # Fixed weights, which find something.
    records = json.loads(json.dumps(2 * RECORDS).replace('"Person"', '"Guest"'))
    (tmp_path / "examples.jsonl").write_text("\n".join(map(json.dumps, records)))
    arguments = ["extract", tiny_run, "--examples", tmp_path / "examples.jsonl"]
    printed = parse_json_lines(run_command("twoiner", *arguments, input="\n".join(TEXTS)).stdout)
    extractor = Extractor.load(tiny_run, examples=records)
    assert len(extractor._predictors) > 1
    assert printed == extractor.extract(TEXTS)
    assert extractor.labels == ["City", "Company", "Date", "Guest", "Price"]
    assert any(record["entities"] for record in printed)


@pytest.mark.parametrize("name", ["tiny_backbone", "metaner_run"])
def test_a_model_with_no_types_needs_examples(name, request, caplog):
    model = request.getfixturevalue(name)
    with pytest.raises(UserError, match="--examples"):
        Extractor.load(model)
    extractor = Extractor.load(model, examples=[{"text": "Hi Ana", "label": [[3, 6, "GUEST"]]}])
    actual = strip_scores(extractor.extract(TEXTS))
    assert {label for entities in actual for *_, label in entities} == {"GUEST"}
    assert ("not pre-trained to read examples" in caplog.text) == (name == "tiny_backbone")


@pytest.mark.parametrize(
    ("examples", "message"),
    [
        ([], "no labelled entity"),
        ([{"text": "a", "entities": []}], "no labelled entity"),
        (["just text"], "examples:1"),
        (RECORDS[0], "JSON records"),
        ([RECORDS[0], {"text": "a", "label": [[0, 9, "X"]]}], "examples:2"),
        ([Document("a")], "JSON records"),
        ("nowhere.jsonl", "no file nowhere.jsonl"),
        (RECORDS * 200, "twoiner fit"),
    ],
    ids=range(8),
)
def test_invalid_examples_are_explained(examples, message, tiny_backbone):
    with pytest.raises(UserError, match=message):
        Extractor.load(tiny_backbone, examples=examples)


def test_records_are_checked_as_their_file_would_be(tmp_path):
    untouched = [{"text": f"text {n}", "label": [], "Comments": []} for n in range(12)]
    records = [{"text": "Hi Ana", "label": [[3, 6, "GUEST"]], "Comments": []}, *untouched]
    (tmp_path / "doccano.jsonl").write_text("\n".join(map(json.dumps, records)))
    assert (
        read_examples(records)
        == read_examples(tmp_path / "doccano.jsonl")
        == [parse_markup("Hi [Ana|GUEST]")]
    )
    with pytest.raises(UserError, match="and 5 more"):
        read_examples(205 * [{"text": "a", "label": [[0, 9, "X"]]}])


def test_a_runs_attention_and_beam_size_hold_unless_there_is_no_run(tiny_run_copy, tiny_backbone):
    path = tiny_run_copy / "twoiner.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"beam_size": 3}))
    run, backbone = (
        LoadedModel(find_model(m), attention="full") for m in (tiny_run_copy, tiny_backbone)
    )
    assert (run.attention, run.beam_size, backbone.attention, backbone.beam_size) == (
        "shared",
        3,
        "full",
        1,
    )


def test_examples_of_every_format_survive_being_records(shared_data):
    """The command hands `Extractor` records, with the other fields that their file had."""
    files = [f for f in (shared_data / "formats").iterdir() if not f.name.endswith("label.json")]
    assert len(files) > 10
    for file in files:
        documents = read_labelled(file, ReadOptions(skip_invalid=True))
        assert read_examples([document.to_record() for document in documents]) == documents, file


def test_pretraining_is_the_same_on_a_sharded_mesh(metaner_macros, metaner_run, tmp_path):
    layout = {"NUM_PARTITIONS": 2, "SHARD_PARAMETERS": True}
    flags = build_metaner_flags(metaner_macros | layout, MODEL_DIR=tmp_path)
    result = run_command("t5x", "train", *flags, env={"JAX_NUM_CPU_DEVICES": "4"})
    assert "--examples" in result.stderr
    assert_same_training(tmp_path, metaner_run)


@pytest.mark.parametrize("mode", ["train", "eval"])
def test_2iner_starts_from_a_metaner_run(mode, metaner_run, tiny_macros, tiny_backbone):
    paths = {"INITIAL_CHECKPOINT_PATH": metaner_run, "CHECKPOINT_PATH": metaner_run}
    experiment = open_experiment(build_settings(tiny_macros | paths), mode)
    assert len(experiment.schemas["quickstart"].labels) == 5
    assert not np.array_equal(read_weights(experiment.files.weights), read_weights(tiny_backbone))


def test_anonymized_examples_hide_every_label_name(metaner_run, tmp_path, monkeypatch):
    record = json.dumps({"tokens": ["Hi", "Ana"], "entity": [{"type": "person", "offset": [1]}]})
    for name in ("test.json", "seed1/1shot/train.json", "seed1/5shot/train.json"):
        (tmp_path / "metaner_episodes/wnut17" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "metaner_episodes/wnut17" / name).write_text(record)
    monkeypatch.setenv("TWOINER_DATA_DIR", str(tmp_path))
    monkeypatch.setattr(episode_table, "DATA_SETS", {"wnut17": ("WNUT17", "")})
    labels, load = [], LoadedModel.load_in_context

    def record_labels(model, examples):
        labels.extend(entity.label for document in examples for entity in document.entities)
        return load(model, examples)

    monkeypatch.setattr(LoadedModel, "load_in_context", record_labels)
    macros = {"CHECKPOINT_PATH": metaner_run, "EVAL_OUTPUT_DIR": tmp_path / "table"}
    for anonymize in (False, True):
        episode_table.evaluate_episodes(
            build_settings(macros, EPISODE_SEEDS=[1], ANONYMIZE_EXAMPLES=anonymize)
        )
    assert labels == ["person", "person", "type 1", "type 1"]


def test_the_table_gives_each_cells_mean_and_deviation_and_resumes(
    metaner_run, tmp_path, monkeypatch
):
    directory, scores = tmp_path / "metaner_episodes/wnut17", []
    for seed, shots in ((1, 1), (1, 5), (2, 1), (2, 5)):
        (directory / f"seed{seed}/{shots}shot").mkdir(parents=True)
        record = {"tokens": ["Hi", "Ana"], "entity": [{"type": f"T{seed}", "offset": [1]}]}
        (directory / f"seed{seed}/{shots}shot/train.json").write_text(json.dumps(record))
    record = {"tokens": ["Ana"], "entity": [{"type": "T1", "offset": [0]}]}
    (directory / "test.json").write_text(json.dumps(record))
    monkeypatch.setenv("TWOINER_DATA_DIR", str(tmp_path))
    monkeypatch.setattr(episode_table, "DATA_SETS", {"wnut17": ("WNUT17", "")})

    for seeds in ((1,), (1, 2)):
        macros = {"CHECKPOINT_PATH": metaner_run, "EVAL_OUTPUT_DIR": tmp_path / "table"}
        scores.append(episode_table.evaluate_episodes(build_settings(macros, EPISODE_SEEDS=seeds)))
        shutil.rmtree(directory / f"seed{seeds[-1]}")  # Its scores are kept.
    assert [items["f1"] for items in scores] == [100, 50] and read_metrics(
        tmp_path / "table"
    ) == scores[1]
    assert "| WNUT17 | 50.00 ± 50.00 | 50.00 ± 50.00 |" in episode_table.format_table(scores[1])
