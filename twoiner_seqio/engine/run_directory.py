"""Guards a run's output directory, and writes the files that describe a run."""

import contextlib
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import filelock
import gin
import jax
from etils import epath
from flax import traverse_util
from jax.experimental import multihost_utils

from twoiner_seqio.checkpoints.locating import find_uncommitted_checkpoints
from twoiner_seqio.checkpoints.manifest import MANIFEST_FILE, VOCABULARY_FILE, Manifest
from twoiner_seqio.engine.experiments.base import Experiment
from twoiner_seqio.errors import UserError
from twoiner_seqio.files import write_atomically
from twoiner_seqio.model.network import Params
from twoiner_seqio.model.parameters import get_param_shapes

METRICS_FILE, CELLS_FILE = "metrics.json", "cells.json"
_CONFIG_FILE, _MODEL_INFO_FILE, _LOCK_FILE = "config.gin", "model-info.txt", ".lock"
_REPORT_FILES = (_CONFIG_FILE, _MODEL_INFO_FILE, METRICS_FILE, "inference_eval")
# What a run writes, and the files of another model, which a checkpoint beside them would hide.
_RUN_FILES = (
    *_REPORT_FILES,
    VOCABULARY_FILE,
    "checkpoint",
    "checkpoint_*",
    "train",
    "*.safetensors",
    "pytorch_model*.bin",
    "flax_model*.msgpack",
)


@contextlib.contextmanager
def lock_directory(experiment: Experiment) -> Iterator[None]:
    """Refuses another experiment's directory, and keeps other runs out. Buckets have no locks."""
    directory, manifest = experiment.directory, experiment.build_manifest()
    check_same_experiment(directory, manifest)
    with contextlib.ExitStack() as stack:
        if jax.process_index() == 0 and "://" not in str(directory):
            directory.mkdir(parents=True, exist_ok=True)
            try:
                stack.enter_context(filelock.FileLock(os.fspath(directory / _LOCK_FILE), timeout=0))
            except filelock.Timeout as error:
                raise UserError(
                    f"Another run is using {directory}. Wait for it, or choose another directory."
                ) from error
            check_same_experiment(directory, manifest)  # Another run may just have finished.
        for checkpoint in (
            find_uncommitted_checkpoints(directory) if jax.process_index() == 0 else ()
        ):
            checkpoint.rmtree()
        multihost_utils.sync_global_devices("directory locked")
        yield


def check_same_experiment(
    directory: epath.Path, manifest: Manifest, ignore_data: bool = False
) -> None:
    """A directory must hold this experiment's run, or nothing that a run would overwrite."""
    existing = Manifest.read(directory) if directory.is_dir() else None
    if existing is None:
        _check_absent(directory, _RUN_FILES)
        return
    stored, current = (json.loads(m.to_json())["experiment"] for m in (existing, manifest))
    stored_data, current_data = stored.get("training_data"), current.pop("training_data")
    changes = [
        f"{name.upper()} was {stored.get(name)!r}, now {value!r}"
        for name, value in current.items()
        if value != stored.get(name)
    ]
    if not ignore_data and stored_data not in (None, current_data):
        changes.append("other training data")
    if not ignore_data and existing.network != manifest.network:
        changes.append("another network")
    if changes:
        raise UserError(
            f"{directory} holds a different experiment ({'; '.join(changes)}). "
            "Choose another directory."
        )


def check_report_directory(directory: epath.Path) -> None:
    """Evaluation and inference overwrite only what an earlier one of them wrote."""
    if directory.is_dir() and Manifest.read(directory):
        raise UserError(
            f"{directory} is a run directory, whose files would be overwritten. Choose one such as "
            f"{directory}/eval."
        )
    if not any((directory / name).exists() for name in (_MODEL_INFO_FILE, CELLS_FILE)):
        _check_absent(directory, _REPORT_FILES)


def describe_run(experiment: Experiment) -> None:
    """The manifest goes first: it marks the directory as this experiment's."""
    write_on_first_host(
        experiment.directory / MANIFEST_FILE, experiment.build_manifest().to_json().encode()
    )
    write_on_first_host(experiment.directory / VOCABULARY_FILE, experiment.files.vocabulary.model)
    write_config(experiment)


def write_config(experiment: Experiment) -> None:
    """With the defaults written out, so that the file gives the same run in a later release."""
    settings = experiment.origin.settings
    values = settings.model_dump(mode="json", exclude=settings.model_fields_set)
    if experiment.mode == "train" and "train_steps" in values:
        values["train_steps"] = experiment.origin.train_steps
    defaults = [
        f"{name.upper()} = {value!r}\n" for name, value in values.items() if value is not None
    ]
    config = f"{gin.config_str()}\n# Defaults:\n{''.join(defaults)}"
    write_on_first_host(experiment.directory / _CONFIG_FILE, config.encode())


def write_model_info(experiment: Experiment, shardings: Params) -> None:
    shapes = traverse_util.flatten_dict(get_param_shapes(experiment.network), sep="/")
    layouts = traverse_util.flatten_dict(shardings, sep="/")
    lines = [f"{name:<70} {spec.shape!s:<16} {layouts[name].spec}" for name, spec in shapes.items()]
    lines.append(f"Total number of parameters: {sum(spec.size for spec in shapes.values())}\n")
    write_on_first_host(experiment.directory / _MODEL_INFO_FILE, "\n".join(lines).encode())


def write_metrics(directory: epath.Path, metrics: Mapping[str, Any]) -> None:
    write_on_first_host(directory / METRICS_FILE, json.dumps(metrics, indent=1).encode())


def write_on_first_host(path: epath.Path, content: bytes) -> None:
    if jax.process_index() == 0:
        write_atomically(path, content)


def _check_absent(directory: epath.Path, patterns: Iterable[str]) -> None:
    if directory.is_file():
        raise UserError(f"{directory} is a file. Choose a directory.")
    for path in (path for pattern in patterns for path in directory.glob(pattern)):
        raise UserError(
            f"{directory} holds {path.name} from something else. Choose another directory."
        )
