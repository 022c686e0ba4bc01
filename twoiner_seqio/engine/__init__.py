"""Training, evaluation and inference, on the built-in engine and on upstream T5X."""
