"""Lowers the accelerators' branches for CUDA and TPU. Nothing here runs on one."""

import dataclasses
import re

import jax
import numpy as np
import optax
import pytest
from harness import TINY

from twoiner_seqio.config.settings import Settings
from twoiner_seqio.corpus.documents import SpanConstraints
from twoiner_seqio.decoding import compiled
from twoiner_seqio.decoding.search import Context, Search
from twoiner_seqio.decoding.shapes import choose_shape
from twoiner_seqio.engine.train_step import TrainStep
from twoiner_seqio.model.config import SpanHeadConfig
from twoiner_seqio.model.layers import RuntimeConfig
from twoiner_seqio.model.network import T5, PackedSequences
from twoiner_seqio.model.parameters import get_param_shapes
from twoiner_seqio.model.sharding import build_mesh
from twoiner_seqio.tokenization.copy_table import build_trie
from twoiner_seqio.tokenization.packing import RowShape

# No other test has this network, so none gets these traces from JAX's cache.
NETWORK = T5(
    dataclasses.replace(TINY, mlp_dim=48, span_head=SpanHeadConfig(3)), RuntimeConfig("bfloat16")
)


@pytest.fixture(autouse=True)
def accelerator(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")


def integers(*shape):
    return jax.ShapeDtypeStruct(shape, np.int32)


def lowered(function, *arguments):
    return function.trace(*arguments).lower(lowering_platforms=("cuda", "tpu")).as_text()


def search_programs(network):
    """The slots' shapes, and the programs that fill and run them."""
    mesh, search = build_mesh(network.config), Search(network, SpanConstraints())
    search, shape = choose_shape(search, mesh, 32, 5000, None)
    prompt = PackedSequences(*[integers(1, 1, 64)] * 4)
    params = compiled.round_kernels.eval_shape(network.runtime.dtype, get_param_shapes(network))
    encoded = compiled.encode_prompt.eval_shape(network, params, prompt)
    context = Context(params, encoded, build_trie([(5, 6), (5, 7)]))
    fixed = search, mesh, shape, context
    slots = compiled.build_empty_slots.eval_shape(*fixed)
    prefill_size = compiled.PrefillBatch(
        integers(4, shape.packs, shape.pack_length),
        *[integers(shape.prefill_size)] * 4,
        integers(shape.prefill_size, shape.copy_table_length, 3),
    )
    prefill_slots = lowered(compiled.prefill_slots, *fixed, slots, prefill_size)
    return slots, prefill_slots, lowered(compiled.run_search, *fixed, slots, 1)


def training_program(network):
    step = TrainStep(network, optax.adam(0.1), build_mesh(network.config), Settings())
    shapes = RowShape(4, 16, 2, 24, 20, span_depth=1).feature_shapes()
    batch = {name: integers(1, 1, *shape) for name, shape in shapes.items()}
    return lowered(step.compiled, step.state_shapes, batch, 0)


def test_the_search_loops_on_the_device_with_a_bfloat16_cache():
    slots, prefill_slots, run = search_programs(NETWORK)
    assert {x.dtype.name for x in jax.tree.leaves((slots.memory, slots.cache))} == {"bfloat16"}
    assert "stablehlo.scatter" in prefill_slots
    assert "stablehlo.while" in run
    assert "callback" not in run


def test_training_multiplies_in_bfloat16():
    program = training_program(NETWORK)
    operands = re.findall(r"dot_general.*: \(tensor<\S*x(\w+)>, tensor<\S*x(\w+)>\)", program)
    assert operands.count(("bf16", "bf16")) > 0.7 * len(operands)


def test_float32_matmuls_keep_all_their_bits():
    network = T5(NETWORK.config, RuntimeConfig("float32"))
    for program in (*search_programs(network)[1:], training_program(network)):
        matmuls = re.findall(r"dot_general.*", program)
        assert matmuls and all("[HIGHEST, HIGHEST]" in product for product in matmuls)
