"""Turns settings into the tasks and network that both engines run."""
