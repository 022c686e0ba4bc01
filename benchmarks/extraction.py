"""Extraction from text to entities, by twoiner and by its baselines, once each has warmed up."""

import argparse
import functools
import json
import os
import shutil
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

from benchmarks import arithmetic, tagger
from benchmarks.models import PREDICTORS, Model, test_sentences
from benchmarks.tagger import Extract
from twoiner_seqio.checkpoints.locating import find_model
from twoiner_seqio.corpus.documents import Document, Entity
from twoiner_seqio.inference.postprocessing import parse_prediction
from twoiner_seqio.prompts.twoiner import TwoinerTemplate
from twoiner_seqio.scoring.metrics import score_entities
from twoiner_seqio.tokenization.annotated import AnnotatedWindow
from twoiner_seqio.tokenization.vocabulary import Tokens

Generate = Callable[[list[Tokens]], list[Sequence[int]]]
_CORES = len(os.sched_getaffinity(0))
_BASELINE_BATCH_SIZE, _MAX_TARGET_LENGTH = 8, 128


def throughput(engine: str, name: str, count: int, scored: int) -> dict[str, float]:
    """Times `count` sentences. F1 is on `scored`, which are the same for every engine."""
    model = Model.named(name)
    extract = _ENGINES[engine](model, _CORES)
    documents = test_sentences(model.corpus, count)
    texts = [document.text for document in documents]
    # The decoder compiles for the sizes that it meets. The others only need their caches filled.
    extract(texts if engine in ("twoiner", "decoder") and model.prompt != "span" else texts[:2])
    start = time.perf_counter()
    predictions = dict(zip(texts, extract(texts), strict=True))
    seconds = time.perf_counter() - start
    sample = test_sentences(model.corpus, scored)
    scores = score_entities((document.entities, predictions[document.text]) for document in sample)
    figures = {"rate": len(texts) / seconds, "f1": scores["f1"]}
    if engine == "twoiner" and model.prompt not in PREDICTORS:
        figures["flops"] = (
            _operations(model, [(text, predictions[text]) for text in texts]) / seconds
        )
    return figures


def latency(engine: str, name: str) -> dict[str, float]:
    model = Model.named(name)
    extract, seconds = _ENGINES[engine](model, 1), []
    for document in test_sentences(model.corpus, 61):
        start = time.perf_counter()
        extract([document.text])
        seconds.append(time.perf_counter() - start)
    return {"milliseconds": 1000 * statistics.median(seconds)}


def quality(name: str, count: int) -> dict[str, float]:
    model = Model.named(name)
    documents = test_sentences(model.corpus, count)
    predictions = _twoiner(model, _CORES)([document.text for document in documents])
    return {
        "f1": score_entities(zip([d.entities for d in documents], predictions, strict=True))["f1"]
    }


def _twoiner(model: Model, workers: int, predictor: Any = None) -> Extract:
    from twoiner_seqio import Extractor

    extractor = Extractor.load(model.directory, predictor=predictor)
    return lambda texts: [
        [Entity(((e["start"], e["end"]),), e["label"]) for e in record["entities"]]
        for record in extractor.extract(texts)
    ]


def _ctranslate2(model: Model, workers: int) -> Extract:
    import ctranslate2

    translator = ctranslate2.Translator(
        str(model.directory / "ctranslate2"),
        compute_type="int8",
        inter_threads=workers,
        intra_threads=_CORES // workers,
    )

    def generate(inputs: list[Tokens]) -> list[Sequence[int]]:
        results = translator.translate_batch(
            [[pieces[token] for token in tokens] for tokens in inputs],
            max_batch_size=_BASELINE_BATCH_SIZE,
            beam_size=1,
            max_input_length=0,
            min_decoding_length=0,
            max_decoding_length=_MAX_TARGET_LENGTH,
        )
        return [[token_ids[piece] for piece in result.hypotheses[0]] for result in results]

    pieces = json.loads((model.directory / "ctranslate2/shared_vocabulary.json").read_bytes())
    token_ids = {piece: index for index, piece in enumerate(pieces)}
    return _through_the_papers_prompt(model, generate)


def _transformers(model: Model, workers: int) -> Extract:
    import torch
    import transformers

    from twoiner_seqio.model.matmul import get_fastest_dtype

    network = transformers.T5ForConditionalGeneration.from_pretrained(
        model.directory / "hf", dtype=get_fastest_dtype()
    )

    def generate(inputs: list[Tokens]) -> list[Sequence[int]]:
        order, generated = sorted(range(len(inputs)), key=lambda n: len(inputs[n])), {}
        for start in range(0, len(order), _BASELINE_BATCH_SIZE):
            batch = order[start : start + _BASELINE_BATCH_SIZE]
            tokens = torch.nn.utils.rnn.pad_sequence([torch.tensor(inputs[n]) for n in batch], True)
            outputs = network.generate(
                tokens, attention_mask=tokens > 0, max_new_tokens=_MAX_TARGET_LENGTH
            )
            generated |= dict(zip(batch, outputs.tolist(), strict=True))
        return [generated[index] for index in range(len(inputs))]

    return _through_the_papers_prompt(model, generate)


_ENGINES: dict[str, Callable[[Model, int], Extract]] = {
    "twoiner": _twoiner,
    "decoder": functools.partial(_twoiner, predictor="decoder"),
    "ctranslate2": _ctranslate2,
    "transformers": _transformers,
    "tagger": tagger.load_transformers,
    "onnx_tagger": tagger.load_onnx_runtime,
}


def convert_for_baselines(name: str) -> dict[str, Any]:
    from ctranslate2.converters import TransformersConverter

    from twoiner_seqio.cli import export

    directory = Model.named(name).directory
    shutil.rmtree(directory / "hf", ignore_errors=True)
    export.run(argparse.Namespace(model=str(directory), out=str(directory / "hf"), to="hf"))
    converter = TransformersConverter(str(directory / "hf"))
    converter.convert(str(directory / "ctranslate2"), quantization="int8", force=True)
    return {}


def _load_template(model: Model) -> TwoinerTemplate:
    files = find_model(model.directory)
    return TwoinerTemplate(files.manifest.get_schema(), files.vocabulary)


def _through_the_papers_prompt(model: Model, generate: Generate) -> Extract:
    """A baseline gets our tokens and our parser. Each benchmark sentence is one window."""
    template = _load_template(model)

    def extract(texts: list[str]) -> list[Sequence[Entity]]:
        windows = [window for text in texts for window in template.split_windows(Document(text))]
        generated = generate(
            [template.build_encoder_input(window).segment.tokens for window in windows]
        )
        return [
            parse_prediction(template.vocabulary.decode(tokens), {}, window, template)
            for tokens, window in zip(generated, windows, strict=True)
        ]

    return extract


def _operations(model: Model, results: list[tuple[str, Sequence[Entity]]]) -> float:
    from twoiner_seqio.checkpoints.loading import load_config

    template, config, total = _load_template(model), load_config(find_model(model.directory)), 0.0
    for text, entities in results:
        [window] = template.split_windows(Document(text))
        encoder_input, target = (
            template.build_encoder_input(window),
            template.build_target(AnnotatedWindow(window, entities)),
        )
        lengths = (
            len(part.tokens) for part in (encoder_input.prompt, encoder_input.segment, target)
        )
        total += arithmetic.forward_operations(config, *lengths)
    return total
