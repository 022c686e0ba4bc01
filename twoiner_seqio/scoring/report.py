"""Sorts each entity into right, missed, spurious or mistyped, and fills in the page."""

import collections
import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jinja2

from twoiner_seqio.corpus.documents import Document, Entity
from twoiner_seqio.scoring.tables import get_scores_by_type


@dataclasses.dataclass(frozen=True)
class _Outcome:
    gold: Entity | None
    predicted: Entity | None

    @property
    def entity(self) -> Entity:
        return next(filter(None, (self.predicted, self.gold)))

    @property
    def labels(self) -> tuple[str | None, str | None]:
        return (
            self.gold.label if self.gold else None,
            self.predicted.label if self.predicted else None,
        )

    @property
    def kind(self) -> str:
        if self.gold and self.predicted:
            return "right" if self.gold == self.predicted else "mistyped"
        return "missed" if self.gold else "spurious"


def _match_entities(gold: Sequence[Entity], predicted: Sequence[Entity]) -> Iterator[_Outcome]:
    correct = set(gold) & set(predicted)
    unmatched = collections.defaultdict(list)
    for entity in gold:
        if entity not in correct:
            unmatched[entity.fragments].append(entity)
    for entity in predicted:
        same_span = unmatched[entity.fragments]
        yield _Outcome(
            entity if entity in correct else same_span.pop() if same_span else None, entity
        )
    for entity in itertools.chain.from_iterable(unmatched.values()):
        yield _Outcome(entity, None)


def _split_highlights(text: str, outcomes: Sequence[_Outcome]) -> Iterator[dict[str, Any]]:
    """Cuts the text wherever a fragment starts or ends, since marks may overlap."""
    opening, closing, ending = (collections.defaultdict(list) for _ in range(3))  # type: ignore[var-annotated]
    for outcome in outcomes:
        ending[outcome.entity.end].append(outcome)
        for start, end in outcome.entity.fragments:
            opening[start].append(outcome)
            closing[end].append(outcome)
    covering: list[_Outcome] = []
    for start, end in itertools.pairwise(sorted({0, len(text), *opening, *closing})):
        covering = [outcome for outcome in covering if outcome not in closing[start]] + opening[
            start
        ]
        yield {
            "text": text[start:end],
            "kinds": sorted({o.kind for o in covering}),
            "ending": ending[end],
        }


def render_page(
    pairs: Sequence[tuple[Document, Document]],
    scores: Mapping[str, float],
    thresholds: Mapping[float, Mapping[str, float]],
) -> str:
    """One self-contained page, from (gold, predicted) documents."""
    outcomes = [
        list(_match_entities(gold.entities, predicted.entities)) for gold, predicted in pairs
    ]
    rows = get_scores_by_type(scores)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("report.html").render(
        scores=scores,
        rows=rows,
        labels=[row[0] for row in rows[:-1]],
        thresholds=thresholds,
        confusion=collections.Counter(
            o.labels for document_outcomes in outcomes for o in document_outcomes
        ),
        documents=[
            _split_highlights(gold.text, document_outcomes)
            for (gold, _), document_outcomes in zip(pairs, outcomes, strict=True)
        ],
    )
