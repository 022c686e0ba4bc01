"""JSON lines, and JSON arrays with the line on which each record starts."""

import itertools
import json
import re
from collections.abc import Iterator
from typing import Any

from twoiner_seqio.corpus.documents import Document
from twoiner_seqio.corpus.readers.exports import read_export
from twoiner_seqio.corpus.readers.fields import TEXT_KEYS, WORD_KEYS
from twoiner_seqio.corpus.readers.records import Lines, Record, Source, build_invalid_record
from twoiner_seqio.errors import UserError

_BETWEEN_VALUES = re.compile(r"[\s,\ufeff]*")
_RECORD_START = re.compile(r'\s*(\{\s*".*|\[\s*".*,\s*\{.*\}\s*\]\s*)', re.DOTALL)
_CONTAINER_KEYS = ("annotations", "examples", "data", "records", "documents")


def has_json_signature(first_line: str) -> bool:
    """True if the line is JSON up to its end, or opens an object: `[[Lisbon]] is` is prose."""
    line = first_line.strip()
    if re.match(r'\[?\s*\{\s*"[^"]*"\s*:', line):
        return True
    if not re.match(r'\{$|\[\s*([\[{"]|\]?$)', line):
        return False
    try:
        json.loads(line)
    except json.JSONDecodeError as error:
        return error.pos >= len(line.rstrip(","))
    except RecursionError:
        return False
    return True


def read_json(lines: Lines, source: Source) -> Iterator[Record]:
    name = source.name
    lines = itertools.dropwhile(lambda line: not line[1].strip(), lines)
    head = list(itertools.islice(lines, 1))
    lines = itertools.chain(head, lines)
    if head and _starts_json_lines(head[0][1], name):
        for line_number, line in lines:
            try:
                values = [json.loads(line.lstrip("\ufeff"))] if line.strip() else []
            except (ValueError, RecursionError) as error:
                yield build_invalid_record(f"{name}:{line_number}", _describe_error(error))
                continue
            for value in values:
                yield from _read_value(value, f"{name}:{line_number}", source)
    elif head:
        for line_number, value in _parse_values(
            "".join(line for _, line in lines), head[0][0], name
        ):
            yield from _read_value(value, f"{name}:{line_number}", source)


def _starts_json_lines(line: str, name: str) -> bool:
    return bool(_RECORD_START.fullmatch(line)) and (name.endswith("l") or line.rstrip()[-1] in "}]")


def _parse_values(text: str, line: int, name: str) -> Iterator[tuple[int, Any]]:
    """The items of an array, or values that simply follow one another."""
    decoder, first_line = json.JSONDecoder(), line
    in_array = text.lstrip().startswith("[")
    offset, counted = text.index("[") + 1 if in_array else 0, 0
    while (offset := _BETWEEN_VALUES.match(text, offset).end()) < len(text):  # type: ignore[union-attr]
        line, counted = line + text.count("\n", counted, offset), offset
        if text[offset] == "]" and in_array:
            in_array, offset = False, offset + 1
            continue
        try:
            value, offset = decoder.raw_decode(text, offset)
        except (ValueError, RecursionError) as error:
            error_line = (
                first_line + error.lineno - 1 if isinstance(error, json.JSONDecodeError) else line
            )
            raise UserError(f"{name}:{error_line}: {_describe_error(error)}") from error
        yield line, value
    if in_array:
        raise UserError(f"{name}:{line}: the file ends before its JSON array does")


def _describe_error(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"not valid JSON ({error.msg}, column {error.colno})"
    return "not valid JSON (too deeply nested, or a number is too long)"


def _read_value(value: Any, origin: str, source: Source) -> Iterator[Record]:
    items = [value]
    if (
        isinstance(value, dict)
        and source.options.text_column not in value
        and not any(
            isinstance(value.get(key), str | dict) or (key in WORD_KEYS and key in value)
            for key in (*TEXT_KEYS, *WORD_KEYS)
        )
    ):  # Some tools wrap their records in an object.
        items = next(
            (value[key] for key in _CONTAINER_KEYS if isinstance(value.get(key), list)), items
        )
    for item in items:
        if isinstance(item, dict) and "source" in item and (field := _find_ground_truth(item)):
            yield build_invalid_record(
                origin,
                f"{field} holds SageMaker Ground Truth labels, which are not supported. Convert "
                "the file to a format in docs/formats.md",
                Document(str(item["source"])),
            )
        elif item is not None or items == [None]:
            yield from read_export(item, origin, source)


def _find_ground_truth(record: dict[str, Any]) -> str | None:
    return next((key for key in record if f"{key}-metadata" in record), None)
