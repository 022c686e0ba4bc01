"""Subclasses and adapters that upstream T5X constructs. It imports `t5x`."""

import functools
from collections.abc import Mapping
from concurrent.futures import Future
from typing import Any

import flax
import jax
from t5x import optimizers

from twoiner_seqio.engine.evaluation import SplitEvaluator
from twoiner_seqio.engine.experiments.base import Experiment
from twoiner_seqio.engine.optimizer import map_state
from twoiner_seqio.engine.run_directory import write_metrics


class OptaxOptimizer(optimizers.OptaxWrapper):
    """T5X's wrapper shards only the Optax states that it has a rule for."""

    def derive_logical_axes(self, optimizer: Any, param_logical_axes: Any) -> Any:
        params, state = optimizer.target, optimizer.state
        axes = flax.serialization.from_state_dict(params, param_logical_axes)
        state_axes = map_state(self.optax_optimizer, state.param_states, params, axes, None)
        return optimizer.replace(
            target=axes, state=state.replace(step=None, param_states=state_axes)
        )


class Evaluator:
    """Stands in for `seqio.Evaluator`. At the last step it scores the final split, and writes
    `metrics.json`."""

    def __init__(
        self, experiment: Experiment, feature_converter: Any, sequence_length: Any, **_: Any
    ) -> None:
        self._experiment = experiment
        options = {"feature_converter": feature_converter, "sequence_length": sequence_length}
        self._get_evaluator = functools.cache(
            functools.partial(SplitEvaluator, experiment, **options)
        )
        first, *_others = self._get_evaluator(
            experiment.eval_split or experiment.final_split
        ).evaluators.values()
        self.eval_tasks, self.model_feature_shapes = first.eval_tasks, first.model_feature_shapes

    def evaluate(
        self, step: int, compute_metrics: bool, **functions: Any
    ) -> tuple[Future[Any], Mapping[str, Any]]:
        experiment, future = self._experiment, Future[Any]()
        is_final = experiment.mode != "train" or step >= experiment.train_steps
        split = experiment.final_split if is_final else experiment.eval_split
        metrics = split and self._get_evaluator(split).evaluate(step, lambda _: functions)
        if metrics and is_final and jax.process_index() == 0:
            write_metrics(experiment.directory, metrics)
            print(
                f"\nScores on the {split} split\n\n{experiment.format_metrics(metrics)}", flush=True
            )
        future.set_result({self.eval_tasks[0].name: metrics} if metrics else None)
        return future, {}

    def close(self) -> None:
        """Metrics are computed synchronously, so nothing is pending."""
