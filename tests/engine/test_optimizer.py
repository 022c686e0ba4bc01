"""The optimizer and schedule, by default and from gin; parameters that T5 lacks."""

import dataclasses

import gin
import jax
import numpy as np
import optax
import pytest
from flax import traverse_util
from harness import TINY, train

from twoiner_seqio import UserError
from twoiner_seqio.checkpoints.loading import load_params, load_sharded_params
from twoiner_seqio.checkpoints.locating import find_model
from twoiner_seqio.checkpoints.manifest import Manifest
from twoiner_seqio.config.macros import read_settings
from twoiner_seqio.config.settings import Settings
from twoiner_seqio.engine.optimizer import build_optimizer, build_schedule
from twoiner_seqio.engine.train_step import TrainStep
from twoiner_seqio.model.config import SpanHeadConfig
from twoiner_seqio.model.network import T5
from twoiner_seqio.model.sharding import build_mesh

CONSTANT = {"learning_rate": 0.01, "learning_rate_schedule": "constant"}
PARAMS = {
    "encoder": {"scale": np.full(4, 0.05, np.float32), "kernel": np.float32([1, -1, 1, -1])},
    "token_embedder": {"embedding": np.ones(4, np.float32)},
    "adapter": {"kernel": np.zeros(4, np.float32)},
}


def compute_updates(settings, gradient_sizes=(1,)):
    optimizer = build_optimizer(settings, 10)
    state = optimizer.init(PARAMS)
    for size in gradient_sizes:
        gradient = jax.tree.map(lambda x, size=size: np.full_like(x, size), PARAMS)
        gradient["token_embedder"]["embedding"] *= 0  # It is frozen.
        updates, state = optimizer.update(gradient, state, PARAMS)
    return {name: float(x[0]) for name, x in traverse_util.flatten_dict(updates, sep="/").items()}


@pytest.mark.parametrize("scaled", [True, False])
def test_only_a_backbone_tensors_rate_follows_its_size(scaled):
    assert compute_updates(Settings(scale_learning_rate=scaled, **CONSTANT)) == pytest.approx(
        {
            "encoder/scale": -0.005 if scaled else -0.01,
            "encoder/kernel": -0.1 if scaled else -0.01,
            "token_embedder/embedding": 0,
            "adapter/kernel": -0.01,
        },
        rel=1e-4,
    )


def test_a_large_first_gradient_does_not_slow_the_later_steps():
    updates = compute_updates(Settings(**CONSTANT), (100, 1, 1))
    assert updates["adapter/kernel"] == pytest.approx(-0.01, rel=1e-3)


@pytest.mark.parametrize(
    ("bindings", "expected"),
    [
        ([], {0: 1 / 6, 5: 1, 62: 0.4, 100: 0}),
        (["LEARNING_RATE_SCHEDULE = 'constant'"], {0: 1, 99: 1}),
        (["LEARNING_RATE_SCHEDULE = 'constant'", "WARMUP_STEPS = 3"], {0: 0.25, 3: 1, 99: 1}),
        (
            [
                "LEARNING_RATE_SCHEDULE = @optax.cosine_decay_schedule()",
                "optax.cosine_decay_schedule.init_value = 2",
                "optax.cosine_decay_schedule.decay_steps = 100",
            ],
            {0: 2, 50: 1, 100: 0},
        ),
    ],
)
def test_schedule_values(bindings, expected):
    gin.parse_config(["LEARNING_RATE = 1.0", *bindings])
    schedule = build_schedule(read_settings(), 100)
    assert {step: float(schedule(step)) for step in expected} == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("bindings", "update"),
    [
        (["OPTIMIZER = @optax.sgd"], -0.01),
        (["OPTIMIZER = @optax.sgd()", "optax.sgd.learning_rate = 0.5"], -0.5),
        (["OPTIMIZER = [@optax.clip(), @optax.sgd]", "optax.clip.max_delta = 0.1"], -0.001),
        (["OPTIMIZER = @optax.adamw", "optax.adamw.weight_decay = 0.5"], -0.015),
    ],
)
def test_gin_binds_the_optimizer_and_frozen_tables_stay(bindings, update):
    gin.parse_config([*(f"{name.upper()} = {v!r}" for name, v in CONSTANT.items()), *bindings])
    updates = compute_updates(read_settings())
    assert updates["encoder/kernel"] == pytest.approx(update, rel=1e-4)
    assert updates["token_embedder/embedding"] == 0


@pytest.mark.parametrize(
    ("binding", "message"),
    [
        ("OPTIMIZER = 'adam'", "must be a gin reference"),
        ("OPTIMIZER = @optax.sgd()", "OPTIMIZER cannot be built.*learning_rate"),
        ("OPTIMIZER = @optax.clip", "OPTIMIZER cannot be built"),
        ("LEARNING_RATE_SCHEDULE = @optax.cosine_decay_schedule", "must map a step to a rate"),
    ],
)
def test_a_wrong_binding_is_explained(binding, message):
    gin.parse_config(binding)
    with pytest.raises(UserError, match=message):
        build_optimizer(read_settings(), 10)


def test_a_bound_optimizer_trains_and_its_arguments_are_checked_on_resuming(
    shallow_macros, tmp_path
):
    macros = shallow_macros | {
        "MODEL_DIR": str(tmp_path),
        "TRAIN_STEPS": 2,
        "EVALUATOR_NUM_EXAMPLES": 1,
    }
    gin.parse_config([f"{name} = {value!r}" for name, value in macros.items()])
    gin.parse_config(["OPTIMIZER = @optax.adafactor", "optax.adafactor.min_dim_size_to_factor = 8"])
    train(read_settings())
    assert Manifest.read(tmp_path).experiment["optimizer"] == "adafactor(min_dim_size_to_factor=8)…"
    gin.parse_config("optax.adafactor.decay_rate = 0.5")
    with pytest.raises(UserError, match=r"OPTIMIZER was .* now 'adafactor\(decay_rate=0.5, min"):
        train(read_settings())


def test_vocabulary_tables_are_frozen_and_all_else_is_trained(tiny_run, tiny_backbone):
    before, after = (
        traverse_util.flatten_dict(load_params(find_model(model), TINY), sep="/")
        for model in (tiny_backbone, tiny_run)
    )
    unchanged = {name for name in before if np.array_equal(before[name], after[name])}
    assert unchanged == {"token_embedder/embedding", "decoder/logits_dense/kernel"}


def test_a_network_can_add_parameters_to_a_checkpoints(tiny_backbone):
    network = T5(dataclasses.replace(TINY, span_head=SpanHeadConfig(label_count=3)))
    files = find_model(tiny_backbone)
    step = TrainStep(network, optax.adam(0.1), build_mesh(TINY), Settings(shard_parameters=True))
    params = dict(load_sharded_params(files, network, step.shardings.params))
    assert step.shardings.optimizer[0].mu["span_head"]["projections"].is_fully_replicated
    np.testing.assert_array_equal(*params.pop("span_head")["projections"])
    jax.tree.map(np.testing.assert_array_equal, params, load_params(files, TINY))
