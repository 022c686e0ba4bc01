"""A run on a mixture of several corpora."""

import json
import shutil

import pytest
import seqio
from harness import (
    QUICKSTART,
    build_settings,
    evaluate,
    infer,
    parse_json_lines,
    parse_markup,
    read_metrics,
    strip_scores,
    train,
)

from twoiner_seqio import Extractor, UserError, register_ner
from twoiner_seqio.corpus.reading import read_labelled

PETS = [
    parse_markup(f"[{name}|Person] has [a {pet}|Pet]")
    for name in ("Ann", "Bo")
    for pet in ("cat", "dog")
]
QUICKSTART_LABELS = ["City", "Company", "Date", "Person", "Price"]


@pytest.fixture(scope="module")
def macros(tiny_macros, tiny_run):
    register_ner("pets", PETS, test=PETS[:3])
    seqio.MixtureRegistry.add("two_corpora", [("pets", 5), ("quickstart", 6)])
    start = {
        "INITIAL_CHECKPOINT_PATH": tiny_run,
        "TRAIN_STEPS": 60,
        "CHECKPOINT_PERIOD": 60,
        "LABEL_WORDS": {"Pet": "date"},
    }
    return tiny_macros | start | {"MIXTURE_OR_TASK_NAME": "two_corpora"}


@pytest.fixture(scope="module")
def run(macros, tmp_path_factory):
    directory = tmp_path_factory.mktemp("members")
    train(build_settings(macros, MODEL_DIR=directory))
    return directory


def test_each_member_is_scored_under_its_own_labels(run, macros, tmp_path):
    metrics = read_metrics(run)
    assert (metrics["members/pets/support/Pet"], metrics["members/quickstart/support/Company"]) == (
        3,
        12,
    )
    assert metrics["f1"] == metrics["members/quickstart/f1"]
    assert metrics["members/pets/f1"] > 0 and "members/pets/f1/City" not in metrics
    alone = evaluate(
        build_settings(
            macros, MIXTURE_OR_TASK_NAME="pets", CHECKPOINT_PATH=run, EVAL_OUTPUT_DIR=tmp_path
        )
    )
    assert alone["f1"] == metrics["members/pets/f1"]


def test_a_member_is_chosen_for_extraction_and_inference(run, tmp_path):
    assert Extractor.load(run).labels == QUICKSTART_LABELS
    extractor = Extractor.load(run, member="pets", dtype="float32")
    assert extractor.labels == ["Person", "Pet"]
    with pytest.raises(UserError, match="Did you mean pets"):
        Extractor.load(run, member="pet")
    (tmp_path / "texts.txt").write_text("Bo has a cat\n")
    files = {
        "CHECKPOINT_PATH": run,
        "INFER_FILE": tmp_path / "texts.txt",
        "INFER_OUTPUT_DIR": tmp_path / "out",
    }
    lines = parse_json_lines(
        infer(build_settings(files, MIXTURE_OR_TASK_NAME="pets", DTYPE="float32")).read_text()
    )
    assert strip_scores(lines) == strip_scores(extractor.extract(["Bo has a cat"])) != [[]]


def test_a_corpus_with_none_of_the_runs_labels_is_not_scored(tiny_macros, tiny_run, tmp_path):
    name = register_ner("unrelated", [parse_markup("[a|A]")], test=[parse_markup("[a|A]")])
    settings = build_settings(
        tiny_macros, MIXTURE_OR_TASK_NAME=name, CHECKPOINT_PATH=tiny_run, EVAL_OUTPUT_DIR=tmp_path
    )
    with pytest.raises(
        UserError, match=r"unrelated has the labels A, but .* extracts City, Company"
    ):
        evaluate(settings)


def test_a_format_3_run_lacks_its_other_member_until_its_command_is_repeated(macros, tmp_path):
    decoder_only = {"PREDICTOR": "decoder", "AGREE_ARTICLE": True, "FOLD_CASE": False}
    macros, run = macros | decoder_only | {"TRAIN_STEPS": 2}, tmp_path / "run"
    train(build_settings(macros, MODEL_DIR=run))
    old = shutil.copytree(run, tmp_path / "old")
    fields = json.loads((old / "twoiner.json").read_text())
    fields |= {"format_version": 3, "schema": fields.pop("schemas")["quickstart"]}
    (old / "twoiner.json").write_text(json.dumps(fields))
    scoring = macros | {"CHECKPOINT_PATH": old, "EVAL_OUTPUT_DIR": tmp_path / "eval"}
    assert evaluate(build_settings(scoring))["f1"] == read_metrics(run)["f1"]
    with pytest.raises(UserError, match=r"pets has the labels Person, Pet, .* Repeat its training"):
        evaluate(build_settings(scoring, MIXTURE_OR_TASK_NAME="pets"))
    train(build_settings(macros, MODEL_DIR=old))
    assert evaluate(build_settings(scoring)) == read_metrics(run)


def test_inference_on_unlabelled_records_keeps_their_fields_in_every_shard(tiny_run, tmp_path):
    texts = [document.text for document in read_labelled(QUICKSTART / "test.jsonl")]
    records = [
        {"id": f"r{n}", "document": "mine", "text": " ".join(texts[n : 2 * n])} for n in range(5)
    ]
    (tmp_path / "mail.jsonl").write_text("\n".join(map(json.dumps, records)))
    expected = strip_scores(Extractor.load(tiny_run, dtype="float32").extract(records))
    name = register_ner("unlabelled_test", QUICKSTART / "train.jsonl", test=tmp_path / "mail.jsonl")
    common = {"CHECKPOINT_PATH": tiny_run, "INFER_OUTPUT_DIR": tmp_path / "out", "DTYPE": "float32"}
    for source in ({"INFER_FILE": tmp_path / "mail.jsonl"}, {"MIXTURE_OR_TASK_NAME": name}):
        paths = [infer(build_settings(common | source, NUM_SHARDS=2), index) for index in (0, 1)]
        assert paths[1].name.endswith("_main-predict.jsonl-00001-of-00002")
        lines = [line for path in paths for line in parse_json_lines(path.read_text())]
        assert {(line["id"], line["document"], line["input_document"]) for line in lines} == {
            (f"r{n}", n, "mine") for n in range(5)
        }
        by_record = [
            [e for line in lines if line["id"] == r["id"] for e in line["entities"]]
            for r in records
        ]
        assert strip_scores({"entities": entities} for entities in by_record) == expected
