"""`twoiner fit`, `extract`, `score`, `convert` and `export`, and the Python API."""

import json
import subprocess
import sys

import numpy as np
import pandas
import pyarrow
import pytest
import torch
import transformers
from harness import (
    QUICKSTART,
    build_command_line,
    parse_json_lines,
    read_metrics,
    read_weights,
    run_command,
    strip_scores,
)

from twoiner_seqio import Extractor, UserError
from twoiner_seqio.checkpoints.loading import load_config, load_params
from twoiner_seqio.checkpoints.locating import find_model
from twoiner_seqio.corpus.documents import Document
from twoiner_seqio.corpus.reading import read_labelled
from twoiner_seqio.model.network import T5, PackedSequences
from twoiner_seqio.scoring.metrics import score_entities

TEXTS = [document.text for document in read_labelled(QUICKSTART / "test.jsonl")]


@pytest.fixture(scope="module")
def extractor(tiny_run):
    return Extractor.load(tiny_run, dtype="float32")


@pytest.fixture(scope="module")
def fitted(shallow_backbone, tmp_path_factory):
    """A full-attention run on doccano records, one of them invalid and one nested."""
    directory = tmp_path_factory.mktemp("fitted")
    records = [
        {"text": d.text, "label": [[e.start, e.end, e.label] for e in d.entities]}
        for d in read_labelled(QUICKSTART / "train.jsonl")[:6]
    ]
    records += [
        {"text": "Harbor Bank", "label": [[0, 6, "City"], [0, 11, "Company"]]},
        {"text": "a", "label": [[0, 9, "City"]]},
    ]
    (directory / "labels.jsonl").write_text("\n".join(map(json.dumps, records)))
    arguments = [
        "fit",
        "labels.jsonl",
        "--out",
        "run",
        "--test",
        QUICKSTART / "test.jsonl",
        "--backbone",
        shallow_backbone,
    ]
    arguments += ["--steps", 2, "--batch-size", 2, "--attention", "full"]
    assert (
        "labels.jsonl:8: the span 0-9"
        in run_command("twoiner", *arguments, cwd=directory, status=2).stderr
    )
    assert not (directory / "run").exists()
    run_command("twoiner", *arguments, "--skip-invalid", cwd=directory)
    return directory / "run"


def test_fit_learns_the_structure_and_scores_the_test_file(fitted):
    assert find_model(fitted).manifest.get_schema().constraints.overlapping
    assert read_metrics(fitted)["support"] == sum(
        len(d.entities) for d in read_labelled(QUICKSTART / "test.jsonl")
    )


def test_entities_do_not_depend_on_the_batch(extractor):
    together = extractor.extract(TEXTS * 17)
    assert any(strip_scores(together))
    assert (
        strip_scores(together) == strip_scores(extractor.extract([text])[0] for text in TEXTS) * 17
    )


def test_offsets_hold_on_raw_long_and_empty_text(extractor):
    texts = [
        "",
        " \n",
        "ﬁ\xa0🙂 Rene\u0301e,\r\n(Łódź)\ud83d",
        "\n\n".join(TEXTS * 3),
        " ".join(TEXTS).replace(".", "").lower(),
    ]
    records = extractor.extract(texts)
    assert [record["text"] for record in records] == texts
    for record in records:
        assert all(
            record["text"][e["start"] : e["end"]] == e["text"] == e["text"].strip()
            for e in record["entities"]
        )
    in_document, alone = (
        [(e["text"], e["label"]) for r in some for e in r["entities"]]
        for some in (records[3:4], extractor.extract(TEXTS * 3))
    )
    assert in_document == alone


