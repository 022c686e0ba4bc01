"""The semi-Markov CRF, against an enumeration of every segmentation."""

import collections
import itertools

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from twoiner_seqio.model.span_crf import (
    compute_log_marginals,
    compute_negative_log_likelihood,
    find_candidates,
)
from twoiner_seqio.model.span_head import IMPOSSIBLE, WordScores
from twoiner_seqio.tokenization.span_features import (
    SpanAnnotation,
    build_word_tags,
    split_flat_sequences,
)

SEGMENTS = np.array([[[1, 1, 1, 1, 2, 2, 2, 0]]])
SENTENCES, LABEL_COUNT = [(0, 4), (4, 7)], 2


def build_scores(seed):
    inside, start, end = 2 * np.random.default_rng(seed).normal(size=(3, 1, 1, 8, 1, LABEL_COUNT))
    start[:, :, 7] = end[:, :, 7] = IMPOSSIBLE
    return WordScores(*np.float32([inside, start, end]))


def list_segmentations(start, end):
    if start == end:
        return [()]
    segmentations = list_segmentations(start + 1, end)
    for last, label in itertools.product(range(start, end), range(LABEL_COUNT)):
        segmentations += [((start, last, label), *s) for s in list_segmentations(last + 1, end)]
    return segmentations


def compute_probabilities(scores, sentence):
    inside, start, end = (np.float64(array[0, 0, :, 0]) for array in scores)
    weights = {
        spans: np.exp(
            sum(start[i, y] + inside[i : j + 1, y].sum() + end[j, y] for i, j, y in spans)
        )
        for spans in list_segmentations(*sentence)
    }
    return {spans: weight / sum(weights.values()) for spans, weight in weights.items()}


@pytest.mark.parametrize("seed", range(3))
def test_marginals_and_likelihood_equal_those_of_the_enumeration(seed):
    scores, expected = build_scores(seed), np.zeros((8, 8, LABEL_COUNT))
    first, second = (compute_probabilities(scores, sentence) for sentence in SENTENCES)
    for spans, probability in [*first.items(), *second.items()]:
        for span in spans:
            expected[span] += probability
    actual = np.exp(jax.jit(compute_log_marginals)(scores, SEGMENTS)[0, 0])
    np.testing.assert_allclose(actual, expected, atol=1e-5)

    annotations = (
        SpanAnnotation([1] * 4, [(0, 1, 1), (3, 3, 0)]),
        SpanAnnotation([1] * 3, [(0, 2, 0)]),
    )
    tags = build_word_tags([[(annotation, 0) for annotation in annotations]], 8, 1)[:, None]
    likelihood = first[(0, 1, 1), (3, 3, 0)] * second[(4, 6, 0),]
    loss = jax.jit(compute_negative_log_likelihood)(scores, SEGMENTS, tags)
    assert loss.item() == pytest.approx(-np.log(likelihood), abs=1e-4)


def test_a_span_may_be_as_long_as_a_window():
    inside, start, end = np.full((3, 1, 1, 127, 1, 1), -20, np.float32)
    inside[:], start[0, 0, 0], end[0, 0, -1] = 0.5, 0, 0
    spans, probabilities = jax.jit(find_candidates)(
        WordScores(inside, start, end), np.ones((1, 1, 127), np.int32)
    )
    assert spans[0, 0, 0, 0].tolist() == [0, 126, 0]
    assert probabilities[0, 0, 0, 0] == pytest.approx(1, abs=1e-3)


@given(st.sets(st.tuples(st.integers(0, 9), st.integers(0, 4)), max_size=8))
def test_flat_sequences_hold_every_span_without_overlap(starts_and_widths):
    spans = {(start, start + width, 0) for start, width in starts_and_widths}
    sequences = split_flat_sequences(spans)
    assert {*itertools.chain(*sequences)} == spans
    for sequence in sequences:
        words = collections.Counter(
            w for first, last, _ in sequence for w in range(first, last + 1)
        )
        assert set(words.values()) <= {1}


def test_a_span_that_nests_with_nothing_is_in_every_sequence():
    outer, inner, single = (0, 3, 0), (1, 1, 1), (5, 6, 0)
    sequences = split_flat_sequences([outer, inner, single])
    assert [*map(set, sequences)] == [{outer, single}, {inner, single}]
