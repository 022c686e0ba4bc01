"""Keeps the search's slots full: each finished slot is refilled with a pending sentence."""

import collections
import functools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Bool, Int

from twoiner_seqio.decoding import compiled
from twoiner_seqio.decoding.search import Context, Search
from twoiner_seqio.decoding.shapes import Shape, choose_shape, get_slot_size
from twoiner_seqio.model.network import T5, EncodedPrompt, PackedSequences, Params
from twoiner_seqio.model.sharding import get_replicated_sharding
from twoiner_seqio.tokenization.copy_table import build_trie, get_max_target_length
from twoiner_seqio.tokenization.packing import build_packed_sequences, round_up
from twoiner_seqio.tokenization.vocabulary import Tokens


class Query(NamedTuple):
    inputs: Sequence[int]
    copy_table: Int[np.ndarray, "n 3"]
    word_lengths: Sequence[int] = ()


class Prediction(NamedTuple):
    tokens: Int[np.ndarray, " t"]
    aux: dict[str, Any]


PROMPT_MULTIPLE = 32
_Queue = collections.deque[tuple[int, Query]]


def encode_shared_prompt(
    network: T5, params: Params, prompt: Sequence[int], multiple: int = PROMPT_MULTIPLE
) -> EncodedPrompt | None:
    length = round_up(len(prompt), multiple)
    fields = build_packed_sequences([[(prompt, 0)]], length, are_prompts=True)[:, None]
    return compiled.encode_prompt(network, params, PackedSequences(*fields)) if length else None


class Scheduler:
    """Decodes any number of queries that share one prompt."""

    def __init__(
        self,
        search: Search,
        mesh: Mesh,
        params: Params,
        prompt: Sequence[int],
        label_suffixes: Sequence[Tokens],
        prompt_multiple: int = PROMPT_MULTIPLE,
    ) -> None:
        """`params` should have been through `compiled.round_kernels`, for speed."""
        self._search, self._mesh, self._label_suffixes = search, mesh, label_suffixes
        encoded = encode_shared_prompt(search.network, params, prompt, prompt_multiple)
        trie = jax.device_put(build_trie(label_suffixes), get_replicated_sharding(mesh))
        self._context = Context(params, encoded, trie)

    def predict(
        self, queries: Sequence[Query], on_prediction: Callable[[], Any] = lambda: None
    ) -> list[Prediction]:
        """One prediction for each query, in order. One that outgrows its slot gets a larger
        slot."""
        shared = self._context.prompt is not None
        by_size = collections.defaultdict(list)
        for query_index, query in enumerate(queries):
            # Under full attention the prompt is part of the input, and the copy table measures the
            # rest.
            by_size[get_slot_size(max(len(query.copy_table), len(query.inputs) * shared))].append(
                query_index
            )
        predictions: dict[int, Prediction] = {}

        def run_queries(search: Search, shape: Shape, pending: _Queue) -> None:
            for query_index, prediction in self._fill_slots(search, shape, pending):
                limit = get_max_target_length(
                    len(queries[query_index].copy_table), self._label_suffixes
                )
                if prediction.aux["truncated"] and shape.target_length < limit:
                    by_size[2 * shape.copy_table_length].append(query_index)
                else:
                    predictions[query_index] = prediction
                    on_prediction()

        while by_size:
            size = min(by_size)
            # The longest go first, so that few slots stand idle at the end.
            query_indices = sorted(
                by_size.pop(size), key=lambda n: (-len(queries[n].copy_table), n)
            )
            group = [(query_index, queries[query_index]) for query_index in query_indices]
            length = None if shared else max(len(query.inputs) for _, query in group)
            search, shape = choose_shape(self._search, self._mesh, size, len(group), length)
            one_cpu = jax.default_backend() == "cpu" and self._mesh.size == 1
            if one_cpu and len(group) >= 4 * shape.slots:
                _run_in_two_threads(functools.partial(run_queries, search, shape), group)
            else:
                run_queries(search, shape, collections.deque(group))
        return [predictions[query_index] for query_index in range(len(queries))]

    def _fill_slots(
        self, search: Search, shape: Shape, pending: _Queue
    ) -> Iterator[tuple[int, Prediction]]:
        static_arguments = search, self._mesh, shape, self._context
        slots = compiled.build_empty_slots(*static_arguments)
        query_index_by_slot: dict[int, int] = {}
        while pending or query_index_by_slot:
            packs = _take_queries(pending, shape)
            required_slots = sum(map(len, packs)) or shape.slots
            if shape.slots - len(query_index_by_slot) < required_slots:
                slots, outputs = compiled.run_search(*static_arguments, slots, required_slots)
                yield from _collect_finished(query_index_by_slot, *jax.device_get(outputs))
            if any(packs):
                slots = compiled.prefill_slots(
                    *static_arguments, slots, _assign_slots(packs, query_index_by_slot, shape)
                )


