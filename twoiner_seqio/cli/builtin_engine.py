"""Runs the parsed gin configuration on the built-in engine, and prints the outcome."""

import argparse
import logging
from collections.abc import Mapping
from typing import Any

import jax
import seqio
import tensorflow_datasets as tfds

from twoiner_seqio.config.macros import read_settings
from twoiner_seqio.config.settings import Mode
from twoiner_seqio.engine.experiments.base import Experiment
from twoiner_seqio.engine.experiments.factory import open_experiment
from twoiner_seqio.engine.inference import infer
from twoiner_seqio.engine.training import train
from twoiner_seqio.extractor import Extractor

# Each step then frees its buffers before the next one starts, and reuses their part of the heap.
jax.config.update("jax_cpu_enable_async_dispatch", False)
_log = logging.getLogger(__name__)


def apply_flags(options: argparse.Namespace) -> None:
    """Joins the other hosts, and tells SeqIO its directories."""
    if options.multiprocess or options.coordinator_address:
        jax.config.update("jax_enable_preemption_service", False)  # The loop handles SIGTERM.
        timeout = {"initialization_timeout": t} if (t := options.initialization_timeout) else {}
        jax.distributed.initialize(
            options.coordinator_address, options.process_count, options.process_index, **timeout
        )
    if jax.process_index():
        logging.getLogger("twoiner_seqio").setLevel(logging.ERROR)
    if options.tfds_data_dir:
        seqio.set_tfds_data_dir_override(options.tfds_data_dir)
    if options.seqio_additional_cache_dirs:
        seqio.add_global_cache_dirs(options.seqio_additional_cache_dirs.split(","))


def run(mode: Mode, shard_index: int = 0, defaults: Mapping[str, Any] | None = None) -> None:
    tfds.disable_progress_bar()
    experiment = open_experiment(read_settings().with_defaults(defaults or {}), mode)
    if mode == "infer":
        _log.info("Wrote %s", infer(experiment, shard_index))
    elif mode == "eval":
        _print_scores(experiment, experiment.evaluate())
    else:
        metrics = train(experiment)
        _print_scores(experiment, metrics)
        if metrics and experiment.settings.show_sentences and jax.process_count() == 1:
            _print_sentences(experiment, metrics["split"])
        model, arguments = experiment.settings.model_dir, experiment.extraction_arguments
        _log.info("\nExtract with: twoiner extract %s %s", model, arguments)


def _print_scores(experiment: Experiment, metrics: Mapping[str, Any]) -> None:
    if metrics and jax.process_index() == 0:
        table = experiment.format_metrics(metrics)
        print(f"\nScores on the {metrics['split']} split\n\n{table}", flush=True)


def _print_sentences(experiment: Experiment, split: str) -> None:
    documents = experiment.default_member.data.get_documents(split)
    texts = [document.text for document in documents[: experiment.settings.show_sentences]]
    for record in Extractor.load(experiment.directory).extract(texts):
        print(f"\n{record['text']}")
        for entity in record["entities"]:
            print(f"  {entity['text']}  [{entity['label']}, {entity['score']:.2f}]", flush=True)
