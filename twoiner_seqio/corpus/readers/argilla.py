"""Argilla 1 and 2. Predictions, suggestions and unsubmitted responses are not labels."""

from collections.abc import Mapping
from typing import Any

from twoiner_seqio.corpus.readers.fields import TEXT_KEYS, is_span, select_keys, transpose_columns
from twoiner_seqio.corpus.readers.records import FlatRecord, ReadOptions


def flatten_record(record: Mapping[str, Any], options: ReadOptions) -> FlatRecord | None:
    """None if the record is not Argilla's, or is a prediction that kept Argilla's fields."""
    if isinstance(record.get("entities"), list) and "entities-suggestion" not in record:
        return None
    fields = dict(record)
    if "annotation_agent" in fields:  # Argilla 1's token classification.
        if record.get("status") == "Discarded" or record.get("annotation") in (None, ""):
            return FlatRecord(fields, is_unlabelled=True)
        # `to_pandas` puts the label first.
        spans = [[*s[1:3], s[0]] if isinstance(s, list) else s for s in fields.pop("annotation")]
        return FlatRecord(fields, spans)
    if (responses := _pop_responses(fields)) is None:
        return None
    # `to_json` omits a response's status. Only a completed record is known to hold no draft.
    is_pending = record.get("status") == "pending" and record.get("_server_id")
    answers = [
        (question, transpose_columns(response["value"]))
        for question, question_responses in responses.items()
        if options.label_column in (None, question)
        for response in question_responses or ()
        if response.get("status") == "submitted" or not (response.get("status") or is_pending)
    ]
    if isinstance(texts := fields.get("fields"), dict):
        if len(texts) == 1 and not (options.text_column or select_keys(tuple(texts), TEXT_KEYS)):
            texts = {"text": next(iter(texts.values()))}
        fields = {key: value for key, value in fields.items() if key != "fields"} | texts
    questions = sorted({q for q, v in answers if isinstance(v, list) and any(map(is_span, v))})
    if len(questions) > 1:
        error = f"{' and '.join(questions)} both hold spans. Choose one with --label-column"
        return FlatRecord(fields, error=error)
    values = [value or [] for question, value in answers if question in questions]
    if len({frozenset((s["start"], s["end"], s["label"]) for s in v) for v in values}) > 1:
        return FlatRecord(fields, error=f"the responses to {questions[0]} disagree. Keep one")
    is_unlabelled = not values and not any(value == [] for _, value in answers)
    return FlatRecord(fields, values[0] if values else [], is_unlabelled)


def _pop_responses(fields: dict[str, Any]) -> dict[str, Any] | None:
    """The responses to each question, from `to_json` or from the columns of a `Dataset`."""
    if isinstance(fields.get("fields"), dict) and "responses" in fields:
        return fields.pop("responses") or {}
    responses = {}
    for key in [key for key, value in fields.items() if not isinstance(value, str)]:
        if key.endswith(".responses"):
            values = fields.pop(key) or []
            statuses = fields.get(f"{key}.status") or [None] * len(values)
            responses[key.removesuffix(".responses")] = transpose_columns(
                {"value": values, "status": statuses}
            )
        elif f"{key}-suggestion" in fields:  # Argilla 1's `FeedbackDataset`.
            responses[key] = transpose_columns(fields.pop(key))
            del fields[f"{key}-suggestion"]
    return responses or None
