"""Predictors: a prompt and a model that, together, find the entities of windows."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import numpy as np
from jax.sharding import Mesh

from twoiner_seqio.config.settings import PredictorName
from twoiner_seqio.corpus.documents import Entity
from twoiner_seqio.decoding.scheduler import Prediction, Query, Scheduler
from twoiner_seqio.decoding.search import Search
from twoiner_seqio.decoding.span_scoring import SpanScorer
from twoiner_seqio.errors import UserError
from twoiner_seqio.inference.postprocessing import DecodedPrediction, build_entities
from twoiner_seqio.model.config import T5Config
from twoiner_seqio.model.network import Params
from twoiner_seqio.prompts.base import PromptTemplate
from twoiner_seqio.prompts.schema import Schema
from twoiner_seqio.prompts.twoiner import TwoinerTemplate
from twoiner_seqio.tokenization.copy_table import build_copy_table
from twoiner_seqio.tokenization.windows import Window

_MAX_PENDING_WINDOWS = 4096
_NO_COPY_TABLE = np.zeros((0, 3), np.int32)


@dataclasses.dataclass(frozen=True)
class Predictor:
    """It has the decoder's scheduler, the span head's scorer, or both."""

    name: PredictorName
    template: PromptTemplate
    scheduler: Scheduler | None
    scorer: SpanScorer | None = None

    @classmethod
    def build(
        cls,
        name: PredictorName,
        template: TwoinerTemplate,
        search: Search,
        mesh: Mesh,
        params: Params,
        label_offset: int,
    ) -> Self:
        """`params` should have been through `compiled.round_kernels`, for speed."""
        prompt, scheduler, scorer = template.shared_prompt, None, None
        if needs_decoder(name, template.schema):
            scheduler = Scheduler(search, mesh, params, prompt, template.label_suffix_tokens)
        if name != "decoder":
            label_spans = template.label_token_spans
            scorer = SpanScorer(search.network, mesh, params, prompt, label_spans, label_offset)
        return cls(name, template, scheduler, scorer)

    def predict_entities(
        self, documents: Sequence[Sequence[Window]], on_prediction: Callable[[], Any]
    ) -> list[tuple[Entity, ...]]:
        """The entities of each document, of any score, from its windows."""
        predictions = self._predict_windows([*itertools.chain(*documents)], on_prediction)
        return [
            build_entities(
                windows, itertools.islice(predictions, len(windows)), self.template, 0, self.name
            )
            for windows in documents
        ]

    def predict_queries(
        self, queries: Sequence[Query], on_prediction: Callable[[], Any]
    ) -> list[Prediction]:
        head_aux: list[dict[str, Any]] = [{}] * len(queries)
        decoded = [Prediction(np.zeros(0, np.int32), {})] * len(queries)
        if self.scorer:
            head_aux = self.scorer.predict(
                queries, (lambda: None) if self.scheduler else on_prediction
            )
        if self.scheduler:
            decoded = self.scheduler.predict(queries, on_prediction)
        return [Prediction(p.tokens, p.aux | aux) for p, aux in zip(decoded, head_aux, strict=True)]

    def _predict_windows(
        self, windows: Sequence[Window], on_prediction: Callable[[], Any]
    ) -> Iterator[DecodedPrediction]:
        for start in range(0, len(windows), _MAX_PENDING_WINDOWS):
            queries = [
                Query(
                    self.template.build_encoder_input(window).segment.tokens,
                    build_copy_table(window) if self.scheduler else _NO_COPY_TABLE,
                    window.word_lengths,
                )
                for window in windows[start : start + _MAX_PENDING_WINDOWS]
            ]
            for tokens, aux in self.predict_queries(queries, on_prediction):
                yield self.template.vocabulary.decode(tokens), aux


def needs_decoder(name: PredictorName, schema: Schema) -> bool:
    """Only the decoder writes discontinuous entities."""
    return name != "span" or schema.constraints.max_fragments > 1


def check_predictor(
    name: PredictorName, config: T5Config, constrained: bool, model: object
) -> None:
    """Raises unless the trained network of `config` can run the predictor `name`."""
    if name != "decoder" and not config.span_head:
        raise UserError(f"{model} has no span head, so its predictor must be decoder, not {name}.")
    if name != "span" and not config.num_decoder_layers:
        raise UserError(f"{model} has no decoder, so its predictor must be span, not {name}.")
    if name == "ensemble" and not constrained:
        raise UserError("The ensemble needs each entity's score, so CONSTRAINED must be True.")
