"""Reads settings from the parsed gin configuration."""

import re
import secrets
from collections.abc import Iterable
from typing import Any

import gin

from twoiner_seqio.config.settings import BoundObject, Settings
from twoiner_seqio.errors import UserError, suggest

_OBJECT_MACROS = ("OPTIMIZER", "LEARNING_RATE_SCHEDULE")
_RELATIVE_STEPS = "TRAIN_STEPS_RELATIVE"  # T5X's name: our TRAIN_STEPS always counts from 0.


def read_settings() -> Settings:
    """Every macro. Gin ignores a mistyped one, so this checks the names."""
    known = [*map(str.upper, Settings.model_fields), _RELATIVE_STEPS]
    config = gin.config_str(max_line_length=1 << 20)
    for name in re.findall(r"= %(\w+)$", config, re.MULTILINE):
        if not _is_bound(name):
            raise UserError(f"The macro {name} is used, but never set.")
    for name in re.findall(r"^(\w+) =", config, re.MULTILINE):
        if name not in known and not re.search(rf"%{name}\b", config):
            raise UserError(f"Nothing reads the macro {name}. {suggest(name, known)}")
    macros = read_macros(known)
    if relative_steps := macros.pop(_RELATIVE_STEPS, None):
        macros["TRAIN_STEPS"] = relative_steps
    if macros.get("RANDOM_SEED", 0) is not None:
        return Settings.from_macros(macros)
    del macros["RANDOM_SEED"]
    # As a default, the seed is recorded in the manifest, and a resumed run takes it from there.
    return Settings.from_macros(macros).with_defaults({"random_seed": _sample_seed()})


def read_macros(names: Iterable[str]) -> dict[str, Any]:
    """The values of those of `names` that are set."""
    macros = {}
    for name in filter(_is_bound, names):
        binding = gin.query_parameter(f"%{name}")
        if repr(binding) == "%gin.REQUIRED":
            continue
        try:
            value = gin.get_configurable(f"{name}/gin.macro")()
        except TypeError as error:  # A configurable lacks an argument.
            raise UserError(f"{name} cannot be built: {' '.join(str(error).split())}") from error
        if name in _OBJECT_MACROS and (callable(value) or isinstance(value, list | tuple)):
            value = BoundObject(value, _describe_binding(binding))
        macros[name] = value
    return macros


def _is_bound(name: str) -> bool:
    try:
        gin.query_parameter(f"%{name}")
    except ValueError:
        return False
    return True


def _describe_binding(binding: Any) -> str:
    """The text of `binding`, with each reference's own bindings written out."""
    if isinstance(binding, list | tuple):
        return f"[{', '.join(map(_describe_binding, binding))}]"
    if not isinstance(binding, gin.config.ConfigurableReference):
        return repr(binding)
    selector = "/".join([*binding.scopes, binding.configurable.selector])
    bindings = gin.get_bindings(selector, resolve_references=False)
    if binding.configurable.selector == "gin.macro":
        return _describe_binding(bindings["value"])
    arguments = (f"{name}={_describe_binding(value)}" for name, value in sorted(bindings.items()))
    return f"{binding.configurable.name}({', '.join(arguments)}){'' if binding.evaluate else '…'}"


def _sample_seed() -> int:
    from jax.experimental import multihost_utils  # Slow to import, and seldom needed.

    return int(multihost_utils.broadcast_one_to_all(secrets.randbelow(2**31 - 1)))
