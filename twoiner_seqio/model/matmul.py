"""Matrix matmuls with operands of a chosen type and float32 results, forward and backward."""

import functools
import pathlib

import jax
import jax.numpy as jnp
from jax.experimental.layout import Layout, with_layout_constraint
from jaxtyping import Array, Float


def get_fastest_dtype() -> str:
    """bfloat16 where the hardware multiplies it natively. Never float16: T5 overflows it."""
    device = jax.devices()[0]
    if device.platform == "gpu":
        native = (
            device.compute_capability.startswith("gfx") or float(device.compute_capability) >= 8
        )
    elif device.platform == "cpu":
        features = pathlib.Path("/proc/cpuinfo")
        native = features.exists() and "avx512_bf16" in features.read_text()
    else:
        native = True
    return "bfloat16" if native else "float32"


def project(
    inputs: Float[Array, "*batch m"], kernel: Float[Array, "m n"], dtype: str
) -> Float[Array, "*batch n"]:
    rows = inputs.reshape(-1, inputs.shape[-1])
    return _matmul(dtype, rows, kernel).reshape(*inputs.shape[:-1], -1)


def contract(
    subscripts: str, left: Float[Array, "..."], right: Float[Array, "..."], dtype: str
) -> Float[Array, "..."]:
    return jnp.einsum(
        subscripts,
        left.astype(dtype),
        right.astype(dtype),
        precision="highest" if dtype == "float32" else None,  # Else a GPU or TPU rounds it.
        preferred_element_type=jnp.float32,
    )


# Autodiff would feed float32 cotangents to bfloat16's backward matmuls, which halves their speed.
@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _matmul(
    dtype: str, rows: Float[Array, "r m"], kernel: Float[Array, "m n"]
) -> Float[Array, "r n"]:
    return contract("rm,mn->rn", rows, kernel, dtype)


_Operands = tuple[Float[Array, "r m"], Float[Array, "m n"]]


def _forward(
    dtype: str, rows: Float[Array, "r m"], kernel: Float[Array, "m n"]
) -> tuple[Float[Array, "r n"], _Operands]:
    operands = rows.astype(dtype), kernel.astype(dtype)
    return contract("rm,mn->rn", *operands, dtype), operands


def _backward(dtype: str, operands: _Operands, cotangent: Float[Array, "r n"]) -> _Operands:
    rows, kernel = operands
    columns = rows.T
    if jax.default_backend() == "cpu" and jax.device_count() == 1:
        # XLA's fast CPU kernels take no transposed left side, so transpose in memory.
        columns = with_layout_constraint(columns, Layout((0, 1)))
    return (
        contract("rn,mn->rm", cotangent, kernel, dtype),
        contract("mr,rn->mn", columns, cotangent, dtype),
    )


_matmul.defvjp(_forward, _backward)
