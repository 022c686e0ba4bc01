"""The model class that upstream T5X drives. It meets T5X's contract without importing it."""

import functools
from collections.abc import Mapping
from typing import Any

import clu.metrics
import jax
import jax.numpy as jnp
from flax import traverse_util
from flax.linen.partitioning import AxisMetadata
from jaxtyping import Array, Float, Int

from twoiner_seqio.decoding.search import Context, Predictions
from twoiner_seqio.decoding.span_scoring import find_spans
from twoiner_seqio.engine.experiments.base import Experiment
from twoiner_seqio.inference.predictors import needs_decoder
from twoiner_seqio.losses.cross_entropy import compute_normalizer, compute_token_losses
from twoiner_seqio.losses.forward import Batch
from twoiner_seqio.losses.objective import compute_training_loss
from twoiner_seqio.model.network import PackedSequences, Params
from twoiner_seqio.model.parameters import initialize_params
from twoiner_seqio.model.sharding import get_logical_axes
from twoiner_seqio.model.span_head import Words
from twoiner_seqio.tasks.converter import get_task_marker
from twoiner_seqio.tokenization.copy_table import build_trie, get_max_target_length
from twoiner_seqio.tokenization.span_features import build_label_ids

Unpacked = Mapping[str, Int[Array, "b ..."]]  # See `SharedPromptConverter`.
Metrics = dict[str, clu.metrics.Metric]


class TwoinerModel:
    def __init__(self, experiment: Experiment, optimizer_def: Any = None) -> None:
        self._experiment = experiment
        self.optimizer_def = optimizer_def
        self.FEATURE_CONVERTER_CLS = functools.partial(
            experiment.build_converter, readers=jax.process_count()
        )
        self.input_vocabulary = self.output_vocabulary = experiment.vocabulary

    def get_initial_variables(
        self, rng: Array, input_shapes: Any, input_types: Any = None
    ) -> dict[str, Any]:
        params = initialize_params(self._experiment.network, rng)
        axes = {
            (*name[:-1], f"{name[-1]}_axes"): AxisMetadata(get_logical_axes(name, param.ndim))
            for name, param in traverse_util.flatten_dict(params).items()
        }
        return {"params": params, "params_axes": traverse_util.unflatten_dict(axes)}

    def loss_fn(
        self, params: Params, batch: Batch, dropout_rng: Array | None
    ) -> tuple[Float[Array, ""], Metrics]:
        network, settings = self._experiment.network, self._experiment.settings
        # T5X sums the microbatches' gradients, and shows this function one microbatch at a time.
        is_counted = isinstance(settings.loss_normalizing_factor, str)
        normalizer = compute_normalizer(batch, settings) * (
            settings.num_microbatches if is_counted else 1
        )
        loss, losses = compute_training_loss(
            network, settings, params, batch, dropout_rng, normalizer
        )
        count = jnp.float32(1 / settings.num_microbatches)
        return loss, {name: clu.metrics.Average(total=v, count=count) for name, v in losses.items()}

    def eval_fn(self, params: Params, batch: Batch) -> tuple[Float[Array, ""], Metrics]:
        return self.loss_fn(params, batch, None)

    def predict_batch_with_aux(
        self, params: Params, batch: Unpacked, rng: Array | None = None
    ) -> Predictions:
        members = self._experiment.members
        [member] = (m for m in members if get_task_marker(m.main_task.prompt_id) in batch)
        search, template = self._experiment.build_search(member), member.data.template
        prompt, inputs = search.encode_prompt(params, _get_prompt(batch)), batch["inputs"]
        predictor, suffixes = self._experiment.settings.predictor, template.label_suffix_tokens
        tokens, aux = jnp.zeros_like(inputs[:, :1]), dict[str, Array]()
        if needs_decoder(predictor, template.schema):
            context = Context(params, prompt, jnp.asarray(build_trie(suffixes)))
            length = get_max_target_length(batch["copy_table"].shape[1], suffixes)
            tokens, aux = search.with_drafting().decode(
                context, inputs, batch["copy_table"], length
            )
        if prompt and predictor != "decoder":
            length = prompt.packs.tokens.size
            label_ids = jnp.asarray(
                build_label_ids(
                    template.label_token_spans, self._experiment.get_label_offset(member), length
                )
            )
            packs, words = (
                PackedSequences.of_padded(inputs[None]),
                Words.of_padded(batch["word_lengths"][None]),
            )
            aux["head_spans"], aux["head_scores"] = find_spans(
                search.network, params, prompt, label_ids, packs, words
            )
        return tokens, aux

    def predict_batch(
        self, params: Params, batch: Unpacked, rng: Array | None = None
    ) -> Int[Array, "b t"] | Predictions:
        """`t5x.infer` names its output after this mode, and its entities need the auxiliary
        arrays."""
        predictions = self.predict_batch_with_aux(params, batch, rng)
        return predictions if self._experiment.mode == "infer" else predictions[0]

    def score_batch(self, params: Params, batch: Unpacked) -> Float[Array, " b"]:
        """The log-likelihood of each example's targets."""
        packs = {
            name: PackedSequences.of_padded(batch[name][None]) for name in ("inputs", "targets")
        }
        packs |= {"prompts": prompt} if (prompt := _get_prompt(batch)) else {}
        row = {name: jnp.stack(fields, 1) for name, fields in packs.items()}
        return -compute_token_losses(self._experiment.network, params, row)[0].sum(-1)


def _get_prompt(batch: Unpacked) -> PackedSequences | None:
    """Every example has the same prompt, so it is encoded once."""
    if "prompt" not in batch:
        return None
    return PackedSequences.of_padded(batch["prompt"][None, :1], is_prompt=True)
