"""What `t5x_configs/` binds to upstream T5X's arguments. Saved gin files hold these names.

Each function reads the experiment from gin's macros, so both engines share every default.
"""

import contextlib
import dataclasses
import functools
import json
import tempfile
from collections.abc import Callable, Mapping
from typing import Any

import flax
import gin
import jax
import numpy as np
import seqio
from etils import epath
from jax.sharding import NamedSharding, PartitionSpec
from t5x import checkpoints as t5x_checkpoints
from t5x import partitioning, utils

from twoiner_seqio.checkpoints import t5x
from twoiner_seqio.checkpoints.loading import load_config, load_params
from twoiner_seqio.config.macros import read_settings
from twoiner_seqio.config.settings import Mode
from twoiner_seqio.engine import run_directory
from twoiner_seqio.engine.experiments.base import Experiment
from twoiner_seqio.engine.experiments.factory import open_experiment
from twoiner_seqio.engine.inference import write_predictions
from twoiner_seqio.engine.optimizer import build_optimizer, build_schedule
from twoiner_seqio.engine.t5x_classes import Evaluator, OptaxOptimizer
from twoiner_seqio.engine.t5x_model import TwoinerModel
from twoiner_seqio.errors import UserError
from twoiner_seqio.files import resolve_path
from twoiner_seqio.model.config import T5Config
from twoiner_seqio.model.sharding import build_mesh_rules, check_partitions
from twoiner_seqio.tasks.base import FEATURES
from twoiner_seqio.tokenization.packing import round_up

_SENTENCES_PER_DEVICE = 16
_until_exit = contextlib.ExitStack()


@gin.configurable
@functools.cache
def current_experiment(mode: Mode = "train") -> Experiment:
    """Locks the directory as well, because T5X would resume whatever checkpoint it found there."""
    experiment = open_experiment(read_settings(), mode)
    # On a bucket, T5X's manager deletes other subdirectories. No argument replaces it on resuming.
    t5x_checkpoints.OrbaxCheckpointManagerInterface._CheckpointManagerImpl = t5x.CheckpointManager
    if mode != "train":
        task = experiment.default_member.main_task
        run_directory.check_report_directory(experiment.directory)
        shard_count = experiment.settings.num_shards
        if mode == "infer" and shard_count == 1:  # T5X would keep the last input's predictions.
            marker = f"{task.name}-predict.jsonl-00000-of-00001.COMPLETED"
            (experiment.directory / marker).unlink(missing_ok=True)
        return experiment
    if experiment.stage_count > 1:
        raise UserError("Self-training is two runs in one, so it needs the built-in engine.")
    if experiment.settings.lora_rank:
        raise UserError("T5X saves every parameter, so LORA_RANK needs the built-in engine.")
    _until_exit.enter_context(run_directory.lock_directory(experiment))
    experiment.check_data()
    run_directory.describe_run(experiment)
    return experiment


def output_folder() -> str:
    return str(current_experiment().directory)


def setting(name: str) -> Any:
    return getattr(current_experiment().settings, name)


def train_steps() -> int:
    return current_experiment().train_steps


def optimizer() -> Any:
    return OptaxOptimizer(build_optimizer(current_experiment().settings, train_steps()))


def learning_rate_fn() -> Callable[..., Any]:
    """Only logged: an Optax optimizer holds its own schedule."""
    return build_schedule(current_experiment().settings, train_steps())


def model(optimizer_def: Any = None) -> TwoinerModel:
    return TwoinerModel(current_experiment(), optimizer_def)


def partitioner() -> Any:
    experiment = current_experiment()
    settings = experiment.settings
    partitions = settings.num_partitions
    check_partitions(experiment.config, partitions, jax.device_count())
    # On CPUs T5X ignores `num_partitions`, and would split each layer over a host's devices.
    size = (
        {"model_parallel_submesh": (1, partitions)}
        if jax.default_backend() == "cpu"
        else {"num_partitions": partitions}
    )
    rules = [
        *build_mesh_rules(settings.shard_parameters).items(),
        *partitioning.standard_logical_axis_rules(),
    ]
    return partitioning.PjitPartitioner(**size, logical_axis_rules=rules)


@functools.cache
def _register_provider(provider: seqio.Task | seqio.Mixture) -> str:
    """T5X takes anything but a name for an AirIO task."""
    name, is_task = f"{provider.name}.experiment", isinstance(provider, seqio.Task)
    (seqio.TaskRegistry if is_task else seqio.MixtureRegistry).add_provider(name, provider)
    return name


def train_dataset() -> Any:
    experiment = current_experiment()
    settings = experiment.settings
    multiple = jax.device_count() // settings.num_partitions * settings.num_microbatches
    if experiment.row_count % multiple:
        raise UserError(
            f"T5X needs a step's rows, BATCH_SIZE / SENTENCES_PER_ROW = {experiment.row_count}, "
            f"to be a multiple of {multiple}. Raise BATCH_SIZE or lower SENTENCES_PER_ROW."
        )
    return utils.DatasetConfig(
        _register_provider(experiment.mixture),
        settings.task_feature_lengths,
        "train",
        experiment.row_count,
        shuffle=True,
        seed=experiment.data_seed,
        pack=True,
    )


