"""Runs a loaded model on windows, and turns its predictions into entities."""
