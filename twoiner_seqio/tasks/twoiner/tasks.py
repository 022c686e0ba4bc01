"""Registers a corpus as 2INER's SeqIO tasks and their mixture."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gin
import seqio

from twoiner_seqio.config.settings import Settings, TwoinerSettings
from twoiner_seqio.corpus.documents import Document
from twoiner_seqio.errors import UserError, suggest
from twoiner_seqio.prompts import twoiner
from twoiner_seqio.prompts.base import PromptTemplate, TokenizedText
from twoiner_seqio.tasks.base import LazyTask
from twoiner_seqio.tasks.mixing import MethodMixture, TaskRates
from twoiner_seqio.tasks.registry import add_mixture, build_gin_loader, check_name
from twoiner_seqio.tasks.sources import Source, check_source
from twoiner_seqio.tasks.twoiner import preprocessors
from twoiner_seqio.tasks.twoiner.data import UNLABELLED, Corpus, CorpusData
from twoiner_seqio.tasks.twoiner.metrics import compute_ner_metrics, postprocess
from twoiner_seqio.tasks.twoiner.sentences import SentenceSource
from twoiner_seqio.tokenization.annotated import AnnotatedWindow, extract_sentence
from twoiner_seqio.tokenization.packing import Sample

_PREPROCESSORS = {
    twoiner.MAIN: preprocessors.main_task,
    twoiner.ENTITY_EXTRACTION: preprocessors.entity_extraction,
    twoiner.ENTITY_TYPING: preprocessors.entity_typing,
    twoiner.TYPE_EXTRACTION: preprocessors.type_extraction,
}
_SPEC_REGISTRY = {spec.name: spec for spec in _PREPROCESSORS}


class NerTask(LazyTask[CorpusData]):
    """One task on one corpus."""

    def __init__(
        self, corpus: Corpus, spec: twoiner.TaskSpec, load_data: preprocessors.LoadData
    ) -> None:
        self.corpus, self.spec = corpus, spec
        self.prompt_id = preprocessors.get_prompt_id(corpus.name, spec)
        generic = functools.partial(preprocessors.build_task_samples, spec=spec)

        def ner_metrics(targets: Sequence[Any], predictions: Sequence[str], aux_values: Any) -> Any:
            return compute_ner_metrics(targets, predictions, aux_values, load_data())

        super().__init__(
            f"{corpus.name}_{spec.name}",
            load_data,
            source=SentenceSource(load_data),
            preprocessors=[
                functools.partial(_PREPROCESSORS.get(spec, generic), load_data=load_data)
            ],
            postprocess_fn=postprocess,
            metric_fns=[ner_metrics] if spec is twoiner.MAIN else [],
        )

    def get_max_lengths(self, split: str) -> Mapping[str, int]:
        return self.load_data().sample_builder.get_max_lengths(self.spec, split)

    def list_samples(self) -> list[Sample]:
        """The training samples with no augmentation, from which rows are sized."""
        data = self.load_data()
        built = (data.sample_builder.build_sample(w, self.spec) for w in data.get_windows("train"))
        return [
            Sample(self.prompt_id, x.prompt.tokens, x.segment.tokens, y.tokens) for x, y in built
        ]

    def compute_digest(self) -> str:
        return self.load_data().compute_digest("train")


class NerMixture(MethodMixture):
    def __init__(self, corpus: Corpus) -> None:
        self.corpus = corpus
        load_data = build_gin_loader(functools.partial(CorpusData, corpus), TwoinerSettings)
        tasks = [NerTask(corpus, spec, load_data) for spec in _SPEC_REGISTRY.values()]
        super().__init__(corpus.name, tasks)

    def get_task_rates(self, settings: Settings) -> TaskRates:
        auxiliary = _SPEC_REGISTRY.keys() - {twoiner.MAIN.name}
        for macro, names, known in (
            ("AUXILIARY_TASKS", settings.auxiliary_tasks, auxiliary),
            ("INSTRUCTIONS", settings.instructions, _SPEC_REGISTRY.keys()),
        ):
            for name in set(names) - known:
                raise UserError(
                    f"{macro} names no registered task: {name!r}. {suggest(name, known)}"
                )
        ratio = 0.0 if settings.predictor == "span" else settings.auxiliary_ratio
        rates = dict.fromkeys(settings.auxiliary_tasks, ratio)
        rates[twoiner.MAIN.name] = 1.0
        return {task: rates.get(task.spec.name, 0.0) for task in self.tasks}


@gin.register(module="twoiner_seqio")
def register_ner(
    name: str,
    train: Source,
    validation: Source = None,
    test: Source = None,
    unlabelled: Source = None,
) -> str:
    """Registers the mixture `name`, and its tasks `name_main`, `name_entity_extraction`,
    `name_entity_typing` and `name_type_extraction`. Returns `name`.

    A source is a file or file pattern, a list of records or `Document`s, a data frame, a Hugging
    Face data set, a `seqio.DataSource`, or a function that returns one of those. With `unlabelled`
    text, the built-in engine self-trains. Registering a name again replaces its sources.
    """
    check_name(name)
    given = {"train": train, "validation": validation, "test": test, UNLABELLED: unlabelled}
    sources = {
        split: check_source(source, f"{name}.{split}")
        for split, source in given.items()
        if source is not None or split == "train"
    }
    add_mixture(NerMixture(Corpus(name, sources)))
    return name


@gin.register(module="twoiner_seqio")
def register_auxiliary_task(
    name: str, instruction: str, build_target: Callable[[Document], str]
) -> str:
    """Gives every `register_ner` mixture a task, which is trained if AUXILIARY_TASKS names it.

    `build_target` takes one sentence with its entities, and returns its target. Returns `name`.
    """
    check_name(name)
    if _SPEC_REGISTRY.get(name) in _PREPROCESSORS:
        raise UserError(f"{name} is one of 2INER's tasks. To change its text, set INSTRUCTIONS.")
    if not (isinstance(instruction, str) and instruction.strip() and callable(build_target)):
        raise UserError(f"The task {name} needs an instruction's text and a build_target function.")

    def tokenize_target(template: PromptTemplate, sentence: AnnotatedWindow) -> TokenizedText:
        if not isinstance(text := build_target(extract_sentence(sentence)), str):
            raise UserError(f"build_target of {name} must return a string, not {text!r:.60}.")
        return template.tokenize_text(" ".join(text.split())) if text.strip() else TokenizedText()

    _SPEC_REGISTRY[name] = twoiner.TaskSpec(
        name, instruction.strip().removesuffix("."), tokenize_target
    )
    for mixture in [*map(seqio.MixtureRegistry.get, seqio.MixtureRegistry.names())]:
        if isinstance(mixture, NerMixture):
            add_mixture(NerMixture(mixture.corpus))
    return name
