"""`twoiner extract`."""

import argparse
import os
import queue
import stat
import sys
import threading
from collections.abc import Iterable, Iterator

from twoiner_seqio.cli.convert import print_record
from twoiner_seqio.cli.read_flags import build_read_options
from twoiner_seqio.corpus.documents import Document
from twoiner_seqio.corpus.readers.records import Record
from twoiner_seqio.corpus.reading import (
    STANDARD_INPUT,
    read_labelled,
    read_records,
    report_errors,
)
from twoiner_seqio.errors import UserError
from twoiner_seqio.progress import progress_bar
from twoiner_seqio.tokenization.windows import check_document_size

_BATCH_TIMEOUT_SECONDS = 0.1


def run(options: argparse.Namespace) -> None:
    file, total = options.file, None
    is_pipe = file == STANDARD_INPUT or (
        os.path.exists(file) and not (os.path.isfile(file) or os.path.isdir(file))
    )
    if options.examples == file == STANDARD_INPUT:
        raise UserError("Standard input cannot hold both the examples and the texts.")
    examples = None
    if options.examples is not None:
        example_options = build_read_options(options, "file", "examples")
        examples = [d.to_record() for d in read_labelled(options.examples, example_options)]
    read_options = build_read_options(options, "file")
    # A file redirected to standard input never blocks, so its format is detected as if named.
    streaming = is_pipe and not (file == STANDARD_INPUT and stat.S_ISREG(os.fstat(0).st_mode))
    if not is_pipe:  # A first pass finds every error before any long work.
        total, errors = 0, list[str]()
        for record in read_records(file, read_options):
            record_errors = _find_text_errors(record)
            total += not record_errors
            errors += record_errors
        report_errors(errors, options.skip_invalid)

    from twoiner_seqio.extractor import Extractor
    from twoiner_seqio.inference.batching import CHUNK_DOCUMENTS

    extractor = Extractor.load(
        options.model,
        member=options.member,
        predictor=options.predictor,
        examples=examples,
        beam_size=options.beam_size,
    )
    extractor.extract([], threshold=options.threshold)  # Checks the threshold before any waiting.
    documents = _select_documents(
        read_records(file, read_options, streaming), is_pipe, options.skip_invalid
    )
    with progress_bar("extract", "documents", total=total, delay=1) as bar:
        for batch in _batch_available(documents, CHUNK_DOCUMENTS) if is_pipe else [documents]:
            for prediction in extractor.stream(
                (d.to_record() for d in batch), threshold=options.threshold
            ):
                print_record(prediction)
                bar.update()
            sys.stdout.flush()


def _find_text_errors(record: Record) -> tuple[str, ...]:
    """Only what keeps the text from being read: a record's labels are not used."""
    if record.document is None:
        return record.errors
    try:
        check_document_size(record.document.text)
    except UserError as error:
        return (f"{record.origin}: {error}",)
    return ()


def _select_documents(
    records: Iterable[Record], report: bool, skip_invalid: bool
) -> Iterator[Document]:
    for record in records:
        record_errors = _find_text_errors(record)
        if record_errors and report:
            report_errors(record_errors, skip_invalid)
        if record.document and not record_errors:
            yield record.document


def _batch_available(documents: Iterable[Document], max_size: int) -> Iterator[list[Document]]:
    """Groups what a pipe has ready, so that a slow writer gets each result without closing it."""
    ready: queue.Queue[Document | Exception] = queue.Queue(max_size)

    def fill_queue() -> None:
        try:
            for document in documents:
                ready.put(document)
            ready.put(EOFError())
        except Exception as error:
            ready.put(error)

    threading.Thread(target=fill_queue, daemon=True).start()
    batch: list[Document] = []
    while True:
        try:
            item = ready.get(timeout=_BATCH_TIMEOUT_SECONDS if batch else None)
        except queue.Empty:
            item = None
        if isinstance(item, Document):
            batch.append(item)
            if len(batch) < max_size:
                continue
        yield batch
        batch = []
        if isinstance(item, EOFError):
            return
        if isinstance(item, Exception):
            raise item
