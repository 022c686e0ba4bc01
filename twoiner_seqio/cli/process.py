"""What both commands do to their process: logging, memory, compilation cache and exit."""

import gc
import logging
import os
import sys
from collections.abc import Callable
from typing import NoReturn

import tqdm

from twoiner_seqio.allocator import keep_freed_memory
from twoiner_seqio.compilation_cache import get_cache_defaults
from twoiner_seqio.errors import Interrupted, UserError

_log = logging.getLogger("twoiner_seqio")


class _ProgressBarHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = f"{record.levelname.lower()}: " if record.levelno > logging.INFO else ""
        tqdm.tqdm.write(prefix + record.getMessage(), file=sys.stderr)


def prepare() -> None:
    """Must run before JAX or TensorFlow is imported."""
    defaults = {
        "TF_CPP_MIN_LOG_LEVEL": "3",
        "HF_HUB_VERBOSITY": "error",
        "TF_ENABLE_ONEDNN_OPTS": "0",
        **get_cache_defaults(),
    }
    for name, value in defaults.items():
        os.environ.setdefault(name, value)
    keep_freed_memory()
    gc.set_threshold(100_000)  # Imports and tracing make objects by the million, and few cycles.
    logging.getLogger().addHandler(logging.NullHandler())  # Quietens the libraries' own logs.
    sys.unraisablehook = lambda _: None  # After a failed save, each pending write would print one.
    _log.addHandler(_ProgressBarHandler())
    _log.setLevel(logging.INFO)
    _log.propagate = False


def run(command: Callable[[], None]) -> NoReturn:
    """Exits with 0; with 2 and one message for the user's errors; with 130 or 143 on a signal."""
    prepare()
    status = 0
    try:
        command()
        sys.stdout.flush()
    except BrokenPipeError:
        status = 141
    except (UserError, OSError) as error:
        _log.error("%s", error)
        status = 2
    except Interrupted as error:
        _log.info("%s", error)
        status = 143
    except KeyboardInterrupt:
        status = 130
    sys.stderr.flush()
    if (
        status
    ):  # An orderly exit would wait for other hosts, and for threads that hold failed writes.
        os._exit(status)
    gc.freeze()  # Spares the last collection.
    sys.exit(0)
