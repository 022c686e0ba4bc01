"""An experiment's settings, in groups. Each field is the gin macro of its name in capitals."""

import dataclasses
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from twoiner_seqio.errors import UserError
from twoiner_seqio.prompts.schema import Attention

Mode = Literal["train", "eval", "infer"]
Split = Literal["train", "validation", "test"]
PredictorName = Literal["decoder", "span", "ensemble"]
EpisodeKind = Literal["in_context", "plain", "pseudo_in_context", "pseudo_plain", "slots"]
LossNormalizer = Literal[
    "NUM_REAL_TARGET_TOKENS", "NUM_TOTAL_TARGET_TOKENS", "AVERAGE_PER_SEQUENCE"
]
Probability = Annotated[float, Field(ge=0, le=1)]
Fraction = Annotated[float, Field(ge=0, lt=1)]
Seed = Annotated[int, Field(ge=0, lt=2**31)]
_PREDICTOR_DEFAULTS: dict[str, dict[str, Any]] = {
    "decoder": {},
    "span": {"threshold": 0.4, "examples_per_type": 0},
    "ensemble": {"threshold": 0.4},
}


@dataclasses.dataclass(frozen=True)
class BoundObject:
    """An object that gin built, and the bindings that a manifest records in its stead."""

    value: Any
    description: str


Bound = Annotated[
    pydantic.InstanceOf[BoundObject],
    pydantic.WrapSerializer(lambda bound, _: getattr(bound, "description", bound)),
]


class Group(pydantic.BaseModel, frozen=True, extra="forbid"):
    """Settings that one part of the program reads."""


class DataSettings(Group, frozen=True):
    """What both methods' training data depends on."""

    random_seed: Seed = 0
    attention: Attention = "shared"
    label_words: dict[str, str] = {}
    lowercase_share: Probability = 0.0


class OptimizerSettings(Group, frozen=True):
    optimizer: Bound | None = None
    learning_rate: PositiveFloat = 2e-4
    learning_rate_schedule: Literal["linear", "constant"] | Bound = "linear"
    warmup_steps: NonNegativeInt | None = None
    scale_learning_rate: bool = True
    adam_betas: tuple[Fraction, Fraction] = (0.7, 0.95)
    max_gradient_norm: PositiveFloat | None = 0.1
    train_embeddings: bool = False
    lora_rank: Annotated[int, Field(ge=0, le=1024)] = 0


class LossSettings(Group, frozen=True):
    z_loss: NonNegativeFloat = 0.0
    label_smoothing: Fraction = 0.0
    loss_normalizing_factor: LossNormalizer | PositiveFloat | None = "NUM_REAL_TARGET_TOKENS"


class TrainingSettings(DataSettings, OptimizerSettings, LossSettings, frozen=True):
    """With one method's group, all that decides a run's weights."""

    mixture_or_task_name: str | None = None
    initial_checkpoint_path: str = "google/flan-t5-base"
    train_steps: PositiveInt | None = None
    batch_size: PositiveInt = 8
    sentences_per_row: PositiveInt = 8
    dropout_rate: Fraction = 0.1
    use_hardware_rng: bool = False

    @property
    def row_sentences(self) -> int:
        return max(n for n in range(1, self.sentences_per_row + 1) if self.batch_size % n == 0)


class TwoinerSettings(DataSettings, frozen=True):
    shots: PositiveInt | None = None
    support_seed: Seed | None = None
    train_on_validation: bool = False
    auxiliary_tasks: tuple[str, ...] = ("entity_extraction", "entity_typing", "type_extraction")
    auxiliary_ratio: NonNegativeFloat = 1.0
    instructions: dict[str, Annotated[str, Field(pattern=r"\w")]] = {}
    examples_per_type: NonNegativeInt | None = None
    examples_in_prompt: PositiveInt = 24
    examples_on_all_tasks: bool = False
    avoid_own_examples: bool = True
    swap_share: Probability = 0.8
    self_training: bool = False
    student: str | None = None
    predictor: PredictorName = "ensemble"
    span_loss_weight: PositiveFloat = 1.0
    agree_article: bool = False
    fold_case: bool = True


