"""`t5x train`, `eval` and `infer` on the built-in engine."""

import json
import re

import gin
import pytest
from harness import (
    QUICKSTART,
    ROOT,
    TINY_MACROS,
    assert_same_predictions,
    build_macro_flags,
    build_settings,
    evaluate,
    infer,
    parse_json_lines,
    read_losses,
    read_metrics,
    run_command,
    strip_scores,
    train,
)

from twoiner_seqio import Extractor, UserError
from twoiner_seqio.checkpoints.manifest import FORMAT_VERSION, Manifest
from twoiner_seqio.config.gin_files import parse_binding_flag
from twoiner_seqio.config.macros import read_settings
from twoiner_seqio.corpus.documents import Document
from twoiner_seqio.corpus.reading import read_labelled
from twoiner_seqio.engine.experiments.factory import open_experiment
from twoiner_seqio.scoring.metrics import score_entities

TEST = read_labelled(QUICKSTART / "test.jsonl")


def test_training_writes_t5x_files_and_prunes(tiny_run):
    assert {path.name for path in tiny_run.iterdir()} - {".lock"} == {
        *(
            "checkpoint_50",
            "checkpoint_60",
            "config.gin",
            "model-info.txt",
            "inference_eval",
            "train",
        ),
        *("metrics.json", "spiece.model", "twoiner.json"),
    }
    [logged] = parse_json_lines(
        (tiny_run / "inference_eval/quickstart_main-metrics.jsonl").read_text()
    )
    metrics = read_metrics(tiny_run)
    assert (logged["step"], logged["f1"], metrics["split"]) == (60, metrics["f1"], "test")
    lines = parse_json_lines((tiny_run / "inference_eval/quickstart_main-000060.jsonl").read_text())
    assert (
        len(lines) == len(TEST) and {"input", "target", "output", "prediction"} <= lines[0].keys()
    )


def test_loss_falls_and_reaches_tensorboard(tiny_run):
    losses = read_losses(tiny_run)
    terms = (read_losses(tiny_run, f"loss/{name}") for name in ("cross_entropy", "span"))
    assert [*map(sum, zip(*terms, strict=True))] == pytest.approx(losses)
    assert len(losses) == 60 and losses[-1] < losses[0] - 1.5


def test_terminal_shows_only_our_output(tiny_training):
    stdout, stderr = ((tiny_training / name).read_text() for name in ("stdout", "stderr"))
    lines = [line for line in stderr.splitlines() if line.strip()]
    assert lines[0] == "Engine: built-in."
    assert all(re.match(r"Engine|quickstart:|train:|test:|Extract with", line) for line in lines), (
        lines
    )
    assert re.search(r"Company +[\d.]+ +[\d.]+ +[\d.]+ +12\n", stdout)


def test_moved_run_gives_the_same_entities_in_eval_infer_and_extractor(tiny_run_copy, tmp_path):
    # The run's own prompt and attention must win over these.
    macros = {
        "MIXTURE_OR_TASK_NAME": "quickstart",
        "ATTENTION": "full",
        "SHOTS": 1,
        "DTYPE": "float32",
    }
    settings = build_settings(
        macros,
        CHECKPOINT_PATH=tiny_run_copy,
        EVAL_OUTPUT_DIR=tmp_path / "e",
        INFER_OUTPUT_DIR=tmp_path / "i",
    )
    assert evaluate(settings) == read_metrics(tmp_path / "e") == read_metrics(tiny_run_copy)

    path = infer(settings)
    assert (tmp_path / "i/quickstart_main-predict.jsonl-00000-of-00001.COMPLETED").exists()
    extracted = Extractor.load(tiny_run_copy, dtype="float32").extract(
        [document.text for document in TEST]
    )
    assert any(strip_scores(extracted))
    assert strip_scores(parse_json_lines(path.read_text())) == strip_scores(extracted)
    scores = score_entities(
        (d.entities, Document.from_record(r).entities) for d, r in zip(TEST, extracted, strict=True)
    )
    assert scores.items() <= read_metrics(tiny_run_copy).items()


