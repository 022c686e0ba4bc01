"""`t5x eval` for MetaNER: in-context F1 on its authors' support sets, as in their poster."""

import json
import logging
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

import jax

from twoiner_seqio.checkpoints.locating import find_model
from twoiner_seqio.config.settings import Settings
from twoiner_seqio.corpus.documents import Document, Entity
from twoiner_seqio.corpus.labels import verbalize_labels
from twoiner_seqio.corpus.reading import read_labelled
from twoiner_seqio.corpus.sampling import sample_held_out
from twoiner_seqio.engine.run_directory import (
    CELLS_FILE,
    check_report_directory,
    write_metrics,
    write_on_first_host,
)
from twoiner_seqio.errors import UserError
from twoiner_seqio.extractor import Extractor
from twoiner_seqio.files import resolve_path
from twoiner_seqio.inference.loaded_model import LoadedModel
from twoiner_seqio.scoring.metrics import score_entities
from twoiner_seqio.scoring.tables import format_markdown_table
from twoiner_seqio.tasks.datasets.benchmarks import find_local_file

SHOTS = (1, 5)
# Each data set's title and development file. SEC-filings has none, so its training file stands in.
DATA_SETS = {
    "conll03": ("CoNLL03", "conll2003/eng.testa"),
    "wnut17": ("WNUT17", "wnut17/emerging.dev.conll"),
    "NCBI-disease": ("NCBI-disease", "ncbi_disease/conll/devel.tsv"),
    "SEC-filings": ("SEC-filings", "sec_filings/FIN5.txt"),
}
_log = logging.getLogger(__name__)


def evaluate_episodes(settings: Settings) -> dict[str, Any]:
    """Keeps each support set's scores as they come, so that a stopped evaluation resumes."""
    directory, split = (
        resolve_path(settings.get_output_directory("eval")),
        settings.eval_split or "test",
    )
    check_report_directory(directory)
    if split == "train" or jax.process_count() > 1:
        raise UserError("MetaNER is scored on one host, on the validation or the test split.")
    files = find_model(settings.get_required("checkpoint_path"), settings.vocabulary)
    beam_size = settings.beam_size if "beam_size" in settings.model_fields_set else None
    model = LoadedModel(files, beam_size, settings.dtype, settings.attention)
    scored = {
        "weights": [str(files.weights), files.weights.stat().mtime],
        "split": split,
        "sentences": settings.validation_size if split == "validation" else None,
        "anonymized": settings.anonymize_examples,
        "search": [model.beam_size, settings.dtype, model.attention, settings.vocabulary],
    }
    path = directory / CELLS_FILE
    earlier = json.loads(path.read_bytes()) if path.exists() else {}
    cells = earlier["cells"] if earlier.get("scored") == scored else {}
    for seed in settings.episode_seeds:
        for name in DATA_SETS:
            for shots in SHOTS:
                if (cell := f"{name}/{shots}shot/seed{seed}") not in cells:
                    cells[cell] = _score(model, settings, split, name, shots, seed)
                    write_on_first_host(
                        path, json.dumps({"scored": scored, "cells": cells}).encode()
                    )
                _log.info("%s: f1 %.2f", cell, cells[cell]["f1"])
    metrics = {"split": split, "step": files.step, **_summarize(cells, settings.episode_seeds)}
    write_metrics(directory, metrics)
    return metrics


def format_table(metrics: Mapping[str, Any]) -> str:
    """Markdown: the mean and population deviation over the support sets."""
    rows = []
    for name, (title, _) in DATA_SETS.items():
        cells = [f"{name}/{shots}shot" for shots in SHOTS]
        rows.append(
            [title, *(f"{metrics[f'f1/{c}']:.2f} ± {metrics[f'deviation/{c}']:.2f}" for c in cells)]
        )
    heading = ["Data set", *(f"{shots}-shot" for shots in SHOTS)]
    return f"{format_markdown_table(heading, rows)}\n\nAverage f1 {metrics['f1']:.2f}"


def _score(
    model: LoadedModel, settings: Settings, split: str, name: str, shots: int, seed: int
) -> dict[str, float]:
    support = _read(f"metaner_episodes/{name}/seed{seed}/{shots}shot/train.json")
    if split == "test":
        gold = _read(f"metaner_episodes/{name}/test.json")
    else:
        gold = sample_held_out(_read(DATA_SETS[name][1]), support, settings.validation_size)
    if settings.anonymize_examples:
        labels = sorted({entity.label for d in (*support, *gold) for entity in d.entities})
        indicators = {label: f"type {index}" for index, label in enumerate(labels, 1)}
        support, gold = _rename(support, indicators), _rename(gold, indicators)
    extractor = Extractor(model.load_in_context(support))
    records = map(Document.from_record, extractor.stream([document.text for document in gold]))
    scores = score_entities((a.entities, b.entities) for a, b in zip(gold, records, strict=True))
    return {name: scores[name] for name in ("f1", "precision", "recall")}


def _read(name: str) -> list[Document]:
    """With labels in words, since one file has PER where another has person."""
    documents = read_labelled(find_local_file(name, "docs/metaner.md"))
    return _rename(documents, verbalize_labels(e.label for d in documents for e in d.entities))


def _rename(documents: Sequence[Document], names: Mapping[str, str]) -> list[Document]:
    return [
        Document(d.text, tuple(Entity(e.fragments, names[e.label]) for e in d.entities))
        for d in documents
    ]


def _summarize(cells: Mapping[str, Mapping[str, float]], seeds: Sequence[int]) -> dict[str, float]:
    summary, means = dict[str, float](), []
    for cell in (f"{name}/{shots}shot" for name in DATA_SETS for shots in SHOTS):
        scores = {f"f1/{cell}/seed{seed}": cells[f"{cell}/seed{seed}"]["f1"] for seed in seeds}
        means.append(statistics.mean(scores.values()))
        summary |= {
            f"f1/{cell}": means[-1],
            f"deviation/{cell}": statistics.pstdev(scores.values()),
        }
        summary |= scores
    return {"f1": statistics.mean(means), **summary}
