"""One step of training on a device mesh."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Int

from twoiner_seqio.allocator import release_freed_memory
from twoiner_seqio.config.settings import Settings
from twoiner_seqio.engine.optimizer import map_state
from twoiner_seqio.losses.cross_entropy import compute_normalizer
from twoiner_seqio.losses.forward import Batch
from twoiner_seqio.losses.objective import Losses, compute_training_loss
from twoiner_seqio.model.network import T5, Params
from twoiner_seqio.model.parameters import get_param_shapes
from twoiner_seqio.model.sharding import build_param_shardings, get_replicated_sharding, put_on_mesh
from twoiner_seqio.tokenization.packing import round_up


class TrainState(NamedTuple):
    params: Params
    optimizer: optax.OptState


class TrainStep:
    def __init__(
        self, network: T5, optimizer: optax.GradientTransformation, mesh: Mesh, settings: Settings
    ) -> None:
        self._network, self._optimizer = network, optimizer
        self._mesh, self._settings = mesh, settings
        self.batch_sharding = NamedSharding(mesh, PartitionSpec(None, "data"))
        params, replicated = get_param_shapes(network), get_replicated_sharding(mesh)
        shapes = TrainState(params, jax.eval_shape(optimizer.init, params))
        by_param = build_param_shardings(network, mesh, settings.shard_parameters)
        by_state = map_state(optimizer, shapes.optimizer, params, by_param, replicated)
        self.shardings = TrainState(by_param, by_state)
        self.state_shapes: TrainState = jax.tree.map(
            lambda shape, sharding: shape.update(sharding=sharding), shapes, self.shardings
        )
        self.compiled = jax.jit(
            self._step, donate_argnums=0, out_shardings=(self.shardings, replicated)
        )
        self._executable: jax.stages.Compiled | None = None

    def initialize_state(self, params: Params) -> TrainState:
        initialize = jax.jit(self._optimizer.init, out_shardings=self.shardings.optimizer)
        return TrainState(params, initialize(params))

    def count_padded_rows(self, row_count: int) -> int:
        """Empty rows, which add nothing to the loss, fill out a batch to fit the mesh."""
        return round_up(row_count, self._settings.num_microbatches * self._mesh.shape["data"])

    def __call__(
        self, state: TrainState, rows: Mapping[str, Int[np.ndarray, "r ..."]], step: int
    ) -> tuple[TrainState, Losses]:
        """Takes the global batch; each host feeds its own devices' slice. Consumes `state`."""

        def put_feature(feature: np.ndarray) -> Array:
            padded = np.zeros(
                (self.count_padded_rows(len(feature)), *feature.shape[1:]), feature.dtype
            )
            padded[: len(feature)] = feature
            microbatches = padded.reshape(self._settings.num_microbatches, -1, *feature.shape[1:])
            return put_on_mesh(microbatches, self.batch_sharding)

        arguments = state, jax.tree.map(put_feature, dict(rows)), np.int32(step)
        if self._executable is None:
            self._executable = self.compiled.lower(*arguments).compile()
            release_freed_memory()  # The compiler's, before the step takes its own.
        return self._executable(*arguments)

    def _step(
        self, state: TrainState, microbatches: Batch, step: Int[Array, ""]
    ) -> tuple[TrainState, Losses]:
        settings = self._settings
        normalizer = compute_normalizer(
            {"targets": jnp.concatenate(microbatches["targets"])}, settings
        )
        key = jax.random.key(
            settings.random_seed, impl="rbg" if settings.use_hardware_rng else None
        )
        keys = jax.random.split(jax.random.fold_in(key, step), settings.num_microbatches)

        def compute_gradient(batch: Batch, key: Array) -> tuple[Params, Losses]:
            return jax.grad(compute_training_loss, 2, has_aux=True)(
                self._network, settings, state.params, batch, key, normalizer
            )

        def accumulate(total: Any, microbatch: tuple[Batch, Array]) -> tuple[Any, Losses]:
            gradient, losses = compute_gradient(*microbatch)
            return jax.tree.map(jnp.add, total, gradient), losses

        if settings.num_microbatches == 1:
            gradient, losses = compute_gradient(*jax.tree.map(lambda x: x[0], (microbatches, keys)))
        else:
            zeros = jax.tree.map(jnp.zeros_like, state.params)
            gradient, losses = jax.lax.scan(accumulate, zeros, (microbatches, keys))
        updates, optimizer = self._optimizer.update(gradient, state.optimizer, state.params)
        state = TrainState(optax.apply_updates(state.params, updates), optimizer)
        return state, jax.tree.map(jnp.sum, losses)
