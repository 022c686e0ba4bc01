"""What a run may delete or overwrite, and which runs it may resume."""

import json
import shutil

import bucket_protocol
import numpy as np
import pytest
from harness import (
    ROOT,
    TINY_MACROS,
    build_experiment,
    build_settings,
    evaluate,
    parse_markup,
    read_weights,
    train,
)

from twoiner_seqio import UserError, register_ner
from twoiner_seqio.checkpoints.locating import find_model
from twoiner_seqio.checkpoints.manifest import Manifest
from twoiner_seqio.checkpoints.migrations import FORMAT_VERSION
from twoiner_seqio.config.settings import MetaNerSettings, TrainingSettings, TwoinerSettings


@pytest.mark.parametrize("is_bucket", [False, True])
def test_only_uncommitted_and_pruned_checkpoints_are_deleted(
    is_bucket, tiny_macros, tiny_run, tiny_run_copy, monkeypatch
):
    run = tiny_run_copy
    if is_bucket:
        bucket_protocol.enable(monkeypatch.setattr)
        (run / "checkpoint_60/commit_success.txt").unlink()
    else:
        (run / "checkpoint_60").rename(run / "checkpoint_60.orbax-checkpoint-tmp")
    bucket_protocol.add_user_directories(run)
    earlier_files = [*run.glob("train/*"), *run.glob("inference_eval/*")]
    assert find_model(run).step == 50
    train(build_settings(tiny_macros, MODEL_DIR=run, KEEP_CHECKPOINTS=1))
    bucket_protocol.assert_user_directories_remain(run)
    assert all(path.exists() for path in earlier_files)
    checkpoints = {path.name for path in run.glob("checkpoint_*")}
    assert checkpoints - {*bucket_protocol.USER_DIRECTORIES} == {"checkpoint_60"}
    np.testing.assert_array_equal(read_weights(run), read_weights(tiny_run))


@pytest.mark.parametrize(
    "name", ["spiece.model", "pytorch_model.bin", "model-info.txt", "train/a", "checkpoint_9/a"]
)
def test_a_directory_with_files_that_a_run_would_replace_is_refused(name, tiny_macros, tmp_path):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    with pytest.raises(UserError, match=f"holds {name.split('/')[0]} from something else"):
        train(build_settings(tiny_macros, MODEL_DIR=tmp_path))
    assert [path.read_text() for path in tmp_path.rglob("*") if path.is_file()] == ["mine"]


def test_evaluation_does_not_replace_a_users_config(tiny_macros, tiny_run, tmp_path):
    (tmp_path / "config.gin").write_text("mine")
    with pytest.raises(UserError, match=r"holds config\.gin from something else"):
        evaluate(build_settings(tiny_macros, CHECKPOINT_PATH=tiny_run, EVAL_OUTPUT_DIR=tmp_path))
    assert (tmp_path / "config.gin").read_text() == "mine"


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_every_setting_has_a_value_in_every_format(version):
    """A setting that is newer than a run needs a row in the migrations."""
    run = Manifest.read(ROOT / f"tests/runs/format_{version}")
    assert {*TrainingSettings.model_fields, *TwoinerSettings.model_fields} <= run.experiment.keys()


def test_a_manifest_holds_only_its_methods_settings(tiny_run, metaner_run):
    twoiner, metaner = (
        set(json.loads((run / "twoiner.json").read_text())["experiment"])
        for run in (tiny_run, metaner_run)
    )
    assert twoiner - metaner == TwoinerSettings.model_fields.keys() - TrainingSettings.model_fields
    assert metaner - twoiner == MetaNerSettings.model_fields.keys() - TrainingSettings.model_fields


@pytest.mark.parametrize(
    ("version", "change", "message"),
    [
        (1, {"WARMUP_STEPS": 5}, "WARMUP_STEPS was None, now 5"),
        (1, {"SWAP_SHARE": 0.5}, "SWAP_SHARE was 0.0, now 0.5"),
        (2, {"MAX_GRADIENT_NORM": 0.1}, "MAX_GRADIENT_NORM was None, now 0.1"),
        (3, {"Z_LOSS": 1e-4}, "Z_LOSS was 0.0, now 0.0001"),
        (3, {"AUXILIARY_RATIO": 1.0}, "AUXILIARY_RATIO was 0.25, now 1.0"),
    ],
)
def test_an_older_run_refuses_a_changed_setting(version, change, message, tmp_path, monkeypatch):
    with pytest.raises(UserError, match=rf"\({message}\)"):
        train(extend_old_run(version, tmp_path, monkeypatch, **change))


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_an_older_run_resumes_from_its_weights_with_its_defaults(version, tmp_path, monkeypatch):
    settings = extend_old_run(version, tmp_path, monkeypatch)
    before = Manifest.read(tmp_path / "run")
    assert train(settings)["step"] == settings.train_steps
    assert (
        json.loads((tmp_path / "run/twoiner.json").read_text())["format_version"] == FORMAT_VERSION
    )
    after = Manifest.read(tmp_path / "run")
    assert after.experiment.items() <= before.experiment.items()
    assert (after.schemas, after.threshold) == (before.schemas, before.threshold)
    # The last step of a linear schedule is small, but a first step from other weights is not.
    assert 0 < np.abs(read_weights("run") - read_weights("tiny")).max() < 0.05
    assert train(settings)["step"] == settings.train_steps


def extend_old_run(version, directory, monkeypatch, **macros):
    """Copies a fixture to `run`, as if it had one more step to go, and returns its settings."""
    monkeypatch.chdir(directory)
    shutil.copytree(ROOT / f"tests/runs/format_{version}", "tiny")
    path = shutil.copytree("tiny", directory / "run") / "twoiner.json"
    fields = json.loads(path.read_text())
    fields["experiment"]["train_steps"] += 1
    path.write_text(json.dumps(fields))
    given = {name: value for name, value in TINY_MACROS.items() if name != "THRESHOLD"}
    given |= {"TRAIN_STEPS": fields["experiment"]["train_steps"], "INITIAL_CHECKPOINT_PATH": "tiny"}
    return build_settings(given | macros, MODEL_DIR="run")


def test_starting_from_a_run_names_the_labels_that_are_lost(tiny_macros, tiny_run, caplog):
    name = register_ner("fewer_labels", [parse_markup("[Ann|Person] has [a cat|Pet]")])
    macros = {"MIXTURE_OR_TASK_NAME": name, "INITIAL_CHECKPOINT_PATH": tiny_run}
    build_experiment(tiny_macros | macros).check_data()
    assert "will not extract City, Company, Date, Price, which" in caplog.text
