"""The Flax T5 network, its parameters and their sharding."""