def _run_in_two_threads(
    run_queries: Callable[[_Queue], None], group: Sequence[tuple[int, Query]]
) -> None:
    """Each fills the other's pauses. The halves are fixed, so that timing changes no prediction."""
    first_half, second_half = collections.deque(group[::2]), collections.deque(group[1::2])
    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(run_queries, second_half)
        try:
            run_queries(first_half)
            other.result()
        finally:
            second_half.clear()  # Else Ctrl-C would wait for that half.


def _take_queries(pending: _Queue, shape: Shape) -> list[_Queue]:
    """As many queries as one encoder pass holds, by pack. The shortest fill the gaps."""
    packs: list[_Queue] = [collections.deque() for _ in range(shape.packs)]
    for pack in packs:
        remaining_tokens = shape.pack_length
        for end, pop in ((0, pending.popleft), (-1, pending.pop)):
            while pending and len(pending[end][1].inputs) <= remaining_tokens:
                if sum(map(len, packs)) == shape.prefill_size:
                    return packs
                pack.append(pop())
                remaining_tokens -= len(pack[-1][1].inputs)
    return packs


def _assign_slots(
    packs: Sequence[_Queue], query_index_by_slot: dict[int, int], shape: Shape
) -> compiled.PrefillBatch:
    """Gives each query a free slot, and notes it in `query_index_by_slot`."""
    free = (slot for slot in range(shape.slots) if slot not in query_index_by_slot)
    locations = np.tile(np.array([shape.slots, 0, 0, 0], np.int32), (shape.prefill_size, 1))
    copy_table = np.zeros((shape.prefill_size, shape.copy_table_length, 3), np.int32)
    index = 0
    for pack, queries in enumerate(packs):
        start = 0
        for (query_index, query), slot in zip(queries, free, strict=False):
            query_index_by_slot[slot] = query_index
            locations[index] = slot, pack, start, len(query.inputs)
            copy_table[index, : len(query.copy_table)] = query.copy_table
            index, start = index + 1, start + len(query.inputs)
    packed = build_packed_sequences(
        [[(q.inputs, 1) for _, q in pack] for pack in packs], shape.pack_length
    )
    return compiled.PrefillBatch(*jax.tree.leaves((packed, *locations.T, copy_table)))


def _collect_finished(
    query_index_by_slot: dict[int, int], done: Bool[np.ndarray, " b"], predictions: Any
) -> Iterator[tuple[int, Prediction]]:
    """Frees the slots that are done."""
    tokens, aux = predictions
    for slot in [slot for slot in query_index_by_slot if done[slot]]:
        entity_count = np.count_nonzero(aux["labels"][slot] >= 0) if "labels" in aux else 0
        slot_aux = {
            name: v[slot, :entity_count].copy() if v.ndim > 1 else v[slot]
            for name, v in aux.items()
        }
        yield query_index_by_slot.pop(slot), Prediction(tokens[slot].copy(), slot_aux)
