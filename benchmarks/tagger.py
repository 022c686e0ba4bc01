"""The encoder baseline: a RoBERTa-base BIO tagger, in Transformers and in ONNX Runtime."""

import itertools
import random
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from benchmarks.models import Model
from twoiner_seqio.corpus.documents import Document, Entity
from twoiner_seqio.corpus.readers.tokenized import build_tagged_document

_BACKBONE, _STEP_COUNT, _LEARNING_RATE, _TRAINING_BATCH_SIZE = (
    "FacebookAI/roberta-base",
    100,
    1e-4,
    8,
)
_BATCH_TOKENS = 512
Extract = Callable[[list[str]], list[Sequence[Entity]]]
ComputeLogits = Callable[[dict[str, Int[np.ndarray, "b n"]]], Float[np.ndarray, "b n tags"]]


def fine_tune(name: str) -> dict[str, Any]:
    """On the support set of the model `name`. It also writes the int8 ONNX file."""
    import torch
    import transformers
    from onnxruntime.quantization import quantize_dynamic

    from twoiner_seqio.corpus.sampling import sample_support
    from twoiner_seqio.tasks.datasets.benchmarks import load_benchmark

    model = Model.named(name)
    documents, directory = load_benchmark(model.corpus, "train"), model.directory / "tagger"
    support = [documents[index] for index in sample_support(documents, 10, model.seed)]
    labels = sorted({entity.label for document in support for entity in document.entities})
    tags = ["O", *(f"{prefix}-{label}" for label in labels for prefix in "BI")]
    torch.manual_seed(model.seed)
    tokenizer = transformers.AutoTokenizer.from_pretrained(_BACKBONE, add_prefix_space=True)
    network = transformers.AutoModelForTokenClassification.from_pretrained(
        _BACKBONE, id2label=dict(enumerate(tags))
    ).train()
    optimizer = torch.optim.AdamW(network.parameters(), _LEARNING_RATE, fused=True)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, 10, _STEP_COUNT)
    rng = random.Random(model.seed)
    stream = (d for _ in itertools.count() for d in rng.sample(support, len(support)))
    for _ in range(_STEP_COUNT):
        batch = [*itertools.islice(stream, _TRAINING_BATCH_SIZE)]
        words = [document.text.split() for document in batch]
        inputs = tokenizer(words, is_split_into_words=True, padding=True, return_tensors="pt")
        targets = torch.full(inputs["input_ids"].shape, -100)
        for row, document in enumerate(batch):
            for word, tag in enumerate(_tag_words(document)):
                targets[row, inputs.word_to_tokens(row, word).start] = tags.index(tag)
        network(**inputs, labels=targets).loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    network.eval().save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    names = ["input_ids", "attention_mask"]
    torch.onnx.export(
        network,
        tuple(inputs[name] for name in names),
        directory / "float32.onnx",
        input_names=names,
        dynamic_axes={name: {0: "batch", 1: "tokens"} for name in names},
        dynamo=False,
    )
    quantize_dynamic(
        directory / "float32.onnx", directory / "int8.onnx", per_channel=True, reduce_range=True
    )
    return {}


def load_transformers(model: Model, workers: int) -> Extract:
    import torch
    import transformers

    from twoiner_seqio.model.matmul import get_fastest_dtype

    network = transformers.AutoModelForTokenClassification.from_pretrained(
        model.directory / "tagger", dtype=get_fastest_dtype()
    )

    @torch.inference_mode()
    def compute_logits(inputs: dict[str, np.ndarray]) -> np.ndarray:
        return network(**{n: torch.from_numpy(v) for n, v in inputs.items()}).logits.float().numpy()

    return _build_extractor(model, compute_logits)


def load_onnx_runtime(model: Model, workers: int) -> Extract:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = workers
    session = onnxruntime.InferenceSession(model.directory / "tagger/int8.onnx", options)
    return _build_extractor(model, lambda inputs: session.run(None, inputs)[0])


def _build_extractor(model: Model, compute_logits: ComputeLogits) -> Extract:
    """Batches sentences of one length, so that there is no padding."""
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(model.directory / "tagger")
    tags = transformers.AutoConfig.from_pretrained(model.directory / "tagger").id2label

    def extract(texts: list[str]) -> list[Sequence[Entity]]:
        words = [text.split() for text in texts]
        encoded, entities = tokenizer(words, is_split_into_words=True), {}
        token_ids = encoded["input_ids"]
        order = sorted(range(len(texts)), key=lambda index: len(token_ids[index]))
        for length, group in itertools.groupby(order, lambda index: len(token_ids[index])):
            while batch := [*itertools.islice(group, max(1, _BATCH_TOKENS // length))]:
                ids = np.array([token_ids[index] for index in batch])
                logits = compute_logits({"input_ids": ids, "attention_mask": np.ones_like(ids)})
                for index, best in zip(batch, logits.argmax(-1).tolist(), strict=True):
                    starts = (
                        encoded.word_to_tokens(index, w).start for w in range(len(words[index]))
                    )
                    word_tags = [tags[best[start]] for start in starts]
                    entities[index] = build_tagged_document(words[index], word_tags).entities
        return [entities[index] for index in range(len(texts))]

    return extract


def _tag_words(document: Document) -> list[str]:
    """For a corpus whose words are joined by one space."""
    tags = ["O"] * len(document.text.split())
    for entity in document.entities:
        first, end = (len(document.text[:offset].split()) for offset in (entity.start, entity.end))
        tags[first:end] = [f"B-{entity.label}", *[f"I-{entity.label}"] * (end - first - 1)]
    return tags
