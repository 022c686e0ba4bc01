"""Defers SIGTERM and Ctrl-C until a training step has ended."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator

import jax
import numpy as np
from jax.experimental import multihost_utils


@contextlib.contextmanager
def handle_stop_signals() -> Iterator[Callable[[], bool]]:
    """Yields a function that says whether to stop. All hosts get the same result from it."""
    requested = threading.Event()

    def should_stop() -> bool:
        if jax.process_count() == 1:
            return requested.is_set()
        return bool(multihost_utils.process_allgather(np.array(requested.is_set())).any())

    def request(signal_number: int, _: object) -> None:
        requested.set()
        if signal_number == signal.SIGINT:  # A second Ctrl-C does not wait.
            signal.signal(signal_number, signal.default_int_handler)

    on_main_thread = threading.current_thread() is threading.main_thread()
    previous = {
        n: signal.signal(n, request) for n in (signal.SIGTERM, signal.SIGINT) if on_main_thread
    }
    try:
        yield should_stop
    finally:
        for signal_number, handler in previous.items():
            signal.signal(signal_number, handler or signal.SIG_DFL)
