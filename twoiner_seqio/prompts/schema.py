"""A model's labels, span constraints and prompt format."""

import dataclasses
import itertools
from collections.abc import Mapping
from typing import Annotated, Literal

from pydantic import Field

from twoiner_seqio.corpus.documents import SpanConstraints
from twoiner_seqio.corpus.edge_symbols import EdgeSymbol
from twoiner_seqio.corpus.letter_case import CaseFolding

Attention = Literal["shared", "full"]
Example = tuple[str, str]  # A mention and its label.


@dataclasses.dataclass(frozen=True)
class Schema:
    """Fixed by training. The manifest stores each field, under its alias if it has one."""

    # From each label, as in the user's file, to its name in the prompt.
    label_names: Annotated[Mapping[str, str], Field(alias="wordings")]
    examples: tuple[Example, ...]  # The prompt's Examples at inference.
    attention: Attention
    constraints: Annotated[SpanConstraints, Field(alias="structure")]
    window_tokens: int
    edge_symbols: tuple[EdgeSymbol, ...] = ()  # Those that a mention may start or end with.
    instructions: Mapping[str, str] = dataclasses.field(default_factory=dict)  # Overrides, by task.
    agree_article: bool = False  # Whether a type that begins with a vowel takes `is an`.
    case_folding: CaseFolding = "none"

    @property
    def labels(self) -> list[str]:
        return list(self.label_names)


def get_label_offset(schemas: Mapping[str, Schema], member: str | None) -> int:
    """Where a member's labels start among the span head's. Any other name means the first."""
    counts = (len(schema.labels) for schema in schemas.values())
    offsets = dict(zip(schemas, itertools.accumulate(counts, initial=0), strict=False))
    return offsets.get(member or "", 0)
