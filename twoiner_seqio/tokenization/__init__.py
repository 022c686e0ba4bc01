"""The vocabulary, windows of tokenized text, copy tables and sequence packing."""
