"""Registers labelled corpora as MetaNER's SeqIO tasks and their mixture.

An example is one query. An episode's queries follow one another, and share a prompt's id.
"""

import functools
import typing
import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gin
import seqio
import tensorflow as tf

from twoiner_seqio.config.settings import EpisodeKind, MetaNerSettings, Settings
from twoiner_seqio.corpus.documents import Document
from twoiner_seqio.errors import UserError
from twoiner_seqio.prompts.metaner import MetaNerTemplate
from twoiner_seqio.tasks.base import LazyTask
from twoiner_seqio.tasks.metaner.data import EpisodeData, PretrainingSources
from twoiner_seqio.tasks.mixing import MethodMixture, TaskRates
from twoiner_seqio.tasks.python_map import Features, build_features, map_in_python
from twoiner_seqio.tasks.registry import add_mixture, build_gin_loader, check_name
from twoiner_seqio.tasks.sources import Source, check_source
from twoiner_seqio.tokenization.windows import MAX_WINDOW_TOKENS

MAX_SAMPLE_TOKENS = MAX_WINDOW_TOKENS + 1
_EPISODES_PER_EPOCH = 1 << 20
_ARRAY_SHAPES = {
    "demonstration_span": (2,),  # Within `inputs`.
    # The surrogate's batch: each demonstration's zero-shot inputs and targets, each ending in EOS.
    "lessons": (-1,),
}


def sample_episodes(
    dataset: tf.data.Dataset, load_data: Callable[[], EpisodeData], kind: EpisodeKind, name: str
) -> tf.data.Dataset:
    """The SeqIO preprocessor. It replaces each example by the queries of a random episode."""
    data = load_data()

    def build_queries(_: Features, seed: int) -> list[Features]:
        prompt_id = zlib.crc32(f"{name} {seed}".encode()) >> 1
        template, queries = data.sample_episode(kind, seed)
        zero_shot, surrogate_tokens = (
            MetaNerTemplate(template.schema, template.vocabulary),
            list[int](),
        )
        for demonstration in template.demonstrations if kind == "in_context" else ():
            surrogate_tokens += zero_shot.build_encoder_input(demonstration.window).segment.tokens
            surrogate_tokens += zero_shot.build_target(demonstration).tokens
        shared = {"demonstration_span": template.demonstration_span, "lessons": surrogate_tokens}
        samples = (
            (template.build_encoder_input(q.window), template.build_target(q)) for q in queries
        )
        return [build_features(*sample, prompt_id) | shared for sample in samples]

    return map_in_python(dataset, build_queries, _ARRAY_SHAPES)


def _count_episodes(split: str, shuffle_files: bool, seed: Any = None) -> tf.data.Dataset:
    return tf.data.Dataset.range(_EPISODES_PER_EPOCH).map(lambda index: {"episode": index})


class EpisodeTask(LazyTask[EpisodeData]):
    def __init__(
        self, sources: PretrainingSources, kind: EpisodeKind, load_data: Callable[[], EpisodeData]
    ) -> None:
        self.sources, self.kind, name = sources, kind, f"{sources.name}_{kind}"
        super().__init__(
            name,
            load_data,
            source=seqio.FunctionDataSource(_count_episodes, ["train"], caching_permitted=False),
            preprocessors=[
                functools.partial(sample_episodes, load_data=load_data, kind=kind, name=name)
            ],
        )

    def get_max_lengths(self, split: str) -> Mapping[str, int]:
        data = self.load_data()
        data.sample_episode(self.kind, 0)  # TensorFlow would bury an error in the data.
        return {
            "inputs": data.settings.prompt_tokens + MAX_SAMPLE_TOKENS,
            "targets": MAX_SAMPLE_TOKENS,
        }


class EpisodeMixture(MethodMixture):
    def __init__(self, sources: PretrainingSources) -> None:
        load_data = build_gin_loader(functools.partial(EpisodeData, sources), MetaNerSettings)
        tasks = [EpisodeTask(sources, kind, load_data) for kind in typing.get_args(EpisodeKind)]
        super().__init__(sources.name, tasks)

    def get_task_rates(self, settings: Settings) -> TaskRates:
        if not any(settings.episode_rates.values()):
            raise UserError("EPISODE_RATES gives no task a rate above 0.")
        return {task: settings.episode_rates.get(task.kind, 0.0) for task in self.tasks}


@gin.register(module="twoiner_seqio")
def register_metaner(name: str, corpora: Sequence[Source], texts: Sequence[Source] = ()) -> str:
    """Registers the pre-training mixture `name`, and its tasks `name_in_context`, `name_plain`,
    `name_pseudo_in_context`, `name_pseudo_plain` and `name_slots`. Returns `name`.

    A corpus is a source as in `register_ner`, or a list of sources that label the same types.
    `texts` are unlabelled sources for the pseudo tasks. Registering a name again replaces them.
    """
    check_name(name)
    if not (isinstance(corpora, list | tuple) and isinstance(texts, list | tuple) and corpora):
        raise UserError("corpora and texts must be lists, and corpora must hold a labelled source.")
    labelled = []
    for corpus in corpora:
        is_group = isinstance(corpus, list | tuple) and not any(
            isinstance(s, dict | Document) for s in corpus
        )
        labelled.append(
            [check_source(s, f"{name}.corpora") for s in (corpus if is_group else [corpus])]
        )
    unlabelled = [check_source(source, f"{name}.texts") for source in texts]
    add_mixture(EpisodeMixture(PretrainingSources(name, labelled, unlabelled)))
    return name
