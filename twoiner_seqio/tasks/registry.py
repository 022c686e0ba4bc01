"""Adds mixtures to SeqIO's registries, and finds them there."""

import functools
import importlib
import os
import re
from collections.abc import Callable
from typing import Any

import seqio

from twoiner_seqio.checkpoints.locating import download_standard_vocabulary, find_model
from twoiner_seqio.config.macros import read_macros
from twoiner_seqio.config.settings import Group, Settings
from twoiner_seqio.errors import UserError, suggest
from twoiner_seqio.files import resolve_path
from twoiner_seqio.tasks.base import Data
from twoiner_seqio.tasks.mixing import MethodMixture

# Another program has its own network, loss and search, so it gets the paper's form.
_EXTERNAL_DEFAULTS = {
    "ATTENTION": "full",
    "EXAMPLES_IN_PROMPT": 80,
    "AGREE_ARTICLE": True,
    "FOLD_CASE": False,
}
_EXTERNAL_SETTINGS = {"PREDICTOR": "decoder", "CONSTRAINED": False, "META_LOSS_WEIGHT": 0}


def check_name(name: Any) -> None:
    if not (isinstance(name, str) and re.fullmatch(r"[\w.]+", name)):
        raise UserError(f"The name {name!r} may hold only letters, digits, _ and dots.")


def add_mixture(mixture: MethodMixture) -> None:
    """Registers it and its tasks, in place of an earlier mixture of its name and class."""
    name, mixtures, tasks = mixture.name, seqio.MixtureRegistry, seqio.TaskRegistry
    if name in mixtures.names() and type(earlier := mixtures.get(name)) is type(mixture):
        mixtures.remove(name)
        for task in earlier.tasks:
            tasks.remove(task.name)
    names = {name, *(task.name for task in mixture.tasks)}
    for taken in names & {*mixtures.names(), *tasks.names()}:
        raise UserError(f"Another mixture or task is already named {taken!r}.")
    for task in mixture.tasks:
        tasks.add_provider(task.name, task)
    mixtures.add_provider(name, mixture)


def find_provider(settings: Settings) -> seqio.Task | seqio.Mixture:
    """What MIXTURE_OR_TASK_NAME names."""
    name, module = settings.get_required("mixture_or_task_name"), settings.mixture_or_task_module
    if module:
        try:
            importlib.import_module(module)
        except ModuleNotFoundError as error:
            raise UserError(
                f"MIXTURE_OR_TASK_MODULE = {module!r} cannot be imported: {error}."
            ) from error
    if name not in {*seqio.MixtureRegistry.names(), *seqio.TaskRegistry.names()}:
        raise UserError(
            f"No mixture or task is named {name!r}. {suggest(name, seqio.MixtureRegistry.names())}"
        )
    return seqio.get_mixture_or_task(name)


def load_vocabulary(model: str | os.PathLike[str] | None = None) -> seqio.SentencePieceVocabulary:
    """The SeqIO vocabulary of `model`. The default is that of T5 and Flan-T5."""
    return open_vocabulary(
        find_model(model).vocabulary_path if model else download_standard_vocabulary()
    )


@functools.cache
def open_vocabulary(path: os.PathLike[str]) -> seqio.SentencePieceVocabulary:
    return seqio.SentencePieceVocabulary(os.fspath(path), extra_ids=100)


def build_gin_loader(
    build_data: Callable[[Settings, seqio.SentencePieceVocabulary], Data], group: type[Group]
) -> Callable[[], Data]:
    """Loads a registered task's data in any other SeqIO program, from `group`'s current macros.

    Our engines do not call it: they build tasks of their own, on their experiment's data.
    """
    others = ["VALIDATION_SIZE", "INITIAL_CHECKPOINT_PATH", "VOCABULARY"]
    names = [*map(str.upper, group.model_fields), *others]

    @functools.lru_cache(maxsize=1)
    def load_data(cache_key: str) -> Data:
        macros = {name: value for name, value in read_macros(names).items() if value is not None}
        model, vocabulary = macros.get("INITIAL_CHECKPOINT_PATH"), macros.pop("VOCABULARY", None)
        if not isinstance(vocabulary, seqio.SentencePieceVocabulary):
            vocabulary = (
                open_vocabulary(resolve_path(vocabulary)) if vocabulary else load_vocabulary(model)
            )
        return build_data(
            Settings.from_macros(_EXTERNAL_DEFAULTS | macros | _EXTERNAL_SETTINGS), vocabulary
        )

    return lambda: load_data(" ".join(f"{n}={value}" for n, value in read_macros(names).items()))
