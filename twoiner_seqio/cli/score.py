"""`twoiner score`."""

import argparse
import collections
import json
import logging
import os
import pathlib

from twoiner_seqio.cli.read_flags import build_read_options
from twoiner_seqio.corpus.documents import Document
from twoiner_seqio.corpus.reading import read_valid_records
from twoiner_seqio.errors import UserError
from twoiner_seqio.scoring.metrics import score_entities, scores_by_threshold
from twoiner_seqio.scoring.report import render_page
from twoiner_seqio.scoring.tables import format_scores

_ID_KEYS = (("path", "id"), ("id",), ("_id",), ("doc_id",), ("uid",), ("path",), ())
_log = logging.getLogger(__name__)


def run(options: argparse.Namespace) -> None:
    if options.html and os.path.realpath(options.html) in map(
        os.path.realpath, (options.gold, options.predicted)
    ):
        raise UserError(f"--html {options.html} would overwrite an input. Choose another name.")
    pairs = _pair_documents(options)
    entities = [(gold.entities, predicted.entities) for gold, predicted in pairs]
    scores, thresholds = score_entities(entities), scores_by_threshold(entities)
    if options.html:
        pathlib.Path(options.html).write_text(
            render_page(pairs, scores, thresholds), "utf-8", "replace"
        )
    if options.json:
        print(json.dumps(scores, ensure_ascii=False))
        return
    print(format_scores(scores))
    if thresholds:
        print("\nthreshold  precision  recall      f1")
        for threshold, row in thresholds.items():
            print(
                f"{threshold:9.2f}  {row['precision']:9.2f}  {row['recall']:6.2f}  {row['f1']:6.2f}"
            )


def _pair_documents(options: argparse.Namespace) -> list[tuple[Document, Document]]:
    """Pairs by text, and equal texts by id, so that the order of records changes nothing."""
    gold = read_valid_records(options.gold, build_read_options(options, "gold"))
    predicted = read_valid_records(
        options.predicted, build_read_options(options, "gold", "predicted")
    )
    for records, file in ((gold, options.gold), (predicted, options.predicted)):
        if not any(record.labelled for record in records):
            raise UserError(f"{file}:1: no labels were found.")
    if unlabelled := [record.origin for record in gold if not record.labelled]:
        _log.warning(
            "%d unlabelled records are not scored, from %s on.", len(unlabelled), unlabelled[0]
        )
    references = [record.document for record in gold if record.document]
    unpaired = dict(enumerate(record.document for record in predicted if record.document))
    matches: dict[int, Document] = {}
    # Unlabelled records are paired too, or an equal text would take their prediction.
    for id_keys in _ID_KEYS:
        indices_by_key = collections.defaultdict[tuple[str, ...], list[int]](list)
        for index in reversed(unpaired):
            if key := _build_key(unpaired[index], id_keys):
                indices_by_key[key].append(index)
        for index, document in enumerate(references):
            if index not in matches and (indices := indices_by_key[_build_key(document, id_keys)]):
                matches[index] = unpaired.pop(indices.pop())
    scored = [index for index, record in enumerate(gold) if record.labelled]
    if missing := [gold[index].origin for index in scored if index not in matches]:
        raise UserError(
            f"{missing[0]}: {options.predicted} has no record with this text; {len(missing)} are "
            f"missing in all. Make it with `twoiner extract MODEL {options.gold}`."
        )
    if unpaired:
        _log.warning(
            "%d predicted records have no labelled counterpart, and are not scored.", len(unpaired)
        )
    return [(references[index], matches[index]) for index in scored]


def _build_key(document: Document, id_keys: tuple[str, ...]) -> tuple[str, ...]:
    """Empty if an id is missing. Ids are compared as strings, which is how CSV holds them."""
    ids = [document.fields.get(key) for key in id_keys]
    return () if None in ids else (document.text, *map(str, ids))
