"""Packs training samples into rows of one static shape.

A row holds one copy of each task's prompt, and the samples of several sentences side by side in a
few packs. Attention is quadratic only within a pack.
"""

import collections
import dataclasses
import itertools
import math
import random
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
from jaxtyping import Int

from twoiner_seqio.tokenization.span_features import (
    SpanAnnotation,
    build_label_ids,
    build_word_tags,
    build_words,
)

Row = dict[str, Int[np.ndarray, "..."]]
_MIN_PACK_TOKENS, _ATTENTION_DOUBLES_COST_AT = 128, 1000
_NO_ANNOTATION = SpanAnnotation()
_TRIAL_ROWS, _MAX_PENDING_ROWS = 100, 8


@dataclasses.dataclass(frozen=True, eq=False)
class Sample:
    prompt_id: int  # In a row, samples with one id share one prompt.
    prompt: Sequence[int]
    inputs: Sequence[int]
    targets: Sequence[int]
    mentions: Sequence[int] = ()  # The indices of the Examples that its prompt should avoid.
    annotation: SpanAnnotation = _NO_ANNOTATION
    label_offset: int = 0  # Where its corpus's labels start among the span head's.


# One prompt for samples that have one id, but were built with different prompts.
MergePrompts = Callable[[Sequence[Sample]], Sequence[int]]


@dataclasses.dataclass(frozen=True)
class RowShape:
    samples: int  # On average.
    prompt_length: int
    packs: int
    input_length: int
    target_length: int
    span_depth: int = 0  # The span head's tag sequences, if there is a head.

    def feature_shapes(self) -> dict[str, tuple[int, ...]]:
        shapes: dict[str, tuple[int, ...]] = {
            "inputs": (4, self.packs, self.input_length),
            "targets": (4, self.packs, self.target_length),
        }
        if self.span_depth:
            shapes["words"], shapes["label_ids"] = shapes["inputs"], (self.prompt_length,)
            shapes["word_tags"] = 3, self.packs, self.input_length, self.span_depth
        return shapes | ({"prompts": (4, 1, self.prompt_length)} if self.prompt_length else {})


def round_up(value: float, multiple: int) -> int:
    return math.ceil(value / multiple) * multiple


def build_packed_sequences(
    packs: Sequence[Sequence[tuple[Sequence[int], int]]], length: int, are_prompts: bool = False
) -> Int[np.ndarray, "4 packs length"]:
    """Tokens, positions, segments and prompts, from each pack's (tokens, prompt index) pairs."""
    fields = np.zeros((4, len(packs), length), np.int32)
    for pack, sequences in enumerate(packs):
        start = 0
        for segment, (tokens, prompt) in enumerate(sequences, 1):
            end = start + len(tokens)
            fields[0, pack, start:end] = tokens
            fields[1, pack, start:end] = np.arange(len(tokens)) - are_prompts * len(tokens)
            fields[2:, pack, start:end] = [[segment], [prompt]]
            start = end
    return fields


class SequencePacker:
    """One row's packs, as samples are added."""

    def __init__(self, shape: RowShape) -> None:
        self.packs: list[list[Sample]] = [[] for _ in range(shape.packs)]
        self._shape, self._remaining_tokens = (
            shape,
            [(shape.input_length, shape.target_length)] * shape.packs,
        )

    def add(self, sample: Sample) -> bool:
        """Puts it in the emptiest pack, unless it fits in none."""
        remaining = [
            (a - len(sample.inputs), b - len(sample.targets)) for a, b in self._remaining_tokens
        ]
        free_fractions = [
            min(a / self._shape.input_length, b / self._shape.target_length) for a, b in remaining
        ]
        pack = free_fractions.index(max(free_fractions))
        if free_fractions[pack] >= 0:
            self.packs[pack].append(sample)
            self._remaining_tokens[pack] = remaining[pack]
        return free_fractions[pack] >= 0


