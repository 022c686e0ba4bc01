"""The main task's SeqIO postprocessor and metric."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, get_args

from twoiner_seqio.config.settings import PredictorName
from twoiner_seqio.corpus.documents import Entity
from twoiner_seqio.corpus.letter_case import is_folded
from twoiner_seqio.inference.postprocessing import DecodedPrediction, build_entities
from twoiner_seqio.prompts.parsing import parse_as_paper
from twoiner_seqio.scoring.metrics import MatchCounts, compute_calibration_error, score_entities
from twoiner_seqio.tasks.twoiner.data import CorpusData
from twoiner_seqio.tokenization.annotated import AnnotatedWindow


def postprocess(text: str, example: Mapping[str, Any], is_target: bool = False) -> Any:
    """A target also names its window, since decoded text has lost its positions."""
    if not is_target:
        return text
    return {"answer": text, "split": example["split"].decode(), "window": int(example["window"])}


def collect_entities(
    data: CorpusData,
    split: str,
    predictions: Iterable[tuple[int, DecodedPrediction]],
    predictor: PredictorName | None = None,
) -> dict[int, tuple[Entity, ...]]:
    """Each document's entities by its index, from predictions with their windows' indices."""
    windows, document_indices = data.get_windows(split), data.get_document_indices(split)
    ordered = sorted(predictions, key=lambda pair: pair[0])
    entities = {}
    for index, group in itertools.groupby(ordered, lambda pair: document_indices[pair[0]]):
        window_indices, decoded = zip(*group, strict=True)
        parts = [windows[i].window for i in window_indices]
        entities[index] = build_entities(
            parts,
            decoded,
            data.template,
            data.settings.min_score,
            predictor or data.settings.predictor,
        )
    return entities


def compute_ner_metrics(
    targets: Sequence[Mapping[str, Any]],
    predictions: Sequence[str],
    aux_values: Mapping[str, Sequence[Any]],
    data: CorpusData,
) -> dict[str, float]:
    """Exact-offset scores, overall and by type, and `paper_f1` on (text, type) pairs."""
    split, predictor = targets[0]["split"], data.settings.predictor
    decoded = [
        (target["window"], (text, {name: values[row] for name, values in aux_values.items()}))
        for row, (target, text) in enumerate(zip(targets, predictions, strict=True))
    ]

    def score_predictor(name: PredictorName) -> dict[str, float]:
        documents, predicted = (
            data.get_documents(split),
            collect_entities(data, split, decoded, name),
        )
        pairs = [(documents[index].entities, predicted[index]) for index in predicted]
        return score_entities(pairs) | {"calibration_error": compute_calibration_error(pairs)}

    names = get_args(PredictorName) if predictor == "ensemble" else (predictor,)
    by_predictor = {name: score_predictor(name) for name in names}
    scores = by_predictor[predictor] | {"paper_f1": _compute_paper_f1(data, split, decoded)}
    for name, own in by_predictor.items() if predictor == "ensemble" else ():
        scores |= {f"predictors/{name}/{key}": own[key] for key in ("f1", "calibration_error")}
    return scores


def _compute_paper_f1(
    data: CorpusData, split: str, predictions: Iterable[tuple[int, DecodedPrediction]]
) -> float:
    """On the decoder's text. The span predictor's entities are first written as clauses."""
    template, counts = data.template, MatchCounts()
    for index, prediction in predictions:
        window, entities = data.get_windows(split)[index]
        if window.is_bridge:
            continue
        text = prediction[0]
        if data.settings.predictor == "span":
            found = build_entities(
                [window], [prediction], template, data.settings.min_score, "span"
            )
            text = template.build_clauses(AnnotatedWindow(window, found)).text
        folds = is_folded(window.text, template.schema.case_folding)
        convert = str.lower if folds else str
        names = {label: convert(name) for label, name in template.schema.label_names.items()}
        counts.add(
            ((convert(e.mention(window.document_text)), e.label) for e in entities),
            parse_as_paper(convert(text), convert(window.text), names),
        )
    return counts.scores()["f1"]
