"""Progress bars, on standard error."""

import logging
import sys
from typing import Any

import tqdm


def progress_bar(
    description: str, unit: str, leave: bool = True, **options: Any
) -> "tqdm.tqdm[Any]":
    """Shown when the package logs at INFO, as our commands do. Sparse in a log file."""
    return tqdm.tqdm(
        desc=description,
        unit=f" {unit}",
        disable=not logging.getLogger(__package__).isEnabledFor(logging.INFO)
        or not (leave or sys.stderr.isatty()),  # A log file cannot take a bar back.
        leave=leave,
        mininterval=0.2 if sys.stderr.isatty() else 20,
        maxinterval=60,
        dynamic_ncols=True,
        **options,
    )
