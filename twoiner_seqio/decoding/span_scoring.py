"""Runs the span head on any number of windows, in one static shape."""

import bisect
import functools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Float, Int

from twoiner_seqio.corpus.documents import Span
from twoiner_seqio.decoding.scheduler import Query, encode_shared_prompt
from twoiner_seqio.model.network import T5, EncodedPrompt, PackedSequences, Params
from twoiner_seqio.model.sharding import get_replicated_sharding, shard_packs
from twoiner_seqio.model.span_crf import find_candidates
from twoiner_seqio.model.span_head import Words
from twoiner_seqio.tokenization.packing import build_packed_sequences, round_up
from twoiner_seqio.tokenization.span_features import build_label_ids, build_words
from twoiner_seqio.tokenization.windows import MAX_WINDOW_TOKENS

MIN_PROBABILITY = 0.01
_PACK_LENGTH, _ACCELERATOR_PACKS = MAX_WINDOW_TOKENS + 1, 64
_Candidates = tuple[Int[Array, "l m 3"], Float[Array, "l m"]]


def find_spans(
    network: T5,
    params: Params,
    prompt: EncodedPrompt,
    label_ids: Int[Array, " p"],
    inputs: PackedSequences,
    words: Words,
) -> _Candidates:
    """Each pack's candidates in order of first word: first word, last word and label, and
    probability. The label counts from the prompt's first, and is -1 under MIN_PROBABILITY."""

    def score_words(network: T5) -> Any:
        return network.score_words(prompt, label_ids[None], network.encode(inputs, prompt), words)

    scores: Any = network.apply({"params": params}, method=score_words)
    spans, probabilities = (
        jax.lax.collapse(array[0], 1, 3) for array in find_candidates(scores, words.segments)
    )
    label_offset = label_ids[jnp.argmax(label_ids > 0)] - 1
    labels = jnp.where(probabilities >= MIN_PROBABILITY, spans[..., 2] - label_offset, -1)
    return spans.at[..., 2].set(labels), probabilities


class SpanScorer:
    """Scores queries that share one prompt."""

    def __init__(
        self,
        network: T5,
        mesh: Mesh,
        params: Params,
        prompt: Sequence[int],
        label_token_spans: Sequence[Span],
        label_offset: int = 0,
    ) -> None:
        encoded: Any = encode_shared_prompt(network, params, prompt)
        label_ids = build_label_ids(label_token_spans, label_offset, encoded.packs.tokens.size)
        self._run = functools.partial(_run_batch, network, mesh, params, encoded, label_ids)
        on_cpu = jax.default_backend() == "cpu"
        self._pack_count = mesh.shape["data"] * (1 if on_cpu else _ACCELERATOR_PACKS)
        # Each thread fills the other's pauses. Several devices need their calls in one order.
        self._thread_count = 2 if mesh.size == 1 else 1

    def predict(
        self, queries: Sequence[Query], on_prediction: Callable[[], Any] = lambda: None
    ) -> list[dict[str, np.ndarray]]:
        """Each query's `head_spans` and `head_scores`, as in `find_spans`, in order."""
        length = round_up(max([1, *(len(query.inputs) for query in queries)]), _PACK_LENGTH)
        packs, count = (
            _fill_packs([len(query.inputs) for query in queries], length),
            self._pack_count,
        )
        packs += [[]] * (-len(packs) % count)
        batches = [packs[start : start + count] for start in range(0, len(packs), count)]
        predictions: dict[int, dict[str, np.ndarray]] = {}
        with ThreadPoolExecutor(self._thread_count) as pool:
            for results in pool.map(functools.partial(self._score, queries, length), batches):
                predictions |= results
                for _ in results:
                    on_prediction()
        return [predictions[index] for index in range(len(queries))]

    def _score(
        self, queries: Sequence[Query], length: int, batch: Sequence[Sequence[int]]
    ) -> dict[int, dict[str, np.ndarray]]:
        packs = [[queries[index] for index in pack] for pack in batch]
        inputs = build_packed_sequences([[(q.inputs, 1) for q in pack] for pack in packs], length)
        words = build_words(
            [[(q.word_lengths, len(q.inputs), 1) for q in p] for p in packs], length
        )
        results = {}
        for pack, spans, scores in zip(
            batch, *jax.device_get(self._run(inputs, words)), strict=True
        ):
            spans, scores, word = spans[spans[:, 2] >= 0], scores[spans[:, 2] >= 0], 0
            for index in pack:
                word_count = len(queries[index].word_lengths)
                rows = slice(*np.searchsorted(spans[:, 0], (word, word + word_count)))
                results[index] = {
                    "head_spans": spans[rows] - (word, word, 0),
                    "head_scores": scores[rows],
                }
                word += word_count
        return results


@functools.partial(jax.jit, static_argnums=(0, 1))
def _run_batch(
    network: T5,
    mesh: Mesh,
    params: Params,
    prompt: EncodedPrompt,
    label_ids: Int[Array, " p"],
    inputs: Int[Array, "4 l n"],
    words: Int[Array, "4 l n"],
) -> _Candidates:
    packs = shard_packs((PackedSequences(*inputs[:, None]), Words(*words[:, None])), mesh)
    candidates = find_spans(network, params, prompt, label_ids, *packs)
    return jax.lax.with_sharding_constraint(candidates, get_replicated_sharding(mesh))


def _fill_packs(lengths: Sequence[int], pack_length: int) -> list[list[int]]:
    """The indices in each pack, which takes the longest sequence that fits until none does."""
    pending, packs = sorted(range(len(lengths)), key=lengths.__getitem__), list[list[int]]()
    while pending:
        packs.append([])
        remaining_tokens = pack_length
        while fitting := bisect.bisect(pending, remaining_tokens, key=lengths.__getitem__):
            packs[-1].append(pending.pop(fitting - 1))
            remaining_tokens -= lengths[packs[-1][-1]]
    return packs
