"""Micro-averaged precision, recall and F1, from 0 to 100."""

import collections
import dataclasses
from collections.abc import Hashable, Iterable, Sequence

from twoiner_seqio.corpus.documents import Entity


@dataclasses.dataclass
class MatchCounts:
    correct: int = 0
    predicted: int = 0
    gold: int = 0

    def add(self, gold: Iterable[Hashable], predicted: Iterable[Hashable]) -> None:
        gold_counts, predicted_counts = collections.Counter(gold), collections.Counter(predicted)
        self.correct += (gold_counts & predicted_counts).total()
        self.predicted += predicted_counts.total()
        self.gold += gold_counts.total()

    def scores(self) -> dict[str, float]:
        return {
            "f1": _compute_percentage(2 * self.correct, self.predicted + self.gold),
            "precision": _compute_percentage(self.correct, self.predicted),
            "recall": _compute_percentage(self.correct, self.gold),
        }


def _compute_percentage(part: int, total: int) -> float:
    return 100 * part / total if total else 0.0


def score_entities(pairs: Iterable[tuple[Sequence[Entity], Sequence[Entity]]]) -> dict[str, float]:
    """Flat scores, from each document's (gold, predicted). A type's are `f1/LABEL` and so on."""
    overall, spans = MatchCounts(), MatchCounts()
    by_label: dict[str, MatchCounts] = collections.defaultdict(MatchCounts)
    for gold, predicted in pairs:
        overall.add(gold, predicted)
        spans.add((e.fragments for e in gold), (e.fragments for e in predicted))
        for label in {entity.label for entity in (*gold, *predicted)}:
            by_label[label].add(
                (e for e in gold if e.label == label), (e for e in predicted if e.label == label)
            )
    scores = {**overall.scores(), "span_f1": spans.scores()["f1"], "support": overall.gold}
    for label, counts in sorted(by_label.items()):
        label_scores = {**counts.scores(), "support": counts.gold}
        scores |= {f"{name}/{label}": value for name, value in label_scores.items()}
    return scores


def compute_calibration_error(pairs: Iterable[tuple[Sequence[Entity], Sequence[Entity]]]) -> float:
    """The expected calibration error of the predicted entities, in ten bins of equal width."""
    surplus_by_bin, count = collections.defaultdict[int, float](float), 0
    for gold, predicted in pairs:
        for entity in predicted:
            score = 1.0 if entity.score is None else entity.score
            surplus_by_bin[min(9, int(10 * score))] += score - (entity in gold)
            count += 1
    return 100 * sum(map(abs, surplus_by_bin.values())) / max(1, count)


def scores_by_threshold(
    pairs: Sequence[tuple[Sequence[Entity], Sequence[Entity]]],
) -> dict[float, dict[str, float]]:
    """Scores of the predictions that reach each threshold; nothing if any has no score."""
    scores = [entity.score for _, predicted in pairs for entity in predicted]
    if not scores or None in scores:
        return {}
    counts_by_threshold = {
        threshold: MatchCounts() for threshold in (0.0, 0.3, 0.5, 0.7, 0.9, 0.99)
    }
    for gold, predicted in pairs:
        for threshold, counts in counts_by_threshold.items():
            counts.add(gold, (entity for entity in predicted if (entity.score or 0) >= threshold))
    return {threshold: counts.scores() for threshold, counts in counts_by_threshold.items()}
