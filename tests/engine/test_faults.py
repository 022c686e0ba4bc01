"""Runs that are killed, stopped, doubled, out of disk, or diverging."""

import resource
import shutil
import signal
import subprocess
import time

import numpy as np
import pytest
from harness import (
    build_command_line,
    build_macro_flags,
    build_settings,
    read_metrics,
    read_weights,
    run_command,
    train,
)

from twoiner_seqio import UserError
from twoiner_seqio.checkpoints.locating import find_model
from twoiner_seqio.engine.train_step import TrainStep


def start_until(flags, directory, pattern):
    """Starts training, and freezes it as soon as a path matches `pattern`."""
    process = subprocess.Popen(
        build_command_line("t5x", "train", *flags), stderr=subprocess.PIPE, text=True
    )
    while not any(directory.glob(pattern)):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.001)
    process.send_signal(signal.SIGSTOP)
    return process


def test_kill_stop_and_full_disk_all_resume_to_the_same_weights(tiny_macros, tiny_run, tmp_path):
    directory = tmp_path / "run"
    flags = build_macro_flags(tiny_macros, MODEL_DIR=directory)

    process = start_until(flags, directory, "checkpoint_20.*")  # Its temporary name: mid-save.
    with pytest.raises(UserError, match="Another run is using"):
        train(build_settings(tiny_macros, MODEL_DIR=directory))
    process.kill()
    process.communicate()
    assert find_model(directory).step == 10

    process = start_until(flags, directory, "checkpoint_30")
    process.terminate()
    process.send_signal(signal.SIGCONT)
    log = process.communicate()[1]
    saved = find_model(directory).step
    assert process.returncode == 143 and f"saved step {saved}" in log and 30 < saved < 60

    process = start_until(flags, directory, f"checkpoint_{(saved // 10 + 1) * 10}.*")
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (100, 100))  # Writes now fail.
    process.send_signal(signal.SIGCONT)
    log = process.communicate()[1]
    assert (
        process.returncode == 2
        and f"checkpoint_{saved} is intact" in log
        and "Traceback" not in log
    )

    assert f"Resuming from step {saved}" in run_command("t5x", "train", *flags).stderr
    np.testing.assert_array_equal(read_weights(directory), read_weights(tiny_run))
    assert read_metrics(directory) == read_metrics(tiny_run)
    assert sorted(path.name for path in directory.glob("checkpoint*")) == [
        "checkpoint_50",
        "checkpoint_60",
    ]


@pytest.mark.parametrize("bad_step", [3, 4])
def test_non_finite_run_stops_and_keeps_the_last_good_checkpoint(
    bad_step, shallow_macros, tmp_path, monkeypatch
):
    """At step 4 only the weights show it, and they must not be saved."""
    take_step = TrainStep.__call__

    def spoil(self, state, rows, step):
        state, loss = take_step(self, state, rows, step)
        if step == bad_step:
            state.params["decoder"]["decoder_norm"]["scale"] *= np.inf
        return state, loss

    monkeypatch.setattr(TrainStep, "__call__", spoil)
    with pytest.raises(UserError, match=r"stopped being finite.*checkpoint_2 is intact"):
        train(build_settings(shallow_macros, MODEL_DIR=tmp_path, CHECKPOINT_PERIOD=2))
    assert np.isfinite(read_weights(tmp_path)).all()


def test_a_disk_with_no_disk_space_for_a_checkpoint_is_refused_at_once(
    tiny_macros, tmp_path, monkeypatch
):
    usage = shutil.disk_usage(tmp_path)._replace(free=100_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(UserError, match=r"A checkpoint takes .* 0.0001 GB free"):
        train(build_settings(tiny_macros, MODEL_DIR=tmp_path))


def test_the_disk_space_that_a_failed_save_holds_counts_as_free(
    tiny_macros, tiny_run_copy, monkeypatch
):
    failed = tiny_run_copy / "checkpoint_60.orbax-checkpoint-tmp"
    (tiny_run_copy / "checkpoint_60").rename(failed)
    usage = shutil.disk_usage(failed)
    full = usage._replace(free=100_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: full if failed.exists() else usage)
    assert train(build_settings(tiny_macros, MODEL_DIR=tiny_run_copy))["step"] == 60
    assert not failed.exists()
