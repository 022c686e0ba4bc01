"""The `t5x` and `twoiner` commands."""
