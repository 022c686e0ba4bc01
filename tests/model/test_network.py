"""The Flax T5, against Transformers."""

import dataclasses

import jax
import numpy as np
import pytest
import torch
import transformers
from flax import serialization, traverse_util
from harness import TINY
from transformers_oracle import VARIANTS, assert_same_gradient, build_model_pair, compute_hf_loss

from twoiner_seqio.checkpoints import huggingface
from twoiner_seqio.checkpoints.loading import load_config, load_params
from twoiner_seqio.checkpoints.locating import find_model
from twoiner_seqio.losses.cross_entropy import compute_token_losses
from twoiner_seqio.model.layers import RuntimeConfig
from twoiner_seqio.model.network import T5, PackedSequences
from twoiner_seqio.tokenization.packing import RowShape, Sample, pack_rows


def random_samples(prompt_lengths=(0, 0)):
    rng = np.random.default_rng(0)
    prompts = [rng.integers(2, 64, length) for length in prompt_lengths]
    return [
        Sample(n % 2, prompts[n % 2], *(rng.integers(2, 64, rng.integers(1, 12)) for _ in "it"))
        for n in range(6)
    ]


def packed(samples, packs=2):
    prompts = {sample.prompt_id: len(sample.prompt) for sample in samples}
    [row] = pack_rows(samples, RowShape(len(samples), sum(prompts.values()), packs, 48, 48))
    return {name: feature[None] for name, feature in row.items()}


def loss_and_gradient(network, params, batch):
    return jax.jit(jax.value_and_grad(lambda p: compute_token_losses(network, p, batch).sum()))(
        params
    )


@pytest.mark.parametrize("name", ["google-t5/t5-small", "google/flan-t5-small"])
def test_pretrained_logits_match(name):
    files = find_model(name)
    config = load_config(files)
    inputs = np.array(
        [
            (
                *files.vocabulary.encode(
                    "translate English to German: " + "The house is nice. " * 40
                ),
                1,
            )
        ]
    )
    targets = np.array([(*files.vocabulary.encode("Das Haus ist schön. " * 8), 1)])
    actual = jax.jit(T5(config).apply)(
        {"params": load_params(files, config)},
        None,
        *(PackedSequences.of_padded(x[None]) for x in (inputs, targets)),
    )
    with torch.no_grad():
        hf_model = transformers.T5ForConditionalGeneration.from_pretrained(files.weights)(
            torch.tensor(inputs), labels=torch.tensor(targets)
        )
    assert np.abs(actual[0] - hf_model.logits.numpy()).max() < 1e-3


@pytest.mark.parametrize(
    ("variant", "prompt_lengths"), [*((v, (0, 0)) for v in VARIANTS), ("t5_1_1", (150, 9))]
)
def test_packed_loss_and_gradient_match_samples_run_alone(variant, prompt_lengths, tmp_path):
    hf_model, config, params = build_model_pair(variant, tmp_path)
    samples = random_samples(prompt_lengths)
    loss, gradient = loss_and_gradient(T5(config), params, packed(samples))
    expected = sum(compute_hf_loss(hf_model, s.prompt, s.inputs, s.targets) for s in samples)
    expected.backward()
    assert loss == pytest.approx(expected.item(), rel=1e-5)
    assert_same_gradient(gradient, hf_model, tmp_path)


@pytest.mark.parametrize(
    ("runtime", "tolerance"),
    [(RuntimeConfig("bfloat16"), 0.03), (RuntimeConfig(rematerialize=True), 1e-5)],
)
def test_runtime_config_does_not_change_the_gradient(runtime, tolerance, tmp_path):
    _, config, params = build_model_pair("t5_1_1", tmp_path)
    batch = packed(random_samples((20, 9)))
    exact, other = (
        np.concatenate(
            [
                np.ravel(x)
                for x in jax.tree.leaves(loss_and_gradient(T5(config, e), params, batch)[1])
            ]
        )
        for e in (RuntimeConfig(), runtime)
    )
    assert np.linalg.norm(exact - other) < tolerance * np.linalg.norm(exact)


def test_flax_weights_stand_in_for_safetensors(tmp_path):
    hf_model, config, params = build_model_pair("mt5", tmp_path)
    (tmp_path / "model.safetensors").unlink()
    stored = {}
    for name, module in hf_model.named_modules():
        if hasattr(module, "weight"):
            leaf = {"Linear": "kernel", "Embedding": "embedding"}.get(
                type(module).__name__, "weight"
            )
            weight = module.weight.detach().numpy()
            stored[f"{name}.{leaf}"] = weight.T if leaf == "kernel" else weight
    tree = traverse_util.unflatten_dict(stored, sep=".")
    (tmp_path / "flax_model.msgpack").write_bytes(serialization.msgpack_serialize(tree))
    np.testing.assert_equal(huggingface.read_params(tmp_path, config), params)


def test_parameters_have_t5x_names(tiny_backbone):
    config = huggingface.read_config(tiny_backbone)
    assert dataclasses.asdict(config) == dataclasses.asdict(TINY)
    params = traverse_util.flatten_dict(huggingface.read_params(tiny_backbone, config), sep="/")
    assert params["encoder/layers_1/mlp/wi_0/kernel"].shape == (32, 64)
    assert params["decoder/relpos_bias/rel_embedding"].shape == (4, 32)
    assert params["decoder/layers_0/encoder_decoder_attention/out/kernel"].shape == (32, 32)
    assert params["decoder/logits_dense/kernel"].shape == (32, 640)
