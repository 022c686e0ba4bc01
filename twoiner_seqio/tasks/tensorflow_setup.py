"""Sets TensorFlow up for data alone."""

import contextlib
from typing import Any
from unittest import mock

import tensorflow as tf
from tensorflow_datasets.core.utils import gcs_utils


def hide_accelerators() -> None:
    """Leaves their memory to JAX. It is refused if the user's program has started TensorFlow."""
    with contextlib.suppress(RuntimeError):
        tf.config.set_visible_devices([], "GPU")
        tf.config.set_visible_devices([], "TPU")


def disable_tfds_bucket() -> contextlib.AbstractContextManager[Any]:
    """TFDS looks for each data set in its public bucket, and has no public switch for that."""
    return mock.patch.object(gcs_utils, "_is_gcs_disabled", True)
