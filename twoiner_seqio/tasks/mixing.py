"""Mixtures that interleave their tasks at exact rates."""

import abc
import collections
from collections.abc import Sequence
from typing import Any

import seqio
import tensorflow as tf

from twoiner_seqio.config.settings import Settings

TaskRates = dict[seqio.Task, float]


class InterleavedMixture(seqio.Mixture):
    """A mixture of `LazyTask`s, in a fixed and evenly spread order.

    It passes their extra features through. If those were declared, SeqIO would refuse to mix the
    tasks with one that has only `inputs` and `targets`.
    """

    def __init__(self, name: str, tasks: Sequence[tuple[seqio.Task, Any]]) -> None:
        super().__init__(name, tasks, sample_fn=self._interleave)

    def get_dataset(self, *args: Any, **kwargs: Any) -> tf.data.Dataset:
        features = [name for task in self.tasks for name in task.load_data().extra_features]
        features += kwargs.pop("passthrough_features", None) or ()
        return super().get_dataset(*args, passthrough_features=features, **kwargs)

    def _interleave(
        self, datasets: Sequence[tf.data.Dataset], rates: Sequence[float], seed: int | None
    ) -> tf.data.Dataset:
        block_length = self.tasks[0].load_data().block_length
        periods = 1 / tf.constant(rates, tf.float64)

        def choose_task(counts: tf.Tensor, _: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            """The task that is furthest behind its rate."""
            index = tf.argmin((counts + 0.5) * periods)
            return counts + tf.one_hot(index, len(rates), dtype=tf.float64), tf.fill(
                [block_length], index
            )

        choices = tf.data.Dataset.counter().scan(tf.zeros_like(periods), choose_task).unbatch()
        return tf.data.Dataset.choose_from_datasets(datasets, choices, stop_on_empty_dataset=True)


class MethodMixture(InterleavedMixture, abc.ABC):
    """What `register_ner` or `register_metaner` registers. Its rates follow from the settings."""

    def __init__(self, name: str, tasks: Sequence[seqio.Task]) -> None:
        def get_rate(task: Any) -> float:
            return self.get_task_rates(task.load_data().settings)[task]

        super().__init__(name, [(task, get_rate) for task in tasks])

    @abc.abstractmethod
    def get_task_rates(self, settings: Settings) -> TaskRates: ...


def flatten_mixture(provider: seqio.Task | seqio.Mixture, settings: Settings) -> TaskRates:
    """Each task's rate under `settings`. As in SeqIO, a submixture's tasks divide its rate."""
    if isinstance(provider, MethodMixture):
        return {task: rate for task, rate in provider.get_task_rates(settings).items() if rate}
    if isinstance(provider, seqio.Task):
        return {provider: 1.0}
    registered = {*seqio.MixtureRegistry.names(), *seqio.TaskRegistry.names()}
    task_rates: TaskRates = collections.defaultdict(float)
    for name, rate in provider.rate_per_task_name.items():
        # By name if possible, since a corpus may have been registered again.
        child = seqio.get_mixture_or_task(name) if name in registered else provider._task_map[name]
        child_rates = flatten_mixture(child, settings)
        scale = float(rate(child) if callable(rate) else rate) / sum(child_rates.values())
        for task, child_rate in child_rates.items() if scale else ():
            task_rates[task] += scale * child_rate
    return dict(task_rates)
