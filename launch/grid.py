"""A sweep's file, the runs that it asks for, and the file of their results."""

import dataclasses
import hashlib
import itertools
import json
import pathlib
import re
import shlex
import tomllib
from typing import Annotated, Any, Literal

import pydantic
from etils import epath
from pydantic import Field, NonNegativeInt, PositiveInt

from twoiner_seqio.errors import UserError

Shots = PositiveInt | Literal["all"]
Result = dict[str, Any]
SWEEPS = pathlib.Path(__file__).parent / "sweeps"


@dataclasses.dataclass(frozen=True)
class Run:
    data_set: str
    shots: Shots
    variant: str
    seed: int
    arguments: list[str]

    @property
    def key(self) -> str:
        return shlex.join(self.arguments)

    def directory(self, out: epath.Path) -> epath.Path:
        """Named for its arguments too, so that an edited variant takes no old run's scores."""
        words = re.findall(
            r"\w+", f"{pathlib.Path(self.data_set).stem} {self.shots} {self.variant}"
        )
        digest = hashlib.sha256(self.key.encode()).hexdigest()[:6]
        return out / f"{'-'.join(words)}-seed{self.seed}-{digest}"


class Variant(pydantic.BaseModel, extra="forbid"):
    gin_files: list[str] = []
    macros: dict[str, Any] = {}


class Sweep(Variant):
    """Its own files and macros apply to every variant, whose own are laid over them."""

    title: str
    data_sets: Annotated[list[str], Field(min_length=1)]  # Names in gin/, or paths of gin files.
    shots: Annotated[list[Shots], Field(min_length=1)]
    seeds: Annotated[list[NonNegativeInt], Field(min_length=1)]
    metrics: list[Literal["f1", "precision", "recall", "span_f1", "paper_f1"]] = ["f1"]
    variants: Annotated[dict[str, Variant], Field(min_length=1)]

    @property
    def runs(self) -> list[Run]:
        """Seed by seed, so that a sweep that is cut short has something in every cell."""
        runs = []
        for seed, data_set, shots, (name, variant) in itertools.product(
            self.seeds, self.data_sets, self.shots, self.variants.items()
        ):
            experiment = data_set if data_set.endswith(".gin") else f"gin/{data_set}.gin"
            macros = {"SHOTS": None if shots == "all" else shots, "RANDOM_SEED": seed}
            arguments = [
                *(f"--gin_file={f}" for f in (experiment, *self.gin_files, *variant.gin_files)),
                *(f"--gin.{n}={v!r}" for n, v in (macros | self.macros | variant.macros).items()),
            ]
            runs.append(Run(data_set, shots, name, seed, arguments))
        return runs


def read_sweep(path: pathlib.Path) -> Sweep:
    try:
        return Sweep(**tomllib.loads(path.read_text("utf-8-sig")))
    except pydantic.ValidationError as error:
        first_error = error.errors()[0]
        raise UserError(
            f"{path}: {'.'.join(map(str, first_error['loc']))}: {first_error['msg']}."
        ) from error
    except ValueError as error:
        raise UserError(f"{path}: {error}") from error


def read_results(path: pathlib.Path) -> dict[str, Result]:
    """By each run's `key`."""
    results = {}
    for line_number, line in enumerate(path.read_bytes().splitlines() if path.exists() else (), 1):
        try:
            if line.strip():
                result = json.loads(line)
                results[shlex.join(result["arguments"])] = result
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(f"{path}:{line_number}: this is not a run's result.") from error
    return results


def write_results(path: pathlib.Path, results: dict[str, Result]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    partial.write_text("".join(json.dumps(result) + "\n" for result in results.values()))
    partial.replace(path)
