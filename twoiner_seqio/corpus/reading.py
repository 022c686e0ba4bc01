"""Reads documents from a file, a directory, standard input, or records in memory."""

import dataclasses
import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from etils import epath

from twoiner_seqio.corpus.documents import Document
from twoiner_seqio.corpus.readers import doccano, label_studio
from twoiner_seqio.corpus.readers.files import read_directory, read_file
from twoiner_seqio.corpus.readers.formats import FORMATS
from twoiner_seqio.corpus.readers.in_memory import read_objects
from twoiner_seqio.corpus.readers.records import ReadOptions, Record, Source
from twoiner_seqio.errors import UserError, suggest

Location = str | os.PathLike[str]
Examples = Location | Iterable[Mapping[str, Any]]
STANDARD_INPUT = "-"
_DEFAULT_OPTIONS = ReadOptions()
_MAX_LISTED_ERRORS = 200
_log = logging.getLogger(__name__)


def read_labelled(location: Location, options: ReadOptions = _DEFAULT_OPTIONS) -> list[Document]:
    """The labelled documents of a file or a directory."""
    return _select_labelled(read_valid_records(location, options), options)


def read_texts(location: Location, options: ReadOptions = _DEFAULT_OPTIONS) -> list[Document]:
    """Every text, with its other fields. Labels are not used, so their errors do not count."""
    records = map(_discard_labels, read_records(location, options))
    return [r.document for r in _validate_records(list(records), location, options) if r.document]


def read_examples(examples: Examples, options: ReadOptions = _DEFAULT_OPTIONS) -> list[Document]:
    """From a labelled file, or from the records that a JSON file of labels would hold."""
    if isinstance(examples, str | os.PathLike):
        return read_labelled(examples, options)
    return parse_records(examples, "examples")


def parse_records(
    records: Iterable[Mapping[str, Any]],
    source_name: str,
    tag_names: Sequence[str] | None = None,
    require_labels: bool = True,
) -> list[Document]:
    """Documents from records in memory. `tag_names` names integer tags.

    With `require_labels`, unlabelled records are left out. Without it, there is a document for
    each record, with whatever valid labels it has.
    """
    if isinstance(records, Mapping) or not isinstance(records, Iterable):
        raise UserError(
            f"{source_name} must be a list of JSON records, not one {type(records).__name__}."
        )
    names = [] if tag_names is None else [str(name) for name in tag_names]
    parsed = list(read_objects(records, Source(source_name, _DEFAULT_OPTIONS, lambda _: names)))
    if errors := [e for r in parsed if require_labels or not r.document for e in r.errors]:
        raise UserError(_format_errors(errors))
    if require_labels and parsed:
        return _select_labelled(_resolve_tasks(parsed), _DEFAULT_OPTIONS)
    return [record.document for record in parsed if record.document]


def read_valid_records(location: Location, options: ReadOptions = _DEFAULT_OPTIONS) -> list[Record]:
    """The valid records, labelled or not. Invalid ones are all listed, in an error or a warning."""
    records = _validate_records(list(read_records(location, options)), location, options)
    if options.label_column and not any(record.labelled for record in records):
        raise UserError(f"{records[0].origin}: no record has labels in {options.label_column}.")
    return records


def read_records(
    location: Location, options: ReadOptions = _DEFAULT_OPTIONS, streaming: bool = False
) -> Iterator[Record]:
    """Every record, in order. With `streaming`, each line of plain text is yielded on arrival."""
    if options.format is not None and options.format not in FORMATS:
        raise UserError(f"There is no format {options.format}. {suggest(options.format, FORMATS)}")
    name = os.fspath(location)
    if name == STANDARD_INPUT:
        return read_file(None, "standard input", options, streaming)
    path = epath.Path(name).expanduser()
    if not path.exists():
        raise UserError(f"There is no file {name}.")
    return (
        read_directory(path, options)
        if path.is_dir()
        else read_file(path, name, options, streaming)
    )


def report_errors(errors: Sequence[str], skip_invalid: bool) -> None:
    if not errors:
        return
    listing = _format_errors(errors)
    if not skip_invalid:
        raise UserError(
            f"{listing}\nFix these, or pass --skip-invalid to continue without their records."
        )
    _log.warning("Skipping the records with these errors:\n%s", listing)


def _format_errors(errors: Sequence[str]) -> str:
    unlisted_count = len(errors) - _MAX_LISTED_ERRORS
    return "\n".join(errors[:_MAX_LISTED_ERRORS]) + f"\n… and {unlisted_count} more" * (
        unlisted_count > 0
    )


def _discard_labels(record: Record) -> Record:
    if record.document is None:
        return record
    return Record(record.origin, dataclasses.replace(record.document, entities=()), labelled=False)


def _validate_records(
    records: Sequence[Record], location: Location, options: ReadOptions
) -> list[Record]:
    report_errors([error for record in records for error in record.errors], options.skip_invalid)
    valid = [record for record in records if not record.errors]
    if not any(record.document and record.document.text.strip() for record in valid):
        reason = "has no valid record" if len(valid) < len(records) else "is empty"
        raise UserError(f"{os.fspath(location)}:1: the file {reason}.")
    return _resolve_tasks(valid)


def _resolve_tasks(records: Sequence[Record]) -> list[Record]:
    """If no task has a field of spans, the project was of another kind, and none is a negative."""
    if all(record.is_implicit_negative or not record.labelled for record in records):
        records = [dataclasses.replace(record, labelled=False) for record in records]
    return label_studio.merge_annotation_rows(records)


def _select_labelled(records: Sequence[Record], options: ReadOptions) -> list[Document]:
    if not options.keep_trailing_negatives:
        records = doccano.mark_unvisited(records)
    documents = [record.document for record in records if record.labelled and record.document]
    if not documents:
        raise UserError(
            f"{records[0].origin}: no labels were found. Expected spans, or a column of tags such "
            "as O and B-PER (names, not numbers). Name their field with --label-column; "
            "docs/formats.md lists the formats."
        )
    if omitted := [record.origin for record in records if not record.labelled]:
        _log.warning(
            "%d unlabelled or rejected records are left out, from %s on.", len(omitted), omitted[0]
        )
    return documents
