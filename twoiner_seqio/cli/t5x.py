"""`t5x train|eval|infer`, with T5X's flags."""

import argparse
import importlib.util
import logging
import os
import re
import sys
from collections.abc import Sequence
from typing import NoReturn

from twoiner_seqio.cli import process
from twoiner_seqio.config import gin_files
from twoiner_seqio.errors import UserError, suggest

_UPSTREAM_CONFIGS = {"train": "finetune", "eval": "eval", "infer": "infer"}
_HOST_FLAGS = ("coordinator_address", "process_count", "process_index", "initialization_timeout")
# The flags that each of T5X's scripts defines, beside gin's.
_UPSTREAM_FLAGS = {
    "train": (*_HOST_FLAGS, "seqio_additional_cache_dirs"),
    "eval": (),
    "infer": ("shard_id",),
}
_LOG_LEVELS = {
    "debug": 1,
    "info": 0,
    "warning": -1,
    "warn": -1,
    "error": -2,
    "fatal": -3,
}  # Abseil's.
_log = logging.getLogger(__name__)


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="t5x",
        description="Trains, scores or runs a 2INER experiment. Set a macro with --gin.NAME=VALUE.",
        epilog="Example: t5x train --gin_file=gin/quickstart.gin --gin.MODEL_DIR=runs/first",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("mode", choices=list(_UPSTREAM_CONFIGS))
    add("--gin_file", action="append", default=[], help="repeat it to lay files over one another")
    add("--gin_bindings", action="append", default=[], help="a binding, applied after the files")
    add(
        "--gin_search_paths",
        default=".",
        help="directories to look for gin files in, with commas between",
    )
    add("--tfds_data_dir", help="where TFDS keeps prepared data sets")
    add(
        "--engine",
        choices=["builtin", "upstream"],
        help="default: builtin, unless a gin file imports t5x",
    )
    add(
        "--multiprocess",
        "--multiprocess_gpu",
        action="store_true",
        help="join the other hosts of a Slurm job or TPU pod",
    )
    add("--coordinator_address", help="HOST:PORT of process 0")
    add("--process_count", type=int)
    add("--process_index", type=int)
    add("--initialization_timeout", type=int, help="seconds to wait for the other hosts")
    add("--seqio_additional_cache_dirs", help="SeqIO's offline caches, with commas between")
    add("--shard_id", type=int, help="which of NUM_SHARDS parts `infer` writes")
    add("--verbosity", "-v", type=_parse_verbosity, help="from -3 (fatal) to 1 (debug), or a name")
    return parser


def _parse_verbosity(value: str) -> int:
    return _LOG_LEVELS[value.lower()] if value.lower() in _LOG_LEVELS else int(value)


def _run(arguments: Sequence[str]) -> None:
    parser = _build_parser()
    options, unknown = parser.parse_known_args([a for a in arguments if not a.startswith("--gin.")])
    bindings = options.gin_bindings + [
        gin_files.parse_binding_flag(a) for a in arguments if a.startswith("--gin.")
    ]
    search_paths = [*options.gin_search_paths.split(","), str(gin_files.BUNDLED)]
    gin_files.check_files(options.gin_file, search_paths)
    is_upstream_config = gin_files.uses_upstream(options.gin_file, search_paths)
    if options.engine == "upstream" or is_upstream_config:
        if options.engine == "builtin":
            raise UserError("These gin files import t5x, so they cannot run with --engine=builtin.")
        if not is_upstream_config:
            options.gin_file.insert(0, f"t5x_configs/{_UPSTREAM_CONFIGS[options.mode]}.gin")
        _exec_upstream(options, bindings, search_paths, unknown)
    # The log goes to standard error already.
    for flag in (
        f for f in unknown if not re.match(r"--(no)?(also)?logtostderr\b|--stderrthreshold=", f)
    ):
        raise UserError(
            f"Unknown argument {flag}. {suggest(flag.split('=')[0], parser._option_string_actions)}"
        )

    logging.getLogger("twoiner_seqio").setLevel(
        max(1, logging.INFO - 10 * (options.verbosity or 0))
    )
    _log.info("Engine: built-in.")
    sys.path.insert(0, os.getcwd())  # As under `python -m`, gin can import the user's own modules.
    from twoiner_seqio.cli import builtin_engine

    builtin_engine.apply_flags(options)
    gin_files.parse(options.gin_file, bindings, search_paths)
    builtin_engine.run(options.mode, options.shard_id or 0)


def _exec_upstream(
    options: argparse.Namespace,
    bindings: Sequence[str],
    search_paths: Sequence[str],
    others: Sequence[str],
) -> NoReturn:
    if importlib.util.find_spec("t5x") is None:
        raise UserError(
            "Upstream T5X is not installed. Follow "
            "https://github.com/google-research/t5x#installation, "
            "or use the built-in engine, which needs nothing more."
        )
    _log.info("Engine: upstream T5X.")
    flags = [f"--gin_file={name}" for name in options.gin_file]
    flags += [f"--gin_bindings={binding}" for binding in bindings]
    flags += [f"--gin_search_paths={','.join(search_paths)}", *others]
    flags += [
        f"--{name}={value}"
        for name in ("tfds_data_dir", "verbosity", *_UPSTREAM_FLAGS[options.mode])
        if (value := getattr(options, name)) is not None
    ]
    if options.multiprocess or options.coordinator_address:
        flags.append("--multiprocess_gpu")
    os.execv(sys.executable, [sys.executable, "-m", f"t5x.{options.mode}", *flags])


def main() -> NoReturn:
    process.run(lambda: _run(sys.argv[1:]))
