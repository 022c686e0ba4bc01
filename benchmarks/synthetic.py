"""Twoiner beside Transformers on random weights and tokens, for an accelerator.

    python -m benchmarks.synthetic [--size large] [--batch-size 64] [--sentences 4096]

It needs no TensorFlow, data or download. Lengths are MIT Restaurant's, and targets have 17 tokens.
"""

import argparse
import itertools
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks import arithmetic
from benchmarks.measuring import measure
from benchmarks.training import time_steps, time_twoiner, transformers_step
from twoiner_seqio.model.config import T5Config

_SIZES = {"tiny": (32, 2, 64, 1), "small": (512, 8, 2048, 6), "large": (1024, 16, 4096, 24)}
# Tokens of each task's prompt, input and target, the main task first.
_TASKS = ((376, 14, 17), (12, 14, 16), (48, 22, 17), (16, 14, 20))
_ROW_SENTENCES, _LABEL_SUFFIX_TOKENS = 8, 6


def twoiner_extraction(size: str, sentences: int) -> dict[str, float]:
    from twoiner_seqio.corpus.documents import SpanConstraints
    from twoiner_seqio.decoding.compiled import round_kernels
    from twoiner_seqio.decoding.scheduler import Query, Scheduler
    from twoiner_seqio.decoding.search import Search
    from twoiner_seqio.tokenization.copy_table import CONTINUES, ENDS_WORD, OPENS

    network, mesh, params = _network(size)
    # With all logits equal, the search copies the whole copy table and types it: a fixed length.
    params["decoder"]["decoder_norm"]["scale"] *= 0
    prompt, inputs, target = _TASKS[0]
    copied = target - _LABEL_SUFFIX_TOKENS - 1
    copy_table = np.array(
        [(10 + n, n // 2, ENDS_WORD if n % 2 else OPENS | CONTINUES) for n in range(copied)], "i"
    )
    label_suffix = tuple(range(100, 100 + _LABEL_SUFFIX_TOKENS))
    search = Search(network, SpanConstraints())
    scheduler = Scheduler(
        search,
        mesh,
        round_kernels(search.network.runtime.dtype, params),
        _tokens(prompt),
        [label_suffix],
    )
    queries = [Query(_tokens(inputs), copy_table) for _ in range(sentences)]
    if {np.count_nonzero(predictions.tokens) for predictions in scheduler.predict(queries)} != {
        target
    }:
        raise RuntimeError("The predictions do not have the length that the baseline's are given.")
    rate = sentences / _seconds(lambda: scheduler.predict(queries))
    return {"rate": rate, "flops": rate * arithmetic.forward_operations(_config(size), *_TASKS[0])}


def twoiner_training(size: str, batch_size: int) -> dict[str, float]:
    from twoiner_seqio.config.settings import Settings
    from twoiner_seqio.engine.optimizer import build_optimizer
    from twoiner_seqio.engine.train_step import TrainStep
    from twoiner_seqio.tokenization.packing import Sample, fit_row_shape, pack_rows

    network, mesh, params = _network(size)
    sentence = [Sample(task, *map(_tokens, lengths)) for task, lengths in enumerate(_TASKS)]
    samples = sentence * _ROW_SENTENCES
    shape = fit_row_shape([sentence], len(samples), sum(len(s.prompt) for s in sentence))
    [row] = pack_rows(samples, shape)
    rows = {name: np.stack([row[name]] * (batch_size // _ROW_SENTENCES)) for name in row}
    train = TrainStep(network, build_optimizer(Settings(), 100), mesh, Settings())
    return time_twoiner(train, network.config, params, itertools.repeat(rows), len(_TASKS))


def transformers_extraction(size: str, sentences: int) -> dict[str, float]:
    import torch

    network = _build_transformers_model(size).to(torch.bfloat16).eval()
    prompt, inputs, target = _TASKS[0]
    count = min(sentences, 8 if network.device.type == "cpu" else 256)
    tokens = torch.tensor([_tokens(prompt + inputs)] * count, device=network.device)

    def generate() -> Any:
        return network.generate(tokens, min_new_tokens=target, max_new_tokens=target).tolist()

    generate()
    return {"rate": count / _seconds(generate)}


def transformers_training(size: str, batch_size: int) -> dict[str, float]:
    train = transformers_step(_build_transformers_model(size))
    # More sentences in one pass would not fit in a GPU's memory.
    parts = [min(32, batch_size - start) for start in range(0, batch_size, 32)]
    batches = [[(_tokens(p + i), _tokens(a))] * count for p, i, a in _TASKS for count in parts]
    train(batches)
    return {"rate": batch_size / time_steps(lambda: train(batches))[0]}


def _config(size: str) -> T5Config:
    width, heads, hidden, layers = _SIZES[size]
    return T5Config(
        vocab_size=32128,
        emb_dim=width,
        num_heads=heads,
        head_dim=width // heads,
        mlp_dim=hidden,
        num_encoder_layers=layers,
        num_decoder_layers=layers,
        mlp_activations=("relu",),
        logits_via_embedding=True,
    )


def _network(size: str) -> tuple[Any, Any, Any]:
    """On one device, as the baseline is."""
    import jax

    from twoiner_seqio.model.layers import RuntimeConfig
    from twoiner_seqio.model.matmul import get_fastest_dtype
    from twoiner_seqio.model.network import T5
    from twoiner_seqio.model.parameters import get_param_shapes
    from twoiner_seqio.model.sharding import build_mesh, build_param_shardings, put_on_mesh

    config, rng = _config(size), np.random.default_rng(0)
    mesh = build_mesh(config, devices=jax.devices()[:1])
    params = jax.tree.map(
        lambda like: 0.02 * rng.standard_normal(like.shape, np.float32),
        get_param_shapes(T5(config)),
    )
    network = T5(config, RuntimeConfig(get_fastest_dtype(), dropout_rate=0.1))
    return network, mesh, put_on_mesh(params, build_param_shardings(network, mesh))


def _build_transformers_model(size: str) -> Any:
    import torch
    import transformers

    width, heads, hidden, layers = _SIZES[size]
    config = transformers.T5Config(
        d_model=width,
        d_kv=width // heads,
        d_ff=hidden,
        num_layers=layers,
        num_heads=heads,
        decoder_start_token_id=0,
    )
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        return transformers.T5ForConditionalGeneration(config)


def _tokens(count: int) -> list[int]:
    return list(range(200, 200 + count))


def _seconds(work: Callable[[], Any]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", choices=_SIZES, default="large", help="T5 1.0's shape")
    parser.add_argument("--batch-size", type=int, default=64, help="a multiple of 8")
    parser.add_argument("--sentences", type=int, default=4096, help="to extract from")
    options = parser.parse_args()
    peak = measure("arithmetic.peak")["flops"]
    for job, count in (("extraction", options.sentences), ("training", options.batch_size)):
        result = measure(f"synthetic.twoiner_{job}", options.size, count)
        baseline = measure(f"synthetic.transformers_{job}", options.size, count)["rate"]
        rate, utilization = result["rate"], result["flops"] / peak
        print(
            f"{job}: {rate:.1f} sentences a second, {rate / baseline:.1f} times Transformers' "
            f"{baseline:.1f}, at {utilization:.0%} of {peak / 1e9:.0f} GFLOP/s"
        )
