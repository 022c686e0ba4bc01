"""The paper's settings that depend on the number of shots (section 4.2), for `gin/paper.gin`."""

import gin


@gin.register(module="twoiner_seqio.paper")
def batch_size(shots: int | None) -> int:
    if shots is None or shots > 50:
        return 32
    return 2 if shots <= 10 else 4 if shots <= 20 else 8


@gin.register(module="twoiner_seqio.paper")
def learning_rate(shots: int | None) -> float:
    if shots is None or shots > 50:
        return 1e-4
    return 2e-5 if shots <= 10 else 5e-5


@gin.register(module="twoiner_seqio.paper")
def train_on_validation(shots: int | None) -> bool:
    return shots is None
