"""ATIS: words, a tab, and tags, on one line."""

from collections.abc import Iterator

from twoiner_seqio.corpus.readers.records import Lines, Record, Source
from twoiner_seqio.corpus.readers.tokenized import build_tagged_record
from twoiner_seqio.corpus.tags import is_tag


def is_tagged_sentence(line: str) -> bool:
    words, tags = (half.split() for half in line.partition("\t")[::2])
    return (
        len(words) > 1
        and len(tags) > 1
        and line.strip().count("\t") == 1
        and all(map(is_tag, tags[:-1]))
    )


def read_atis(lines: Lines, source: Source) -> Iterator[Record]:
    """Drops `BOS`, and `EOS`, whose tag is the intent."""
    for line_number, line in lines:
        if line.strip():
            words, tags = (half.split() for half in line.partition("\t")[::2])
            if words[:1] == ["BOS"] and words[-1:] == ["EOS"]:
                words, tags = words[1:-1], tags[1:-1]
            yield build_tagged_record(words, tags, f"{source.name}:{line_number}")
