"""The device mesh, and how parameters and activations are laid out on it."""

from typing import Any

import jax
import numpy as np
from flax import traverse_util
from jax.experimental import mesh_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from twoiner_seqio.errors import UserError
from twoiner_seqio.model.config import T5Config
from twoiner_seqio.model.network import T5, Params
from twoiner_seqio.model.parameters import ParamName, get_param_shapes, is_backbone

# T5X's logical axes, by the end of a parameter's name.
_LOGICAL_AXES = {
    "embedding": ("vocab", "embed"),
    "rel_embedding": ("heads", "relpos_buckets"),
    "scale": ("embed",),
    "query": ("embed", "joined_kv"),
    "key": ("embed", "joined_kv"),
    "value": ("embed", "joined_kv"),
    "out": ("joined_kv", "embed"),
    "wi": ("embed", "mlp"),
    "wi_0": ("embed", "mlp"),
    "wi_1": ("embed", "mlp"),
    "wo": ("mlp", "embed"),
    "logits_dense": ("embed", "vocab"),
}


def build_mesh_rules(shard_parameters: bool) -> dict[str, str | None]:
    """The mesh axis that splits each logical axis."""
    return {
        "batch": "data",
        "embed": "data" if shard_parameters else None,
        "vocab": "model",
        "heads": "model",
        "joined_kv": "model",
        "mlp": "model",
        "relpos_buckets": None,
    }


def get_logical_axes(name: ParamName, rank: int) -> tuple[str | None, ...]:
    """A parameter that T5 lacks has unnamed axes, and is replicated."""
    if not is_backbone(name):
        return (None,) * rank
    return _LOGICAL_AXES[name[-2] if name[-1] == "kernel" else name[-1]]


def check_partitions(config: T5Config, partitions: int, devices: int) -> None:
    sizes = (devices, config.num_heads, config.mlp_dim)
    possible = [n for n in range(1, devices + 1) if all(size % n == 0 for size in sizes)]
    if partitions not in possible:
        raise UserError(
            f"NUM_PARTITIONS = {partitions} must divide the {devices} device(s) and the model's "
            f"{config.num_heads} heads. Set it to one of {possible}; to save memory beyond that, "
            "set SHARD_PARAMETERS = True."
        )


def build_mesh(config: T5Config, partitions: int = 1, devices: Any = None) -> Mesh:
    """`partitions` devices split each layer; the groups that they form split the batch."""
    devices = devices or jax.devices()
    check_partitions(config, partitions, len(devices))
    shape = (len(devices) // partitions, partitions)
    if devices[0].platform == "tpu":
        grid = mesh_utils.create_device_mesh(shape, devices, allow_split_physical_axes=True)
    else:
        grid = np.reshape(devices, shape)  # A host's devices are neighbours, and share a layer.
    return Mesh(grid, ("data", "model"))


def build_param_shardings(network: T5, mesh: Mesh, shard_parameters: bool = False) -> Params:
    """An axis that the mesh does not divide is replicated."""
    rules = build_mesh_rules(shard_parameters)

    def get_sharding(name: tuple[Any, ...], param: jax.ShapeDtypeStruct) -> NamedSharding:
        axis_sizes = zip(
            (axis and rules[axis] for axis in get_logical_axes(name, param.ndim)),
            param.shape,
            strict=True,
        )
        spec = (
            axis if axis and size % mesh.shape[axis] == 0 else None for axis, size in axis_sizes
        )
        return NamedSharding(mesh, PartitionSpec(*spec))

    return traverse_util.path_aware_map(get_sharding, get_param_shapes(network))


def put_on_mesh(arrays: Any, shardings: Any) -> Any:
    """Puts arrays that every host holds whole on the mesh. Each device receives only its slice."""
    return jax.tree.map(
        lambda array, sharding: jax.make_array_from_callback(
            array.shape, sharding, array.__getitem__
        ),
        arrays,
        shardings,
    )


def get_replicated_sharding(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec())


def shard_packs(arrays: Any, mesh: Mesh) -> Any:
    """Splits one row's tokens, decoding cache, or keys and values, by pack and by head."""

    def constrain(array: jax.Array) -> jax.Array:
        axes = {3: (None, "data"), 4: ("data", "model"), 5: (None, "data", "model")}
        spec = PartitionSpec(*axes[array.ndim])
        return jax.lax.with_sharding_constraint(array, NamedSharding(mesh, spec))

    return jax.tree.map(constrain, arrays)