def test_validation_is_scored_in_training_and_test_once(shallow_macros, tmp_path):
    train(
        build_settings(
            shallow_macros,
            MODEL_DIR=tmp_path,
            SHOTS=3,
            TRAIN_STEPS=4,
            EVAL_PERIOD=2,
            CONSTRAINED=False,
            ATTENTION="full",
            TRAIN_EMBEDDINGS=True,
        )
    )
    for step, split in ((2, "validation"), (4, "test")):
        lines = parse_json_lines(
            (tmp_path / f"inference_eval/quickstart_main-{step:06}.jsonl").read_text()
        )
        assert {line["target"]["split"] for line in lines} == {split}


@pytest.mark.parametrize(
    ("change", "named"),
    [({"RANDOM_SEED": 9}, "RANDOM_SEED was 0, now 9"), ({"SHOTS": 2}, "other training data")],
)
def test_another_experiments_directory_is_refused_untouched(
    change, named, tiny_macros, tiny_run_copy
):
    before = {path: path.stat().st_mtime_ns for path in tiny_run_copy.rglob("*")}
    with pytest.raises(UserError, match=named):
        train(build_settings(tiny_macros | change, MODEL_DIR=tiny_run_copy))
    with pytest.raises(UserError, match="is a run directory"):
        evaluate(
            build_settings(
                tiny_macros, CHECKPOINT_PATH=tiny_run_copy, EVAL_OUTPUT_DIR=tiny_run_copy
            )
        )
    assert before == {path: path.stat().st_mtime_ns for path in tiny_run_copy.rglob("*")}


def test_finished_run_trains_nothing_and_gives_its_scores(tiny_macros, tiny_run_copy, monkeypatch):
    monkeypatch.setattr("twoiner_seqio.engine.train_step.TrainStep.__call__", None)
    recorded = read_metrics(tiny_run_copy)
    assert train(build_settings(tiny_macros, MODEL_DIR=tiny_run_copy)) == recorded
    (tiny_run_copy / "metrics.json").unlink()  # As if it had been killed while scoring.
    assert train(build_settings(tiny_macros, MODEL_DIR=tiny_run_copy)) == recorded


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_runs_of_every_format_version_open(version, tmp_path):
    directory = ROOT / f"tests/runs/format_{version}"
    macros = {"MIXTURE_OR_TASK_NAME": "quickstart", "DTYPE": "float32"}
    evaluate(build_settings(macros, CHECKPOINT_PATH=directory, EVAL_OUTPUT_DIR=tmp_path))
    assert_same_predictions(tmp_path, directory)
    assert Extractor.load(directory).labels == ["City", "Company", "Date", "Person", "Price"]


def test_config_file_names_the_same_experiment(tiny_run_copy):
    gin.parse_config_file(str(tiny_run_copy / "config.gin"))
    now = json.loads(open_experiment(read_settings()).build_manifest().to_json())
    then = json.loads((tiny_run_copy / "twoiner.json").read_text())
    assert now | {"defaulted": []} == then | {"defaulted": []}


def test_a_format_1_run_keeps_each_default_that_it_did_not_change():
    run = Manifest.read(ROOT / "tests/runs/format_1")
    given = {name.lower() for name in TINY_MACROS} - {"train_steps"}
    given |= {"initial_checkpoint_path", "training_data"}
    assert set(run.defaulted) == run.experiment.keys() - given


