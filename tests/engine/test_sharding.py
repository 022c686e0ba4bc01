"""Simulated devices and loopback processes give what one device does."""

import dataclasses
import os
import re
import socket
import subprocess

import pytest
from harness import (
    QUICKSTART,
    TINY,
    assert_same_training,
    build_command_line,
    build_macro_flags,
    build_registration_flags,
    build_settings,
    infer,
    parse_json_lines,
    read_metrics,
    run_command,
    strip_scores,
    train,
)

from twoiner_seqio import UserError, register_ner
from twoiner_seqio.model.sharding import check_partitions

PREDICTIONS = "quickstart_main-predict.jsonl-00000-of-00001"
UNSCORED = {"name": "unscored", "train": str(QUICKSTART / "train.jsonl")}


def devices(count):
    return {"JAX_NUM_CPU_DEVICES": str(count)}


@pytest.fixture(scope="module")
def short(shallow_macros):
    """Three steps of three rows, and nothing to score."""
    name = register_ner(**UNSCORED)
    steps = {"TRAIN_STEPS": 3, "BATCH_SIZE": 6, "LEARNING_RATE": 0.001}
    return shallow_macros | steps | {"MIXTURE_OR_TASK_NAME": name}


@pytest.fixture(scope="module")
def one_device(short, tmp_path_factory):
    directory = tmp_path_factory.mktemp("one_device")
    train(build_settings(short, MODEL_DIR=directory))
    return directory


def run_on_two_hosts(*arguments):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    hosts = [
        subprocess.Popen(
            build_command_line(
                "t5x",
                *arguments,
                f"--coordinator_address=127.0.0.1:{port}",
                "--process_count=2",
                f"--process_index={index}",
            ),
            env=os.environ | devices(2),
            stderr=subprocess.PIPE,
            text=True,
        )
        for index in range(2)
    ]
    try:
        for host in hosts:
            log = host.communicate(timeout=300)[1]
            assert host.returncode == 0, log[-4000:]
    finally:
        for host in hosts:
            host.kill()


@pytest.mark.parametrize(
    "layout", [{}, {"NUM_PARTITIONS": 2, "SHARD_PARAMETERS": True, "REMATERIALIZE": True}]
)
def test_four_devices_train_as_one(layout, short, one_device, tmp_path):
    flags = build_macro_flags(short | layout, MODEL_DIR=tmp_path)
    flags += build_registration_flags("register_ner", **UNSCORED)
    result = run_command("t5x", "train", *flags, env=devices(4))
    assert "1 of each step's 4 rows are empty" in result.stderr
    assert_same_training(tmp_path, one_device)
    is_split = re.search(
        r"mlp/wo/kernel .*'model', 'data'", (tmp_path / "model-info.txt").read_text()
    )
    assert bool(is_split) == bool(layout)


def test_two_hosts_train_as_one(short, one_device, tmp_path):
    scored = short | {"MIXTURE_OR_TASK_NAME": "quickstart", "SHARD_PARAMETERS": True}
    run_on_two_hosts("train", *build_macro_flags(scored, MODEL_DIR=tmp_path))
    assert read_metrics(tmp_path)["split"] == "test"
    assert_same_training(tmp_path, one_device)


def test_sharded_inference_returns_each_sentence_once_in_order(tiny_macros, tiny_run, tmp_path):
    macros = tiny_macros | {"CHECKPOINT_PATH": tiny_run}
    expected = parse_json_lines(
        infer(build_settings(macros, INFER_OUTPUT_DIR=tmp_path / "one")).read_text()
    )
    run_on_two_hosts(
        "infer",
        *build_macro_flags(
            macros, INFER_OUTPUT_DIR=tmp_path, NUM_PARTITIONS=2, SHARD_PARAMETERS=True
        ),
    )
    actual = parse_json_lines((tmp_path / PREDICTIONS).read_text())
    assert [line["document"] for line in actual] == list(range(30))
    assert strip_scores(actual) == strip_scores(expected)


def test_microbatches_give_the_whole_batchs_step(short, tmp_path):
    for count in (1, 2):
        train(
            build_settings(
                short, MODEL_DIR=tmp_path / str(count), NUM_MICROBATCHES=count, DROPOUT_RATE=0.0
            )
        )
    assert_same_training(tmp_path / "2", tmp_path / "1")


def test_heads_that_do_not_divide_get_the_fix():
    with pytest.raises(UserError, match=r"6 heads. Set it to one of \[1, 2\]"):
        check_partitions(dataclasses.replace(TINY, num_heads=6), 4, devices=4)
