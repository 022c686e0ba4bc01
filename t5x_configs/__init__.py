"""Gin files for upstream T5X. As a package, gin finds them from any directory."""
