"""Finds a model's files from its name: a run directory, a T5X checkpoint, or Hugging Face's."""

import dataclasses
import functools
import os
import re

import orbax.checkpoint as ocp
from etils import epath
from google.protobuf.message import DecodeError

from twoiner_seqio.checkpoints.manifest import VOCABULARY_FILE, Manifest
from twoiner_seqio.checkpoints.tokenizer_json import TOKENIZER_FILE, convert_tokenizer
from twoiner_seqio.errors import UserError
from twoiner_seqio.files import resolve_path
from twoiner_seqio.tokenization.vocabulary import Vocabulary

_STANDARD_VOCABULARY_MODEL = "google-t5/t5-small"
_WEIGHTS = ("model*.safetensors", "flax_model*.msgpack")
_CHECKPOINT = re.compile(r"checkpoint_(0|[1-9]\d*)(\.orbax-checkpoint-tmp[-\d]*)?")


@dataclasses.dataclass(frozen=True)
class ModelFiles:
    weights: epath.Path  # A T5X `checkpoint_N`, or a directory of safetensors.
    is_t5x: bool
    vocabulary_path: epath.Path
    manifest: Manifest | None = None

    @functools.cached_property
    def vocabulary(self) -> Vocabulary:
        try:
            return Vocabulary(self.vocabulary_path.read_bytes())
        except (OSError, RuntimeError, DecodeError) as error:
            raise UserError(f"{self.vocabulary_path} is not a SentencePiece model.") from error

    @property
    def fine_tuned_run(self) -> Manifest | None:
        """The manifest, if the model has types of its own. A MetaNER run has none."""
        return self.manifest if self.manifest and self.manifest.get_schema().labels else None

    @property
    def step(self) -> int:
        return get_checkpoint_step(self.weights)


def find_latest_checkpoint(directory: epath.Path) -> epath.Path | None:
    committed = [path for path in _list_checkpoints(directory) if _is_committed(path)]
    return max(committed, key=get_checkpoint_step, default=None)


def find_uncommitted_checkpoints(directory: epath.Path) -> list[epath.Path]:
    """What interrupted saves left: under a temporary name, or on a bucket with no commit marker."""
    return [path for path in _list_checkpoints(directory) if not _is_committed(path)]


def _list_checkpoints(directory: epath.Path) -> list[epath.Path]:
    children = directory.iterdir() if directory.is_dir() else ()
    return [path for path in children if _CHECKPOINT.fullmatch(path.name) and path.is_dir()]


def _is_committed(checkpoint: epath.Path) -> bool:
    is_legacy = (checkpoint / "checkpoint").is_file()
    return is_legacy or ocp.utils.is_checkpoint_finalized(checkpoint)


def get_checkpoint_step(checkpoint: epath.Path) -> int:
    match = _CHECKPOINT.fullmatch(checkpoint.name)
    return int(match[1]) if match else 0


def find_model(name: str | os.PathLike[str], vocabulary: str | None = None) -> ModelFiles:
    directory = resolve_path(name)
    if not directory.exists():
        directory = _download(os.fspath(name), ["config.json", _WEIGHTS[0], VOCABULARY_FILE])
        # Google's T5 1.1 and mT5 are older than safetensors.
        for usual, other in (_WEIGHTS, (VOCABULARY_FILE, TOKENIZER_FILE)):
            if not any(directory.glob(usual)):
                directory = _download(os.fspath(name), [other])
    is_checkpoint = (directory / "state").is_dir() or (directory / "checkpoint").is_file()
    checkpoint = find_latest_checkpoint(directory) or (directory if is_checkpoint else None)
    if checkpoint:
        candidates = [checkpoint / VOCABULARY_FILE, checkpoint.parent / VOCABULARY_FILE]
        manifest = Manifest.read(checkpoint.parent)
        path = next((path for path in candidates if path.exists()), None)
        if manifest:
            path = candidates[-1]
        elif vocabulary:
            path = resolve_path(vocabulary)
        return ModelFiles(checkpoint, True, path or download_standard_vocabulary(), manifest)
    if Manifest.read(directory):
        raise UserError(f"The run in {name} has no checkpoint yet. Repeat its training command.")
    if not (directory / "config.json").exists():
        raise UserError(f"{name} is not a run directory, a T5X checkpoint or a Hugging Face model.")
    if not any(path for pattern in _WEIGHTS for path in directory.glob(pattern)):
        raise UserError(
            f"{name} has no safetensors or Flax weights, and pickled ones are never loaded. "
            "Convert it with Transformers' save_pretrained."
        )
    path = resolve_path(vocabulary) if vocabulary else directory / VOCABULARY_FILE
    if not (vocabulary or path.exists()) and (directory / TOKENIZER_FILE).exists():
        path = convert_tokenizer(directory / TOKENIZER_FILE)
    return ModelFiles(directory, False, path)


def download_standard_vocabulary() -> epath.Path:
    """That of T5 and Flan-T5, of any size."""
    return _download(_STANDARD_VOCABULARY_MODEL, [VOCABULARY_FILE]) / VOCABULARY_FILE


def _download(name: str, patterns: list[str]) -> epath.Path:
    import huggingface_hub  # Slow to import, and a run directory never needs it.

    if not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", name):
        raise UserError(f"There is no model at {name}.")
    try:
        # A model that is cached whole needs no network, and does not change under a run.
        cached = [
            huggingface_hub.try_to_load_from_cache(name, file.replace("*", "")) for file in patterns
        ]
        if all(isinstance(path, str) for path in cached):
            return epath.Path(str(cached[0])).parent
        return epath.Path(huggingface_hub.snapshot_download(name, allow_patterns=patterns))
    except Exception as error:  # Its HTTP and Xet clients share no narrower base class.
        raise UserError(
            f"There is no directory {name}, and no model of that name could be downloaded from "
            "Hugging Face "
            f"({type(error).__name__}). Check the name and the network."
        ) from error
