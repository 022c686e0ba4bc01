"""Locates, reads and writes models: run manifests, T5X checkpoints and Hugging Face weights."""
