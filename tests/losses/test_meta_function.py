"""The surrogate and the meta-function loss, against plain PyTorch on one sample at a time."""

import copy

import jax
import numpy as np
import pytest
import torch
from transformers_oracle import (
    assert_same_gradient,
    build_model_pair,
    compute_hf_features,
    compute_hf_loss,
    convert_hf_params,
)

from twoiner_seqio.config.settings import Settings
from twoiner_seqio.losses.cross_entropy import compute_normalizer, compute_token_losses
from twoiner_seqio.losses.meta_function import train_surrogate
from twoiner_seqio.losses.objective import compute_training_loss
from twoiner_seqio.model.network import T5
from twoiner_seqio.tasks.metaner.packing import MetaShape, TokenizedEpisode, pack_episodes
from twoiner_seqio.tokenization.packing import RowShape, Sample

SETTINGS = Settings(meta_loss_weight=0.7, surrogate_learning_rate=0.003, train_embeddings=True)


class Case:
    """Three rows: a plain episode; it again, beside one with demonstrations; and padding."""

    def __init__(self, attention):
        rng = np.random.default_rng(0)
        types, demonstrations, heading, other = (
            rng.integers(2, 64, n).tolist() for n in (5, 17, 2, 6)
        )
        self.shared = attention == "shared"
        self.type_list, self.listed = types + heading, len(types)

        def pairs(count):
            return [
                [rng.integers(2, 64, rng.integers(2, 9)).tolist() for _ in "it"]
                for _ in range(count)
            ]

        self.queries, self.surrogate_batch = pairs(3 if self.shared else 1), pairs(2)
        self.samples = [
            Sample(1, *self.split(types + demonstrations + heading, i), t) for i, t in self.queries
        ]
        others = [Sample(2, *self.split(other, i), t) for i, t in pairs(len(self.queries))]
        surrogate_batch = [(self.split(self.type_list, i)[1], t) for i, t in self.surrogate_batch]
        episode = TokenizedEpisode(
            self.samples, (len(types), len(types + demonstrations)), surrogate_batch
        )
        plain = TokenizedEpisode(others, (0, 0), [])
        shape = RowShape(10, 32 * self.shared, 2, 40, 32)
        meta = MetaShape(RowShape(2, 8 * self.shared, 2, 16, 8), shape)
        rows = [
            *pack_episodes([plain], shape, meta, [True]),
            *pack_episodes([plain, episode], shape, meta, [True]),
        ]
        self.all_samples = self.samples + 2 * others
        self.batch = {n: np.stack([rows[0][n], rows[1][n], 0 * rows[0][n]]) for n in rows[0]}

    def split(self, prefix, inputs):
        return (prefix, inputs) if self.shared else ([], prefix + inputs)

    def train_hf_surrogate(self, model):
        surrogate = copy.deepcopy(model)
        named = surrogate.encoder.named_parameters()
        trained = [weights for name, weights in named if "embed_tokens" not in name]
        adamw = torch.optim.AdamW(trained, SETTINGS.surrogate_learning_rate, weight_decay=0.01)
        total = sum(
            compute_hf_loss(surrogate, *self.split(self.type_list, i), t)
            for i, t in self.surrogate_batch
        )
        (total / sum(len(targets) for _, targets in self.surrogate_batch)).backward()
        adamw.step()
        return surrogate

    def compute_hf_distance(self, model):
        surrogate, distances = self.train_hf_surrogate(model), []
        for number, (sample, (inputs, _)) in enumerate(
            zip(self.samples, self.queries, strict=True)
        ):
            teacher = compute_hf_features(surrogate, *self.split(self.type_list, inputs))[
                0
            ].detach()
            student = compute_hf_features(model, sample.prompt, sample.inputs)[0]
            student = torch.cat([student[: self.listed], student[self.listed - len(teacher) :]])
            # A shared type list counts once.
            distances.append(
                (student - teacher).norm(dim=-1)[len(self.type_list) if number else 0 :]
            )
        return torch.cat(distances).mean()


def loss_and_gradient(config, params, batch):
    def loss(params, batch):
        return compute_training_loss(
            T5(config), SETTINGS, params, batch, None, compute_normalizer(batch, SETTINGS)
        )[0]

    return jax.jit(jax.value_and_grad(loss))(params, batch)


def test_the_surrogate_is_the_encoder_after_one_step_of_adamw(tmp_path):
    hf_model, config, params = build_model_pair("t5_1_1", tmp_path)
    case = Case("shared")
    surrogate_batch = {
        n: case.batch[f"surrogate_{n}"][1:2] for n in ("prompts", "inputs", "targets")
    }
    train = jax.jit(train_surrogate, static_argnums=0)
    actual = train(T5(config), params, surrogate_batch, SETTINGS.surrogate_learning_rate, None)
    expected = convert_hf_params(case.train_hf_surrogate(hf_model), tmp_path)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), actual, expected)
    np.testing.assert_equal(jax.device_get({**actual, "encoder": 0}), {**params, "encoder": 0})
    moved = actual["encoder"]["layers_0"]["mlp"]["wo"]["kernel"]
    step = np.abs(moved - params["encoder"]["layers_0"]["mlp"]["wo"]["kernel"])
    assert np.median(step) == pytest.approx(SETTINGS.surrogate_learning_rate, rel=0.01)


@pytest.mark.parametrize("attention", ["shared", "full"])
def test_loss_and_gradient_match_the_reference(attention, tmp_path):
    hf_model, config, params = build_model_pair("t5_1_1", tmp_path)
    case = Case(attention)
    loss, gradient = loss_and_gradient(config, params, case.batch)
    extraction = sum(
        compute_hf_loss(hf_model, s.prompt, s.inputs, s.targets) for s in case.all_samples
    )
    distance = case.compute_hf_distance(hf_model)
    expected = extraction / sum(len(s.targets) for s in case.all_samples)
    expected = expected + SETTINGS.meta_loss_weight * distance
    expected.backward()
    assert distance > 0.1
    assert loss == pytest.approx(expected.item(), rel=1e-5)
    assert_same_gradient(gradient, hf_model, tmp_path)


def test_a_step_that_does_not_ask_has_only_the_extraction_loss(tmp_path):
    _, config, params = build_model_pair("t5_1_1", tmp_path)
    batch = {name: feature[:1] for name, feature in Case("shared").batch.items()}
    loss, gradient = loss_and_gradient(config, params, batch)
    losses = jax.jit(compute_token_losses, static_argnums=0)(T5(config), params, batch)
    assert loss == pytest.approx(
        float(losses.sum() / compute_normalizer(batch, SETTINGS)), rel=1e-6
    )
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradient))
