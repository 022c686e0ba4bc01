"""Transformers' T5, as the reference for our network and losses."""

import numpy as np
import torch
import transformers
from flax import traverse_util

from twoiner_seqio.checkpoints import huggingface

VARIANTS = {
    "t5_1_0": (transformers.T5ForConditionalGeneration, {}),
    "t5_1_1": (
        transformers.T5ForConditionalGeneration,
        {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False},
    ),
    "mt5": (transformers.MT5ForConditionalGeneration, {}),
}


def build_model_pair(variant, directory):
    """A random model in Transformers, and the same one loaded from its files."""
    model_class, options = VARIANTS[variant]
    torch.manual_seed(0)
    sizes = {
        "vocab_size": 64,
        "d_model": 32,
        "d_kv": 8,
        "d_ff": 48,
        "num_layers": 2,
        "num_heads": 3,
    }
    hf_model = model_class(
        model_class.config_class(**sizes, **options, decoder_start_token_id=0)
    ).eval()
    if variant != "t5_1_0":
        hf_model.lm_head.weight = torch.nn.Parameter(torch.randn(64, 32) / 6)
    hf_model.save_pretrained(directory)
    config = huggingface.read_config(directory)
    return hf_model, config, huggingface.read_params(directory, config)


def compute_hf_features(model, prompt, inputs):
    """One sample alone, with the shared prompt written as an explicit attention mask."""
    tokens = torch.tensor([[*prompt, *inputs]])
    mask = torch.zeros(1, 1, tokens.shape[1], tokens.shape[1])
    mask[..., : len(prompt), len(prompt) :] = -1e9
    return model.encoder(tokens, attention_mask=mask).last_hidden_state


def compute_hf_loss(model, prompt, inputs, targets):
    """Summed over the target's tokens."""
    encoded = (compute_hf_features(model, prompt, inputs),)
    return model(encoder_outputs=encoded, labels=torch.tensor([[*targets]])).loss * len(targets)


def convert_hf_params(model, directory):
    model.save_pretrained(directory)
    return huggingface.read_params(directory, huggingface.read_config(directory))


def assert_same_gradient(actual, model, directory):
    """Consumes `model`."""
    for parameter in model.parameters():
        parameter.data = parameter.grad
    expected = traverse_util.flatten_dict(convert_hf_params(model, directory))
    for name, value in traverse_util.flatten_dict(actual).items():
        np.testing.assert_allclose(
            value, expected[name], atol=1e-4 * np.abs(expected[name]).max(), err_msg=str(name)
        )
