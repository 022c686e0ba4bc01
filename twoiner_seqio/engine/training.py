"""The built-in engine's training loop."""

import contextlib
import errno
import functools
import json
import logging
import math
import os
import shutil
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import seqio
from clu import metric_writers
from etils import epath
from jax.experimental import multihost_utils

from twoiner_seqio.checkpoints import t5x
from twoiner_seqio.checkpoints.loading import load_sharded_params
from twoiner_seqio.checkpoints.locating import (
    find_latest_checkpoint,
    find_model,
    get_checkpoint_step,
)
from twoiner_seqio.engine import run_directory
from twoiner_seqio.engine.evaluation import SplitEvaluator, compute_scoring_digest
from twoiner_seqio.engine.experiments.base import Experiment
from twoiner_seqio.engine.optimizer import (
    build_optimizer,
    build_schedule,
    deserialize_state,
    serialize_state,
)
from twoiner_seqio.engine.stop_signals import handle_stop_signals
from twoiner_seqio.engine.train_step import TrainState, TrainStep
from twoiner_seqio.errors import Interrupted, UserError
from twoiner_seqio.model.parameters import ParamName, is_backbone, select_params
from twoiner_seqio.model.sharding import build_mesh
from twoiner_seqio.progress import progress_bar

_log = logging.getLogger(__name__)


def train(experiment: Experiment) -> dict[str, Any]:
    """Trains or resumes, and returns the final scores with their split's name, if there is one."""
    for stage in experiment.iterate_stages():
        run_directory.check_same_experiment(stage.directory, stage.build_manifest())
        stage.check_data()
        trainer = _Trainer(stage)
        with _report_full_disk(stage.directory), run_directory.lock_directory(stage):
            metrics = trainer.run()
    if not experiment.settings.keep_optimizer_state:
        experiment.delete_stage_checkpoints()
    return metrics


def build_training_batches(
    experiment: Experiment, first_step: int = 0
) -> Iterator[dict[str, np.ndarray]]:
    """The global batches: a function of the seed and the step, the same on every host."""
    dataset = seqio.get_dataset(
        experiment.mixture,
        experiment.settings.task_feature_lengths,
        experiment.build_converter(),
        shuffle=True,
        num_epochs=None,
        seed=experiment.data_seed,
        batch_size=experiment.row_count,
    )
    return dataset.skip(first_step).prefetch(1).as_numpy_iterator()


