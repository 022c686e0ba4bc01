"""Counts the floating-point operations that a job needs, and finds how many a device can do.

Only matmuls count. Padding, wrong draft tokens and recomputation do not.
"""

import time
from collections.abc import Mapping

import numpy as np

from twoiner_seqio.model.config import T5Config


def forward_operations(config: T5Config, prompt: int, inputs: int, targets: int) -> float:
    """For one sample of so many tokens whose prompt is already encoded, short of its logits."""
    joined = config.num_heads * config.head_dim
    projection = config.emb_dim * joined
    mlp = (len(config.mlp_activations) + 1) * config.emb_dim * config.mlp_dim
    read = prompt + inputs
    encoder = inputs * (4 * projection + mlp + 2 * joined * read)
    decoder = targets * (6 * projection + mlp + joined * (2 * read + targets))
    decoder += inputs * 2 * projection
    return 2.0 * (config.num_encoder_layers * encoder + config.num_decoder_layers * decoder)


def training_operations(config: T5Config, rows: Mapping[str, np.ndarray]) -> float:
    """For a step on packed rows. The backward pass costs two forward ones; frozen tables, one."""
    layers = 0.0
    for row, (inputs, targets) in enumerate(zip(rows["inputs"], rows["targets"], strict=True)):
        prompts = rows["prompts"][row, 2] if "prompts" in rows else np.zeros(0, int)
        lengths = np.bincount(prompts.ravel(), minlength=inputs[3].max() + 1)
        layers += sum(forward_operations(config, 0, length, 0) for length in lengths[1:])
        for segments, token_ids, generated in zip(inputs[2], inputs[3], targets[2], strict=True):
            for segment in range(1, segments.max() + 1):
                selected = segments == segment
                sizes = (
                    lengths[token_ids[selected][0]],
                    selected.sum(),
                    (generated == segment).sum(),
                )
                layers += forward_operations(config, *map(int, sizes))
    logits = 2.0 * config.emb_dim * config.vocab_size * (rows["targets"][:, 2] > 0).sum()
    return float(3 * layers + 2 * logits)


def peak() -> dict[str, float]:
    """The best rate of a lone matrix product, in the type that twoiner would choose."""
    import jax

    from twoiner_seqio.model.matmul import get_fastest_dtype, project

    dtype, best = get_fastest_dtype(), 0.0
    multiply = jax.jit(project, static_argnums=2)
    for size in (1024, 2048) if jax.default_backend() == "cpu" else (4096, 8192):
        matrix = jax.random.normal(jax.random.key(0), (size, size), dtype)
        for _ in range(20):
            start = time.perf_counter()
            multiply(matrix, matrix, dtype).block_until_ready()
            best = max(best, 2 * size**3 / (time.perf_counter() - start))
    return {"flops": best}
