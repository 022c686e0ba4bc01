"""Loads a network from a run directory, a T5X checkpoint or Hugging Face files."""

import dataclasses
from typing import Any

import jax
from flax import traverse_util

from twoiner_seqio.checkpoints import huggingface, t5x
from twoiner_seqio.checkpoints.checksums import verify_backbone
from twoiner_seqio.checkpoints.locating import ModelFiles, find_model
from twoiner_seqio.errors import UserError
from twoiner_seqio.model.config import T5Config
from twoiner_seqio.model.layers import scale_adapter
from twoiner_seqio.model.network import T5, Params
from twoiner_seqio.model.parameters import (
    ParamName,
    complete_params,
    get_param_shapes,
    is_backbone,
    is_label_specific,
    select_params,
)
from twoiner_seqio.model.sharding import put_on_mesh

_SENTINELS_AND_PADDING = 256


def load_config(files: ModelFiles) -> T5Config:
    if files.manifest:
        config = files.manifest.network
    else:
        try:
            config = (t5x if files.is_t5x else huggingface).read_config(files.weights)
        except UserError:
            raise
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise UserError(f"{files.weights} is damaged: {error!r:.200}") from error
    if not 0 <= config.vocab_size - files.vocabulary.size <= _SENTINELS_AND_PADDING:
        raise UserError(
            f"{files.weights} has {config.vocab_size} embeddings, but {files.vocabulary_path} has "
            f"{files.vocabulary.size} tokens. Set VOCABULARY to the model's SentencePiece file."
        )
    return config


def load_params(files: ModelFiles, config: T5Config) -> Params:
    """The stored parameters that `config` has, as float32 NumPy arrays."""
    return _read_params(files, config, get_param_shapes(T5(config)))


def load_sharded_params(
    files: ModelFiles, network: T5, shardings: Params, seed: int = 0, same_labels: bool = True
) -> Params:
    """The parameters of `network`, on their devices. Those that `files` lack are initialized."""
    specs = jax.tree.map(
        lambda shape, sharding: shape.update(sharding=sharding),
        get_param_shapes(network),
        shardings,
    )
    specs = select_params(specs, lambda name: same_labels or not is_label_specific(name))
    params = _read_params(files, network.config, specs)
    return complete_params(network, params, shardings, jax.random.key(seed))


def _read_params(files: ModelFiles, config: T5Config, specs: Params) -> Params:
    """Those of `specs` that are stored in that shape. If `config` has no adapters, stored ones are
    merged into their kernels."""
    stored_config = load_config(files)
    stored = traverse_util.flatten_dict(get_param_shapes(T5(stored_config)))
    requested = {
        name: spec
        for name, spec in traverse_util.flatten_dict(specs).items()
        if name in stored and stored[name].shape == spec.shape
    }
    if files.is_t5x and not stored_config.lora_rank:
        return t5x.read(files.weights, {"target": traverse_util.unflatten_dict(requested)})[
            "target"
        ]
    if stored_config.lora_rank:
        arrays = _read_adapted_params(files, stored_config, merge=not config.lora_rank)
    else:
        arrays = traverse_util.flatten_dict(huggingface.read_params(files.weights, config))
    return traverse_util.unflatten_dict(
        {
            name: put_on_mesh(arrays[name], spec.sharding) if spec.sharding else arrays[name]
            for name, spec in requested.items()
        }
    )


def _read_adapted_params(files: ModelFiles, config: T5Config, merge: bool) -> dict[ParamName, Any]:
    """A checkpoint of adapters, with the weights of the backbone that its manifest names."""
    shapes, name = get_param_shapes(T5(config)), str(files.manifest and files.manifest.backbone)
    trained = t5x.read(
        files.weights, {"target": select_params(shapes, lambda n: not is_backbone(n))}
    )
    try:
        frozen = load_params(
            find_model(name), dataclasses.replace(config, lora_rank=0, span_head=None)
        )
    except UserError as error:
        raise UserError(f"{files.weights} holds only adapters for {name}. {error}") from error
    verify_backbone(files.weights, frozen, name)
    arrays = traverse_util.flatten_dict(frozen) | traverse_util.flatten_dict(trained["target"])
    for *module, _ in [name for name in arrays if merge and name[-1] == "lora_a"]:
        kernel, lora_a, lora_b = (arrays[*module, leaf] for leaf in ("kernel", "lora_a", "lora_b"))
        arrays[*module, "kernel"] = kernel + lora_a @ scale_adapter(lora_b, kernel)
    return arrays
