"""The benchmarks' arithmetic, and that the one for accelerators runs. Nothing here is timed."""

import subprocess
import sys

import torch
import transformers
from harness import ROOT, TINY
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.arithmetic import forward_operations


def test_operations_are_counted_as_pytorch_counts_them(tiny_backbone):
    network = transformers.T5ForConditionalGeneration.from_pretrained(
        tiny_backbone, attn_implementation="eager"
    )
    inputs, targets = 30, 10
    with FlopCounterMode(display=False) as counter:
        network(torch.ones(1, inputs, dtype=int), labels=torch.ones(1, targets, dtype=int))
    logits = 2 * targets * TINY.emb_dim * TINY.vocab_size
    # PyTorch also multiplies the hidden half of the decoder's attention to itself.
    hidden = 2 * TINY.num_decoder_layers * targets**2 * TINY.num_heads * TINY.head_dim
    actual = forward_operations(TINY, 0, inputs, targets)
    assert actual + logits + hidden == counter.get_total_flops()


def test_the_synthetic_benchmark_needs_no_tensorflow():
    code = """
import sys
sys.modules["tensorflow"] = None
from benchmarks import synthetic, training
training._SECONDS = 0.01
print(synthetic.twoiner_extraction("tiny", 2)["flops"])
print(synthetic.twoiner_training("tiny", 8)["flops"])
"""
    result = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-3000:]
    assert [float(figure) > 0 for figure in result.stdout.split()] == [True, True]
