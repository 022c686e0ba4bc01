"""What 2INER's and MetaNER's SeqIO tasks share: they load data on first use, and never trim."""

import abc
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Generic, TypeVar

import seqio
import tensorflow as tf

from twoiner_seqio.config.settings import Settings
from twoiner_seqio.errors import UserError
from twoiner_seqio.tokenization.vocabulary import Vocabulary

FEATURES = ("inputs", "targets")


class TaskData:
    """What a task is built from: one experiment's settings and vocabulary, and its corpora."""

    def __init__(self, settings: Settings, vocabulary: seqio.SentencePieceVocabulary) -> None:
        self.settings, self.seqio_vocabulary = settings, vocabulary
        self.vocabulary = Vocabulary(vocabulary.sp_model)

    @property
    def extra_features(self) -> Sequence[str]:
        """Those beside FEATURES that the feature converter reads."""
        return ()

    @property
    def block_length(self) -> int:
        """How many consecutive examples a mixture must keep together."""
        return 1


Data = TypeVar("Data", bound=TaskData)


class LazyTask(seqio.Task, abc.ABC, Generic[Data]):
    """A task is registered before gin has given its settings, so it takes a function for data."""

    def __init__(self, name: str, load_data: Callable[[], Data], **options: Any) -> None:
        self.load_data = load_data
        # The source shuffles each epoch. A buffer would mix epochs, and separate a row's samples.
        super().__init__(name, output_features={}, shuffle_buffer_size=1, **options)

    @abc.abstractmethod
    def get_max_lengths(self, split: str) -> Mapping[str, int]:
        """The most tokens of `inputs` and of `targets`. It reads the data, and raises its
        errors."""

    @property
    def output_features(self) -> Mapping[str, seqio.Feature]:
        return _LazyFeatures(self.load_data)

    def get_dataset(
        self, sequence_length: Any = None, split: str = "train", *args: Any, **kwargs: Any
    ) -> tf.data.Dataset:
        self.check_lengths(sequence_length, split)
        # An in-memory cache would repeat the first epoch's samples, and there is no offline one.
        kwargs |= {"try_in_mem_cache": False} | ({} if args else {"use_cached": False})
        return super().get_dataset(None, split, *args, **kwargs)

    def check_lengths(self, sequence_length: Mapping[Any, int] | None, split: str) -> None:
        """Refuses lengths that SeqIO would silently trim to."""
        for name, length in self.get_max_lengths(split).items():
            if (limit := (sequence_length or {}).get(name)) and limit < length:
                raise UserError(
                    f"TASK_FEATURE_LENGTHS allows {limit} tokens of {name}, but {self.name} needs "
                    f"{length}. Raise it, or leave it unset."
                )


class _LazyFeatures(Mapping[str, seqio.Feature]):
    """Names its features without loading the vocabulary: a mixture lists them when it is built."""

    def __init__(self, load_data: Callable[[], TaskData]) -> None:
        self._load_data = load_data

    def __iter__(self) -> Iterator[str]:
        return iter(FEATURES)

    def __len__(self) -> int:
        return len(FEATURES)

    def __getitem__(self, name: str) -> seqio.Feature:
        if name not in FEATURES:
            raise KeyError(name)
        return seqio.Feature(self._load_data().seqio_vocabulary)
