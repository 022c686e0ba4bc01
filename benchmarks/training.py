"""Steps of four-task training on 8 sentences, by twoiner and by its baselines, once each has warmed
up.

All use Adam, dropout and frozen vocabulary tables. The baselines read the paper's prompt.
"""

import itertools
import random
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from benchmarks import arithmetic
from benchmarks.models import Model
from twoiner_seqio.config.settings import Settings
from twoiner_seqio.model.config import T5Config

if TYPE_CHECKING:
    from twoiner_seqio.engine.experiments.base import Experiment
    from twoiner_seqio.engine.train_step import TrainStep

Pairs = Sequence[tuple[Sequence[int], Sequence[int]]]  # Each sample's inputs and targets.
_SECONDS = 12


def time_steps(step: Callable[[], Any]) -> tuple[float, list[Any]]:
    """The seconds that a step takes on average, and what each returned."""
    start, results = time.perf_counter(), []
    while (seconds := time.perf_counter() - start) < _SECONDS:
        results.append(step())
    return seconds / len(results), results


def twoiner(name: str) -> dict[str, float]:
    from twoiner_seqio.engine.optimizer import build_optimizer
    from twoiner_seqio.engine.train_step import TrainStep
    from twoiner_seqio.engine.training import build_training_batches
    from twoiner_seqio.model.sharding import build_mesh

    experiment = _experiment(name)
    config, batches = experiment.config, build_training_batches(experiment)
    optimizer = build_optimizer(experiment.settings, experiment.train_steps)
    train = TrainStep(experiment.network, optimizer, build_mesh(config), experiment.settings)
    params = experiment.load_params(train.shardings.params)
    return time_twoiner(train, config, params, batches, len(experiment.task_rates))


def time_twoiner(
    train: "TrainStep", config: T5Config, params: Any, batches: Iterator[Any], tasks: int
) -> dict[str, float]:
    import jax

    state = train.initialize_state(params)

    def step() -> Any:
        nonlocal state
        rows = next(batches)
        state, _ = jax.block_until_ready(train(state, rows, 1))
        return rows

    for _ in range(2):  # The first compiles, and the second settles the heap.
        step()
    seconds, taken = time_steps(step)
    sentences = sum(rows["inputs"][:, 2].max(-1).sum() for rows in taken) / tasks
    operations = sum(arithmetic.training_operations(config, rows) for rows in taken)
    total = seconds * len(taken)
    return {"rate": float(sentences) / total, "flops": operations / total}


def transformers(name: str) -> dict[str, float]:
    import transformers

    network_class = transformers.T5ForConditionalGeneration
    experiment, rng = _experiment(name), random.Random(0)
    data, size = experiment.default_member.data, experiment.settings.batch_size
    train = transformers_step(network_class.from_pretrained(str(experiment.files.weights)))

    def batches(sentences: int) -> list[Pairs]:
        windows = rng.sample(data.get_windows("train"), sentences)
        samples = (
            [data.sample_builder.build_sample(w, task.spec) for w in windows]
            for task in experiment.task_rates
        )
        return [
            [(q.segment.tokens, target.tokens) for q, target in selected] for selected in samples
        ]

    train(batches(1))
    return {"rate": size / time_steps(lambda: train(batches(size)))[0]}


def transformers_step(network: Any) -> Callable[[list[Pairs]], float]:
    """One update from a batch for each task, so that short tasks are not padded to the longest."""
    import torch

    network.to(torch.bfloat16).train()
    network.shared.requires_grad_(False)
    network.lm_head.requires_grad_(False)
    trained = [weights for weights in network.parameters() if weights.requires_grad]
    optimizer = torch.optim.Adam(trained, 5e-4, fused=True)

    def pad(sequences: Sequence[Sequence[int]], filler: int) -> Any:
        rows = [torch.tensor(sequence) for sequence in sequences]
        return torch.nn.utils.rnn.pad_sequence(rows, True, filler).to(network.device)

    def step(batches: list[Pairs]) -> float:
        for pairs in batches:
            inputs, targets = zip(*pairs, strict=True)
            tokens = pad(inputs, 0)
            loss = network(tokens, attention_mask=tokens > 0, labels=pad(targets, -100)).loss
            loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    return step


def t5x(name: str) -> dict[str, float]:
    """T5X's own network and loss in float32, on SeqIO's packing, in a bare loop."""
    import jax
    import numpy as np
    import optax
    import seqio
    from t5x import models
    from t5x.examples.t5 import network

    from twoiner_seqio.checkpoints.loading import load_params
    from twoiner_seqio.engine.optimizer import build_optimizer
    from twoiner_seqio.engine.upstream import build_standard_t5_config, get_standard_feature_lengths
    from twoiner_seqio.model.parameters import get_param_name, is_vocabulary_table

    experiment = _experiment(name)
    vocabulary, optimizer = (
        experiment.vocabulary,
        build_optimizer(experiment.settings, experiment.train_steps),
    )
    module = network.Transformer(
        build_standard_t5_config(experiment.config, experiment.settings.dropout_rate)
    )
    model = models.EncoderDecoderModel(module, vocabulary, vocabulary, optimizer_def=None)
    batches = seqio.get_dataset(
        experiment.mixture,
        get_standard_feature_lengths(experiment),
        seqio.EncDecFeatureConverter(pack=True),
        num_epochs=None,
        batch_size=experiment.settings.batch_size,
    ).as_numpy_iterator()

    @jax.jit
    def update(params: Any, moments: Any, batch: Any) -> tuple[Any, Any]:
        def loss(params: Any) -> Any:
            params = jax.tree.map_with_path(
                lambda path, x: (
                    jax.lax.stop_gradient(x) if is_vocabulary_table(get_param_name(path)) else x
                ),
                params,
            )
            return model.loss_fn(params, batch, jax.random.key(0))[0]

        updates, moments = optimizer.update(jax.grad(loss)(params), moments, params)
        return optax.apply_updates(params, updates), moments

    params = jax.device_put(load_params(experiment.files, experiment.config))
    state = params, optimizer.init(params)
    compiled = update.lower(*state, next(batches)).compile()

    def step() -> float:
        nonlocal state
        batch = next(batches)
        state = jax.block_until_ready(compiled(*state, batch))
        return batch["encoder_segment_ids"].max(1).sum() / len(experiment.task_rates)

    step()
    seconds, sentences = time_steps(step)
    return {"rate": float(np.mean(sentences)) / seconds}


def pipeline(name: str) -> dict[str, float]:
    """SeqIO alone, from the tasks to packed rows."""
    from twoiner_seqio.engine.training import build_training_batches

    experiment, steps = _experiment(name), 100
    batches = build_training_batches(experiment)
    next(batches)
    start = time.perf_counter()
    list(itertools.islice(batches, steps))
    return {"rate": steps * experiment.settings.batch_size / (time.perf_counter() - start)}


def _experiment(name: str) -> "Experiment":
    from twoiner_seqio.engine.experiments.factory import open_experiment

    return open_experiment(Settings.from_macros(Model.named(name).macros()))
