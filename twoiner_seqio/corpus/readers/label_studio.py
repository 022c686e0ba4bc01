"""Label Studio: JSON tasks, and the rows of JSON-MIN, CSV and TSV."""

import logging
import re
from collections.abc import Mapping, Sequence
from typing import Any

from twoiner_seqio.corpus.documents import Document
from twoiner_seqio.corpus.readers.fields import (
    SPAN_KEYS,
    TEXT_KEYS,
    get_first,
    is_list_of,
    normalize_key,
    select_keys,
)
from twoiner_seqio.corpus.readers.records import FlatRecord, InvalidRecordError, ReadOptions, Record

_METADATA_KEYS = {"id", "annotation_id", "annotator", "created_at", "updated_at", "lead_time"}
_LABEL_KEYS = ("labels", "hypertextlabels", "paragraphlabels", "taxonomy")
_ADDRESS = re.compile(r"(/data/|(s3|gs|azure-blob)://)\S+|https?://\S+\.txt(\?\S*)?")
_log = logging.getLogger(__name__)


def is_control(value: Any) -> bool:
    first = value[0] if isinstance(value, list) and value else None
    return isinstance(first, dict) and "start" in first and any(key in first for key in _LABEL_KEYS)


def flatten_record(record: Mapping[str, Any], options: ReadOptions) -> FlatRecord | None:
    """Merges every control's regions, unless `label_column` names one. None for other tools."""
    targets: list[str] = []
    error, label_column = None, options.label_column
    is_task = isinstance(record.get("data"), dict) and not any(
        key == "annotation_id" or isinstance(record[key], str | list)
        for key in select_keys(tuple(record), (*TEXT_KEYS, "tokens", "annotation_id"))
    )
    if is_task:
        fields = {key: record[key] for key in ("id",) if key in record}
        fields |= {
            k: v for k, v in record["data"].items() if k not in SPAN_KEYS or isinstance(v, str)
        }
        results = _select_results(record)
        selected = [r for r in results or () if label_column in (None, r.get("from_name"))]
        regions = None if results is None else [result["value"] for result in selected]
        targets = sorted({result["to_name"] for result in selected if "to_name" in result})
        if len(targets) > 1:
            error = (
                f"the task labels the texts {' and '.join(targets)}. Choose one text's control "
                "with --label-column"
            )
    else:
        controls = [key for key, value in record.items() if is_control(value)]
        if not controls and "annotation_id" not in record:
            return None
        # CSV renames a data column that has the name of a control.
        fields = {
            k: v for k, v in record.items() if k not in controls and f"_data_{k}" not in record
        }
        if isinstance(entities := fields.get("entities"), list) and not label_column:
            if not controls or all("score" in entity for entity in entities):
                return None  # The output of `convert` or `extract`.
            error = f"entities and {controls[0]} both hold spans. Choose one with --label-column"
        regions = [r for k in controls if label_column in (None, k) for r in record[k]] or None
    text_key = options.text_column or _find_text_key(fields, targets, regions or ())
    if isinstance(text := fields.get(text_key), str):
        is_unquoted = regions and not any("text" in region for region in regions)
        if _ADDRESS.fullmatch(text) or (is_unquoted and re.fullmatch(r"https?://\S+", text)):
            raise InvalidRecordError(
                f'{text_key} holds the address {text}, not the text (valueType="url"). Replace '
                "each address with its text"
            )
        fields[options.text_column or "text"] = fields.pop(text_key)
    is_unlabelled = regions is None and is_task and "annotations" in record
    return FlatRecord(fields, regions and _merge_regions(regions), is_unlabelled, error)


def _select_results(task: Mapping[str, Any]) -> list[Any] | None:
    """Predictions, drafts and cancelled annotations are not labels."""
    annotations = get_first(task, ("annotations", "completions")) or []
    kept = [a for a in annotations if not a.get("was_cancelled") and not a.get("skipped")]
    if not kept:
        return None
    latest = _select_latest(kept, task.get("id"))
    return [result for result in kept[latest]["result"] if "start" in result.get("value", ())]


def _select_latest(annotations: Sequence[Mapping[str, Any]], task_id: Any) -> int:
    if len(annotations) > 1:
        _log.warning(
            "Task %s has %d annotations; the ground truth, or else the latest, is used.",
            task_id,
            len(annotations),
        )
    ranks = [
        (bool(a.get("ground_truth")), str(a.get("updated_at") or ""), i)
        for i, a in enumerate(annotations)
    ]
    return max(ranks)[-1]


def _merge_regions(regions: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """A per-region choice or taxonomy only adds an attribute to a region that has labels."""
    labelled = {(r["start"], r.get("end")) for r in regions if r.get("labels")}
    spans = []
    for region in regions:
        if region.get("labels") or (region["start"], region.get("end")) not in labelled:
            labels = get_first(region, _LABEL_KEYS)
            if is_list_of(labels, list):  # A taxonomy's label is the last step of its path.
                labels = [path[-1] for path in labels]
            spans.append({**region, "labels": labels})
    return spans


def _find_text_key(
    fields: Mapping[str, Any], targets: Sequence[str], regions: Sequence[Any]
) -> str:
    strings = [k for k, v in fields.items() if isinstance(v, str) and k not in _METADATA_KEYS]
    named = [key for key in targets if key in strings] or select_keys(tuple(strings), TEXT_KEYS)
    quotes = [region["text"] for region in regions if isinstance(region.get("text"), str)]
    quoting = [key for key in strings if all(quote in fields[key] for quote in quotes)]
    if named and named[0] not in quoting and quoting:
        raise InvalidRecordError(
            f"the spans quote {' or '.join(quoting)}, not {named[0]}. Name the text's field with "
            "--text-column"
        )
    for candidates in (named[:1], strings, quoting, [k for k in quoting if " " in fields[k]]):
        if len(candidates) == 1:
            return candidates[0]
    raise InvalidRecordError(
        f"the text may be in {' or '.join(strings) or 'no field'}. Name it with --text-column"
    )


def normalize_header(header: Sequence[str]) -> Sequence[str]:
    """Restores the names of an export's own columns, whose case a spreadsheet user may change."""
    if "annotation_id" not in map(normalize_key, header):
        return header
    return [name if (name := normalize_key(key)) in _METADATA_KEYS else key for key in header]


def unescape_formula(cell: str) -> str:
    """The CSV export puts an apostrophe, which offsets do not count, before a formula character."""
    return cell[1:] if re.match(r"'[-+=@]", cell) else cell


def merge_annotation_rows(records: Sequence[Record]) -> list[Record]:
    """JSON-MIN and CSV have a row for each annotation. Keeps one for each task."""
    tasks: dict[Any, list[tuple[Record, Mapping[str, Any]]]] = {}
    for index, record in enumerate(records):
        document = record.document or Document("")
        is_row = document.fields.get("annotation_id") and "id" in document.fields
        key = (str(document.fields["id"]), document.text) if is_row else index
        tasks.setdefault(key, []).append((record, document.fields))
    return [
        rows[_select_latest([fields for _, fields in rows], rows[0][1].get("id"))][0]
        for rows in tasks.values()
    ]
