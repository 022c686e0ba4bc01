"""Keeps compiled programs on disk, so that only the first process waits for the compiler."""

import os

import platformdirs


def get_cache_defaults() -> dict[str, str]:
    """As JAX's environment variables."""
    return {
        "JAX_COMPILATION_CACHE_DIR": os.path.join(platformdirs.user_cache_dir("twoiner"), "jax"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0.1",
    }


def enable_compilation_cache() -> None:
    """For a process that has imported JAX already. A cache that the user chose stays."""
    import jax  # The commands import this module before they may import JAX.
    from jax.experimental.compilation_cache import compilation_cache

    if jax.config.jax_compilation_cache_dir is None:  # type: ignore[attr-defined]
        directory, min_seconds = get_cache_defaults().values()
        jax.config.update("jax_compilation_cache_dir", directory)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", float(min_seconds))
        compilation_cache.reset_cache()
