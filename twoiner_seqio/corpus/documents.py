"""Texts and the entities in them. Offsets count characters, end exclusive."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self

Span = tuple[int, int]


@dataclasses.dataclass(frozen=True, order=True)
class Entity:
    """A labelled mention: one fragment of text, or several if it is discontinuous."""

    fragments: tuple[Span, ...]
    label: str
    score: float | None = dataclasses.field(default=None, compare=False)

    @property
    def start(self) -> int:
        return self.fragments[0][0]

    @property
    def end(self) -> int:
        return self.fragments[-1][1]

    def mention(self, text: str) -> str:
        return " ".join(text[start:end] for start, end in self.fragments)

    def to_record(self, text: str) -> dict[str, Any]:
        record: dict[str, Any] = {
            "start": self.start,
            "end": self.end,
            "text": text[self.start : self.end],
            "label": self.label,
        }
        if self.score is not None:
            record["score"] = self.score
        if len(self.fragments) > 1:
            record["fragments"] = [
                {"start": start, "end": end, "text": text[start:end]}
                for start, end in self.fragments
            ]
        return record

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        parts = record.get("fragments") or [record]
        fragments = tuple((part["start"], part["end"]) for part in parts)
        return cls(fragments, record["label"], record.get("score"))


@dataclasses.dataclass(frozen=True)
class Document:
    """A text of any length, its entities, and the other fields of the record it came from."""

    text: str
    entities: tuple[Entity, ...] = ()
    fields: Mapping[str, Any] = dataclasses.field(default_factory=dict, compare=False)

    @property
    def mentions(self) -> list[str]:
        return [entity.mention(self.text) for entity in self.entities]

    def to_record(self) -> dict[str, Any]:
        entities = [entity.to_record(self.text) for entity in self.entities]
        return {**self.fields, "text": self.text, "entities": entities}

    def replace_mentions(self, new_mention: Callable[[Entity], str]) -> "Document":
        """For entities that are continuous, and do not overlap."""
        text, done, entities = "", 0, []
        for entity in sorted(self.entities):
            text, mention = text + self.text[done : entity.start], new_mention(entity)
            entities.append(Entity(((len(text), len(text) + len(mention)),), entity.label))
            text, done = text + mention, entity.end
        return Document(text + self.text[done:], tuple(entities))

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        return cls(record["text"], tuple(map(Entity.from_record, record["entities"])))

    @classmethod
    def from_words(
        cls, words: Sequence[str], mentions: Iterable[tuple[Iterable[int], str]]
    ) -> Self:
        """Joins `words` by one space. A mention is its words' positions, and a label."""
        spans, offset = [], 0
        for word in words:
            spans.append((offset, offset + len(word)))
            offset += len(word) + 1
        entities = {Entity(join_words(spans, positions), label) for positions, label in mentions}
        return cls(" ".join(words), tuple(sorted(entities)))


def join_words(words: Sequence[Span], positions: Iterable[int]) -> tuple[Span, ...]:
    """The fragments that the words at `positions` form: neighbours share one."""
    fragments: list[Span] = []
    previous = None
    for position in sorted(set(positions)):
        start, end = words[position]
        if previous == position - 1:
            start = fragments.pop()[0]
        fragments.append((start, end))
        previous = position
    return tuple(fragments)


@dataclasses.dataclass(frozen=True)
class SpanConstraints:
    """What a corpus's entities may do: overlap one another, and break into fragments."""

    overlapping: bool = False
    max_fragments: int = 1

    @classmethod
    def of(cls, documents: Iterable[Document]) -> Self:
        overlapping, max_fragments = False, 1
        for document in documents:
            reach = 0
            for entity in sorted(document.entities):
                overlapping |= entity.start < reach
                reach = max(reach, entity.end)
                max_fragments = max(max_fragments, len(entity.fragments))
        return cls(overlapping, max_fragments)

    def has_conflict(self, entity: Entity, other: Entity) -> bool:
        """Whether one text cannot have both."""
        if self.overlapping:
            return entity.fragments == other.fragments
        return entity.start < other.end and other.start < entity.end
