"""The output grammar and the search over it."""
