"""What both engines need of an experiment, whichever method it trains."""

import abc
import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, TypeAlias

import seqio
from etils import epath

from twoiner_seqio.checkpoints.loading import load_config, load_sharded_params
from twoiner_seqio.checkpoints.locating import find_model
from twoiner_seqio.checkpoints.manifest import Manifest
from twoiner_seqio.config.settings import Group, Mode, Settings, TrainingSettings
from twoiner_seqio.decoding.search import Search
from twoiner_seqio.errors import UserError
from twoiner_seqio.files import resolve_path
from twoiner_seqio.model.config import SpanHeadConfig, T5Config
from twoiner_seqio.model.layers import RuntimeConfig
from twoiner_seqio.model.matmul import get_fastest_dtype
from twoiner_seqio.model.network import T5, Params
from twoiner_seqio.prompts.schema import Schema, get_label_offset
from twoiner_seqio.tasks.base import LazyTask
from twoiner_seqio.tasks.mixing import InterleavedMixture, TaskRates, flatten_mixture
from twoiner_seqio.tasks.registry import open_vocabulary
from twoiner_seqio.tasks.twoiner.data import CorpusData
from twoiner_seqio.tasks.twoiner.tasks import NerTask

Provider: TypeAlias = seqio.Task | seqio.Mixture


@dataclasses.dataclass(frozen=True, eq=False)
class Member:
    """A corpus of the mixture whose labels the model extracts, and is scored on."""

    name: str
    data: CorpusData
    main_task: NerTask