def test_threshold_filters_and_fields_pass_through(extractor):
    everything = extractor.extract({"id": n, "text": text} for n, text in enumerate(TEXTS))
    assert [record["id"] for record in everything] == list(range(len(TEXTS)))
    scores = sorted(entity["score"] for record in everything for entity in record["entities"])
    middle = scores[len(scores) // 2]
    kept = [
        entity["score"]
        for record in extractor.extract(TEXTS, threshold=middle)
        for entity in record["entities"]
    ]
    assert sorted(kept) == [score for score in scores if score >= middle] != scores


@pytest.mark.parametrize("library", ["pandas", "pyarrow"])
def test_a_data_frame_gives_a_record_for_each_row(library, extractor):
    columns = {"id": [7, 8], "text": TEXTS[:2]}
    frame = pandas.DataFrame(columns) if library == "pandas" else pyarrow.table(columns)
    expected = extractor.extract({"id": 7 + n, "text": TEXTS[n]} for n in range(2))
    assert json.loads(json.dumps(extractor.extract(frame))) == expected
    with pytest.raises(UserError, match="text field"):
        extractor.extract(pandas.DataFrame({"body": TEXTS}))


def test_api_errors_are_named(tiny_run, tiny_backbone, caplog):
    extractor = Extractor.load(tiny_run, dtype="float32")
    for texts, message in (
        ("one text", "list of texts"),
        ([None], "Item 0"),
        ([{"body": "a"}], "text field"),
    ):
        with pytest.raises(UserError, match=message):
            extractor.extract(texts)
    with pytest.raises(UserError, match="twoiner fit"):
        Extractor.load(tiny_backbone)
    extractor.extract(["東京に行きました"])
    assert "mt5" in caplog.text


def test_extraction_imports_no_tensorflow(tiny_run):
    program = f"""import sys, twoiner_seqio.cli.extract
twoiner_seqio.Extractor.load({str(tiny_run)!r}).extract(["a"])
sys.exit(bool({{"tensorflow", "seqio", "torch"}} & sys.modules.keys()))"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_extract_then_score(tiny_run, tmp_path):
    gold, predicted = QUICKSTART / "test.jsonl", tmp_path / "predicted.jsonl"
    output = run_command("twoiner", "extract", tiny_run, gold).stdout
    assert parse_json_lines(output) == Extractor.load(tiny_run).extract(TEXTS)
    predicted.write_text("".join(reversed(output.splitlines(keepends=True))))
    scores = json.loads(run_command("twoiner", "score", gold, predicted, "--json").stdout)
    pairs = zip(
        read_labelled(gold), map(Document.from_record, parse_json_lines(output)), strict=True
    )
    assert scores == score_entities((a.entities, b.entities) for a, b in pairs)
    assert json.loads(run_command("twoiner", "score", gold, gold, "--json").stdout)["f1"] == 100
    predicted.write_text("".join(output.splitlines(keepends=True)[:-1]))
    assert "test.jsonl:30" in run_command("twoiner", "score", gold, predicted, status=2).stderr


def test_a_pipe_gets_each_target_while_it_is_open(tiny_run):
    with subprocess.Popen(
        build_command_line("twoiner", "extract", tiny_run),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        for text in (TEXTS[0], "", TEXTS[1]):
            print(text, file=process.stdin, flush=True)
            assert json.loads(process.stdout.readline())["text"] == text
    assert process.returncode == 0


def test_invalid_input_is_refused_before_the_model_is_sought(tmp_path):
    (tmp_path / "a.jsonl").write_text(
        '{"text": "a"}\n{"text": 3}\n' + json.dumps({"text": "a" * 5_000_001})
    )
    result = run_command("twoiner", "extract", "no/model", tmp_path / "a.jsonl", status=2)
    assert (
        "a.jsonl:2" in result.stderr
        and "a.jsonl:3: A document has 5,000,001" in result.stderr
        and not result.stdout
    )


def test_convert_keeps_fields_and_leaves_unlabelled_text_unlabelled():
    source = '{"id": 7, "text": "in Łódź", "label": [[3, 7, "LOC"]]}\n{"text": "later"}\n'
    assert parse_json_lines(run_command("twoiner", "convert", "-", input=source).stdout) == [
        {
            "id": 7,
            "text": "in Łódź",
            "entities": [{"start": 3, "end": 7, "text": "Łódź", "label": "LOC"}],
        },
        {"text": "later"},
    ]


def test_exports_hold_the_same_model(fitted, tmp_path):
    for kind in ("hf", "t5x"):
        run_command("twoiner", "export", fitted, "--to", kind, "--out", tmp_path / kind)
        np.testing.assert_array_equal(read_weights(tmp_path / kind), read_weights(fitted))
    files = find_model(fitted)
    config = load_config(files)
    prompt = json.loads((tmp_path / "hf/prompt.json").read_text())["input"].replace(
        "{sentence}", TEXTS[0]
    )
    inputs, targets = np.array([(*files.vocabulary.encode(prompt), 1)]), np.array([[5, 6, 7, 1]])
    actual = T5(config).apply(
        {"params": load_params(files, config)},
        None,
        *(PackedSequences.of_padded(x[None]) for x in (inputs, targets)),
    )
    expected = transformers.AutoModelForSeq2SeqLM.from_pretrained(tmp_path / "hf")(
        torch.tensor(inputs), labels=torch.tensor(targets)
    )
    assert np.abs(actual[0] - expected.logits.detach().numpy()).max() < 1e-3


def test_shared_prompt_model_is_not_exported(tiny_run, tmp_path):
    assert (
        "--attention full"
        in run_command(
            "twoiner", "export", tiny_run, "--to", "hf", "--out", tmp_path / "hf", status=2
        ).stderr
    )
    assert not (tmp_path / "hf").exists()
