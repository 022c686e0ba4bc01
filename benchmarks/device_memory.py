"""Memory for each device in a training step, from XLA's plan for simulated devices. Nothing is run.

python -m benchmarks.device_memory
"""

import os

os.environ |= {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "64"}

import jax
import numpy as np
import optax

from twoiner_seqio.config.settings import Settings
from twoiner_seqio.engine.train_step import TrainStep
from twoiner_seqio.model.config import T5Config
from twoiner_seqio.model.layers import RuntimeConfig
from twoiner_seqio.model.network import T5
from twoiner_seqio.model.sharding import build_mesh
from twoiner_seqio.tokenization.packing import RowShape

SIZES = {"large": (1024, 16, 2816), "XL": (2048, 32, 5120), "XXL": (4096, 64, 10240)}  # T5 1.1
LAYOUTS = [("large", 1), ("XL", 1), ("XXL", 8)]  # With NUM_PARTITIONS.
ROW = RowShape(32, prompt_length=456, packs=4, input_length=136, target_length=160)  # Restaurant
COMPILER_OPTIONS = {
    "xla_cpu_enable_concurrency_optimized_scheduler": False,  # Plan for memory, not for threads.
    # The machine code is never run, so it is not worth optimising.
    "xla_backend_optimization_level": 0,
    "xla_llvm_disable_expensive_passes": True,
    "xla_cpu_use_fusion_emitters": False,
}


def measure(size: str, partitions: int, devices: int, layers: int) -> tuple[float, float]:
    """GiB of weights and Adam's moments, and of working buffers, with a row on each data shard."""
    width, heads, hidden = SIZES[size]
    config = T5Config(
        vocab_size=32128,
        emb_dim=width,
        num_heads=heads,
        head_dim=64,
        mlp_dim=hidden,
        num_encoder_layers=layers,
        num_decoder_layers=layers,
        mlp_activations=("gelu", "linear"),
        logits_via_embedding=False,
    )
    mesh = build_mesh(config, partitions, jax.devices()[:devices])
    # Dropout is left out: its masks are tiny, and it takes most of the compiler's time.
    network = T5(config, RuntimeConfig("bfloat16", rematerialize=True))
    step = TrainStep(
        network, optax.adam(1e-4), mesh, Settings(shard_parameters=True, train_embeddings=True)
    )
    batch = {
        name: jax.ShapeDtypeStruct(
            (1, mesh.shape["data"], *shape), "int32", sharding=step.batch_sharding
        )
        for name, shape in ROW.feature_shapes().items()
    }
    plan = (
        step.compiled.lower(step.state_shapes, batch, 0).compile(COMPILER_OPTIONS).memory_analysis()
    )
    return plan.argument_size_in_bytes / 2**30, plan.temp_size_in_bytes / 2**30


if __name__ == "__main__":
    print("| Model | Devices | `NUM_PARTITIONS` | Weights and Adam | Working buffers | Total |")
    print("|---|---|---|---|---|---|")
    for size, partitions in LAYOUTS:
        for devices in (8, 64):
            # All 24 layers take many minutes to compile, and each adds about as much as the last.
            four, eight = (np.array(measure(size, partitions, devices, n)) for n in (4, 8))
            state, working = four + (eight - four) / 4 * (24 - 4)
            figures = f"{state:.1f} | {working:.1f} | {state + working:.1f}"
            print(f"| {size} | {devices} | {partitions} | {figures} |", flush=True)
