"""The sizes and variant of a T5 network."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class SpanHeadConfig:
    label_count: int  # Of all the mixture's members together.
    depth: int = 1  # How many flat tag sequences the training entities need.
    rank: int = 128


@dataclasses.dataclass(frozen=True, kw_only=True)
class T5Config:
    """T5's own fields are named as in T5X."""

    vocab_size: int
    emb_dim: int
    num_heads: int
    head_dim: int
    mlp_dim: int
    num_encoder_layers: int
    num_decoder_layers: int  # 0 if the network has no decoder.
    mlp_activations: tuple[str, ...]  # ("relu",) in T5 1.0; ("gelu", "linear") in 1.1, Flan, mT5.
    logits_via_embedding: bool  # True in T5 1.0 only.
    relative_buckets: int = 32
    relative_max_distance: int = 128
    span_head: SpanHeadConfig | None = None
    lora_rank: int = 0
