"""T5's layers, with T5X's parameter names. Shapes are as in `attention.py`; e is the width."""

import dataclasses
import functools
import operator

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from twoiner_seqio.model.attention import (
    Bias,
    KeyValues,
    PromptKeyValues,
    attend,
    look_up_bias,
    relative_buckets,
)
from twoiner_seqio.model.config import T5Config
from twoiner_seqio.model.matmul import project

Hidden = Float[Array, "r l q e"]
_ACTIVATIONS = {"relu": nn.relu, "gelu": nn.gelu, "linear": lambda x: x}


@dataclasses.dataclass(frozen=True)
class RuntimeConfig:
    """How the network is run. None of it changes the parameters' names or shapes."""

    dtype: str = "float32"
    dropout_rate: float = 0.0
    rematerialize: bool = False

    @property
    def attention_dtype(self) -> str:
        """A pack's matmuls are so small that a CPU does them faster in float32."""
        return "float32" if jax.default_backend() == "cpu" else self.dtype


def declare_param(
    module: nn.Module, name: str, initializer: nn.initializers.Initializer, shape: tuple[int, ...]
) -> Float[Array, "..."]:
    """As `module.param`, which would trace the initialiser at every use, to check the shape."""
    return module.variable(
        "params", name, lambda: initializer(module.make_rng("params"), shape)
    ).value


class Block(nn.Module):
    config: T5Config
    runtime: RuntimeConfig = RuntimeConfig()

    @nn.nowrap
    def build_dense(self, shape: tuple[int, int], name: str | None = None) -> "Dense":
        return Dense(shape, self.runtime.dtype, self.config.lora_rank, name=name)

    def drop(self, hidden: Hidden) -> Hidden:
        """Dropout, if there is a key for it. As in T5X, positions share a mask."""
        rate = self.runtime.dropout_rate
        if not rate or not self.has_rng("dropout"):
            return hidden
        shape = (*hidden.shape[:-2], 1, hidden.shape[-1])
        return hidden * (
            jax.random.bernoulli(self.make_rng("dropout"), 1 - rate, shape) / (1 - rate)
        )


class Dense(nn.Module):
    shape: tuple[int, int]
    dtype: str
    lora_rank: int = 0

    def setup(self) -> None:
        random, (rows, columns) = nn.initializers.lecun_normal(), self.shape
        self.kernel = declare_param(self, "kernel", random, self.shape)
        if rank := self.lora_rank:
            self.lora_a = declare_param(self, "lora_a", random, (rows, rank))
            self.lora_b = declare_param(self, "lora_b", nn.initializers.zeros, (rank, columns))

    def __call__(self, inputs: Float[Array, "*batch m"]) -> Float[Array, "*batch n"]:
        outputs = project(inputs, self.kernel, self.dtype)
        if self.lora_rank:
            hidden = project(inputs, self.lora_a, self.dtype)
            outputs += project(hidden, scale_adapter(self.lora_b, self.kernel), self.dtype)
        return outputs


def scale_adapter(lora_b: Float[Array, "k n"], kernel: Float[Array, "m n"]) -> Float[Array, "k n"]:
    """By the norm of each output's weights, since T5's differ by a factor of tens."""
    return lora_b * (kernel**2).sum(0) ** 0.5


class LayerNorm(nn.Module):
    @nn.compact
    def __call__(self, hidden: Hidden) -> Hidden:
        scale = declare_param(self, "scale", nn.initializers.ones, hidden.shape[-1:])
        return hidden * jax.lax.rsqrt(jnp.mean(hidden**2, -1, keepdims=True) + 1e-6) * scale


class RelativeBias(Block):
    bidirectional: bool = True

    @nn.compact
    def __call__(self, queries: Int[Array, "#r #l q"], keys: Int[Array, "#r #l k"]) -> Bias:
        config = self.config
        shape = (config.num_heads, config.relative_buckets)
        table = declare_param(self, "rel_embedding", nn.initializers.normal(1.0), shape)
        buckets = relative_buckets(
            keys[..., None, :] - queries[..., :, None],
            self.bidirectional,
            config.relative_buckets,
            config.relative_max_distance,
        )
        return look_up_bias(table, buckets)

    def within(self, length: int) -> Bias:
        """One bias serves every pack: inside a sequence, relative positions equal relative
        indices."""
        positions = jnp.arange(length)[None, None]
        return self(positions, positions)


