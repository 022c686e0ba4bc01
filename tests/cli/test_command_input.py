"""What `convert`, `score` and `extract` read."""

import json

from harness import ROOT, parse_json_lines, run_command

MODEL = ROOT / "tests/runs/format_3"
SPAN = [0, 3, "PER"]


def format_records(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def compute_f1(write_file, gold, predicted):
    paths = (
        write_file("gold.jsonl", format_records(gold)),
        write_file("predicted.jsonl", format_records(predicted)),
    )
    return json.loads(run_command("twoiner", "score", *paths, "--json").stdout)["f1"]


def test_trailing_negatives_are_scored_and_converted(write_file, tmp_path):
    gold = [{"text": f"Ann {n}", "label": [SPAN] * (n < 5), "Comments": []} for n in range(15)]
    predicted = [{"text": record["text"], "entities": [SPAN]} for record in gold]
    assert round(compute_f1(write_file, gold, predicted)) == 50
    converted = parse_json_lines(run_command("twoiner", "convert", tmp_path / "gold.jsonl").stdout)
    assert [record["entities"] for record in converted[5:]] == [[]] * 10


def test_equal_texts_are_paired_by_id(write_file):
    gold = [{"id": 1, "text": "Ann", "entities": [SPAN]}, {"id": 2, "text": "Ann", "entities": []}]
    assert compute_f1(write_file, gold, gold[::-1]) == 100


def test_column_flags_do_not_apply_to_predictions(write_file):
    gold = write_file("a.jsonl", format_records([{"body": "Ann", "gold": [SPAN]}]))
    predicted = write_file("b.jsonl", format_records([{"text": "Ann", "entities": [SPAN]}]))
    flags = ("--text-column", "body", "--label-column", "gold", "--json")
    assert json.loads(run_command("twoiner", "score", gold, predicted, *flags).stdout)["f1"] == 100


def test_extract_reads_a_document_from_each_file(write_file, tmp_path):
    texts = {"in/a.txt": "Ann flies\nto Oslo.\n", "in/b/c.md": "Bo left.", "in/d.txt": ""}
    expected = [(str(write_file(name, text)), text) for name, text in texts.items()]
    write_file("in/.hidden", b"\0")
    result = run_command("twoiner", "extract", MODEL, tmp_path / "in")
    assert [(r["path"], r["text"]) for r in parse_json_lines(result.stdout)] == expected
    assert ".hidden" in result.stderr


def test_piped_csv_has_a_header():
    result = run_command("twoiner", "extract", MODEL, input='text\n"Oslo, Norway"\nBo left.\n')
    assert [r["text"] for r in parse_json_lines(result.stdout)] == ["Oslo, Norway", "Bo left."]