class Experiment(abc.ABC):
    """For training, or for evaluation or inference with the model at CHECKPOINT_PATH."""

    settings_group: ClassVar[type[Group]]  # The method's settings.
    extraction_arguments: ClassVar[str] = "FILE"  # What `twoiner extract RUN` needs.
    stage_count: ClassVar[int] = 1

    def __init__(self, provider: Provider, settings: Settings, mode: Mode = "train") -> None:
        self.provider, self.mode = provider, mode
        field = "initial_checkpoint_path" if mode == "train" else "checkpoint_path"
        run = self.resumed_run = None
        if mode == "train" and settings.model_dir:
            self.resumed_run = run = Manifest.read(resolve_path(settings.model_dir))
        # The command that began a run resumes it, whatever a later release's defaults.
        recorded = {name: run.experiment[name] for name in run.defaulted} if run else {}
        settings = settings.with_defaults(recorded)
        self.files = find_model(settings.get_required(field), settings.vocabulary)
        self.vocabulary = open_vocabulary(self.files.vocabulary_path)
        recorded |= {"threshold": run.threshold} if run else {}
        self.settings = settings.with_defaults(self.choose_defaults(settings) | recorded)
        self.origin = self  # The experiment that the user configured, of which this may be a stage.

    @abc.abstractmethod
    def choose_defaults(self, settings: Settings) -> dict[str, Any]:
        """The defaults that depend on the method, on other settings, or on `self.files`."""

    @functools.cached_property
    def network(self) -> T5:
        settings = self.settings
        dtype = settings.dtype or get_fastest_dtype()
        return T5(self.config, RuntimeConfig(dtype, settings.dropout_rate, settings.rematerialize))

    @functools.cached_property
    def config(self) -> T5Config:
        stored = load_config(self.files)
        if self.mode != "train":
            return dataclasses.replace(stored, lora_rank=0)
        rank, name = self.settings.lora_rank, self.settings.initial_checkpoint_path
        if rank and stored.lora_rank not in (0, rank):
            raise UserError(f"LORA_RANK must be 0 or {stored.lora_rank}, the rank of {name}.")
        if self.trains_decoder and not stored.num_decoder_layers:
            raise UserError(
                f"{name} is a span run with no decoder, which this experiment needs. Start from "
                "another model."
            )
        return dataclasses.replace(
            stored,
            num_decoder_layers=stored.num_decoder_layers * self.trains_decoder,
            span_head=self.build_span_head_config(),
            lora_rank=rank,
        )

    @property
    def trains_decoder(self) -> bool:
        return True

    def build_span_head_config(self) -> SpanHeadConfig | None:
        return None

    @property
    @abc.abstractmethod
    def schemas(self) -> dict[str, Schema]: ...

    @property
    @abc.abstractmethod
    def train_steps(self) -> int: ...

    @abc.abstractmethod
    def build_task(self, registered: seqio.Task) -> LazyTask[Any]:
        """The counterpart of a registered task, on this experiment's settings and data."""

    @abc.abstractmethod
    def build_converter(
        self, pack: bool = True, readers: int = 1, **options: bool
    ) -> seqio.FeatureConverter:
        """`readers` is how many hosts each read a part of a step's rows."""

    @abc.abstractmethod
    def describe_data(self) -> str: ...

    @abc.abstractmethod
    def compute_training_digests(self) -> list[str]: ...

    @abc.abstractmethod
    def evaluate(self) -> dict[str, Any]:
        """`t5x eval`, on the built-in engine."""

    @abc.abstractmethod
    def format_metrics(self, metrics: Mapping[str, Any]) -> str: ...

    @property
    def members(self) -> Sequence[Member]:
        """The default one first. A method that takes its labels from examples has none."""
        return ()

    @property
    def default_member(self) -> Member:
        if not self.members:
            raise UserError(
                "A MetaNER model has no labels of its own. Score it with `t5x eval` on the "
                "built-in engine, or run `twoiner extract MODEL --examples FILE`."
            )
        return self.members[0]

    @functools.cached_property
    def registered_rates(self) -> TaskRates:
        return flatten_mixture(self.provider, self.settings)

    @functools.cached_property
    def task_rates(self) -> dict[LazyTask[Any], float]:
        return {self.build_task(task): rate for task, rate in self.registered_rates.items()}

    @functools.cached_property
    def mixture(self) -> InterleavedMixture:
        """It is in no registry, so experiments in one process cannot affect one another."""
        return InterleavedMixture(self.provider.name, [*self.task_rates.items()])

    @property
    def directory(self) -> epath.Path:
        return resolve_path(self.settings.get_output_directory(self.mode))

    @property
    def row_count(self) -> int:
        return self.settings.batch_size // self.settings.row_sentences

    @property
    def data_seed(self) -> int:
        return self.settings.random_seed + 1  # TensorFlow gives the seed 0 a meaning of its own.

    @property
    def eval_split(self) -> str | None:
        """Scored during training, or by `t5x eval` and `t5x infer`."""
        if self.mode == "train":
            return self.find_split(self.settings.eval_split, "validation")
        return self.find_split(self.settings.eval_split or "test")

    @property
    def final_split(self) -> str | None:
        if self.mode != "train":
            return self.eval_split
        return self.find_split(self.settings.final_split, "test", "validation")

    def iterate_stages(self) -> Iterator["Experiment"]:
        """The experiments to train, each once the one before it has finished."""
        yield self

    def delete_stage_checkpoints(self) -> None:  # noqa: B027
        """Once the last stage has finished, deletes the weights of those before it."""

    def list_scored_members(self, split: str | None) -> list[Member]:
        return [member for member in self.members if split and member.data.get_documents(split)]

    def check_data(self) -> None:
        """Raises errors in the data, and for lengths that are too short, before training."""
        lengths = self.settings.task_feature_lengths
        for task in self.task_rates:
            task.check_lengths(lengths, "train")
        for split in filter(None, (self.eval_split, self.final_split)):
            for member in self.list_scored_members(split):
                member.main_task.check_lengths(lengths, split)

    def load_params(self, shardings: Params) -> Params:
        stored, seed = self.files.manifest, self.settings.random_seed
        labels = [
            [schema.labels for schema in model.schemas.values()] for model in (self, stored or self)
        ]
        same_labels = self.mode != "train" or labels[0] == labels[1]
        return load_sharded_params(self.files, self.network, shardings, seed, same_labels)

    def get_label_offset(self, member: Member) -> int:
        """A scored run's head has that run's members, whichever the mixture has now."""
        run = None if self.mode == "train" else self.files.fine_tuned_run
        return get_label_offset(run.schemas if run else self.schemas, member.name)

    def build_search(self, member: Member) -> Search:
        constraints, settings = member.data.template.schema.constraints, self.settings
        return Search(self.network, constraints, settings.beam_size, settings.constrained)

    def build_manifest(self) -> Manifest:
        settings = self.settings
        values = self.origin.settings.dump_groups(TrainingSettings, self.settings_group)
        derived = {
            "train_steps": self.origin.train_steps,
            "training_data": self.compute_training_digests(),
        }
        return Manifest(
            network=self.config,
            backbone=self._find_backbone() if settings.lora_rank else None,
            schemas=self.schemas,
            predictor=settings.predictor,
            beam_size=settings.beam_size,
            constrained=settings.constrained,
            threshold=settings.min_score,
            experiment=values | derived,
            defaulted=sorted(values.keys() - self.origin.settings.model_fields_set),
        )

    def _find_backbone(self) -> str:
        """The name by which a run of adapters finds its frozen weights from any directory."""
        if self.files.manifest and self.files.manifest.backbone:
            return self.files.manifest.backbone
        name = self.settings.initial_checkpoint_path
        return str(self.files.weights) if resolve_path(name).exists() else name

    def find_split(self, required: str | None, *defaults: str) -> str | None:
        """A split that the user named must exist. The defaults need not."""
        if required and self.members and not self.list_scored_members(required):
            splits = ", ".join(self.default_member.data.splits)
            raise UserError(f"{self.provider.name} has no {required} split, only {splits}.")
        return next(filter(self.list_scored_members, (required, *defaults)), None)
