"""Scores each member of a mixture on a split, through `seqio.Evaluator`."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np
import seqio
from jax.sharding import Mesh

from twoiner_seqio.engine.decoding import load_checkpoint, predict_examples
from twoiner_seqio.engine.experiments.base import Experiment, Member
from twoiner_seqio.engine.run_directory import write_metrics
from twoiner_seqio.model.network import Params
from twoiner_seqio.scoring.tables import merge_member_scores

PredictFunctions = Callable[[Member], Mapping[str, Any]]  # The arguments of `Evaluator.evaluate`.


class SplitEvaluator:
    """Writes T5X's `inference_eval/` files. `options` replace those of `seqio.Evaluator`."""

    def __init__(self, experiment: Experiment, split: str, **options: Any) -> None:
        self._experiment, self._split, settings = experiment, split, experiment.settings
        log_directory = experiment.directory / "inference_eval"
        log_directory.mkdir(parents=True, exist_ok=True)
        json_logger = functools.partial(
            seqio.JSONLogger, write_n_results=settings.json_write_n_results
        )
        defaults = {
            "feature_converter": experiment.build_converter(pack=False),
            "sequence_length": settings.task_feature_lengths,
            "num_examples": settings.evaluator_num_examples,
            "use_memory_cache": settings.evaluator_use_memory_cache,
            "logger_cls": [seqio.TensorBoardLogger, json_logger] * (jax.process_index() == 0),
            "log_dir": str(log_directory),
            "async_compute_metrics": False,
        }
        self.evaluators = {}
        for member in experiment.list_scored_members(split):
            with _register_temporarily(member.main_task) as name:
                self.evaluators[member] = seqio.Evaluator(
                    name, eval_split=split, **defaults | options
                )

    def evaluate(self, step: int, get_functions: PredictFunctions) -> dict[str, Any]:
        """The contents of `metrics.json`."""
        scores = {}
        for member, evaluator in self.evaluators.items():
            metrics, _ = evaluator.evaluate(
                compute_metrics=True, step=step, **get_functions(member)
            )
            scores[member.name] = metrics.result()[member.main_task.name]
        digest = compute_scoring_digest(self._experiment, self._split)
        is_mixture = len(self._experiment.members) > 1
        return {"split": self._split, "step": step, "scored": digest} | merge_member_scores(
            scores, is_mixture
        )

    def evaluate_params(self, step: int, mesh: Mesh, params: Params) -> dict[str, Any]:
        """`evaluate`, with the built-in engine's search."""

        def predict(member: Member, dataset: Any) -> tuple[list[Any], dict[str, list[np.ndarray]]]:
            examples = (example for _, example in dataset.as_numpy_iterator())
            predictions = predict_examples(
                self._experiment, member, mesh, params, examples, self._split
            )
            tokens = _pad_arrays([prediction.tokens for prediction in predictions], 0)
            aux = {
                name: _pad_arrays([p.aux[name] for p in predictions], -1)
                for name in predictions[0].aux
            }
            return list(enumerate(tokens)), aux

        return self.evaluate(step, lambda m: {"predict_with_aux_fn": functools.partial(predict, m)})


def evaluate_checkpoint(experiment: Experiment) -> dict[str, Any]:
    split = str(experiment.eval_split)
    mesh, params = load_checkpoint(experiment)
    metrics = SplitEvaluator(experiment, split).evaluate_params(experiment.files.step, mesh, params)
    write_metrics(experiment.directory, metrics)
    return metrics


def compute_scoring_digest(experiment: Experiment, split: str) -> str:
    """Changes if the same weights would now get other scores."""
    settings, members = experiment.settings, experiment.list_scored_members(split)
    parts = [
        " ".join([split, *(member.data.compute_digest(split) for member in members)]),
        "constrained" if settings.constrained else "unconstrained",
        f"beam {settings.beam_size}",
        settings.predictor != "decoder" and settings.predictor,
        settings.min_score and f"threshold {settings.min_score}",
        settings.evaluator_num_examples and f"first {settings.evaluator_num_examples}",
        len(experiment.members) > 1 and f"{len(experiment.members)} members",
    ]
    return ", ".join(str(part) for part in parts if part)


@contextlib.contextmanager
def _register_temporarily(task: seqio.Task) -> Iterator[str]:
    """An Evaluator takes its task by name, and an experiment's tasks are in no registry."""
    name = f"{task.name}.{id(task)}"
    seqio.TaskRegistry.add_provider(name, task)
    try:
        yield name
    finally:
        seqio.TaskRegistry.remove(name)


def _pad_arrays(arrays: Sequence[np.ndarray], fill: int) -> list[np.ndarray]:
    """Pads to one length, as the Evaluator needs."""
    if not arrays[0].ndim:
        return list(arrays)
    shape = len(arrays), max(1, *map(len, arrays)), *arrays[0].shape[1:]
    padded = np.full(shape, fill, arrays[0].dtype)
    for row, array in zip(padded, arrays, strict=True):
        row[: len(array)] = array
    return list(padded)
