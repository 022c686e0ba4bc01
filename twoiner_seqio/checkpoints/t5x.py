"""T5X's checkpoints: Orbax, read and written, and the legacy msgpack layout, read."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
import tensorstore
from etils import epath
from flax import serialization, traverse_util

from twoiner_seqio.checkpoints.checksums import METADATA_KEY, compute_checksums, verify_checksums
from twoiner_seqio.errors import UserError
from twoiner_seqio.model.config import T5Config
from twoiner_seqio.model.network import Params

Tree = Mapping[str, Any]


class CheckpointManager(ocp.CheckpointManager):
    """Stores and verifies checksums, and deletes only the checkpoints that it prunes."""

    def __init__(self, directory: epath.Path, options: Any, item_handlers: Any) -> None:
        # On a bucket, Orbax's clean-up would delete every subdirectory that has no commit marker.
        options = dataclasses.replace(options, cleanup_tmp_directories=False)
        super().__init__(directory, options=options, item_handlers=item_handlers)

    def save(
        self, step: int, args: ocp.args.Composite, force: bool, frozen: Params | None = None
    ) -> bool:
        """Of `frozen` parameters, only the checksums are stored."""
        checksums = compute_checksums(args["state"].item) | compute_checksums({"target": frozen})
        metadata = {METADATA_KEY: checksums}
        return super().save(step, args=args, force=force, custom_metadata=metadata)

    def restore(self, step: int, args: ocp.args.Composite, directory: epath.PathLike) -> Any:
        restored = super().restore(step, args=args, directory=directory)
        verify_checksums(epath.Path(directory, f"checkpoint_{step}"), restored["state"])
        return restored


def open_manager(directory: epath.Path, keep: int | None = None) -> CheckpointManager:
    """Saves `checkpoint_N/state` atomically, and prunes only once a newer one is complete."""
    options = ocp.CheckpointManagerOptions(
        max_to_keep=keep, step_prefix="checkpoint", enable_async_checkpointing=False
    )
    handler = ocp.PyTreeCheckpointHandler(use_compression=False)  # Weights barely shrink.
    return CheckpointManager(directory, options, {"state": handler})


def save(
    manager: CheckpointManager,
    step: int,
    params: Params,
    param_states: Tree | None = None,
    frozen: Params | None = None,
) -> None:
    state = {"step": np.array(step, np.int32)} | (
        {"param_states": param_states} if param_states else {}
    )
    tree = ocp.args.PyTreeSave({"target": params, "state": state})
    manager.save(step, args=ocp.args.Composite(state=tree), force=True, frozen=frozen)


def read(checkpoint: epath.Path, requested: Tree) -> Tree:
    """The part of a checkpoint that `requested` describes, as `jax.ShapeDtypeStruct`s.

    Leaves with a sharding are read straight to their devices, and the others into NumPy.
    """
    if _is_legacy(checkpoint):
        stored = _read_legacy_index(checkpoint)

        def read_leaf(name: tuple[Any, ...], spec: jax.ShapeDtypeStruct) -> Any:
            array = _open_legacy_leaf(checkpoint, stored[name])

            def read_slice(index: Any) -> np.ndarray:
                return np.asarray(array[index]).astype(spec.dtype)

            return (
                jax.make_array_from_callback(spec.shape, spec.sharding, read_slice)
                if spec.sharding
                else read_slice(...)
            )

        return traverse_util.path_aware_map(read_leaf, requested)

    def build_restore_args(spec: jax.ShapeDtypeStruct) -> ocp.RestoreArgs:
        if spec.sharding:
            return ocp.ArrayRestoreArgs(
                sharding=spec.sharding, global_shape=spec.shape, dtype=spec.dtype
            )
        return ocp.RestoreArgs(restore_type=np.ndarray, dtype=spec.dtype)

    request = ocp.args.PyTreeRestore(
        requested, restore_args=jax.tree.map(build_restore_args, requested), partial_restore=True
    )
    try:
        tree = ocp.PyTreeCheckpointer().restore(checkpoint / "state", args=request)
    except Exception as error:  # Orbax raises `Exception` itself for a leaf that it cannot read.
        raise UserError(
            f"The checkpoint {checkpoint} cannot be read: {' '.join(str(error).split()):.300}"
        ) from error
    verify_checksums(checkpoint, tree)
    return tree


def read_config(checkpoint: epath.Path) -> T5Config:
    """T5X stores no configuration, but the parameters' names and shapes imply it."""
    if _is_legacy(checkpoint):
        index = _read_legacy_index(checkpoint).items()
        leaves = {
            name[1:]: _open_legacy_leaf(checkpoint, leaf)
            for name, leaf in index
            if name[0] == "target"
        }
    else:
        tree = ocp.PyTreeCheckpointHandler().metadata(checkpoint / "state")
        leaves = traverse_util.flatten_dict(dict(tree["target"]))
    shapes = {"/".join(name): tuple(leaf.shape) for name, leaf in leaves.items()}
    try:
        vocab_size, emb_dim = shapes["token_embedder/embedding"]
        num_heads, buckets = shapes["encoder/relpos_bias/rel_embedding"]
        joined = shapes["encoder/layers_0/attention/query/kernel"][1]
    except KeyError as error:
        raise UserError(
            f"{checkpoint} is not a standard T5 checkpoint: it lacks {error}."
        ) from error
    gated = "encoder/layers_0/mlp/wi_1/kernel" in shapes
    return T5Config(
        vocab_size=vocab_size,
        emb_dim=emb_dim,
        num_heads=num_heads,
        head_dim=joined // num_heads,
        mlp_dim=shapes["encoder/layers_0/mlp/wo/kernel"][0],
        num_encoder_layers=sum(name[0] == "encoder" and "wo" in name for name in leaves),
        num_decoder_layers=sum(name[0] == "decoder" and "wo" in name for name in leaves),
        mlp_activations=("gelu", "linear") if gated else ("relu",),
        logits_via_embedding="decoder/logits_dense/kernel" not in shapes,
        relative_buckets=buckets,
    )


def _is_legacy(checkpoint: epath.Path) -> bool:
    return (checkpoint / "checkpoint").is_file()


def _read_legacy_index(checkpoint: epath.Path) -> dict[tuple[str, ...], Any]:
    contents = serialization.msgpack_restore((checkpoint / "checkpoint").read_bytes())
    return traverse_util.flatten_dict(
        contents["optimizer"], is_leaf=lambda _, node: "kvstore" in node
    )


def _open_legacy_leaf(checkpoint: epath.Path, leaf: Any) -> Any:
    """A leaf is an array, or the specification of one that lies in a directory of its own."""
    if not isinstance(leaf, dict):
        return np.asarray(leaf)
    directory = checkpoint / epath.Path(leaf["kvstore"]["path"]).name
    address = (
        f"{directory}/" if "://" in str(directory) else {"driver": "file", "path": f"{directory}/"}
    )
    array = tensorstore.open({"driver": "zarr", "kvstore": address}, read=True).result()
    if array.dtype == tensorstore.uint16:  # Early T5X stored bfloat16 under this name.
        return np.asarray(array).view(jax.numpy.bfloat16)
    return array
