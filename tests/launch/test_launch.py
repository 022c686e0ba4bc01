"""The launchers, against stand-ins for gcloud, sbatch, srun and t5x."""

import json
import os
import pathlib
import subprocess
import sys

import pytest
from harness import ROOT

STAND_IN = f"""#!{sys.executable}
import json, os, pathlib, subprocess, sys
name, arguments = pathlib.Path(sys.argv[0]).name, sys.argv[1:]
home = pathlib.Path(os.environ["FAKE"])
device = os.environ.get("TPU_VISIBLE_CHIPS") or os.environ.get("CUDA_VISIBLE_DEVICES")
with (home / "calls").open("a") as calls:
    calls.write(json.dumps([name, arguments, device]) + "\\n")
flags = dict(argument.split("=", 1) for argument in arguments if "=" in argument)
preempted = home / "preempted"
if name == "sbatch":
    sys.exit(subprocess.call(["sh", "-c", flags["--wrap"]]))
if name == "srun":
    sys.exit(subprocess.call(arguments[arguments.index("t5x"):]))
if name == "t5x":
    sys.exit("--fail" in arguments)
if arguments[3] == "describe":
    state = "PREEMPTED" if preempted.exists() else "READY"
    fields = dict(state=state, acceleratorType="v5litepod-16", runtimeVersion="v2-alpha-tpuv5-lite")
    print(fields.get(flags["--format"][6:-1], 2))
if arguments[3] == "delete":
    preempted.unlink(missing_ok=True)
if arguments[3] == "scp":
    (home / arguments[5].split(":")[1]).write_bytes(pathlib.Path(arguments[4]).read_bytes())
if arguments[3] == "ssh" and "pip install" not in flags["--command"]:
    command = ["bash", "-c", flags["--command"]]
    sys.exit(255 if preempted.exists() else subprocess.call(command, cwd=home))
"""
JOB = ["train", '--gin.MODEL_DIR="gs://bucket/a b"', "--gin.LABEL_WORDS={'x': '$(y)'}"]
POD = ["--name", "pod", "--zone=us-central2-b"]


@pytest.fixture
def launch(tmp_path):
    (tmp_path / "twoiner/.venv/bin").mkdir(parents=True)
    (tmp_path / "twoiner/.venv/bin/activate").touch()
    (tmp_path / "twoiner/launch").symlink_to(ROOT / "launch")
    (tmp_path / "calls").touch()
    for name in ("gcloud", "sbatch", "srun", "t5x"):
        (tmp_path / name).write_text(STAND_IN)
        (tmp_path / name).chmod(0o755)
    (tmp_path / "jobs.txt").write_text(
        "# Seeds\n\n" + "\r\n".join(f"train --gin.MODEL_DIR='gs://b/{n} x'" for n in range(7))
    )

    def call(script, *arguments, status=0):
        environment = os.environ | {
            "PATH": f"{tmp_path}:{os.environ['PATH']}",
            "FAKE": str(tmp_path),
        }
        result = subprocess.run(
            [ROOT / "launch" / script, *arguments],
            env=environment,
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=60,
        )
        assert result.returncode == status, result.stderr
        calls = [json.loads(line) for line in (tmp_path / "calls").read_text().splitlines()]
        return result.stdout + result.stderr, calls

    return call


def test_scripts_pass_shellcheck():
    shellcheck = pathlib.Path(sys.executable).parent / "shellcheck"
    result = subprocess.run(
        [shellcheck, "-x", "run", ".ci/run", *ROOT.glob("launch/*.sh")],
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout


@pytest.mark.parametrize(
    ("script", "arguments", "shown"),
    [
        ("local.sh", ["--", *JOB], "t5x train"),
        ("slurm.sh", ["--", *JOB], "sbatch --job-name"),
        ("sweep.sh", ["--jobs", "jobs.txt"], "gs://b/6"),
        (
            "tpu.sh create",
            [*POD, "--spot", "yes"],
            "tpu-vm create pod --accelerator-type=v4-32 --version=tpu-ubuntu2204-base --spot",
        ),
        ("tpu.sh install", POD, ".[tpu]"),
        ("tpu.sh run", [*POD, "--", *JOB], "--worker=all"),
        ("tpu.sh sweep", [*POD, "--jobs", "jobs.txt"], "--worker=1"),
        ("tpu.sh delete", POD, "tpu-vm delete pod --quiet --zone=us-central2-b"),
    ],
)
def test_dry_run_prints_and_calls_nothing(script, arguments, shown, launch):
    output, calls = launch(*script.split(), "--dry-run", *arguments)
    assert shown in output and not calls


def test_local_job_gets_its_gpus(launch):
    assert launch("local.sh", "--gpus", "2,3", "--", *JOB)[1] == [["t5x", JOB, "2,3"]]


def test_slurm_job_has_a_process_for_each_gpu(launch):
    sbatch, _, t5x = launch("slurm.sh", "--nodes", "2", "--gpus-per-node", "a100:4", "--", *JOB)[1]
    assert {"--nodes=2", "--gpus-per-node=a100:4", "--ntasks-per-node=4"} <= set(sbatch[1])
    assert t5x[1] == [*JOB, "--multiprocess"]


def test_preempted_pod_is_made_again_alike_and_the_job_resumes(launch, tmp_path):
    (tmp_path / "preempted").touch()
    _, calls = launch("tpu.sh", "run", *POD, "--", *JOB)
    steps = [
        arguments for name, arguments, _ in calls if name == "gcloud" and arguments[3] != "describe"
    ]
    assert [step[3] for step in steps] == ["ssh", "delete", "create", "scp", "ssh", "ssh"]
    assert {"--accelerator-type=v5litepod-16", "--version=v2-alpha-tpuv5-lite", "--spot"} <= set(
        steps[2]
    )
    assert calls[-1][:2] == ["t5x", [*JOB, "--multiprocess"]]


def test_failed_job_is_not_retried_and_its_pod_is_kept(launch):
    output, calls = launch("tpu.sh", "run", *POD, "--", *JOB, "--fail", status=2)
    assert "still running" in output
    assert [name if name == "t5x" else arguments[3] for name, arguments, _ in calls] == [
        "ssh",
        "t5x",
        "describe",
    ]


def test_pod_refuses_a_directory_that_would_be_lost(launch):
    output, calls = launch("tpu.sh", "run", *POD, "--", "train", "--gin.MODEL_DIR=runs/a", status=2)
    assert "gs://" in output and not calls


def test_pod_sweep_runs_each_job_once_across_the_chips(launch):
    _, calls = launch("tpu.sh", "sweep", *POD, "--jobs", "jobs.txt", "--chips", "2")
    jobs = sorted((arguments[1], device) for name, arguments, device in calls if name == "t5x")
    assert jobs == [(f"--gin.MODEL_DIR=gs://b/{n} x", str(n // 2 % 2)) for n in range(7)]


def test_sweep_goes_on_past_a_failed_job(launch, tmp_path):
    (tmp_path / "jobs.txt").write_text("train --fail\ntrain\n")
    output, calls = launch("sweep.sh", "--jobs", "jobs.txt", status=1)
    assert "jobs.txt:1 failed" in output and len(calls) == 2
