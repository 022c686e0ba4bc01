"""Checksums of a checkpoint's arrays, computed on the devices that hold them.

A file hash would read the optimizer's state to verify the weights, and on one host alone.
"""

import json
from typing import Any

import jax
import jax.numpy as jnp
from etils import epath
from jaxtyping import Array, Bool, Shaped, UInt32

from twoiner_seqio.checkpoints.manifest import MANIFEST_FILE
from twoiner_seqio.errors import UserError

METADATA_KEY = "twoiner_checksums"
_BLOCK_SIZE = 64  # A zeroed 512-byte sector covers at least one aligned block of float32 values.


def compute_checksums(tree: Any) -> dict[str, int]:
    """One array at a time: on CPU devices, concurrent collectives can deadlock."""
    return {name: int(_compute_checksum(array)) for name, array in _flatten(tree).items()}


def verify_checksums(checkpoint: epath.Path, tree: Any) -> None:
    """Checks arrays that were read from `checkpoint`, which may be any part of it."""
    if expected := _read_checksums(checkpoint):
        damaged = [name for name, n in compute_checksums(tree).items() if expected.get(name) != n]
    elif (checkpoint.parent / MANIFEST_FILE).exists():  # Run formats 1 to 3 have no checksums.
        weights = _flatten({"target": tree.get("target")})
        damaged = [name for name, array in weights.items() if _has_zeroed_block(array)]
    else:
        return
    if damaged:
        raise UserError(
            f"The checkpoint {checkpoint} is damaged: {len(damaged)} array(s), such as "
            f"{damaged[0]}, differ from what was saved. Copy it again, or use an earlier one."
        )


def verify_backbone(checkpoint: epath.Path, params: Any, backbone: str) -> None:
    """Checks that `params` are the frozen weights on which `checkpoint`'s adapters were trained."""
    if not compute_checksums({"target": params}).items() <= _read_checksums(checkpoint).items():
        raise UserError(
            f"The adapters in {checkpoint} were trained on other weights than {backbone} now has."
        )


def _read_checksums(checkpoint: epath.Path) -> dict[str, int]:
    path = checkpoint / "_CHECKPOINT_METADATA"
    try:
        metadata = json.loads(path.read_bytes()) if path.exists() else {}
        return dict((metadata.get("custom_metadata") or {}).get(METADATA_KEY) or {})
    except (ValueError, TypeError, AttributeError) as error:
        raise UserError(f"{path} is damaged: {error!r:.200}") from error


def _flatten(tree: Any) -> dict[str, Shaped[Array, "..."]]:
    return {
        jax.tree_util.keystr(path, simple=True, separator="/"): array
        for path, array in jax.tree.leaves_with_path(tree)
        if jnp.ndim(array)
    }


@jax.jit
def _compute_checksum(array: Shaped[Array, "..."]) -> UInt32[Array, ""]:
    """A sum modulo 2**32 with an odd weight for each index, so any one changed value shows."""
    bits = jax.lax.bitcast_convert_type(array, f"uint{8 * array.itemsize}").astype(jnp.uint32)
    weights = 2 * jnp.arange(array.size, dtype=jnp.uint32).reshape(array.shape) + 1
    return jnp.sum((bits ^ (bits >> 16)) * weights, dtype=jnp.uint32)


@jax.jit
def _has_zeroed_block(array: Shaped[Array, "..."]) -> Bool[Array, ""]:
    """Zeros at either end can be a padding token's or an added token's untrained embedding."""
    values = array.ravel()[: array.size - array.size % _BLOCK_SIZE]
    is_zero = (values.reshape(-1, _BLOCK_SIZE) == 0).all(1)
    return (is_zero[1:] & ~is_zero[:-1]).any() & (is_zero[:-1] & ~is_zero[1:]).any()
