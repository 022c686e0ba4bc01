"""T5X's loss macros, against PyTorch and, where it is installed, T5X."""

import numpy as np
import pytest
import torch

from twoiner_seqio.config.settings import LossSettings
from twoiner_seqio.losses.cross_entropy import compute_cross_entropy, compute_normalizer
from twoiner_seqio.tokenization.packing import build_packed_sequences

SEQUENCES = [[[3, 4, 1], [5, 1]], [[6, 2, 2, 1]]]
TARGETS = build_packed_sequences([[(tokens, 1) for tokens in pack] for pack in SEQUENCES], 6)
LOGITS = np.random.default_rng(0).standard_normal((2, 6, 7), np.float32)
FACTORS = ["NUM_REAL_TARGET_TOKENS", "NUM_TOTAL_TARGET_TOKENS", "AVERAGE_PER_SEQUENCE", 5.0, None]


def compute_loss(**fields):
    settings, batch = LossSettings(**fields), {"targets": TARGETS[None]}
    losses = compute_cross_entropy(LOGITS[None], batch, settings)
    return float(losses.sum() / compute_normalizer(batch, settings))


@pytest.mark.parametrize("factor", FACTORS)
def test_loss_is_the_divergence_from_smoothed_targets_plus_z_loss(factor):
    logits, targets = torch.tensor(LOGITS), torch.tensor(TARGETS[0]).long()
    smoothed = torch.full_like(logits, 0.1 / 6).scatter(-1, targets[..., None], 0.9)
    losses = torch.nn.functional.kl_div(logits.log_softmax(-1), smoothed, reduction="none").sum(-1)
    losses += 0.01 * logits.logsumexp(-1) ** 2
    sequences = [losses[0, :3], losses[0, 3:5], losses[1, :4]]
    total = float(torch.cat(sequences).sum())
    per_sequence = np.mean([float(sequence.mean()) for sequence in sequences])
    expected = dict(
        zip(FACTORS, [total / 9, total / 12, per_sequence, total / 5, total], strict=True)
    )
    actual = compute_loss(z_loss=0.01, label_smoothing=0.1, loss_normalizing_factor=factor)
    assert actual == pytest.approx(expected[factor], rel=1e-5)


@pytest.mark.parametrize("factor", FACTORS)
def test_loss_equals_that_of_t5x(factor):
    losses = pytest.importorskip("t5x.losses", reason="upstream T5X is not installed")
    tokens, positions, segments, _ = TARGETS
    batch = {
        "decoder_target_tokens": tokens,
        "decoder_positions": positions,
        "decoder_segment_ids": segments,
        "decoder_loss_weights": np.float32(segments > 0),
    }
    normalizer, weights = losses.get_loss_normalizing_factor_and_weights(factor, batch)
    expected, *_ = losses.compute_weighted_cross_entropy(
        LOGITS, tokens, weights, 0.1, 0.01, normalizer
    )
    actual = compute_loss(z_loss=0.01, label_smoothing=0.1, loss_normalizing_factor=factor)
    assert actual == pytest.approx(float(expected), rel=1e-5)
