"""Packs MetaNER's episodes into rows, with what the meta-function loss needs for one of them."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from jaxtyping import Int

from twoiner_seqio.corpus.documents import Span
from twoiner_seqio.tokenization.packing import (
    Row,
    RowShape,
    Sample,
    SequencePacker,
    build_packed_sequences,
    build_row,
)

Pair = tuple[Sequence[int], Sequence[int]]  # Inputs and targets.
_LOOKAHEAD = 10


@dataclasses.dataclass(frozen=True, eq=False)
class TokenizedEpisode:
    queries: Sequence[Sample]  # They share one prompt.
    demonstration_span: Span  # In a query's prompt and inputs, end to end.
    surrogate_examples: Sequence[
        Pair
    ]  # Each demonstration as a zero-shot example. Empty for pseudo episodes.


@dataclasses.dataclass(frozen=True)
class MetaShape:
    """The surrogate is trained on `surrogate_shape`; then it reads the queries, after the type
    list."""

    surrogate_shape: RowShape
    queries: RowShape

    def feature_shapes(self) -> dict[str, tuple[int, ...]]:
        surrogate_shape, inputs = (
            self.surrogate_shape.feature_shapes(),
            self.queries.feature_shapes()["inputs"],
        )
        return {
            **{f"surrogate_{name}": shape for name, shape in surrogate_shape.items()},
            "teacher_inputs": inputs,
            # For each token that the surrogate reads, its index in the student's row, from 1.
            "student_indices": (self.surrogate_shape.prompt_length + inputs[1] * inputs[2],),
        }


def pack_episodes(
    episodes: Iterable[TokenizedEpisode],
    shape: RowShape,
    meta_shape: MetaShape | None,
    is_meta_row: Iterable[bool],
) -> Iterator[Row]:
    """A row takes the episodes whose prompts fit, and their queries in turn until it is full.

    Queries are random samples, so those that are left over are simply not used.
    """
    stream, pending = iter(episodes), list[TokenizedEpisode]()
    for needs_meta_loss in is_meta_row:
        pending += itertools.islice(stream, _LOOKAHEAD + shape.samples - len(pending))
        if not pending:
            return
        if needs_meta_loss:  # The first episode with demonstrations is always packed.
            first = next((n for n, episode in enumerate(pending) if episode.surrogate_examples), 0)
            pending.insert(0, pending.pop(first))
        chosen = _choose_episodes(pending, shape)
        pending = [episode for episode in pending if episode not in chosen]
        packs = _fill_packs(chosen, shape)
        row = build_row(packs, shape)
        if meta_shape:
            row |= {name: np.zeros(s, np.int32) for name, s in meta_shape.feature_shapes().items()}
            if needs_meta_loss and chosen[0].surrogate_examples:
                row |= _build_meta_features(chosen[0], packs, meta_shape)
        yield row


def _choose_episodes(
    pending: Sequence[TokenizedEpisode], shape: RowShape
) -> list[TokenizedEpisode]:
    if not shape.prompt_length:
        return list(pending[: shape.packs])
    chosen, remaining_tokens = list[TokenizedEpisode](), shape.prompt_length
    for episode in pending:
        length = len(episode.queries[0].prompt)
        # Prompts with no demonstrations are short. Too many would leave each with few queries.
        if length <= remaining_tokens and len(chosen) < max(1, shape.samples // 5):
            chosen.append(episode)
            remaining_tokens -= length
    return chosen


def _fill_packs(episodes: Sequence[TokenizedEpisode], shape: RowShape) -> list[list[Sample]]:
    packs = SequencePacker(shape)
    for query_group in zip(*(episode.queries for episode in episodes), strict=False):
        for query in query_group:
            packs.add(query)
    return packs.packs


def _build_meta_features(
    episode: TokenizedEpisode, packs: Sequence[Sequence[Sample]], shape: MetaShape
) -> Row:
    """For the row's first episode, whose prompt therefore opens the prompt pack."""
    first, demonstration_slice = episode.queries[0], slice(*episode.demonstration_span)
    type_list = np.delete(first.prompt, demonstration_slice).tolist()
    prompt_indices = np.delete(np.arange(len(first.prompt)), demonstration_slice).tolist()
    if shape.queries.prompt_length:  # The demonstrations are in the prompt, not in the inputs.
        demonstration_slice = slice(0)

    teacher, student_indices = [], []
    for index, pack in enumerate(packs):
        offset = shape.queries.prompt_length + index * shape.queries.input_length
        items, input_indices = [], []
        for sample in pack:
            if sample.prompt_id == first.prompt_id:
                items.append((np.delete(sample.inputs, demonstration_slice).tolist(), 1))
                input_indices += np.delete(
                    offset + np.arange(len(sample.inputs)), demonstration_slice
                ).tolist()
            offset += len(sample.inputs)
        teacher.append(items)
        student_indices.append(_pad_one_based(input_indices, shape.queries.input_length))

    packer = SequencePacker(shape.surrogate_shape)
    for inputs, targets in episode.surrogate_examples:
        if not packer.add(Sample(0, type_list, inputs, targets)):
            raise ValueError(f"The demonstrations are too long for {shape.surrogate_shape}.")
    surrogate = build_row(packer.packs, shape.surrogate_shape)
    student_indices.insert(0, _pad_one_based(prompt_indices, shape.surrogate_shape.prompt_length))
    return {f"surrogate_{name}": feature for name, feature in surrogate.items()} | {
        "teacher_inputs": build_packed_sequences(teacher, shape.queries.input_length),
        "student_indices": np.concatenate(student_indices),
    }


def _pad_one_based(student_indices: Sequence[int], length: int) -> Int[np.ndarray, " length"]:
    return np.pad(np.asarray(student_indices, np.int32) + 1, (0, length - len(student_indices)))
