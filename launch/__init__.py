"""Launchers, and the command that runs a sweep and reports it."""