class MetaNerSettings(DataSettings, frozen=True):
    """The defaults are those of MetaNER's authors."""

    episode_rates: dict[EpisodeKind, NonNegativeFloat] = {
        "in_context": 4,
        "plain": 4,
        "pseudo_in_context": 1,
        "pseudo_plain": 1,
    }
    episode_types: Annotated[int, Field(ge=1, le=64)] = 5
    demonstrations: PositiveInt = 5
    prompt_tokens: Annotated[int, Field(ge=128, le=8192)] = 512
    positive_query_share: Probability = 0.6
    anonymized_share: Probability = 0.8
    pseudo_masked_share: Probability = 1.0
    exhaustive_share: Probability = 0.0
    fragment_share: Probability = 0.0
    meta_loss_weight: NonNegativeFloat = 0.05
    meta_loss_period: PositiveInt = 10
    surrogate_learning_rate: PositiveFloat = 1e-4


class DecodingSettings(Group, frozen=True):
    """A run stores these as its defaults for extraction."""

    predictor: PredictorName = "ensemble"
    beam_size: Annotated[int, Field(ge=1, le=16)] = 1
    constrained: bool = True
    threshold: Probability = 0.5

    @property
    def min_score(self) -> float:
        """Unconstrained search scores whole sequences, so it says little of any one entity."""
        return self.threshold if self.constrained or self.predictor != "decoder" else 0.0


class EvaluationSettings(Group, frozen=True):
    eval_period: PositiveInt = 100
    eval_split: Split | None = None
    final_split: Split | None = None
    validation_size: NonNegativeInt = 200
    show_sentences: NonNegativeInt = 0
    evaluator_num_examples: PositiveInt | None = None
    evaluator_use_memory_cache: bool = True
    json_write_n_results: NonNegativeInt | None = None
    eval_steps: NonNegativeInt | None = None  # T5X's batches of validation loss; none is computed.
    episode_seeds: Annotated[tuple[PositiveInt, ...], Field(min_length=1)] = tuple(range(1, 11))
    anonymize_examples: bool = False


class HardwareSettings(Group, frozen=True):
    dtype: Literal["bfloat16", "float32"] | None = None
    num_partitions: PositiveInt = 1
    shard_parameters: bool = False
    num_microbatches: PositiveInt = 1
    rematerialize: bool = False


class FileSettings(Group, frozen=True):
    mixture_or_task_module: str | None = None
    task_feature_lengths: dict[Literal["inputs", "targets"], PositiveInt] | None = None
    use_cached_tasks: bool = False
    vocabulary: str | None = None
    model_dir: str | None = None
    checkpoint_period: PositiveInt | None = None
    keep_checkpoints: PositiveInt | None = 2
    keep_optimizer_state: bool = True
    checkpoint_path: str | None = None
    eval_output_dir: str | None = None
    infer_output_dir: str | None = None
    infer_file: str | None = None
    num_shards: PositiveInt = 1


class Settings(
    TrainingSettings,
    TwoinerSettings,
    MetaNerSettings,
    DecodingSettings,
    EvaluationSettings,
    HardwareSettings,
    FileSettings,
    frozen=True,
):
    @property
    def save_period(self) -> int:
        return self.checkpoint_period or self.eval_period

    def dump_groups(self, *groups: type[Group]) -> dict[str, Any]:
        names = {name for group in groups for name in group.model_fields}
        return self.model_dump(mode="json", include=names)

    def with_defaults(self, defaults: Mapping[str, Any]) -> Self:
        """Other values for the fields that were not set, which still count as not set."""
        given = {name: getattr(self, name) for name in self.model_fields_set}
        merged = self.from_macros({**dict(self), **defaults, **given})
        return self.model_construct(set(given), **dict(merged))

    def choose_predictor_defaults(self, predictor: PredictorName | None = None) -> dict[str, Any]:
        """The default predictor, unless `predictor` names it, and the defaults that go with it."""
        if not predictor and (self.attention == "full" or not self.constrained):
            predictor = "decoder"
        if not predictor or "predictor" in self.model_fields_set:
            predictor = self.predictor
        return {"predictor": predictor} | _PREDICTOR_DEFAULTS[predictor]

    def get_required(self, field: str) -> str:
        value = getattr(self, field)
        if not value:
            raise UserError(f'{field.upper()} is not set. Add --gin.{field.upper()}=\\"…\\".')
        return str(value)

    def get_output_directory(self, mode: Mode) -> str:
        return self.get_required("model_dir" if mode == "train" else f"{mode}_output_dir")

    @classmethod
    def from_macros(cls, macros: Mapping[str, Any]) -> Self:
        try:
            return cls(**{name.lower(): value for name, value in macros.items()})
        except pydantic.ValidationError as error:
            details = error.errors()[0]
            name, message = str(details["loc"][0]).upper(), details["msg"]
            if details["type"] == "is_instance_of":
                message = "It must be a gin reference, such as @optax.adamw"
            raise UserError(f"{name} = {details['input']!r} is not valid. {message}.") from error