def test_a_runs_threshold_holds_in_train_eval_infer_and_extractor(
    tiny_macros, tiny_run_copy, tmp_path
):
    texts = [document.text for document in TEST]
    everything = Extractor.load(tiny_run_copy, dtype="float32").extract(texts)
    scores = sorted({entity["score"] for record in everything for entity in record["entities"]})
    threshold = sum(scores[len(scores) // 2 :][:2]) / 2
    metrics = train(build_settings(tiny_macros, MODEL_DIR=tiny_run_copy, THRESHOLD=threshold))

    extractor = Extractor.load(tiny_run_copy, dtype="float32")
    kept = extractor.extract(texts)
    assert extractor.extract(texts, threshold=0) == everything != kept
    assert kept == extractor.extract(texts, threshold=threshold)
    pairs = zip(TEST, map(Document.from_record, kept), strict=True)
    assert score_entities((a.entities, b.entities) for a, b in pairs).items() <= metrics.items()
    settings = build_settings(
        {"MIXTURE_OR_TASK_NAME": "quickstart", "DTYPE": "float32"},
        CHECKPOINT_PATH=tiny_run_copy,
        EVAL_OUTPUT_DIR=tmp_path,
        INFER_OUTPUT_DIR=tmp_path,
    )
    assert evaluate(settings) == metrics
    assert strip_scores(parse_json_lines(infer(settings).read_text())) == strip_scores(kept)


def test_newer_run_format_is_refused(tiny_run_copy):
    path = tiny_run_copy / "twoiner.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99}))
    with pytest.raises(UserError, match="Upgrade twoiner"):
        Extractor.load(tiny_run_copy)


@pytest.mark.parametrize(
    ("flag", "binding"),
    [
        ("--gin.A=runs/x", "A = 'runs/x'"),
        ('--gin.A="x=1"', 'A = "x=1"'),
        ("--gin.A=3e-4", "A = 3e-4"),
        ("--gin.A=@f()", "A = @f()"),
        ("--gin.A=2027-01-02", "A = '2027-01-02'"),
    ],
)
def test_unquoted_values_are_strings(flag, binding):
    assert parse_binding_flag(flag) == binding


def test_t5xs_standard_macros_and_flags_work(shallow_macros, tmp_path):
    macros = {
        "USE_CACHED_TASKS": False,
        "LOSS_NORMALIZING_FACTOR": 233472,
        "EVAL_STEPS": 20,
        "EVALUATOR_NUM_EXAMPLES": 3,
        "EVALUATOR_USE_MEMORY_CACHE": False,
        "JSON_WRITE_N_RESULTS": 2,
        "USE_HARDWARE_RNG": True,
        "Z_LOSS": 1e-4,
        "LABEL_SMOOTHING": 0.1,
        "RANDOM_SEED": None,
        "TRAIN_STEPS_RELATIVE": 2,
    }
    flags = build_macro_flags(shallow_macros | macros, MODEL_DIR=tmp_path)
    flags += ["--alsologtostderr=true", "--verbosity=warning", "--initialization_timeout=9"]
    flags += [f"--seqio_additional_cache_dirs={tmp_path}"]
    assert run_command("t5x", "train", *flags).stderr == ""
    metrics = read_metrics(tmp_path)
    assert (metrics["step"], metrics["support"]) == (2, sum(len(d.entities) for d in TEST[:3]))
    assert (
        len((tmp_path / "inference_eval/quickstart_main-000002.jsonl").read_text().splitlines())
        == 2
    )
    assert max(read_losses(tmp_path)) < 0.1
    gin.parse_config([f"{name} = {value!r}" for name, value in (shallow_macros | macros).items()])
    seeds = {read_settings().random_seed for _ in range(3)}
    gin.parse_config(f"MODEL_DIR = '{tmp_path}'")
    assert len(seeds) > 1 and train(read_settings()) == metrics  # It resumes with its own seed.


def test_mistyped_file_or_flag_gets_one_line():
    assert (
        "Did you mean gin/quickstart.gin?"
        in run_command("t5x", "train", "--gin_file=gin/quikstart.gin", status=2).stderr
    )
    assert (
        "Did you mean --engine?"
        in run_command("t5x", "train", *build_macro_flags({}), "--engin=upstream", status=2).stderr
    )
