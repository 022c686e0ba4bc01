"""`twoiner export`."""

import argparse
import dataclasses
import json
import logging

from twoiner_seqio.checkpoints import huggingface, t5x
from twoiner_seqio.checkpoints.loading import load_config, load_params
from twoiner_seqio.checkpoints.locating import find_model
from twoiner_seqio.checkpoints.manifest import MANIFEST_FILE, VOCABULARY_FILE
from twoiner_seqio.corpus.documents import Document
from twoiner_seqio.errors import UserError
from twoiner_seqio.files import resolve_path
from twoiner_seqio.prompts.twoiner import TwoinerTemplate

_log = logging.getLogger(__name__)


def run(options: argparse.Namespace) -> None:
    files, directory = find_model(options.model), resolve_path(options.out)
    manifest = files.manifest
    if manifest and manifest.get_schema().attention == "shared":
        raise UserError(
            f"{options.model} was trained with a shared prompt, and standard T5 attention would "
            "give wrong predictions. To export, train with `--attention full` "
            '(ATTENTION = "full").'
        )
    if directory.exists() and (directory.is_file() or any(directory.iterdir())):
        raise UserError(f"{options.out} is not empty. Choose another directory.")
    if options.to == "hf" and "://" in options.out:
        raise UserError("A Hugging Face export needs a local directory.")
    config = dataclasses.replace(load_config(files), lora_rank=0)  # Adapters are merged.
    params = load_params(files, config)
    directory.mkdir(parents=True, exist_ok=True)
    (directory / VOCABULARY_FILE).write_bytes(files.vocabulary.model)
    if run := files.fine_tuned_run:
        template = TwoinerTemplate(run.get_schema(), files.vocabulary)
        prompt = template.build_encoder_input(
            template.split_windows(Document("{sentence}"))[0]
        ).segment.text.strip()
        description = {"input": prompt, "labels": run.get_schema().label_names}
        (directory / "prompt.json").write_bytes(json.dumps(description, indent=1).encode())
    if options.to == "hf":
        huggingface.write_checkpoint(directory, config, params)
    else:
        if manifest:
            (directory / MANIFEST_FILE).write_text(
                manifest.model_copy(update={"network": config, "backbone": None}).to_json()
            )
        t5x.save(t5x.open_manager(directory), files.step, params)
    _log.info("Wrote %s", directory)