def scored_dataset() -> Any:
    experiment = current_experiment()
    if not (split := experiment.eval_split or experiment.final_split):
        return None
    task, lengths = experiment.default_member.main_task, experiment.settings.task_feature_lengths
    batch_size = _SENTENCES_PER_DEVICE * jax.device_count()
    return utils.DatasetConfig(
        _register_provider(task), lengths, split, batch_size, shuffle=False, seed=0
    )


def checkpoints() -> Any:
    experiment = current_experiment()
    settings = experiment.settings
    return utils.CheckpointConfig(
        save=utils.SaveCheckpointConfig(period=settings.save_period, keep=settings.keep_checkpoints)
    )


def restore() -> Any:
    """T5X scores only its own format, so it gets a converted copy of adapters or Hugging Face
    files."""
    experiment = current_experiment()
    path = experiment.files.weights
    if not experiment.files.is_t5x or load_config(experiment.files).lora_rank:
        if jax.process_count() > 1:
            raise UserError(
                "On several hosts, first convert the model with `twoiner export --to t5x`."
            )
        directory = resolve_path(_until_exit.enter_context(tempfile.TemporaryDirectory()))
        t5x.save(
            t5x.open_manager(directory),
            0,
            load_params(experiment.files, experiment.config),
        )
        path = directory / "checkpoint_0"
    return utils.RestoreCheckpointConfig(path=str(path), mode="specific", dtype="float32")


class PretrainedInitializer(utils.TrainStateInitializer):
    """Starts from INITIAL_CHECKPOINT_PATH's weights, at step 0, with a fresh optimiser."""

    def from_scratch(self, init_rng: jax.Array) -> Any:
        state, start = super().from_scratch(init_rng), current_experiment()
        shardings = jax.tree.map(
            lambda spec: NamedSharding(self._partitioner.mesh, spec or PartitionSpec()),
            flax.core.unfreeze(self.train_state_axes.params),
            is_leaf=lambda node: not isinstance(node, Mapping),
        )
        return state.replace_params(flax.core.freeze(start.load_params(shardings)))


def evaluator_cls() -> Callable[..., Any]:
    return functools.partial(Evaluator, current_experiment())


def write_chunk(path: str, inferences: Any, dataset: Any, mode: str, vocabulary: Any) -> None:
    """`t5x.infer`'s `write_fn`. Entities wait for `merge_chunks`, since a document can span two."""
    decode, (tokens, aux) = current_experiment().files.vocabulary.decode, inferences
    rows = [
        (decode(row), {name: np.asarray(v[i]).tolist() for name, v in aux.items()})
        for i, row in enumerate(tokens)
    ]
    epath.Path(path).write_text(json.dumps(rows))


def merge_chunks(output_directory: str, name: str, chunk_directory: str, step: int | None) -> None:
    """`t5x.infer`'s `merge_fn`. `name` ends in the shard's index and the number of shards."""
    chunks = sorted(epath.Path(chunk_directory).glob(f"{name}-chunk?????"), key=str)
    predictions = [row for chunk in chunks for row in json.loads(chunk.read_bytes())]
    index, _, count = name.split("-")[-3:]
    shard = seqio.ShardInfo(int(index), int(count))
    write_predictions(current_experiment(), shard, predictions, epath.Path(output_directory, name))


def stock_network_config() -> Any:
    """The configuration of T5X's own network, for `t5x_configs/finetune_stock.gin`."""
    experiment = current_experiment()
    if experiment.settings.attention != "full":
        raise UserError('T5X\'s standard network cannot share a prompt. Set ATTENTION = "full".')
    return build_standard_t5_config(experiment.config, experiment.settings.dropout_rate)


def build_standard_t5_config(config: T5Config, dropout_rate: float) -> Any:
    from t5x.examples.t5 import network

    names = {field.name for field in dataclasses.fields(network.T5Config)}
    fields = {name: value for name, value in vars(config).items() if name in names}
    return network.T5Config(**fields, dropout_rate=dropout_rate)


def vocabulary() -> seqio.Vocabulary:
    return current_experiment().vocabulary


def get_standard_feature_lengths(experiment: Experiment) -> Mapping[Any, int]:
    """For SeqIO's own packing, with a row for each labelled sentence: its four samples."""
    lengths = [task.get_max_lengths("train") for task in experiment.task_rates]
    totals = {name: round_up(sum(n[name] for n in lengths), 8) for name in FEATURES}
    return experiment.settings.task_feature_lengths or totals


def stock_train_dataset() -> Any:
    experiment = current_experiment()
    lengths, batch_size = get_standard_feature_lengths(experiment), experiment.settings.batch_size
    return utils.DatasetConfig(
        _register_provider(experiment.mixture),
        lengths,
        "train",
        batch_size,
        True,
        experiment.data_seed,
        pack=True,
    )


def stock_scored_dataset() -> Any:
    """T5X's search stops at the length of `targets`, so that is twice the longest target."""
    experiment = current_experiment()
    if dataset := scored_dataset():
        lengths = [
            member.main_task.get_max_lengths(split)
            for split in filter(None, (dataset.split, experiment.final_split))
            for member in experiment.list_scored_members(split)
        ]
        inputs, targets = (max(n[name] for n in lengths) for name in FEATURES)
        dataset.task_feature_lengths = {"inputs": inputs, "targets": 2 * targets}
    return dataset