class Attention(Block):
    def setup(self) -> None:
        shape = (self.config.emb_dim, self.config.num_heads * self.config.head_dim)
        self.query = self.build_dense(shape)
        self.key = self.build_dense(shape)
        self.value = self.build_dense(shape)
        self.out = self.build_dense(shape[::-1])

    def key_values(self, hidden: Hidden) -> KeyValues:
        keys, values = (
            self._split_heads(projection(hidden)).astype(self.runtime.attention_dtype)
            for projection in (self.key, self.value)
        )
        return KeyValues(keys.swapaxes(3, 4), values)

    def __call__(
        self,
        hidden: Hidden,
        local_key_values: KeyValues,
        local_bias: Bias,
        prompt: PromptKeyValues | None = None,
        prompt_bias: Bias | None = None,
    ) -> Hidden:
        queries = self._split_heads(self.query(hidden))
        mixed = attend(queries, local_key_values, local_bias, prompt, prompt_bias)
        return self.drop(self.out(mixed.swapaxes(2, 3).reshape(*hidden.shape[:-1], -1)))

    def _split_heads(self, joined: Float[Array, "r l q hd"]) -> Float[Array, "r l h q d"]:
        return joined.reshape(*joined.shape[:-1], self.config.num_heads, -1).swapaxes(2, 3)


class Mlp(Block):
    @nn.compact
    def __call__(self, hidden: Hidden) -> Hidden:
        activations = self.config.mlp_activations
        shape = self.config.emb_dim, self.config.mlp_dim
        names = ["wi"] if len(activations) == 1 else [f"wi_{i}" for i in range(len(activations))]
        factors = (
            _ACTIVATIONS[activation](self.build_dense(shape, name)(hidden))
            for name, activation in zip(names, activations, strict=True)
        )
        inner = self.drop(functools.reduce(operator.mul, factors))
        return self.drop(self.build_dense(shape[::-1], "wo")(inner))


class EncoderLayer(Block):
    def setup(self) -> None:
        self.pre_attention_layer_norm = LayerNorm()
        self.attention = Attention(self.config, self.runtime)
        self.pre_mlp_layer_norm = LayerNorm()
        self.mlp = Mlp(self.config, self.runtime)

    def __call__(
        self,
        hidden: Hidden,
        local_bias: Bias,
        prompt: PromptKeyValues | None,
        prompt_bias: Bias | None,
    ) -> tuple[Hidden, KeyValues]:
        normed = self.pre_attention_layer_norm(hidden)
        local_key_values = self.attention.key_values(normed)
        hidden += self.attention(normed, local_key_values, local_bias, prompt, prompt_bias)
        return hidden + self.mlp(self.pre_mlp_layer_norm(hidden)), local_key_values


class DecoderLayer(Block):
    def setup(self) -> None:
        self.pre_self_attention_layer_norm = LayerNorm()
        self.self_attention = Attention(self.config, self.runtime)
        self.pre_cross_attention_layer_norm = LayerNorm()
        self.encoder_decoder_attention = Attention(self.config, self.runtime)
        self.pre_mlp_layer_norm = LayerNorm()
        self.mlp = Mlp(self.config, self.runtime)

    def __call__(
        self,
        hidden: Hidden,
        self_bias: Bias,
        memory: tuple[KeyValues, Bias, PromptKeyValues | None, Bias | None],
        cache: KeyValues | None,
        cache_index: Int[Array, " l"] | None,
    ) -> tuple[Hidden, KeyValues | None]:
        normed = self.pre_self_attention_layer_norm(hidden)
        local_key_values = self.self_attention.key_values(normed)
        if cache is not None and cache_index is not None:
            # With a row axis of size 1, XLA would copy the whole cache at each step.
            write = jax.vmap(jax.lax.dynamic_update_slice_in_dim, (0, 0, 0, None))
            cache = KeyValues(
                write(cache.keys, local_key_values.keys[0], cache_index, 2),
                write(cache.values, local_key_values.values[0], cache_index, 1),
            )
            local_key_values = KeyValues(cache.keys[None], cache.values[None])
        hidden += self.self_attention(normed, local_key_values, self_bias)
        hidden += self.encoder_decoder_attention(
            self.pre_cross_attention_layer_norm(hidden), *memory
        )
        return hidden + self.mlp(self.pre_mlp_layer_norm(hidden)), cache
