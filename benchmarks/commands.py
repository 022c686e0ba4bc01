"""The commands that users type, each timed as a whole process."""

import itertools
import os
import pathlib
import shutil
import subprocess
import sys
import tempfile

from benchmarks.measuring import time_process
from benchmarks.models import BACKBONES, WORK, Model, test_file

DEFAULT_RUN = WORK / "default"
_SMALL = BACKBONES["small"]


def train_default() -> dict[str, float]:
    """Makes the run that the other commands use. All these are timed on the small backbone."""
    shutil.rmtree(DEFAULT_RUN, ignore_errors=True)
    return _t5x(
        "train",
        INITIAL_CHECKPOINT_PATH=_SMALL,
        TRAIN_STEPS=200,
        RANDOM_SEED=1,
        MODEL_DIR=DEFAULT_RUN,
    )


def train_briefly(size: str) -> dict[str, float]:
    """For its memory: three steps, a checkpoint, and a few validation sentences."""
    with tempfile.TemporaryDirectory(dir=WORK) as directory:
        macros = {"INITIAL_CHECKPOINT_PATH": BACKBONES[size], "RANDOM_SEED": 1}
        brief = {"TRAIN_STEPS": 3, "FINAL_SPLIT": "validation", "VALIDATION_SIZE": 2}
        return _t5x("train", MODEL_DIR=directory, **macros, **brief)


def evaluate(mode: str) -> dict[str, float]:
    with tempfile.TemporaryDirectory(dir=WORK) as directory:
        return _t5x(mode, CHECKPOINT_PATH=DEFAULT_RUN, **{f"{mode.upper()}_OUTPUT_DIR": directory})


def extract_one() -> dict[str, float]:
    """With an empty compilation cache, and then the middle of three runs with a full one."""
    with tempfile.TemporaryDirectory(dir=WORK) as directory:
        file = pathlib.Path(directory, "one.txt")
        file.write_text("find me a cheap sushi place near the station\n")
        os.environ["JAX_COMPILATION_CACHE_DIR"] = directory
        first, *later = (_run("twoiner", "extract", DEFAULT_RUN, file) for _ in range(4))
    return sorted(later, key=lambda run: run["seconds"])[1] | {"first": first["seconds"]}


def extract(corpus: str, lines: int, beam_size: int) -> dict[str, float]:
    run = DEFAULT_RUN if corpus == "mit_restaurant" else Model(corpus, "small", "shared").directory
    return _run("twoiner", "extract", run, _file(corpus, lines), "--beam-size", beam_size)


def score(lines: int) -> dict[str, float]:
    file = _file("mit_restaurant", lines)
    return _run("twoiner", "score", file, file, "--html", WORK / "errors.html")


def convert(lines: int) -> dict[str, float]:
    return _run("twoiner", "convert", _file("mit_restaurant", lines))


def _file(corpus: str, lines: int) -> pathlib.Path:
    """The test set, cut or repeated to so many lines."""
    file, records = (
        WORK / f"{corpus}-{lines}.jsonl",
        test_file(corpus).read_bytes().splitlines(True),
    )
    file.write_bytes(b"".join(itertools.islice(itertools.cycle(records), lines)))
    return file


def _t5x(mode: str, **macros: object) -> dict[str, float]:
    flags = (f"--gin.{name}={value}" for name, value in macros.items())
    decoder = "--gin_file=gin/ablations/decoder_only.gin", "--gin.AUXILIARY_RATIO=0.25"
    return _run("t5x", mode, "--gin_file=gin/mit_restaurant.gin", *decoder, *flags)


def _run(command: str, *arguments: object) -> dict[str, float]:
    program = pathlib.Path(sys.executable).with_name(command)
    return time_process(list(map(str, (program, *arguments))), stdout=subprocess.DEVNULL)
