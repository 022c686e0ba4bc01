"""A network's parameter tree: its shapes, initial values and groups."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import traverse_util
from jaxtyping import Array

from twoiner_seqio.model.network import T5, EncodedPrompt, PackedSequences, Params
from twoiner_seqio.model.span_head import Words

ParamName = tuple[str, ...]
_VOCABULARY_TABLES = {("token_embedder", "embedding"), ("decoder", "logits_dense", "kernel")}
_BACKBONE_MODULES = {"token_embedder", "encoder", "decoder"}
_BACKBONE_LEAVES = {"embedding", "rel_embedding", "kernel", "scale"}


def initialize_params(network: T5, key: Array) -> Params:
    packs = PackedSequences(*jnp.ones((4, 1, 1, 1), jnp.int32))

    def use_every_module(network: T5) -> None:
        features = network.encode(packs, None)
        if network.config.num_decoder_layers:
            network.decode(None, packs, features, packs)
        if network.config.span_head:
            prompt = EncodedPrompt(packs, [], [], features)
            network.score_words(prompt, packs.tokens[0], features, Words(*packs))

    return network.init({"params": key}, method=use_every_module)["params"]


@functools.cache
def get_param_shapes(network: T5) -> Params:
    """Traces one layer of each stack, and repeats it."""
    config = network.config
    layers = {"num_encoder_layers": 1, "num_decoder_layers": min(1, config.num_decoder_layers)}
    shallow = network.clone(config=dataclasses.replace(config, **layers))  # type: ignore[arg-type]
    shapes = dict(jax.eval_shape(lambda: initialize_params(shallow, jax.random.key(0))))
    depths = {"encoder": config.num_encoder_layers, "decoder": config.num_decoder_layers}
    for stack in depths.keys() & shapes.keys():
        shapes[stack] |= {f"layers_{n}": shapes[stack]["layers_0"] for n in range(depths[stack])}
    return shapes


def complete_params(network: T5, stored: Params, shardings: Params, key: Array) -> Params:
    """The network's parameters: those of `stored`, and initial values for those that it lacks."""
    flat, flat_shardings = map(traverse_util.flatten_dict, (stored, shardings))
    missing = {name: sharding for name, sharding in flat_shardings.items() if name not in flat}

    def initialize_missing() -> dict[ParamName, Array]:
        initial = traverse_util.flatten_dict(initialize_params(network, key))
        return {name: initial[name] for name in missing}

    flat |= jax.jit(initialize_missing, out_shardings=missing)() if missing else {}
    return traverse_util.unflatten_dict({name: flat[name] for name in flat_shardings})


def get_param_name(path: jax.tree_util.KeyPath) -> ParamName:
    return tuple(key.key for key in path)


def is_vocabulary_table(name: ParamName) -> bool:
    return name in _VOCABULARY_TABLES


def is_backbone(name: ParamName) -> bool:
    """Whether T5 itself has the parameter, and so pre-training has set its scale."""
    return name[0] in _BACKBONE_MODULES and name[-1] in _BACKBONE_LEAVES


def is_adapter(name: ParamName) -> bool:
    return name[-1] in ("lora_a", "lora_b")


def is_label_specific(name: ParamName) -> bool:
    return name[-1] in ("label_kernel", "label_bias")


def select_params(params: Params, predicate: Callable[[ParamName], bool]) -> Params:
    flat = traverse_util.flatten_dict(params)
    return traverse_util.unflatten_dict({n: value for n, value in flat.items() if predicate(n)})


def build_mask(predicate: Callable[[ParamName], bool]) -> Callable[[Params], Params]:
    """A mask function for `optax.masked`."""
    return lambda params: jax.tree.map_with_path(lambda p, _: predicate(get_param_name(p)), params)
