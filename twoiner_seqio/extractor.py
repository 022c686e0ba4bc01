"""The Python API for extraction. It imports neither TensorFlow nor SeqIO."""

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Self, get_args

from twoiner_seqio.checkpoints.locating import find_model
from twoiner_seqio.compilation_cache import enable_compilation_cache
from twoiner_seqio.config.settings import PredictorName
from twoiner_seqio.corpus.data_frames import iterate_records
from twoiner_seqio.corpus.documents import Document
from twoiner_seqio.corpus.reading import Examples, read_examples
from twoiner_seqio.errors import UserError
from twoiner_seqio.inference.batching import split_chunks
from twoiner_seqio.inference.loaded_model import LoadedModel
from twoiner_seqio.inference.postprocessing import apply_threshold
from twoiner_seqio.inference.predictors import Predictor
from twoiner_seqio.inference.voting import merge_by_vote
from twoiner_seqio.progress import progress_bar
from twoiner_seqio.tokenization.coverage import warn_of_low_coverage

Text = str | Mapping[str, Any]


class Extractor:
    """Finds entities with a trained model.

    extractor = Extractor.load("runs/restaurant")
    [record] = extractor.extract(["cheap sushi near the station"])
    record["entities"]  # [{"start": 0, "end": 5, "text": "cheap", "label": "Price", …}, …]
    """

    def __init__(self, predictors: Sequence[Predictor], threshold: float = 0.0) -> None:
        self._predictors, self._threshold = predictors, threshold
        self._warned_of_coverage = False

    @classmethod
    def load(
        cls,
        model: str | os.PathLike[str],
        *,
        member: str | None = None,
        examples: Examples | None = None,
        predictor: PredictorName | None = None,
        beam_size: int | None = None,
        dtype: str | None = None,
    ) -> Self:
        """Opens a run directory, or one checkpoint in it, on this host's devices.

        `member` picks one corpus's labels in a run that was trained on a mixture of several.
        `predictor` replaces the run's own. A run that was trained as an ensemble has all three.
        With `examples`, a labelled file or records, `model` may be any model. It then extracts the
        examples' types, by reading them in its prompt.
        """
        if beam_size is not None and not 1 <= beam_size <= 16:
            raise UserError(f"The beam size must be from 1 to 16, not {beam_size}.")
        if dtype not in (None, "bfloat16", "float32"):
            raise UserError(f"The dtype must be bfloat16 or float32, not {dtype}.")
        if predictor not in (None, *get_args(PredictorName)):
            raise UserError(f"The predictor must be decoder, span or ensemble, not {predictor}.")
        if predictor not in (None, "decoder") and examples is not None:
            raise UserError(
                f"Only the decoder reads examples, so the predictor cannot be {predictor}."
            )
        if member is not None and examples is not None:
            raise UserError("A member and examples both choose the labels. Pass only one.")
        example_documents = None if examples is None else read_examples(examples)
        enable_compilation_cache()
        loaded_model = LoadedModel(find_model(model), beam_size, dtype)
        if example_documents is not None:
            return cls(loaded_model.load_in_context(example_documents))
        if run := loaded_model.files.fine_tuned_run:
            return cls(loaded_model.load_fine_tuned(run, member, predictor), run.threshold)
        raise UserError(
            f"{model} has no entity types. Give it some labelled sentences "
            "with --examples (in Python, examples=), or train it with `twoiner fit`."
        )

    @property
    def labels(self) -> list[str]:
        return sorted({label for p in self._predictors for label in p.template.schema.labels})

    def extract(
        self, texts: Iterable[Text], *, threshold: float | None = None
    ) -> list[dict[str, Any]]:
        """One record for each text, in order, with the entities that score `threshold` or more.

        The default threshold is the run's own.
        A text is a string, or a record with a `text` field, whose other fields pass through.
        A data frame gives a record for each row.
        """
        return list(self.stream(texts, threshold=threshold))

    def stream(
        self, texts: Iterable[Text], *, threshold: float | None = None
    ) -> Iterator[dict[str, Any]]:
        """As `extract`, but holds only a couple of thousand texts at a time."""
        if isinstance(texts, str | Mapping):
            raise UserError("Pass a list of texts, such as [text], not one text.")
        threshold = self._threshold if threshold is None else threshold
        if not 0 <= threshold <= 1:
            raise UserError(f"The threshold must be from 0 to 1, not {threshold}.")
        return (
            document.to_record()
            for chunk in split_chunks(
                itertools.starmap(_build_document, enumerate(iterate_records(texts)))
            )
            for document in self._extract_chunk(chunk, threshold)
        )

    def _extract_chunk(self, documents: Sequence[Document], threshold: float) -> Iterator[Document]:
        schemas = [predictor.template.schema for predictor in self._predictors]
        windows = [self._predictors[0].template.split_windows(document) for document in documents]
        if not self._warned_of_coverage:
            self._warned_of_coverage = warn_of_low_coverage(windows)
        total = sum(map(len, windows)) * len(self._predictors)
        with progress_bar("batch", "sentences", total=total, leave=False, delay=2) as bar:
            votes = [p.predict_entities(windows, bar.update) for p in self._predictors]
        for document, *results in zip(documents, *votes, strict=True):
            entities = merge_by_vote(results, schemas) if len(results) > 1 else results[0]
            yield Document(document.text, apply_threshold(entities, threshold), document.fields)


def _build_document(index: int, text: Text) -> Document:
    fields = text if isinstance(text, Mapping) else {"text": text}
    if not isinstance(fields.get("text"), str):
        raise UserError(
            f"Item {index} is neither a string nor a record with a text field: {text!r:.60}"
        )
    return Document(fields["text"], (), fields)