class _Trainer:
    def __init__(self, experiment: Experiment) -> None:
        self._experiment, self._settings = experiment, experiment.settings
        self._directory, self._step_count = experiment.directory, experiment.train_steps
        self._mesh = build_mesh(experiment.config, self._settings.num_partitions)
        optimizer = build_optimizer(self._settings, self._step_count)
        self._step = TrainStep(experiment.network, optimizer, self._mesh, self._settings)
        self._get_evaluator = functools.cache(functools.partial(SplitEvaluator, experiment))

    def run(self) -> dict[str, Any]:
        experiment, directory, steps = self._experiment, self._directory, self._step_count
        checkpoint, split = find_latest_checkpoint(directory), experiment.final_split
        step = get_checkpoint_step(checkpoint) if checkpoint else 0
        if step == steps:
            _log.info("%s has finished its %d steps already.", directory, steps)
            path = directory / run_directory.METRICS_FILE
            recorded = json.loads(path.read_bytes()) if path.exists() else {}
            if not split or recorded.get("scored") == compute_scoring_digest(experiment, split):
                if experiment.resumed_run and experiment.resumed_run.schemas != experiment.schemas:
                    run_directory.describe_run(experiment)  # An earlier format lacks some members.
                return recorded
        else:
            self._check_disk_space()
        multihost_utils.sync_global_devices("directory read")
        run_directory.describe_run(experiment)
        run_directory.write_model_info(experiment, self._step.shardings.params)
        if checkpoint:
            state = self._restore(checkpoint)
        else:
            state = self._step.initialize_state(experiment.load_params(self._step.shardings.params))
        if step < steps:
            self._log_start(step)
            with handle_stop_signals() as should_stop:
                state = self._train(state, step, should_stop)
        if not split:
            return {}
        params = state.params
        del state  # Frees the optimizer's memory for the search.
        metrics = self._get_evaluator(split).evaluate_params(steps, self._mesh, params)
        run_directory.write_metrics(directory, metrics)
        return metrics

    def _check_disk_space(self) -> None:
        """A short run saves only at its end, which is too late to learn that it cannot."""
        if "://" in str(self._directory) or jax.process_count() > 1:
            return
        params, optimizer = self._step.state_shapes
        arrays = jax.tree.leaves((select_params(params, self._is_stored), optimizer))
        needed = sum(array.size * array.dtype.itemsize for array in arrays)
        if (free := shutil.disk_usage(self._directory).free) < needed:
            raise UserError(
                f"A checkpoint takes {needed / 1e9:.2g} GB, and {self._directory} has "
                f"{free / 1e9:.2g} GB free. Free disk space, and repeat the command."
            )

    def _log_start(self, step: int) -> None:
        experiment = self._experiment
        _log.info(
            "%s: %s, %s attention. %d steps of %d sentences in %s on %d %s device(s).",
            experiment.provider.name,
            experiment.describe_data(),
            self._settings.attention,
            self._step_count,
            experiment.row_count * self._settings.row_sentences,
            experiment.network.runtime.dtype,
            self._mesh.size,
            jax.default_backend(),
        )
        if (row_count := self._step.count_padded_rows(experiment.row_count)) > experiment.row_count:
            _log.warning(
                "%d of each step's %d rows are empty. To use every device, make BATCH_SIZE / "
                "SENTENCES_PER_ROW a multiple of %d.",
                row_count - experiment.row_count,
                row_count,
                self._step.count_padded_rows(1),
            )
        if step:
            _log.info("Resuming from step %d.", step)

    def _train(
        self, state: TrainState, first_step: int, should_stop: Callable[[], bool]
    ) -> TrainState:
        settings, steps, eval_split = self._settings, self._step_count, self._experiment.eval_split
        schedule = jax.jit(build_schedule(settings, steps))
        manager = t5x.open_manager(self._directory, settings.keep_checkpoints)
        writer = metric_writers.MultiWriter([])
        if jax.process_index() == 0:
            writer = metric_writers.SummaryWriter(str(self._directory / "train"))
        batches = build_training_batches(self._experiment, first_step)
        with (
            contextlib.closing(writer),
            progress_bar("train", "steps", total=steps, initial=first_step) as bar,
        ):
            for step, batch in zip(range(first_step + 1, steps + 1), batches, strict=False):
                state, losses = jax.block_until_ready(self._step(state, batch, step))
                scalars = {name: float(value) for name, value in losses.items()}
                if not math.isfinite(loss := scalars["loss"]):
                    raise self._build_divergence_error(step)
                writer.write_scalars(step, scalars | {"learning_rate": float(schedule(step - 1))})
                bar.set_postfix(loss=f"{loss:.3f}", refresh=False)
                bar.update()
                stopping = should_stop()
                if stopping or step == steps or step % settings.save_period == 0:
                    self._save(manager, state, step)
                if stopping:
                    raise Interrupted(f"Stopped, and saved step {step}. The same command resumes.")
                if eval_split and step % settings.eval_period == 0 and step < steps:
                    metrics = self._get_evaluator(eval_split).evaluate_params(
                        step, self._mesh, state.params
                    )
                    _log.info(
                        "step %d: loss %.3f, %s f1 %.2f", step, loss, eval_split, metrics["f1"]
                    )
        return state

    def _save(self, manager: t5x.CheckpointManager, state: TrainState, step: int) -> None:
        if not _is_finite(state.params):
            raise self._build_divergence_error(step)
        keeps_optimizer = self._settings.keep_optimizer_state or step < self._step_count
        t5x.save(
            manager,
            step,
            select_params(state.params, self._is_stored),
            serialize_state(state.optimizer) if keeps_optimizer else None,
            frozen=select_params(state.params, lambda name: not self._is_stored(name)),
        )

    def _is_stored(self, name: ParamName) -> bool:
        return not (self._settings.lora_rank and is_backbone(name))

    def _restore(self, checkpoint: epath.Path) -> TrainState:
        """A finished run's optimizer state is not read, and may not be stored."""
        files, optimizer = find_model(checkpoint), self._step.state_shapes.optimizer
        params = load_sharded_params(files, self._experiment.network, self._step.shardings.params)
        stored = serialize_state(optimizer)  # Empty for a stateless optimizer.
        if stored and files.step < self._step_count:
            stored = t5x.read(checkpoint, {"state": {"param_states": stored}})["state"][
                "param_states"
            ]
        return TrainState(params, deserialize_state(optimizer, stored))

    def _build_divergence_error(self, step: int) -> UserError:
        return UserError(
            f"The loss or the weights stopped being finite at step {step}. "
            f"{_describe_last_checkpoint(self._directory)} Try a lower LEARNING_RATE."
        )


def _describe_last_checkpoint(directory: epath.Path) -> str:
    checkpoint = find_latest_checkpoint(directory)
    return f"{checkpoint} is intact." if checkpoint else "No checkpoint was saved."


@contextlib.contextmanager
def _report_full_disk(directory: epath.Path) -> Iterator[None]:
    """TensorStore, TensorFlow and SeqIO raise classes of their own, with the system's words."""
    try:
        yield
    except Exception as error:
        reasons = map(os.strerror, (errno.ENOSPC, errno.EDQUOT, errno.EFBIG))
        reason = next((reason for reason in reasons if reason in str(error)), None)
        if reason is None:
            raise
        raise UserError(
            f"{directory} cannot be written: {reason}. {_describe_last_checkpoint(directory)} "
            "Free disk space, and the same command resumes."
        ) from error


@jax.jit
def _is_finite(tree: Any) -> jax.Array:
    return jnp.stack([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)]).all()
