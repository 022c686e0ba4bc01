"""The expected calibration error."""

import pytest

from twoiner_seqio.corpus.documents import Entity
from twoiner_seqio.scoring.metrics import compute_calibration_error


def test_each_bins_gap_is_weighted_by_its_entities():
    predicted = [Entity(((n, n + 1),), "A", s) for n, s in enumerate([0.5, 0.5, 0.9, 1.0])]
    # The bin of 0.5 has a precision of 0.5, and so has the bin whose mean score is 0.95.
    assert compute_calibration_error([(predicted[::2], predicted)]) == pytest.approx(45 / 2)
    assert compute_calibration_error([(predicted, [])]) == 0
