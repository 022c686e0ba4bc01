"""Trims emoji and stray brackets from the edges of a mention."""

from collections.abc import Collection, Iterable
from typing import Literal

import regex

from twoiner_seqio.corpus.documents import Entity

EdgeSymbol = Literal["bracket", "emoji"]

_EMOJI = (
    r"[[\p{Extended_Pictographic}\p{Regional_Indicator}]--[©®™]][\p{M}\p{Emoji_Modifier}\u200d]*+"
)
_BALANCED = r"(?P<pair>\p{Ps}(?:[^\p{Ps}\p{Pe}]++|(?&pair))*+\p{Pe})"
_EDGES: dict[EdgeSymbol, regex.Pattern[str]] = {
    "emoji": regex.compile(
        rf"(?V1s)(?:{_EMOJI}\s*+)++(?P<kept>.+)|(?P<kept>.+?)(?:\s*+{_EMOJI})++"
    ),
    # A pair that encloses only a part of the mention, as in `Paris (Texas)`, belongs to it.
    "bracket": regex.compile(
        rf"(?s)(?={_BALANCED}\Z).\s*+(?P<kept>.+?)\s*+."
        r"|(?!(?&pair))\p{Ps}\s*+(?P<kept>.+)"
        r"|(?P<kept>.+?)\s*+\p{Ps}"
        r"|\p{Pe}\s*+(?P<kept>.+)"
        r"|(?P<kept>(?:(?&pair)|[^\p{Ps}])+?)\s*+\p{Pe}"
    ),
}


def find_edge_symbols(mentions: Iterable[str]) -> tuple[EdgeSymbol, ...]:
    """The kinds of symbol that labelled `mentions` include at their edges."""
    mentions = set(mentions)
    return tuple(kind for kind, pattern in _EDGES.items() if any(map(pattern.fullmatch, mentions)))


def trim_edge_symbols(entity: Entity, text: str, allowed: Collection[EdgeSymbol]) -> Entity:
    """Removes the kinds that are not `allowed`. A discontinuous mention is left as it is."""
    if len(entity.fragments) > 1 or (text[entity.start] + text[entity.end - 1]).isalnum():
        return entity
    for kind, pattern in _EDGES.items():
        if kind not in allowed and (match := pattern.fullmatch(text[entity.start : entity.end])):
            span = entity.start + match.start("kept"), entity.start + match.end("kept")
            return trim_edge_symbols(Entity((span,), entity.label, entity.score), text, allowed)
    return entity