def build_row(
    packs: Sequence[Sequence[Sample]], shape: RowShape, merge_prompts: MergePrompts | None = None
) -> Row:
    """Prompts are numbered, and laid out, as the packs first use them."""
    samples_by_id = collections.defaultdict(list)
    for sample in itertools.chain(*packs):
        samples_by_id[sample.prompt_id].append(sample)
    prompts = {
        prompt_id: merge_prompts(samples)
        if merge_prompts and not all(np.array_equal(s.prompt, samples[0].prompt) for s in samples)
        else samples[-1].prompt
        for prompt_id, samples in samples_by_id.items()
    }
    prompt_indices = {prompt_id: index for index, prompt_id in enumerate(prompts, 1)}
    inputs = [[(s.inputs, prompt_indices[s.prompt_id]) for s in pack] for pack in packs]
    targets = [[(s.targets, prompt_indices[s.prompt_id]) for s in pack] for pack in packs]
    row = {
        "inputs": build_packed_sequences(inputs, shape.input_length),
        "targets": build_packed_sequences(targets, shape.target_length),
    }
    if shape.prompt_length:
        pack = [(prompt, 0) for prompt in prompts.values()]
        row["prompts"] = build_packed_sequences([pack], shape.prompt_length, are_prompts=True)
    if shape.span_depth:
        words = [
            [(s.annotation.word_lengths, len(s.inputs), prompt_indices[s.prompt_id]) for s in pack]
            for pack in packs
        ]
        annotations = [[(s.annotation, s.label_offset) for s in pack] for pack in packs]
        label_ids = [
            build_label_ids(s.annotation.label_token_spans, s.label_offset, len(prompts[prompt_id]))
            for prompt_id, (s, *_) in samples_by_id.items()
        ]
        row["words"] = build_words(words, shape.input_length)
        row["word_tags"] = build_word_tags(annotations, shape.input_length, shape.span_depth)
        padding = np.zeros(shape.prompt_length - sum(map(len, label_ids)), np.int32)
        row["label_ids"] = np.concatenate([*label_ids, padding])
    return row


def pack_rows(
    samples: Iterable[Sample], shape: RowShape, merge_prompts: MergePrompts | None = None
) -> Iterator[Row]:
    return (build_row(packs, shape, merge_prompts) for packs in _fill_rows(samples, shape))


def _fill_rows(samples: Iterable[Sample], shape: RowShape) -> Iterator[list[list[Sample]]]:
    """Each row's packs. What does not fit goes first in the next row, beside that row's quota.

    So rows are sized for the average quota and not the largest, and no sample is dropped.
    """
    stream = iter(samples)
    pending: list[Sample] = []
    while True:
        quota = min(shape.samples, _MAX_PENDING_ROWS * shape.samples - len(pending))
        fresh = itertools.islice(stream, quota)
        pending += sorted(fresh, key=lambda sample: -len(sample.inputs) - len(sample.targets))
        if not pending:
            return
        row = SequencePacker(shape)
        pending = [sample for sample in pending if not row.add(sample)]
        if not any(row.packs):
            raise ValueError(f"A sample is too long for a row of {shape}.")
        yield row.packs


def fit_row_shape(
    sentences: Sequence[Sequence[Sample]],
    samples: int,
    prompt_length: int,
    min_lengths: Sequence[int] = (1, 1),
) -> RowShape:
    """The smallest shape that, on a trial run over `sentences`, falls under one row behind.

    `min_lengths` are the input and target tokens that a pack must hold, whatever the trial has.
    """
    all_samples = [sample for sentence in sentences for sample in sentence]
    lengths = np.array([(len(sample.inputs), len(sample.targets)) for sample in all_samples])
    max_lengths, needed = np.maximum(lengths.max(0), min_lengths), lengths.mean(0) * samples

    def estimate_cost(packs: int) -> float:
        """Few packs are long, and attention is quadratic. Many are padded to the longest sample."""
        tokens = np.maximum(max_lengths, needed / packs).sum()
        return packs * tokens * (1 + tokens / _ATTENTION_DOUBLES_COST_AT)

    packs = min(
        range(1, max(1, int(needed[0] // max(max_lengths[0], _MIN_PACK_TOKENS))) + 1),
        key=estimate_cost,
    )

    rng = random.Random(0)
    trial: list[Sample] = []
    while len(trial) < _TRIAL_ROWS * samples:
        trial += itertools.chain.from_iterable(rng.sample(sentences, len(sentences)))
    slack = 1.01
    while True:
        inputs, targets = (round_up(n, 4) for n in np.maximum(max_lengths, needed * slack / packs))
        shape = RowShape(samples, round_up(prompt_length, 8), packs, inputs, targets)
        rows = itertools.islice(_fill_rows(trial, shape), _TRIAL_ROWS)
        if sum(len(pack) for row in rows for pack in row) >= (_TRIAL_ROWS - 1) * samples:
            return shape
        slack *= 1.02
