"""Turns a tag for each word (IOB1, BIO, BIOES, BILOU or bare labels) into mentions."""

import functools
import re
from collections.abc import Sequence

OUTSIDE = frozenset({"O", "o", "0", "_", "-", ""})
_PREFIXED = re.compile(r"[BIESLUM][-_].+|[biesu]-.+")


@functools.lru_cache(maxsize=4096)
def has_prefix(tag: str) -> bool:
    return bool(_PREFIXED.fullmatch(tag))


def is_tag(cell: str) -> bool:
    return cell in ("O", "B", "I") or has_prefix(cell)


def parse_tags(tags: Sequence[str]) -> list[tuple[range, str]]:
    """The word indices and label of each mention. As in conlleval, a stray `I-` opens one."""
    mentions: list[tuple[range, str]] = []
    open_label = None
    for index, tag in enumerate(tags):
        if tag in OUTSIDE:
            open_label = None
            continue
        prefix, label = (tag[0].upper(), tag[2:]) if has_prefix(tag) else ("I", tag)
        if tag in ("B", "I"):  # Corpora with one type often leave it unnamed.
            prefix, label = tag, "entity"
        elif tag[:2] in ("E_", "L_", "M_") and label != open_label:
            prefix, label = "I", tag  # E_MAIL continues no mention, so it is a bare label.
        start = index
        if label == open_label and prefix not in "BSU":
            start = mentions.pop()[0].start
        mentions.append((range(start, index + 1), label))
        open_label = None if prefix in "ESLU" else label
    return mentions
