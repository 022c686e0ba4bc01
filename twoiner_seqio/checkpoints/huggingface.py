"""Hugging Face's T5 and mT5 checkpoints: safetensors, or Flax weights where a model has none."""

import json
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors.numpy
from etils import epath
from flax import serialization, traverse_util

from twoiner_seqio.errors import UserError
from twoiner_seqio.model.config import T5Config
from twoiner_seqio.model.network import T5, Params
from twoiner_seqio.model.parameters import get_param_shapes, is_backbone, select_params

_SIZES = {
    "vocab_size": "vocab_size",
    "emb_dim": "d_model",
    "num_heads": "num_heads",
    "head_dim": "d_kv",
    "mlp_dim": "d_ff",
    "num_encoder_layers": "num_layers",
    "num_decoder_layers": "num_decoder_layers",
    "relative_buckets": "relative_attention_num_buckets",
    "relative_max_distance": "relative_attention_max_distance",
}
_ACTIVATIONS = {"relu": ("relu",), "gated-gelu": ("gelu", "linear")}
# Applied in order to a T5X name, these give Hugging Face's.
_RENAMES = (
    (r"token_embedder/embedding", "shared"),
    (r"decoder/logits_dense", "lm_head"),
    (r"\w+coder_norm", "final_layer_norm"),
    (r"relpos_bias/rel_embedding", "block.0.layer.0.SelfAttention.relative_attention_bias"),
    (r"layers_(\d+)", r"block.\1.layer"),
    (r"pre_(self_)?attention_layer_norm", "0.layer_norm"),
    (r"pre_cross_attention_layer_norm", "1.layer_norm"),
    (r"encoder_decoder_attention/(\w)\w+", r"1.EncDecAttention.\1"),
    (r"(?:self_)?attention/(\w)\w+", r"0.SelfAttention.\1"),
    (r"^(encoder.*/)(pre_mlp_layer_norm|mlp)", r"\g<1>1.\2"),
    (r"^(decoder.*/)(pre_mlp_layer_norm|mlp)", r"\g<1>2.\2"),
    (r"pre_mlp_layer_norm", "layer_norm"),
    (r"mlp", "DenseReluDense"),
    (r"/(kernel|scale)$", ""),
    (r"/", "."),
)


def _get_hf_name(name: str) -> str:
    for pattern, replacement in _RENAMES:
        name = re.sub(pattern, replacement, name)
    return f"{name}.weight"


def _transpose_kernel(name: str, array: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(array if name == "token_embedder/embedding" else array.T)


def read_config(directory: epath.Path) -> T5Config:
    stored = json.loads((directory / "config.json").read_bytes())
    kind = stored.get("model_type")
    if kind not in ("t5", "mt5"):
        raise UserError(f"{directory} holds a {kind} model. Use T5, T5 1.1, Flan-T5 or mT5.")
    fields: dict[str, Any] = {
        "relative_attention_max_distance": 128,
        "feed_forward_proj": "relu" if kind == "t5" else "gated-gelu",
        "tie_word_embeddings": kind == "t5",
        **stored,
        "num_decoder_layers": stored.get("num_decoder_layers") or stored["num_layers"],
    }
    if fields["feed_forward_proj"] not in _ACTIVATIONS:
        raise UserError(
            f"{directory}: the activation {fields['feed_forward_proj']} is not supported."
        )
    # Transformers 5 writes `tie_word_embeddings: true` for every variant.
    tied = kind == "t5" and fields.get("scale_decoder_outputs", fields["tie_word_embeddings"])
    return T5Config(
        **{t5x_name: fields[hf_name] for t5x_name, hf_name in _SIZES.items()},
        mlp_activations=_ACTIVATIONS[fields["feed_forward_proj"]],
        logits_via_embedding=tied,
    )


def read_params(directory: epath.Path, config: T5Config) -> Params:
    shapes = select_params(get_param_shapes(T5(config)), is_backbone)
    hf_names = {name: _get_hf_name(name) for name in traverse_util.flatten_dict(shapes, sep="/")}
    tensors: dict[str, np.ndarray] = {}
    for shard in directory.glob("model*.safetensors"):
        try:
            with safetensors.safe_open(shard, "numpy") as file:
                tensors |= {n: file.get_tensor(n) for n in {*file.keys()} & {*hf_names.values()}}
        except safetensors.SafetensorError as error:
            raise UserError(f"{shard} is damaged: {error}") from error
    for shard in [] if tensors else directory.glob("flax_model*.msgpack"):
        stored = traverse_util.flatten_dict(serialization.msgpack_restore(shard.read_bytes()))
        for (*module, leaf), array in stored.items():
            tensors[".".join([*module, "weight"])] = array.T if leaf == "kernel" else array
    if "shared.weight" in tensors:  # An output head that equals the embedding is not stored.
        tensors.setdefault("lm_head.weight", tensors["shared.weight"])
    params = {}
    for name, hf_name in hf_names.items():
        if hf_name not in tensors:
            raise UserError(f"The checkpoint in {directory} lacks {hf_name}.")
        params[name] = _transpose_kernel(name, tensors.pop(hf_name).astype(np.float32, copy=False))
    return traverse_util.unflatten_dict(params, sep="/")


def write_checkpoint(directory: epath.Path, config: T5Config, params: Params) -> None:
    flat: Mapping[str, np.ndarray] = traverse_util.flatten_dict(params, sep="/")
    tensors = {_get_hf_name(name): _transpose_kernel(name, array) for name, array in flat.items()}
    safetensors.numpy.save_file(tensors, directory / "model.safetensors", metadata={"format": "pt"})
    fields = {
        "architectures": ["T5ForConditionalGeneration"],
        "model_type": "t5",
        **{hf_name: getattr(config, t5x_name) for t5x_name, hf_name in _SIZES.items()},
        "feed_forward_proj": {v: k for k, v in _ACTIVATIONS.items()}[config.mlp_activations],
        "tie_word_embeddings": config.logits_via_embedding,
        "decoder_start_token_id": 0,
    }
    (directory / "config.json").write_text(json.dumps(fields, indent=2))
    tokenizer = {"tokenizer_class": "T5Tokenizer", "extra_ids": 100}
    (directory / "tokenizer_config.json").write_text(json.dumps(tokenizer, indent=2))
