"""`twoiner fit --unlabelled`, and SELF_TRAINING."""

import json

import pytest
from harness import (
    QUICKSTART,
    ROOT,
    TINY_MACROS,
    build_settings,
    parse_json_lines,
    parse_markup,
    read_metrics,
    run_command,
    train,
)

from twoiner_seqio import Extractor, UserError
from twoiner_seqio.corpus.documents import Document, Entity
from twoiner_seqio.corpus.reading import read_labelled, read_texts
from twoiner_seqio.engine.experiments.factory import open_experiment
from twoiner_seqio.engine.experiments.self_training import choose_confident, sample_unlabelled


def test_the_more_confident_half_is_kept_and_empty_sentences_only_as_the_support_has_them():
    scored = [Document(f"s{n}", (Entity(((0, 1),), "A", n / 4),)) for n in (1, 4, 0, 3)]
    labelled, sure = [Document("a"), Document("b"), *scored], [scored[1], scored[3]]
    assert choose_confident(labelled, [parse_markup("[a|A]")]) == sure
    support = [parse_markup("[a|A]"), parse_markup("[b|A]"), Document("c")]
    assert choose_confident(labelled, support) == [*sure, Document("a")]


def test_a_corpus_lends_its_text_but_not_its_labels_or_any_scored_sentence(tmp_path):
    macros = TINY_MACROS | {"SHOTS": 2, "VALIDATION_SIZE": 5, "SELF_TRAINING": True}
    macros["INITIAL_CHECKPOINT_PATH"] = ROOT / "tests/runs/format_1"  # It finds something.
    settings = build_settings(macros, TRAIN_STEPS=2, MODEL_DIR=tmp_path)
    teacher = next(open_experiment(settings).iterate_stages())
    assert train(settings)["split"] == "test"

    [student] = open_experiment(settings).iterate_stages()
    data = teacher.default_member.data
    texts = sample_unlabelled(data, teacher.train_steps)
    held = {d.text for split in data.splits for d in data.get_documents(split)}
    assert texts and not held & set(texts)
    added = set(student.default_member.data.get_documents("train")) - set(data.support)
    predicted = Extractor.load(tmp_path / "teacher", dtype="float32").extract(texts)
    assert added and added <= set(map(Document.from_record, predicted))
    assert student.schemas == teacher.schemas
    assert student.default_member.data.get_documents("validation") == data.get_documents(
        "validation"
    )

    with pytest.raises(UserError, match="LEARNING_RATE was"):
        train(settings.model_copy(update={"learning_rate": 0.5}))
    with pytest.raises(UserError, match="nothing to self-train on"):
        train(build_settings(macros, SHOTS=None, MODEL_DIR=tmp_path / "other"))


def test_invalid_labels_do_not_matter_in_unlabelled_text(tmp_path):
    (tmp_path / "more.jsonl").write_text('{"text": "a", "label": [[0, 9, "X"]]}\n{"text": "b"}')
    assert read_texts(tmp_path / "more.jsonl") == [Document("a"), Document("b")]


def test_fit_self_trains_on_a_plain_file_and_resumes(shallow_backbone, tiny_run_copy, tmp_path):
    texts = [document.text for document in read_labelled(QUICKSTART / "test.jsonl")]
    (tmp_path / "more.txt").write_text(
        "\n".join([*texts, read_labelled(QUICKSTART / "train.jsonl")[0].text])
    )
    arguments = ["fit", QUICKSTART / "train.jsonl", "--backbone", shallow_backbone, "--shots", 2]
    arguments += ["--steps", 2, "--batch-size", 2, "--unlabelled", tmp_path / "more.txt", "--out"]
    first = run_command("twoiner", *arguments, tmp_path / "run")
    assert "Sampled 12 sentences" in first.stderr
    assert "Left out 1 unlabelled" in first.stderr
    [labels] = (tmp_path / "run/teacher").glob("labels-*.jsonl")
    assert all(r["text"] in " ".join(texts) for r in parse_json_lines(labels.read_text()))
    scores = read_metrics(tmp_path / "run")
    assert run_command("twoiner", *arguments, tmp_path / "run").stderr.count("has finished") == 1
    assert read_metrics(tmp_path / "run") == scores

    (tmp_path / "more.txt").write_text("Other text.")
    result = run_command("twoiner", *arguments, tmp_path / "run", status=2)
    assert "on other unlabelled text" in result.stderr
    assert "no teacher/" in run_command("twoiner", *arguments, tiny_run_copy, status=2).stderr
    assert not (tiny_run_copy / "teacher").exists()
    assert json.loads((tmp_path / "run/twoiner.json").read_text())["predictor"] == "span"
