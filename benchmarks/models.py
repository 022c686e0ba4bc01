"""The fine-tuned models and the sentences that are measured. Each is made once, in WORK."""

import dataclasses
import functools
import json
import os
import pathlib
from typing import Any, Self

import gin

from twoiner_seqio.config import gin_files
from twoiner_seqio.config.macros import read_macros
from twoiner_seqio.config.settings import Settings
from twoiner_seqio.corpus.documents import Document
from twoiner_seqio.corpus.reading import read_labelled

WORK = pathlib.Path(os.environ.get("TWOINER_BENCHMARK_DIR", "runs/benchmarks")).absolute()
PREDICTORS = ("span", "ensemble")
BACKBONES = {
    "small": "google/flan-t5-small",
    "base": "google/flan-t5-base",
    "large": "google-t5/t5-large",
}


@dataclasses.dataclass(frozen=True)
class Model:
    """A 10-shot run. For a decoder, `prompt` is `shared`, `full` (the paper's) or `bare` (full, no
    Examples). It may also be one of PREDICTORS, which is trained with the default settings."""

    corpus: str
    size: str
    prompt: str
    seed: int = 1

    @classmethod
    def named(cls, name: str) -> Self:
        corpus, size, prompt, seed = name.split("-")
        return cls(corpus, size, prompt, int(seed))

    def __str__(self) -> str:
        return f"{self.corpus}-{self.size}-{self.prompt}-{self.seed}"

    @property
    def directory(self) -> pathlib.Path:
        return WORK / str(self)

    def macros(self) -> dict[str, Any]:
        macros = {
            "MIXTURE_OR_TASK_NAME": self.corpus,
            "INITIAL_CHECKPOINT_PATH": BACKBONES[self.size],
            "SHOTS": 10,
            "RANDOM_SEED": self.seed,
        }
        if self.prompt in PREDICTORS:
            return _read_macros(f"gin/{self.corpus}.gin") | macros | {"PREDICTOR": self.prompt}
        # As a baseline would be trained, so that both do the same work, and F1 compares engines.
        return (
            _read_macros("gin/ablations/plain_adam.gin")
            | macros
            | {
                "ATTENTION": "shared" if self.prompt == "shared" else "full",
                "EXAMPLES_PER_TYPE": 0 if self.prompt == "bare" else None,
            }
        )


@functools.cache
def _read_macros(gin_file: str) -> dict[str, Any]:
    gin.clear_config()
    gin_files.parse([gin_file], [], [str(gin_files.BUNDLED)])
    return read_macros(name.upper() for name in Settings.model_fields)


def fine_tune(name: str) -> dict[str, int]:
    """Briefly, since the paper's prompt costs 2 cores up to half a minute a step."""
    from twoiner_seqio.engine.experiments.factory import open_experiment
    from twoiner_seqio.engine.training import train
    from twoiner_seqio.tasks.datasets.benchmarks import load_benchmark
    from twoiner_seqio.tasks.twoiner.tasks import register_ner

    model = Model.named(name)
    steps, batch_size = (
        (16, 4) if model.size != "small" else (24, 4) if model.corpus == "atis" else (50, 8)
    )
    if model.size != "small" and model.prompt == "shared":
        steps *= (
            4  # It has further to move from its pre-training, and this takes the baseline's time.
        )
    training_macros = {"TRAIN_STEPS": steps, "BATCH_SIZE": batch_size}
    training_macros = {} if model.prompt in PREDICTORS else training_macros
    unscored = register_ner("unscored", functools.partial(load_benchmark, model.corpus, "train"))
    locations = {"MIXTURE_OR_TASK_NAME": unscored, "MODEL_DIR": str(model.directory)}
    macros = model.macros() | training_macros | locations | {"VALIDATION_SIZE": 0}
    train(open_experiment(Settings.from_macros(macros)))
    return training_macros


def test_file(corpus: str) -> pathlib.Path:
    return WORK / f"{corpus}.jsonl"


def write_test_file(corpus: str) -> dict[str, int]:
    """As JSON lines, so that no timed process needs TensorFlow to read it."""
    from twoiner_seqio.tasks.datasets.benchmarks import load_benchmark

    documents = load_benchmark(corpus, "test")
    test_file(corpus).write_text("".join(json.dumps(d.to_record()) + "\n" for d in documents))
    return {"sentences": len(documents)}


def test_sentences(corpus: str, count: int) -> list[Document]:
    """Evenly spaced, since the files are ordered by source."""
    documents = read_labelled(test_file(corpus))
    count = min(count, len(documents))
    return [documents[n * len(documents) // count] for n in range(count)]
