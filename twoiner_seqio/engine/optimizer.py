"""The optimizer, its schedule, and its state in the form that T5X saves."""

import functools
from collections.abc import Mapping
from typing import Any

import jax
import optax
from flax import serialization, traverse_util

from twoiner_seqio.config.settings import OptimizerSettings, Settings
from twoiner_seqio.errors import UserError
from twoiner_seqio.losses.objective import is_trained
from twoiner_seqio.model.network import Params
from twoiner_seqio.model.parameters import (
    build_mask,
    get_param_name,
    is_adapter,
    is_backbone,
    is_label_specific,
)

_UNIT_RMS = 0.1  # A tensor of this root mean square learns at LEARNING_RATE itself.
_WARMUP_FRACTION = 0.05
_ADAPTER_RATE_FACTOR, _HEAD_RATE_FACTOR = 10, 15


def count_warmup_steps(settings: OptimizerSettings, step_count: int) -> int:
    if settings.warmup_steps is not None:
        return settings.warmup_steps
    return int(_WARMUP_FRACTION * step_count) if settings.learning_rate_schedule == "linear" else 0


def build_schedule(settings: OptimizerSettings, step_count: int) -> optax.Schedule:
    kind = settings.learning_rate_schedule
    if not isinstance(kind, str):
        try:
            float(kind.value(0))
        except TypeError as error:
            raise UserError(
                f"LEARNING_RATE_SCHEDULE = {kind.description} must map a step to a rate, as "
                "@optax.cosine_decay_schedule() does."
            ) from error
        return kind.value
    peak, warmup = settings.learning_rate, count_warmup_steps(settings, step_count)
    rising = optax.linear_schedule(peak / (warmup + 1), peak, max(1, warmup))
    after = optax.linear_schedule(
        peak, 0.0 if kind == "linear" else peak, max(1, step_count - warmup)
    )
    return optax.join_schedules([rising, after], [warmup])


def build_optimizer(settings: Settings, step_count: int) -> optax.GradientTransformation:
    """Frozen parameters get no state, and pass their zero gradients through."""
    schedule = build_schedule(settings, step_count)
    if settings.optimizer:
        optimizer = _build_bound_optimizer(settings.optimizer.value, schedule)
    else:
        optimizer = _build_adam(settings, schedule)
        if settings.lora_rank or settings.predictor != "decoder":
            optimizer = optax.chain(optimizer, optax.stateless(_scale_new_params))
    if settings.train_embeddings and not settings.lora_rank:
        return optimizer
    return optax.masked(optimizer, build_mask(functools.partial(is_trained, settings=settings)))


def map_state(
    optimizer: optax.GradientTransformation,
    state: optax.OptState,
    params: Params,
    values: Params,
    default: Any,
) -> optax.OptState:
    """`state`, with a parameter's entry in `values` for each array of its shape, else `default`."""

    def is_masked(node: Any) -> bool:
        return isinstance(node, optax.MaskedNode)

    def choose_value(array: Any, param: Any, value: Any) -> Any:
        return array if is_masked(array) else value if array.shape == param.shape else default

    return optax.tree_utils.tree_map_params(
        optimizer,
        choose_value,
        state,
        params,
        values,
        transform_non_params=lambda _: default,
        is_leaf=is_masked,
    )


def serialize_state(state: optax.OptState) -> Mapping[str, Any]:
    """Nested dictionaries, without the empty ones."""
    return traverse_util.unflatten_dict(
        traverse_util.flatten_dict(serialization.to_state_dict(state))
    )


def deserialize_state(shapes: optax.OptState, saved: Mapping[str, Any]) -> optax.OptState:
    flat = traverse_util.flatten_dict(serialization.to_state_dict(shapes), keep_empty_nodes=True)
    flat |= traverse_util.flatten_dict(saved)
    return serialization.from_state_dict(shapes, traverse_util.unflatten_dict(flat))


def _build_adam(
    settings: OptimizerSettings, schedule: optax.Schedule
) -> optax.GradientTransformation:
    """Checkpoints store this nesting of chains."""
    optimizer = optax.adam(schedule, *settings.adam_betas)
    if settings.max_gradient_norm:
        # Gradients shrink tenfold in a few steps. Adam would divide the later ones by the first.
        optimizer = optax.chain(optax.clip_by_global_norm(settings.max_gradient_norm), optimizer)
    if settings.scale_learning_rate:
        # T5 was pre-trained so, and its tensors differ in size by a factor of tens. Any other
        # parameter is left out: one that starts at zero would barely move.
        scaling = optax.chain(optax.scale_by_param_block_rms(), optax.scale(1 / _UNIT_RMS))
        optimizer = optax.chain(optimizer, optax.masked(scaling, build_mask(is_backbone)))
    return optimizer


def _scale_new_params(updates: Params, _: Any) -> Params:
    """Parameters that start at zero need higher rates than pre-trained ones."""

    def scale_update(path: jax.tree_util.KeyPath, update: Any) -> Any:
        name = get_param_name(path)
        if is_adapter(name):
            return update * _ADAPTER_RATE_FACTOR
        is_free_vector = is_label_specific(name) or name[-1] == "shared_kernel"
        return update * _HEAD_RATE_FACTOR if is_free_vector else update

    return jax.tree.map_with_path(scale_update, updates)


def _build_bound_optimizer(value: Any, schedule: optax.Schedule) -> optax.GradientTransformation:
    """From a transformation, a function of `learning_rate` that returns one, or a list of those."""
    if isinstance(value, optax.GradientTransformation):
        return value
    if isinstance(value, list | tuple):
        return optax.chain(*(_build_bound_optimizer(item, schedule) for item in value))
    try:
        optimizer = value(learning_rate=schedule)
    except TypeError as error:
        raise UserError(f"OPTIMIZER cannot be built: {' '.join(str(error).split())}") from error
    if not isinstance(optimizer, optax.GradientTransformation):
        raise UserError(f"OPTIMIZER must give an Optax transformation, not {optimizer!r:.60}.")
    return optimizer
