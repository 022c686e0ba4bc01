"""Registers Optax's functions with gin, as `optax.adamw` and so on."""

import inspect

import gin
import optax

for _name, _function in inspect.getmembers(optax, inspect.isfunction):
    if _function.__name__ == _name:  # Gin registers a function once, so aliases are left out.
        gin.register(_name, module="optax")(_function)
