"""The one path from a document's predictions to its entities."""

import bisect
import logging
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from twoiner_seqio.config.settings import PredictorName
from twoiner_seqio.corpus.documents import Entity, SpanConstraints
from twoiner_seqio.corpus.edge_symbols import trim_edge_symbols
from twoiner_seqio.prompts.base import PromptTemplate
from twoiner_seqio.prompts.parsing import parse_entities
from twoiner_seqio.tokenization.windows import Window

DecodedPrediction = tuple[str, Mapping[str, Any]]  # The text, and the search's auxiliary arrays.
_MIN_BRIDGE_SCORE = 0.5
_ENSEMBLE_HEAD_WEIGHT = 0.5
_log = logging.getLogger(__name__)


def build_entities(
    windows: Sequence[Window],
    predictions: Iterable[DecodedPrediction],
    template: PromptTemplate,
    threshold: float,
    predictor: PredictorName = "decoder",
) -> tuple[Entity, ...]:
    """A document's entities, from a prediction for each of its windows."""
    schema, candidates, crossing = template.schema, list[Entity](), list[Entity]()
    for window, (text, aux) in zip(windows, predictions, strict=True):
        if aux.get("truncated"):
            _log.warning("The prediction for %.40r was truncated at the length limit.", window.text)
        for entity in _combine_predictions(text, aux, window, template, predictor):
            entity = trim_edge_symbols(entity, window.document_text, schema.edge_symbols)
            if window.outputs(entity):
                (crossing if window.is_bridge else candidates).append(entity)
    # A bridging window has read both sides of its boundary, so it wins where it is confident.
    crossing = [*apply_threshold(crossing, _MIN_BRIDGE_SCORE)]
    ranked = [*rank_entities(crossing), *rank_entities(candidates)]
    return apply_threshold(resolve_conflicts(ranked, schema.constraints), threshold)


def _combine_predictions(
    text: str,
    aux: Mapping[str, Any],
    window: Window,
    template: PromptTemplate,
    predictor: PredictorName,
) -> list[Entity]:
    """A weighted mean of two probabilities. A span that the decoder did not write has 0 from it."""
    decoded = parse_prediction(text, aux, window, template) if text or "labels" in aux else []
    if predictor == "decoder":
        return decoded
    head_weight = _ENSEMBLE_HEAD_WEIGHT if predictor == "ensemble" else 1.0
    labels, words, scores = template.schema.labels, window.words, dict[Entity, float]()
    for (first, last, label), score in zip(aux["head_spans"], aux["head_scores"], strict=True):
        if label >= 0:
            scores[Entity(((words[first][0], words[last][1]),), labels[label])] = (
                head_weight * score
            )
    for entity in decoded:
        if weight := 1 - head_weight if len(entity.fragments) == 1 else 1.0:
            scores[entity] = scores.get(entity, 0.0) + weight * (entity.score or 0.0)
    return [Entity(e.fragments, e.label, round_score(score)) for e, score in scores.items()]


def rank_entities(entities: Iterable[Entity]) -> list[Entity]:
    """The highest score first, and then by offset."""
    return sorted(entities, key=lambda entity: (-(entity.score or 0), entity))


def parse_prediction(
    text: str, aux: Mapping[str, Any], window: Window, template: PromptTemplate
) -> list[Entity]:
    """Uses the constrained search's own word positions if `aux` has them, and else the text."""
    if "labels" not in aux:
        # Free text has no score for a clause, so each entity gets the sequence's.
        score = round_score(math.exp(aux["scores"])) if "scores" in aux else None
        return [Entity(e.fragments, e.label, score) for e in parse_entities(text, window, template)]

    labels, entities = template.schema.labels, []
    for label, fragments, score in zip(
        aux["labels"], aux["spans"], aux["span_scores"], strict=True
    ):
        if label < 0:
            break
        offsets = sorted((window.words[a][0], window.words[b][1]) for a, b in fragments if a >= 0)
        entities.append(Entity(tuple(offsets), labels[label], round_score(score)))
    return entities


def resolve_conflicts(entities: Iterable[Entity], constraints: SpanConstraints) -> list[Entity]:
    """Sorts `entities` by offset. Of two that conflict, the earlier in `entities` stays."""
    kept: list[Entity] = []
    for entity in entities:
        index = bisect.bisect(kept, entity)
        adjacent = kept[max(0, index - 1) : index + 1]
        if not any(constraints.has_conflict(entity, other) for other in adjacent):
            kept.insert(index, entity)
    return kept


def apply_threshold(entities: Iterable[Entity], threshold: float) -> tuple[Entity, ...]:
    """A standard T5 model's entities have no score, and all stay."""
    return tuple(entity for entity in entities if entity.score is None or entity.score >= threshold)


def round_score(probability: float) -> float:
    """To significant digits, so that small scores keep their order."""
    return float(f"{probability:.4g}")
